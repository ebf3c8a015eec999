"""A run's weights: any `state_dict` as named tensors and a JSON description, and back into a model."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from desenat_integrations._support.files import PathLike, undamaged
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.inference import count_logits
from desenat_integrations.models.backbone import Backbone
from desenat_integrations.runs.folder import Run, open_run


def save_weights(run: Run, model: nn.Module, seconds: Mapping[str, float], temperature: float = 1.0) -> None:
    """This finishes the run. Dividing the logits by `temperature` calibrates them."""
    tensors, description = pack_state(model)
    note = {"seconds": seconds, "temperature": temperature}
    write_tensors(run.weights_path, "weights", tensors, note=note, state=description)


def read_state(run: Run, device: str | torch.device) -> "StoredState":
    run.check_finished()
    tensors, entries = read_tensors(run.weights_path, "weights")
    with undamaged(run.weights_path):
        return StoredState(tensors, entries["state"], device)


def load_model(run: PathLike | Run, *, device: str | torch.device = "cpu", **model_options: Any) -> nn.Module:
    """A finished run's network, in eval mode: `(B, N, 3+F)` points to `(B, C)` logits.

    `run` is a folder or `"pretrained:NAME"`. The model's `.classes` are the classes' names, and its
    `.preparation` says how a raw scan becomes its input, unless it has attributes of those names itself.
    `evaluate` matches its classes by name, and leaves out the shapes that it was trained on. A built-in
    backbone's logits are calibrated, and if it takes sizes it also accepts each cloud's radius as one
    further channel. Your own model is left as it was trained: `classify` calibrates its answers.

    A part model maps points and `(B,)` categories to `(B, P, N)`. Its `.classes` are the categories, and its
    `.category_parts` lists the parts of each.

    `model_options` override the run's own, such as `order_independent=True`. A run whose model is
    `package.module:factory` imports that module.
    """
    run = run if isinstance(run, Run) else open_run(run)
    stored = read_state(run, device)
    model = run.create_model(**model_options)
    try:
        if stored.lacking_in(model):
            # Some models make layers at their first call.
            cloud = torch.rand(2, run.settings.num_points, run.channels, generator=torch.Generator())
            count_logits(model, run.task, cloud)
        stored.load_into(model)
    except RuntimeError as error:
        raise ValueError(f"{run.weights_path} does not fit {run.settings.model}: {error}") from error
    temperature = run.temperature()
    if isinstance(model, Backbone) and temperature != 1:
        # On the head, which is also called on its own.
        model.head.register_forward_hook(partial(_calibrated, temperature))
    known = {
        "classes": list(run.classes),
        "preparation": run.preparation,
        "category_parts": run.category_parts,
        "desenat_run": run,
        "desenat_task": run.task,
        "desenat_temperature": None if isinstance(model, Backbone) else temperature,
    }
    for name, value in known.items():
        if value is not None and not hasattr(model, name):
            setattr(model, name, value)
    return model.to(device).eval()


def _calibrated(temperature: float, model: nn.Module, inputs: Any, logits: torch.Tensor) -> torch.Tensor:
    return logits / temperature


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
