"""The Shapley filter."""

from typing import Literal

import torch
from torch import Tensor, nn

from desenat_aug import _checks
from desenat_aug._checks import Range
from desenat_aug.functional import MODES, Mode, kept_count, shapley_filter
from desenat_aug.perturb import SpatialPerturb
from desenat_aug.sampling import Sampler
from desenat_kernels.backend import Backend, check_backend
from desenat_kernels.checks import check_choice, check_number, check_points
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.internals import mark_dynamic, uncompiled


class ShapleyFilter(nn.Module):
    """Drop each cloud's highest-scoring points.

    One ratio r is drawn for the batch, and M = max(1, ⌊rN⌋) points stay, in their order. Of equal scores the
    lower index stays, and NaN counts as the highest. In eval mode the input is returned.

    ⌊rN⌋ forgives rounding: `keep=0.29` keeps 29 of 100 points.

    Args:
        keep: the range of r, or one number that fixes it.
        drop: `"highest"`, `"lowest"`, or `"random"`, which needs no scores.
        mode: `"shrink"` returns M points. `"repeat"` returns N, the survivors in a cycle: one shape, for
            `fullgraph=True`, CUDA graphs and models that need N points.
        temperature: Gumbel noise added to each cloud's standardised scores, so that what is dropped varies.
        channels_first: take and return `(B, 3+F, N)`.
        backend: `"auto"`, `"torch"` or `"triton"`.

    Shape:
        `(B, N, 3+F)` points and `(B, N)` scores to `(B, M, 3+F)`. Gradients reach the points. `lengths`,
        `(B,)`, gives the real points of padded clouds: each keeps r of its own, and repeats fill its row.
        `return_indices=True` also returns the `(B, M)` places that the output came from.

    >>> points = torch.arange(12.0).view(1, 4, 3)
    >>> ShapleyFilter(keep=0.5)(points, torch.tensor([[0.1, 0.9, 0.8, 0.2]]))
    tensor([[[ 0.,  1.,  2.],
             [ 9., 10., 11.]]])
    """

    def __init__(
        self,
        keep: float | Range = (0.5, 1.0),
        *,
        drop: Literal["highest", "lowest", "random"] = "highest",
        mode: Mode = "shrink",
        temperature: float = 0.0,
        channels_first: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        check_choice("drop", drop, ("highest", "lowest", "random"))
        check_choice("mode", mode, MODES)
        check_number("temperature", temperature, 0)
        check_backend(backend)
        self.keep = _checks.check_range("keep", keep, 1, above_zero=True)
        self.drop = drop
        self.mode = mode
        self.temperature = float(temperature)
        self.channels_first = channels_first
        self.backend = backend

    def forward(
        self,
        points: Tensor,
        scores: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        return_indices: bool = False,
        generator: torch.Generator | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if self.training:
            points, indices = self._filter(points, scores, lengths, None, generator)
            return (points, indices) if return_indices else points
        batch, total, _ = check_points(points, channels_first=self.channels_first).shape
        return (
            (points, torch.arange(total, device=points.device).repeat(batch, 1)) if return_indices else points
        )

    def _filter(
        self,
        points: Tensor,
        scores: Tensor | None,
        lengths: Tensor | None,
        perturb: SpatialPerturb | None,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """Draw and apply; with `perturb`, that too, in the same launch."""
        (low, high), mode = self.keep, self.mode
        if mode == "shrink" and low < high and torch.compiler.is_compiling():
            return self._filter_uncompiled(points, scores, lengths, perturb, generator)
        clouds = check_points(points, channels_first=self.channels_first)
        batch, total, _ = clouds.shape
        if not 0 < low <= high <= 1:  # changed since `__init__`
            _checks.check_range("keep", self.keep, 1, above_zero=True)
        sampler = Sampler(points, generator)
        if self.drop == "random":
            scores = sampler.uniform(batch, total)
        elif scores is None:
            raise ValueError(
                f'drop={self.drop!r} needs scores, one for each point; only drop="random" does not'
            )
        elif self.temperature != 0:
            _checks.check_scores(scores, (batch, total), clouds.device)
            scores = self._temper(scores, clouds, lengths, sampler)
        keep: float | Tensor
        if mode == "shrink":
            keep = low if low == high else sampler.on_host(low, high)
            size = kept_count(keep, total)
        else:
            keep = low if low == high else sampler.uniform(low=low, high=high)
            size = total
        matrix, noise = (None, None) if perturb is None else perturb._draw(batch, size, sampler)
        return shapley_filter(
            points,
            scores,
            keep,
            drop="lowest" if self.drop == "lowest" else "highest",
            mode=mode,
            lengths=lengths,
            matrix=matrix,
            noise=noise,
            channels_first=self.channels_first,
            backend=self.backend,
        )

    @uncompiled
    def _filter_uncompiled(
        self, *inputs: Tensor | SpatialPerturb | torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """A drawn size cannot be traced. What follows is compiled once, for every size."""
        kept, indices = self._filter(*inputs)  # type: ignore[arg-type]
        mark_dynamic(kept, 2 if self.channels_first else 1)
        mark_dynamic(indices, 1)
        return kept, indices

    def _temper(self, scores: Tensor, clouds: Tensor, lengths: Tensor | None, sampler: Sampler) -> Tensor:
        shape = clouds.shape[0], clouds.shape[1]
        scores = scores.detach().to(exact_dtype(scores))
        counted = scores.isfinite()
        if lengths is not None:
            real = _checks.check_lengths(lengths, clouds).unsqueeze(1)
            counted = counted & (torch.arange(shape[1], device=clouds.device) < real)
        known = scores.masked_fill(~counted, torch.nan)
        mean = known.nanmean(1, keepdim=True).nan_to_num()
        spread = (known - mean).square().nanmean(1, keepdim=True).sqrt()
        # Equal scores have a spread of mere rounding error.
        spread = spread.where(spread > 1e-6 * mean.abs(), torch.finfo(spread.dtype).max)
        gumbel = -(-sampler.uniform(*shape, low=1e-20).log()).log()
        return (scores - mean) / spread + self.temperature * gumbel

    def extra_repr(self) -> str:
        return f"keep={self.keep}, drop={self.drop!r}, mode={self.mode!r}, temperature={self.temperature}"
