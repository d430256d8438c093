"""Several samples in one sequence."""

from mmdata.errors import DataError


def refuse_packing(packed: bool) -> None:
    if packed:
        raise DataError("packing is not supported: leave packed=False")
