"""Writing a store."""

import errno
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from mmdata.datasets.epoch import whole_number
from mmdata.errors import DataError, StoreError
from mmdata.progress import progress, say
from mmdata.store.contents import Contents, plan_contents
from mmdata.store.dataset import PreparedDataset
from mmdata.store.fingerprint import Fingerprint, fingerprint
from mmdata.store.ledger import Ledger
from mmdata.store.manifest import MANIFEST, Manifest
from mmdata.store.plan import Source, make_plan
from mmdata.store.runners import Parcel, Results, Tasks, run_here, run_in_pool, run_on
from mmdata.store.summary import say_estimate, say_summary
from mmdata.store.tasks import Job, Outcome, one_thread, size_of
from mmdata.store.work_area import WorkArea, work_area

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
    shard_bytes: int = 256 << 20,
) -> PreparedDataset:
    """Build every sample once, store them at `path`, and open the store.

    With the same inputs as last time it builds nothing, and after a kill only what is missing. An earlier
    store is replaced when the new one is whole, and its open readers keep working.

    Args:
        num_workers: How many processes build samples. With 0 or 1, this one does. With an `executor`, how
            many workers that has, if it is more than 32.
        executor: Runs the tasks instead, on machines that see `path` and the data under the same names.
        images: "tiles" stores the processor's output, and "encoded" the file's bytes. "auto" chooses by size.
        shard_bytes: A shard ends with the sample that takes it to this size, or sooner.
    """
    num_workers = whole_number("num_workers", num_workers)
    shard_bytes = whole_number("shard_bytes", shard_bytes, least=1)
    if executor is not None and not isinstance(executor, Executor):
        raise DataError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's get_executor()"
        )
    source, store = Source(dataset), Path(path).resolve()
    with _explaining_full_disk(store), one_thread(), work_area(store) as area:
        run = _Run(source, plan_contents(dataset, images), shard_bytes, area)
        run.finish(run.build(num_workers, executor))
        return PreparedDataset(path)


@contextmanager
def _explaining_full_disk(store: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        advice = "Make room and run prepare again: it keeps the finished shards"
        raise StoreError(f"the disk is full ({os.strerror(error.errno)}). {advice}", file=store) from error


class _Run:
    def __init__(self, source: Source, contents: Contents, shard_bytes: int, area: WorkArea) -> None:
        self._source, self._area = source, area
        self._described = [source.dataset, contents.settings, shard_bytes]
        self._recipe: Fingerprint = fingerprint(self._described)
        self._job = Job(
            source.dataset, contents, shard_bytes, area.store, area.staging, self._recipe.data_files
        )
        self._ledger = Ledger(area)
        self._n_built = 0
        self._is_fresh = self._start_over_if_stale()

    def _start_over_if_stale(self) -> bool:
        if self._recipe.obstacle:
            warnings.warn(
                f"the dataset cannot be fingerprinted ({self._recipe.obstacle}), so every prepare builds it "
                "anew. A transform can say what it depends on in a method mmdata_fingerprint()",
                stacklevel=4,
            )
        if (reason := self._ledger.why_stale(self._recipe.digest)) is None:
            return False
        if (self._area.store / MANIFEST).exists():
            say(f"Building {self._area.store} anew: {reason}")
        self._ledger.start_over(self._recipe.digest, *make_plan(self._job, self._source))
        return True

    def build(self, n_workers: int, executor: Executor | None) -> dict[str, Outcome]:
        """The outcome of every task, in the order of the rows."""
        outcomes: dict[str, Outcome] = {}
        with progress("Preparing rows", self._source.n_rows) as advance:
            results = self._results(self._open_tasks(outcomes, advance), advance, n_workers, executor)
            with closing(results):
                for key, built in results:
                    self._ledger.commit(key, built)
                    outcomes[key] = built.outcome
                    for message, category in built.warnings:
                        warnings.warn(message, category, stacklevel=3)
        return outcomes

    def _open_tasks(self, outcomes: dict[str, Outcome], advance: Callable[[int], None]) -> Tasks:
        """Those that no earlier run finished. Every task gets its place in `outcomes`."""
        plan, description = self._ledger.plan, self._job.contents.description
        for key, part in self._source.parts(plan):
            finished = self._ledger.finished(key)
            outcomes[key] = finished or Outcome()
            if finished is not None:
                advance(size_of(part))
                continue
            if not self._n_built:
                say_estimate(self._area.store, self._source, plan, description, is_fresh=self._is_fresh)
            self._n_built += 1
            yield key, part

    def _results(
        self, tasks: Tasks, advance: Callable[[int], None], n_workers: int, executor: Executor | None
    ) -> Results:
        if executor is None and n_workers <= 1:
            return run_here(self._job, tasks, advance)
        if not self._source.is_splittable:
            warnings.warn(
                "only a builder's own stream can be shared out, so one process reads this one", stacklevel=4
            )
            return run_here(self._job, tasks, advance)
        parcel = Parcel(self._job, self._recipe.users_modules)
        if executor is None:
            return run_in_pool(parcel, tasks, advance, n_workers)
        return run_on(executor, parcel, tasks, advance, n_workers)

    def finish(self, outcomes: dict[str, Outcome]) -> None:
        shards = [entry for outcome in outcomes.values() for entry in outcome.shards]
        names = [entry.name for entry in shards]
        digest = self._ledger.recipe and fingerprint([self._ledger.recipe, names]).digest
        is_new = self._area.commit_manifest(Manifest(shards, self._job.contents.settings, digest))
        self._ledger.keep_only(outcomes)
        self._area.delete_unused_shards()
        if self._n_built and self._recipe.digest:
            self._accept_used_state()
        if self._ledger.used_network:
            warnings.warn(
                "the samples use downloads, which cannot be fingerprinted, so every prepare builds them anew. "
                "To avoid that, download the files first",
                stacklevel=3,
            )
        headline = (
            f"Prepared {self._area.store}" if is_new or self._n_built else f"{self._area.store} is up to date"
        )
        if n_kept := self._n_built and len(outcomes) - self._n_built:
            headline += f", keeping {n_kept} of {len(outcomes)} parts from an earlier run"
        n_bytes = sum(self._area.shard_stamp(entry)[1] for entry in set(shards))
        say_summary(headline, self._source.dataset, list(outcomes.values()), n_bytes)

    def _accept_used_state(self) -> None:
        """A transform may fill caches as it works. It is then still the one that made this store."""
        after = fingerprint(self._described)
        if (
            after.digest not in (None, self._recipe.digest)
            and after.file_digests == self._recipe.file_digests
        ):
            self._ledger.add_alias(str(after.digest))
