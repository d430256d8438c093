"""Bringing inputs in any units to a size that a network learns from."""

import torch
from torch import Tensor, nn

# After so many training batches the statistics stay fixed, so that each input keeps its meaning.
_BATCHES_TO_FIT = 200
# A column that varies by less than this share of its mean holds only float32's rounding.
_SMALLEST_SPREAD = 1e-6


class Standardizer(nn.Module):
    """Subtracts each column's mean and divides by its deviation, both taken from the first training batches.

    Unlike batch normalization, it works on a batch of one row. Outliers are compressed by asinh.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    n_batches: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(width, dtype=torch.float64))
        self.register_buffer("n_batches", torch.zeros((), dtype=torch.int64))

    def forward(self, values: Tensor, missing: Tensor | None = None) -> Tensor:
        """`values` has a row for each observation. Those marked as `missing` give 0."""
        if self.training and self.n_batches < _BATCHES_TO_FIT:
            self._observe(values.detach(), torch.ones_like(values) if missing is None else ~missing)
        deviation = self.variance.sqrt()
        # A column that has been constant so far is measured against its own size.
        is_constant = deviation <= _SMALLEST_SPREAD * self.mean.abs()
        deviation = torch.where(is_constant, self.mean.abs().where(self.mean != 0, 1), deviation)
        standard = 2 * ((values - self.mean.to(values.dtype)) / (2 * deviation.to(values.dtype))).asinh()
        return standard if missing is None else standard.masked_fill(missing, 0)

    def _observe(self, values: Tensor, weights: Tensor) -> None:
        shifted = (values - self.mean) * weights
        count = self.count + weights.sum(0)
        step = shifted.sum(0) / count.clamp(min=1)
        squares = self.variance * self.count + shifted.square().sum(0)
        self.variance.copy_((squares / count.clamp(min=1) - step.square()).clamp(min=0))
        self.mean.add_(step)
        self.count.copy_(count)
        self.n_batches.add_(1)
