"""Rows to pairs of samples, for DPO and its kin."""

from collections.abc import Mapping
from typing import Any

from mmdata.datasets.row_dataset import RandomKey
from mmdata.datasets.sample import Sample
from mmdata.datasets.sft import MessageDataset
from mmdata.errors import DataError
from mmdata.transforms.meshes.in_messages import transform_meshes
from mmdata.transforms.messages.chosen_rejected import SIDES
from mmdata.transforms.protocols import ModelTransform, RowTransform


class PreferenceDataset(MessageDataset):
    """Pairs of a chosen and a rejected conversation. `message_transform` gives the messages under those keys.

    A sample has "chosen_input_ids", "chosen_labels", "chosen_meshes" and whatever else the tokenizer gave,
    such as "chosen_pixel_values", and the same for "rejected". For the other arguments, see
    `multimodal_instruct_dataset`.
    """

    def __init__(
        self, *, source: Any, message_transform: RowTransform, tokenizer: ModelTransform, **options: Any
    ) -> None:
        super().__init__(
            source=source, message_transform=message_transform, model_transform=tokenizer, **options
        )

    def _sample(self, row: dict[str, Any], key: RandomKey) -> Sample:
        pair = self.message_transform(row)
        if "chosen" not in pair or "rejected" not in pair:
            raise TypeError(f"the message transform must give 'chosen' and 'rejected', but gave {list(pair)}")
        tools = {"tools": pair["tools"]} if "tools" in pair else {}
        sample = {}
        for side in SIDES:
            if "assistant" not in [message.role for message in pair[side]]:
                raise DataError(f"the {side} conversation has no answer")
            # One key for both sides, so that the answers are compared on the same draw of each mesh.
            messages = transform_meshes(pair[side], self.mesh_transform, key)
            output = self._tokenize({"messages": messages, **tools})
            sample[f"{side}_input_ids"] = output.pop("tokens")
            sample |= {f"{side}_{k}": v for k, v in output.items() if k not in ("mask", "messages", "tools")}
        return sample


def one_side(pair: Mapping[str, Any], side: str) -> Sample:
    prefix = f"{side}_"
    sample = {key.removeprefix(prefix): value for key, value in pair.items() if key.startswith(prefix)}
    if "input_ids" not in sample:
        raise DataError(f"a sample has no '{prefix}input_ids', only {list(pair)}")
    sample["tokens"] = sample.pop("input_ids")
    return sample
