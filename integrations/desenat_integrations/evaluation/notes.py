"""The sentences that go with a report's figures."""

from itertools import groupby
from typing import TYPE_CHECKING

from desenat_integrations.corruptions import CORRUPTIONS, SEVERITIES
from desenat_integrations.corruptions.layouts import CLEAN
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.evaluation.conditions import OFFICIAL_SHAPES, SetName
from desenat_integrations.evaluation.inference import NO_ANSWER

if TYPE_CHECKING:
    from desenat_integrations.evaluation.report import Report

# These store their new points after the shape's own, so a cut at the shape's size drops them all.
_APPENDING = ("add_global", "add_local", "background", "upsampling")


def caveats(report: "Report") -> list[str]:
    conditions, notes = report.conditions, []
    names = CORRUPTIONS[conditions.benchmark]
    if conditions.origin == "generated":
        notes.append("These sets are not the official ones, so the figures do not belong on a leaderboard.")
    if conditions.origin == "unofficial":
        notes.append(
            f"These files are not the official test set, which has {OFFICIAL_SHAPES:,} shapes."
            + (" CE and RCE still divide by DGCNN's errors on that set." if report.official else "")
        )
    if conditions.protocol == "paper":
        notes.append(_paper_protocol(report, len(names) * len(SEVERITIES)))
    if report.partial:
        notes.append(
            f"Partial: {_list_sets(report.missing)} not scored, so the means are not the benchmark's."
        )
    if report.clean is None:
        notes.append("There is no clean set.")
    if untested := [name for number, name in enumerate(report.classes) if number not in report.labels]:
        more = f" or of {len(untested) - 1} more" if untested[1:] else ""
        notes.append(f"There is no test shape of the class {untested[0]}{more}.")
    notes += [
        f"{name} is outside the benchmark and every mean." for name in report.accuracy if name not in names
    ]
    if report.test_time:
        notes.append(
            f"The figures of {report.title} are not those of training alone: it is changed at test time."
        )
    if unanswered := sum(int((row == NO_ANSWER).sum()) for row in report.predictions.values()):
        notes.append(
            f"The logits of {report.title} held NaN for {unanswered:,} clouds, which count as errors."
        )
    clean = report.predictions.get(CLEAN, ())
    if len(set(clean) - {NO_ANSWER}) == 1 < len(set(report.labels)):
        notes.append(
            f"{report.title} gives every clean shape one class. It may need more training, or these shapes "
            "may be at another scale than it was trained on."
        )
    return notes


def _paper_protocol(report: "Report", total: int) -> str:
    kept = OFFICIAL_POINTS
    note = f"The paper protocol fits each cloud to the unit ball and keeps its first {kept:,} points."
    cut = [name for name, count in report.point_counts.items() if name[0] in _APPENDING and count > kept]
    if cut:
        share = "the" if (report.conditions.num_points or kept) >= kept else "some of the"
        note += f" That removes {share} points added by {_list_sets(cut)} ({len(cut)} of {total} sets)."
    return note


def _list_sets(sets: list[SetName]) -> str:
    parts = []
    for corruption, group in groupby(sets, key=lambda name: name[0]):
        severities = tuple(severity for _, severity in group)
        which = "" if severities == SEVERITIES else f" (severity {', '.join(map(str, severities))})"
        parts.append(corruption + which)
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
