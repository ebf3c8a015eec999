import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.evaluation import predict


def network():
    pool = nn.Sequential(nn.AdaptiveMaxPool2d((4, 3)), nn.Flatten())
    return nn.Sequential(pool, nn.BatchNorm1d(12), nn.Dropout(), nn.Linear(12, 40))


@pytest.mark.parametrize("batch_size", [1, 2, None])
def test_a_module_runs_in_eval_mode_and_is_left_as_it_was(batch_size):
    model, points = network(), torch.randn(5, 16, 3)
    model[3].eval()
    predicted = predict(model, points, batch_size=batch_size)
    assert [part.training for part in model] == [True, True, True, False]
    assert model[1].num_batches_tracked == 0
    assert torch.equal(predicted, model.eval()(points).argmax(1))


def test_a_function_that_hides_dropout_is_refused():
    model = nn.Sequential(nn.Flatten(), nn.Dropout())
    with pytest.raises(ValueError, match=r"Pass the nn\.Module itself"):
        predict(lambda points: model(points), torch.randn(5, 16, 3))


def test_a_model_cannot_edit_the_callers_points():
    points = torch.ones(5, 16, 3)
    predict(lambda batch: batch.mul_(2).mean(1), points)
    assert (points == 1).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_points_take_the_models_dtype(dtype):
    model, points = network().to(dtype).eval(), torch.randn(5, 16, 3)
    assert torch.equal(predict(model, points), model(points.to(dtype)).argmax(1))


def test_a_model_with_one_answer_is_pointed_out(make_folder, scripted):
    sets = PointCloudC(make_folder("pointcloud_c"))
    assert "one class" in evaluate(lambda points: scripted(points) * 0, sets).notes[-1]
    assert "one class" not in " ".join(evaluate(scripted, sets).notes)


def test_nan_logits_count_as_errors_and_are_reported(make_folder, scripted):
    sets = PointCloudC(make_folder("pointcloud_c", points={"jitter": 5}))
    report = evaluate(lambda points: scripted(points) * (torch.nan if points.shape[1] == 5 else 1), sets)
    assert (report.clean, report.accuracy["jitter"], report.confusions()) == (1, [0] * 5, [])
    assert "NaN for 15 clouds" in report.notes[-1]
    with pytest.raises(ValueError, match="NaN for every cloud"):
        evaluate(lambda points: scripted(points) * torch.nan, sets)


def test_the_batch_is_halved_until_it_fits():
    class Hungry(nn.Module):
        def forward(self, points):
            if len(points) > 5:
                raise torch.OutOfMemoryError
            return points.mean(1)

    points = torch.randn(21, 16, 3)
    assert torch.equal(predict(Hungry(), points), points.mean(1).argmax(1))


def test_what_is_not_logits_is_refused():
    with pytest.raises(TypeError, match="tuple"):
        predict(lambda points: (points, None), torch.randn(2, 16, 3))
    with pytest.raises(ValueError, match="batch_size"):
        predict(network(), torch.randn(2, 16, 3), batch_size=0)


@pytest.mark.parametrize("protocol", ["official", "paper"])
@pytest.mark.slow
def test_a_device_gives_the_cpus_answers(device, shapes, protocol):
    model, sets = network().double(), PointCloudC.generate(shapes)
    expected = evaluate(model, sets, protocol=protocol)
    assert evaluate(model, sets, protocol=protocol, device=device).summary() == expected.summary()
    assert model[3].weight.device.type == "cpu"
    assert evaluate(model.to(device), sets, protocol=protocol).summary() == expected.summary()


@pytest.mark.slow
def test_two_ranks_equal_one_process_and_classify_each_shape_once(tmp_path):
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), tmp_path]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for count in (7, 1):
        first, second = (result[str(count)] for result in results)
        assert first["shared"] == second["shared"] == first["alone"]
        assert (first["clouds"], second["clouds"]) == (36 * (count // 2), 36 * (count - count // 2))
