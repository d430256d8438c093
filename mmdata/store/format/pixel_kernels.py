"""The inner loops that turn stored tiles back into a processor's output."""

import numpy as np
from numpy.typing import NDArray

from mmdata.mesh.jit import kernel


@kernel
def look_up(pixels: NDArray[np.uint8], table: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Map uint8 pixels through `table`, of shape (3, 256), into `out`. Both have the shape (n, 3, m)."""
    # The channel comes last, and a view for each value would cost more than the value.
    if pixels.shape[2] == 1:
        for tile in range(pixels.shape[0]):
            for channel in range(3):
                out[tile, channel, 0] = table[channel, pixels[tile, channel, 0]]
        return
    for tile in range(pixels.shape[0]):
        for channel in range(3):
            source, values, target = pixels[tile, channel], table[channel], out[tile, channel]
            for index in range(len(source)):
                target[index] = values[source[index]]


@kernel
def standardize(
    pixels: NDArray[np.uint8], mean_and_std: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    """Like `look_up`, from an array of shape (3, 2). Unlike a lookup, it runs on vector instructions."""
    for tile in range(pixels.shape[0]):
        for channel in range(3):
            mean, std = mean_and_std[channel, 0], mean_and_std[channel, 1]
            for index in range(pixels.shape[2]):
                out[tile, channel, index] = np.divide(np.float32(pixels[tile, channel, index]) - mean, std)
