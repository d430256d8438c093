"""Datasets of one conversation a row."""

from typing import Any

from mmdata.builders.hub_defaults import within
from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.datasets.row_dataset import RowFilter
from mmdata.errors import DataError, suggest
from mmdata.transforms.messages.columns import ColumnMap, Folder, checked_column_map
from mmdata.transforms.messages.conversations import OpenAIToMessages, ShareGPTToMessages
from mmdata.transforms.messages.presets import TheCauldronToMessages
from mmdata.transforms.protocols import ModelTransform

_STYLES = {"sharegpt": (ShareGPTToMessages, "conversations"), "openai": (OpenAIToMessages, "messages")}
_LLAVA_FILE = "llava_instruct_150k.json"
_CAULDRON_SUBSET = "ocrvqa"


def multimodal_chat_dataset(
    model_transform: ModelTransform,
    *,
    source: Any,
    column_map: ColumnMap = None,
    new_system_prompt: str | None = None,
    image_tag: str | None = None,
    mesh_tag: str | None = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> SamplesOrPacks:
    """Build samples from conversations with any number of images and meshes, in any turn.

    Args:
        column_map: The columns that hold "conversations", "image", "mesh" and "tools", where their names
            differ, and "system" if a column holds the system prompt.
        new_system_prompt: Replaces the row's system message, or is put first.
        image_tag: The text that marks each image's place, which a row with images must then have. By default
            it is "<image>", and a row that marks no place has its images before the first question.
        mesh_tag: The same for meshes. By default "<mesh>" or "<point>".

    For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = ShareGPTToMessages(
        train_on_input,
        column_map,
        new_system_prompt,
        image_dir,
        image_tag,
        masking_strategy,
        mesh_dir=mesh_dir,
        mesh_tag=mesh_tag,
    )
    return sft_dataset(
        source=source,
        message_transform=to_messages,
        model_transform=model_transform,
        packed=packed,
        filter_fn=filter_fn,
        split=split,
        **options,
    )


def chat_dataset(
    tokenizer: ModelTransform,
    *,
    source: Any,
    conversation_column: str,
    conversation_style: str,
    column_map: ColumnMap = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    new_system_prompt: str | None = None,
    image_tag: str | None = None,
    mesh_tag: str | None = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> SamplesOrPacks:
    """Build samples from the conversations in `conversation_column`, in the style "sharegpt" or "openai".

    For the other arguments, see `multimodal_chat_dataset`.
    """
    if conversation_style not in _STYLES:
        raise DataError(
            f"unknown conversation_style {conversation_style!r}. {suggest(conversation_style, _STYLES)}"
        )
    transform, key = _STYLES[conversation_style]
    to_messages = transform(
        train_on_input,
        {**checked_column_map(column_map), key: conversation_column},
        new_system_prompt,
        masking_strategy=masking_strategy,
        image_dir=image_dir,
        mesh_dir=mesh_dir,
        image_tag=image_tag,
        mesh_tag=mesh_tag,
    )
    return sft_dataset(
        source=source,
        message_transform=to_messages,
        model_transform=tokenizer,
        packed=packed,
        filter_fn=filter_fn,
        split=split,
        **options,
    )


def llava_instruct_dataset(
    model_transform: ModelTransform,
    *,
    source: Any = "liuhaotian/LLaVA-Instruct-150K",
    image_dir: Folder = "coco/train2017/",
    data_files: Any = _LLAVA_FILE,
    **options: Any,
) -> SamplesOrPacks:
    """LLaVA's conversations about COCO's images, which you download into `image_dir`.

    For the other arguments, see `multimodal_chat_dataset`.
    """
    defaults = {"image_tag": "<image>", **within(source, "data_files", data_files, default=_LLAVA_FILE)}
    return multimodal_chat_dataset(model_transform, source=source, image_dir=image_dir, **defaults | options)


def the_cauldron_dataset(
    model_transform: ModelTransform,
    *,
    subset: str = _CAULDRON_SUBSET,
    source: Any = "HuggingFaceM4/the_cauldron",
    column_map: ColumnMap = None,
    new_system_prompt: str | None = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    **options: Any,
) -> SamplesOrPacks:
    """A `subset` of The Cauldron: rows of "images", and "texts" that each have a "user" and an "assistant".

    For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = TheCauldronToMessages(
        column_map,
        new_system_prompt,
        train_on_input=train_on_input,
        masking_strategy=masking_strategy,
        image_dir=image_dir,
        mesh_dir=mesh_dir,
    )
    options = within(source, "name", subset, default=_CAULDRON_SUBSET) | options
    return sft_dataset(
        source=source, message_transform=to_messages, model_transform=model_transform, **options
    )
