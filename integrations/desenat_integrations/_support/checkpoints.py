"""Weights that other programs saved, loaded without running code."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present
from torch.serialization import add_safe_globals, clear_safe_globals, get_safe_globals

from desenat_integrations._support.tensors import read_tensors

# What DDP and torch.compile put into the names, around a model or any of its layers.
_WRAPPERS = ("module", "_orig_mod")
# Keys of a checkpoint under which scripts save the weights.
_USUAL = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights", *_WRAPPERS)
# The counter of torch's `AveragedModel`.
_COUNTER = "n_averaged"
# What a Lightning module holds beside its network.
_BESIDE = re.compile(r"(\w*_)?(loss|criterion|metrics?|acc|accuracy|ema|swa)(_\w*)?")


class _Skipped:
    """Stands in for an accuracy or an argument, which scripts save beside the weights."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _SkippedDict:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


_STAND_INS: list[Any] = [
    *(
        (_Skipped, f"numpy.{core}.multiarray.{name}")
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    *(
        (_Skipped, f"{home}.{name}")
        for home in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "WindowsPath")
    ),
    *((_Skipped, name) for name in ("numpy.dtype", "numpy.ndarray", "argparse.Namespace")),
    *((_Skipped, f"builtins.{name}") for name in ("list", "dict", "int", "float")),
    *((_SkippedDict, name) for name in ("collections.defaultdict", "easydict.EasyDict")),
]


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> None:
    """Load a file's weights, which must be exactly the model's. `key` is their dotted place in the file."""
    stored = whole = _read(path)
    for step in key.split(".") if key else ():
        if not (inner := next(filter(None, (_inside(each, step) for each in _candidates(stored))), None)):
            raise ValueError(f"{path} has no weights at {key!r}: beside {step!r} it has {_keys(stored)}")
        stored = inner
    own = model.state_dict(keep_vars=True)
    names = {_bare(name): name for name in own}

    def fit(state: Mapping) -> tuple[int, int]:
        return sum(_bare(name) in names for name in state), len(state.keys() & own.keys())

    found = max(_candidates(stored), key=fit)
    if "shadow_params" in stored:
        # torch_ema averages the parameters alone, so the buffers are those of the plain weights beside it.
        plain = _renamed(max(_candidates(whole), key=fit), own, names)
        buffers = {name: plain[name] for name, _ in model.named_buffers() if name in plain}
        found = buffers | _named(stored["shadow_params"], model, path)
    if not any(fit(found)):
        raise ValueError(
            f"{path} has none of the model's weights, such as {next(iter(own), None)!r}. It has "
            f"{_keys(stored)}: check the model, or say where the weights are with --weights-key"
        )
    state = _renamed(found, own, names)
    if _COUNTER not in own:
        state.pop(_COUNTER, None)
    # safetensors keeps one name of a tied weight.
    given = {id(own[name]): value for name, value in state.items() if name in own}
    state.update({name: given[id(own[name])] for name in own.keys() - state if _is_tied(own[name], given)})
    if versions := getattr(found, "_metadata", None):
        layers = dict(model.named_modules(remove_duplicate=False))
        state._metadata = _renamed(versions, layers, {_bare(name): name for name in layers})  # type: ignore[attr-defined]
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit the model:{misfits(error)}") from error


def misfits(error: RuntimeError) -> str:
    """The first faults that `load_state_dict` found, a short line each."""
    lines = [shorten(line, 300) for line in str(error).splitlines()[1:7]] or [str(error)]
    return "".join(f"\n  {line}" for line in lines)


