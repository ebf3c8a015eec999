"""Weights and checkpoints on disk: safetensors, with a JSON note in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from desenat_integrations._support.files import check_format, replacing

_VERSION = 1


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], **note: Any) -> None:
    # Copies, because safetensors refuses tied weights.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = {"format": f"desenat-{kind}", "version": str(_VERSION), "note": json.dumps(note)}
    try:
        with replacing(path) as partial:
            partial.write_bytes(save(copies, header))
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, so this could not be saved", str(path)) from error


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as stored:
            header, names = stored.metadata(), stored.keys()
            check_format(path, header, kind, _VERSION)
            return {name: stored.get_tensor(name) for name in names}, json.loads(header["note"])
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
