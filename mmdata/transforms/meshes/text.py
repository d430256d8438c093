"""The mesh transform that replaces a mesh with OBJ text, and the way back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import quote, unquote

import torch
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.rendering.render import visible_surface
from mmdata.transforms.meshes.arguments import as_range, require_integer
from mmdata.transforms.meshes.geometry import Normalize

_KEYWORDS = {1: "p", 2: "l", 3: "f"}
_N_NUMBERS = {"v": 3} | {keyword: n_corners for n_corners, keyword in _KEYWORDS.items()}


@dataclass(frozen=True)
class MeshToText:
    """Write a mesh's shape as OBJ text with small integer coordinates. It comes last in a `mesh_transform`.

    Fields and unused points are left out, and tetrahedra give their outer faces.

    Args:
        bins: Coordinates run from 0 to `bins - 1`.
        bounds: The `[lowest, highest]` coordinate that the grid spans on every axis. By default the grid is
            the smallest cube around each mesh. A point outside them raises DataError.

    >>> print(MeshToText(bins=5)(Mesh([[0, 0, 0], [2, 0, 0], [0, 1, 2]], [[0, 1, 2]])), end="")
    v 0 1 0
    v 4 1 0
    v 0 3 4
    f 1 2 3
    """

    # The tokens depend on what the mesh holds.
    reads_meshes: ClassVar[bool] = True

    bins: int = 64
    bounds: Sequence[float] | None = None

    def __post_init__(self) -> None:
        require_integer(self, "bins", 2)
        if self.bounds is not None:
            object.__setattr__(self, "bounds", as_range(self, "bounds", self.bounds))

    def __call__(self, mesh: AnyMesh) -> str:
        parts = [visible_surface(tensors_of(part)) for part in parts_of(mesh)]
        steps = self._quantized(torch.cat([part.points.detach().double() for part in parts]))
        names = ["interior", *mesh.boundaries] if isinstance(mesh, DomainMesh) else [None]
        lines, start = [], 0
        for name, part in zip(names, parts, strict=True):
            if name is not None:
                lines.append(f"o {quote(name)}\n")
            lines += _lines("v", steps[start : start + part.n_points])
            if part.n_cells:
                lines += _lines(_KEYWORDS[part.cells.shape[1]], part.cells.long() + start + 1)
            start += part.n_points
        return "".join(lines)

    def inverse(self, text: str) -> AnyMesh:
        """Parse `text` back into a mesh, placed within `bounds`, or else as `Normalize` places it.

        A line that this transform could not have written, as a model may produce, is a DataError.
        """
        lowest, highest = self.bounds or (0, self.bins - 1)
        interior, *boundaries = objects = _parse(text, self.bins)
        meshes = [each.mesh(lowest, (highest - lowest) / (self.bins - 1)) for each in objects]
        named = {str(each.name): mesh for each, mesh in zip(boundaries, meshes[1:], strict=True)}
        mesh: AnyMesh = meshes[0] if interior.name is None else DomainMesh(meshes[0], named)
        return mesh if self.bounds else Normalize()(mesh)

    def _quantized(self, points: Tensor) -> Tensor:
        if not points.isfinite().all():
            raise DataError("cannot write a mesh that has NaN or infinite coordinates")
        if not len(points):
            return points.long()
        if self.bounds is None:
            lower, upper = points.aminmax(dim=0)
            shares = (points - (lower + upper) / 2) / (float((upper - lower).max()) or 1) + 0.5
        else:
            shares = (points - self.bounds[0]) / (self.bounds[1] - self.bounds[0])
        steps = (shares * (self.bins - 1)).round()
        if steps.min() < 0 or steps.max() >= self.bins:
            span = f"{float(points.min()):g} to {float(points.max()):g}"
            raise DataError(f"the coordinates run from {span}, which is outside the bounds {self.bounds}")
        return steps.long()


def _lines(keyword: str, table: Tensor) -> Iterator[str]:
    return (f"{keyword} {' '.join(map(str, row))}\n" for row in table.tolist())


@dataclass
class _ObjObject:
    """One part of the text. OBJ numbers points from 1, across all objects."""

    name: str | None
    first_point: int
    points: list[list[int]] = field(default_factory=list)
    cells: list[list[int]] = field(default_factory=list)

    @property
    def next_point(self) -> int:
        return self.first_point + len(self.points)

    def add(self, keyword: str, words: list[str], bins: int) -> None:
        if keyword not in _N_NUMBERS:
            raise DataError("it must start with v, f, l, p or o")
        are_whole = all(word.isdecimal() and len(word) < 19 for word in words)
        if len(words) != _N_NUMBERS[keyword] or not are_whole:
            raise DataError(f"it needs {_N_NUMBERS[keyword]} whole numbers")
        numbers = list(map(int, words))
        if keyword == "v":
            if max(numbers) >= bins:
                raise DataError(f"coordinates run from 0 to {bins - 1}")
            self.points.append(numbers)
            return
        if min(numbers) < self.first_point or max(numbers) >= self.next_point:
            raise DataError("it refers to a point that no earlier line of its object gives")
        if self.cells and len(numbers) != len(self.cells[0]):
            raise DataError("it is another kind of cell than those before it")
        self.cells.append([number - self.first_point for number in numbers])

    def mesh(self, lowest: float, step: float) -> Mesh:
        points = torch.tensor(self.points, dtype=torch.float64).view(-1, 3) * step + lowest
        return Mesh(points.to(torch.get_default_dtype()), self.cells)


def _parse(text: str, bins: int) -> list[_ObjObject]:
    objects = [_ObjObject(None, 1)]
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            if words[0] == "o":
                objects = _with_object(objects, unquote(" ".join(words[1:])))
            else:
                objects[-1].add(words[0], words[1:], bins)
        except DataError as error:
            raise DataError(f"line {number} of the mesh text, {line!r:.60}: {error.reason}") from None
    return objects


def _with_object(objects: list[_ObjObject], name: str) -> list[_ObjObject]:
    """Start a new object. The first is a domain's interior, and the others are its boundaries."""
    last = objects[-1]
    if last.name is None and last.points:
        raise DataError("the points before it belong to no object")
    if any(name == each.name for each in objects[1:]):
        raise DataError("an earlier object has this name")
    return [*([] if last.name is None else objects), _ObjObject(name, last.next_point)]
