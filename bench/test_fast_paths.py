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
SSG = "`pointnet2_ssg` inference"
WORK = {
    DEFAULT: trainer_step,
    DAMAGE: partial(trainer_step, method="damage"),
    DESENAT: partial(trainer_step, method="desenat_sd", model="pointnet2_tiny", optimizer="adamw"),
    SSG: partial(inference, "pointnet2_ssg", 16),
}


def in_torch(op, *functions):
    reference = import_module(f"desenat_kernels.{op}.reference")
    return {f"desenat_kernels.{op}.numba_kernels.{name}": getattr(reference, name) for name in functions}


def never(*_):
    return False


MODELS = "desenat_integrations.models"
SORTS = "desenat_kernels.geometry.distinct.argsort_rows", "desenat_integrations.training.stepper.argsort_rows"
# The work, and what to replace in order to go without the path.
PATHS = {
    # First, as a trainer's step keeps freed memory from then on, which a library's user does not.
    "Neighbours in blocks": (SSG, {f"{MODELS}.grouping._GROUPED_VALUES": 2**60}),
    "BatchNorm folded into its layer": (SSG, {f"{MODELS}.layers.Layer._folds": never}),
    "The searches": (DEFAULT, in_torch("geometry", "knn", "farthest_point_sample")),
    "`neighbour_max`": (DEFAULT, in_torch("pooling", "forward", "backward")),
    "The simulated scanner": (DEFAULT, in_torch("scanner", "scan")),
    "The damage": (DAMAGE, in_torch("damage", "damage")),
    "Matrix products": (DEFAULT, {f"{MODELS}.cpu._HAS_AVX512": False}),
    "Muon": (DEFAULT, {"desenat_integrations.training.optimisers.has_few_threads": never}),
    "A layer fused with its pooling": (DEFAULT, {f"{MODELS}.layers.Layer._takes_moments": never}),
    "BatchNorm from a narrow input's moments": (DESENAT, {f"{MODELS}.layers.NARROW": 0}),
    "Sorting in NumPy": (DEFAULT, dict.fromkeys(SORTS, partial(torch.argsort, dim=1, stable=True))),
    "The filter and the noise": (DESENAT, in_torch("masking", "select", "warp", "draw_noise")),
    "The loss": (DESENAT, {"desenat_kernels.distill.op.use_numba": never}),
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

    compare(f"{path}, in {name}", work(name), {"without it": without}, rounds=15)
