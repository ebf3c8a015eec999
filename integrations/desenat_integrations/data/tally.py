"""What the preparation did to many scans, told once at the end."""

from collections import Counter

from desenat_integrations.data.preparation import Prepared

_DROPPED = {"invalid": "NaN, infinity or a withheld flag", "strays": "far outside the object, or at 0,0,0"}
# A scan is sparse if it has less than this share of a model's points.
_SPARSE = 1 / 4


class Tally:
    def __init__(self) -> None:
        self._points: Counter[str] = Counter()
        self._scans: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, name: object, scan: Prepared) -> None:
        left, wanted = len(scan.kept), len(scan.cloud)
        for kind, points, words in (
            ("invalid", scan.invalid, str(name)),
            ("strays", scan.strays, str(name)),
            ("sparse", left < _SPARSE * wanted, f"{name} has only {left:,} of the {wanted:,} points"),
        ):
            if points:
                self._points[kind] += points
                self._scans[kind] += 1
                self._first.setdefault(kind, words)

    def dropped(self) -> list[str]:
        return [
            f"dropped {self._points[kind]:,} point{'s' * (self._points[kind] > 1)} ({cause}) "
            f"from {self._first[kind]}{self._others(kind)}"
            for kind, cause in _DROPPED.items()
            if kind in self._first
        ]

    def sparse(self) -> list[str]:
        if "sparse" not in self._first:
            return []
        others = f". So may those of {self._scans['sparse'] - 1:,} more" * (self._scans["sparse"] > 1)
        return [f"{self._first['sparse']} that the model trained on, so its answer may be wrong{others}"]

    def _others(self, kind: str) -> str:
        return f" and {self._scans[kind] - 1:,} more" * (self._scans[kind] > 1)
