import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from desenat_aug import (
    DesenAT,
    DesenATPlus,
    GraphSelfDistillLoss,
    RandomDamage,
    ShapleyFilter,
    SpatialPerturb,
    shapley_values,
)
from desenat_integrations.adapters.pointcept import PointceptModel, PointceptView


class FlatNet(nn.Linear):
    """Reads each point against the mean of its scene, and refuses what a sparse convolution cannot take."""

    def forward(self, batch):
        self.seen = batch
        sizes = np.diff(batch["offset"], prepend=0).tolist()
        for cells in batch["grid_coord"].split(sizes) if "grid_coord" in batch else ():
            assert len(set(map(tuple, cells.tolist()))) == len(cells)
            assert cells.min() >= 0
        return super().forward(torch.cat([each - each.mean(0) for each in batch["feat"].split(sizes)]))


def flat(*sizes, xyz_in_feat=True):
    """The last channel of `feat` is each point's row."""
    total = sum(sizes)
    coord, rows = 20 * torch.rand(total, 3) - 10, torch.arange(total)
    feat = torch.column_stack([coord if xyz_in_feat else torch.rand(total, 3), rows])
    return {"coord": coord, "feat": feat, "segment": rows % 5 - 1, "offset": torch.tensor(sizes).cumsum(0)}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def in_metres(**kinds):
    return RandomDamage(1.0, kinds=kinds, up="z", normalized=False)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.sampled_from([None, 4.0]), st.integers(0, 99))
def test_a_view_is_each_scenes_own_damage_without_repeats(sizes, grid_size, seed):
    batch, damage = flat(*sizes), in_metres(yaw=180, jitter=0.5, thin=0.8, clumps=0.5)
    view = PointceptView(damage, grid_size=grid_size, ignore_index=255)(batch, generator=seeded(seed))
    generator, points, sources, cells, ends, start = seeded(seed), [], [], [], [], 0
    for scene in batch["feat"].split(sizes):
        damaged, index = damage(scene, return_indices=True, generator=generator)
        seen, found = set(), []
        for number, (point, place) in enumerate(zip(damaged.tolist(), index.tolist(), strict=True)):
            cell = tuple(math.floor(value / 4) for value in point[:3])
            if (key := cell if grid_size else place if place >= 0 else ("added", number)) not in seen:
                seen.add(key)
                points.append(point)
                sources.append(start + place if place >= 0 else -1)
                found.append(cell)
        cells += (np.array(found) - np.min(found, 0)).tolist()
        ends.append(len(points))
        start += len(scene)
    assert (view["feat"].tolist(), view["source"].tolist(), view["offset"].tolist()) == (
        points,
        sources,
        ends,
    )
    assert torch.equal(view["coord"], view["feat"][:, :3])
    assert view["segment"].tolist() == [255 if row < 0 else row % 5 - 1 for row in sources]
    assert view["grid_coord"].tolist() == cells if grid_size else "grid_coord" not in view


@pytest.mark.parametrize("mode", ["shrink", "repeat"])
def test_the_filter_drops_each_scenes_highest_scores_and_other_features_stay(mode):
    batch = flat(4, 6, xyz_in_feat=False)
    batch |= {"scores": torch.tensor([3.0, 0, 1, 2, 9, 8, 7, 4, 5, 6]), "condition": ["a", "b"]}
    before = {key: value.clone() for key, value in batch.items() if key != "condition"}
    make_view = PointceptView(ShapleyFilter(0.5, mode=mode), SpatialPerturb(0, 0, scale=2))
    view, kept = make_view(batch), [1, 2, 7, 8, 9]
    assert (view["source"].tolist(), view["offset"].tolist()) == (kept, [2, 5])
    assert_close((view["coord"], view["feat"]), (2 * batch["coord"][kept], batch["feat"][kept]))
    assert view["condition"] == ["a", "b"]
    assert "scores" not in view
    assert all(torch.equal(batch[key], value) for key, value in before.items())
    assert torch.equal(make_view.eval()(batch)["coord"], batch["coord"])


def grid_sampled(*sizes, grid_size=0.05):
    """Scenes after Pointcept's GridSample, SphereCrop and CenterShift."""
    rng, scenes = np.random.default_rng(0), []
    for size in sizes:
        coord = rng.uniform(40, 40.6, (size, 3))
        cells = np.floor(coord / grid_size).astype(int)
        cells, kept = np.unique(cells - cells.min(0), axis=0, return_index=True)
        coord, cells = coord[kept][cells[:, 0] > 2], cells[cells[:, 0] > 2]
        scenes.append((coord - (coord.min(0) + coord.max(0)) / 2 * [1, 1, 0] - rng.random(3), cells))
    coord, cells = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*scenes, strict=True))
    offset = torch.tensor([len(each) for each, _ in scenes]).cumsum(0)
    return {"coord": coord.float(), "feat": coord.float(), "grid_coord": cells, "offset": offset}


def test_undamaged_points_keep_pointcepts_voxels():
    batch = grid_sampled(3000, 2000)
    # PointClip moves a few far points after the grid is drawn.
    batch["coord"][:20, 0] += 1
    view = PointceptView(in_metres(jitter=0.5), grid_size=0.05).eval()(batch)
    assert all(torch.equal(view[key], batch[key]) for key in batch)


