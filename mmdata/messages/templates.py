"""Fixed text around the messages of a role."""

from collections.abc import Mapping, Sequence
from typing import Protocol, get_args

from mmdata.errors import DataError, suggest
from mmdata.messages.message import Message, MessagePart, Role

Template = Mapping[Role, tuple[str, str]]


class PromptTemplateInterface(Protocol):
    """What a tokenizer needs of a prompt template: it turns messages into new messages."""

    template: Template

    def __call__(self, messages: Sequence[Message], inference: bool = False) -> list[Message]: ...


class PromptTemplate:
    """Put text before and after each message of a role: `PromptTemplate({"user": ("Q: ", "\\nA: ")})`."""

    def __init__(self, template: Template) -> None:
        for role, texts in template.items():
            if role not in get_args(Role):
                raise DataError(f"unknown role {role!r} in the template. {suggest(role, get_args(Role))}")
            if isinstance(texts, str) or len(texts) != 2:
                raise DataError(f"the template of {role!r} must be a pair (before, after), not {texts!r}")
        self.template = template

    def __call__(self, messages: Sequence[Message], inference: bool = False) -> list[Message]:
        return [_wrap_message(message, *self.template.get(message.role, ("", ""))) for message in messages]


class ChatMLTemplate(PromptTemplate):
    """ChatML's markers, for a tokenizer that has no chat format. An empty last answer is left open."""

    def __init__(self) -> None:
        roles: tuple[Role, ...] = ("system", "user", "assistant")
        super().__init__({role: (f"<|im_start|>{role}\n", "<|im_end|>\n") for role in roles})

    def __call__(self, messages: Sequence[Message], inference: bool = False) -> list[Message]:
        formatted = super().__call__(messages)
        if messages and messages[-1].role == "assistant" and not messages[-1].text_content:
            formatted[-1] = _wrap_message(messages[-1], self.template["assistant"][0], "")
        return formatted


class GrammarErrorCorrectionTemplate(PromptTemplate):
    """Ask for the user's text in standard English."""

    def __init__(self) -> None:
        super().__init__({"user": ("Correct this to standard English: ", "\n---\nCorrected: ")})


class SummarizeTemplate(PromptTemplate):
    """Ask for a summary of the dialogue in the user's text."""

    def __init__(self) -> None:
        super().__init__({"user": ("Summarize this dialogue:\n", "\n---\nSummary:\n")})


class QuestionAnswerTemplate(PromptTemplate):
    """Label the user's text as the question, and what follows as the answer."""

    def __init__(self) -> None:
        super().__init__({"user": ("Question: ", "\n\nAnswer: ")})


def _wrap_message(message: Message, before: str, after: str) -> Message:
    content = [*_text_parts(before), *message.content, *_text_parts(after)]
    return Message(
        message.role, content, message.masked, message.ipython, message.eot, reasoning=message.reasoning
    )


def _text_parts(text: str) -> list[MessagePart]:
    return [{"type": "text", "content": text}] if text else []
