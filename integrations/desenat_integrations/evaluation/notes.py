"""The sentences that go with a report's figures."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.benchmarks.deployed import DEPLOYED
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.saliency import DROPPED
from desenat_integrations.tasks import NO_ANSWER

if TYPE_CHECKING:
    from desenat_integrations.evaluation.report import Report

_NAMED = 5


def on_sets(report: "Report") -> Iterator[str]:
    conditions, missing, benchmark = report.conditions, report.missing, report.conditions.definition
    point_counts = {name: report.point_counts[name] for name in report.predictions}
    if conditions.generated:
        yield "We generated these sets, so their figures cannot be compared with a leaderboard's."
    if conditions.origin == "unofficial" and benchmark.official_shapes:
        note = f"These files are not the official test set, which has {benchmark.official_shapes:,} shapes."
        mce = f" CE and RCE still divide by {benchmark.baseline_name}'s errors on that set."
        yield note + mce if report.official else note
    if conditions.protocol == DEPLOYED:
        yield "Each scan is corrupted at its own size, and then prepared as `desenat predict` prepares it."
    if conditions.protocol == "paper":
        yield _paper_protocol(conditions, point_counts)
    yield from conditions.task.notes(benchmark.appending if conditions.generated else ())
    if conditions.subset_of:
        yield f"Partial: only {conditions.shapes:,} of the {conditions.subset_of:,} test shapes were scored."
    if len(missing) == len(benchmark.corruptions) * len(SEVERITIES):
        yield "Partial: none of the benchmark's corruptions was scored."
    elif missing:
        yield f"Partial: {_list_sets(missing)} not scored, so the means are not the benchmark's."
    if CLEAN not in point_counts:
        yield "There is no clean set."
    if further := [name for name in point_counts if name[1] and name[0] not in benchmark.corruptions]:
        verb = "is" if further[0][0] == further[-1][0] else "are"
        yield f"{_list_sets(further)} {verb} outside the benchmark, and left out of the means."
    if any(name in DROPPED for name, _ in point_counts):
        yield (
            f"{' and '.join(DROPPED)} drop the {' and '.join(map(str, DROPPED.values()))} of every "
            f"{OFFICIAL_POINTS:,} clean points that the model needs most. They are left out of the means."
        )


def on_shapes(report: "Report") -> Iterator[str]:
    title, seen = report.title, report.seen
    if seen:
        fate = "They are scored all the same." if report.seen_scored else "They are left out."
        yield f"{title} was trained on {seen:,} of the test shapes, or on copies of them. {fate}"
    untested = [name for number, name in enumerate(report.classes) if number not in report.labels]
    if untested and not report.conditions.subset_of:
        count = f"{len(untested):,} classes have" if untested[1:] else "1 class has"
        yield f"{count} no test shapes: {', '.join(untested[:_NAMED])}{', ...' if untested[_NAMED:] else '.'}"


def on_model(report: "Report") -> Iterator[str]:
    title, track, benchmark = report.title, report.about.get("track"), report.conditions.definition
    if report.test_time:
        yield f"{title} is changed at test time, so its figures do not come from training alone."
    if unanswered := sum(int((row == NO_ANSWER).sum()) for row in report.predictions.values()):
        yield f"The logits of {title} held NaN for {unanswered:,} clouds, which count as errors."
    if len(set(report.class_answers.get(CLEAN, ())) - {NO_ANSWER}) == 1 < len(set(report.labels)):
        yield (
            f"{title} gives every clean shape one class. It may need more training, or these shapes "
            "may be at another scale than it was trained on."
        )
    if benchmark.training_rule and track == "open":
        yield (
            f"{title} is on the open track: it trained on damage like these corruptions, so it has an "
            f"advantage here. {benchmark.title}'s rule forbids that."
        )
    elif benchmark.training_rule and track == "undeclared":
        yield f"It is not known whether {title} trained on damage like this, which {benchmark.title} forbids."


def _paper_protocol(conditions: Conditions, point_counts: Mapping[SetName, int]) -> str:
    kept, benchmark = OFFICIAL_POINTS, conditions.definition
    note = f"The paper protocol fits each cloud to the unit ball and keeps its first {kept:,} points."
    cut = [name for name, count in point_counts.items() if name[0] in benchmark.appending and count > kept]
    if cut:
        share = "the" if (conditions.num_points or kept) >= kept else "some of the"
        total = len(benchmark.corruptions) * len(SEVERITIES)
        note += f" That removes {share} points added by {_list_sets(cut)} ({len(cut)} of {total} sets)."
    return note


def _list_sets(sets: list[SetName]) -> str:
    parts = []
    for corruption, group in groupby(sets, key=lambda name: name[0]):
        severities = tuple(severity for _, severity in group)
        which = "" if severities == SEVERITIES else f" (severity {', '.join(map(str, severities))})"
        parts.append(corruption + which)
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
