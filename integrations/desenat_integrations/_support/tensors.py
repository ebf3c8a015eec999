"""Tensors on disk: safetensors, with JSON entries and a checksum in the header."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from desenat_integrations._support.files import check_format, format_entries, parse_json, replacing, undamaged
from desenat_integrations._support.migrations import migrate


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], **entries: Any) -> None:
    # Copies, because safetensors refuses tied weights.
    copies = {name: _dense_copy(tensor) for name, tensor in tensors.items()}
    header = {name: json.dumps(value) for name, value in entries.items()}
    header |= {name: str(value) for name, value in format_entries(kind).items()}
    with replacing(path) as partial:
        partial.write_bytes(save(copies, header | {"sha256": _checksum(copies, header)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and entries of a file. One without a checksum is taken on trust."""
    try:
        with safe_open(path, "pt") as stored:
            header, names = stored.metadata(), stored.keys()
            version = check_format(path, header, kind)
            tensors = {name: stored.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    with undamaged(path):
        if "sha256" in header and header.pop("sha256") != _checksum(tensors, header):
            raise ValueError("its content does not match its checksum")
        entries = {key: parse_json(header[key]) for key in header.keys() - {"format", "version"}}
        return tensors, migrate(kind, version, entries)


def tensor_bytes(tensor: Tensor) -> memoryview:
    return _dense_copy(tensor).flatten().view(torch.uint8).numpy().data


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to_dense().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _checksum(tensors: Mapping[str, Tensor], header: Mapping[str, str]) -> str:
    kinds = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, kinds], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            digest.update(tensor_bytes(tensors[name]))
    return digest.hexdigest()
