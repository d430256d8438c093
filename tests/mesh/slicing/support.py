"""Every slicing algorithm by name, and a slow, plain reference to compare them with."""

import math

import numpy as np
import torch

from mmdata import Mesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.slicing import operations
from mmdata.mesh.slicing.compiled_engine import CompiledEngine
from mmdata.mesh.slicing.torch_engine import TorchEngine
from mmdata.mesh.slicing.workers import Workers

EAGER_THREADS = Workers(part_rows=64, rows_per_thread=1, thread_limit=lambda: 3)

ENGINES = {
    "bitset": CompiledEngine(sparse_ratio=math.inf, sieve_ratio=math.inf, marked_points=0, gather_rows=0),
    "sieve-or-marks": CompiledEngine(sparse_ratio=math.inf, sieve_ratio=0, marked_points=math.inf),
    "threads": CompiledEngine(sparse_ratio=math.inf, gather_rows=0, workers=EAGER_THREADS),
    "hash-or-sort": CompiledEngine(sparse_ratio=0, gather_rows=math.inf),
    "torch-table": TorchEngine(sparse_ratio=math.inf),
    "torch-search": TorchEngine(sparse_ratio=0),
}


def slice_points(mesh, indices, engine=None):
    return Mesh._from_tensors(operations.slice_points(tensors_of(mesh), indices, engine))


def slice_cells(mesh, indices, engine=None):
    return Mesh._from_tensors(operations.slice_cells(tensors_of(mesh), indices, engine))


def compact(mesh, engine=None):
    return Mesh._from_tensors(operations.compact(tensors_of(mesh), engine))


def mesh_with_fields(n_points, cells):
    rng = np.random.default_rng(0)
    point_data = {
        "id": np.arange(n_points),
        "flow": {"speed": rng.random(n_points, np.float32), "stress": rng.random((n_points, 2, 2))},
        "colors": rng.integers(256, size=(n_points, 3), dtype=np.uint8),
        "nothing": torch.empty(n_points, 0),
    }
    cell_data = {"id": np.arange(len(cells), dtype=np.int32), "wall": {"wet": rng.random(len(cells)) < 0.5}}
    return Mesh(
        rng.random((n_points, 3), np.float32), cells, point_data, cell_data, {"name": "wing", "mach": 2}
    )


def _rows(fields, ids):
    return fields[torch.tensor(ids, dtype=torch.int64)]


def _int64_cells(rows, mesh):
    return torch.tensor(rows, dtype=torch.int64).reshape(len(rows), mesh.cells.shape[1])


def reference_slice_points(mesh, ids):
    ids = [index % mesh.n_points for index in ids]
    position = {point: place for place, point in enumerate(ids)}
    cells = mesh.cells.tolist()
    kept = [index for index, cell in enumerate(cells) if all(point in position for point in cell)]
    renumbered = _int64_cells([[position[point] for point in cells[index]] for index in kept], mesh)
    point_data, cell_data = _rows(mesh.point_data, ids), _rows(mesh.cell_data, kept)
    return Mesh(_rows(mesh.points, ids), renumbered, point_data, cell_data, mesh.global_data)


def reference_slice_cells(mesh, ids):
    cells = _int64_cells([mesh.cells[index].tolist() for index in ids], mesh)
    return Mesh(mesh.points, cells, mesh.point_data, _rows(mesh.cell_data, ids), mesh.global_data)


def reference_compact(mesh):
    return reference_slice_points(mesh, sorted(set(mesh.cells.flatten().tolist()))) if mesh.n_cells else mesh
