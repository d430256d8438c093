"""Limits on small files that describe more than any memory holds, by compression or by instancing."""

from mmdata.limits import Limit

MAX_INSTANCED_NUMBERS = Limit("MMDATA_MAX_INSTANCED_NUMBERS", 50_000_000)
# An instance's matrix, and the arrays of a part that is placed on its own, take as much as so many numbers.
_MATRIX, _PART = 16, 128


def check_copies(n_numbers: int, n_matrices: int, n_parts: int = 0) -> None:
    """Refuse a scene whose copies add too many coordinates, indices and other numbers to the file's own."""
    MAX_INSTANCED_NUMBERS.check(
        n_numbers + _MATRIX * n_matrices + _PART * n_parts, "numbers in the scene's repeated parts"
    )
