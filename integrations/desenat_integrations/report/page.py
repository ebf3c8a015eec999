"""The HTML page: one file with no script, which fetches nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from desenat_integrations._support.table import Table
from desenat_integrations._support.text import printable
from desenat_integrations.benchmarks import CLEAN
from desenat_integrations.benchmarks.base import FAULTS, VIEWPOINT
from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.mistakes import Mistake, count_answers
from desenat_integrations.report import tables
from desenat_integrations.report.clouds import draw_cloud, draw_explanation, view_radius
from desenat_integrations.report.figures import COLOURS, curve, data_url
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.tasks import NO_ANSWER

_UNLABELLED = "#b8bec7"
# They take over when the colours run out.
_DASHES = ("none", "6 3", "2 3")
_MATRIX_CLASSES = 40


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
    environment.filters.update(image=data_url, printable=printable)
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        lineups=lineups,
        sections=sections,
        names=list(dict.fromkeys(report.title for lineup in lineups for report in lineup.reports)),
        tables=tables,
        cards=_cards,
        floor=_floor,
        matrix=_matrix,
        gallery=_gallery,
        parts_figure=_parts_figure,
        colours=COLOURS,
        dashes=_DASHES,
    )


def _cards(lineup: Lineup) -> list[_Card]:
    """For the clean set and each corruption, a picture and each report's (severity, accuracy) curve."""
    examples = {name: cloud for report in lineup.reports for name, cloud in report.examples.items()}
    # One radius for all, so that a corruption that rescales the shape is seen to.
    radius = max(map(view_radius, examples.values()), default=1.0)
    further = {"viewpoint": VIEWPOINT, **FAULTS}
    descriptions = {name: f"{each.description} Left out of the means." for name, each in further.items()}
    cards, descriptions = [], descriptions | lineup.conditions.definition.corruptions
    for corruption in [CLEAN[0]] * (CLEAN in examples) + lineup.corruptions:
        curves = {
            index: [(severity, scores.mean()) for severity, scores in line.items()]
            for index, report in enumerate(lineup.reports)
            if (line := curve(report, corruption))
        }
        name = next((name for name in examples if name[0] == corruption), None)
        drawn = (
            (0, 0, "")
            if name is None
            else (name[1], len(np.unique(examples[name], axis=0)), _picture(examples[name], radius))
        )
        cards.append(_Card(corruption, descriptions.get(corruption, ""), *drawn, curves))
    return cards


def _matrix(report: Report) -> tuple[list[int], Counter[tuple[int, int]], Counter[int]]:
    """The confusion matrix's classes, its counts on the clean set, and each class's size.

    Of many classes, it has those that take part in the most mistakes.
    """
    counts, errors = count_answers(report.labels, report.predictions[CLEAN]), Counter[int]()
    for pair, count in counts.items():
        errors.update({number: count * (pair[0] != pair[1]) for number in pair if number != NO_ANSWER})
    return (
        sorted(number for number, _ in errors.most_common(_MATRIX_CLASSES)),
        counts,
        Counter(report.labels.tolist()),
    )


def _gallery(report: Report) -> list[tuple[Mistake, str]]:
    pictures = []
    for mistake in report.mistakes():
        if mistake.shape in report.explained:
            figure = Figure(figsize=(4, 2), layout="constrained")
            draw_explanation(figure, report.explained[mistake.shape])
            pictures.append((mistake, data_url(figure)))
    return pictures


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
            cloud = report.examples[name]
            draw_cloud(axis, cloud, values, value_range=shades, colours=palette, radius=radius, size=1.5)
    for axis, label in zip(axes[:, 0], ("truth", "answer"), strict=True):
        axis.text(0, 0.5, label, transform=axis.transAxes, rotation=90, ha="right", va="center", fontsize=9)
    return figure


def _floor(cards: Sequence[_Card]) -> float:
    """Where the charts' shared axis starts."""
    lowest = min(value for card in cards for line in card.curves.values() for _, value in line)
    return min(math.floor(5 * lowest) / 5, 0.8)


def _picture(cloud: np.ndarray, radius: float) -> str:
    figure = Figure(figsize=(2.4, 2.4))
    draw_cloud(figure.add_axes((0, 0, 1, 1)), cloud, radius=radius, size=3)
    return data_url(figure)
