"""From a raw scan to its class, or to the part of each of its points."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations._support.wrapper import ModelWrapper
from desenat_integrations.data.clouds import rotate_upright
from desenat_integrations.data.preparation import Preparation, Prepared, Scan
from desenat_integrations.data.selection import sample_scans
from desenat_integrations.data.shapes import SUFFIXES
from desenat_integrations.data.source import Source
from desenat_integrations.data.tally import Tally
from desenat_integrations.inference import Device, predictor
from desenat_integrations.options.reading import AUTO, CONVENTIONS, Reading, voting_rows
from desenat_integrations.runs import Run, load_model, open_run
from desenat_integrations.runs.upright import judge_up
from desenat_integrations.tasks import NO_ANSWER, Task, task_of
from desenat_kernels.backend import brief_work

# The share of points on which two segmentations must agree, to count as one answer.
_SAME_PARTS = 0.9


@dataclass(frozen=True)
class Prediction:
    """A scan's class.

    Attributes:
        name: the most probable class, or None where the logits hold NaN.
        probabilities: the softmax of every class, highest first. A run's are calibrated.
    """

    name: str | None
    probabilities: dict[str, float]


@brief_work()
def classify(model: nn.Module | PathLike | Run, scan: Scan, **reading: Any) -> Prediction:
    """The class of a raw scan, which is prepared as the model's training data was.

    Args:
        model: what `load_model` gave, perhaps inside a defence; or a run, which is then loaded at each call.
        scan: a file of one shape, or `(N, 3+F)` points as the scanner gave them.
        reading: changes to the model's `preparation`, such as `up="z"`. Without that, a pretrained model
            judges which way is up in a file, and takes y in an array.
    """
    trained = Trained.of(model, **reading).upright_for([scan])
    trained.task.check("classify")
    trained.task.check_classifier("a scan's class")
    prepared = _load(trained, scan)
    name = None if prepared.shape.up else scan
    (answer,) = trained.classify_upright(prepared.cloud[None], [name])
    if isinstance(answer, ValueError):
        raise answer
    return answer


@brief_work()
def segment(
    model: nn.Module | PathLike | Run, scan: Scan, category: str | int | None = None, **reading: Any
) -> np.ndarray:
    """The `(N,)` part of every point of a raw scan, or of every vertex of a mesh, in their order.

    The model labels as many points as it trained on, and each other point takes the nearest one's part.
    A point with NaN or infinity for a coordinate gets -1.

    Args:
        category: the shape's, by name or by number. A model of one category needs none.

    The other arguments are those of `classify`.
    """
    trained = Trained.of(model, **reading).upright_for([scan])
    trained.task.check("segment")
    number = trained.task.category(category, trained.classes)
    return trained.segment(_load(trained, scan), number).parts


class Segmented(NamedTuple):
    xyz: np.ndarray
    parts: np.ndarray
    faces: np.ndarray | None


@dataclass(frozen=True)
class Trained:
    """A model, and what its run knows of its input and output.

    `rival_axes` may be up in place of the preparation's, where a vote has left that open.
    `knows_sparse` says that it trained on sparse scans too.
    """

    model: nn.Module
    preparation: Preparation
    classes: Sequence[str]
    task: Task
    sizes: Sequence[float] | None = None
    knows_sparse: bool = False
    rival_axes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.preparation.size and self.sizes is None:
            raise ValueError("this model was trained without sizes, so it cannot take them (--size)")

    @classmethod
    def of(cls, model: nn.Module | PathLike | Run, **reading: Any) -> Self:
        Preparation.spelled_out(reading)
        run: Any
        inner: Any
        if isinstance(model, nn.Module):
            inner = next((each for each in model.modules() if _prepares(each)), None)
            if inner is None:
                raise ValueError(
                    "the model does not know how to prepare a scan: give one from load_model, or its run"
                )
            known, run = inner, getattr(inner, "desenat_run", None)
        else:
            known = run = model if isinstance(model, Run) else open_run(model)
            model = inner = load_model(run)
        return cls(
            _calibrated(model, inner),
            known.preparation.changed(**reading),
            known.classes,
            task_of(inner),
            run and run.sizes,
            run is not None and run.knows_sparse,
        )

    def tally(self) -> Tally:
        return Tally(self.sizes, self.knows_sparse)

    def upright_for(self, scans: Sequence[Scan]) -> Self:
        """If the up axis is `auto`, with the one that these files have."""
        files = [scan for scan in scans if not isinstance(scan, np.ndarray | Tensor)]
        files = [file for file in files if Path(file).suffix.lower() in SUFFIXES]
        if self.preparation.up != AUTO or not files:
            return self
        files = [files[row] for row in voting_rows(files)]
        voters = sample_scans(Source(files, np.zeros(len(files), np.int64), []), Reading.of(self.preparation))
        up, *rivals = judge_up(voters, str(files[0]) if len(files) == 1 else f"the {len(files):,} files")
        preparation = replace(self.preparation, up=up, conventions=(*CONVENTIONS,))
        return replace(self, preparation=preparation, rival_axes=rivals)

    def classify_upright(
        self, clouds: Tensor, names: Sequence[object], top: int | None = None, **options: Any
    ) -> list[Prediction | ValueError]:
        """Each scan's answer, or an error where that would rest on a guess at the up axis.

        A scan whose format has settled the axis has None among the `names`. With `top`, an answer has only
        so many probabilities. `options` are those of `predictor`.
        """
        guessed = [row for row, name in enumerate(names) if name is not None and self.rival_axes]
        with predictor(self.model, self.task, **options) as run:
            logits = run.first_logits(
                self._with_rivals(clouds, guessed), self.task.outputs(len(self.classes))
            )
        found = [Prediction(*answer) for answer in self.task.answers(logits, self.classes, top)]
        answers: list[Prediction | ValueError] = [*found[: len(clouds)]]
        for place, row in enumerate(guessed, len(clouds)):
            shown = [each.name for each in (found[row], *found[place :: len(guessed)])]
            if len({*shown}) > 1:
                ways = ", or ".join(
                    map("{} if {} is up".format, shown, [self.preparation.up, *self.rival_axes])
                )
                answers[row] = ValueError(f"{names[row]} shows {ways}. Say which axis is up, with --up (up=)")
        return answers

    def among(self, names: Sequence[str]) -> Self:
        """A classifier that chooses among these of its classes alone."""
        for name in names:
            check_name("class", name, self.classes)
        names = list(dict.fromkeys(names))
        numbers = [*map(self.classes.index, names)]
        return replace(self, model=_Then(self.model, lambda logits: logits[:, numbers]), classes=names)

    def segment(
        self, scan: Prepared, category: int | None, device: Device = None, name: object = "the scan"
    ) -> Segmented:
        views = self._with_rivals(scan.cloud[None], [] if scan.shape.up else [0])
        with predictor(self.model, self.task, device=device) as run:
            answers, *rivals = run(views, torch.tensor([category or 0] * len(views))).numpy()
        if any((answers == other).mean() < _SAME_PARTS for other in rivals):
            either = " or ".join([scan.up, *self.rival_axes])
            raise ValueError(
                f"the parts of {name} depend on whether {either} is up. Say which, with --up (up=)"
            )
        xyz, parts = scan.shape.points[:, :3], np.full(len(scan.shape.points), NO_ANSWER)
        if scan.shape.faces is None:
            parts[scan.rows] = answers
        others = (parts == NO_ANSWER) & np.isfinite(xyz).all(axis=1)
        # The square of a stray's distance must be finite.
        queries = xyz[others].astype(np.float64).clip(-1e150, 1e150)
        parts[others] = answers[scipy.spatial.KDTree(scan.points[scan.rows, :3]).query(queries)[1]]
        return Segmented(xyz, parts, scan.shape.faces)

    def _with_rivals(self, clouds: Tensor, guessed: list[int]) -> Tensor:
        """The clouds, and then the `guessed` ones as they stand if each of the rival axes is up."""
        stored = rotate_upright(clouds[guessed], self.preparation.up)
        return torch.cat([clouds, *(rotate_upright(stored, axis) for axis in self.rival_axes)])


class _Then(ModelWrapper):
    def __init__(self, model: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
        super().__init__(model)
        self.change = change

    def forward(self, points: Tensor) -> Tensor:
        return self.change(self.model(points))


def _prepares(module: nn.Module) -> bool:
    return isinstance(getattr(module, "preparation", None), Preparation)


def _calibrated(model: nn.Module, loaded: nn.Module) -> nn.Module:
    """`model`, which is or holds the `loaded` one, with the temperature that `load_model` has not applied."""
    temperature = getattr(loaded, "desenat_temperature", 1)
    return model if temperature == 1 else _Then(model, lambda logits: logits / temperature)


def warn_of(tally: Tally) -> None:
    for note in (*tally.dropped(), *tally.sparse(), *tally.unsized()):
        warnings.warn(note, stacklevel=4)


def _load(trained: Trained, scan: Scan) -> Prepared:
    prepared, tally = trained.preparation.load(scan), trained.tally()
    tally.add("the scan" if isinstance(scan, np.ndarray | Tensor) else scan, prepared)
    warn_of(tally)
    return prepared
