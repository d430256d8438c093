"""The compiled search for the faces that belong to one tetrahedron only. Cells are in range by now.

Twin faces have the same lowest point. So the cells are listed by point, and each point's few faces are paired
in a hash table that stays in the cache. Face `4 * cell + corner` lies opposite that corner.
"""

from mmdata.mesh.jit import inlined, kernel
from mmdata.mesh.tensors.arrays import Array


@inlined
def _ascending(cells: Array, cell: int) -> tuple[int, int, int, int]:
    a, b, c, d = cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3]
    a, b, c, d = min(a, b), max(a, b), min(c, d), max(c, d)
    a, b, c, d = min(a, c), min(b, d), max(a, c), max(b, d)
    return a, min(b, c), max(b, c), d


@kernel
def list_cells(cells: Array, cursors: Array, out: Array) -> None:
    """List each cell under its two lowest points. With an empty `out`, only count them in `cursors`."""
    for cell in range(len(cells)):
        a, b, c, d = _ascending(cells, cell)
        # One with a repeated corner is flat, and would hide its neighbour's face behind two copies of it.
        if a < b < c < d:
            for point in (a, b):
                if out.size:
                    out[cursors[point]] = cell
                cursors[point] += 1


@kernel
def mark_unshared(cells: Array, starts: Array, listed: Array, table: Array, is_unshared: Array) -> None:
    """Mark the faces without a twin. `table` starts as -1, and its number of rows is a power of two."""
    last = len(table) - 1
    for point in range(len(starts) - 1):
        for place in range(starts[point], starts[point + 1]):
            cell = listed[place]
            a, b, c, d = _ascending(cells, cell)
            faces = ((c, d, a if point == b else b), (b, d, c), (b, c, d))
            for number in range(1 if point == b else 3):
                second, third, apex = faces[number]
                face = 4 * cell
                for corner in range(1, 4):
                    face += corner * (cells[cell, corner] == apex)
                row = (second * 0x1E3779B97F4A7C15 + third * 0x42B2AE3D27D4EB4F) >> 32 & last
                # A row of an earlier point counts as empty.
                while table[row, 0] == point and (table[row, 1] != second or table[row, 2] != third):
                    row = (row + 1) & last
                if table[row, 0] == point:
                    is_unshared[table[row, 3]] = False
                else:
                    table[row, 0], table[row, 1], table[row, 2], table[row, 3] = point, second, third, face
                    is_unshared[face] = True
