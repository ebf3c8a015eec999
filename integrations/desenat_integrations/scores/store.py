"""The score file: safetensors, with a header that says what its scores belong to."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from desenat_integrations._support.files import PathLike, undamaged
from desenat_integrations._support.tensors import read_tensors, tensor_bytes
from desenat_integrations.data import PointDataset, fingerprint

_OTHER = {
    "data": "other points or labels, or the same in another order",
    "model": "a model with other weights",
}


def load_scores(path: PathLike, dataset: PointDataset) -> Tensor:
    """Read the `(S, N)` scores that `attribute` stored for exactly this dataset. Any other is refused."""
    return read_score_file(Path(path), {"data": fingerprint(dataset.points, dataset.labels)})["scores"]


def scoring_seconds(path: PathLike) -> float:
    """How long the stored scores took, over every start of the job."""
    return _read(Path(path))[2]


def weights_fingerprint(model: nn.Module) -> str:
    """A SHA-256 of the weights without their names, which wrappers change."""
    digest = hashlib.sha256()
    for weight in model.state_dict().values():
        if isinstance(weight, Tensor) and weight.numel():
            digest.update(tensor_bytes(weight))
    return digest.hexdigest()


def read_score_file(path: Path, origin: Mapping[str, Any]) -> dict[str, Tensor]:
    """Read a score file, whose origin must agree with every entry of `origin`."""
    tensors, stored, _ = _read(path)
    for key, wanted in origin.items():
        if stored.get(key) != wanted:
            other = _OTHER.get(key, f"{key}={stored.get(key)!r}, not {wanted!r}")
            raise ValueError(f"{path} holds scores for {other}. Score into another file, or delete it.")
    return tensors


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any], float]:
    if not path.is_file():
        raise FileNotFoundError(
            f"no finished score file at {path}: `desenat attribute` writes or finishes one"
        )
    tensors, entries = read_tensors(path, "scores")
    with undamaged(path):
        return tensors | {"scores": tensors["scores"]}, dict(entries["origin"]), float(entries["seconds"])
