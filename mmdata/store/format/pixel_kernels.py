"""The inner loop that turns stored tiles back into a processor's output."""

import numpy as np
from numpy.typing import NDArray

from mmdata.mesh.jit import kernel


@kernel
def look_up(pixels: NDArray[np.uint8], table: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Map uint8 pixels through `table`, of shape (3, 256), into `out`. Both have the shape (n, 3, m)."""
    if (
        pixels.shape[2] == 1
    ):  # The channel comes last, and a view for each value would cost more than the value.
        for tile in range(pixels.shape[0]):
            for channel in range(3):
                out[tile, channel, 0] = table[channel, pixels[tile, channel, 0]]
        return
    for tile in range(pixels.shape[0]):
        for channel in range(3):
            source, values, target = pixels[tile, channel], table[channel], out[tile, channel]
            for index in range(len(source)):
                target[index] = values[source[index]]