def _read(path: Path) -> Mapping:
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                is_ours = (file.metadata() or {}).get("format") == "desenat-weights"
            # A run's weights have a checksum.
            return read_tensors(path, "weights")[0] if is_ours else load_file(path)
        with _standing_in():
            stored = torch.load(path, "cpu", weights_only=True)
    except (FileNotFoundError, PermissionError):
        raise
    # A damaged file gives errors of every type.
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (code := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError(
                f"{path} holds a pickled {code[1]}, and loading that would run code. "
                "Save the weights alone: torch.save(model.state_dict(), FILE)"
            ) from error
        if "not in the zipfile format" in str(error):
            raise ValueError(
                f"{path} is damaged, or has the format of torch before 1.6, which this torch cannot read "
                "safely. Save such a file again with torch 2.13 or older"
            ) from error
        raise ValueError(
            f"{path} is damaged, or is not a state_dict from safetensors or from torch.save with its "
            "default pickle_protocol"
        ) from error
    if not isinstance(stored, Mapping):
        raise ValueError(f"{path} holds a {type(stored).__name__}, not a state_dict")
    return stored


@contextmanager
def _standing_in() -> Iterator[None]:
    """Other libraries allow some of the same names, and of two entries for a name torch takes either."""

    def name(entry: Any) -> str:
        return entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"

    before, ours = get_safe_globals(), {*map(name, _STAND_INS)}
    clear_safe_globals()
    add_safe_globals([*_STAND_INS, *(entry for entry in before if name(entry) not in ours)])
    try:
        yield
    finally:
        clear_safe_globals()
        add_safe_globals(before)


def _inside(stored: Mapping, key: str) -> Mapping:
    """The dictionary at `key`, or else the entries whose names start with it."""
    if isinstance(stored.get(key), Mapping):
        return stored[key]
    inner = OrderedDict((name, value) for name, value in stored.items() if str(name).startswith(f"{key}."))
    inner._metadata = dict(getattr(stored, "_metadata", {}))  # type: ignore[attr-defined]
    consume_prefix_in_state_dict_if_present(inner, f"{key}.")
    return inner


def _candidates(stored: Mapping, depth: int = 6) -> Iterator[Mapping]:
    """`stored`, and each place inside it where a model's weights may be."""
    yield stored
    if not depth:
        return
    keys = [key for key in _USUAL if key in stored]
    # A prefix that only some names have would hide the others, which are left over.
    prefixes = {str(name).partition(".")[0] for name in stored} - {_COUNTER}
    if prefixes.isdisjoint(_WRAPPERS):
        prefixes = {prefix for prefix in prefixes if not _BESIDE.fullmatch(prefix)} or prefixes
    if len(prefixes) == 1 and prefixes.isdisjoint(stored):
        keys += prefixes
    # ema-pytorch keeps the averaged model, and beside it the one that trains.
    if "initted" in stored:
        keys.append("ema_model")
    for key in keys:
        if inner := _inside(stored, key):
            yield from _candidates(inner, depth - 1)


def _named(parameters: Sequence, model: nn.Module, path: Path) -> dict[str, object]:
    """Names for a list of all the model's parameters, or of those that train."""
    named = dict(model.named_parameters())
    for names in (named, [name for name, value in named.items() if value.requires_grad]):
        if len(names) == len(parameters):
            return dict(zip(names, parameters, strict=True))
    raise ValueError(f"{path} has {len(parameters)} averaged parameters, and the model has {len(named)}")


def _bare(name: object) -> str:
    return ".".join(part for part in str(name).split(".") if part not in _WRAPPERS)


def _renamed(stored: Mapping, own: Mapping[str, object], names: Mapping[str, str]) -> OrderedDict:
    """`stored` under the model's own names. Of two entries for one name, the second stays left over."""
    renamed: OrderedDict = OrderedDict()
    for name, value in stored.items():
        new = name if name in own else names.get(_bare(name), name)
        renamed[str(name if new in stored or new in renamed else new)] = value
    return renamed


def _is_tied(value: object, given: Mapping[int, object]) -> bool:
    return isinstance(value, torch.Tensor) and id(value) in given


def _keys(stored: Mapping) -> str:
    return shorten(", ".join(map(repr, stored)), 200) or "nothing"
