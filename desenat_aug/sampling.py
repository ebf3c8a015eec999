"""Every random draw that the modules make in torch."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.internals import sample_dirichlet

# Below this, both gamma draws of a beta can underflow in float32.
_SMALL_ALPHA = 0.1


class Sampler:
    """Draws from `generator`, wherever it lives, or from torch's own. They land on the device of `like`.

    Real numbers are float32. Nothing waits for a GPU.
    """

    def __init__(self, like: Tensor, generator: torch.Generator | None) -> None:
        self._like = like
        self._generator = generator
        self._source = like.device if generator is None else generator.device
        # Even `generator=None` selects overloads that cannot be compiled for every size.
        self._seeded: dict[str, Any] = {} if generator is None else {"generator": generator}

    def uniform(self, *shape: int, low: float = 0, high: float = 1) -> Tensor:
        # Made from `like`, so that under `torch.vmap` it has a row for each sample.
        drawn = self._like.new_empty(shape, dtype=torch.float32, device=self._source)
        return self._deliver(drawn.uniform_(low, high, generator=self._generator))

    def normal(self, *shape: int) -> Tensor:
        return self._deliver(torch.randn(shape, dtype=torch.float32, device=self._source, **self._seeded))

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        return self._deliver(torch.randint(low, high, shape, device=self._source, **self._seeded))

    def beta(self, alpha: float, *shape: int) -> Tensor:
        """From Beta(alpha, alpha)."""
        if alpha < _SMALL_ALPHA and self._source.type != "cpu":  # a CPU draws them in float64
            return self._beta_by_logarithms(alpha, *shape)
        concentration = torch.full((*shape, 2), float(alpha), dtype=torch.float32, device=self._source)
        drawn = sample_dirichlet(concentration, self._generator)[..., 0]
        # It stops one step short of 1, which would leave one point of a cloud that is to be replaced.
        return self._deliver(drawn.masked_fill(drawn >= 1 - 2**-24, 1))

    def _beta_by_logarithms(self, alpha: float, *shape: int) -> Tensor:
        # A Gamma(alpha) is a Gamma(alpha + 1) times a uniform to the power of 1 / alpha.
        odds = self.beta(alpha + 1, *shape).logit(1e-7)
        first, second = self.uniform(2, *shape, low=1e-30).log()
        return (odds + (first - second) / alpha).sigmoid()

    def on_host(self, low: float, high: float) -> float:
        """One uniform number, as a Python float."""
        generator = self._generator
        if generator is not None and generator.device.type == "cuda":
            # A CUDA generator's state is a seed and an offset, both kept on the host.
            offset = generator.get_offset()
            generator.set_offset(offset + 4)
            generator = torch.Generator().manual_seed(hash((generator.initial_seed(), offset)))
        drawn = Sampler(torch.empty(0, device="cpu"), generator).uniform(low=low, high=high)
        return min(max(drawn.item(), low), high)

    def _deliver(self, drawn: Tensor) -> Tensor:
        return drawn.to(self._like.device, non_blocking=self._like.is_cuda)
