"""Sharing out a dataset's inference among batches and ranks, alike for evaluation and scoring."""

from typing import TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

AnyModel = TypeVar("AnyModel")


def default_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 256


def rank_among(distributed: bool) -> tuple[int, int]:
    """This process's rank, and the number of ranks that share the work."""
    if distributed and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def without_ddp(model: AnyModel) -> AnyModel | nn.Module:
    """DDP's forward is a collective, and ranks may have unequal numbers of batches."""
    return model.module if isinstance(model, DistributedDataParallel) else model
