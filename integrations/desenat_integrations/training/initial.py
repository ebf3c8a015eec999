"""Starting a run from another run's weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from desenat_integrations._support.checkpoints import misfits
from desenat_integrations._support.files import write_bytes
from desenat_integrations.data.classes import are_named
from desenat_integrations.inference import count_logits
from desenat_integrations.options.reading import Reading, ScanOptions
from desenat_integrations.runs import Run, Settings, open_run
from desenat_integrations.runs.folder import INITIAL, RECORD, begun_run
from desenat_integrations.runs.pretrained_models import PREFIX
from desenat_integrations.runs.weights import read_state
from desenat_integrations.tasks import find_task

# Its rows stand for the sizes of one training set.
_SIZE = "size.table"


def open_initial(settings: Settings, out: Path | None) -> Run | None:
    """The run that `settings.init` names, or the copy of it that a run in `out` has kept."""
    if settings.init is None:
        return None
    begun = begun_run(out)
    if begun and begun.settings.init == _absolute(settings.init) and (copy := begun.initial()):
        return copy
    initial = open_run(settings.init)
    initial.check_finished()
    return initial


def inherited_settings(settings: Settings, out: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The defaults that the initial run gives, and the settings that it completes."""
    if settings.init is None or (initial := open_initial(settings, out)) is None:
        return {}, {}
    theirs = initial.settings
    if initial.task.name != find_task(settings.task).name:
        raise ValueError(
            f"{settings.init} was trained for {theirs.task}, and cannot start a run for "
            f"{settings.task}: give task {theirs.task} (--task)"
        )
    # The same data is split and chosen as before. Any other is only prepared as before.
    is_same = Path(settings.data).expanduser().resolve() == Path(theirs.data)
    defaults = Reading.of(theirs, subset=None, published=None, group_copies=True).stored() if is_same else {}
    prepared = ScanOptions.of(initial.preparation, sampling=None, names=None).stored()
    # Other data may stand on another axis, and have other units.
    defaults |= {name: prepared[name] for name in prepared.keys() - {"up", "conventions", "size"}}
    defaults["model"] = theirs.model
    # Unless they are off, a published dataset's protocol decides these.
    defaults |= {name: None for name in ("normalize", "drop_strays") if defaults[name]}
    options = theirs.model_options if settings.given.get("model", theirs.model) == theirs.model else {}
    return defaults, {"init": _absolute(settings.init), "model_options": options | settings.model_options}


def _absolute(init: str) -> str:
    return init if init.startswith(PREFIX) else str(Path(init).resolve())


def keep_copy(initial: Run, run: Run) -> None:
    """Copy the initial run into `run`, which can then be continued without it. The record goes last."""
    if not (run.path / INITIAL / RECORD).exists():
        for source in (initial.weights_path, initial.weights_path.with_name(RECORD)):
            write_bytes(run.path / INITIAL / source.name, source.read_bytes())


def inherited_track(track: str, initial: Run | None) -> str:
    """Weights that have seen a benchmark's corruptions stay open, whichever method goes on with them."""
    tracks = (track,) if initial is None else (track, initial.track)
    return "open" if "open" in tracks else track if len({*tracks}) == 1 else "undeclared"


def load_initial(model: nn.Module, initial: Run, run: Run, points: Tensor) -> None:
    """Give the run's new `model` the initial weights, but for its head if the classes differ."""
    if initial.channels != run.channels:
        raise ValueError(
            f"{run.settings.init} takes {initial.channels} channels, but the points in {run.settings.data} "
            f"have {run.channels}: choose them with columns= (--columns)"
        )
    stored = read_state(initial, points.device)
    if initial.sizes != run.sizes:
        stored.state.pop(_SIZE, None)
        stored.replace({name: value for name, value in model.state_dict().items() if name == _SIZE})
    if (initial.classes, initial.category_parts) != (run.classes, run.category_parts):
        ours, theirs = (each.task.class_names(each.classes) for each in (run, initial))
        stored.replace(_with_known_classes(_head(model, run, points), stored.state, ours, theirs))
    try:
        stored.load_into(model)
    except RuntimeError as error:
        raise ValueError(
            f"the weights of {run.settings.init}, a {initial.settings.model}, do not fit this run's "
            f"{run.settings.model}:{misfits(error)}"
        ) from error


def _with_known_classes(
    head: dict[str, Tensor], stored: Mapping[str, Any], ours: Sequence[str], theirs: Sequence[str]
) -> dict[str, Tensor]:
    """If the initial run knew all our classes, by name, the head keeps its rows for them."""
    if are_named(ours) and {*ours} <= {*theirs}:
        for name, fresh in head.items():
            shape = getattr(stored.get(name), "shape", ())
            if len(fresh) == len(ours) and shape == (len(theirs), *fresh.shape[1:]):
                head[name] = stored[name][[*map(theirs.index, ours)]]
    return head


def _head(model: nn.Module, run: Run, points: Tensor) -> dict[str, Tensor]:
    """The tensors whose shapes depend on the number of classes, or of categories and parts."""
    more = run.task.with_parts([[] for _ in run.classes] + [[run.outputs]]).category_parts
    wider = replace(run, classes=[*run.classes, ""], category_parts=more).create_model().to(points.device)
    count_logits(wider, run.task, points)
    own, other = model.state_dict(), wider.state_dict()
    sized = (name for name, value in other.items() if isinstance(value, Tensor) and not is_lazy(value))
    return {name: own[name] for name in sized if name in own and own[name].shape != other[name].shape}
