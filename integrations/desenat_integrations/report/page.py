"""The HTML page: one file with no script, which fetches nothing."""

import io
import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from desenat_integrations._support.text import printable
from desenat_integrations.benchmarks import CLEAN
from desenat_integrations.benchmarks.base import VIEWPOINT
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Report
from desenat_integrations.report import tables
from desenat_integrations.report.clouds import draw_cloud, view_radius
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.table import Table

# Okabe and Ito's colours, which colour-blind readers can tell apart; dashes take over when they run out.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_UNLABELLED = "#b8bec7"
_DASHES = ("none", "6 3", "2 3")


@dataclass(frozen=True)
class Section:
    """More for the end of the page. `title` and `text` are plain text; a figure's label is its caption."""

    title: str
    text: str = ""
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()


class _Card(NamedTuple):
    corruption: str
    description: str
    severity: int
    points: int
    picture: str
    curves: dict[int, list[tuple[int, float]]]


def render_page(lineups: Sequence[Lineup], sections: Sequence[Section] = ()) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(image=_image, printable=printable)
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        lineups=lineups,
        sections=sections,
        names=list(dict.fromkeys(report.title for lineup in lineups for report in lineup.reports)),
        tables=tables,
        cards=_cards,
        floor=_floor,
        parts_figure=_parts_figure,
        colours=COLOURS,
        dashes=_DASHES,
    )


def _cards(lineup: Lineup) -> list[_Card]:
    """For the clean set and each corruption, a picture and each report's (severity, accuracy) curve."""
    examples = {name: cloud for report in lineup.reports for name, cloud in report.examples.items()}
    # One radius for all, so that a corruption that rescales the shape is seen to.
    radius = max(map(view_radius, examples.values()), default=1.0)
    cards, descriptions = [], {"viewpoint": VIEWPOINT.description, **lineup.conditions.definition.corruptions}
    for corruption in [CLEAN[0]] * (CLEAN in examples) + lineup.corruptions:
        curves = {}
        for index, report in enumerate(lineup.reports):
            if corruption in report.accuracy:
                values = [math.nan if report.clean is None else report.clean, *report.accuracy[corruption]]
                pairs = zip((0, *SEVERITIES), values, strict=True)
                curves[index] = [(k, value) for k, value in pairs if not math.isnan(value)]
        name = next((name for name in examples if name[0] == corruption), None)
        drawn = (
            (0, 0, "") if name is None else (name[1], len(examples[name]), _picture(examples[name], radius))
        )
        cards.append(_Card(corruption, descriptions.get(corruption, ""), *drawn, curves))
    return cards


def _parts_figure(report: Report) -> Figure:
    """The first shape under each corruption, coloured by its true parts and by the report's answer."""
    examples = report.example_parts
    present = np.unique(np.concatenate(list(examples.values())))
    present = present[present >= 0]
    # Grey, the map's first colour, is for points without a part.
    palette = ListedColormap([_UNLABELLED, *islice(cycle(COLOURS), len(present))])
    radius = max(view_radius(report.examples[name]) for name in examples)
    figure = Figure(figsize=(1.6 * len(examples) + 0.4, 3.4), layout="constrained")
    axes = figure.subplots(2, len(examples), squeeze=False)
    for column, (name, parts) in zip(axes.T, examples.items(), strict=True):
        column[0].set_title(printable(name[0]), fontsize=9, parse_math=False)
        for axis, values in zip(column, np.searchsorted(present, parts.T, side="right"), strict=True):
            shades = (-0.5, len(present) + 0.5)
            draw_cloud(
                axis, report.examples[name], values, value_range=shades, radius=radius, size=1.5
            ).set_cmap(palette)
    for axis, label in zip(axes[:, 0], ("truth", "answer"), strict=True):
        axis.text(0, 0.5, label, transform=axis.transAxes, rotation=90, ha="right", va="center", fontsize=9)
    return figure


def _floor(cards: Sequence[_Card]) -> float:
    """Where the charts' shared axis starts."""
    lowest = min(value for card in cards for curve in card.curves.values() for _, value in curve)
    return min(math.floor(5 * lowest) / 5, 0.8)


def _picture(cloud: np.ndarray, radius: float) -> str:
    figure = Figure(figsize=(2.4, 2.4))
    draw_cloud(figure.add_axes((0, 0, 1, 1)), cloud, radius=radius, size=3)
    return _image(figure)


def _image(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + b64encode(content.getvalue()).decode()
