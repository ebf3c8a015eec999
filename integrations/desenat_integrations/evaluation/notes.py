"""The sentences that go with a report's figures."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.saliency import DROPPED
from desenat_integrations.tasks import NO_ANSWER, PARTS


def on_sets(
    conditions: Conditions, point_counts: Mapping[SetName, int], missing: list[SetName], has_mce: bool
) -> Iterator[str]:
    benchmark = conditions.definition
    if conditions.generated:
        yield "These sets are not the official ones, so the figures do not belong on a leaderboard."
    if conditions.origin == "unofficial" and benchmark.official_shapes:
        yield (
            f"These files are not the official test set, which has {benchmark.official_shapes:,} shapes."
            + (
                f" CE and RCE still divide by {benchmark.baseline_name}'s errors on that set."
                if has_mce
                else ""
            )
        )
    if conditions.protocol == "paper":
        yield _paper_protocol(conditions, point_counts)
    if conditions.protocol == "paconv":
        yield "The paconv protocol takes the best of all parts, and averages over those that a shape has."
    if conditions.generated and benchmark.task == PARTS.name and benchmark.appending:
        yield f"The points added by {' and '.join(benchmark.appending)} reach the model, and are not scored."
    if missing:
        yield f"Partial: {_list_sets(missing)} not scored, so the means are not the benchmark's."
    if CLEAN not in point_counts:
        yield "There is no clean set."
    for name in dict.fromkeys(name for name, severity in point_counts if severity):
        if name not in benchmark.corruptions:
            yield f"{name} is outside the benchmark and every mean."
    if any(name in DROPPED for name, _ in point_counts):
        yield (
            f"{' and '.join(DROPPED)} drop so many of every {OFFICIAL_POINTS:,} clean points, chosen by the "
            "model's own gradients. They enter no mean."
        )


def on_classes(classes: Sequence[str], labels: np.ndarray) -> Iterator[str]:
    if untested := [name for number, name in enumerate(classes) if number not in labels]:
        more = f" or of {len(untested) - 1} more" if untested[1:] else ""
        yield f"There is no test shape of the class {untested[0]}{more}."


def on_model(title: str, changed: bool, predictions: Mapping[SetName, np.ndarray]) -> Iterator[str]:
    if changed:
        yield f"The figures of {title} are not those of training alone: it is changed at test time."
    if unanswered := sum(int((row == NO_ANSWER).sum()) for row in predictions.values()):
        yield f"The logits of {title} held NaN for {unanswered:,} clouds, which count as errors."


def on_answers(title: str, predictions: Mapping[SetName, np.ndarray], labels: np.ndarray) -> Iterator[str]:
    if len(set(predictions.get(CLEAN, ())) - {NO_ANSWER}) == 1 < len(set(labels)):
        yield (
            f"{title} gives every clean shape one class. It may need more training, or these shapes "
            "may be at another scale than it was trained on."
        )


def on_track(title: str, track: str | None, conditions: Conditions) -> Iterator[str]:
    benchmark = conditions.definition
    if benchmark.training_rule and track == "open":
        yield (
            f"{title} is on the open track: it trained on damage that foresees these corruptions, "
            f"which {benchmark.title}'s rule forbids."
        )
    elif benchmark.training_rule and track == "undeclared":
        yield f"The method of {title} does not declare whether it obeys {benchmark.title}'s rule on training."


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
