"""Draw the ids of points or cells, without reading the mesh."""

import numpy as np

from mmdata.mesh.tensors.arrays import Array


def draw_block(n_rows: int, n: int, rng: np.random.Generator) -> slice | Array:
    """The block wraps around, so that every row is as likely as any other."""
    start = int(rng.integers(n_rows))
    return slice(start, start + n) if start + n <= n_rows else np.arange(start, start + n) % n_rows


def draw_rows(n_rows: int, n: int, rng: np.random.Generator) -> Array:
    """`n` rows in random order. None repeats until all are used."""
    if n <= n_rows:
        return rng.choice(n_rows, n, replace=False)
    return np.resize(rng.permutation(n_rows), n if n_rows else 0)
