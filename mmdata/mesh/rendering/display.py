"""A mesh's `repr`, which reads none of its values, and its picture in a notebook."""

import base64
import html
import io
from collections.abc import Sequence

from tensordict import TensorDict
from torch import Tensor

from mmdata.errors import DataError
from mmdata.mesh.rendering.render import Style, angles_around, render_views
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import PLACES, Field, named_leaves, without_place
from mmdata.reprs import counted, listed, quoted

_CELL_NAMES = {1: ("vertex", "vertices"), 2: ("segment",), 3: ("triangle",), 4: ("tetrahedron", "tetrahedra")}
# Drawing reads every point and cell, and a part of a mesh would pass for the whole.
_MOST_DRAWN = 1_000_000
_PICTURE_SIZE = 256


def describe_mesh(mesh: MeshTensors) -> str:
    """Describe a mesh in one line, such as "4 points in 3D, 2 triangles, point_data={'heat': int64}"."""
    shown = [counted(mesh.n_points, "point") + (f" in {mesh.points.shape[1]}D" if mesh.n_points else "")]
    if mesh.n_cells:
        shown.append(counted(mesh.n_cells, *_CELL_NAMES[mesh.cells.shape[1]]))
    shown += (describe_fields(getattr(mesh, place), place) for place in PLACES)
    if mesh.device.type != "cpu":
        shown.append(f"device='{mesh.device}'")
    return ", ".join(filter(None, shown))


def describe_fields(group: TensorDict, place: str) -> str:
    """List each field with the dtype and shape of one of its rows. Return "" if there are no fields."""
    fields = listed(map(_describe_field, named_leaves(group, place)))
    return fields and f"{place}={{{fields}}}"


def _describe_field(field: Field) -> str:
    name, value = quoted(without_place(field.name)), field.value
    if not isinstance(value, Tensor):
        return f"{name}: object"
    shape = "[nested]" if value.is_nested else list(field.components) or ""
    return f"{name}: {str(value.dtype).removeprefix('torch.')}{shape}"


def notebook_html(parts: Sequence[MeshTensors], caption: str) -> str:
    try:
        picture = f'<img alt="A picture of the mesh" src="data:image/png;base64,{_png_base64(parts)}">'
    except DataError as error:
        picture = f"<p>Not drawn: {html.escape(str(error))}</p>"
    return f'<div>{picture}<pre style="white-space: pre-wrap">{html.escape(caption)}</pre></div>'


def _png_base64(parts: Sequence[MeshTensors]) -> str:
    if sum(part.n_points + part.n_cells for part in parts) > _MOST_DRAWN:
        raise DataError(f"it has over {_MOST_DRAWN:,} points and cells. Show a crop, or use RenderViews")
    if any(part.points.is_meta for part in parts):
        raise DataError("it is on the meta device")
    is_flat = all(part.points.shape[1] < 3 for part in parts if part.n_points)
    (picture,) = render_views(parts, [(0, 0)] if is_flat else angles_around(1), "y", Style(_PICTURE_SIZE))
    picture.save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()
