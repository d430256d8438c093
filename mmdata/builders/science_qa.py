"""Multiple-choice science questions, about half of them with a picture."""

from typing import Any

from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.datasets.sft import SFTDataset
from mmdata.options import passes_options_to, pop_options
from mmdata.transforms.messages.presets import ScienceQAToMessages
from mmdata.transforms.messages.to_messages import ToMessages
from mmdata.transforms.protocols import ModelTransform

_MESH_OPTIONS = ("mesh_dir",)


@passes_options_to(ToMessages, SFTDataset, without=_MESH_OPTIONS)
def science_qa_dataset(
    model_transform: ModelTransform, *, source: Any = "derek-thomas/ScienceQA", **options: Any
) -> SamplesOrPacks:
    """Build samples from "question", "choices", the index "answer", and any "hint", "solution" and "image".

    The answer is the solution and then a line such as "Answer: B. iron". `column_map={"solution": None}`
    leaves only that line. For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = ScienceQAToMessages(**pop_options(options, ToMessages, without=_MESH_OPTIONS))
    return sft_dataset(to_messages, model_transform, source=source, **options)
