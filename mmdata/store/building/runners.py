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
from mmdata.store.building.tasks import Task, TaskContext, TaskResult, run_task

Tasks = Iterator[Task]
Results = Generator[tuple[str, TaskResult], None, None]

_TASKS_AT_ONCE = 64
_MAX_WARNINGS = 20

# A copy for each thread, since a dataset need not be safe to share.
_worker = threading.local()


def _pickle_context(context: TaskContext) -> bytes:
    """Pickle the context with the user's code in it, since a worker may lack that or have an old version."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in context.user_modules if name in sys.modules]
    modules = [module for module in modules if module.__name__ not in registered]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        with suppress(Exception):
            return bytes(cloudpickle.dumps(context))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(context))
    except Exception as error:
        raise DataError(f"the dataset cannot be pickled, so workers cannot get it: {error}") from error


def run_in_process(context: TaskContext, tasks: Tasks, advance: Callable[[int], None]) -> Results:
    for task in tasks:
        yield task.key, run_task(context, task, advance)


def run_in_pool(
    context: TaskContext, tasks: Tasks, advance: Callable[[int], None], n_workers: int
) -> Results:
    inherited = context if multiprocessing.get_start_method() == "fork" else None
    pool = ProcessPoolExecutor(n_workers, initializer=_start_worker, initargs=(inherited,))
    try:
        yield from run_on_executor(pool, context, tasks, advance, n_workers)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(context: TaskContext | None) -> None:
    _worker.context = context
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """Exit once the parent is gone. A pool's worker would wait for ever for its next task."""
    parent = multiprocessing.parent_process()
    while os.getppid() == parent_id and parent is not None and parent.is_alive():
        time.sleep(0.2)
    os._exit(1)


def run_on_executor(
    executor: Executor, context: TaskContext, tasks: Tasks, advance: Callable[[int], None], n_workers: int
) -> Results:
    """Yield results as they come. After a failure, begun tasks finish and the first row's error is raised."""
    numbered = enumerate(tasks)
    pending: dict[Future[TaskResult | None], tuple[int, Task]] = {}
    failures: dict[int, BaseException] = {}
    # A forked worker inherits the context, so it is pickled only once a worker asks for it.
    pickled_context = functools.cache(lambda: _pickle_context(context))

    def submit(number: int, task: Task, pickled: bytes | None = None) -> None:
        origin = (os.uname().nodename, os.getpid())
        future = executor.submit(_run_in_worker, context.run, task, pickled, origin)
        pending[future] = number, task

    try:
        while True:
            room = 0 if failures else (2 * n_workers or _TASKS_AT_ONCE) - len(pending)
            for number, task in islice(numbered, room):
                submit(number, task)
            if not pending:
                break
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                number, task = pending.pop(future)
                if (error := future.exception()) is not None:
                    failures[number] = error
                elif (result := future.result()) is not None:
                    advance(task.n_rows)
                    yield task.key, result
                elif not failures or number < min(failures):
                    submit(number, task, pickled_context())
            for future, (number, _) in list(pending.items()):
                if failures and number > min(failures) and future.cancel():
                    del pending[future]
        if failures:
            raise failures[min(failures)]
    except BrokenExecutor as error:
        reason = "a worker died, perhaps for lack of memory. Run prepare again: it keeps the finished shards"
        raise StoreError(reason, file=str(context.store)) from error
    finally:
        for future in pending:
            future.cancel()


def _run_in_worker(run: str, task: Task, pickled: bytes | None, origin: tuple[str, int]) -> TaskResult | None:
    """Run a task on a worker, or return None to ask for the context, which is too large to send each time."""
    context: TaskContext | None = getattr(_worker, "context", None)
    if context is None or context.run != run:
        if pickled is None:
            return None
        context = _worker.context = pickle.loads(pickled)
    if origin == (os.uname().nodename, os.getpid()):
        return run_task(context, task)
    # Nobody reads a worker's log, so its warnings go back with the result.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        result = run_task(context, task)
    distinct = dict.fromkeys((str(each.message), each.category) for each in caught)
    result.warnings = list(distinct)[:_MAX_WARNINGS]
    return result
