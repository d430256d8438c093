"""meshio's Gmsh reader. This runs in a child process."""

from string import digits
from typing import Any

import numpy as np
from meshio import gmsh

from mmdata.mesh.splitting import shapes

_SHAPES = {
    "vertex": shapes.VERTEX,
    "line": shapes.SEGMENT,
    "triangle": shapes.TRIANGLE,
    "quad": shapes.QUAD,
    "tetra": shapes.TETRAHEDRON,
    "hexahedron": shapes.HEXAHEDRON,
    "wedge": shapes.WEDGE,
    "pyramid": shapes.PYRAMID,
}


def count_nodes(file: str) -> list[tuple[int, int]]:
    """List the node count of each element type. A higher-order type's name ends in that number."""
    counts = []
    for kind, name in gmsh.gmsh_to_meshio_type.items():
        shape = name.rstrip(digits)
        counts.append((kind, int(name.removeprefix(shape) or _SHAPES[shape].n_corners or 1)))
    return counts


def read_arrays(file: str) -> dict[str, Any]:
    # Unlike meshio.read, this neither prints nor exits.
    mesh = gmsh.read(file)
    types, corners = [], []
    for block in mesh.cells:
        shape = _SHAPES[block.type.rstrip(digits)]
        types.append(np.full(len(block), shapes.VTK_TYPES[shape][0], np.uint8))
        corners.append(block.data[:, : max(shape.n_corners, 1)])
    return {
        "points": mesh.points,
        "types": np.concatenate(types),
        "corners": np.concatenate([table.reshape(-1) for table in corners]),
        "sizes": np.concatenate([np.full(len(table), table.shape[1]) for table in corners]),
        "labels": {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()},
        "names": {name: numbers.tolist() for name, numbers in mesh.field_data.items()},
    }
