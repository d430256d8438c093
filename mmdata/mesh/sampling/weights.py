"""Draw the cells of a mesh, or the points of a cloud, by size, evenly or by a field."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mmdata.errors import Code, DataError, suggest
from mmdata.mesh.sampling.sizes import find_cells, size_sums
from mmdata.mesh.tensors.arrays import Array
from mmdata.mesh.tensors.fields import real_values, take_rows
from mmdata.mesh.tensors.mesh_tensors import MeshTensors
from mmdata.mesh.tensors.named_fields import Field, without_place
from mmdata.mesh.tensors.row_fields import as_scalars, find_row_fields, row_fields
from mmdata.mesh.tensors.simplices import checked_chunks, chunks

# Any other `weights` is the name of a field.
BY_SIZE, BY_CELLS = "size", "cells"
NOT_FINITE = "cannot sample a mesh that has NaN or infinite coordinates"


def draw_cells(
    mesh: MeshTensors, n: int, weights: str, rng: np.random.Generator, sums: Tensor | None
) -> Tensor:
    """Draw `n` cell ids, which may repeat. With `sums` from `all_size_sums`, a draw by size reads no cell."""
    if weights == BY_CELLS:
        return torch.from_numpy(rng.integers(mesh.n_cells, size=n)).to(mesh.device)
    if weights == BY_SIZE:
        by_chunk = size_sums(mesh) if sums is None else [each.cpu().numpy() for _, each in chunks(sums)]
        ids, total = _draw_in_chunks(mesh, n, by_chunk, rng)
        if not math.isfinite(total):
            raise DataError(NOT_FINITE)
        return ids
    field = _find_field(mesh, weights)
    by_chunk = (_cell_weights(field, *chunk).cpu().numpy().cumsum() for chunk in checked_chunks(mesh))
    ids, total = _draw_in_chunks(mesh, n, by_chunk, rng)
    _check_total(field, total)
    return ids


def draw_points(cloud: MeshTensors, n: int, weights: str, rng: np.random.Generator, repeat: bool) -> Array:
    """Draw `n` point ids in random order. None repeats until all that have any weight are used.

    A field also weighs the repeats. Without `repeat` there are none, so there may be fewer than `n` ids.
    """
    if not cloud.n_points:
        return np.arange(0)
    if weights in (BY_SIZE, BY_CELLS):
        if n <= cloud.n_points or not repeat:
            return rng.choice(cloud.n_points, min(n, cloud.n_points), replace=False)
        return np.resize(rng.permutation(cloud.n_points), n)
    field = _find_field(cloud, weights)
    magnitudes = as_scalars(field.value).abs().cpu().numpy()
    _check_total(field, float(magnitudes.sum()))
    ids = np.flatnonzero(magnitudes)
    # The largest keys are a weighted draw without replacement (the Gumbel top-k trick).
    keys = np.log(magnitudes[ids]) + rng.gumbel(size=len(ids))
    if n < len(ids):
        ids = ids[np.sort(np.argpartition(-keys, n)[:n])]
    elif repeat:
        ids = np.concatenate(
            [ids, rng.choice(len(magnitudes), n - len(ids), p=magnitudes / magnitudes.sum())]
        )
    return rng.permutation(ids)


def _draw_in_chunks(
    mesh: MeshTensors, n: int, sums: Iterable[Array], rng: np.random.Generator
) -> tuple[Tensor, float]:
    """Draw `n` cell ids by the running `sums` of each chunk's weights. Return the total weight too.

    Each chunk takes over each draw with its share of the weight seen so far. The draws start out uniform,
    which is what remains when no cell has any weight.
    """
    drawn = rng.integers(mesh.n_cells, size=n)
    start, total, searches = 0, 0.0, []
    for cumulative in sums:
        weight = float(cumulative[-1])
        total += weight
        if not math.isfinite(total):
            break
        if weight > 0:
            taken = rng.choice(n, rng.binomial(n, weight / total), replace=False, shuffle=False)
            # The targets lie in (0, weight], where a search from the left never ends on a cell without any.
            targets = (1 - rng.random(taken.size)) * weight
            if isinstance(sums, list):
                searches.append((start, cumulative, taken, targets))
            else:
                drawn[taken] = start + find_cells(cumulative, targets)
        start += len(cumulative)
    # Where all the sums stay at hand, only the last chunk that took a draw is searched for it.
    is_open = np.ones(n, bool)
    for start, cumulative, taken, targets in reversed(searches):
        kept = np.flatnonzero(is_open[taken])
        is_open[taken] = False
        drawn[taken[kept]] = start + find_cells(cumulative, targets[kept])
    return torch.from_numpy(drawn).to(mesh.device), total


def _find_field(mesh: MeshTensors, name: str) -> Field:
    """Return the one point or cell field of this name, with real values."""
    found = find_row_fields(mesh, name)
    if len(found) > 1:
        reason = f"the weights {name!r} could be {found[0].name!r} or {found[1].name!r}: give the full name"
        raise DataError(reason, code=Code.BAD_FIELD)
    if not found:
        choices = dict.fromkeys([BY_SIZE, BY_CELLS, *(without_place(each.name) for each in row_fields(mesh))])
        raise DataError(
            f"the mesh has no point or cell field {name!r} to use as weights. {suggest(name, choices)}",
            code=Code.MISSING_FIELD,
        )
    (field,) = found
    if (values := real_values(field.value)) is None:
        raise DataError(f"the weights {field.name!r} are not numbers", code=Code.BAD_FIELD)
    return Field(field.name, values.detach())


def _cell_weights(field: Field, start: int, cells: Tensor) -> Tensor:
    if field.is_on_cells:
        return as_scalars(field.value[start : start + len(cells)]).abs()
    return torch.stack([as_scalars(take_rows(field.value, corner)).abs() for corner in cells.T]).mean(0)


def _check_total(field: Field, total: float) -> None:
    if not math.isfinite(total):
        raise DataError(
            f"the weights {field.name!r} have NaN or infinite values. Set those to 0 to skip their places",
            code=Code.NON_FINITE_FIELD,
        )
    if total == 0:
        raise DataError(f"the weights {field.name!r} are zero everywhere", code=Code.BAD_FIELD)
