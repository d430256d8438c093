"""meshio's Gmsh reader. This runs in a child process."""

from string import digits
from typing import Any

import numpy as np
from meshio import gmsh

from mmdata.io.meshes.parsing.meshio_cells import SHAPES, corner_arrays


def count_nodes(file: str) -> list[tuple[int, int]]:
    """List the node count of each element type. A higher-order type's name ends in that number."""
    counts = []
    for kind, name in gmsh.gmsh_to_meshio_type.items():
        shape = name.rstrip(digits)
        counts.append((kind, int(name.removeprefix(shape) or SHAPES[shape].n_corners or 1)))
    return counts


def read_arrays(file: str) -> dict[str, Any]:
    # Unlike meshio.read, this neither prints nor exits.
    mesh = gmsh.read(file)
    return corner_arrays([mesh]) | {
        "labels": {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()},
        "names": {name: numbers.tolist() for name, numbers in mesh.field_data.items()},
    }
