"""The last step of each builder for supervised fine-tuning."""

from typing import Any, TypeAlias

from mmdata.batching.packed import PackedDataset
from mmdata.datasets.packing import pack_length
from mmdata.datasets.sft import SFTDataset

SamplesOrPacks: TypeAlias = SFTDataset | PackedDataset


def sft_dataset(*, packed: bool = False, **options: Any) -> SamplesOrPacks:
    if not packed:
        return SFTDataset(**options)
    length = pack_length(options["model_transform"], streaming=options.get("streaming", False))
    return PackedDataset(SFTDataset(**options), max_seq_len=length)
