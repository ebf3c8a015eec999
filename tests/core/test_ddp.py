import subprocess
import sys

import pytest
import torch
from torch import distributed
from torch.testing import assert_close

from desenat_aug import DesenAT
from tests.core.networks import Pooled


def gradient(step, model, rank):
    torch.manual_seed(rank)
    model.zero_grad()
    step(torch.randn(4, 20, 3), torch.arange(4), torch.rand(4, 20)).loss.backward()
    return model.lift.weight.grad.clone()


def seeded_model():
    torch.manual_seed(9)
    return Pooled()


@pytest.mark.slow
def test_two_ranks_with_batch_norm_average_their_gradients(tmp_path):
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path]) for rank in (0, 1)]
    assert [process.wait(timeout=200) for process in ranks] == [0, 0]
    model = seeded_model()
    expected = sum(gradient(DesenAT(model), model, rank) for rank in (0, 1)) / 2
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = seeded_model()
    step = torch.nn.parallel.DistributedDataParallel(DesenAT(model))
    gradient(step, model, rank)
    torch.save(gradient(step, model, rank), f"{folder}/{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()
