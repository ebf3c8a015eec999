import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from desenat_integrations.runs import Settings
from desenat_integrations.training.optimisers import create_optimiser, start
from desenat_integrations.training.schedules import learning_rates

MUON = Settings(data="shapes", optimizer="muon", weight_decay=0.3)


def test_muon_is_torchs_on_hidden_matrices_and_adamw_elsewhere():
    if not hasattr(torch.optim, "Muon"):
        pytest.skip("torch has Muon from 2.9")
    widths = [(3, 16), (16, 48), (48, 16), (16, 16), (16, 20)]
    ours = nn.Sequential(*(nn.Linear(*pair) for pair in widths))
    theirs, before = copy.deepcopy(ours), copy.deepcopy(ours)
    optimiser = create_optimiser(ours, 20, MUON)
    start(optimiser, torch.tensor(0.01))
    hidden = [layer.weight for layer in theirs[1:4]]
    others = [theirs[0].weight, theirs[4].weight, *(layer.bias for layer in theirs)]
    peers = [
        torch.optim.Muon(hidden, lr=0.01, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, lr=0.01, weight_decay=0.3),
    ]
    for _ in range(4):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for each in (optimiser, *peers):
            each.step()
    for one, other, first in zip(*(net.parameters() for net in (ours, theirs, before)), strict=True):
        # torch iterates in bfloat16.
        tolerance = 0.04 if any(other is matrix for matrix in hidden) else 1e-5
        assert (one - other).norm() < tolerance * (other - first).norm()


def test_muon_takes_a_convolution_as_its_matrix_and_leaves_embeddings_and_unused_weights():
    parts = nn.ModuleList([nn.Linear(16, 32), nn.Conv1d(16, 32, 1), nn.Embedding(32, 16), nn.Linear(16, 16)])
    linear, convolution, table, unused = (part.weight for part in parts)
    convolution.data.copy_(linear.data[..., None])
    optimiser, before = create_optimiser(parts, 5, MUON), copy.deepcopy(parts)
    start(optimiser, torch.tensor(0.01))
    linear.grad = table.grad = torch.randn(32, 16)
    convolution.grad = linear.grad[..., None]
    optimiser.step()
    assert_close(convolution[..., 0], linear)
    assert_close(table, 0.997 * before[2].weight - 0.01 * table.grad.sign(), atol=1e-4, rtol=0)
    assert torch.equal(unused, before[3].weight)


@pytest.mark.parametrize("faded", [1e-20, 1e-30, 1e-42])
def test_muon_does_not_compute_with_a_dead_channels_faded_momentum(faded):
    layer = nn.Linear(32, 16, bias=False)
    nn.init.zeros_(layer.weight)
    optimiser = create_optimiser(layer, 5, MUON)
    start(optimiser, torch.tensor(0.01))
    layer.weight.grad = torch.randn(16, 32) * torch.tensor([1.0, faded]).repeat(8)[:, None]
    optimiser.step()
    assert layer.weight[::2].all()
    assert not layer.weight[1::2].any()


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("rows", "columns", "rank", "tolerance"),
    [(17, 33, 17, 1e-4), (50, 50, 50, 1e-3), (96, 39, 39, 1e-4), (128, 4096, 1, 0.05), (256, 256, 2, 0.05)],
)
def test_muons_update_is_its_polynomial_of_the_singular_values(
    monkeypatch, threads, rows, columns, rank, tolerance
):
    """Few threads iterate on the Gram matrix, whose rounding shows most where the rank is low."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layer = nn.Linear(columns, rows, bias=False)
    nn.init.zeros_(layer.weight)
    optimiser = create_optimiser(layer, 5, MUON)
    start(optimiser, torch.tensor(5 / max(rows, columns) ** 0.5))
    layer.weight.grad = torch.randn(rows, rank) @ torch.randn(rank, columns)
    optimiser.step()
    left, values, right = torch.linalg.svd(layer.weight.grad.double(), full_matrices=False)
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = -left * values @ right
    assert (layer.weight - expected).norm() < tolerance * expected.norm()


def test_the_linear_schedule_warms_up_and_then_falls_evenly():
    rates = learning_rates("linear", 2.0, 100)
    assert_close(rates, torch.cat([torch.tensor([2 / 3, 4 / 3]), torch.linspace(2, 0, 99)[:-1]]))
    assert learning_rates("linear", 2.0, 1).tolist() == [2.0]
