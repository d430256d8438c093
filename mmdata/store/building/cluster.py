"""A Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib import import_module

from mmdata.errors import DataError
from mmdata.extras import require_extra
from mmdata.progress import say

# Workers may still be waiting in a batch queue, and must find tasks when they come.
_LEAST_THREADS = 32


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """Connect to a Dask scheduler, and yield its executor and the number of threads to keep busy."""
    require_extra("dask")
    distributed = import_module("distributed")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        if not (n_threads := sum(client.nthreads().values())):
            say("The cluster has no workers yet. Tasks will wait for them")
        yield client.get_executor(pure=False), max(n_threads, _LEAST_THREADS)
