"""Multiple-choice science questions, about half of them with a picture."""

from typing import Any

from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.transforms.messages.columns import ColumnMap, Folder
from mmdata.transforms.messages.presets import ScienceQAToMessages
from mmdata.transforms.protocols import ModelTransform


def science_qa_dataset(
    model_transform: ModelTransform,
    *,
    source: Any = "derek-thomas/ScienceQA",
    column_map: ColumnMap = None,
    new_system_prompt: str | None = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    image_dir: Folder = None,
    **options: Any,
) -> SamplesOrPacks:
    """Rows of "question", "choices" and the index "answer", and perhaps a "hint", "solution" and "image".

    The answer is the solution and then a line such as "Answer: B. iron". `column_map={"solution": None}`
    leaves only that line. For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = ScienceQAToMessages(
        column_map=column_map,
        new_system_prompt=new_system_prompt,
        train_on_input=train_on_input,
        masking_strategy=masking_strategy,
        image_dir=image_dir,
    )
    return sft_dataset(
        source=source, message_transform=to_messages, model_transform=model_transform, **options
    )
