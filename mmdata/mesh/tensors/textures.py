"""Look up the colour of a textured mesh anywhere on its triangles.

A texture is two groups of ordinary fields, so it follows its cells through slicing, saving and the store.

`cell_data["color_texture"]` has, for each triangle:
    image: int32, a row of `images`, or -1 for a triangle without one.
    uv: float32 (3, 2), each corner's place in the image, from its bottom left.
    color: uint8 (3, 3), each corner's RGB. It multiplies the image, or is the colour where there is none.
    vertex_color: uint8 (3, 3), the point field `colors` at each corner, as it was read. Absent if none was.

`global_data["color_texture"]` has:
    pixels: uint8 (n_pixels, 3), the rows of all images, each image from its top.
    images: int64 (n_images, 5), each image's first pixel, width, height, and wrap modes along u and v.
"""

import warnings

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh.tensors.fields import take_rows, unchecked_fields
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.simplices import checked_chunks

TEXTURE = "color_texture"
REPEAT, CLAMP, MIRROR = range(3)


def is_textured(mesh: MeshTensors) -> bool:
    """Whether `texture_colors` applies. Warn of a texture that an edit of the mesh has made unusable."""
    if TEXTURE not in mesh.cell_data or not mesh.n_cells or mesh.cells.shape[1] != 3:
        return False
    colors = mesh.point_data.get("colors")
    if isinstance(colors, Tensor) and (colors.dtype != torch.uint8 or colors.shape[1:] != (3,)):
        cause = "its `colors` are no longer uint8 RGB. Convert or standardize them after sampling"
    elif not _has_colors_as_read(mesh):
        return False
    elif TEXTURE not in mesh.global_data:
        cause = f"its images, global_data[{TEXTURE!r}], were dropped. Keep the mesh's global_data"
    else:
        return True
    warnings.warn(f"a mesh's texture is left out, and its vertex colours are used: {cause}", stacklevel=1)
    return False


def _has_colors_as_read(mesh: MeshTensors) -> bool:
    """Whether `colors` is untouched. A user who replaces or removes it does not want the texture."""
    colors, as_read = mesh.point_data.get("colors"), mesh.cell_data[TEXTURE].get("vertex_color")
    if as_read is None or not isinstance(colors, Tensor):
        return as_read is None and colors is None
    return all(
        torch.equal(colors[cells.long()], as_read[start : start + len(cells)])
        for start, cells in checked_chunks(mesh)
    )


def texture_colors(mesh: MeshTensors, cell_ids: Tensor, weights: Tensor) -> Tensor:
    """Return uint8 RGB of shape (n, 3) at `n` places on a mesh that `is_textured`.

    `weights` has shape (n, 3), and holds each place's barycentric weights for the corners of its cell. Only
    the nearest pixel to each place is read.
    """
    on_cells, shared = mesh.cell_data[TEXTURE], mesh.global_data[TEXTURE]
    colors = _blend(take_rows(on_cells["color"], cell_ids), weights)
    image_ids = take_rows(on_cells["image"], cell_ids)
    mapped = image_ids >= 0
    uv = _blend(take_rows(on_cells["uv"], cell_ids[mapped]), weights[mapped])
    images = take_rows(shared["images"], image_ids[mapped])
    columns, rows = nearest_pixels(uv, images[:, 1:3], images[:, 3:])
    colors[mapped] *= take_rows(shared["pixels"], images[:, 0] + rows * images[:, 1] + columns).double() / 255
    return colors.round().to(torch.uint8)


def nearest_pixels(uv: Tensor, sizes: Tensor, wraps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the column and the row from the top. `sizes` is (width, height), and broadcasts like `wraps`."""
    uv = uv.nan_to_num(0, 0, 0)
    # A coordinate of exactly 1 means the far edge, not the start of the next repeat.
    repeated = torch.where(uv == 1, 1, uv % 1)
    mirrored = 1 - (uv % 2 - 1).abs()
    u, v = torch.where(wraps == CLAMP, uv.clamp(0, 1), torch.where(wraps == MIRROR, mirrored, repeated)).T
    columns, rows = torch.minimum((torch.stack([u, 1 - v], dim=1) * sizes).long(), sizes - 1).T
    return columns, rows


def is_texture_field(full_name: str) -> bool:
    return full_name.startswith((f"cell_data.{TEXTURE}.", f"global_data.{TEXTURE}."))


def without_texture(mesh: MeshTensors) -> MeshTensors:
    """Return the mesh with no texture fields. Its vertex colours stay."""
    return mesh._replace(cell_data=_others(mesh.cell_data), global_data=_others(mesh.global_data))


def _others(fields: TensorDict) -> TensorDict:
    others = {key: value for key, value in fields.items() if key != TEXTURE}
    return unchecked_fields(others, tuple(fields.batch_size))


def _blend(corners: Tensor, weights: Tensor) -> Tensor:
    corners = corners.double()
    # Rounding must not carry a place past its corners, where a repeating image shows its opposite edge.
    return (corners * weights[..., None]).sum(1).clamp(corners.amin(1), corners.amax(1))
