"""The journal of finished tasks. It lets `prepare` resume after a kill, and makes a repeat a no-op."""

import shutil
from collections.abc import Iterable
from typing import Any, NamedTuple

from mmdata.errors import DataError
from mmdata.store.building.inputs import InputFiles
from mmdata.store.building.plan import TaskPlan
from mmdata.store.building.tasks import TaskResult, TaskSummary
from mmdata.store.building.work_area import WorkArea
from mmdata.store.format.manifest import ShardEntry
from mmdata.store.reading.verify import damage_of

_PLAN = "plan"


class StorageDecision(NamedTuple):
    """What `plan_contents` decided and warned of, so that a no-op need not build samples to know it."""

    settings: dict[str, Any]
    warnings: list[str]
    needs_transforms: bool


class Journal:
    """A record for the plan and one for each finished task, all of which go stale together.

    That is because a transform may keep what it read in one task for the next.

    Attributes:
        used_network: Whether any sample came from somewhere that cannot be checked for changes.
    """

    def __init__(self, area: WorkArea) -> None:
        self._area = area
        self._header: dict[str, Any] = area.read_record(_PLAN) or {}
        self.used_network = False

    @property
    def plan(self) -> TaskPlan:
        return TaskPlan(*self._header["plan"])

    @property
    def storage(self) -> StorageDecision:
        return StorageDecision(*self._header["choices"])

    @property
    def fingerprint(self) -> str | None:
        fingerprint: str | None = self._header["recipes"][0]
        return fingerprint

    def why_stale(self, fingerprint: str | None) -> str | None:
        """Say why the journal does not hold for a dataset with this fingerprint, or return None."""
        if fingerprint is None or fingerprint not in self._header.get("recipes", ()):
            return "the rows, transforms or settings differ"
        for name in self._area.record_names():
            if (record := self._area.read_record(name)) is None:
                return "the notes of the last run are damaged"
            if (inputs := InputFiles(**record["inputs"])).used_network:
                return "downloads cannot be checked for changes"
            if file := inputs.first_change(self._area.store):
                return f"{file} has changed"
        return None

    def start_over(
        self, fingerprint: str | None, storage: StorageDecision, plan: TaskPlan, inputs: InputFiles
    ) -> None:
        self._area.delete_journal()
        # "recipes" lists the fingerprints that the records hold for. The keys are part of the stored format.
        self._header = {"recipes": [fingerprint], "choices": storage, "plan": plan, "inputs": vars(inputs)}
        self._area.write_record(_PLAN, self._header)
        self._area.delete_unused_shards()

    def add_alias(self, fingerprint: str) -> None:
        if fingerprint not in self._header["recipes"]:
            self._header["recipes"][1:] = [fingerprint]
            self._area.write_record(_PLAN, self._header)

    def finished(self, key: str) -> TaskSummary | None:
        """Return the task's summary if its shards are intact. A shard with a new stamp is read in full."""
        if (record := self._area.read_record(key)) is None:
            return None
        summary = TaskSummary(**record["outcome"])
        summary.shards = [ShardEntry(*entry) for entry in summary.shards]
        for entry, stamp in zip(summary.shards, record["stamps"], strict=True):
            if self._area.shard_stamp(entry) != stamp and damage_of(self._area.store, entry) is not None:
                return None
        return summary

    def commit(self, key: str, result: TaskResult) -> None:
        if file := result.inputs.shadowing_file():
            reason = (
                f"a worker in {result.inputs.cwd} read another file of this name: give image_dir and mesh_dir"
            )
            raise DataError(reason, file=file)
        for number, entry in enumerate(result.summary.shards):
            self._area.commit_shard(result.folder / str(number), entry)
        shutil.rmtree(result.folder, ignore_errors=True)
        stamps = [self._area.shard_stamp(entry) for entry in result.summary.shards]
        self._area.write_record(
            key, {"outcome": vars(result.summary), "stamps": stamps, "inputs": vars(result.inputs)}
        )
        self.used_network |= result.inputs.used_network

    def keep_only(self, keys: Iterable[str]) -> None:
        self._area.delete_records(set(self._area.record_names()) - {_PLAN, *keys})
