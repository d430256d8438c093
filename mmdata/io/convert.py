"""Turn mesh files into saved meshes, which are memory-mapped and need no parsing."""

from dataclasses import dataclass, field
from pathlib import Path

from mmdata.errors import Code, DataError, located
from mmdata.io.mesh_listing import UNSUPPORTED_EXTENSION, files_in, meshes_among
from mmdata.io.meshes.formats import FORMATS, extension_of, recognise
from mmdata.io.meshes.locating.places import find_source
from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.read import is_mesh_path, read_mesh
from mmdata.io.meshes.source import Source, UnsupportedFormatError
from mmdata.io.url_paths import Url, split_member
from mmdata.local_paths import refuse_url
from mmdata.memmap.save import save_memmap
from mmdata.mesh.any_mesh import map_parts
from mmdata.mesh.mesh import Mesh
from mmdata.progress import with_progress

# Logs, tables and other data have these extensions too.
_AMBIGUOUS = ("dat", "e", "x", "q", "case", "inp", "h5", "hdf5", "hdf")
_BYTES_LOOKED_AT = 1 << 16


@dataclass
class Conversion:
    """What became of each file, by its path below the input.

    Attributes:
        passed_over: Files that are hidden or are no meshes.
        unread: Meshes in a form that cannot be read, each with the reason.
    """

    written: list[Path] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    unread: dict[Path, str] = field(default_factory=dict)


def convert(source: str | Path, target: Path, *, reorder: bool, keep_ids: bool) -> Conversion:
    """Save the mesh `source` as the folder `target`, with a BVH.

    If `source` is a folder or an archive of several meshes, each keeps its relative path and its extension,
    so that rows need no change.
    """
    source = str(source)
    refuse_url(member.archive if (member := split_member(source)) else source, "IN")
    refuse_url(target, "OUT")
    if keep_ids and not reorder:
        raise DataError("--keep-ids needs --reorder: without it, points and cells keep their numbers")
    if (files := files_in(source, target)) is None:
        _convert_one(source, target, reorder, keep_ids)
        return Conversion([Path()])
    if target.resolve() == Path(source).resolve() or target.is_file() or is_mesh_path(target):
        raise DataError("is the input, a file or a saved mesh. Give another folder to write to", file=target)
    meshes = meshes_among(files)
    done = Conversion(passed_over=[path for path in files if path not in meshes])
    for path in with_progress(list(meshes), "Converting"):
        try:
            _convert_one(meshes[path], target / path, reorder, keep_ids)
            done.written.append(path)
        except DataError as error:
            extension = extension_of(path.name)
            # Fluent's .msh and PLOT3D's .xyz have extensions that are read, so only the error tells.
            is_unsupported = UNSUPPORTED_EXTENSION.fullmatch(extension) or isinstance(
                error, UnsupportedFormatError
            )
            is_ambiguous = extension in _AMBIGUOUS
            if not (is_unsupported or is_ambiguous):
                raise
            if is_ambiguous and error.code == Code.BAD_MESH_FILE and not _is_recognised(meshes[path]):
                done.passed_over.append(path)
            else:
                reason = error.reason if extension in FORMATS else "mmdata does not read this format"
                done.unread[path] = reason
    if not done.written and not done.unread:
        raise DataError("holds no mesh files", file=source)
    return done


def _convert_one(source: str, target: Path, reorder: bool, keep_ids: bool) -> None:
    def prepared(part: Mesh) -> Mesh:
        part = part.reorder(keep_ids) if reorder else part
        part.bvh()
        return part

    with located(file=source):
        save_memmap(map_parts(read_mesh(source), prepared), target)


def _is_recognised(source: str) -> bool:
    found = find_source(Url(source) if split_member(source) else source, ReadOptions(), None)
    if not isinstance(found, Source):
        return True
    with found.open() as file:
        return recognise(file.read(_BYTES_LOOKED_AT)) is not None
