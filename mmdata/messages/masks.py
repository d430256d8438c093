"""Which messages of a conversation count in the loss."""

from collections.abc import Sequence

from mmdata.errors import DataError, suggest
from mmdata.messages.message import Message

IGNORE_INDEX = -100
# The name that torchtune's users know.
CROSS_ENTROPY_IGNORE_IDX = IGNORE_INDEX

_STRATEGIES = ("train_on_assistant", "train_on_all", "train_on_last")


def check_masking_strategy(strategy: str) -> str:
    if strategy not in _STRATEGIES:
        raise DataError(f"unknown masking_strategy {strategy!r}. {suggest(strategy, _STRATEGIES)}")
    return strategy


def mask_messages(messages: Sequence[Message], masking_strategy: str) -> None:
    """Set `masked` on each message, in place. A system message is always masked.

    "train_on_assistant" trains on every assistant message, "train_on_last" on the assistant's last turn, and
    "train_on_all" on every other role too.
    """
    train_on_all = check_masking_strategy(masking_strategy) == "train_on_all"
    first = _start_of_last_answer(messages) if masking_strategy == "train_on_last" else 0
    for message in messages:
        message.masked = message.role == "system" if train_on_all else message.role != "assistant"
    for message in messages[:first]:
        message.masked = True


def _start_of_last_answer(messages: Sequence[Message]) -> int:
    """Return the index at which the last answer starts. It may span messages, as prose and a tool call do."""
    start = max((index for index, message in enumerate(messages) if message.role == "assistant"), default=0)
    while start and messages[start - 1].role == "assistant" and not messages[start - 1].eot:
        start -= 1
    return start
