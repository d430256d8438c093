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
from mmdata.progress import progress, say
from mmdata.store.building.contents import Contents, plan_contents, without_epochs
from mmdata.store.building.fingerprint import Fingerprint, fingerprint
from mmdata.store.building.inputs import Inputs, watching
from mmdata.store.building.ledger import Choices, Ledger
from mmdata.store.building.plan import Source, make_plan
from mmdata.store.building.runners import Results, Tasks, run_here, run_in_pool, run_on
from mmdata.store.building.summary import say_estimate, say_summary
from mmdata.store.building.tasks import Job, Outcome, one_thread, size_of
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import MANIFEST, Manifest


class Planned(NamedTuple):
    contents: Contents
    choices: Choices
    inputs: Inputs


class Request:
    """What `prepare` was asked to store. Asking how it would be stored writes nothing."""

    def __init__(self, dataset: Any, path: str | os.PathLike[str], images: str, shard_bytes: int) -> None:
        self.dataset, self.path, self.images, self.shard_bytes = dataset, path, images, shard_bytes
        self.source = Source(dataset)
        self.store = Path(path).expanduser().resolve()
        self.has_built_samples = False

    @cached_property
    def recipe(self) -> Fingerprint:
        """The fingerprint from before any sample was built."""
        return self.fingerprint()

    def fingerprint(self) -> Fingerprint:
        return fingerprint([without_epochs(self.source.dataset), self.images, self.shard_bytes])

    @cached_property
    def planned(self) -> Planned:
        """Decide on the store's contents. This builds a few samples, so a no-op does without it."""
        with (
            one_thread(),
            watching(self.store, self.recipe.data_files) as watcher,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", UserWarning)
            contents = plan_contents(self.dataset, self.images)
        self.has_built_samples = True
        choices = Choices(
            json.loads(json.dumps(contents.settings)),
            [str(each.message) for each in caught if each.category is UserWarning],
            bool(contents.user_transforms(self.dataset)),
        )
        return Planned(contents, choices, watcher.inputs)


class Preparation:
    """Carries out a request, while the store is locked."""

    def __init__(self, request: Request, area: WorkArea) -> None:
        self._request, self._source, self._recipe, self._area = request, request.source, request.recipe, area
        self._ledger = Ledger(area)
        self._n_built = 0
        if self._recipe.obstacle:
            _warn(
                f"the dataset cannot be fingerprinted ({self._recipe.obstacle}), so every prepare builds it "
                "anew. A transform can say what it depends on in a method mmdata_fingerprint()"
            )
        reason = self._why_stale()
        self._is_fresh = reason is not None
        if reason is not None:
            self._start_over(reason)
        for message in self._ledger.choices.warnings:
            _warn(message)

    def _why_stale(self) -> str | None:
        if reason := self._ledger.why_stale(self._recipe.digest):
            return reason
        if not self._source.is_fetched and all(
            self._ledger.finished(key) for key, _ in self._source.parts(self._ledger.plan)
        ):
            return None
        choices = self._request.planned.choices
        return None if choices.settings == self._ledger.choices.settings else "the way to store it differs"

    def _job(self, shard_bytes: int) -> Job:
        area, contents = self._area, self._request.planned.contents
        files, modules = self._recipe.data_files, self._recipe.users_modules
        return Job(self._source.dataset, contents, shard_bytes, area.store, area.staging, files, modules)

    def _start_over(self, reason: str) -> None:
        _, choices, read_first = self._request.planned
        if (self._area.store / MANIFEST).exists():
            say(f"Building {self._area.store} anew: {reason}")
        plan, inputs = make_plan(self._job(self._request.shard_bytes), self._source)
        inputs.files |= read_first.files
        self._ledger.start_over(self._recipe.digest, choices, plan, inputs)

    def build(self, n_workers: int, executor: Executor | None) -> dict[str, Outcome]:
        """The outcome of every task, in the order of the rows."""
        outcomes: dict[str, Outcome] = {}
        with progress("Preparing rows", self._source.n_rows) as advance:
            tasks = self._open_tasks(outcomes, advance)
            if (first := next(tasks, None)) is None:
                return outcomes
            description = self._request.planned.contents.description
            say_estimate(self._area.store, self._source, self._ledger.plan, description, self._is_fresh)
            with closing(self._results(chain([first], tasks), advance, n_workers, executor)) as results:
                for key, built in results:
                    self._ledger.commit(key, built)
                    outcomes[key] = built.outcome
                    self._n_built += 1
                    for message, category in built.warnings:
                        _warn(message, category)
        return outcomes

    def _open_tasks(self, outcomes: dict[str, Outcome], advance: Callable[[int], None]) -> Tasks:
        """Those that no earlier run finished. Every task gets its place in `outcomes`."""
        for key, part in self._source.parts(self._ledger.plan):
            finished = self._ledger.finished(key)
            outcomes[key] = finished or Outcome()
            if finished is None:
                yield key, part
            else:
                advance(size_of(part))

    def _results(
        self, tasks: Tasks, advance: Callable[[int], None], n_workers: int, executor: Executor | None
    ) -> Results:
        job = self._job(self._ledger.plan.shard_bytes)
        if executor is None and n_workers <= 1:
            return run_here(job, tasks, advance)
        if not self._source.is_splittable:
            _warn("only a builder's own stream can be shared out, so one process reads this one")
            return run_here(job, tasks, advance)
        if executor is None:
            return run_in_pool(job, tasks, advance, n_workers)
        return run_on(executor, job, tasks, advance, n_workers)

    def finish(self, outcomes: dict[str, Outcome]) -> None:
        shards = [entry for outcome in outcomes.values() for entry in outcome.shards]
        if not shards and isinstance(self._request.dataset, Iterator):
            raise DataError("the iterator gave no samples. If it is used up, make a new one")
        recipe = self._ledger.recipe
        digest = recipe and fingerprint([recipe, [entry.name for entry in shards]]).digest
        is_new = self._area.commit_manifest(Manifest(shards, self._ledger.choices.settings, digest))
        self._ledger.keep_only(outcomes)
        self._area.delete_unused_shards()
        self._accept_used_state()
        if self._ledger.used_network:
            _warn(
                "the samples use downloads, which cannot be fingerprinted, so every prepare builds them "
                "anew. To avoid that, download the files first"
            )
        n_bytes = sum(self._area.shard_stamp(entry)[1] for entry in set(shards))
        headline = f"{self._area.store} is up to date"
        if is_new or self._n_built:
            headline = f"Prepared {self._area.store}"
            if n_kept := len(outcomes) - self._n_built:
                headline += f", keeping {n_kept} of {len(outcomes)} parts"
        say_summary(headline, self._source.dataset, [*outcomes.values()], n_bytes)

    def _accept_used_state(self) -> None:
        """A transform may fill caches as it works. It is then still the one that made this store."""
        if self._recipe.digest and self._request.has_built_samples:
            after = self._request.fingerprint()
            if after.digest and after.file_digests == self._recipe.file_digests:
                self._ledger.add_alias(after.digest)

    def users_transforms(self) -> list[Any] | None:
        """The mesh transforms that a reader must be given, since a store names no user's code."""
        if not self._ledger.choices.needs_transforms:
            return None
        return self._request.planned.contents.user_transforms(self._request.dataset)


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=5)
