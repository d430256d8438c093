"""Rows of one question and one answer."""

from collections.abc import Mapping
from typing import Any

from mmdata.messages.message import Message
from mmdata.transforms.messages.columns import ColumnMap, Columns, Folder, Media
from mmdata.transforms.messages.to_messages import ToMessages


class InputOutputToMessages(ToMessages):
    """Turn a row into a user message (its images, then its meshes, then its text) and the assistant's answer.

    For the arguments, see `multimodal_instruct_dataset`.
    """

    def __init__(
        self,
        train_on_input: bool | None = None,
        column_map: ColumnMap = None,
        new_system_prompt: str | None = None,
        image_dir: Folder = None,
        masking_strategy: str | None = None,
        *,
        mesh_dir: Folder = None,
    ) -> None:
        columns = Columns(("input", "output"), column_map, image_dir=image_dir, mesh_dir=mesh_dir)
        super().__init__(columns, train_on_input, masking_strategy, new_system_prompt)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media = self.columns.media(sample)
        question = self.columns.text(sample, "input", may_be_blank=any(media.values()))
        return {"messages": self._finish(exchange(media, question, self.columns.text(sample, "output")))}


def exchange(media: Media, question: str, answer: str) -> list[Message]:
    parts = [{"type": kind, "content": medium} for kind in media for medium in media[kind]]
    return [Message("user", [*parts, {"type": "text", "content": question}]), Message("assistant", answer)]
