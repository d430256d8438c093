"""Turn mesh files into saved meshes, which open without being read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mmdata.errors import Code, DataError, located
from mmdata.io.archives import is_archive_name, member_key
from mmdata.io.members import open_archive
from mmdata.io.meshes.formats import FORMATS, extension_of, recognise
from mmdata.io.meshes.locating.places import find_source
from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.read import is_mesh_path, read_mesh
from mmdata.io.meshes.source import Source, UnsupportedFormatError
from mmdata.io.url_paths import MemberName, Url, split_member
from mmdata.local_paths import refuse_url
from mmdata.memmap.save import save_memmap
from mmdata.mesh.any_mesh import map_parts
from mmdata.mesh.mesh import Mesh
from mmdata.progress import with_progress

# The extensions of meshes and CAD models that have no reader. Their exports often lie beside them.
_UNREAD = re.compile(
    r"fbx|usd[acz]?|cas|msh\.h5|p[23]d|plot3d|plt|szplt|3ds|3dm|blend|max|c4d|m[ab]|abc|lwo|skp|x3d|wrl|vrml|amf"
    r"|drc|dxf|dwg|ifc|brep|sat|x_[tb]|jt|sld(prt|asm)|cat(part|product)|prt|ipt|f3d|fcstd|pt[sx]|splat|spz"
    r"|binvox|vox|su2|unv|med|mesh|ugrid|cdb|odb|op2"
)
# Logs, tables and other data have these extensions too.
_SHARED = ("dat", "e", "x", "q", "case", "inp", "h5", "hdf5", "hdf")
# Beside such a file, these hold its arrays.
_COMPANION_OF = {"h5": ("xdmf", "xmf"), "mesh": ("case", "encas")}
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

    Of a folder or an archive of several, each mesh keeps its relative path, extension included, so that rows
    need no change.
    """
    source = str(source)
    refuse_url(member.archive if (member := split_member(source)) else source, "IN")
    refuse_url(target, "OUT")
    if keep_ids and not reorder:
        raise DataError("--keep-ids needs --reorder: without it, points and cells keep their numbers")
    if (files := _files_in(source, target)) is None:
        _convert_one(source, target, reorder, keep_ids)
        return Conversion([Path()])
    if target.resolve() == Path(source).resolve() or target.is_file() or is_mesh_path(target):
        raise DataError("is the input, a file or a saved mesh. Give another folder to write to", file=target)
    meshes = _meshes_among(files)
    done = Conversion(passed_over=[path for path in files if path not in meshes])
    for path in with_progress(list(meshes), "Converting"):
        try:
            _convert_one(meshes[path], target / path, reorder, keep_ids)
            done.written.append(path)
        except DataError as error:
            extension = extension_of(path.name)
            # Fluent's .msh and PLOT3D's .xyz are told from formats that are read only by their content.
            is_unsupported = _UNREAD.fullmatch(extension) or isinstance(error, UnsupportedFormatError)
            if extension not in _SHARED and not is_unsupported:
                raise
            if extension in _SHARED and error.code == Code.BAD_MESH_FILE and not _is_recognised(meshes[path]):
                done.passed_over.append(path)
            else:
                done.unread[path] = (
                    error.reason if extension in FORMATS else "mmdata does not read this format"
                )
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


def _files_in(source: str, target: Path) -> dict[Path, str] | None:
    """Return what a folder or an archive holds, by relative path, or None if `source` is one mesh."""
    folder = Path(source)
    if split_member(source) or (is_archive_name(source) and folder.is_file()):
        return _members_of(source)
    if not folder.is_dir() or is_mesh_path(folder):
        return None
    files = {}
    for path in _walk(folder, {target.resolve()}):
        relative = path.relative_to(folder)
        members = _members_of(str(path)) if _is_archive(path) else None
        if members is None:
            files[relative] = str(path)
        else:
            files |= {relative / inner: name for inner, name in members.items()}
    return files


def _members_of(source: str) -> dict[Path, str] | None:
    member = split_member(source) or MemberName(
        "zip" if source.lower().endswith(".zip") else "tar", "", source
    )
    if split_member(source) and not Path(member.archive).exists():
        return None  # Options may follow the name.
    with located(file=source):
        archive = open_archive(Path(member.archive))
        names = [] if archive.is_file(member.name) else archive.files_below(member.name)
    inside = Path(member_key(member.name))
    files = {Path(name).relative_to(inside): str(member._replace(name=name)) for name in names}
    return files if len(_meshes_among(files)) > 1 else None


def _meshes_among(files: dict[Path, str]) -> dict[Path, str]:
    present = {(path.parent, extension_of(path.name)) for path in files}

    def may_be_mesh(path: Path, source: str) -> bool:
        extension = extension_of(path.name)
        is_companion = any((path.parent, owner) in present for owner in _COMPANION_OF.get(extension, ()))
        if is_companion or any(part.startswith(".") for part in path.parts):
            return False
        if _is_archive(Path(source)):
            with located(file=source):
                return any(_is_mesh_name(name) for name in open_archive(Path(source)).files_below(""))
        return _is_mesh_name(path.name) or is_mesh_path(source)

    return {path: source for path, source in files.items() if may_be_mesh(path, source)}


def _is_mesh_name(name: str) -> bool:
    return (extension := extension_of(name)) in FORMATS or _UNREAD.fullmatch(extension) is not None


def _is_recognised(source: str) -> bool:
    found = find_source(Url(source) if split_member(source) else source, ReadOptions(), None)
    if not isinstance(found, Source):
        return True
    with found.open() as file:
        return recognise(file.read(_BYTES_LOOKED_AT)) is not None


def _walk(folder: Path, avoided: set[Path]) -> Iterator[Path]:
    """Yield a folder's files and meshes. Links are followed, but not in a circle or into the output."""
    avoided = avoided | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if not path.is_dir() or _is_hidden(path) or is_mesh_path(path):
            yield path
        elif path.resolve() not in avoided:
            yield from _walk(path, avoided)


def _is_archive(path: Path) -> bool:
    return is_archive_name(path.name) and not _is_hidden(path) and path.is_file()


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")
