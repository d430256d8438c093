"""Datasets of a better and a worse answer a row."""

from typing import Any

from mmdata.datasets.preference import PreferenceDataset
from mmdata.datasets.row_dataset import RowFilter
from mmdata.transforms.messages.chosen_rejected import ChosenRejectedToMessages
from mmdata.transforms.messages.columns import ColumnMap, Folder
from mmdata.transforms.protocols import ModelTransform


def preference_dataset(
    tokenizer: ModelTransform,
    *,
    source: Any,
    column_map: ColumnMap = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    new_system_prompt: str | None = None,
    image_tag: str | None = None,
    mesh_tag: str | None = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> PreferenceDataset:
    """Build pairs from "chosen" and "rejected": whole conversations, or answers to the row's "prompt".

    The prompt is also looked for in "conversations", "messages" and "question". For the other arguments, see
    `multimodal_chat_dataset`.
    """
    to_messages = ChosenRejectedToMessages(
        train_on_input,
        column_map,
        new_system_prompt,
        masking_strategy,
        image_dir=image_dir,
        mesh_dir=mesh_dir,
        image_tag=image_tag,
        mesh_tag=mesh_tag,
    )
    return PreferenceDataset(
        source=source,
        message_transform=to_messages,
        tokenizer=tokenizer,
        filter_fn=filter_fn,
        split=split,
        **options,
    )
