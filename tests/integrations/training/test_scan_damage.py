from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from desenat_aug import RandomDamage
from desenat_integrations.models import create_model
from desenat_integrations.training.methods import METHODS, Batch, Job

B, N, C = 40, 48, 3
NOTHING = dict.fromkeys(RandomDamage.preset("scans").kinds, 0)


def build(model, channels=3, **options):
    job = Job(C, B, (B, N, channels), epochs=1, steps=1, label_smoothing=0.0, device=torch.device("cpu"))
    job = replace(job, normals=range(3, channels))
    return METHODS["scan_damage"](model, job, METHODS["scan_damage"].defaults | options)


def batch(points, labels):
    return Batch(points, labels, None, torch.arange(B), torch.tensor(0.0))


def test_toppled_clouds_lie_along_another_axis_and_train_only_the_upright_head(monkeypatch):
    model, given = create_model("edgemax_s", C, in_channels=6, upright=True), []
    logits, odds = torch.randn(B, C, requires_grad=True), torch.randn(B, requires_grad=True)
    monkeypatch.setattr(model, "classify_with_upright", lambda points: given.append(points) or (logits, odds))
    # A pin with its head up, whose normals all point up.
    points = torch.zeros(B, N, 6)
    points[..., 1], points[..., 4] = torch.linspace(0, 1, N) ** 4, 1
    build(model, 6, chance=NOTHING, toppled=0.5)(batch(points, torch.arange(B) % C)).backward()
    (seen,) = given
    tips = seen[torch.arange(B), seen[..., :3].norm(dim=2).argmax(1)]
    assert_close(tips[:, :3], tips[:, 3:])
    assert tips[20:, 3:].unique(dim=0).tolist() == [[0, 1, 0]]
    assert tips[:20, 3:].unique(dim=0).tolist() == [[-1, 0, 0], [0, -1, 0], [0, 0, -1], [0, 0, 1], [1, 0, 0]]
    assert logits.grad.any(1).tolist() == [False] * 20 + [True] * 20
    assert odds.grad.sign().tolist() == [1] * 20 + [-1] * 20


@pytest.mark.parametrize("toppled", [0.0, 0.1])
def test_every_parameter_that_learns_gets_a_gradient_as_ddp_needs(toppled):
    model = create_model("edgemax_s", C, upright=True)
    build(model, toppled=toppled)(batch(torch.rand(B, N, 3) - 0.5, torch.arange(B) % C)).backward()
    assert all((each.grad is not None) == each.requires_grad for each in model.parameters())
    assert {each.requires_grad for each in model.upright.parameters()} == {toppled > 0}


def test_with_full_balance_each_class_weighs_the_same():
    logits, labels = torch.randn(B, C), torch.tensor([0] * 30 + [1] * 8 + [2] * 2)
    method, given = build(lambda points: logits, balance=1.0), batch(torch.rand(B, N, 3), labels)
    for _ in range(500):
        method.after_step(given)
    by_class = [F.cross_entropy(logits[labels == each], labels[labels == each]) for each in range(C)]
    assert_close(method(given), sum(by_class) / C, atol=1e-3, rtol=0)


def test_toppling_names_the_model_option_that_it_needs():
    with pytest.raises(ValueError, match="--model-option upright=true"):
        build(create_model("edgemax_s", C), toppled=0.1)


def test_a_run_in_metres_keeps_its_unit_and_turns_its_normals(desenat, tmp_path, monkeypatch):
    # Upright walls, ten metres wide, whose normals point along z.
    for number in range(8):
        (folder := tmp_path / "walls" / f"class{number % 2}" / "train").mkdir(parents=True, exist_ok=True)
        rows = np.random.default_rng(number).random((64, 6)) * [10, 10, 0, 0, 0, 0] + [0, 0, 0, 0, 0, 1]
        np.savetxt(folder / f"{number}.csv", rows, delimiter=",", header="x,y,z,nx,ny,nz", comments="")
    seen, forward = [], RandomDamage.with_details

    def watched(*args, **kwargs):
        seen.append(result := forward(*args, **kwargs))
        return result

    monkeypatch.setattr(RandomDamage, "with_details", watched)
    chance = ",".join(f"{kind}={int(kind == 'yaw')}" for kind in NOTHING)
    recipe = "--method scan_damage --model pointnet --epochs 1 --batch-size 4 --num-points 64 --no-normalize"
    where = ["--data", tmp_path / "walls", "--out", tmp_path / "run", "--columns", "x,y,z,nx,ny,nz"]
    code, shown = desenat("train", *where, *recipe.split(), "--up", "y", "-o", f"chance={{{chance}}}")
    assert code == 0, shown
    xyz, normals = torch.cat([each.points for each in seen]).split(3, dim=2)
    assert (xyz[..., 1].amax(1) - xyz[..., 1].amin(1)).min() > 8
    assert normals[..., 0].abs().max() > 0.5
    assert ((xyz - xyz[:, :1]) * normals).sum(2).abs().max() < 1e-3
