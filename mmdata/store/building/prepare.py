"""Writing a store."""

import errno
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any, Protocol

from mmdata.datasets.epoch import whole_number
from mmdata.errors import DataError, StoreError
from mmdata.store.building.bucket_area import BucketArea
from mmdata.store.building.preparation import Preparation
from mmdata.store.building.request import SHARD_BYTES, PrepareRequest
from mmdata.store.building.tasks import one_thread
from mmdata.store.building.work_area import work_area
from mmdata.store.format.bucket import Bucket
from mmdata.store.reading.dataset import PreparedDataset

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Samples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


def prepare(
    dataset: Samples | Iterable[Mapping[str, Any]],
    path: str | os.PathLike[str],
    *,
    num_workers: int = 0,
    executor: Executor | None = None,
    images: str = "auto",
    shard_bytes: int = SHARD_BYTES,
    meshes: str = "auto",
    force: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> PreparedDataset:
    """Build every sample once, store them at `path`, and open the store.

    It builds only the shards whose rows or media have changed, and after a kill only what is missing. An
    earlier store is replaced when the new one is whole, and its open readers keep working.

    Args:
        path: A folder, or an fsspec URL such as "s3://bucket/store".
        num_workers: How many processes build samples. With 0 or 1, this one does. With an `executor`, how
            many workers that has, if it is more than 32.
        executor: Runs the tasks instead, on machines that reach `path` and the media under the same names.
        images: "tiles" stores the processor's output, and "encoded" the file's bytes. "auto" chooses by size.
            A dataset with an `image_transform` always stores the bytes.
        shard_bytes: A shard ends with the sample that takes it to this size, or sooner. Media that all
            its rows share do not count if they would take half of it.
        meshes: "copy" puts huge saved meshes into the store, and "refer" keeps only their paths. "auto"
            copies them for a URL.
        force: Build every sample, whatever has changed.
        storage_options: fsspec's options for a URL, such as its endpoint.
    """
    num_workers = whole_number("num_workers", num_workers)
    shard_bytes = whole_number("shard_bytes", shard_bytes, least=1)
    if executor is not None and not isinstance(executor, Executor):
        raise DataError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's get_executor()"
        )
    request = PrepareRequest(
        dataset,
        path,
        images=images,
        meshes=meshes,
        shard_bytes=shard_bytes,
        storage_options=storage_options,
        force=force,
    )
    return prepare_request(request, num_workers, executor)


def prepare_request(
    request: PrepareRequest, num_workers: int, executor: Executor | None = None, **reader_options: Any
) -> PreparedDataset:
    """Do the work of `prepare`. A caller may have looked at the request's plan first."""
    store = request.store
    try:
        with (
            one_thread(),
            nullcontext(BucketArea(store)) if isinstance(store, Bucket) else work_area(store) as area,
        ):
            preparation = Preparation(request, area)
            preparation.build(num_workers, executor)
            preparation.finish()
            # Opened under the lock, so that it is this run's store and not the next one's.
            return PreparedDataset(request.path, **preparation.user_transforms(), **reader_options)
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        advice = "Make room and run prepare again: it keeps the finished shards"
        reason = f"the disk is full ({os.strerror(error.errno)}). {advice}"
        raise StoreError(reason, file=str(store)) from error
