"""Datasets of one question and one answer a row."""

from typing import Any, Literal

from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.datasets.row_dataset import RowFilter
from mmdata.transforms.meshes.compose import MeshTransform
from mmdata.transforms.messages.alpaca import AlpacaToMessages
from mmdata.transforms.messages.columns import ColumnMap, Folder
from mmdata.transforms.messages.input_output import InputOutputToMessages
from mmdata.transforms.protocols import ModelTransform


def multimodal_instruct_dataset(
    model_transform: ModelTransform,
    *,
    source: Any,
    column_map: ColumnMap = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    mesh_transform: MeshTransform | None = None,
    new_system_prompt: str | None = None,
    masking_strategy: str | None = None,
    train_on_input: bool | None = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    on_error: Literal["raise", "skip"] = "raise",
    seed: int = 0,
    **load_dataset_kwargs: Any,
) -> SamplesOrPacks:
    """Build samples from rows of a question, an answer, and any number of images and meshes.

    Args:
        model_transform: Turns `{"messages": [...]}` into a dict with "tokens" and "mask" (true: no loss).
            A tokenizer that has only `tokenize_messages` serves too.
        source: A file, glob, folder or Hub name, a `datasets.Dataset`, a list of dicts, or "json" or "csv"
            with `data_files=`.
        column_map: The columns that hold "input", "output", "image" and "mesh", where their names differ.
        image_dir: Where relative image paths start. By default beside the data file, then in the working
            directory.
        mesh_dir: The same for meshes.
        mesh_transform: Applied to each mesh. See `mmdata.transforms`.
        new_system_prompt: A system message to put first.
        masking_strategy: "train_on_assistant" (the default), "train_on_all" or "train_on_last".
        train_on_input: True means "train_on_all", and trains a system message of the row's own too.
        packed: Give a `PackedDataset`, whose packs have the model transform's `max_seq_len`.
        filter_fn: Keeps the rows for which it returns true.
        split: A split, or a part of one such as "train[:90%]". A lone file is the split "train".
        on_error: "skip" builds every sample once, up front, and leaves out the rows that raise DataError.
        seed: With the epoch and the row, it decides what random mesh transforms draw.
        **load_dataset_kwargs: Passed to `datasets.load_dataset`. JSON files take `encoding` and `field`,
            and CSV files `encoding` and `delimiter`. `streaming=True` gives an iterable dataset.
    """
    message_transform = InputOutputToMessages(
        train_on_input, column_map, new_system_prompt, image_dir, masking_strategy, mesh_dir=mesh_dir
    )
    return sft_dataset(
        source=source,
        message_transform=message_transform,
        model_transform=model_transform,
        mesh_transform=mesh_transform,
        packed=packed,
        filter_fn=filter_fn,
        split=split,
        on_error=on_error,
        seed=seed,
        **load_dataset_kwargs,
    )


# The name that torchtune's users know.
vqa_dataset = multimodal_instruct_dataset


def instruct_dataset(
    tokenizer: ModelTransform,
    *,
    source: Any,
    column_map: ColumnMap = None,
    train_on_input: bool | None = None,
    new_system_prompt: str | None = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> SamplesOrPacks:
    """`multimodal_instruct_dataset`, with its first argument called `tokenizer`."""
    return multimodal_instruct_dataset(
        tokenizer,
        source=source,
        column_map=column_map,
        train_on_input=train_on_input,
        new_system_prompt=new_system_prompt,
        packed=packed,
        filter_fn=filter_fn,
        split=split,
        **options,
    )


def alpaca_dataset(
    tokenizer: ModelTransform,
    *,
    source: Any = "tatsu-lab/alpaca",
    column_map: ColumnMap = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    new_system_prompt: str | None = None,
    image_dir: Folder = None,
    mesh_dir: Folder = None,
    packed: bool = False,
    filter_fn: RowFilter | None = None,
    split: str = "train",
    **options: Any,
) -> SamplesOrPacks:
    """Rows of "instruction", an optional "input", and "output", in Alpaca's prompt.

    The prompt is trained too by default. For the arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = AlpacaToMessages(
        train_on_input,
        column_map,
        masking_strategy,
        new_system_prompt=new_system_prompt,
        image_dir=image_dir,
        mesh_dir=mesh_dir,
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
