"""Trying a download again after a transient fault, within the limits that the environment sets."""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mmdata.errors import Code, DataError
from mmdata.limits import Limit

T = TypeVar("T")

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 30

MAX_BYTES = Limit("MMDATA_MAX_DOWNLOAD_BYTES", 256 << 20)
MAX_SECONDS = Limit("MMDATA_MAX_DOWNLOAD_SECONDS", 60)
MAX_RETRIES = Limit("MMDATA_MAX_DOWNLOAD_RETRIES", 5)


class TransientError(Exception):
    """An attempt failed, but the next may work. `wait` is the server's Retry-After, in seconds."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class AbsentError(DataError):
    """The server has no such file, or does not let us see it."""


class TooLargeError(Exception):
    """The file is there, and has more bytes than were allowed."""


def with_retries(attempt: Callable[[float], T], max_seconds: float = math.inf) -> T:
    """Call `attempt` with its deadline on the monotonic clock, until it raises no `TransientError`."""
    deadline, max_retries = time.monotonic() + max_seconds, MAX_RETRIES.read()
    more_time = f"more than {max_seconds:g} seconds. Set {MAX_SECONDS.variable} to allow more"
    for n_tries in itertools.count(1):
        try:
            return attempt(deadline) if math.isinf(deadline) else _run_with_deadline(deadline, attempt)
        except TransientError as error:
            # Jitter keeps workers from retrying together. The global generator belongs to the transforms.
            backoff = min(_FIRST_WAIT * 2 ** min(n_tries - 1, 16), _LONGEST_WAIT)
            wait = max(error.wait, backoff * random.SystemRandom().uniform(0.5, 1))
            if time.monotonic() >= deadline:
                reason = f"the download took {more_time}"
            elif n_tries > max_retries:
                reason = f"cannot download it: {error}. Set {MAX_RETRIES.variable} to try more often"
            elif time.monotonic() + wait >= deadline:
                reason = f"cannot download it: {error}. Waiting to try again would take {more_time}"
            else:
                time.sleep(wait)
                continue
            break
    raise DataError(reason, code=Code.NETWORK_FAULT)


def _run_with_deadline(deadline: float, attempt: Callable[[float], T]) -> T:
    """Run the attempt in a thread, since a socket's timeout starts over with each byte that trickles in."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(attempt(deadline))
        except BaseException as error:
            outcome.set_exception(error)

    # Not an executor's thread, which Python would wait for at exit.
    thread = threading.Thread(target=run, name="mmdata download", daemon=True)
    thread.start()
    thread.join(deadline - time.monotonic())
    if not outcome.done():
        raise TransientError("timed out")
    return outcome.result()
