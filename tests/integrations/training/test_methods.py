"""Each method's defining property, seen from what its network is given and what loss comes out."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import nn

from desenat_aug.attribution.regions import split_regions
from desenat_integrations.runs import load_model
from desenat_integrations.training import train
from desenat_integrations.training.methods import METHODS, Batch, Job
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.training.stages import random_region_scores

B, N, C = 6, 64, 6
STILL = {"shear": (0, 0), "noise": (0, 0)}
FOR_CLASSES = sorted(METHODS.keys() - {"damage_iou"})


class Spy(nn.Linear):
    def __init__(self):
        super().__init__(3, C)
        self.inputs, self.outputs = [], []

    def forward(self, points):
        logits = super().forward(points[..., :3]).amax(1)
        if self.training:
            self.inputs.append(points.detach())
            self.outputs.append(logits.detach())
        return logits


def build(name, *, smoothing=0.0, **options):
    job = Job(C, 2 * B, (B, N, 5), epochs=4, steps=8, label_smoothing=smoothing, device=torch.device("cpu"))
    return METHODS[name](
        Spy(), job, resolve_settings({"data": "", "method": name, "options": options}).options
    )


def batch(first=0):
    """Channel 3 is a point's label, which is also its cloud's number, and channel 4 its score."""
    labels, scores = torch.arange(B), torch.rand(B, N)
    xyz = F.normalize(torch.randn(B, N, 3), dim=2)
    points = torch.cat([xyz, labels[:, None, None].expand(B, N, 1), scores[..., None]], 2)
    return Batch(points, labels, scores, first + torch.arange(B), torch.tensor(0.0))


def lowest_half(given):
    return given.points[given.scores < given.scores.sort().values[:, N // 2, None]].view(B, N // 2, -1)


@pytest.mark.parametrize("name", FOR_CLASSES)
@pytest.mark.slow
def test_every_method_trains_on_real_shapes(name, real_data):
    given = {"data": str(real_data / "samples/h5_2048"), "model": "outside_nets:Small", "method": name}
    settings = resolve_settings(given, {"num_points": 128, "epochs": 8, "batch_size": 10, "lr": 0.03})
    run = train(settings, "run", cpu=True)
    shapes = run.load_data()
    with torch.no_grad():
        loss = F.cross_entropy(load_model(run)(shapes.points), shapes.labels)
    # Guessing among the ten classes costs ln 10 = 2.30.
    assert loss < 2.1


@pytest.mark.parametrize(
    "name", ["standard", "desenat", "shapley_filter", "random_filter", "spatial", "pointwolf"]
)
def test_a_single_view_gets_one_smoothed_cross_entropy(name):
    method, given = build(name, smoothing=0.2), batch()
    loss = method(given)
    (logits,) = method.model.outputs
    torch.testing.assert_close(loss, F.cross_entropy(logits, given.labels, label_smoothing=0.2))


@pytest.mark.parametrize(
    ("setting", "options", "used"), [(0.1, {}, 0.2), (0.3, {}, 0.3), (0.0, {"label_smoothing": 0.0}, 0.0)]
)
def test_desenat_plus_smooths_by_its_option_or_the_setting_whichever_is_larger(setting, options, used):
    method, given = build("desenat_plus", smoothing=setting, alpha=0.0, copies=1, **options), batch()
    loss = method(given)
    (logits,) = method.model.outputs
    each_view = F.cross_entropy(logits, given.labels.repeat(2), label_smoothing=used)
    torch.testing.assert_close(loss, 4 * each_view)


@pytest.mark.parametrize("name", FOR_CLASSES)
def test_a_step_that_may_be_captured_reads_nothing_on_the_host(name, monkeypatch):
    # Meta tensors have no values, and refuse to mix with a CPU's. They know neither autocast nor Dirichlet.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: nullcontext())
    monkeypatch.setattr(torch, "_sample_dirichlet", lambda concentration, generator: concentration)
    device, fixed = torch.device("meta"), {"mode": "repeat", "matching": "approximate"}
    options = {key: value for key, value in fixed.items() if key in METHODS[name].defaults}
    options = resolve_settings({"data": "", "method": name, "options": options}).options
    method = METHODS[name](Spy(), Job(C, 2 * B, (B, N, 5), 4, 8, 0.1, device), options).to(device)
    given = Batch(*(part.to(device) for part in batch()))
    assert method.graph_obstacle() is None
    method(given).backward()
    with torch.no_grad():
        method.after_step(given)
    assert all(tensor.is_meta for tensor in (method.model.weight.grad, *method.state.values()))


def test_standard_changes_nothing():
    method, given = build("standard"), batch()
    method(given)
    assert method.model.inputs[0].equal(given.points)


@pytest.mark.parametrize(("name", "moves"), [("shapley_filter", False), ("desenat", True)])
def test_the_points_of_highest_score_go(name, moves):
    method, given = build(name, keep=0.5), batch()
    method(given)
    (seen,) = method.model.inputs
    assert seen[..., 3:].equal(lowest_half(given)[..., 3:])
    assert seen.equal(lowest_half(given)) != moves


def test_random_filter_ignores_scores_and_moves_nothing():
    method, given = build("random_filter", keep=0.5), batch()
    method(given._replace(scores=None))
    (seen,) = method.model.inputs
    assert seen.shape[1] == N // 2
    assert (seen[:, :, None] == given.points[:, None]).all(3).any(2).all()
    assert 0.4 < seen[..., 4].mean() < 0.6


@pytest.mark.parametrize(
    ("name", "options", "affine"), [("spatial", {"noise": (0, 0)}, True), ("pointwolf", {}, False)]
)
def test_warps_keep_every_point_and_only_spatial_is_affine(name, options, affine):
    method, given = build(name, **options), batch()
    method(given)
    (seen,) = method.model.inputs
    assert seen[..., 3:].equal(given.points[..., 3:])
    assert not seen.equal(given.points)
    before, after = F.pad(given.points[..., :3], (0, 1), value=1), seen[..., :3]
    assert ((before @ torch.linalg.lstsq(before, after).solution - after).abs().max() < 1e-4) == affine


@pytest.mark.parametrize("name", ["desenat_sd", "desenat_online"])
def test_two_views_meet_in_the_papers_loss(name):
    method, given = build(name, keep=0.5, alpha=0.5, **STILL), batch()
    loss = method(given._replace(scores=None) if name == "desenat_online" else given)
    clean, adversarial = method.model.inputs
    assert clean.equal(given.points)
    assert adversarial.equal(lowest_half(given)) == (name == "desenat_sd")
    p, q = (logits.softmax(1) for logits in method.model.outputs)
    graph = -(p[:, :, None] * p[:, None] * (p[:, :, None] * q[:, None]).log()).sum((1, 2)).mean()
    entropies = sum(F.cross_entropy(logits, given.labels) for logits in method.model.outputs)
    torch.testing.assert_close(loss, 0.5 * graph + 1.5 * entropies)


def test_dlb_runs_the_last_batch_again_and_distils_from_its_logits():
    method, first, second = build("desenat_dlb", keep=0.5, **STILL), batch(), batch(B)
    second = second._replace(labels=second.labels.flip(0))
    torch.testing.assert_close(method(first), F.cross_entropy(method.model.outputs[0][B:], first.labels))
    method.after_step(first)
    nn.init.normal_(method.model.weight)
    loss = method(second)
    assert method.model.inputs[1].equal(torch.cat([lowest_half(first), lowest_half(second)]))
    before, now = method.model.outputs
    p, q = (before[B:] / 3).softmax(1), (now[:B] / 3).softmax(1)
    entropy = F.cross_entropy(now, torch.cat([first.labels, second.labels]))
    torch.testing.assert_close(loss, entropy + 9 * (p * (p / q).log()).sum(1).mean())


def test_pskd_target_moves_toward_the_last_epochs_prediction_as_scheduled():
    method, given = build("desenat_pskd"), batch()
    label = target = F.one_hot(given.labels, C).float()
    for next_alpha in (0.4, 0.6, 0.8, 0):
        nn.init.normal_(method.model.weight)
        loss = method(given)
        logits = method.model.outputs[-1]
        torch.testing.assert_close(loss, F.cross_entropy(logits, target))
        method.after_epoch()
        target = (1 - next_alpha) * label + next_alpha * logits.softmax(1)
    # These shapes were in no batch, so they have no prediction.
    assert method.target(batch(B)).equal(label)


@pytest.mark.parametrize("name", ["cutmix_r", "cutmix_k", "rsmix", "wolfmix", "region_mix", "damage_mix"])
def test_the_labels_share_is_the_points_share(name):
    # Clutter would bring in points of other clouds.
    method, given = build(name, **{"kinds": ["jitter"]} if name == "damage_mix" else {}), batch()
    for _ in range(4):
        loss = method(given)
        shares = F.one_hot(method.model.inputs[-1][..., 3].long(), C).float().mean(1)
        torch.testing.assert_close(loss, F.cross_entropy(method.model.outputs[-1], shares))
    assert any((seen[..., 3] != given.points[..., 3]).any() for seen in method.model.inputs)


@pytest.mark.parametrize(("warp", "moved"), [(0, 0), (0.1, 1), (0.5, 3), (1, 6)])
def test_region_mix_warps_its_share_of_a_batch(warp, moved):
    method, given = build("region_mix", warp=warp, probability=0), batch()
    method(given)
    seen, before = (points[..., 0].sort().values for points in (method.model.inputs[0], given.points))
    assert (seen != before).any(1).sum() == moved


def test_damage_mix_damages_as_its_options_say():
    method, given = build("damage_mix", kinds=["yaw"], chance=1, probability=0), batch()
    method(given)
    seen, before = (points.sort(1).values for points in (method.model.inputs[0], given.points))
    assert torch.equal(seen[..., 1], before[..., 1])
    assert (seen[..., 0] != before[..., 0]).any(1).all()


def test_region_mix_distils_the_prediction_for_each_points_clean_cloud():
    method, given = build("region_mix", distill=0.25, shapley=True), batch()
    loss = method(given)
    (seen,), (logits,) = method.model.inputs, method.model.outputs
    taught = 0.75 * torch.eye(C) + 0.25 * method.model(given.points).softmax(1)
    torch.testing.assert_close(loss, F.cross_entropy(logits, taught[seen[..., 3].long()].mean(1)))


@pytest.mark.parametrize(("name", "one_patch"), [("cutmix_r", False), ("cutmix_k", True)])
def test_only_cutmix_k_replaces_the_neighbours_of_one_point(name, one_patch):
    method, given = build(name, probability=1.0, alpha=20.0), batch()
    method(given)
    patches = []
    for cloud, seen in zip(given.points, method.model.inputs[0], strict=True):
        replaced = seen[:, 3] != cloud[:, 3]
        if replaced.any():
            distances = torch.cdist(cloud[:, :3], cloud[:, :3])
            patches.append(bool((distances[:, replaced].amax(1) <= distances[:, ~replaced].amin(1)).any()))
    assert set(patches) == {one_patch}


def test_mixup_moves_points_along_the_optimal_matching_by_the_labels_share():
    method, given = build("mixup", alpha=20.0), batch()
    # Channel 3 is 0 in the first cloud and 1 in the second, so in a mix it is the second's share.
    pair = Batch(given.points[:2], given.labels[:2], None, given.rows[:2], given.progress)
    for _ in range(8):
        loss = method(pair)
        second = method.model.inputs[-1][:, 0, 3]
        target = F.pad(torch.stack([1 - second, second], 1), (0, C - 2))
        torch.testing.assert_close(loss, F.cross_entropy(method.model.outputs[-1], target))
    mixed = max((seen[0] for seen in method.model.inputs), key=lambda cloud: cloud[0, 3])
    ours, theirs = pair.points[..., :3]
    _, match = linear_sum_assignment(torch.cdist(ours, theirs))
    assert mixed[0, 3] > 0
    torch.testing.assert_close(mixed[:, :3], ours.lerp(theirs[match], mixed[0, 3]))


def test_random_region_scores_are_one_seeded_number_a_region():
    points = torch.randn(3, N, 3)
    scores = random_region_scores(points, 8, seed=0)
    regions = split_regions(points, 8)
    assert (scores[:, :, None] == scores[:, None]).equal(regions[:, :, None] == regions[:, None])
    assert scores.equal(random_region_scores(points, 8, seed=0))
    assert not scores.equal(random_region_scores(points, 8, seed=1))


def test_damage_is_one_pass_on_clouds_damaged_as_its_options_say():
    options = {"chance": {"yaw": 1}, "kinds": ["yaw"]}
    method, given = build("damage", smoothing=0.1, **options), batch()
    loss = method(given)
    [seen], [logits] = method.model.inputs, method.model.outputs
    assert torch.equal(seen[..., 1].sort().values, given.points[..., 1].sort().values)
    assert (seen[..., 0].sort().values != given.points[..., 0].sort().values).any(1).all()
    assert loss.item() == pytest.approx(F.cross_entropy(logits, given.labels, label_smoothing=0.1).item())


def test_only_the_baseline_and_the_leaderboards_augmentations_are_strict():
    ours = {name: kind.track for name, kind in METHODS.items() if kind.__module__.startswith("desenat")}
    strict = {"standard", "mixup", "cutmix_r", "cutmix_k", "rsmix", "pointwolf", "wolfmix", "region_mix"}
    assert ours == {name: "strict" if name in strict else "open" for name in ours}


def test_a_users_method_has_only_the_track_that_it_declares():
    class Silent(METHODS["standard"]): ...

    class Declared(Silent, track="open"): ...

    assert (Silent.track, Declared.track) == ("undeclared", "open")
    with pytest.raises(ValueError, match="track must be one of"):

        class Mistaken(Silent, track="fair"): ...


@pytest.mark.slow
def test_a_run_keeps_the_track_of_a_method_that_is_no_longer_defined(tiny, desenat, monkeypatch):
    class Own(METHODS["standard"], track="open"): ...

    with monkeypatch.context() as patch:
        patch.setitem(METHODS, "own", Own)
        train(tiny(method="own", epochs=1), "run", cpu=True)
    assert "(open track)" in desenat("evaluate", "run")[1]


@pytest.mark.slow
def test_reports_show_the_track_and_note_a_broken_rule(tiny, desenat):
    notes = {}
    for method in ("standard", "damage"):
        train(tiny(method=method, epochs=1), method, cpu=True)
        notes[method] = " ".join(desenat("evaluate", method)[1].split())
    assert "(strict track)" in notes["standard"]
    assert ["rule forbids" in text for text in notes.values()] == [False, True]
    assert "rule forbids" not in " ".join(
        desenat("evaluate", "damage", "--benchmark", "modelnet40_c")[1].split()
    )
    assert not desenat("report", "standard", "damage", "--benchmark", "pointcloud_c", "--out", "both.md")[0]
    table = Path("both.md").read_text(encoding="utf-8")
    assert re.search(r"\| standard +\| +strict \|.*\n\| damage +\| +open \|", table)
