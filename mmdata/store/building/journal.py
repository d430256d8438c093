"""The journal of finished tasks, by which `prepare` builds only what is new or has changed."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from mmdata.errors import DataError
from mmdata.store.building.bucket_area import BucketArea
from mmdata.store.building.changes.inputs import (
    ABSENT,
    WORKING_FOLDER,
    Inputs,
    first_change,
    from_rows,
    state_of,
    to_rows,
)
from mmdata.store.building.changes.watching import Surroundings
from mmdata.store.building.plan import TaskPlan
from mmdata.store.building.recipe import Recipe
from mmdata.store.building.splitting import Numbering
from mmdata.store.building.tasks import TaskResult, TaskSummary
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import ShardEntry

_HEADER = "recipe"
_SHARED = "shared-"


class StorageDecision(NamedTuple):
    """What `plan_contents` decided and warned of, so that a no-op need not build samples to know it."""

    settings: dict[str, Any]
    numbering: Numbering
    warnings: list[str]
    needs_transforms: bool


class Journal:
    """A header with the recipe, records of the inputs that all rows share, and one of each finished task.

    Attributes:
        changes: Why tasks that an earlier run finished must be built again.
    """

    def __init__(self, area: WorkArea | BucketArea, around: Surroundings) -> None:
        self._area, self._roots = area, around.roots_here()
        self._header: dict[str, Any] = area.read_record(_HEADER) or {}
        self._shared: Inputs = {}
        self.changes: list[str] = []

    @property
    def plan(self) -> TaskPlan:
        return TaskPlan(*self._header["plan"])

    @property
    def storage(self) -> StorageDecision:
        return StorageDecision(*self._header["storage"])

    def why_stale(self, recipe: Recipe) -> str | None:
        """Say why no task of the journal holds for this recipe, or return None."""
        if not self._header:
            return "it has no notes of what this version built it from"
        differences = [recipe.difference(Recipe(*each)) for each in self._header["recipes"]]
        if all(differences):
            return differences[0]
        for name in (name for name in self._area.record_names() if name.startswith(_SHARED)):
            if (record := self._area.read_record(name)) is None:
                return "the notes of the last run are damaged"
            if change := first_change(inputs := from_rows(record), self._roots, self._area.store):
                return change
            self._refresh(name, record, to_rows(inputs))
            self._shared |= inputs
        return None

    def start_over(self, recipe: Recipe, storage: StorageDecision, plan: TaskPlan) -> None:
        # The header goes first, since the other records count only beside it.
        self._area.delete_records(sorted(self._area.record_names(), key=lambda name: name != _HEADER))
        self._header, self._shared = {"recipes": [recipe], "storage": storage, "plan": plan}, {}

    def begin(self, shared: Inputs) -> None:
        """Record these inputs, and then the header that makes the journal count."""
        self._add_shared(shared)
        self._refresh(_HEADER, self._area.read_record(_HEADER), self._header)

    def add_alias(self, recipe: Recipe) -> None:
        if all(recipe.difference(Recipe(*each)) for each in self._header["recipes"]):
            self._header["recipes"][1:] = [recipe]
            self._area.write_record(_HEADER, self._header)

    def finished(self, key: str) -> TaskSummary | None:
        """Return the task's summary, if its inputs are unchanged and its shards intact."""
        if (record := self._area.read_record(key)) is None:
            return None
        if change := first_change(inputs := from_rows(record["inputs"]), self._roots, self._area.store):
            self.changes.append(change)
            return None
        shards = [ShardEntry(*entry) for entry in record["shards"]]
        stamps = list(map(self._area.stamp_if_intact, shards, record["stamps"]))
        if None in stamps:
            self.changes.append("a shard is missing or damaged")
            return None
        self._refresh(key, record, record | {"inputs": to_rows(inputs), "stamps": stamps})
        left_out = {at: error and DataError(**error) for at, error in record["left_out"]}
        return TaskSummary(shards, record["n_cut"], left_out)

    def commit(self, key: str, result: TaskResult) -> None:
        if result.cwd != self._roots[WORKING_FOLDER]:
            self._check_same_files(result)
        summary = result.summary
        record = {
            "shards": summary.shards,
            "stamps": self._area.commit_shards(result),
            "n_cut": summary.n_cut,
            "left_out": [(at, error and _fields_of(error)) for at, error in summary.left_out.items()],
            "inputs": to_rows(result.own_inputs),
        }
        self._add_shared(result.shared_inputs)
        self._area.write_record(key, record)

    def _check_same_files(self, result: TaskResult) -> None:
        """Refuse the work of a worker to which a relative path meant another file than it does here."""
        for each, state in (result.own_inputs | result.shared_inputs).items():
            if (each.kind, each.root) == ("file", WORKING_FOLDER):
                here = state_of(each.kind, path := each.path(self._roots), None)
                if here.digest not in (ABSENT, state.digest):
                    reason = f"a worker in {result.cwd} sees another file of this name, or none"
                    raise DataError(f"{reason}: give image_dir and mesh_dir", file=Path(path))

    def _add_shared(self, inputs: Inputs) -> None:
        # A file that has changed since it was first read must keep its first digest.
        if new := {each: state for each, state in inputs.items() if each not in self._shared}:
            rows = to_rows(new)
            self._area.write_record(_SHARED + xxhash.xxh3_128_hexdigest(json.dumps(rows).encode()), rows)
            self._shared |= new

    def _refresh(self, name: str, before: Any, record: Any) -> None:
        if before != record and before != json.loads(json.dumps(record)):
            self._area.write_record(name, record)

    def keep_only(self, keys: Iterable[str]) -> None:
        others = set(self._area.record_names()) - {_HEADER, *keys}
        self._area.delete_records(name for name in others if not name.startswith(_SHARED))


def _fields_of(error: DataError) -> dict[str, Any]:
    return {name: getattr(error, name) for name in ("reason", "row", "column", "file", "code")}
