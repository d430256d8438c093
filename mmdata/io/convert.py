"""Turn mesh files into saved meshes, which open without being read."""

from collections.abc import Iterator
from pathlib import Path

from mmdata.errors import DataError, located
from mmdata.io.meshes.read import is_mesh_path, read_mesh
from mmdata.local_paths import refuse_url
from mmdata.mesh.any_mesh import map_parts
from mmdata.mesh.mesh import Mesh
from mmdata.progress import with_progress


def convert(source: Path, target: Path, *, reorder: bool, keep_ids: bool) -> tuple[list[Path], list[Path]]:
    """Save the mesh `source` as the folder `target`, with a BVH. Return what was written and passed over.

    Of a folder of files, each mesh keeps its relative path, extension included, so that rows need no change.
    """
    refuse_url(source, "IN")
    refuse_url(target, "OUT")
    if keep_ids and not reorder:
        raise DataError("--keep-ids needs --reorder: without it, points and cells keep their numbers")
    if not source.is_dir() or is_mesh_path(source):
        _convert_one(source, target, reorder, keep_ids)
        return [target], []
    meshes, others = _list_folder(source, target)
    written = []
    for path in with_progress(meshes, "Converting"):
        written.append(target / path.relative_to(source))
        _convert_one(path, written[-1], reorder, keep_ids)
    return written, others


def _convert_one(source: Path, target: Path, reorder: bool, keep_ids: bool) -> None:
    def prepared(part: Mesh) -> Mesh:
        part = part.reorder(keep_ids) if reorder else part
        part.bvh()
        return part

    with located(file=source):
        map_parts(read_mesh(source), prepared).save(target)


def _list_folder(source: Path, target: Path) -> tuple[list[Path], list[Path]]:
    """List the meshes in and below `source`, and separately everything else."""
    if target.resolve() == source.resolve() or target.is_file() or is_mesh_path(target):
        raise DataError("is the input, a file or a saved mesh. Give another folder to write to", file=target)
    meshes: list[Path] = []
    others: list[Path] = []
    for path in _walk(source, {target.resolve()}):
        (meshes if not _is_hidden(path) and is_mesh_path(path) else others).append(path)
    if not meshes:
        raise DataError("holds no mesh files", file=source)
    return meshes, others


def _walk(folder: Path, avoided: set[Path]) -> Iterator[Path]:
    """Yield a folder's files and meshes. Links are followed, but not in a circle or into the output."""
    avoided = avoided | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or _is_hidden(path) or is_mesh_path(path):
            yield path
        elif path.resolve() not in avoided:
            yield from _walk(path, avoided)


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")
