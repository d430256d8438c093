"""meshio's cells as plain arrays of their corners."""

from string import digits
from typing import Any

import numpy as np

from mmdata.mesh.splitting import shapes

# A higher-order type's name ends in its number of nodes.
SHAPES = {
    "vertex": shapes.VERTEX,
    "line": shapes.SEGMENT,
    "triangle": shapes.TRIANGLE,
    "quad": shapes.QUAD,
    "tetra": shapes.TETRAHEDRON,
    "hexahedron": shapes.HEXAHEDRON,
    "wedge": shapes.WEDGE,
    "pyramid": shapes.PYRAMID,
}


def corner_arrays(meshes: list[Any]) -> dict[str, Any]:
    """Join meshio's meshes into their points, and the VTK type, corners and size of each cell."""
    types, corners, offset = [np.empty(0, np.uint8)], [np.empty((0, 1), np.int64)], 0
    for mesh in meshes:
        for block in mesh.cells:
            shape = SHAPES[block.type.rstrip(digits)]
            types.append(np.full(len(block), shapes.VTK_TYPES[shape][0], np.uint8))
            corners.append(block.data[:, : max(shape.n_corners, 1)].astype(np.int64) + offset)
        offset += len(mesh.points)
    return {
        "points": np.concatenate([mesh.points for mesh in meshes]),
        "types": np.concatenate(types),
        "corners": np.concatenate([table.reshape(-1) for table in corners]),
        "sizes": np.concatenate([np.full(len(table), table.shape[1]) for table in corners]),
    }
