"""Run another library's reader in a child process, where it may crash, print or run out of memory.

The child is kept for the next file, because starting one costs far more than reading a small mesh.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdata.errors import DataError
from mmdata.io.meshes.parsing import isolation_child
from mmdata.io.meshes.source import scratch_folder

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {isolation_child.__name__} import serve; serve()"


class _ReaderProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """Send a request and return the reply, or None if the child died."""
        with self._lock:
            reply = None
            try:
                process = self._running()
                assert process.stdin is not None
                assert process.stdout is not None
                with suppress(BrokenPipeError, EOFError):
                    os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
                    reply = isolation_child.receive(process.stdout)
            finally:
                if reply is None:
                    self.stop()
            return reply

    def _running(self) -> "subprocess.Popen[bytes]":
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                bufsize=0,  # A buffer has a lock, which a fork could copy while it is held.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        return self._process

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with process, suppress(ProcessLookupError):
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)  # Its group holds the fork that is reading.

    def forget(self) -> None:
        """After a fork, leave the child to the process that started it."""
        self._lock = threading.Lock()
        if self._process:
            self._process.returncode = 0  # One that has ended is neither killed nor waited for.
        self.stop()


_child = _ReaderProcess()
atexit.register(_child.stop)
os.register_at_fork(after_in_child=_child.forget)


def read_isolated(reader: str, data: bytes, growth: int) -> Any:
    """Run `reader`, named "module:function", on a file of `data`. It may return JSON values and arrays.

    Its memory and time are limited to what it needs if the data grows `growth` times as it is read.
    """
    with scratch_folder() as folder:
        file = folder / "mesh"
        file.write_bytes(data)
        return run_isolated(reader, file, len(data), growth)


def run_isolated(reader: str, file: Path, n_bytes: int, growth: int, **arguments: Any) -> Any:
    """Run `reader` on a file in place. `n_bytes` is its size plus that of the files that it names."""
    request = {
        "reader": reader,
        "file": str(file.absolute()),
        "arguments": arguments,
        "bytes": (256 << 20) + growth * n_bytes,
        "seconds": 5 + growth * n_bytes // (20 << 20),
    }
    reply = _child.ask(request)
    if reply is None:
        raise DataError("is damaged, or expands far beyond its size: its reader crashed or was stopped")
    if "error" in reply:
        raise DataError(reply["error"])
    return reply["result"]
