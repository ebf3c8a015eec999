"""Converting a run, checking the result against the run, and writing it."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from desenat_aug.calling import call_model
from desenat_integrations._support.files import PathLike, format_entries, replacing
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations.data.columns import color_channels
from desenat_integrations.options.reading import AUTO, XYZ
from desenat_integrations.runs import Run
from desenat_integrations.workflows.export.pipeline import Pipeline, nearest_point
from desenat_integrations.workflows.predicting import Trained

try:
    import onnx
    import onnxruntime

    from desenat_integrations.workflows.export import searches
except ModuleNotFoundError as error:
    raise ImportError(f'this needs {error.name}: pip install "desenat-aug[export]"') from error

# Of the logits' size. Rounding gives about 1e-6, and more where it swaps two nearly equal neighbours.
_TOLERANCE = 5e-3


def export_onnx(run: PathLike | Run, out: PathLike, **reading: Any) -> float:
    """Write a finished run as one ONNX file of standard operators, which holds its preparation of raw scans.

    `run` is a folder or `"pretrained:NAME"`. The graph maps `points`, `(B, N, 3+F)` float32 as the scanner
    gave them, to `(B, C)` `logits`. A part model also takes `(B,)` int64 `categories`, and gives `(B, P, N)`.
    `reading` changes the run's preparation, such as `up="z"` for scans with another axis up.

    The file is first run in ONNX Runtime on scans of several sizes. Returns the largest difference from the
    run's own logits, as a share of their size.

    Raises:
        ValueError: The model cannot be exported, or the file disagrees with it. Nothing is written.
    """
    return write_onnx(Trained.of(run, **reading), Path(out))


def write_onnx(trained: Trained, out: Path) -> float:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise ValueError(f"the file to write must end in .onnx, and not be a folder, got {out}")
    check_outputs([(out, "ONNX model")])
    if trained.preparation.up == AUTO:
        print("the file takes scans with y up; --up sets another axis", file=sys.stderr)
        trained = replace(trained, preparation=trained.preparation.changed(up="y"))
    preparation = trained.preparation
    with replacing(out) as partial:
        try:
            example = _inputs(trained, np.ones((2, 300, len(preparation.channel_names))))
            graph = to_onnx(Pipeline(trained.model.requires_grad_(False), preparation), example)
            onnx.helper.set_model_props(graph, _metadata(trained))
            partial.write_bytes(graph.SerializeToString())
        except torch.onnx.OnnxExporterError as error:
            cause = str(_first_cause(error)).strip().partition("\n")[0]
            raise ValueError(f"the model cannot be exported to ONNX: {cause}") from error
        difference = _check(trained, partial)
    names = preparation.channel_names
    if preparation.scale_colors and names.count("") >= 3 and not color_channels(names):
        warnings.warn(
            "the model's columns name no colours, so the file scales none: give it colours from 0 to 1",
            stacklevel=3,
        )
    return difference


def to_onnx(module: nn.Module, inputs: dict[str, Tensor]) -> Any:
    """The `ModelProto` of a module, for any B, and for any N of its first input."""
    axes = [{0: "B", 1: "N"}, *[{0: "B"}] * (len(inputs) - 1)]
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes=axes,
            opset_version=searches.OPSET,
            custom_translation_table=searches.translations(searches.nearest_point),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    # The exporter's notes hold paths of this machine.
    holder: Any
    for holder in (graph, *graph.all_nodes(), *graph.inputs, *graph.outputs, *graph.initializers.values()):
        holder.metadata_props.clear()
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter logs, warns and prints about itself, in ways that no user can act on."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def _first_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _first_cause(error.__cause__)


def _metadata(trained: Trained) -> dict[str, str]:
    known = {
        **format_entries("onnx"),
        "classes": trained.classes,
        "category_parts": trained.task.category_parts,
        "columns": trained.preparation.columns or XYZ,
        "preparation": trained.preparation.stored(),
    }
    return {name: json.dumps(value) for name, value in known.items() if value is not None}


def _inputs(trained: Trained, scans: np.ndarray) -> dict[str, Tensor]:
    inputs = {"points": torch.from_numpy(scans).float()}
    categories = trained.task.inputs(torch.arange(len(scans)) % len(trained.classes))
    return inputs if categories is None else inputs | {"categories": categories}


def _probes(trained: Trained) -> Iterator[np.ndarray]:
    """Batches of scans with fewer points than the model's input, as many, and more, with strays."""
    random, wanted = np.random.default_rng(0), trained.preparation.num_points or 1
    for batch, size in ((1, 16), (3, wanted // 3 + 1), (1, wanted), (2, 5 * wanted + 3)):
        scans = random.random((batch, size, len(trained.preparation.channel_names)))
        scans[..., :3] = (scans[..., :3] - 0.5) * random.uniform(0.3, 1.1, (batch, 1, 3))
        if trained.preparation.normalize:
            # In turn of a size that the model knows, if it takes any, and far larger.
            scale = 2 * trained.sizes[1] * 1000 ** (batch == 3) if trained.sizes else 20
            scans[..., :3] = scale * (scans[..., :3] + [15, -5, 0.5])
        if trained.preparation.scale_colors:
            scans[..., color_channels(trained.preparation.channel_names)] *= 255
        if size > wanted and trained.preparation.drop_strays:
            scans[0, 1, :3], scans[0, 2::7, :3] = 9 * scans[0, 1, :3], 0
        yield scans


@torch.no_grad()
def _check(trained: Trained, file: Path) -> float:
    """Hold the file against the model behind the loader's own preparation."""
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    differences = []
    for probe in _probes(trained):
        inputs = _inputs(trained, probe)
        scans = inputs["points"]
        prepared = [trained.preparation.load(scan) for scan in scans.numpy()]
        clouds = torch.stack([each.cloud for each in prepared])
        expected = call_model(trained.model, clouds, inputs.get("categories"))
        if expected.dim() == 3:
            chosen = torch.stack([scan[each.rows] for scan, each in zip(scans, prepared, strict=True)])
            expected = expected.take_along_dim(nearest_point(chosen, scans)[:, None], 2)
        (logits,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        differences.append(float((torch.from_numpy(logits) - expected).norm() / expected.norm()))
        if not differences[-1] <= _TOLERANCE:
            raise ValueError(
                f"the ONNX file was not written: on scans of {scans.shape[1]} points its logits "
                f"differ from the model's by {differences[-1]:.2g} of their size"
            )
    return max(differences)
