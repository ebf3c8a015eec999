"""Where the trainer's clouds come from: the device's memory, or the disk."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.runs.shapes import Shapes

_GPU_WORKERS = 2


class BatchSource(ABC):
    """Gives the `(B, N, 3+F)` points of `(B,)` rows, both on the device. It draws no random number."""

    @abstractmethod
    def read(self, rows: Tensor) -> Tensor:
        """The points of any rows."""

    def start_epoch(self, batches: Tensor) -> None:  # noqa: B027
        """Announce the `(steps, B)` rows, on the CPU, that `read_next` will be asked for in turn."""

    def read_next(self, rows: Tensor) -> Tensor:
        return self.read(rows)


class Resident(BatchSource):
    """Holds every point on the device, so that a CUDA graph can read a batch."""

    def __init__(self, shapes: PointDataset, device: torch.device) -> None:
        self.points = shapes.points.to(device)

    def read(self, rows: Tensor) -> Tensor:
        return self.points.index_select(0, rows)


class Streamed(BatchSource):
    """Holds only the batches that its workers have read ahead."""

    def __init__(self, shapes: DiskDataset, device: torch.device, workers: int | None) -> None:
        self.shapes, self.device = shapes, device
        # On a CPU, workers would take their time from the training itself.
        self.workers = _GPU_WORKERS * (device.type != "cpu") if workers is None else workers

    def read(self, rows: Tensor) -> Tensor:
        return self.shapes[rows.cpu()][0].to(self.device)

    def start_epoch(self, batches: Tensor) -> None:
        self._ahead = self._load(batches)

    def read_next(self, rows: Tensor) -> Tensor:
        return next(self._ahead)

    def _load(self, batches: Tensor) -> Iterator[Tensor]:
        loader = DataLoader(
            self.shapes,
            batch_size=None,
            sampler=batches.numpy(),
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
            # Without its own, a loader draws its workers' seed from the generator that training uses.
            generator=torch.Generator(),
        )
        for points, _ in loader:
            yield points.to(self.device, non_blocking=True)


def batch_source(shapes: Shapes, device: torch.device, workers: int | None) -> BatchSource:
    return Streamed(shapes, device, workers) if isinstance(shapes, DiskDataset) else Resident(shapes, device)
