"""What `packed=True` means to a builder."""

from typing import Any

from mmdata.errors import DataError


def pack_length(model_transform: object, *, max_seq_len: int | None = None, streaming: bool = False) -> int:
    """The tokens of a pack. A builder asks before it reads any row, so that a mistake costs no time."""
    if streaming:
        raise DataError("a stream cannot be packed: prepare it, and give the store to PackedDataset")
    length: Any = getattr(model_transform, "max_seq_len", None) if max_seq_len is None else max_seq_len
    if length is None:
        raise DataError("packed=True needs the length of a pack: set max_seq_len on the model transform")
    return int(length)
