"""A report's JSON file, which docs/formats.md describes."""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.evaluation.conditions import Conditions

if TYPE_CHECKING:
    from desenat_integrations.evaluation.report import Report


def per_shape(report: "Report") -> dict[str, Any]:
    """What the file holds beside the summary."""
    sets = []
    for name, predictions in report.predictions.items():
        entry = {"corruption": name[0], "severity": name[1], "points": report.point_counts[name]}
        entry |= {"predictions": _to_text(predictions), "example": _to_text(report.examples.get(name), 4)}
        optional = {"example_parts": report.example_parts, "other_scores": report.other_scores}
        sets.append(entry | {key: _to_text(rows[name]) for key, rows in optional.items() if name in rows})
    return {
        "mistakes": [each._asdict() for each in report.mistakes() if each.wrong_when_clean],
        "definition": asdict(report.conditions.definition),
        "classes": report.classes,
        "files": report.files or None,
        "labels": _to_text(report.labels),
        "probabilities": _to_text(report.probabilities),
        "sets": sets,
        "explained": {shape: _to_text(cloud, 4) for shape, cloud in report.explained.items()},
    }


def arguments(record: dict[str, Any]) -> dict[str, Any]:
    """`Report`'s, from the file's content."""
    sets = {(entry["corruption"], entry["severity"]): entry for entry in record["sets"]}

    def each(key: str, dtype: type, *width: int) -> dict[Any, np.ndarray]:
        return {name: _from_text(one[key], dtype, *width) for name, one in sets.items() if one.get(key)}

    test = {one.name: record[one.name] for one in fields(Conditions)}
    test["definition"] = test["definition"] and Definition(**test["definition"])
    conditions = Conditions(**test)
    dtype, shares, explained = conditions.task.dtype, record["probabilities"], record["explained"]
    return {name: record[name] for name in ("name", "seen", "seen_scored")} | {
        **{name: tuple(record[name] or ()) for name in ("test_time", "classes", "files")},
        "conditions": conditions,
        "labels": _from_text(record["labels"], np.int64),
        "predictions": {name: _from_text(one["predictions"], dtype) for name, one in sets.items()},
        "point_counts": {name: entry["points"] for name, entry in sets.items()},
        "about": dict(record["about"]),
        "examples": each("example", np.float32, 3),
        "example_parts": each("example_parts", np.int64, 2),
        "probabilities": _from_text(shares, np.float32) if shares else None,
        "other_scores": each("other_scores", np.float32),
        "explained": {int(shape): _from_text(cloud, np.float32, 4) for shape, cloud in explained.items()},
    }


# Arrays are stored as one string each: an indented JSON list would spend a line on every number.
def _to_text(values: np.ndarray | None, digits: int = 9) -> str | None:
    return None if values is None else " ".join(f"{value:.{digits}g}" for value in values.ravel().tolist())


def _from_text(text: str, dtype: type, *width: int) -> np.ndarray:
    return np.array(text.split(), dtype).reshape(-1, *width)
