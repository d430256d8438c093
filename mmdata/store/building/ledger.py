"""The notes of finished tasks. They let a run go on after a kill, and make a repeated one a no-op."""

import shutil
from collections.abc import Iterable
from typing import Any, NamedTuple

from mmdata.errors import DataError
from mmdata.store.building.inputs import Inputs
from mmdata.store.building.plan import Plan
from mmdata.store.building.tasks import Built, Outcome
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.reading.verify import damage_of

_PLAN = "plan"


class Choices(NamedTuple):
    """What `plan_contents` decided and warned of, so that a no-op need not build samples to know it."""

    settings: dict[str, Any]
    warnings: list[str]
    needs_transforms: bool


class Ledger:
    """Notes hold together or not at all: a transform may keep what it read in one task for the next.

    Attributes:
        used_network: Whether any sample came from somewhere that cannot be checked for changes.
    """

    def __init__(self, area: WorkArea) -> None:
        self._area = area
        self._head: dict[str, Any] = area.read_note(_PLAN) or {}
        self.used_network = False

    @property
    def plan(self) -> Plan:
        return Plan(*self._head["plan"])

    @property
    def choices(self) -> Choices:
        return Choices(*self._head["choices"])

    @property
    def recipe(self) -> str | None:
        recipe: str | None = self._head["recipes"][0]
        return recipe

    def why_stale(self, recipe: str | None) -> str | None:
        """Why the notes do not hold for a dataset with this fingerprint. None if they do."""
        if recipe is None or recipe not in self._head.get("recipes", ()):
            return "the rows, transforms or settings differ"
        for name in self._area.note_names():
            if (note := self._area.read_note(name)) is None:
                return "the notes of the last run are damaged"
            if (inputs := Inputs(**note["inputs"])).used_network:
                return "downloads cannot be checked for changes"
            if file := inputs.first_change(self._area.store):
                return f"{file} has changed"
        return None

    def start_over(self, recipe: str | None, choices: Choices, plan: Plan, inputs: Inputs) -> None:
        self._area.forget_all()
        self._head = {"recipes": [recipe], "choices": choices, "plan": plan, "inputs": vars(inputs)}
        self._area.write_note(_PLAN, self._head)
        self._area.delete_unused_shards()

    def add_alias(self, recipe: str) -> None:
        if recipe not in self._head["recipes"]:
            self._head["recipes"][1:] = [recipe]
            self._area.write_note(_PLAN, self._head)

    def finished(self, key: str) -> Outcome | None:
        """The task's outcome, if its shards are there. One that was written to since is read in full."""
        if (note := self._area.read_note(key)) is None:
            return None
        outcome = Outcome(**note["outcome"])
        outcome.shards = [ShardEntry(*entry) for entry in outcome.shards]
        for entry, stamp in zip(outcome.shards, note["stamps"], strict=True):
            if self._area.shard_stamp(entry) != stamp and damage_of(self._area.store, entry) is not None:
                return None
        return outcome

    def commit(self, key: str, built: Built) -> None:
        if file := built.inputs.found_elsewhere():
            reason = (
                f"a worker in {built.inputs.cwd} read another file of this name: give image_dir and mesh_dir"
            )
            raise DataError(reason, file=file)
        for number, entry in enumerate(built.outcome.shards):
            self._area.commit_shard(built.folder / str(number), entry)
        shutil.rmtree(built.folder, ignore_errors=True)
        stamps = [self._area.shard_stamp(entry) for entry in built.outcome.shards]
        self._area.write_note(
            key, {"outcome": vars(built.outcome), "stamps": stamps, "inputs": vars(built.inputs)}
        )
        self.used_network |= built.inputs.used_network

    def keep_only(self, keys: Iterable[str]) -> None:
        self._area.forget(set(self._area.note_names()) - {_PLAN, *keys})
