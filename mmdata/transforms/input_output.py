"""Rows of one question and one answer."""

from collections.abc import Collection, Mapping
from typing import Any

from mmdata.errors import DataError
from mmdata.messages.masks import check_masking_strategy, mask_messages
from mmdata.messages.message import Message, Part
from mmdata.transforms.columns import Columns, Folder


class InputOutputToMessages:
    """Turn a row into a user message (its images, then its meshes, then its text) and the assistant's answer.

    `train_on_input=True` is torchtune's way to say `masking_strategy="train_on_all"`. The other arguments
    are those of `multimodal_instruct_dataset`.
    """

    def __init__(
        self,
        train_on_input: bool | None = None,
        column_map: Mapping[str, str | None] | None = None,
        new_system_prompt: str | None = None,
        image_dir: Folder = None,
        masking_strategy: str | None = None,
        *,
        mesh_dir: Folder = None,
    ) -> None:
        strategy = masking_strategy or ("train_on_all" if train_on_input else "train_on_assistant")
        self.masking_strategy = check_masking_strategy(strategy)
        if train_on_input is not None and train_on_input != (strategy == "train_on_all"):
            raise DataError(f"train_on_input={train_on_input} contradicts masking_strategy={strategy!r}")
        self.new_system_prompt = new_system_prompt
        self._columns = Columns(("input", "output"), column_map, image_dir=image_dir, mesh_dir=mesh_dir)

    def check_columns(self, columns: Collection[str]) -> None:
        """Raise DataError if rows with these columns cannot be read. A dataset calls this when it opens."""
        self._columns.check(columns)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media: list[Part] = [{"type": "image", "content": image} for image in self._columns.images(sample)]
        media += [{"type": "mesh", "content": mesh} for mesh in self._columns.meshes(sample)]
        question = self._columns.text(sample, "input", may_be_blank=bool(media))
        messages = [
            Message("user", [*media, {"type": "text", "content": question}]),
            Message("assistant", self._columns.text(sample, "output")),
        ]
        if self.new_system_prompt is not None:
            messages.insert(0, Message("system", self.new_system_prompt))
        mask_messages(messages, self.masking_strategy)
        return {"messages": messages}
