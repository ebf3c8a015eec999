"""The HTML page: one file with no script, which fetches nothing."""

import io
import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from desenat_integrations._support.text import printable
from desenat_integrations.benchmarks import CLEAN
from desenat_integrations.benchmarks.base import VIEWPOINT
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.report import tables
from desenat_integrations.report.clouds import draw_cloud, view_radius
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.table import Table

# Okabe and Ito's colours, which colour-blind readers can tell apart; dashes take over when they run out.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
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
