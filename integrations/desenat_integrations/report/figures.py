"""Charts, and figures as files."""

import io
import math
from base64 import b64encode
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties, findfont, get_font

from desenat_integrations._support.files import replacing
from desenat_integrations._support.text import printable
from desenat_integrations.benchmarks import CLEAN
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.metrics import mean_interval
from desenat_integrations.report.lineup import Lineup

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
# So that lines differ in black and white too.
_MARKERS, _LINES = "osD^v", ("-", "--", "-.", ":")
# A paper's text is about 7 inches wide. Publishers refuse matplotlib's default fonts, of Type 3.
_WIDTH, _COLUMNS = 7.0, 5
_PRINT = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


def curve(report: Report, corruption: str) -> dict[int, np.ndarray]:
    """Each shape's score at each severity that the report has, with the clean set as severity 0."""
    if corruption not in report.accuracy:
        return {}
    sets = [CLEAN, *((corruption, severity) for severity in SEVERITIES)]
    return {name[1]: report.scores(name) for name in sets if name in report.predictions}


def write_severity_figure(path: Path, lineups: Sequence[Lineup]) -> None:
    """A block for each test, in it a panel for each corruption, and in that a line for each report."""
    if not (lineups := [lineup for lineup in lineups if lineup.corruptions]):
        raise ValueError(f"there is nothing to draw in {path}: these reports have no corrupted set")
    with rc_context(_PRINT):  # type: ignore[arg-type]
        names = list(dict.fromkeys(report.title for lineup in lineups for report in lineup.reports))
        rows = [math.ceil(len(lineup.corruptions) / _COLUMNS) for lineup in lineups]
        heights = [1.45 * count + 1 for count in rows]
        figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
        blocks = figure.subfigures(len(lineups), squeeze=False, height_ratios=heights)
        for block, lineup, count in zip(blocks.flat, lineups, rows, strict=True):
            _draw_test(block, lineup, count, drawable(figure, names))
        save_figure(path, figure, "desenat figure")


def _draw_test(block: SubFigure, lineup: Lineup, rows: int, names: dict[str, str]) -> None:
    count, lines = len(lineup.corruptions), {}
    across = math.ceil(count / rows)
    panels = block.subplots(rows, across, sharey=True, squeeze=False)
    pens = dict(zip(names, zip(cycle(COLOURS), cycle(_MARKERS), cycle(_LINES)), strict=False))
    for panel, corruption in zip(panels.flat, lineup.corruptions, strict=False):
        for report in lineup.reports:
            if scores := curve(report, corruption):
                colour, marker, line = pens[report.title]
                means, ends = zip(*((row.mean(), mean_interval(row)) for row in scores.values()), strict=True)
                panel.fill_between(
                    [*scores], *(100 * np.array(ends).T), color=colour, alpha=0.16, linewidth=0
                )
                (lines[report.title],) = panel.plot(
                    [*scores], 100 * np.array(means), line, color=colour, marker=marker, ms=3, lw=1.1
                )
        panel.set_title(corruption)
        panel.set_xticks([0, *SEVERITIES], ["clean", *map(str, SEVERITIES)])
        panel.grid(axis="y", color="0.9", linewidth=0.6)
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels.flat[count - across : count]:
        panel.set_xlabel("Severity")
    for panel in panels.flat[count:]:
        panel.remove()
    for panel in panels[:, 0]:
        panel.set_ylabel(f"{lineup.conditions.task.heading} (%)")
    low, high = panels[0, 0].get_ylim()
    panels[0, 0].set_ylim(max(low, -1), min(high, 101))
    block.suptitle(
        f"{printable(lineup.heading)}\nBands are 95% intervals over shapes.", fontsize=7.5, wrap=True
    )
    labels = [names[title] for title in lines]
    columns = max(1, 100 // (8 + max(map(len, labels))))
    block.legend(lines.values(), labels, loc="outside lower center", ncols=columns, frameon=False)


def drawable(figure: Figure, names: Iterable[str], stand_in: str = "Model") -> dict[str, str]:
    """Each name as drawn. One that the font lacks becomes a number, which the figure's label explains."""
    glyphs, drawn = get_font(findfont(FontProperties())).get_charmap(), {}
    for place, name in enumerate(names, 1):
        drawn[name] = printable(name)
        if not all(ord(mark) in glyphs for mark in drawn[name]):
            figure.set_label(f"{figure.get_label()}. {stand_in} {place} is {drawn[name]}")
            drawn[name] = f"{stand_in} {place}"
    return drawn


def save_figure(path: Path, figure: Figure, mark: str, dpi: int = 300) -> None:
    """`mark` goes into the file's metadata, by which a later command knows that it may replace it."""
    with replacing(path) as partial:
        figure.savefig(partial, dpi=dpi, metadata={"Creator": mark})


def data_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + b64encode(content.getvalue()).decode()
