"""The score file: safetensors, with a header that says what its scores belong to."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from desenat_integrations._support.files import PathLike, check_format, replacing
from desenat_integrations.data import PointDataset, fingerprint

_VERSION = 1
_OTHER = {
    "data": "other points or labels, or the same in another order",
    "model": "a model with other weights",
}


def load_scores(path: PathLike, dataset: PointDataset) -> Tensor:
    """Read the `(S, N)` scores that `attribute` stored for exactly this dataset. Any other is refused."""
    return read_score_file(Path(path), {"data": fingerprint(dataset.points, dataset.labels)})["scores"]


def scoring_seconds(path: PathLike) -> float:
    """How long the stored scores took, over every start of the job."""
    with _opened(Path(path)) as file:
        return float(file.metadata()["seconds"])


def weights_fingerprint(model: nn.Module) -> str:
    """A SHA-256 of the weights without their names, which wrappers change."""
    digest = hashlib.sha256()
    for weight in model.state_dict().values():
        if isinstance(weight, Tensor):
            digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_score_file(
    path: Path, tensors: dict[str, Tensor], origin: Mapping[str, Any], seconds: float
) -> None:
    header = {
        "format": "desenat-scores",
        "version": _VERSION,
        "seconds": seconds,
        "origin": json.dumps(origin),
    }
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, {key: str(value) for key, value in header.items()}))


def read_score_file(path: Path, origin: Mapping[str, Any]) -> dict[str, Tensor]:
    """Read a score file, whose origin must agree with every entry of `origin`."""
    with _opened(path) as file:
        stored = json.loads(file.metadata()["origin"])
        for key, wanted in origin.items():
            if stored.get(key) != wanted:
                other = _OTHER.get(key, f"{key}={stored.get(key)!r}, not {wanted!r}")
                raise ValueError(f"{path} holds scores for {other}. Score into another file, or delete it.")
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise FileNotFoundError(
            f"no finished score file at {path}: `desenat attribute` writes or finishes one"
        )
    try:
        with safe_open(path, "pt") as file:
            check_format(path, file.metadata(), "scores", _VERSION)
            yield file
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a score file: {error}") from error
