"""The batch size, dimension names and device of a collection, as metadata."""

from typing import Any, TypedDict

import torch

from mmdata.errors import DataError
from mmdata.memmap.metadata import Metadata, damaged_entry, entry, shape_entry


class Batch(TypedDict):
    """Keywords that every tensordict collection takes."""

    batch_size: torch.Size
    device: torch.device | None
    names: Any


_CPU = torch.device("cpu")


def describe_batch(collection: Any) -> Metadata:
    if not all(isinstance(size, int) for size in collection.batch_size):
        raise DataError(f"the batch size {list(collection.batch_size)} has a ragged dimension")
    described = {
        "shape": list(collection.batch_size),
        "device": "None" if collection.device is None else "cpu",
    }
    names = list(collection.names)
    if not _are_names(names):
        raise DataError(f"the dimension names {names} are not all str or None")
    if any(name is not None for name in names):
        described["_names"] = names
    return described


def read_batch(described: Metadata) -> Batch:
    batch_size = shape_entry(described)
    names = entry(described, "_names", list) if "_names" in described else None
    if names is not None and not (len(names) == len(batch_size) and _are_names(names)):
        raise damaged_entry(described, "_names", "a name or null for each dimension")
    device = None if entry(described, "device", str) == "None" else _CPU
    return {"batch_size": batch_size, "device": device, "names": names}


def _are_names(names: list[Any]) -> bool:
    return all(name is None or isinstance(name, str) for name in names)
