"""The searches and the backbones on a CPU, against their usual forms in plain torch."""

import pytest
import torch
import torch.nn.functional as F

from bench.plain_geometry import PlainSSG, looped_sampling, matrix_knn, sorted_ball_query
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.models import MODELS, create_model
from desenat_kernels import ball_query, farthest_point_sample, knn


@pytest.fixture(scope="module")
def points():
    return synthetic_shapes(32).points


@pytest.mark.parametrize("variant", ["ours", "torch-fps", "torch loop"])
def test_farthest_point_sample(timed, points, variant):
    def peer(points, count):
        valid = torch.ones(points.shape[:2], dtype=torch.bool)
        return pytest.importorskip("torch_fps").farthest_point_sampling(
            points, valid, count, random_start=False
        )

    sample = {"ours": farthest_point_sample, "torch-fps": peer, "torch loop": looped_sampling}[variant]
    timed(lambda: sample(points, 512), case="32×1024, 512 farthest points", variant=variant)


@pytest.mark.parametrize("variant", ["ours", "cdist and sort"])
def test_ball_query(timed, points, variant):
    search, centres = ball_query if variant == "ours" else sorted_ball_query, points[:, :512]
    case = "32×1024, ball query, 512 centres, k 32"
    timed(lambda: search(points, centres, 0.2, 32), case=case, variant=variant, memory=True)


@pytest.mark.parametrize("variant", ["ours", "cdist and topk"])
@pytest.mark.parametrize("channels", [3, 64])
def test_knn(timed, points, channels, variant):
    search = knn if variant == "ours" else matrix_knn
    values = points if channels == 3 else torch.randn(32, 1024, channels)
    case = f"32×1024, kNN of {channels} channels, k 20"
    timed(lambda: search(values, values, 20), case=case, variant=variant, rounds=3, memory=True)


def run_model(timed, model, points, training, **labels):
    def run(clouds):
        model.train(training).zero_grad()
        with torch.set_grad_enabled(training):
            loss = F.cross_entropy(model(clouds), torch.arange(len(clouds)))
        if training:
            loss.backward()

    run(points[:2])
    timed(lambda: run(points), **labels)


@pytest.mark.parametrize("variant", ["ours", "plain torch"])
@pytest.mark.parametrize("task", ["inference", "training"])
def test_pointnet2_ssg(timed, points, task, variant):
    model = create_model("pointnet2_ssg") if variant == "ours" else PlainSSG()
    case = f"32×1024, pointnet2_ssg {task}"
    run_model(timed, model, points, task == "training", case=case, variant=variant, rounds=2)


@pytest.mark.parametrize("name", MODELS)
def test_inference(timed, points, name):
    run_model(
        timed,
        create_model(name),
        points[:4],
        False,
        case=f"4×1024, {name} inference",
        variant="ours",
        rounds=3,
    )
