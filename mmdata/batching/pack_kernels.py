"""First fit in up to three dimensions at once."""

import numpy as np

from mmdata.mesh.jit import inlined, kernel


@kernel
def first_fit(sizes: np.ndarray, limits: np.ndarray, n_groups: int) -> np.ndarray:
    """Put each row of `sizes` in the first pack with room, and give the row that opened that pack.

    Rows are dealt in turn into groups that are packed separately. No row may exceed `limits`.
    """
    n_rows, n_dimensions = sizes.shape
    most_packs = n_rows // n_groups + 1
    room = np.empty((n_dimensions, most_packs), np.int64)
    opener_of_pack = np.empty(most_packs, np.int64)
    openers = np.empty(n_rows, np.int64)
    for group in range(n_groups):
        n_packs = 0
        for row in range(group, n_rows, n_groups):
            pack = 0
            while pack < n_packs and not _fits(room, pack, sizes, row):
                pack += 1
            if pack == n_packs:
                n_packs += 1
                opener_of_pack[pack] = row
                for dimension in range(n_dimensions):
                    room[dimension, pack] = limits[dimension]
            for dimension in range(n_dimensions):
                room[dimension, pack] -= sizes[row, dimension]
            openers[row] = opener_of_pack[pack]
    return openers


@inlined
def _fits(room: np.ndarray, pack: int, sizes: np.ndarray, row: int) -> bool:
    # One test of all three, whichever exist, is faster than a loop or a branch for each.
    middle, last = sizes.shape[1] // 2, sizes.shape[1] - 1
    return bool(
        (sizes[row, 0] <= room[0, pack])
        & (sizes[row, middle] <= room[middle, pack])
        & (sizes[row, last] <= room[last, pack])
    )
