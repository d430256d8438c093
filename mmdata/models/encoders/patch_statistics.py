"""What a patch's points say of its shape, normals and fields, and where a mesh's fields peak.

These need no backward pass. On ModelNet40 they also learn faster than a network over each patch's points.
Inside, the patches are the last axis, along which torch vectorizes.
"""

import torch
from torch import Tensor

from mmdata.models.encoders.patch_layout import Layout

SHAPE_WIDTH, NORMAL_WIDTH, WIDTH_PER_FIELD, PEAK_WIDTH = 25, 10, 7, 6
# About the radius of the unit ball over that of a patch.
_ZOOM = 8
# A point at half of a field's range then weighs 1/256 of one at its end.
_SHARPNESS = 8
# The points and fields are of about unit size, so a smaller range is only rounding.
_SMALLEST_RANGE = 1e-4


def patch_statistics(
    points: Tensor, normals: Tensor, fields: Tensor, marks: Tensor, layout: Layout
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a row for each patch: its centre, its shape and fields, and its normals."""
    patches = layout.patches.flatten(0, 1)

    def of_members(values: Tensor) -> Tensor:
        return values.T.contiguous().index_select(1, patches.T.flatten()).view(-1, *patches.T.shape)

    offsets = of_members(points)
    centres = offsets[:, 0]
    offsets = offsets - centres[:, None]
    radii = offsets[:, -1].square().sum(0, keepdim=True).sqrt()
    offsets = offsets / radii.clamp(min=1e-6)
    means = offsets.mean(1)
    spread = offsets - means[:, None]
    moments = _second_moments(spread)
    shape = [means, moments, moments[:3].sqrt(), offsets.amin(1), offsets.amax(1)]
    rows = [*shape, radii * _ZOOM, centres, centres.abs()]
    if fields.shape[1]:
        slopes = (of_members(fields)[:, None] * spread).mean(2).flatten(0, 1)
        rows += [slopes, of_members(marks).mean(1), *_extremes(fields, patches[:, 0], layout.nearest)]
    directions = of_members(normals)
    bending = (directions * offsets).sum(0, keepdim=True).mean(1)
    # The second moments also serve a mesh whose triangles face both ways.
    of_normals = torch.cat([directions.mean(1), _second_moments(directions), bending])
    return centres.T.contiguous(), torch.cat(rows).T.contiguous(), of_normals.T.contiguous()


def _second_moments(vectors: Tensor) -> Tensor:
    return torch.cat([vectors.square().mean(1), (vectors * vectors.roll(1, 0)).mean(1)])


def _extremes(fields: Tensor, centres: Tensor, nearest: Tensor) -> list[Tensor]:
    """Reduce over all points, so that a narrow peak between the patches is seen too."""
    index = nearest[:, None].expand_as(fields)
    return [fields[centres].scatter_reduce(0, index, fields, op).T for op in ("amin", "amax", "mean")]


def box_sizes(points: Tensor, sizes: list[int]) -> Tensor:
    """Return the sides of each mesh's bounding box. In the unit ball they run from -2 to 2."""
    return 2 * (_by_mesh(points, sizes, "max") - _by_mesh(points, sizes, "min")) - 2


def peak_places(points: Tensor, fields: Tensor, marks: Tensor, sizes: list[int]) -> Tensor:
    """Return where each field of each mesh is highest and lowest, from -2 to 2 across the mesh's box."""
    if not fields.shape[1]:
        return points.new_zeros(len(sizes), 0)
    levels = _within_range(fields, sizes)
    weights = (torch.cat([1 + levels, 1 - levels], dim=1) / 2) ** _SHARPNESS * (1 - marks).repeat(1, 2)
    sums = _by_mesh(weights[..., None] * _within_range(points, sizes)[:, None], sizes, "sum")
    return (2 * sums / _by_mesh(weights, sizes, "sum").clamp(min=1e-12)[..., None]).flatten(1)


def _within_range(values: Tensor, sizes: list[int]) -> Tensor:
    """Scale each column of each mesh to run from -1 to 1. One that is constant gives 0."""
    lengths = torch.tensor(sizes, device=values.device)
    low, high = (_by_mesh(values, sizes, how).repeat_interleave(lengths, 0) for how in ("min", "max"))
    return torch.where(high - low > _SMALLEST_RANGE, (2 * values - low - high) / (high - low), 0)


def _by_mesh(values: Tensor, sizes: list[int], reduction: str) -> Tensor:
    return torch.segment_reduce(values, reduction, lengths=torch.tensor(sizes, device=values.device))
