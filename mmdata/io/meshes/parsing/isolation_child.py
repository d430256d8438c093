"""The child process of `isolation.py`, and the form of its replies: JSON, then the bytes of its arrays."""

import importlib
import json
import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from mmdata.errors import DataError

# No field of a file has this name, because the readers end names at a null.
_ARRAY = "\0array"


def serve() -> None:
    """Answer one request for each line of standard input, until the parent closes it or a reader crashes."""
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        _limit(resource.RLIMIT_CORE, 0)
        for request in map(json.loads, sys.stdin.buffer):
            module, _, function = request["reader"].partition(":")
            try:
                reader = getattr(importlib.import_module(module), function)
            except Exception as error:
                _send({"error": f"its reader is installed, but does not load: {error!r}"}, replies)
                continue
            if not _answer_in_fork(reader, request, replies):
                return


def _answer_in_fork(reader: Callable[..., Any], request: dict[str, Any], replies: IO[bytes]) -> bool:
    """Answer in a fork, so that what one file corrupts or allocates cannot reach the next."""
    if fork := os.fork():
        return os.waitpid(fork, 0)[1] == 0
    status = 1
    try:
        _send(_answer(reader, request), replies)
        status = 0
    finally:
        os._exit(status)


def receive(stream: IO[bytes]) -> Any:
    def read_array(value: dict[str, Any]) -> Any:
        if _ARRAY not in value:
            return value
        dtype, shape = value[_ARRAY]
        array = np.empty(shape, dtype)
        _fill(array, stream)
        return array

    size = np.empty(1, np.int64)
    _fill(size, stream)
    text = np.empty(size[0], np.uint8)
    _fill(text, stream)
    return json.loads(text.tobytes(), object_hook=read_array)


def _fill(array: np.ndarray[Any, Any], stream: IO[bytes]) -> None:
    rest = array.reshape(-1).view(np.uint8).data
    while rest:
        if not (count := os.readv(stream.fileno(), [rest[: 1 << 30]])):
            raise EOFError
        rest = rest[count:]


def _send(reply: dict[str, Any], stream: IO[bytes]) -> None:
    arrays = []

    def describe(array: np.ndarray[Any, Any]) -> dict[str, Any]:
        arrays.append(array)
        return {_ARRAY: [array.dtype.str, array.shape]}

    text = json.dumps(reply, default=describe).encode()
    stream.write(np.int64(len(text)).tobytes() + text)
    for array in arrays:
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def _answer(reader: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
    try:
        _limit(resource.RLIMIT_CPU, request["seconds"])
        with suppress(FileNotFoundError):  # Only Linux says how much is in use.
            in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            _limit(resource.RLIMIT_AS, in_use + request["bytes"])
        return {"result": reader(request["file"], **request["arguments"])}
    except DataError as error:
        return {"error": error.reason}
    except MemoryError:
        return {"error": "claims more data than it holds, or expands far beyond its size"}
    except (Exception, SystemExit) as error:
        return {"error": f"is damaged, or not in a form that its reader knows: {error!r:.200}"}


def _limit(kind: int, soft: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard))
