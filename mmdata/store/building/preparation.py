"""One run of `prepare`: decide what is left to do, have it done, and commit the manifest."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import cached_property
from itertools import chain
from typing import Any

from mmdata.errors import DataError
from mmdata.progress import progress, say
from mmdata.store.building.contents import plan_contents, without_epochs
from mmdata.store.building.fingerprint import Fingerprint, fingerprint
from mmdata.store.building.inputs import Inputs, watching
from mmdata.store.building.ledger import Choices, Ledger
from mmdata.store.building.plan import Source, make_plan
from mmdata.store.building.runners import Parcel, Results, Tasks, run_here, run_in_pool, run_on
from mmdata.store.building.summary import say_estimate, say_summary
from mmdata.store.building.tasks import Job, Outcome, size_of
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import MANIFEST, Manifest


class Run:
    def __init__(self, dataset: Any, source: Source, images: str, shard_bytes: int, area: WorkArea) -> None:
        self._dataset, self._source, self._area = dataset, source, area
        self._images, self._shard_bytes = images, shard_bytes
        self._recipe = self._fingerprint()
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

    def _fingerprint(self) -> Fingerprint:
        return fingerprint([without_epochs(self._source.dataset), self._images, self._shard_bytes])

    def _why_stale(self) -> str | None:
        if reason := self._ledger.why_stale(self._recipe.digest):
            return reason
        if not self._source.is_fetched and all(
            self._ledger.finished(key) for key, _ in self._source.parts(self._ledger.plan)
        ):
            return None
        _, choices, _ = self._planned
        return None if choices.settings == self._ledger.choices.settings else "the way to store it differs"

    @cached_property
    def _planned(self) -> tuple[Job, Choices, Inputs]:
        """This builds a few samples, so a no-op does without it."""
        area, files = self._area, self._recipe.data_files
        with watching(area.store, files) as watcher, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            contents = plan_contents(self._dataset, self._images)
        choices = Choices(
            json.loads(json.dumps(contents.settings)),
            [str(each.message) for each in caught if each.category is UserWarning],
            bool(contents.user_transforms(self._dataset)),
        )
        job = Job(self._source.dataset, contents, self._shard_bytes, area.store, area.staging, files)
        return job, choices, watcher.inputs

    def _start_over(self, reason: str) -> None:
        job, choices, read_first = self._planned
        if (self._area.store / MANIFEST).exists():
            say(f"Building {self._area.store} anew: {reason}")
        plan, inputs = make_plan(job, self._source)
        inputs.files |= read_first.files
        self._ledger.start_over(self._recipe.digest, choices, plan, inputs)

    def build(self, n_workers: int, executor: Executor | None) -> dict[str, Outcome]:
        """The outcome of every task, in the order of the rows."""
        outcomes: dict[str, Outcome] = {}
        with progress("Preparing rows", self._source.n_rows) as advance:
            tasks = self._open_tasks(outcomes, advance)
            if (first := next(tasks, None)) is None:
                return outcomes
            description = self._planned[0].contents.description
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
        job = dataclasses.replace(self._planned[0], shard_bytes=self._ledger.plan.shard_bytes)
        if executor is None and n_workers <= 1:
            return run_here(job, tasks, advance)
        if not self._source.is_splittable:
            _warn("only a builder's own stream can be shared out, so one process reads this one")
            return run_here(job, tasks, advance)
        parcel = Parcel(job, self._recipe.users_modules)
        if executor is None:
            return run_in_pool(parcel, tasks, advance, n_workers)
        return run_on(executor, parcel, tasks, advance, n_workers)

    def finish(self, outcomes: dict[str, Outcome]) -> None:
        shards = [entry for outcome in outcomes.values() for entry in outcome.shards]
        if not shards and isinstance(self._dataset, Iterator):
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
        say_summary(
            self._headline(is_new, len(outcomes)), self._source.dataset, [*outcomes.values()], n_bytes
        )

    def _headline(self, is_new: bool, n_tasks: int) -> str:
        if not is_new and not self._n_built:
            return f"{self._area.store} is up to date"
        n_kept = n_tasks - self._n_built
        return f"Prepared {self._area.store}" + f", keeping {n_kept} of {n_tasks} parts" * bool(n_kept)

    def _accept_used_state(self) -> None:
        """A transform may fill caches as it works. It is then still the one that made this store."""
        if self._recipe.digest and "_planned" in vars(self):
            after = self._fingerprint()
            if after.digest and after.file_digests == self._recipe.file_digests:
                self._ledger.add_alias(after.digest)

    def users_transforms(self) -> list[Any] | None:
        """The mesh transforms that a reader must be given, since a store names no user's code."""
        if not self._ledger.choices.needs_transforms:
            return None
        return self._planned[0].contents.user_transforms(self._dataset)


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=4)
