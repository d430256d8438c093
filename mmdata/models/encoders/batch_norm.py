"""Batch normalization that also serves a batch of very few meshes."""

import torch
from torch import Tensor, nn

_SMALL_BATCH_MOMENTUM = 0.01


class BatchNorm(nn.BatchNorm1d):
    """A batch of fewer than `min_rows` rows only moves the running statistics, and is normalized by those.

    A small batch's own statistics would erase what sets its meshes apart from others. The arithmetic is in
    float32, even if FSDP rounds the weights.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, min_rows: int) -> None:
        super().__init__(width)
        self._min_rows = min_rows

    def forward(self, input: Tensor) -> Tensor:
        values, uses_batch = input.float(), self.training and len(input) >= self._min_rows
        if self.training and not uses_batch:
            with torch.no_grad():
                self.running_mean.lerp_(values.mean(0), _SMALL_BATCH_MOMENTUM)
                self.running_var.lerp_((values - self.running_mean).square().mean(0), _SMALL_BATCH_MOMENTUM)
        weights = self.weight.float(), self.bias.float()
        normalized = nn.functional.batch_norm(
            values, self.running_mean, self.running_var, *weights, uses_batch
        )
        return normalized.to(input.dtype)
