"""Running tasks: here, in a pool of processes, or on any executor."""

import functools
import multiprocessing
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from itertools import islice

import cloudpickle  # type: ignore[import-untyped]

from mmdata.errors import DataError, StoreError
from mmdata.store.building.tasks import Built, Job, TaskRows, build, size_of

Tasks = Iterator[tuple[str, TaskRows]]
Results = Generator[tuple[str, Built], None, None]

_TASKS_AT_ONCE = 64
_MAX_WARNINGS = 20

# A copy for each thread, since a dataset need not be safe to share.
_worker = threading.local()


def _pickle_context(job: Job) -> bytes:
    """Pickle the context with the user's code in it, since a worker may lack that or have an old version."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in job.user_modules if name in sys.modules]
    modules = [module for module in modules if module.__name__ not in registered]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        with suppress(Exception):
            return bytes(cloudpickle.dumps(job))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(job))
    except Exception as error:
        raise DataError(f"the dataset cannot be pickled, so workers cannot get it: {error}") from error


def run_here(job: Job, tasks: Tasks, advance: Callable[[int], None]) -> Results:
    for key, part in tasks:
        built = build(job, part, advance)
        advance(max(size_of(part) - sum(entry.samples for entry in built.outcome.shards), 0))
        yield key, built


def run_in_pool(job: Job, tasks: Tasks, advance: Callable[[int], None], n_workers: int) -> Results:
    inherited = job if multiprocessing.get_start_method() == "fork" else None
    pool = ProcessPoolExecutor(n_workers, initializer=_start_worker, initargs=(inherited,))
    try:
        yield from run_on(pool, job, tasks, advance, n_workers)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(job: Job | None) -> None:
    _worker.job = job
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """A pool's worker would wait for ever for the next task of a killed parent."""
    parent = multiprocessing.parent_process()
    while os.getppid() == parent_id and parent is not None and parent.is_alive():
        time.sleep(0.2)
    os._exit(1)


def run_on(
    executor: Executor, job: Job, tasks: Tasks, advance: Callable[[int], None], n_workers: int
) -> Results:
    """Results as they come. After a failure, begun tasks finish, and the first row's error is raised."""
    numbered = enumerate(tasks)
    pending: dict[Future[Built | None], tuple[int, str, TaskRows]] = {}
    failures: dict[int, BaseException] = {}
    # A forked worker inherits the context, so it is pickled only once a worker asks for it.
    pickled_context = functools.cache(lambda: _pickle_context(job))

    def submit(number: int, key: str, part: TaskRows, pickled: bytes | None = None) -> None:
        origin = (os.uname().nodename, os.getpid())
        pending[executor.submit(_work, job.staging.name, part, pickled, origin)] = number, key, part

    try:
        while True:
            room = 0 if failures else (2 * n_workers or _TASKS_AT_ONCE) - len(pending)
            for number, (key, part) in islice(numbered, room):
                submit(number, key, part)
            if not pending:
                break
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                number, key, part = pending.pop(future)
                if (error := future.exception()) is not None:
                    failures[number] = error
                elif (built := future.result()) is not None:
                    advance(size_of(part))
                    yield key, built
                elif not failures or number < min(failures):
                    submit(number, key, part, pickled_context())
            for future, (number, _, _) in list(pending.items()):
                if failures and number > min(failures) and future.cancel():
                    del pending[future]
        if failures:
            raise failures[min(failures)]
    except BrokenExecutor as error:
        reason = "a worker died, perhaps for lack of memory. Run prepare again: it keeps the finished shards"
        raise StoreError(reason, file=job.store) from error
    finally:
        for future in pending:
            future.cancel()


def _work(run: str, part: TaskRows, pickled: bytes | None, origin: tuple[str, int]) -> Built | None:
    """None asks for the job, which is large, and so is sent only to a worker that lacks it."""
    job: Job | None = getattr(_worker, "job", None)
    if job is None or job.staging.name != run:
        if pickled is None:
            return None
        job = _worker.job = pickle.loads(pickled)
    if origin == (os.uname().nodename, os.getpid()):
        return build(job, part)
    # Nobody reads a worker's log, so its warnings go back with the result.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        built = build(job, part)
    distinct = dict.fromkeys((str(each.message), each.category) for each in caught)
    built.warnings = list(distinct)[:_MAX_WARNINGS]
    return built
