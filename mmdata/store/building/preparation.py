"""One call of `prepare`: decide what is left to do, have it done, and commit the manifest."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, cast

from mmdata.datasets.streaming import StreamingDataset
from mmdata.errors import DataError
from mmdata.io.url_paths import is_url
from mmdata.progress import progress, say
from mmdata.reprs import counted
from mmdata.store.building.bucket_area import BucketArea
from mmdata.store.building.changes.watching import watching
from mmdata.store.building.journal import Journal
from mmdata.store.building.plan import is_outgrown, plan_tasks
from mmdata.store.building.provenance import describe_provenance
from mmdata.store.building.request import PrepareRequest
from mmdata.store.building.runners import Results, run_in_pool, run_in_process, run_on_executor
from mmdata.store.building.sources import hold_rows, sources_of, with_held_rows
from mmdata.store.building.summary import left_out_of, say_estimate, say_summary, say_update, skipped_in
from mmdata.store.building.tasks import Task, TaskContext, TaskSummary, build_samples
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.bucket import Bucket
from mmdata.store.format.manifest import Manifest


class Preparation:
    """Carries out a request, while the store is locked."""

    def __init__(self, request: PrepareRequest, area: WorkArea | BucketArea) -> None:
        self._request, self._splitter, self._area = request, request.splitter, area
        self._inspection = request.inspection
        self._journal = Journal(area, self._inspection.surroundings)
        self._earlier = area.manifest()
        self._tasks: list[Task] = []
        self._summaries: dict[str, TaskSummary] = {}
        self._built: set[str] = set()
        if obstacle := self._inspection.obstacle:
            _warn(
                f"the dataset cannot be fingerprinted ({obstacle}), so every prepare builds it "
                "anew. A transform can say what it depends on in a method mmdata_fingerprint()"
            )
        self._is_fresh = False
        if reason := self._why_stale():
            self._start_over(reason)
        self._unfinished = self._find_unfinished()
        # Other rows may call for another way to store them.
        if self._unfinished and not self._is_fresh:
            if request.planned.storage[:2] != self._journal.storage[:2]:
                self._start_over("the way to store these rows differs")
                self._unfinished = self._find_unfinished()
            self._journal.begin(request.planned.shared_inputs)
        for message in self._journal.storage.warnings:
            _warn(message)

    def _why_stale(self) -> str | None:
        if self._request.force:
            return "it is forced"
        if reason := self._journal.why_stale(self._inspection.recipe):
            return reason
        return "it has outgrown its small shards" if is_outgrown(self._journal.plan, self._splitter) else None

    def _context(self, shard_bytes: int) -> TaskContext:
        area, contents, found = self._area, self._request.planned.contents, self._inspection
        return TaskContext(
            self._splitter.dataset,
            contents,
            shard_bytes,
            area.store,
            area.staging,
            found.surroundings,
            found.user_modules,
        )

    def _start_over(self, reason: str) -> None:
        _, storage, read_first = self._request.planned
        if self._earlier is not None:
            say(f"Building {self._area.store} anew: {reason}")
        plan, inputs = plan_tasks(self._context(self._request.shard_bytes), self._splitter)
        self._journal.start_over(self._inspection.recipe, storage, plan)
        self._journal.begin(inputs | read_first)
        self._area.delete_unused_shards()
        self._is_fresh = True

    def _find_unfinished(self) -> Iterable[Task]:
        """Return the tasks that no earlier run finished. Those of a stream are found as it is read."""
        self._tasks, self._summaries = [], {}
        return self._each_unfinished() if self._splitter.is_fetched else list(self._each_unfinished())

    def _each_unfinished(self) -> Iterator[Task]:
        for task in self._splitter.tasks(self._journal.plan.rows_per_task, self._journal.storage.numbering):
            # A stream's rows would fill the memory.
            self._tasks.append(
                task._replace(rows=[row._replace(cells={}) for row in task.rows])
                if isinstance(task.rows, list)
                else task
            )
            if task.key not in self._summaries:
                finished = self._journal.finished(task.key)
                self._summaries[task.key] = finished or TaskSummary()
                if finished is None or not self._still_skips(task, finished):
                    yield task

    def _still_skips(self, task: Task, finished: TaskSummary) -> bool:
        """Whether the task's bad rows are still to be skipped. Those with a bad URL are tried again."""
        dataset, errors = self._splitter.dataset, {at: each for at, each in finished.left_out.items() if each}
        if errors and not (isinstance(dataset, StreamingDataset) and dataset.skip_bad_rows):
            return False
        for at in (at for at, error in errors.items() if is_url(error.file)):
            assert task.rows is not None
            row = Task("", task.rows[at : at + 1])
            context = self._context(self._journal.plan.shard_bytes)
            with watching(context.surroundings) as watcher:
                samples = list(build_samples(context, row, TaskSummary()))
            self._journal.begin(watcher.shared)
            if samples:
                self._journal.changes.append(f"{errors[at].file} can now be read")
                return False
        return True

    def build(self, n_workers: int, executor: Executor | None) -> None:
        """Run the unfinished tasks."""
        tasks = iter(self._unfinished)
        if (first := next(tasks, None)) is None:
            return
        known = (
            self._unfinished if isinstance(self._unfinished, list) and self._splitter.is_splittable else None
        )
        if self._is_fresh:
            description = self._request.planned.contents.description
            say_estimate(self._area, self._splitter, self._journal.plan, known, description)
        else:
            say_update(self._area.store, self._journal.changes, self._earlier is not None, known, self._tasks)
        with (
            progress("Preparing rows", sum(task.n_rows for task in known) if known else None) as advance,
            closing(self._results(chain([first], tasks), advance, n_workers, executor)) as results,
        ):
            for key, result in results:
                self._journal.commit(key, result)
                self._summaries[key] = result.summary
                self._built.add(key)
                for message, category in result.warnings:
                    _warn(message, category)

    def _results(
        self, tasks: Iterator[Task], advance: Callable[[int], None], n_workers: int, executor: Executor | None
    ) -> Results:
        context = self._context(self._journal.plan.shard_bytes)
        if executor is None and n_workers <= 1:
            return run_in_process(context, tasks, advance)
        if not self._splitter.is_splittable:
            _warn("only a builder's own stream can be shared out, so one process reads this one")
            return run_in_process(context, tasks, advance)
        if executor is None:
            return run_in_pool(context, tasks, advance, n_workers)
        if isinstance(context.store, Bucket) and not self._splitter.is_fetched:
            # These workers need share no files, so each task brings its rows.
            dataset = context.dataset
            context = replace(context, dataset=with_held_rows(dataset, [{}] * len(sources_of(dataset))))
            tasks = (task._replace(held=hold_rows(dataset, cast(range, task.rows))) for task in tasks)
        return run_on_executor(executor, context, tasks, advance, n_workers)

    def finish(self) -> None:
        """Commit the manifest, and tell a dataset that has not yet looked which of its rows are bad."""
        done = [(task, self._summaries[task.key]) for task in self._tasks]
        shards = [entry._replace(row_offset=task.row_offset) for task, each in done for entry in each.shards]
        if not shards and isinstance(self._request.dataset, Iterator):
            raise DataError("the iterator gave no samples. If it is used up, make a new one")
        left_out = left_out_of(self._splitter.dataset, done)
        if self._splitter.undecided:
            self._splitter.undecided.settle(left_out)
        errors = [] if self._splitter.undecided else list(filter(None, left_out.values()))
        skipped = [*skipped_in(self._request.dataset), *errors]
        if skipped and not shards and self._earlier and self._earlier.shards:
            raise DataError(f"every row was skipped, so the store stays as it was. The first: {skipped[0]}")
        settings, headline = self._journal.storage.settings, f"{self._area.store} is up to date"
        if self._built or self._earlier is None or self._earlier[:2] != (shards, settings):
            provenance = describe_provenance(self._request.dataset)
            if (manifest := Manifest(shards, settings, provenance)) != self._earlier:
                self._area.commit_manifest(manifest)
            headline = f"Prepared {self._area.store}"
            if n_kept := sum(task.key not in self._built for task in self._tasks):
                headline += f", keeping {n_kept} of {len(done)} parts"
        self._journal.keep_only(self._summaries)
        self._area.delete_unused_shards()
        self._add_recipe_after_build()
        n_bytes = sum(map(self._area.shard_bytes, {entry.name: entry for entry in shards}.values()))
        say_summary(headline, [each for _, each in done], skipped, n_bytes)
        if errors:  # A stream has no other way to report them.
            _warn(f"skipped {counted(len(skipped), 'bad row')}. The first: {skipped[0]}")

    def _add_recipe_after_build(self) -> None:
        """Also accept the recipe from after the build, since a transform may have filled its caches."""
        found = self._inspection
        if not found.obstacle and found.surroundings.searched and self._request.has_built_samples:
            after = self._request.inspect()
            if self._built and not self._is_fresh and after.recipe.difference(found.recipe):
                say("A transform keeps state. If its samples depend on earlier rows, force a full build")
            if not after.obstacle and after.recipe.paths == found.recipe.paths:
                self._journal.add_alias(after.recipe)

    def user_transforms(self) -> dict[str, Any]:
        """Return the keywords that a reader must be given, since a store holds no user's code."""
        if not self._journal.storage.needs_transforms:
            return {}
        return self._request.planned.contents.user_transforms(self._request.dataset)


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, stacklevel=5)
