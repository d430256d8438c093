"""Convert numbers to the dtypes that all readers return."""

import numpy as np

from mmdata.mesh.splitting.ragged import Array


def narrow(values: Array) -> Array:
    """Cast to float32, unless that visibly moves the values, as it does a small site in map coordinates."""
    single = values.astype(np.float32)
    if not values.size:
        return single
    error = np.abs(single - values).max()
    extent = max(np.ptp(column) for column in values.reshape(len(values), -1).T)
    return values if error > 0.01 or error > 1e-5 * extent > 0 else single


def widen_unsigned(values: Array) -> Array:
    """Copy to native byte order, and make wide unsigned types signed, as torch cannot compute with them."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "u" and int(values.max(initial=0)) >= 2**63:
        return values.astype(np.uint64)
    return values.astype(f"i{min(2 * size, 8)}" if kind == "u" and size > 1 else f"{kind}{size}")
