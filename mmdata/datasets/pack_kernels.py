"""First fit in several dimensions at once."""

import numpy as np

from mmdata.mesh.jit import kernel

# With caps, a branch can promise room that none of its packs has in every dimension. This bounds the search.
_MAX_VISITS = 256


@kernel
def first_fit(sizes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The pack of each row of `sizes`: the first with room for it. No row may exceed `limits`."""
    n_samples, n_dimensions = sizes.shape
    n_leaves = 1
    while n_leaves < n_samples:
        n_leaves *= 2
    # A binary tree whose leaves are packs. A node holds the most room that a pack below it has.
    room = np.empty((2 * n_leaves, n_dimensions), np.int64)
    for node in range(2 * n_leaves):
        for dimension in range(n_dimensions):
            room[node, dimension] = limits[dimension]
    packs = np.empty(n_samples, np.int64)
    n_packs = 0
    for sample in range(n_samples):
        node = _find_leaf(room, sizes, sample, n_leaves)
        if node == 0:
            newest = n_leaves + n_packs - 1
            node = newest if _fits(room, newest, sizes, sample) else newest + 1
        packs[sample] = node - n_leaves
        n_packs = max(n_packs, packs[sample] + 1)
        for dimension in range(n_dimensions):
            room[node, dimension] -= sizes[sample, dimension]
        while node > 1:
            node //= 2
            for dimension in range(n_dimensions):
                room[node, dimension] = max(room[2 * node, dimension], room[2 * node + 1, dimension])
    return packs


@kernel
def _find_leaf(room: np.ndarray, sizes: np.ndarray, sample: int, n_leaves: int) -> int:
    """The leftmost leaf with room for the sample, or 0 if the search gave up."""
    node = 1
    for _ in range(_MAX_VISITS):
        if not _fits(room, node, sizes, sample):
            while node % 2:
                node //= 2
            node += 1
        elif node < n_leaves:
            node *= 2
        else:
            return node
    return 0


@kernel
def _fits(room: np.ndarray, node: int, sizes: np.ndarray, sample: int) -> bool:
    fits = True
    for dimension in range(sizes.shape[1]):
        fits &= sizes[sample, dimension] <= room[node, dimension]
    return fits
