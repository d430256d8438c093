"""How a mesh shows itself: as a line that reads none of its values, and in a notebook as a picture."""

import base64
import html
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensordict import TensorDict
from torch import Tensor

from mmdata.errors import DataError
from mmdata.reprs import counted, listed, quoted

if TYPE_CHECKING:
    from mmdata.mesh.domain import AnyMesh, DomainMesh
    from mmdata.mesh.mesh import Mesh

_CELL_NAMES = {1: ("vertex", "vertices"), 2: ("segment",), 3: ("triangle",), 4: ("tetrahedron", "tetrahedra")}
# Drawing reads every point and cell, and a part of a mesh would pass for the whole.
_MOST_DRAWN = 1_000_000
_PICTURE_SIZE = 256
_WHITE = (255, 255, 255)


def mesh_line(mesh: "Mesh") -> str:
    shown = [mesh_size(mesh), *_field_groups(mesh, "point_data", "cell_data", "global_data")]
    if mesh.device.type != "cpu":
        shown.append(f"device='{mesh.device}'")
    return f"{type(mesh).__name__}({', '.join(shown)})"


def domain_line(domain: "DomainMesh") -> str:
    shown = [f"interior={domain.interior!r}"]
    if domain.boundaries:
        shown.append(f"boundaries=[{listed(map(quoted, domain.boundaries))}]")
    return f"{type(domain).__name__}({', '.join([*shown, *_field_groups(domain, 'global_data')])})"


def mesh_size(mesh: "Mesh") -> str:
    """Such as "4 points in 3D, 2 triangles"."""
    points = counted(mesh.n_points, "point") + (f" in {mesh.points.shape[1]}D" if mesh.n_points else "")
    return f"{points}, {counted(mesh.n_cells, *_CELL_NAMES[mesh.cells.shape[1]])}" if mesh.n_cells else points


def notebook_html(mesh: "AnyMesh") -> str:
    try:
        picture = f'<img alt="A picture of the mesh" src="data:image/png;base64,{_picture(mesh)}">'
    except DataError as error:
        picture = f"<p>Not drawn: {html.escape(str(error))}</p>"
    return f'<div>{picture}<pre style="white-space: pre-wrap">{html.escape(repr(mesh))}</pre></div>'


def _picture(mesh: "AnyMesh") -> str:
    # Imported here, since they import the classes that import this module.
    from mmdata.mesh.any_mesh import parts_of
    from mmdata.mesh.render import angles_around, pictures

    parts = parts_of(mesh)
    if sum(part.n_points + part.n_cells for part in parts) > _MOST_DRAWN:
        raise DataError(f"it has over {_MOST_DRAWN:,} points and cells. Show a crop, or use RenderViews")
    if any(part.points.is_meta for part in parts):
        raise DataError("it is on the meta device")
    is_flat = all(part.points.shape[1] < 3 for part in parts if part.n_points)
    (picture,) = pictures(mesh, [(0, 0)] if is_flat else angles_around(1), "y", _PICTURE_SIZE, _WHITE)
    picture.save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


def _field_groups(mesh: "AnyMesh", *places: str) -> list[str]:
    groups = {place: getattr(mesh, place) for place in places}
    shown = {place: listed(_fields(group, "", group.batch_dims)) for place, group in groups.items()}
    return [f"{place}={{{fields}}}" for place, fields in shown.items() if fields]


def _fields(group: TensorDict, prefix: str, n_row_axes: int) -> Iterator[str]:
    """Each field's name, with the dtype and shape of its value at one point or cell."""
    for key, value in group.items():
        if isinstance(value, TensorDict):
            yield from _fields(value, f"{prefix}{key}.", n_row_axes)
        elif isinstance(value, Tensor):
            shape = "[nested]" if value.is_nested else list(value.shape[n_row_axes:]) or ""
            yield f"{quoted(prefix + key)}: {str(value.dtype).removeprefix('torch.')}{shape}"
        else:
            yield f"{quoted(prefix + key)}: object"
