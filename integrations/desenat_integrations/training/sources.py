"""Where the trainer's clouds come from: the device's memory, or the disk."""

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.runs.shapes import Shapes

_GPU_WORKERS = 2


class Resident:
    """Holds every point on the device, so that a CUDA graph can read a batch."""

    def __init__(self, shapes: PointDataset, device: torch.device) -> None:
        self.points = shapes.points.to(device)

    def read(self, rows: Tensor) -> Tensor:
        """The `(B, N, 3+F)` points of any `(B,)` rows, both on the device. It draws no random number."""
        return self.points.index_select(0, rows)

    def start_epoch(self, batches: Tensor) -> None:
        """Announce the `(steps, B)` rows, on the CPU, that `read_next` will be asked for in turn."""

    read_next = read


class Streamed:
    """Holds only the batches that its workers have read ahead."""

    def __init__(self, shapes: DiskDataset, device: torch.device, workers: int | None) -> None:
        self.shapes, self.device = shapes, device
        # On a CPU, workers would take their time from the training itself.
        self.workers = _GPU_WORKERS * (device.type != "cpu") if workers is None else workers

    def read(self, rows: Tensor) -> Tensor:
        return self.shapes[rows.cpu()][0].to(self.device)

    def start_epoch(self, batches: Tensor) -> None:
        loader = DataLoader(
            self.shapes,
            batch_size=None,
            sampler=batches.numpy(),
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
            # Without its own, a loader draws its workers' seed from the generator that training uses.
            generator=torch.Generator(),
        )
        self._ahead = (points.to(self.device, non_blocking=True) for points, _ in loader)

    def read_next(self, rows: Tensor) -> Tensor:
        return next(self._ahead)


def batch_source(shapes: Shapes, device: torch.device, workers: int | None) -> Resident | Streamed:
    return Streamed(shapes, device, workers) if isinstance(shapes, DiskDataset) else Resident(shapes, device)
