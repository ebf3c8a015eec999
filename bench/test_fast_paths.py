"""What each fast path on a CPU gains in real work: a step or a batch, beside the same without that path."""

from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from unittest.mock import patch

import pytest
import torch

from bench.stepping import trainer_step
from desenat_integrations import create_model
from desenat_integrations.data.synthetic import synthetic_shapes

pytestmark = pytest.mark.long


def inference(name, batch):
    return torch.no_grad()(partial(create_model(name).eval(), synthetic_shapes(batch).points))


DEFAULT, DAMAGE, DESENAT = "the default step", "a `damage` step", "a `desenat_sd` step of `pointnet2_tiny`"
EDGEMAX, SSG = "`edgemax_m` inference", "`pointnet2_ssg` inference"
WORK = {
    DEFAULT: trainer_step,
    DAMAGE: partial(trainer_step, method="damage"),
    DESENAT: partial(trainer_step, method="desenat_sd", model="pointnet2_tiny", optimizer="adamw"),
    EDGEMAX: partial(inference, "edgemax_m", 32),
    SSG: partial(inference, "pointnet2_ssg", 16),
}


def in_torch(op, *functions):
    reference = import_module(f"desenat_kernels.{op}.reference")
    return {f"desenat_kernels.{op}.numba_kernels.{name}": getattr(reference, name) for name in functions}


def never(*_):
    return False


MODELS, GEOMETRY = "desenat_integrations.models", "desenat_kernels.geometry"
# The work, and what to replace in order to go without the path.
PATHS = {
    "The searches": (DEFAULT, in_torch("geometry", "knn", "farthest_point_sample")),
    "`neighbour_max`": (DEFAULT, in_torch("pooling", "forward", "backward")),
    "eager": (DEFAULT, {"desenat_kernels.pooling.op.is_plain": never}),
    "A cloud's distinct points": (EDGEMAX, {f"{GEOMETRY}.distinct.use_numba": never}),
    "distinct step": (DEFAULT, {f"{GEOMETRY}.distinct.use_numba": never}),
    "Sorting in NumPy": (
        DEFAULT,
        {
            f"{module}.argsort_rows": partial(torch.argsort, dim=1, stable=True)
            for module in (f"{GEOMETRY}.distinct", "desenat_integrations.training.stepper")
        },
    ),
    "The damage": (DAMAGE, in_torch("damage", "damage")),
    "The simulated scanner": (DEFAULT, in_torch("scanner", "scan")),
    "Matrix products": (DEFAULT, {f"{MODELS}.cpu._HAS_AVX512": False}),
    "Muon": (DEFAULT, {"desenat_integrations.training.optimisers.has_few_threads": never}),
    "A layer with its pooling": (DEFAULT, {f"{MODELS}.layers.Layer._takes_moments": never}),
    "narrow": (DESENAT, {f"{MODELS}.layers.NARROW": 0}),
    "BatchNorm folded into its layer": (EDGEMAX, {f"{MODELS}.layers.Layer._folds": never}),
    "fold ssg": (SSG, {f"{MODELS}.layers.Layer._folds": never}),
    "Neighbours in blocks": (SSG, {f"{MODELS}.grouping._GROUPED_VALUES": 2**60}),
}


@cache
def work(name):
    return WORK[name]()


@pytest.mark.parametrize("path", PATHS)
def test_gain(one_thread, compare, path):
    name, replacements = PATHS[path]

    def without():
        with ExitStack() as stack:
            for target, value in replacements.items():
                stack.enter_context(patch(target, value))
            work(name)()

    compare(f"{path}, in {name}", work(name), {"without it": without}, rounds=9)
