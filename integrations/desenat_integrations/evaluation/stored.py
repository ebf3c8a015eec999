"""A report as a JSON file, which docs/formats.md describes."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from desenat_integrations._support.files import read_json, undamaged, write_json
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.evaluation.conditions import Conditions

if TYPE_CHECKING:
    from desenat_integrations.evaluation.report import Report


def write_report(path: Path, report: "Report") -> None:
    check_outputs([(path, "report")])
    sets = []
    for name, predictions in report.predictions.items():
        entry = {"corruption": name[0], "severity": name[1], "points": report.point_counts[name]}
        entry |= {"predictions": _to_text(predictions), "example": _to_text(report.examples.get(name), 4)}
        optional = {"example_parts": report.example_parts, "other_scores": report.other_scores}
        sets.append(entry | {key: _to_text(rows[name]) for key, rows in optional.items() if name in rows})
    content = {
        "mistakes": [each._asdict() for each in report.mistakes() if each.wrong_when_clean],
        "definition": asdict(report.conditions.definition),
        "classes": report.classes,
        "files": report.files or None,
        "labels": _to_text(report.labels),
        "probabilities": _to_text(report.probabilities),
        "sets": sets,
        "explained": {shape: _to_text(cloud, 4) for shape, cloud in report.explained.items()},
    }
    write_json(path, "report", report.summary() | content)


def read_report(path: Path, kind: type["Report"]) -> "Report":
    stored = read_json(path, "report")
    with undamaged(path):
        sets = {(entry["corruption"], entry["severity"]): entry for entry in stored["sets"]}

        def each(key: str, dtype: type, *width: int) -> dict[Any, np.ndarray]:
            return {name: _from_text(one[key], dtype, *width) for name, one in sets.items() if one.get(key)}

        test = {one.name: stored[one.name] for one in fields(Conditions)}
        test["definition"] = test["definition"] and Definition(**test["definition"])
        conditions, shares = Conditions(**test), stored["probabilities"]
        dtype = np.int64 if conditions.task.classifies else np.float32
        return kind(
            **{name: stored[name] for name in ("name", "seen", "seen_scored")},
            conditions=conditions,
            labels=_from_text(stored["labels"], np.int64),
            predictions={name: _from_text(entry["predictions"], dtype) for name, entry in sets.items()},
            point_counts={name: entry["points"] for name, entry in sets.items()},
            test_time=tuple(stored["test_time"]),
            classes=tuple(stored["classes"]),
            about=dict(stored["about"]),
            examples=each("example", np.float32, 3),
            example_parts=each("example_parts", np.int64, 2),
            files=tuple(stored["files"] or ()),
            probabilities=_from_text(shares, np.float32) if shares else None,
            other_scores=each("other_scores", np.float32),
            explained={
                int(shape): _from_text(cloud, np.float32, 4) for shape, cloud in stored["explained"].items()
            },
        )


# Arrays are stored as one string each: an indented JSON list would spend a line on every number.
def _to_text(values: np.ndarray | None, digits: int = 9) -> str | None:
    return None if values is None else " ".join(f"{value:.{digits}g}" for value in values.ravel().tolist())


def _from_text(text: str, dtype: type, *width: int) -> np.ndarray:
    return np.array(text.split(), dtype).reshape(-1, *width)
