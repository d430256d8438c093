"""What `prepare` was asked to store, and how it will. Finding that out writes nothing."""

import json
import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mmdata.errors import DataError
from mmdata.store.building.changes.inputs import Inputs
from mmdata.store.building.changes.watching import unwatched, watching
from mmdata.store.building.choices import MESH_CHOICES
from mmdata.store.building.contents import Contents, plan_contents
from mmdata.store.building.journal import StorageDecision
from mmdata.store.building.recipe import Inspection, inspect_recipe
from mmdata.store.building.splitting import TaskSplitter
from mmdata.store.building.tasks import one_thread
from mmdata.store.format.bucket import Bucket, locate

SHARD_BYTES = 256 << 20


class PlannedContents(NamedTuple):
    contents: Contents
    storage: StorageDecision
    shared_inputs: Inputs


class PrepareRequest:
    """The arguments of `prepare`.

    Attributes:
        path: The store as it was named. `store` is the same, without symbolic links.
    """

    def __init__(
        self,
        dataset: Any,
        path: str | os.PathLike[str],
        *,
        images: str = "auto",
        meshes: str = "auto",
        shard_bytes: int = SHARD_BYTES,
        storage_options: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> None:
        if meshes not in MESH_CHOICES:
            raise DataError(f"meshes must be 'auto', 'copy' or 'refer', not {meshes!r}")
        self.dataset, self.shard_bytes, self.force = dataset, shard_bytes, force
        self.path = locate(path, storage_options)
        self.store = self.path.resolve() if isinstance(self.path, Path) else self.path
        self.splitter = TaskSplitter(dataset)
        self.has_built_samples = False
        self._images = images
        self._copies_meshes = meshes == "copy" or (meshes == "auto" and isinstance(self.store, Bucket))

    @cached_property
    def inspection(self) -> Inspection:
        """Once it is taken, no sample may be built unwatched, since a transform may keep what it reads."""
        return self.inspect()

    def inspect(self) -> Inspection:
        settings = [self._images, self._copies_meshes, self.shard_bytes]
        return inspect_recipe(self.splitter.dataset, settings, self.store)

    @property
    def probed(self) -> Any:
        """The dataset, in a form whose first samples can be built without deciding on all its rows."""
        return self.splitter.dataset if self.splitter.undecided else self.dataset

    @cached_property
    def planned(self) -> PlannedContents:
        """Decide on the store's contents. This builds a few samples, so a no-op does without it."""
        with (
            one_thread(),
            watching(self.inspection.surroundings) as watcher,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", UserWarning)
            with unwatched():
                for file in self.inspection.held_files:
                    watcher.note_opened("file", file, is_held=True)
            contents = plan_contents(self.probed, self._images, copies_meshes=self._copies_meshes)
        self.has_built_samples = True
        draws_when_read = contents.settings["mesh_transforms"] or "image_transforms" in contents.settings
        storage = StorageDecision(
            json.loads(json.dumps(contents.settings)),
            "absolute" if contents.frozen_reasons else "relative" if draws_when_read else "none",
            [str(each.message) for each in caught if each.category is UserWarning],
            bool(contents.user_transforms(self.probed)),
        )
        return PlannedContents(contents, storage, watcher.shared)
