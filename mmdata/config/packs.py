"""`packed: true` in a config: the store holds single samples, and the packs are planned from the store."""

from collections.abc import Mapping
from typing import Any

from mmdata.batching.packed import PackedDataset, pack_length, refuse_splitting
from mmdata.datasets.sharded import Sharded


def unpacked(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's dataset section with packing turned off."""
    return {**section, "packed": False} if section.get("packed") else dict(section)


def pack_as_configured(
    dataset: Any, section: Mapping[str, Any], transform: object, *, within_shards: bool = False
) -> Any:
    """Pack the samples of the section's `unpacked` form, or of their store, if the section asks for it."""
    length = configured_pack_length(section, transform)
    within_shards &= isinstance(dataset, Sharded)
    return (
        dataset if length is None else PackedDataset(dataset, max_seq_len=length, within_shards=within_shards)
    )


def configured_pack_length(section: Mapping[str, Any], transform: object) -> int | None:
    if not section.get("packed"):
        return None
    refuse_splitting(section.get("split_across_pack", False))
    return pack_length(transform, max_seq_len=section.get("max_seq_len"))
