"""Rows to pairs of samples, for DPO and its kin."""

from typing import Any

from mmdata.datasets.sft import MessageDataset
from mmdata.datasets.stages import PairStage
from mmdata.options import passes_options_to
from mmdata.transforms.protocols import ModelTransform, RowTransform


class PreferenceDataset(MessageDataset):
    """Pairs of a chosen and a rejected conversation. `message_transform` gives the messages under those keys.

    A sample has "chosen_input_ids", "chosen_labels", "chosen_meshes" and whatever else the tokenizer gave,
    such as "chosen_pixel_values", and the same for "rejected". For the other arguments, see
    `multimodal_instruct_dataset`.
    """

    _message_stage = PairStage

    @passes_options_to(MessageDataset)
    def __init__(
        self, *, source: Any, message_transform: RowTransform, tokenizer: ModelTransform, **options: Any
    ) -> None:
        super().__init__(
            source=source, message_transform=message_transform, model_transform=tokenizer, **options
        )
