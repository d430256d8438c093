"""The column in which rows for KTO mark an answer as good or bad."""

from collections.abc import Mapping
from typing import Any

from mmdata.errors import Code, DataError
from mmdata.transforms.messages.columns import Columns

# The key of a column map. LLaMA-Factory's column means one thing, and "label" may as well hold a class.
MARK = "label"
_KTO_TAG = "kto_tag"
_TRUTH = {"true": True, "false": False}
_NUMBERED_TRUTH = _TRUTH | {"1": True, "1.0": True, "0": False, "0.0": False}


def mark_columns(answer_column: str | None) -> tuple[str, ...]:
    """Return the columns that may hold a mark. `answer_column` is None where the answer is among turns."""
    is_kto_layout = answer_column is None or answer_column.strip().casefold() == "completion"
    return (_KTO_TAG, MARK) if is_kto_layout else (_KTO_TAG,)


def check_mark(columns: Columns, row: Mapping[str, Any]) -> bool:
    """Refuse a row whose answer is marked as bad. Return False if its column holds a class and no mark."""
    if not columns.names(MARK) or (column := columns.name(row, MARK)) is None:
        return True
    # As text, since that is all that a CSV has.
    text = str(columns.cell(row, MARK)[1]).strip().casefold()
    is_good = (_TRUTH if column == MARK else _NUMBERED_TRUTH).get(text)
    if is_good is False:
        raise DataError(
            "the row marks its answer as bad, as rows for KTO do, and it would be trained on as a good one. "
            "To train on the good ones only, set the dataset's on_error to 'skip', or give it a filter_fn. "
            f"If the column means something else, set column_map[{MARK!r}] to None",
            column=column,
            code=Code.MARKED_BAD,
        )
    return is_good is not None
