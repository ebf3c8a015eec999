"""Everything that decides a run's weights."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field
from typing import Any

from desenat_integrations._support.names import check_name
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.options.training import PRESETS, TrainingOptions
from desenat_integrations.tasks import find_task

_PAPER_DESENAT_EPOCHS = 600
_INCIDENTAL = {*TrainingOptions.arguments()} - {*TrainingOptions.essential()}


@dataclass(frozen=True, init=False, kw_only=True)
class Settings(TrainingOptions):
    """A run's settings. The arguments are the flags of `desenat train`, and docs/training.md describes each.

    What is not given comes from the `preset`, or else from the task's defaults. `train` also takes the model
    and the reading from the run that `init` names, and fits `up`, `size` and `epochs` to the data.
    """

    num_points: int
    given: dict[str, Any] = field(compare=False, repr=False)

    def __init__(self, **given: Any) -> None:
        if (earlier := given.pop("given", None)) is not None:
            # `dataclasses.replace` passes every field. Those that it does not change are still defaults.
            before = vars(Settings(**earlier))
            given = earlier | {
                name: value for name, value in given.items() if before.get(name, MISSING) != value
            }
        given = self.spelled_out(given, strict=False)
        task, preset = given.get("task", TrainingOptions.task), given.get("preset", "auto")
        check_name("preset", preset, PRESETS)
        usual = find_task(task).defaults | PRESETS[preset]
        if preset == "paper" and str(given.get("method")).startswith("desenat"):
            usual["epochs"] = _PAPER_DESENAT_EPOCHS
        super().__init__(**usual | given)
        object.__setattr__(self, "given", given)
        if self.label_smoothing > 1:
            raise ValueError(f"label_smoothing must be at most 1, got {self.label_smoothing}")
        if self.num_points < 1:
            raise ValueError(f"num_points must be an integer of at least 1, got {self.num_points}")
        if (self.train_points or 0) > self.num_points:
            raise ValueError(
                f"train_points must be at most num_points, {self.num_points}, got {self.train_points}"
            )
        if self.stream and self.cuda_graph:
            raise ValueError("cuda_graph needs the shapes on the device, so it cannot go with stream")
        if self.stream:
            find_task(task).check("stream")

    @property
    def preparation(self) -> Preparation:
        """How these settings read a new scan. A dataset's sampling or protocol does not apply to it."""
        switches = {name: getattr(self, name) is not False for name in ("normalize", "drop_strays")}
        return Preparation.of(self, sampling="stratified", **switches)


def essentials(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings that two runs must share to be the same run, flattened."""
    flat = {}
    for name, value in stored.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        elif name not in _INCIDENTAL:
            flat[name] = value
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Name what differs between two sets of stored settings; empty if nothing does."""
    old, new = essentials(old), essentials(new)
    # Another method has other options, and listing them would bury the cause.
    names = ["method"] if old.get("method") != new.get("method") else {**old, **new}
    return "; ".join(
        f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"
        for name in names
        if old.get(name) != new.get(name)
    )
