"""The last step of each builder for supervised fine-tuning."""

from typing import Any, TypeAlias

from mmdata.batching.packed import PackedDataset, pack_length
from mmdata.datasets.sft import SFTDataset
from mmdata.transforms.protocols import ModelTransform, RowTransform

SamplesOrPacks: TypeAlias = SFTDataset | PackedDataset


def sft_dataset(
    message_transform: RowTransform, model_transform: ModelTransform, *, packed: bool = False, **options: Any
) -> SamplesOrPacks:
    """Build an `SFTDataset`, and pack it if asked. The pack length is checked before any row is read."""
    length = pack_length(model_transform, streaming=options.get("streaming", False)) if packed else None
    dataset = SFTDataset(message_transform=message_transform, model_transform=model_transform, **options)
    return dataset if length is None else PackedDataset(dataset, max_seq_len=length)
