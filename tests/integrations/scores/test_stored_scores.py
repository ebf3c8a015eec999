from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader

from desenat_integrations import PointDataset, ScoredDataset, load_scores
from desenat_integrations.scores import attribute, scores_path, scoring_seconds

OPTIONS = {"regions": 4, "batch_size": 4}


class Counting(nn.Module):
    """Counts the whole clouds that it sees, and is interrupted once they pass `limit`."""

    def __init__(self):
        super().__init__()
        self.linear, self.seen, self.limit = nn.Linear(3, 3), 0, 10**9

    def forward(self, points):
        self.seen += len(points) * (points.shape[1] == 16)
        if self.seen > self.limit:
            raise KeyboardInterrupt
        return self.linear(points).amax(1)


@pytest.fixture
def dataset():
    return PointDataset(torch.randn(10, 16, 3), torch.arange(10) % 3, ["a", "b", "c"])


@pytest.fixture
def model():
    return Counting()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores" / "train.safetensors"


def interrupt(model, dataset, path):
    model.seen, model.limit = 0, 4
    with pytest.raises(KeyboardInterrupt):
        attribute(model, dataset, path, **OPTIONS)
    model.seen, model.limit = 0, 10**9


def test_stored_scores_add_up_and_are_not_computed_twice(model, dataset, path, device):
    gain = model(dataset.points).softmax(1)[range(10), dataset.labels] - 1 / 3
    scores = attribute(model.to(device), dataset, path, **OPTIONS)
    torch.testing.assert_close(scores.sum(1), gain)
    model.limit = 0
    assert torch.equal(attribute(model, dataset, path, regions=4, permutations=2), scores)
    assert torch.equal(load_scores(path, dataset), scores)
    assert scoring_seconds(path) > 0
    assert [file.name for file in path.parent.glob("train*")] == [path.name]


def test_an_interrupted_job_continues_to_the_same_scores(model, dataset, path, tmp_path):
    interrupt(model, dataset, path)
    with pytest.raises(FileNotFoundError, match="no finished score file"):
        load_scores(path, dataset)
    scores = attribute(model, dataset, path, **OPTIONS)
    assert model.seen == 6
    assert torch.equal(scores, attribute(model, dataset, tmp_path / "whole.safetensors", **OPTIONS))


def test_a_job_may_continue_with_a_smaller_batch(model, dataset, path):
    interrupt(model, dataset, path)
    scores = attribute(model, dataset, path, regions=4, batch_size=3)
    assert model.seen == 6
    torch.testing.assert_close(
        scores.sum(1), model(dataset.points).softmax(1)[range(10), dataset.labels] - 1 / 3
    )


@pytest.mark.parametrize("finished", [True, False])
def test_other_data_weights_or_options_are_refused_and_nothing_is_lost(model, dataset, path, finished):
    attribute(model, dataset, path, **OPTIONS) if finished else interrupt(model, dataset, path)
    before = {file: file.read_bytes() for file in path.parent.rglob("*.safetensors")}
    for change, message in [
        ({"dataset": replace(dataset, points=dataset.points.flip(1))}, "other points"),
        ({"dataset": replace(dataset, labels=dataset.labels.roll(1))}, "or labels"),
        ({"model": Counting()}, "other weights"),
        ({"seed": 1}, "seed=0, not 1"),
        ({"regions": 2}, "regions=4, not 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            attribute(**{"model": model, "dataset": dataset, "path": path} | OPTIONS | change)
    assert before == {file: file.read_bytes() for file in path.parent.rglob("*.safetensors")}


def test_loading_refuses_other_data_and_other_files(model, dataset, path):
    attribute(model, dataset, path, **OPTIONS)
    with pytest.raises(ValueError, match="other points"):
        load_scores(path, replace(dataset, points=dataset.points[:, :8]))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"train\.safetensors is damaged"):
        load_scores(path, dataset)
    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="not a desenat scores file"):
        load_scores(path, dataset)


