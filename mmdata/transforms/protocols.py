"""What a dataset needs of the transforms and tokenizers that it is given."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from mmdata.errors import DataError
from mmdata.messages.message import Message

T = TypeVar("T")


class Transform(Protocol):
    """A step from one dict to another: a row to "messages", or "messages" to "tokens" and "mask"."""

    def __call__(self, sample: Mapping[str, Any], /) -> Mapping[str, Any]: ...


class BaseTokenizer(Protocol):
    """Turns plain text into tokens and back. A text completion dataset passes `add_bos` and `add_eos`."""

    def encode(self, text: str, **kwargs: Any) -> list[int]:
        """Return the token ids of a text."""

    def decode(self, token_ids: list[int], **kwargs: Any) -> str:
        """Return the text of these token ids."""


class ModelTokenizer(Protocol):
    """Turns messages into tokens, and a mask that is true where there is no loss."""

    special_tokens: dict[str, int]
    max_seq_len: int | None

    def tokenize_messages(self, messages: list[Message], **kwargs: Any) -> tuple[list[int], list[bool]]:
        """Return the tokens of a conversation, and a mask of the same length."""


RowTransform: TypeAlias = Callable[[Any], Mapping[str, Any]]
ModelTransform: TypeAlias = RowTransform | ModelTokenizer


def check_model_transform(transform: object, method: str = "tokenize_messages") -> None:
    """Refuse a model transform that neither has `method` nor can be called on messages."""
    if isinstance(transform, type):
        raise DataError(f"{transform.__name__} is a class: pass {transform.__name__}(...)")
    if isinstance(transform, str) or type(transform).__module__.startswith("transformers."):
        raise DataError("give a model's name, tokenizer or processor as HuggingFaceTransform(model)")
    if not hasattr(transform, method) and not (method == "tokenize_messages" and callable(transform)):
        raise DataError(f"a {type(transform).__name__} cannot tokenize these rows: it has no {method}()")


def apply_model_transform(transform: Any, conversation: dict[str, Any]) -> Any:
    """Call the transform, which can give pixels and more, or else fall back on its `tokenize_messages`."""
    if not getattr(transform, "reads_reasoning", False):
        _warn_of_reasoning(conversation.get("messages", ()))
    if callable(transform) and (output := transform(conversation)) is not None:
        return output
    # The call of a tokenizer that inherits from the Transform protocol, and defines none, gives None.
    if not hasattr(transform, "tokenize_messages"):
        return None
    tokens, mask = transform.tokenize_messages(conversation.pop("messages"))
    return {**conversation, "tokens": tokens, "mask": mask}


def _warn_of_reasoning(messages: Sequence[object]) -> None:
    if any(getattr(message, "reasoning", None) for message in messages):
        warnings.warn(
            "a turn has reasoning_content or other reasoning, which is trained only if your model transform "
            "reads Message.reasoning. If it does, give it the attribute reads_reasoning = True",
            stacklevel=1,
        )


def truncate(tokens: Sequence[T], max_seq_len: int, eos_id: T | None = None) -> list[T]:
    """Return the first `max_seq_len` tokens, with the last of them replaced by `eos_id` if that is given."""
    if max_seq_len < 0:
        raise DataError(f"max_seq_len must not be negative, and is {max_seq_len}")
    kept = list(tokens[:max_seq_len])
    if kept and eos_id is not None:
        kept[-1] = eos_id
    return kept
