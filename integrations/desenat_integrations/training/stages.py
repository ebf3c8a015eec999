"""A run's stages: the baseline, its scores, and the training itself."""

import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor

from desenat_aug import shapley_values
from desenat_aug.attribution.regions import split_regions
from desenat_integrations._support.files import PathLike
from desenat_integrations._support.text import printable
from desenat_integrations.data import PointDataset
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.selection import find_source
from desenat_integrations.data.signatures import are_among
from desenat_integrations.options.reading import CONVENTIONS
from desenat_integrations.runs import Run, Settings, load_model, open_run
from desenat_integrations.runs.folder import SEEN, begun_run, claim
from desenat_integrations.runs.machine import hardware, versions
from desenat_integrations.runs.pretrained_models import pretrained_name
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.runs.shapes import Shapes, load_shapes, open_shapes, shapes_fingerprint
from desenat_integrations.scores import attribute, scores_path, scoring_seconds
from desenat_integrations.training.fit import fit
from desenat_integrations.training.initial import inherited_track, keep_copy, open_initial
from desenat_integrations.training.methods import find_method
from desenat_integrations.training.methods.adversarial import ESTIMATOR
from desenat_integrations.training.methods.base import pick
from desenat_integrations.training.recipes import baseline_settings, resolve_settings
from desenat_integrations.training.setup import create_method, derive_seed
from desenat_integrations.training.tf32 import tf32_allowed
from desenat_kernels.checks import check_count


def train(
    settings: Settings,
    out: PathLike,
    *,
    baseline: PathLike | None = None,
    cpu: bool = False,
    tensorboard: bool = False,
    progress: bool = False,
) -> Run:
    """Make, continue or simply find the run that `settings` describe, in the folder `out`.

    Args:
        baseline: a finished run on the same shapes, whose Shapley values are used. By default a method that
            needs them trains its own in `out/baseline`.
        cpu: use the CPU even where there is a GPU.
        tensorboard: also write each epoch's metrics to `out/tensorboard`.
        progress: show bars and a line for each epoch on standard error.
    """
    if pretrained_name(out):
        raise ValueError(f"{out} cannot be changed: give it as init (--init), and a folder as out (--out)")
    out, given = Path(out), None if baseline is None else open_run(baseline)
    settings = resolve_settings(settings.given, out=out, baseline=given)
    if tensorboard and not find_spec("tensorboard"):
        raise ImportError("logging to TensorBoard needs it: pip install tensorboard")
    accelerator = accelerator_for(settings.precision, cpu=cpu)
    progress = progress and accelerator.is_main_process
    shapes = open_shapes(settings, progress=progress)
    if progress:
        present = set(shapes.labels.tolist())
        empty = ", ".join(repr(name) for number, name in enumerate(shapes.classes) if number not in present)
        lacking = empty and f"; none is of the class {empty}"
        print(f"read {len(shapes):,} shapes in {len(shapes.classes)} classes{lacking}", file=sys.stderr)
        if settings.size:
            print("each scan's real size is an input; --no-size leaves it out", file=sys.stderr)
    initial = open_initial(settings, out)
    with tf32_allowed(settings.tf32, accelerator.device), _enough_memory(settings, out):
        return _train(settings, out, shapes, given, initial, accelerator, tensorboard, progress)


def _train(
    settings: Settings,
    out: Path,
    shapes: Shapes,
    baseline: Run | None,
    initial: Run | None,
    accelerator: Accelerator,
    tensorboard: bool,
    progress: bool,
) -> Run:
    begun, main, kind = begun_run(out), accelerator.is_main_process, find_method(settings.method)
    run = Run(
        path=out,
        settings=settings,
        classes=shapes.classes,
        channels=shapes[0][0].shape[1] - bool(settings.size),
        fingerprint=shapes_fingerprint(shapes),
        hardware=hardware(accelerator.device),
        versions=versions(),
        preparation=_preparation(settings, shapes, begun or baseline),
        track=inherited_track(kind.track, initial),
        category_parts=getattr(shapes, "category_parts", None),
        sizes=_sizes(shapes) if settings.size else None,
        defaults=begun.defaults if begun else None,
        knows_sparse=kind.knows_sparse,
    )
    if not run.outputs:
        raise ValueError(f"no point in {settings.data} has a part: every label is negative")
    # Before the folder is made, so that a mistake neither costs a baseline nor claims the folder.
    method = create_method(run, shapes, accelerator, initial)
    _check_scoring(run, shapes, baseline)
    with claim(run) if main else nullcontext():
        accelerator.wait_for_everyone()
        if run.finished:
            # Damaged weights are refused, not called finished.
            run.seconds()
            if progress:
                print(f"{printable(out)} had already finished, so nothing is trained again", file=sys.stderr)
            return open_run(out)
        if main and not (out / SEEN).exists():
            run.remember(shapes, initial)
        if initial is not None and main:
            keep_copy(initial, run)
        scores, cost = None, {}
        if standard := baseline_settings(settings):
            assert isinstance(shapes, PointDataset)
            if baseline is None:
                # A shared accelerator would carry the baseline's loss scale and optimiser into this run.
                its_own = accelerator_for(standard.precision, cpu=accelerator.device.type == "cpu")
                baseline = _train(
                    standard, out / "baseline", shapes, None, initial, its_own, tensorboard, progress
                )
            scores, seconds = _shapley_scores(baseline, settings, shapes, accelerator, progress)
            cost = {"baseline": baseline.seconds()["training"], "scoring": seconds}
        elif "scores" in settings.options:
            assert isinstance(shapes, PointDataset)
            scores = random_region_scores(shapes.points, settings.options["regions"], settings.seed)
        validation = _validation(run) if main else None
        fit(run, method, shapes, scores, accelerator, validation, cost, tensorboard, progress)
    return run


