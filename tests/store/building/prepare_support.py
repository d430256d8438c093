"""Small datasets, and ways to run and to kill `prepare`."""

import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from mmdata.store.format.manifest import read_manifest


class Squares:
    """Logs each index that it builds to a file, so that the count holds across processes."""

    def __init__(self, count, log=None, offset=0):
        self.count, self.log, self.offset = count, log, offset

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.log is not None:
            with Path(self.log).open("a") as stream:
                print(index, file=stream)
        return {"tokens": [index + self.offset] * 10, "square": torch.full((100,), index**2)}


def take_log(log):
    """The indices that were built since the last call."""
    built = [int(line) for line in log.read_text().split()] if log.exists() else []
    log.unlink(missing_ok=True)
    return built


def samples_of(dataset):
    return [dataset[index] for index in range(len(dataset))]


def published(store):
    """The manifest and the bytes of every shard file."""
    files = sorted(path for path in (store / "shards").rglob("*") if path.is_file())
    return json.loads((store / "manifest.json").read_text()), {
        str(file.relative_to(store)): file.read_bytes() for file in files
    }


def shard_folders(store):
    return [store / "shards" / entry.name for entry in read_manifest(store).shards]


def forked(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    return process


def exit_code(process):
    process.join(120)
    return process.exitcode


def die_before_step(step):
    """SIGKILL this process just before its `step`-th rename, link or deletion, counted from 0."""
    steps = iter(range(10**9))

    def hook(event, arguments):
        # Each file of a folder that is being deleted would be the same step again.
        is_unlink = event == "os.remove" and arguments[1] == -1
        if (is_unlink or event in ("os.rename", "os.link", "shutil.rmtree")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def local_cluster(folder, **options):
    """The address of a real Dask cluster on the loopback interface, without a dashboard."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        host="127.0.0.1",
        threads_per_worker=1,
        memory_limit=None,
        local_directory=folder,
        # Without its dashboard, the scheduler still serves health checks, by default on a fixed port.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **options,
    ) as cluster:
        yield cluster.scheduler_address
