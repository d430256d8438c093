"""Listing the files of a folder or an archive, and choosing those that may be meshes."""

import re
from collections.abc import Iterator
from pathlib import Path

from mmdata.errors import located
from mmdata.io.archives import archive_protocol, is_archive_name, member_key
from mmdata.io.members import open_archive
from mmdata.io.meshes.formats import FORMATS, extension_of
from mmdata.io.meshes.read import is_mesh_path
from mmdata.io.url_paths import MemberName, split_member

# The extensions of meshes and CAD models that have no reader. Their exports often lie beside them.
UNSUPPORTED_EXTENSION = re.compile(
    r"fbx|usd[acz]?|cas|msh\.h5|p[23]d|plot3d|plt|szplt|3ds|3dm|blend|max|c4d|m[ab]|abc|lwo|skp|x3d|wrl|vrml|amf"
    r"|drc|dxf|dwg|ifc|brep|sat|x_[tb]|jt|sld(prt|asm)|cat(part|product)|prt|ipt|f3d|fcstd|pt[sx]|splat|spz"
    r"|binvox|vox|su2|unv|med|mesh|ugrid|cdb|odb|op2"
)
# A file with the first extension is no mesh if it lies beside one of the others. It holds that one's arrays.
_COMPANION_OF = {"h5": ("xdmf", "xmf"), "mesh": ("case", "encas")}


def files_in(source: str, skipped: Path) -> dict[Path, str] | None:
    """Return what a folder or an archive holds, by relative path, or None if `source` is one mesh.

    The folder `skipped` is not entered.
    """
    folder = Path(source)
    if split_member(source) or (is_archive_name(source) and folder.is_file()):
        return _members_of(source)
    if not folder.is_dir() or is_mesh_path(folder):
        return None
    files = {}
    for path in _walk(folder, {skipped.resolve()}):
        relative = path.relative_to(folder)
        members = _members_of(str(path)) if _is_archive(path) else None
        if members is None:
            files[relative] = str(path)
        else:
            files |= {relative / inner: name for inner, name in members.items()}
    return files


def _members_of(source: str) -> dict[Path, str] | None:
    """Return the members of an archive or of a folder in one, or None unless several may be meshes."""
    member = split_member(source) or MemberName(archive_protocol(source), "", source)
    if split_member(source) and not Path(member.archive).exists():
        return None  # Options may follow the name.
    with located(file=source):
        archive = open_archive(Path(member.archive))
        names = [] if archive.is_file(member.name) else archive.files_below(member.name)
    inside = Path(member_key(member.name))
    files = {Path(name).relative_to(inside): str(member._replace(name=name)) for name in names}
    return files if len(meshes_among(files)) > 1 else None


def meshes_among(files: dict[Path, str]) -> dict[Path, str]:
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
    extension = extension_of(name)
    return extension in FORMATS or UNSUPPORTED_EXTENSION.fullmatch(extension) is not None


def _walk(folder: Path, avoided: set[Path]) -> Iterator[Path]:
    """Yield a folder's files and meshes. Links are followed, but not in a circle or into `avoided`."""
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
