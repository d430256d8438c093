"""Meshes that are folders. mmdata's and PhysicsNeMo's open lazily, and zarr and OpenFOAM are read whole."""

from pathlib import Path
from typing import Any

import numpy as np

from mmdata.errors import DataError, StoreError
from mmdata.io.meshes.arrays.zarr_stores import is_zarr, read_zarr
from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.parsing.geometry import check_points
from mmdata.io.meshes.source import Source
from mmdata.io.meshes.vtk.foam_cases import is_foam_case
from mmdata.io.meshes.vtk.solver_files import read_foam_case
from mmdata.memmap.foreign import ForeignReader
from mmdata.memmap.load import load_memmap
from mmdata.memmap.manifest import is_memmap_folder
from mmdata.memmap.reader import saved_class_name
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.splitting.ragged import check_indices

_PHYSICSNEMO_SUFFIXES = (".pmsh", ".pdmsh", ".zarr")
# Checking a larger mesh would read all of it. Its cells are checked by the operations that use them.
_MAX_CHECKED_ROWS = 100_000


def is_mesh_folder(folder: Path) -> bool:
    name = saved_class_name(folder) or ""
    is_named = name.startswith(("mmdata.", "physicsnemo.")) and name.endswith((".Mesh", ".DomainMesh"))
    return is_named or folder.suffix.lower() in _PHYSICSNEMO_SUFFIXES


def read_folder(folder: Path, options: ReadOptions, losses: list[str]) -> AnyMesh:
    source = Source(b"", folder.name, options, losses)
    if is_foam_case(folder):
        options.check_taken(("time",), "an OpenFOAM case")
        return read_foam_case(folder, source)
    if folder.suffix.lower() == ".zarr" or is_zarr(folder):
        options.check_taken(("index", "key"), "a zarr store")
        with np.errstate(all="ignore"):
            found = read_zarr(folder, source)
        return _from_tree(found) if isinstance(found, dict) else found
    options.check_taken((), "a folder")
    name = saved_class_name(folder) or ""
    if is_memmap_folder(folder) or name.startswith("mmdata."):
        if not isinstance(mesh := load_memmap(folder), Mesh | DomainMesh):
            raise StoreError(f"holds a {type(mesh).__name__}, not a Mesh or a DomainMesh")
        return mesh
    if not is_mesh_folder(folder):
        raise DataError("is a folder that holds no saved mesh; name a mesh file in it")
    try:
        # PhysicsNeMo saves what it has computed from the mesh under this key.
        tree = ForeignReader({"_cache"}, losses.append).read(str(folder))
    except StoreError as error:
        raise DataError(error.reason, file=error.file) from None
    return _from_tree(tree)


def _from_tree(tree: Any) -> AnyMesh:
    return _to_domain(tree) if isinstance(tree, dict) and "interior" in tree else _to_mesh(tree)


def _to_domain(tree: dict[str, Any]) -> DomainMesh:
    if not isinstance(boundaries := tree.get("boundaries") or {}, dict):
        raise DataError("its boundaries are not meshes")
    boundaries = {name: _to_mesh(boundary) for name, boundary in boundaries.items()}
    return DomainMesh(_to_mesh(tree["interior"]), boundaries, tree.get("global_data"))


def _to_mesh(tree: Any) -> Mesh:
    if not isinstance(tree, dict) or "points" not in tree:
        raise DataError("holds a mesh without 'points'")
    cells = tree.get("cells")
    # This shape is how PhysicsNeMo marks a cloud.
    if getattr(cells, "shape", None) == (0, 1):
        cells = None
    mesh = Mesh(tree["points"], cells, *(tree.get(f"{part}_data") for part in ("point", "cell", "global")))
    if max(mesh.n_points, mesh.n_cells) <= _MAX_CHECKED_ROWS:
        check_points(mesh.points.double().numpy())
        check_indices(mesh.cells.numpy(), mesh.n_points)
    return mesh
