"""Random draws that land on the points' device without waiting for it."""

import torch
from torch import Tensor

from desenat_aug import _random


class Draws:
    """Draws from `generator`, on the generator's own device, or from torch's generator for `device`."""

    def __init__(self, device: torch.device, generator: torch.Generator | None) -> None:
        self._device = device
        self._generator = generator
        self._source = device if generator is None else generator.device

    def uniform(self, *shape: int) -> Tensor:
        return _random.uniform(shape, 0, 1, self._device, self._generator)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        return self._deliver(torch.randint(low, high, shape, generator=self._generator, device=self._source))

    def beta(self, alpha: float, *shape: int) -> Tensor:
        concentration = torch.full((*shape, 2), float(alpha), device=self._source, dtype=torch.float64)
        # torch.distributions.Beta calls this too, but takes no generator.
        drawn = torch._sample_dirichlet(concentration, generator=self._generator)
        return self._deliver(drawn[..., 0].float())

    def partners(self, batch: int) -> Tensor:
        """A random cycle through the batch: every cloud is a partner once, and never its own unless alone."""
        order = self.uniform(batch).argsort()
        return order.scatter(0, order, order.roll(1))

    def _deliver(self, drawn: Tensor) -> Tensor:
        return drawn.to(self._device, non_blocking=self._device.type == "cuda")
