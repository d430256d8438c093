"""Datasets of one question and one answer a row."""

from typing import Any

from mmdata.builders.message_options import pop_message_options
from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.sft import MessageDataset, SFTDataset
from mmdata.options import documents_options_of, passes_options_to
from mmdata.transforms.messages.alpaca import AlpacaToMessages
from mmdata.transforms.messages.input_output import InputOutputToMessages
from mmdata.transforms.messages.presets import ScienceQAToMessages
from mmdata.transforms.messages.to_messages import ToMessages
from mmdata.transforms.protocols import ModelTransform


@documents_options_of(ToMessages, MessageDataset, RowDataset)
@passes_options_to(ToMessages, SFTDataset)
def multimodal_instruct_dataset(
    model_transform: ModelTransform, *, source: Any, **options: Any
) -> SamplesOrPacks:
    """Build samples from rows of a question ("input"), an answer ("output"), and any images and meshes.

    Args:
        model_transform: Turns `{"messages": [...]}` into a dict with "tokens" and "mask" (true: no loss).
            A tokenizer that has only `tokenize_messages` serves too.
        source: A file, glob, folder or Hub name, a `datasets` dataset, a list of dicts, or "json", "csv",
            "text" or "parquet" with `data_files=`. In a folder, the file names choose the split. A folder
            with a sub-folder for each class gives the columns "mesh" or "image", and "label". A file, glob
            or folder of data files may be at a URL, such as "s3://bucket/train.jsonl".
    """
    to_messages = InputOutputToMessages(**pop_message_options(options, ToMessages))
    return sft_dataset(to_messages, model_transform, source=source, **options)


# The name that torchtune's users know.
vqa_dataset = multimodal_instruct_dataset


@passes_options_to(multimodal_instruct_dataset)
def instruct_dataset(tokenizer: ModelTransform, *, source: Any, **options: Any) -> SamplesOrPacks:
    """Build samples as `multimodal_instruct_dataset` does, with the first argument called `tokenizer`."""
    return multimodal_instruct_dataset(tokenizer, source=source, **options)


@passes_options_to(ToMessages, SFTDataset)
def alpaca_dataset(
    tokenizer: ModelTransform, *, source: Any = "tatsu-lab/alpaca", **options: Any
) -> SamplesOrPacks:
    """Build samples from rows of "instruction", an optional "input", and "output", in Alpaca's prompt.

    The prompt is trained too by default. Media are read only if `column_map` names their column or their
    folder is given. For the arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = AlpacaToMessages(**pop_message_options(options, ToMessages))
    return sft_dataset(to_messages, tokenizer, source=source, **options)


@passes_options_to(ToMessages, SFTDataset, without=["mesh_dir"])
def science_qa_dataset(
    model_transform: ModelTransform, *, source: Any = "derek-thomas/ScienceQA", **options: Any
) -> SamplesOrPacks:
    """Build samples from "question", "choices", the index "answer", and any "hint", "solution" and "image".

    The answer is the solution and then a line such as "Answer: B. iron". `column_map={"solution": None}`
    leaves only that line. For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = ScienceQAToMessages(**pop_message_options(options, ToMessages, without=["mesh_dir"]))
    return sft_dataset(to_messages, model_transform, source=source, **options)
