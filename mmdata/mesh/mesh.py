"""The Mesh class."""

from typing import Any, Self

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh import cache
from mmdata.mesh.adjacency import Adjacency
from mmdata.mesh.bvh import BVH
from mmdata.mesh.interop import pyvista_meshes, trimesh_meshes
from mmdata.mesh.rendering.display import describe_mesh, notebook_html
from mmdata.mesh.saveable import Saveable, required_entries
from mmdata.mesh.slicing.operations import compact, slice_cells, slice_points
from mmdata.mesh.slicing.selection import Indices
from mmdata.mesh.spatial.crop import crop
from mmdata.mesh.spatial.reorder import reorder
from mmdata.mesh.tensors.fields import move_fields, unchecked_fields
from mmdata.mesh.tensors.inputs import as_cells, as_fields, as_points
from mmdata.mesh.tensors.mesh_tensors import MeshTensors


class Mesh(Saveable):
    """Points, simplex cells (segments, triangles or tetrahedra), and the fields on them.

    Tensors and arrays are shared, not copied, and keep their dtypes. A mesh without cells is a cloud. Cell
    indices are checked when an operation reads them, so a mesh over a huge file opens at once. In
    `point_data` and `cell_data`, a single string applies to all rows. Jagged tensors go in `global_data`.

    >>> square = Mesh([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2], [0, 2, 3]], {"heat": [5, 6, 7, 8]})
    >>> half = square.slice_points([3, 2, 0])
    >>> half.cells.tolist(), half.point_data["heat"].tolist()
    ([[2, 1, 0]], [8, 7, 5])
    """

    _MEMBERS = MeshTensors._fields
    __slots__ = (*_MEMBERS, "_cache")

    points: Tensor
    cells: Tensor
    point_data: TensorDict
    cell_data: TensorDict
    global_data: TensorDict
    _cache: cache.Cache

    def __init__(
        self,
        points: Any,
        cells: Any = None,
        point_data: Any = None,
        cell_data: Any = None,
        global_data: Any = None,
    ) -> None:
        points = as_points(points)
        cells = as_cells(cells, points.device)
        self._assign(
            points,
            cells,
            as_fields(point_data, (points.shape[0],), points.device, "point_data"),
            as_fields(cell_data, (cells.shape[0],), points.device, "cell_data"),
            as_fields(global_data, (), points.device, "global_data"),
        )
        self._cache = {}

    @classmethod
    def _from_tensors(cls, tensors: MeshTensors) -> Self:
        """Wrap the result of an algorithm, without the checks of the constructor."""
        # Written out, because a loop here is a twentieth of the time of a small slice.
        mesh, assign = cls.__new__(cls), object.__setattr__
        assign(mesh, "points", tensors.points)
        assign(mesh, "cells", tensors.cells)
        assign(mesh, "point_data", tensors.point_data)
        assign(mesh, "cell_data", tensors.cell_data)
        assign(mesh, "global_data", tensors.global_data)
        assign(mesh, "_cache", {})
        return mesh

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._MEMBERS:
            changed = self.replace(**{name: value})
            self._assign(*tensors_of(changed))
            self._cache = changed._cache
        else:
            object.__setattr__(self, name, value)

    @property
    def n_points(self) -> int:
        """The number of points, whether or not a cell uses them."""
        return self.points.shape[0]

    @property
    def n_cells(self) -> int:
        """The number of cells, which is 0 for a cloud."""
        return self.cells.shape[0]

    @property
    def device(self) -> torch.device:
        """The device of the points and cells."""
        return self.points.device

    def replace(self, **parts: Any) -> Self:
        """Return a mesh with other `points`, `cells`, `point_data`, `cell_data` or `global_data`."""
        mesh = type(self)(**self._members() | parts)
        mesh._cache = cache.shared(self._cache, tensors_of(self), tensors_of(mesh))
        return mesh

    def slice_points(self, indices: Indices) -> "Mesh":
        """Keep these points, in this order, and the cells that have all their corners among them.

        `indices` is an int, a forward slice, a list, array or tensor of integers, a bool or uint8 mask, or
        None or `...` for all. Cells refer to the last copy of a point that is selected more than once. A bad
        index raises a DataError that is also an IndexError and a TypeError.
        """
        return self._from_tensors(slice_points(tensors_of(self), indices))

    def slice_cells(self, indices: Indices) -> "Mesh":
        """Keep these cells, in this order, and every point. Follow with `compact` to drop unused points."""
        return self._from_tensors(slice_cells(tensors_of(self), indices))

    def compact(self) -> "Mesh":
        """Drop the points that no cell uses, and keep the order of the rest. A cloud is unchanged."""
        return self._from_tensors(compact(tensors_of(self))) if self.n_cells else self.replace()

    def crop(self, lower: Any, upper: Any) -> "Mesh":
        """Keep the cells that lie wholly in the closed box, and their points. A cloud keeps the points in it.

        If the mesh has a `bvh`, only what lies near the box is read. The box's sides may be infinite.
        """
        bvh = cache.peek(self._cache, tensors := tensors_of(self), cache.BVH_BOXES)
        return self._from_tensors(crop(tensors, lower, upper, None if bvh is None else bvh.candidates))

    def reorder(self, keep_ids: bool = False) -> "Mesh":
        """Sort the cells along a Hilbert curve and number the points by first use, for cheap reads from disk.

        `keep_ids` adds the former numbers as the point field and the cell field "original_id". Unused points
        are kept, and come last.
        """
        return self._from_tensors(reorder(tensors_of(self), keep_ids))

    def point_to_cells(self) -> Adjacency:
        """Return the cells that use each point. The result is cached, and saved with the mesh."""
        return cache.get(self._cache, tensors_of(self), cache.POINT_TO_CELLS)

    def point_to_points(self) -> Adjacency:
        """Return the points that share a cell with each point. The result is cached and saved."""
        return cache.get(self._cache, tensors_of(self), cache.POINT_TO_POINTS)

    def cell_to_cells(self) -> Adjacency:
        """Return the cells that share a facet with each cell. The result is cached and saved."""
        return cache.get(self._cache, tensors_of(self), cache.CELL_TO_CELLS)

    def bvh(self) -> BVH:
        """Return a bounding volume hierarchy of the cells, or of a cloud's points. It is cached and saved."""
        return cache.get(self._cache, tensors_of(self), cache.BVH_BOXES)

    def cache_sizes(self) -> None:
        """Cache the cells' sizes, in 8 bytes a cell. They are saved with the mesh.

        `SamplePoints` then reads only the cells that it draws.
        """
        cache.get(self._cache, tensors_of(self), cache.SIZES)

    def to(self, device: torch.device | str | int) -> Self:
        """Return the mesh with its tensors and cached structures on `device`."""
        device = torch.device(device)
        fields = (move_fields(data, device) for data in (self.point_data, self.cell_data, self.global_data))
        mesh = self._from_tensors(MeshTensors(self.points.to(device), self.cells.to(device), *fields))
        mesh._cache = cache.moved(self._cache, tensors_of(self), tensors_of(mesh))
        return mesh

    def to_trimesh(self) -> Any:
        """Copy the mesh to a `trimesh.Trimesh`, or to a `trimesh.PointCloud` if it has no cells.

        Segments and tetrahedra are refused. A cloud's fields go in `metadata["vertex_attributes"]`.
        """
        return trimesh_meshes.to_trimesh(tensors_of(self))

    @staticmethod
    def from_trimesh(mesh: Any) -> "Mesh":
        """Copy a trimesh `Trimesh`, `PointCloud` or `Scene` to a mesh, with its colours and textures."""
        return Mesh(*trimesh_meshes.from_trimesh(mesh))

    def to_pyvista(self) -> Any:
        """Copy the mesh to a PyVista dataset. Field rows are flattened. This needs the extra `vtk`."""
        return pyvista_meshes.to_pyvista(tensors_of(self))

    @staticmethod
    def from_pyvista(dataset: Any) -> "Mesh":
        """Copy a PyVista dataset to a mesh, splitting its cells into simplices."""
        return Mesh(*pyvista_meshes.from_pyvista(dataset))

    def _to_tree(self) -> TensorDict:
        return unchecked_fields(self._members() | cache.to_entries(self._cache, tensors_of(self)), ())

    @classmethod
    def _from_tree(cls, tree: TensorDict) -> Self:
        mesh = cls(*required_entries(tree, cls._MEMBERS, "mesh"))
        mesh._cache = cache.from_entries(tensors_of(mesh), tree)
        return mesh

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._from_tree, (self._members() | cache.to_entries(self._cache, tensors_of(self)),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe_mesh(tensors_of(self))})"

    def _repr_html_(self) -> str:
        return notebook_html([tensors_of(self)], repr(self))


def tensors_of(mesh: Mesh) -> MeshTensors:
    """Return the mesh as the plain tuple that algorithms take. `Mesh(*tensors)` is the way back."""
    return MeshTensors(mesh.points, mesh.cells, mesh.point_data, mesh.cell_data, mesh.global_data)


def cached_size_sums(mesh: Mesh) -> Tensor | None:
    """Return what `cache_sizes` made, unless the mesh has changed since."""
    sizes = cache.peek(mesh._cache, tensors_of(mesh), cache.SIZES)
    return None if sizes is None else sizes.sums
