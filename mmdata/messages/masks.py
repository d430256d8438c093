"""Which messages of a conversation count in the loss."""

from collections.abc import Sequence

from mmdata.errors import DataError, suggest
from mmdata.messages.message import Message

IGNORE_INDEX = -100

_STRATEGIES = ("train_on_assistant", "train_on_all", "train_on_last")


def check_masking_strategy(strategy: str) -> str:
    if strategy not in _STRATEGIES:
        raise DataError(f"unknown masking_strategy {strategy!r}. {suggest(strategy, _STRATEGIES)}")
    return strategy


def mask_messages(messages: Sequence[Message], masking_strategy: str) -> None:
    """Set `masked` on each message, in place. A system message is always masked.

    "train_on_assistant" trains on every assistant message, "train_on_last" on the last of them, and
    "train_on_all" on every other role too.
    """
    check_masking_strategy(masking_strategy)
    if masking_strategy == "train_on_all":
        trained = [index for index, message in enumerate(messages) if message.role != "system"]
    else:
        trained = [index for index, message in enumerate(messages) if message.role == "assistant"]
    if masking_strategy == "train_on_last":
        trained = trained[-1:]
    for index, message in enumerate(messages):
        message.masked = index not in trained
