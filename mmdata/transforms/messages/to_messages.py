"""What the message transforms share: a column map, the masks and a new system prompt."""

from collections.abc import Collection

from mmdata.errors import DataError
from mmdata.messages.masks import check_masking_strategy, mask_messages
from mmdata.messages.message import Message
from mmdata.transforms.messages.columns import Columns


class ToMessages:
    """The base of the message transforms.

    Attributes:
        columns: Reads the row. `columns.name(row, "mesh")` gives the column that holds a row's mesh.
    """

    def __init__(
        self,
        columns: Columns,
        train_on_input: bool | None,
        masking_strategy: str | None,
        new_system_prompt: str | None,
    ) -> None:
        if train_on_input not in (None, True, False):
            raise DataError(f"train_on_input must be True or False, not {train_on_input!r}")
        if not isinstance(new_system_prompt, str | None):
            raise DataError(f"new_system_prompt must be a text, not {new_system_prompt!r:.80}")
        strategy = masking_strategy or ("train_on_all" if train_on_input else "train_on_assistant")
        self.masking_strategy = check_masking_strategy(strategy)
        if train_on_input is not None and train_on_input != (strategy == "train_on_all"):
            raise DataError(f"train_on_input={train_on_input} contradicts masking_strategy={strategy!r}")
        self.train_on_input = bool(train_on_input)
        self.new_system_prompt = new_system_prompt
        self.columns = self._columns = columns

    def check_columns(self, columns: Collection[str]) -> None:
        """Raise DataError if rows with these columns cannot be read. A dataset calls this when it opens."""
        self.columns.check(columns)
        self.columns.warn_of_unread(columns)

    def _finish(self, messages: list[Message]) -> list[Message]:
        """Mask by the strategy, except that a message which the row itself masks stays masked."""
        left_out = [message for message in messages if message.masked]
        # In torchtune, train_on_input covers the row's own system message too.
        if not self.train_on_input:
            mask_messages(messages, self.masking_strategy)
        for message in left_out:
            message.masked = True
        if self.new_system_prompt is None:
            return messages
        others = [message for message in messages if message.role != "system"]
        if any(message.contains_media for message in messages if message.role == "system"):
            raise DataError("new_system_prompt would replace a system message that holds an image or a mesh")
        return [Message("system", self.new_system_prompt, masked=True), *others]