@contextmanager
def _enough_memory(settings: Settings, out: Path) -> Iterator[None]:
    """Name the setting that decides a step's memory. A new run without a finished epoch is taken back."""
    is_new = not any(out.glob("[!.]*"))
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        has_trained = any(out.glob("**/checkpoint.safetensors")) or any(out.glob("baseline/weights.*"))
        if is_freed := is_new and not has_trained:
            for made in out.glob("[!.]*"):
                shutil.rmtree(made, ignore_errors=True) if made.is_dir() else made.unlink(missing_ok=True)
        raise ValueError(
            f"a batch of {settings.batch_size} clouds does not fit in memory: "
            f"lower batch_size (--batch-size){'' if is_freed else ', in a new folder'}"
        ) from error


def _preparation(settings: Settings, shapes: Shapes, same_shapes: Run | None) -> Preparation:
    """How the run will read a new scan: for the channels that its shapes had, and at their scale."""
    if same_shapes is not None:
        return same_shapes.preparation
    as_read = shapes.preparation
    assert as_read is not None
    # Some published clouds are read as stored, because they are normalised already.
    radii = (shapes[row][0][:, :3].norm(dim=1).max().item() for row in range(min(len(shapes), 64)))
    normalize = as_read.normalize is not False or (settings.normalize is None and 0.6 < max(radii) < 1.8)
    # A stated axis holds for the formats that it was stated for.
    with warnings.catch_warnings(action="ignore"):
        stated = {Path(file).suffix.lower() for file in find_source(settings.data, "train", settings).files}
    stated |= {".las", ".laz"} if stated & {".las", ".laz"} else set()
    return replace(
        settings.preparation,
        columns=as_read.columns,
        names=as_read.names,
        normalize=normalize,
        conventions=tuple(each for each in CONVENTIONS if each in settings.conventions or each not in stated),
    )


def _sizes(shapes: Shapes) -> list[float]:
    """The least and the largest radius, but for the odd broken scan."""
    radii = torch.cat([shapes[rows][0][:, 0, -1] for rows in torch.arange(len(shapes)).split(256)])
    return [radii.quantile(share, interpolation="nearest").item() for share in (0.005, 0.995)]


def _validation(run: Run) -> tuple[Shapes, Tensor] | None:
    """The validation shapes, and the rows of those that the weights have not been trained on."""
    settings = run.settings
    with warnings.catch_warnings(action="ignore"):
        source = find_source(settings.data, "train", settings)
    if not (settings.split == "fit" or (settings.split == "train" and source.has_val)):
        return None
    try:
        shapes = open_shapes(run.settings, "val")
        run.task.truth(run.task.scored(shapes), "a validation shape")
        seen = are_among(shapes.signatures(), run.seen_shapes())
        if seen.all():
            raise ValueError("the weights have been trained on all its shapes")
        if seen.any():
            warnings.warn(f"validation leaves out {seen.sum():,} shapes that were trained on", stacklevel=1)
        return shapes, torch.from_numpy(~seen).nonzero()[:, 0]
    except ValueError as error:
        warnings.warn(f"training goes on without validation: {error}", stacklevel=1)
        return None


def score(settings: Settings, baseline: PathLike, *, cpu: bool = False, progress: bool = False) -> Tensor:
    """The scoring stage alone: the `(S, N)` Shapley values that `train(settings, baseline=...)` will use."""
    accelerator, given = accelerator_for(cpu=cpu), open_run(baseline)
    settings = resolve_settings(settings.given, baseline=given)
    with tf32_allowed(settings.tf32, accelerator.device):
        return _shapley_scores(given, settings, load_shapes(settings), accelerator, progress)[0]


def _shapley_scores(
    baseline: Run, settings: Settings, shapes: PointDataset, accelerator: Accelerator, progress: bool
) -> tuple[Tensor, float]:
    options = {"seed": baseline.settings.seed, **pick(settings.options, ESTIMATOR)}
    path = scores_path(baseline.path, settings.split, **options)
    if progress and not path.exists():
        print(f"scoring {len(shapes):,} shapes with the baseline", file=sys.stderr)
    model = load_model(baseline, device=accelerator.device)
    scores = attribute(
        model, shapes, path, progress=progress, distributed=accelerator.num_processes > 1, **options
    )
    return scores, scoring_seconds(path)


def random_region_scores(points: Tensor, regions: int, seed: int) -> Tensor:
    """The control for Shapley values: `(S, N)` scores that give each region of a cloud one random number."""
    generator = torch.Generator().manual_seed(derive_seed(seed, 0))
    numbers = torch.cat([split_regions(chunk, regions) for chunk in points.split(256)])
    return torch.rand(len(points), regions, generator=generator).gather(1, numbers)


def _check_scoring(run: Run, shapes: Shapes, baseline: Run | None) -> None:
    options = run.settings.options
    if "regions" in options:
        check_count("regions", options["regions"])
    if options.get("scores") == "shapley":
        # The estimator checks its own arguments, on a model that costs nothing.
        cloud, label = shapes[0][0][None], shapes.labels.new_zeros(1)
        shapley_values(lambda points: points.mean(1), cloud, label, **pick(options, ESTIMATOR))
    elif baseline is not None:
        raise ValueError(f"a baseline has no effect: this {run.settings.method} run takes no stored scores")
    if baseline is not None:
        if baseline.fingerprint != run.fingerprint:
            causes = "data, split, subset, num_points, up and size"
            raise ValueError(f"the baseline {baseline} saw other shapes: check {causes}")
        baseline.check_finished()
