"""Columns whose values go into the `global_data` of a row's meshes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from mmdata.errors import Code, DataError, located, suggest
from mmdata.io.rows.cell_numbers import number_of
from mmdata.io.rows.row import find_column, required_cell

GlobalColumns: TypeAlias = Sequence[str] | Mapping[str, str] | None


class MeshGlobals:
    """Reads a list of columns, or a dict of each value's name and its column."""

    def __init__(self, columns: GlobalColumns) -> None:
        pairs: list[tuple[object, object]] = [(None, None)]
        if isinstance(columns, Mapping):
            pairs = list(columns.items())
        elif isinstance(columns, Sequence | None) and not isinstance(columns, str):
            pairs = [(name, name) for name in columns or ()]
        if not all(isinstance(each, str) and each.strip() for pair in pairs for each in pair):
            raise DataError(
                "mesh_globals must be a list of columns such as ['mach'], or a dict of names and columns, "
                f"not {columns!r:.80}"
            )
        self.columns = {str(name): str(column) for name, column in pairs}

    def check(self, columns: Collection[str]) -> None:
        for column in self.columns.values():
            if not find_column(column, columns):
                reason = f"mesh_globals names no such column. {suggest(column, columns)}"
                raise DataError(reason, column=column, code=Code.MISSING_COLUMN)

    def __call__(self, row: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        values = {}
        for name, column in self.columns.items():
            with located(column=column):
                values[name] = _as_tensor(required_cell(row, column))
        return values


def _as_tensor(cell: object) -> torch.Tensor:
    """Always float32, so that the "1" and the "0.5" of one column give the same dtype."""
    if isinstance(cell, np.ndarray | torch.Tensor):
        cell = cell.tolist()
    if isinstance(cell, str) and (text := cell.strip()).startswith("[") and text.endswith("]"):
        cell = text[1:-1].split(",")
    if isinstance(cell, list | tuple) and not cell:
        raise DataError("the cell is an empty list", code=Code.EMPTY_CELL)
    numbers = [float(number_of(item)) for item in (cell if isinstance(cell, list | tuple) else [cell])]
    value = torch.tensor(numbers if isinstance(cell, list | tuple) else numbers[0], dtype=torch.float32)
    if not value.isfinite().all():
        raise DataError(f"the cell's value is too large for float32: {cell!r:.80}")
    return value
