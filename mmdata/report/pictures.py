"""The pictures of a sample's images and meshes, as data URLs."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmdata.errors import DataError
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import tensors_of
from mmdata.mesh.rendering.marks import distinct_labels
from mmdata.mesh.rendering.overview import View, choose_views, draw_sheet
from mmdata.mesh.rendering.paint import field_range, field_values
from mmdata.mesh.rendering.render import Style
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import APPEARANCE, PLACES, last_word, matches_any, without_place
from mmdata.mesh.tensors.row_fields import find_row_fields, row_fields
from mmdata.report.findings import Picture
from mmdata.reprs import counted

_IMAGE_SIZE = 256
# Three of these are about as wide as a sample's card.
_VIEW_STYLE = Style(192, edges=True, axes=True)
_MAX_FIELDS = 4


def image_picture(name: str, size: str, medium: Any) -> Picture:
    if isinstance(medium, Image.Image):
        image = medium.convert("RGB")
    elif isinstance(medium, torch.Tensor):
        # The processor's normalising is not known here, so the tile's own range is stretched.
        values = medium.float().permute(1, 2, 0)
        pixels = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-6) * 255
        image = Image.fromarray(pixels.to(torch.uint8).contiguous().numpy())
    else:
        return Picture(name, size, None)
    image.thumbnail((_IMAGE_SIZE, _IMAGE_SIZE))
    return Picture(name, size, _data_url(image))


def needs_cuts(mesh: AnyMesh, fields: Sequence[str]) -> bool:
    """Whether the mesh may have an inside. A cloud with fields is often a simulation's cell centres."""
    parts = [part for part in parts_of(mesh) if part.n_points]
    has_fields = any(last_word(name) not in (*APPEARANCE, "normal") for name in fields)
    return len(parts) > 1 or any(part.cells.shape[1] == 4 if part.n_cells else has_fields for part in parts)


def mesh_picture(name: str, size: str, mesh: AnyMesh, fields: Sequence[str], *, with_cuts: bool) -> Picture:
    """Draw a sheet of views in the mesh's own colours, and the same views again for each field."""
    parts = [tensors_of(part) for part in parts_of(mesh) if part.n_points]
    if not parts:
        return Picture(name, size, None)
    try:
        views = choose_views(parts, with_cuts=with_cuts)
        sheet = draw_sheet(views, _VIEW_STYLE)
    except DataError as error:  # A mesh transform may take what the renderer does not.
        return Picture(name, size, None, True, [Picture("", f"not drawn: {error.reason}", None)])
    names = list(dict.fromkeys(_leaf_names(parts, fields)))
    shown = [_field_picture(parts, views, each) for each in names[:_MAX_FIELDS]]
    if left_out := names[_MAX_FIELDS:]:
        shown.append(Picture(", ".join(left_out), "not drawn", None))
    return Picture(name, size, _data_url(sheet), True, shown)


def _leaf_names(parts: Sequence[MeshTensors], fields: Sequence[str]) -> Iterator[str]:
    """Yield the names to colour by. A group stands for its fields, and the first sheet has shown `colors`."""
    full_names = [field.name for part in parts for field in row_fields(part)]
    for name in fields:
        found = [each for each in full_names if matches_any(each, [name])]
        if (place := name.partition(".")[0]) not in PLACES or not found:
            # Sampling turns a cell field into a point field, so the mesh as read may have it in either place.
            short = without_place(name) if place in PLACES else name
            found = [without_place(each) for each in full_names if matches_any(each, [short])]
        yield from (each for each in found or [name] if each not in ("colors", "point_data.colors"))


def _field_picture(parts: Sequence[MeshTensors], views: Sequence[View], name: str) -> Picture:
    try:
        by_part = [field_values(part, name) for part in parts]
    except DataError as error:
        return Picture(name, error.reason, None)
    if not (values := np.concatenate(by_part)).size:
        return Picture(name, "is not on this mesh's points or cells", None)
    finite = values[np.isfinite(values)]
    notes = ["{} to {}".format(*distinct_labels(finite.min(), finite.max()))] if finite.size else []
    fields = (field for part in parts for field in find_row_fields(part, name))
    if any(isinstance(field.value, torch.Tensor) and np.prod(field.components) > 1 for field in fields):
        notes.append("by magnitude")
    if np.isnan(values).any():
        notes.append("NaN is magenta")
    if n_without := sum(not each.size for each in by_part):
        notes.append(f"grey in {counted(n_without, 'part')} without it")
    # The range is the whole mesh's, so the bar shows a peak even if no view does.
    style = replace(_VIEW_STYLE, field=name, value_range=field_range(parts, name), colorbar=True)
    return Picture(name, ", ".join(notes), _data_url(draw_sheet(views, style)))


def _data_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
