"""Keep some of a mesh's points or cells. An engine works out the indices; this carries the fields along."""

import functools

from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh.slicing.engine import Engine
from mmdata.mesh.slicing.selection import Indices, as_selection
from mmdata.mesh.slicing.torch_engine import TorchEngine
from mmdata.mesh.tensors.fields import needs_gradient, share_fields, take_fields, unchecked_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


def slice_points(mesh: MeshTensors, indices: Indices, engine: Engine | None = None) -> MeshTensors:
    if indices is None or indices is ...:
        return slice_cells(mesh, None, engine)
    selection = as_selection(indices, mesh.n_points, "points")
    engine = engine or choose_engine(mesh)
    kept = engine.keep_points(mesh.cells, mesh.n_points, selection, list_cells=bool(mesh.cell_data.items()))
    return MeshTensors(
        engine.take(mesh.points, kept.point_ids),
        kept.cells,
        take_fields(mesh.point_data, kept.point_ids, engine.take),
        _kept_cell_data(mesh, kept.cell_ids, kept.cells, engine),
        share_fields(mesh.global_data),
    )


def slice_cells(mesh: MeshTensors, indices: Indices, engine: Engine | None = None) -> MeshTensors:
    selection = as_selection(indices, mesh.n_cells, "cells")
    engine = engine or choose_engine(mesh)
    cell_ids, cells = engine.keep_cells(
        mesh.cells, mesh.n_points, selection, list_cells=bool(mesh.cell_data.items())
    )
    return MeshTensors(
        mesh.points,
        cells,
        share_fields(mesh.point_data),
        _kept_cell_data(mesh, cell_ids, cells, engine),
        share_fields(mesh.global_data),
    )


def compact(mesh: MeshTensors, engine: Engine | None = None) -> MeshTensors:
    if not mesh.n_cells:
        return mesh
    engine = engine or choose_engine(mesh)
    point_ids, cells = engine.keep_used_points(mesh.cells, mesh.n_points)
    if point_ids.shape[0] == mesh.n_points:
        points, point_data = mesh.points, share_fields(mesh.point_data)
    else:
        points = engine.take(mesh.points, point_ids)
        point_data = take_fields(mesh.point_data, point_ids, engine.take)
    return MeshTensors(
        points, cells, point_data, share_fields(mesh.cell_data), share_fields(mesh.global_data)
    )


def _kept_cell_data(mesh: MeshTensors, cell_ids: Tensor | None, cells: Tensor, engine: Engine) -> TensorDict:
    if cell_ids is None:
        return unchecked_fields({}, (cells.shape[0], *mesh.cell_data.batch_size[1:]))
    return take_fields(mesh.cell_data, cell_ids, engine.take)


def choose_engine(mesh: MeshTensors) -> Engine:
    if mesh.points.is_cpu and not any(map(needs_gradient, (mesh.points, mesh.point_data, mesh.cell_data))):
        return _compiled_engine()
    return TorchEngine()


@functools.cache
def _compiled_engine() -> Engine:
    # numba is slow to import, and many processes never slice.
    from mmdata.mesh.slicing.compiled_engine import CompiledEngine

    return CompiledEngine()
