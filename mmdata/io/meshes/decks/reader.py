"""Abaqus and Nastran input. Includes are put in place here, and meshio reads in a child process."""

import re
from pathlib import PureWindowsPath

from mmdata.errors import Code, DataError
from mmdata.extras import require_extra
from mmdata.io.compression import MAX_EXPANDED_BYTES
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.isolation import read_isolated
from mmdata.io.meshes.parsing.text import decode
from mmdata.io.meshes.source import Source
from mmdata.limits import Limit
from mmdata.mesh.splitting.cells import Cells, split_cells
from mmdata.mesh.splitting.ragged import Ragged

# *NODE and *ELEMENT keep their line, and take only their data from the file.
_ABAQUS_INCLUDE = re.compile(
    r"(?im)^[ \t]*(?:\*INCLUDE|(?P<before>\*(?:NODE|ELEMENT)[ \t]*(?:,.*)?)),\s*INPUT[ \t]*=[ \t]*"
    r'(?P<name>"[^"\n]*"|[^,\n]*)(?P<after>.*)'
)
_NASTRAN_INCLUDE = re.compile(r"""(?im)^[ \t]*INCLUDE[ \t]*(?P<name>'[^']*'|"[^"]*"|\S+).*""")
_BULK = re.compile(r"(?im)^[ \t]*BEGIN[ \t]+BULK.*")
MAX_INCLUDES = Limit("MMDATA_MAX_INCLUDES", 10_000)
_MAX_DEPTH = 20
# meshio holds each number as a Python object.
_GROWTH = 256


def is_abaqus(data: bytes) -> bool:
    return re.search(r"(?im)^\*(?:HEADING|NODE|PART)[ \t]*(?:,|$)", decode(data[:16384])) is not None


def is_nastran(data: bytes) -> bool:
    marks = r"(?im)^[ \t]*(?:BEGIN[ \t]+BULK|CEND[ \t]*$|GRID\*?[ \t,]+\d)"
    return re.search(marks, decode(data[:65536])) is not None


def read_abaqus(source: Source) -> Geometry:
    require_extra("meshio")
    return _read("abaqus", _Includes(source, _ABAQUS_INCLUDE).expand(decode(source.data)), source)


def read_nastran(source: Source) -> Geometry:
    source.options.check_taken((), "a Nastran file")
    require_extra("meshio")
    # What the solution's settings include is no part of the mesh.
    *settings, bulk = _BULK.split(text := decode(source.data), 1)
    bulk = "BEGIN BULK" + bulk if settings and len(_BULK.findall(text)) == 1 else text
    return _read("nastran", _Includes(source, _NASTRAN_INCLUDE).expand(bulk), source)


def _read(solver: str, text: str, source: Source) -> Geometry:
    arrays = read_isolated(f"mmdata.io.meshes.decks.{solver}:read_arrays", text.encode(), _GROWTH)
    source.warn(*arrays["losses"])
    cells = Cells(arrays["types"], Ragged(arrays["corners"], arrays["sizes"]))
    simplices, parents = split_cells(arrays["points"], cells, source.warn)
    labels = {name: values[parents] for name, values in arrays["labels"].items() if len(parents)}
    return Geometry(arrays["points"], simplices=simplices, face_data=labels, global_data=arrays["names"])


class _Includes:
    def __init__(self, source: Source, pattern: re.Pattern[str]) -> None:
        self._source, self._pattern, self._n_files, self._n_bytes = source, pattern, 0, 0

    def expand(self, text: str, folders: tuple[PureWindowsPath, ...] = (PureWindowsPath(),)) -> str:
        """Replace each include by its file. `folders` are those of the files that led to this text."""

        def replace(found: re.Match[str]) -> str:
            name = "".join(line.strip() for line in found["name"].strip().strip("'\"").split("\n"))
            if len(folders) > _MAX_DEPTH:
                raise DataError(f"the include {name!r} leads back to itself")
            place, data = self._find(name, folders[-1])
            self._n_files, self._n_bytes = self._n_files + 1, self._n_bytes + len(data)
            MAX_INCLUDES.check(self._n_files, "includes")
            MAX_EXPANDED_BYTES.check(self._n_bytes, "bytes in its includes")
            kept = found.groupdict().get("before")
            start = f"{kept}{found['after']}\n" if kept else ""
            return start + self.expand(decode(data), (*folders, place.parent))

        return self._pattern.sub(replace, text)

    def _find(self, name: str, folder: PureWindowsPath) -> tuple[PureWindowsPath, bytes]:
        """Solvers differ on whether a name counts from the file that has it, or from the main file."""
        for place in dict.fromkeys((folder / name, PureWindowsPath(name))):
            if (data := self._source.read_beside(str(place))) is not None:
                return PureWindowsPath(place.name) if place.anchor else place, data
        raise DataError(f"includes the file {name!r}, which is not there", code=Code.MISSING_FILE)
