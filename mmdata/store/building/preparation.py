"""One call of `prepare`: decide what is left to do, have it done, and commit the manifest."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from mmdata.errors import DataError
from mmdata.local_paths import refuse_url
from mmdata.progress import progress, say
from mmdata.store.building.contents import Contents, plan_contents, without_epochs
from mmdata.store.building.fingerprint import Fingerprint, fingerprint
from mmdata.store.building.inputs import InputFiles, watching
from mmdata.store.building.journal import Journal, StorageDecision
from mmdata.store.building.plan import TaskSplitter, plan_tasks
from mmdata.store.building.provenance import describe_provenance
from mmdata.store.building.runners import Results, Tasks, run_in_pool, run_in_process, run_on_executor
from mmdata.store.building.summary import say_estimate, say_summary
from mmdata.store.building.tasks import TaskContext, TaskSummary, count_rows, one_thread
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import MANIFEST, Manifest


class PlannedContents(NamedTuple):
    contents: Contents
    storage: StorageDecision
    inputs: InputFiles


class PrepareRequest:
    """What `prepare` was asked to store. Planning how to store it writes nothing."""

    def __init__(self, dataset: Any, path: str | os.PathLike[str], images: str, shard_bytes: int) -> None:
        refuse_url(path, "the store")
        self.dataset, self.path, self.images, self.shard_bytes = dataset, path, images, shard_bytes
        self.splitter = TaskSplitter(dataset)
        self.store = Path(path).expanduser().resolve()
        self.has_built_samples = False

    @cached_property
    def initial_fingerprint(self) -> Fingerprint:
        """The fingerprint from before any sample was built."""
        return self.fingerprint()

    def fingerprint(self) -> Fingerprint:
        return fingerprint([without_epochs(self.splitter.dataset), self.images, self.shard_bytes])

    @cached_property
    def planned(self) -> PlannedContents:
        """Decide on the store's contents. This builds a few samples, so a no-op does without it."""
        with (
            one_thread(),
            watching(self.store, self.initial_fingerprint.data_files) as watcher,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", UserWarning)
            contents = plan_contents(self.dataset, self.images)
        self.has_built_samples = True
        storage = StorageDecision(
            json.loads(json.dumps(contents.settings)),
            [str(each.message) for each in caught if each.category is UserWarning],
            bool(contents.user_transforms(self.dataset)),
        )
        return PlannedContents(contents, storage, watcher.inputs)


class Preparation:
    """Carries out a request, while the store is locked."""

    def __init__(self, request: PrepareRequest, area: WorkArea) -> None:
        self._request, self._splitter, self._area = request, request.splitter, area
        self._fingerprint = request.initial_fingerprint
        self._journal = Journal(area)
        self._n_built = 0
        if obstacle := self._fingerprint.obstacle:
            _warn(
                f"the dataset cannot be fingerprinted ({obstacle}), so every prepare builds it "
                "anew. A transform can say what it depends on in a method mmdata_fingerprint()"
            )
        reason = self._why_stale()
        self._is_fresh = reason is not None
        if reason is not None:
            self._start_over(reason)
        for message in self._journal.storage.warnings:
            _warn(message)

    def _why_stale(self) -> str | None:
        if reason := self._journal.why_stale(self._fingerprint.digest):
            return reason
        if not self._splitter.is_fetched and all(
            self._journal.finished(key) for key, _ in self._splitter.tasks(self._journal.plan)
        ):
            return None
        storage = self._request.planned.storage
        return None if storage.settings == self._journal.storage.settings else "the way to store it differs"

    def _context(self, shard_bytes: int) -> TaskContext:
        area, contents = self._area, self._request.planned.contents
        files, modules = self._fingerprint.data_files, self._fingerprint.user_modules
        return TaskContext(
            self._splitter.dataset, contents, shard_bytes, area.store, area.staging, files, modules
        )

    def _start_over(self, reason: str) -> None:
        _, storage, read_first = self._request.planned
        if (self._area.store / MANIFEST).exists():
            say(f"Building {self._area.store} anew: {reason}")
        plan, inputs = plan_tasks(self._context(self._request.shard_bytes), self._splitter)
        inputs.files |= read_first.files
        self._journal.start_over(self._fingerprint.digest, storage, plan, inputs)

    def build(self, n_workers: int, executor: Executor | None) -> dict[str, TaskSummary]:
        """Run the unfinished tasks, and return the summary of every task, in the order of the rows."""
        summaries: dict[str, TaskSummary] = {}
        with progress("Preparing rows", self._splitter.n_rows) as advance:
            tasks = self._unfinished_tasks(summaries, advance)
            if (first := next(tasks, None)) is None:
                return summaries
            description = self._request.planned.contents.description
            say_estimate(self._area.store, self._splitter, self._journal.plan, description, self._is_fresh)
            with closing(self._results(chain([first], tasks), advance, n_workers, executor)) as results:
                for key, result in results:
                    self._journal.commit(key, result)
                    summaries[key] = result.summary
                    self._n_built += 1
                    for message, category in result.warnings:
                        _warn(message, category)
        return summaries

    def _unfinished_tasks(self, summaries: dict[str, TaskSummary], advance: Callable[[int], None]) -> Tasks:
        """Yield the tasks that no earlier run finished, and give every task its place in `summaries`."""
        for key, task_rows in self._splitter.tasks(self._journal.plan):
            finished = self._journal.finished(key)
            summaries[key] = finished or TaskSummary()
            if finished is None:
                yield key, task_rows
            else:
                advance(count_rows(task_rows))

    def _results(
        self, tasks: Tasks, advance: Callable[[int], None], n_workers: int, executor: Executor | None
    ) -> Results:
        context = self._context(self._journal.plan.shard_bytes)
        if executor is None and n_workers <= 1:
            return run_in_process(context, tasks, advance)
        if not self._splitter.is_splittable:
            _warn("only a builder's own stream can be shared out, so one process reads this one")
            return run_in_process(context, tasks, advance)
        if executor is None:
            return run_in_pool(context, tasks, advance, n_workers)
        return run_on_executor(executor, context, tasks, advance, n_workers)

    def finish(self, summaries: dict[str, TaskSummary]) -> None:
        shards = [entry for summary in summaries.values() for entry in summary.shards]
        if not shards and isinstance(self._request.dataset, Iterator):
            raise DataError("the iterator gave no samples. If it is used up, make a new one")
        provenance = describe_provenance(self._request.dataset)
        is_new = self._area.commit_manifest(Manifest(shards, self._journal.storage.settings, provenance))
        self._journal.keep_only(summaries)
        self._area.delete_unused_shards()
        self._add_fingerprint_after_build()
        if self._journal.used_network:
            _warn(
                "the samples use downloads, which cannot be fingerprinted, so every prepare builds them "
                "anew. To avoid that, download the files first"
            )
        n_bytes = sum(self._area.shard_stamp(entry)[1] for entry in set(shards))
        headline = f"{self._area.store} is up to date"
        if is_new or self._n_built:
            headline = f"Prepared {self._area.store}"
            if n_kept := len(summaries) - self._n_built:
                headline += f", keeping {n_kept} of {len(summaries)} parts"
        say_summary(headline, self._splitter.dataset, [*summaries.values()], n_bytes)

    def _add_fingerprint_after_build(self) -> None:
        """Also accept the fingerprint from after the build, since a transform may have filled its caches."""
        if self._fingerprint.digest and self._request.has_built_samples:
            after = self._request.fingerprint()
            if after.digest and after.file_digests == self._fingerprint.file_digests:
                self._journal.add_alias(after.digest)

    def user_transforms(self) -> dict[str, Any]:
        """Return the keywords that a reader must be given, since a store holds no user's code."""
        if not self._journal.storage.needs_transforms:
            return {}
        return self._request.planned.contents.user_transforms(self._request.dataset)


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=5)
