"""What the preparation did to many scans, told once at the end."""

from collections import Counter
from collections.abc import Sequence

from desenat_integrations._support.sizes import is_usual
from desenat_integrations.data.preparation import Prepared

_DROPPED = {"invalid": "NaN, infinity or a withheld flag", "strays": "far outside the object, or at 0,0,0"}
# A scan is sparse if it has less than this share of a model's points, or than the fewest of a simulated scan.
_SPARSE, _FEWEST_SIMULATED = 1 / 4, 32


class Tally:
    def __init__(self, sizes: Sequence[float] | None = None, knows_sparse: bool = False) -> None:
        """`sizes` are the least and the largest radius that a model was trained on."""
        self._sizes, self._knows_sparse = sizes, knows_sparse
        self._points: Counter[str] = Counter()
        self._scans: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, name: object, scan: Prepared) -> None:
        left, wanted = len(scan.kept), len(scan.cloud)
        radius = scan.cloud[0, -1].item() if scan.cloud.shape[1] > scan.points.shape[1] else None
        is_unusual = radius is not None and self._sizes is not None and not is_usual(radius, *self._sizes)
        fewest = min(_SPARSE * wanted, _FEWEST_SIMULATED if self._knows_sparse else wanted)
        for kind, points, words in (
            ("unsized", is_unusual, f"{name} has a radius of {radius or 0:.3g}"),
            ("invalid", scan.invalid, str(name)),
            ("strays", scan.strays, str(name)),
            ("sparse", left < fewest, f"{name} has only {left:,} of the {wanted:,} points"),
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

    def unsized(self) -> list[str]:
        if "unsized" not in self._first or self._sizes is None:
            return []
        least, most = self._sizes
        return [
            f"{self._first['unsized']}, and the training scans had {least:.3g} to {most:.3g}, "
            f"perhaps in another unit. It{self._others('unsized')} got an answer without the size"
        ]

    def _others(self, kind: str) -> str:
        return f" and {self._scans[kind] - 1:,} more" * (self._scans[kind] > 1)
