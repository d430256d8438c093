"""The functions here that take a file are readers, which the child process imports."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.isolation import read_isolated

HERE = "tests.io.meshes.test_isolation"


def echo(file):
    print("noise", flush=True)
    print("noise", file=sys.stderr)
    data = np.frombuffer(Path(file).read_bytes(), np.uint8)
    return {"data": data, "others": [np.zeros((0, 3)), np.array(["é"])], "process": os.getppid()}


def crash(file):
    signal.raise_signal(signal.SIGSEGV)


def leave(file):
    sys.exit(1)


def hoard(file):
    return len(np.empty(2 << 30, np.uint8))


def test_arrays_come_back_and_output_does_not(capfd):
    data = bytes(range(256)) * 1000
    reply = read_isolated(f"{HERE}:echo", data, 1)
    assert reply["data"].tobytes() == data
    assert [array.tolist() for array in reply["others"]] == [[], ["é"]]
    assert read_isolated(f"{HERE}:echo", b"x", 1)["process"] == reply["process"] != os.getpid()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("reader", "reason"), [("crash", "crashed"), ("leave", "SystemExit"), ("hoard", "claims")]
)
def test_a_failing_reader_gives_a_data_error_and_spares_the_next_file(reader, reason):
    with pytest.raises(DataError, match=reason):
        read_isolated(f"{HERE}:{reader}", b"x", 1)
    assert read_isolated(f"{HERE}:echo", b"\7", 1)["data"].tolist() == [7]


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(
            lambda value: read_isolated(f"{HERE}:echo", bytes([value]), 1)["data"][0], range(40)
        )
    assert list(replies) == list(range(40))


def test_a_forked_loader_worker_has_a_child_of_its_own():
    from torch.utils.data import DataLoader

    def child(_=None):
        return read_isolated(f"{HERE}:echo", b"x", 1)["process"]

    ours = child()
    (theirs,) = DataLoader([0], num_workers=1, collate_fn=child, multiprocessing_context="fork")
    assert theirs != ours == child()
