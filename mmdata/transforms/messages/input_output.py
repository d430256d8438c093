"""Rows of one question and one answer."""

from collections.abc import Mapping
from typing import Any

from mmdata.messages.message import Message
from mmdata.options import also_by_position, passes_options_to
from mmdata.transforms.messages.columns import Media
from mmdata.transforms.messages.to_messages import ToMessages


class InputOutputToMessages(ToMessages):
    """Turn a row into a user message (its images, then its meshes, then its text) and the assistant's answer.

    For the arguments, see `multimodal_instruct_dataset`.
    """

    @also_by_position("train_on_input", "column_map", "new_system_prompt", "image_dir", "masking_strategy")
    @passes_options_to(ToMessages)
    def __init__(self, **options: Any) -> None:
        super().__init__(("input", "output"), **options)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        media = self.columns.media(sample)
        question = self.columns.text(sample, "input", may_be_blank=any(media.values()))
        answer = self.columns.text(sample, "output")
        return {"messages": self._apply_options(exchange(media, question, answer))}


def exchange(media: Media, question: str, answer: str) -> list[Message]:
    """Return a user message of the media and the question, and the assistant's answer."""
    parts = [{"type": kind, "content": medium} for kind in media for medium in media[kind]]
    return [Message("user", [*parts, {"type": "text", "content": question}]), Message("assistant", answer)]
