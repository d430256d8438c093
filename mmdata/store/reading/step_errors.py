"""The errors of transforms that run at read time, which must not pass for damage to the store."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmdata.errors import DataError, StoreError
from mmdata.store.format.shards import StepError


@contextmanager
def carrying_errors(row: int) -> Iterator[None]:
    """Give an error its row, and carry it past `Shard.read`."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, DataError | StoreError):
            error.add_note(f"Raised at row {row}")
        elif error.row is None:
            error.row = row
        raise StepError(error) from error