def test_two_jobs_on_one_file_score_each_cloud_once(model, dataset, path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: attribute(model, dataset, path, **OPTIONS), range(2))
    assert torch.equal(first, second)
    assert model.seen == 10


def test_options_that_a_file_cannot_record_are_refused(model, dataset, path):
    with pytest.raises(TypeError, match="cannot record payoff"):
        attribute(model, dataset, path, payoff=lambda outputs, labels: outputs[:, 0])
    with pytest.raises(ValueError, match="Did you mean 'regions'"):
        attribute(model, dataset, path, region=4)


def test_a_folder_is_not_taken_for_the_file(model, dataset, tmp_path):
    with pytest.raises(IsADirectoryError, match="name the score file"):
        attribute(model, dataset, tmp_path)


def test_a_model_that_gives_nan_stores_nothing(model, dataset, path):
    nn.init.constant_(model.linear.bias, torch.nan)
    with pytest.raises(ValueError, match="NaN"):
        attribute(model, dataset, path, **OPTIONS)
    assert not path.exists()


def test_file_names_differ_by_whatever_changes_the_scores():
    assert scores_path("run", "fit", regions=32, batch_size=7).as_posix() == "run/scores/fit.safetensors"
    changes = [{}, {"seed": 1}, {"regions": None}, {"payoff": "logit"}, {"turn": False}]
    assert len({scores_path("run", "fit", **change) for change in changes}) == len(changes)


class Resampling:
    """A dataset as people write them, on an array that it shuffles in place."""

    def __init__(self, points, draw):
        self.points, self.draw = points, draw

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        np.random.default_rng(index).shuffle(self.points[index])
        return self.draw(self.points[index]), index


@pytest.mark.parametrize(
    "draw",
    [lambda cloud: cloud, lambda cloud: cloud[:1024], lambda cloud: cloud[[0, 0, 9]].astype(np.float64)],
    ids=["shuffled", "half", "repeated"],
)
def test_scores_follow_their_points(draw):
    points = torch.randn(4, 2048, 3)
    scored = ScoredDataset(Resampling(points.numpy(), draw), points[..., 0] * 2)
    for _ in range(2):
        clouds, labels, scores = next(iter(DataLoader(scored, batch_size=4)))
        assert torch.equal(scores, clouds[..., 0].float() * 2)
        assert labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "draw", [lambda cloud: cloud * 1.01, lambda cloud: cloud.T], ids=["scaled", "transposed"]
)
def test_an_error_says_when_scores_cannot_follow(draw):
    scored = ScoredDataset(Resampling(torch.randn(2, 64, 3).numpy(), draw), torch.rand(2, 64))
    with pytest.raises(ValueError, match=r"cannot follow their points.*cloud 1.*transform="):
        scored[1]


def test_a_transform_may_move_and_resample_points_but_not_change_scores(dataset):
    def augment(cloud):
        cloud[:, :3] *= 2
        return cloud[torch.randperm(16)[:8]]

    before = dataset.points.clone()
    points, _, scores = ScoredDataset(dataset, before[..., 0], transform=augment)[3]
    assert points.shape == (8, 3)
    assert torch.equal(points[:, 0], 2 * scores)
    assert torch.equal(dataset.points, before)
    for careless in (lambda cloud: cloud + 0.01, lambda cloud: cloud[:, :3]):
        with pytest.raises(ValueError, match="last channel"):
            ScoredDataset(dataset, before[..., 0], transform=careless)[3]


def test_scores_of_another_shape_are_refused(dataset):
    with pytest.raises(ValueError, match=r"\(S, N\) = \(10, 16\)"):
        ScoredDataset(dataset, torch.zeros(10, 8))
    with pytest.raises(ValueError, match="has 1 clouds"):
        ScoredDataset([dataset[0]], torch.zeros(10, 16), points=dataset.points)
    with pytest.raises(ValueError, match="points="):
        ScoredDataset([dataset[0]], torch.zeros(1, 16))
