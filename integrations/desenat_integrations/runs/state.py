"""A model's `state_dict` as named tensors and a JSON description, and back through `load_state_dict`."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


def pack_state(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Ordinary tensors keep their names, and the description holds or places everything else."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any, name: str) -> Any:
        """A JSON scalar as it is, and anything else as `[kind, content]`."""
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, Mapping):
            pairs = enumerate(value.items())
            return ["dict", [encode(pair, f"{name}/{place}") for place, pair in pairs]]
        if isinstance(value, list | tuple):
            items = [encode(item, f"{name}/{place}") for place, item in enumerate(value)]
            return ["list" if isinstance(value, list) else "tuple", items]
        if not isinstance(value, Tensor) or is_lazy(value) or value.is_quantized:
            kind = value.dtype if type(value) is Tensor else type(value).__name__
            raise ValueError(
                f"the model's state_dict holds a value of type {kind} in {name.partition('/')[0]}, "
                "which cannot be stored: keep only tensors, numbers, text, and lists and dicts of them"
            )
        if value.layout != torch.strided:
            return [str(value.layout).removeprefix("torch."), encode(value.to_dense(), f"{name}/dense")]
        if value.is_complex():
            return ["complex", encode(torch.view_as_real(value.resolve_conj()), f"{name}/parts")]
        tensors[name] = value
        return ["cpu" if value.is_cpu else "device", name]

    state = model.state_dict()
    encoded = {name: encode(value, name) for name, value in state.items()}
    return tensors, {
        "extra": {name: code for name, code in encoded.items() if name not in tensors},
        "buffers": [name for name, _ in model.named_buffers(remove_duplicate=False) if name in state],
        # Each layer's version, without which it would take the state for an old one and migrate it.
        "metadata": encode(getattr(state, "_metadata", {}), "_metadata"),
    }


class StoredState:
    """What `pack_state` gave."""

    def __init__(
        self, tensors: Mapping[str, Tensor], description: Mapping[str, Any], device: torch.device | str
    ) -> None:
        self.device, self._unplaced = device, dict(tensors)
        extra = {name: self._decode(code) for name, code in description["extra"].items()}
        metadata = self._decode(description["metadata"])
        self.state = OrderedDict(self._unplaced | extra)
        self.state._metadata = metadata  # type: ignore[attr-defined]
        self.buffers = {name: self.state[name] for name in description["buffers"]}

    def lacking_in(self, model: nn.Module) -> bool:
        """Whether the model may have yet to make some of its layers."""
        return bool(self.state.keys() - self.buffers.keys() - model.state_dict().keys())

    def replace(self, tensors: Mapping[str, Tensor]) -> None:
        """Load these in place of the stored tensors of their names."""
        self.state.update(tensors)
        self.buffers = {name: self.state[name] for name in self.buffers}

    def load_into(self, model: nn.Module) -> None:
        """Raises RuntimeError where the state does not fit."""
        modules = dict(model.named_modules(remove_duplicate=False))
        # Make room for the buffers that the model made or resized as it trained.
        for name, stored in self.buffers.items():
            path, _, leaf = name.rpartition(".")
            own: Any = getattr(modules.get(path), leaf, None)
            if path in modules and (own is None or (not is_lazy(own) and own.shape != stored.shape)):
                if own is None and hasattr(modules[path], leaf):
                    delattr(modules[path], leaf)
                modules[path].register_buffer(leaf, stored.to(self.device, copy=True))
        model.load_state_dict(self.state)

    def _decode(self, code: Any) -> Any:
        if not isinstance(code, list):
            return code
        kind, content = code
        if kind in ("cpu", "device"):
            # A copy, as the model may keep it and the original is a view of the file.
            return self._unplaced.pop(content).to(self.device if kind == "device" else "cpu", copy=True)
        if kind == "complex":
            return torch.view_as_complex(self._decode(content))
        if kind in ("dict", "list", "tuple"):
            return {"dict": dict, "list": list, "tuple": tuple}[kind](map(self._decode, content))
        return self._decode(content).to_sparse(layout=getattr(torch, kind))