def test_moved_and_added_points_lie_on_pointcepts_grid():
    batch = grid_sampled(3000)
    doubled = PointceptView(SpatialPerturb(0, 0, scale=2), grid_size=0.05)(batch)
    clumped = PointceptView(in_metres(yaw=180, clumps=1), grid_size=0.05)(batch, generator=seeded())
    assert (clumped["source"] < 0).any()
    for view in (doubled, clumped):
        cells = view["grid_coord"]
        assert len(cells.unique(dim=0)) == len(cells)
        assert cells.min() >= 0
        assert np.ptp((view["coord"] / 0.05 - cells).numpy(), axis=0).max() < 1.1


def test_a_grid_that_no_longer_fits_the_points_is_drawn_again():
    batch = grid_sampled(3000)
    batch["coord"] = batch["coord"][:, [1, 0, 2]]
    view = PointceptView(grid_size=0.05)(batch)
    cells = (view["coord"] / 0.05).floor().long()
    assert torch.equal(view["grid_coord"], cells - cells.amin(0))


def test_sources_pass_through_several_augmentations():
    batch = flat(50, 70)
    view = PointceptView(in_metres(thin=0.5, clumps=1), in_metres(thin=0.5))(batch, generator=seeded())
    survived = view["source"] >= 0
    assert not survived.all()
    assert torch.equal(view["feat"][survived], batch["feat"][view["source"][survived]])


@pytest.mark.parametrize("grid_size", [None, 1.0])
def test_the_model_gets_a_flat_batch_and_a_voxels_points_share_its_logits(grid_size):
    net, points = FlatNet(2, 5), 3 * torch.rand(2, 30, 5) - 1
    logits = PointceptModel(net, features=slice(3, 5), grid_size=grid_size)(points, condition=["a", "a"])
    assert net.seen["condition"] == ["a", "a"]
    for scene, found in zip(points, logits, strict=True):
        keys = scene[:, :3].floor().tolist() if grid_size else list(range(30))
        firsts = [keys.index(key) for key in keys]
        centred = scene[firsts, 3:] - scene[sorted(set(firsts)), 3:].mean(0)
        assert_close(found.T, nn.Linear.forward(net, centred))


def test_a_model_is_scored_through_its_voxels():
    model, batch = PointceptModel(FlatNet(4, 4), grid_size=4.0), flat(60)
    points, labels = batch["feat"][None], batch["segment"][None]
    scores = shapley_values(model, points, labels, point_labels=True, regions=4)
    whole = model(points).softmax(1).gather(1, labels.clamp(min=0)[:, None])[:, 0][labels >= 0].mean()
    assert_close(scores.sum(), whole - 1 / 4)


@pytest.mark.slow
def test_the_modules_take_whole_real_frames(real_data):
    frames, labels = [], []
    for file in sorted((real_data / "semantickitti").glob("sequences/*/velodyne/*.bin"))[:2]:
        frames.append(torch.from_numpy(np.fromfile(file, np.float32).reshape(-1, 4)))
        stored = np.fromfile(file.parents[1] / "labels" / f"{file.stem}.label", np.uint32) & 0xFFFF
        # Road or not. Classes 0 and 1 are the unlabelled points and the outliers.
        labels.append(torch.from_numpy(np.where(stored < 2, -1, stored == 40)))
    assert len(frames[0]) != len(frames[1])
    points, offset = torch.cat(frames), torch.tensor(list(map(len, frames))).cumsum(0)
    batch = {"coord": points[:, :3], "feat": points, "segment": torch.cat(labels), "offset": offset}
    view = PointceptView(in_metres(jitter=0.02, thin=0.5, holes=0.3, clumps=0.05), grid_size=0.05)(batch)
    survived = view["source"] >= 0
    assert 0 < (view["coord"] - batch["coord"][view["source"]])[survived].abs().max() < 6 * 0.02

    net, loss = FlatNet(4, 2), GraphSelfDistillLoss(ignore_index=-1)
    losses = [loss(net(batch)[view["source"]], net(view), view["segment"])]
    for make in (
        partial(DesenATPlus, damage=in_metres(yaw=180, thin=0.5)),
        partial(DesenAT, scorer="online"),
    ):
        losses.append(make(PointceptModel(net), loss=loss)(frames[0][None], labels[0][None]).loss)
    for each in losses:
        (gradient,) = torch.autograd.grad(each, net.weight)
        assert gradient.isfinite().all()
        assert gradient.any()


def test_mistakes_are_named():
    batch, view, points = flat(4, 6), PointceptView(ShapleyFilter()), torch.rand(1, 9, 4)
    for call, message in [
        (lambda: view(batch), "needs scores"),
        (lambda: view({"coord": batch["coord"]}), "lacks feat, offset"),
        (lambda: view(batch | {"offset": torch.tensor([4, 6])}), "end of each scene"),
        (lambda: view(batch | {"offset": torch.tensor([0, 4, 10])}), "end of each scene"),
        (lambda: view(batch | {"segment": torch.zeros(9)}), "segment must .* 10 points"),
        (lambda: view(batch | {"grid_coord": batch["coord"].long()}), "give the view its grid_size"),
        (lambda: PointceptView(RandomDamage(channels_first=True)), "channels last"),
        (lambda: PointceptView(grid_size=0), r"grid_size must be a number in \(0"),
        (lambda: PointceptModel(FlatNet(4, 2), grid_size=1)(points * torch.nan), "non-finite"),
        (lambda: PointceptModel(FlatNet(4, 2), features=slice(3, 6))(points), "have 4 channels"),
        (lambda: PointceptModel(nn.Identity())(points), "a row for each point, got dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
