"""Meshes for the tests of reordering, cropping and cached structures."""

import numpy as np
import torch

from mmdata import Mesh
from tests.mesh.slicing.support import mesh_with_fields

STRUCTURES = ["point_to_cells", "point_to_points", "cell_to_cells", "bvh"]


def sheet(side):
    """A flat grid of triangles on whole coordinates, with fields, numbered at random."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(side * side).reshape(side, side)
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, :-1], ids[1:, 1:]
    cells = rng.permutation(np.stack([a, b, c, b, d, c], axis=2).reshape(-1, 3))
    points = np.zeros((side * side, 3), np.float32)
    points[ids, :2] = np.stack(np.indices(ids.shape), axis=2)
    return mesh_with_fields(side * side, cells).replace(points=points)


def with_structures(mesh):
    for name in STRUCTURES:
        getattr(mesh, name)()
    return mesh


def bare_copy(mesh):
    return Mesh(mesh.points.clone(), mesh.cells.clone(), mesh.point_data, mesh.cell_data, mesh.global_data)


EMPTY = {
    "no points": lambda: mesh_with_fields(0, torch.empty((0, 4), dtype=torch.int32)),
    "no cells": lambda: mesh_with_fields(3, torch.empty((0, 3), dtype=torch.int64)),
}
