"""meshio's Gmsh reader. This runs in a child process."""

from typing import Any

import numpy as np

from mmdata.errors import DataError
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


def read_arrays(file: str) -> dict[str, Any]:
    from meshio import gmsh

    # Unlike meshio.read, this neither prints nor exits.
    mesh = gmsh.read(file)
    if not mesh.cells:
        raise DataError("holds no elements")
    types, corners = [], []
    for block in mesh.cells:
        shape = _SHAPES[block.type.rstrip("0123456789")]
        types.append(np.full(len(block), shapes.VTK_TYPES[shape][0], np.uint8))
        corners.append(block.data[:, : max(shape.n_corners, 1)])
    return {
        "points": mesh.points,
        "types": np.concatenate(types),
        "corners": np.concatenate([table.reshape(-1) for table in corners]),
        "sizes": np.concatenate([np.full(len(table), table.shape[1]) for table in corners]),
        "n_nodes": [[gmsh.meshio_to_gmsh_type[block.type], block.data.shape[1]] for block in mesh.cells],
        "labels": {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()},
        "names": {name: numbers.tolist() for name, numbers in mesh.field_data.items()},
    }
