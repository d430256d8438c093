"""The inner loop that turns stored tiles back into a processor's output."""

import numpy as np
from numpy.typing import NDArray

from mmdata.mesh.jit import kernel


@kernel
def look_up(levels: NDArray[np.uint8], table: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """`levels` and `out` have the shape (n, 3, m), and `table` (3, 256)."""
    for tile in range(levels.shape[0]):
        for channel in range(3):
            source, values, target = levels[tile, channel], table[channel], out[tile, channel]
            for index in range(len(source)):
                target[index] = values[source[index]]
