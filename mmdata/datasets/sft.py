"""Rows to samples, one at a time."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from torch.utils.data import Dataset

from mmdata.datasets.sample import Sample, checked_index, finish_sample
from mmdata.errors import DataError, located
from mmdata.io.rows.source import open_rows
from mmdata.mesh.mesh import Mesh
from mmdata.messages.message import Message, map_meshes, meshes_of, validate_messages
from mmdata.progress import with_progress
from mmdata.transforms.compose import apply_transform

Transform = Callable[[Any], Mapping[str, Any]]


class SFTDataset(Dataset[Sample]):
    """Samples for supervised fine-tuning: row, message transform, mesh transform, model transform.

    `message_transform` turns a row into `{"messages": [Message, ...]}`. The other arguments are those of
    `multimodal_instruct_dataset`.

    Attributes:
        skipped: The error of each row that `on_error="skip"` left out.
    """

    def __init__(
        self,
        *,
        source: Any,
        message_transform: Transform,
        model_transform: Transform,
        mesh_transform: Callable[..., Mesh] | None = None,
        filter_fn: Callable[[dict[str, Any]], bool] | None = None,
        split: str = "train",
        on_error: Literal["raise", "skip"] = "raise",
        seed: int = 0,
        **load_dataset_kwargs: Any,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise DataError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        self.message_transform = message_transform
        self.model_transform = model_transform
        self.mesh_transform = mesh_transform
        self.seed = seed
        self.epoch = 0
        self.skipped: list[DataError] = []
        self._rows = open_rows(source, split=split, allow_bad_rows=on_error == "skip", **load_dataset_kwargs)
        self._check_source(source)
        self._numbers = self._rows.numbers
        if filter_fn is not None or on_error == "skip":
            self._select(filter_fn, skip_bad_rows=on_error == "skip")

    def _check_source(self, source: Any) -> None:
        if not len(self._rows):
            raise DataError(f"there are no rows in {source!r:.200}")
        if check_columns := getattr(self.message_transform, "check_columns", None):
            tables = self._rows.columns_by_file()
            with located(file=tables[0][1]):
                check_columns(list({column: None for columns, _ in tables for column in columns}))

    def _select(self, filter_fn: Callable[[dict[str, Any]], bool] | None, skip_bad_rows: bool) -> None:
        """Decide on every row now, so that the length is true and no row ever stands in for another."""
        kept = np.zeros(len(self._numbers), dtype=bool)
        for index in with_progress(range(len(kept)), "Checking rows"):
            number = int(self._numbers[index])
            try:
                with self._rows.reading(number) as row:
                    wanted = filter_fn is None or filter_fn(row)
                if wanted and skip_bad_rows:
                    self[index]
                kept[index] = bool(wanted)
            except DataError as error:
                if not skip_bad_rows:
                    raise
                # A copy, since the traceback would keep the row's images alive.
                self.skipped.append(
                    DataError(error.reason, row=error.row, column=error.column, file=error.file)
                )
        self._numbers = self._numbers[kept]
        if self.skipped:
            summary = f"skipped {len(self.skipped)} of {len(kept)} rows (see dataset.skipped)"
            warnings.warn(f"{summary}. The first: {self.skipped[0]}", stacklevel=3)

    def set_epoch(self, epoch: int) -> None:
        """Give random mesh transforms fresh draws. Call it before a loader starts its workers."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Sample:
        number = self._row_number(index)
        with self._rows.reading(number) as row:
            conversation = self._conversation(row, number)
            # Taken first, because a model transform may consume the messages.
            meshes = meshes_of(conversation.get("messages", ()))
            return finish_sample(self.model_transform(conversation), meshes)

    def messages(self, index: int) -> list[Message]:
        """The conversation that the model transform is given for this sample."""
        number = self._row_number(index)
        with self._rows.reading(number) as row:
            return list(self._conversation(row, number)["messages"])

    def _row_number(self, index: int) -> int:
        return int(self._numbers[checked_index(index, len(self))])

    def _conversation(self, row: dict[str, Any], number: int) -> dict[str, Any]:
        conversation = dict(self.message_transform(row))
        if "messages" in conversation:
            validate_messages(conversation["messages"])
            if (transform := self.mesh_transform) is not None:
                conversation["messages"] = map_meshes(
                    conversation["messages"],
                    lambda mesh, at: apply_transform(transform, mesh, (self.seed, self.epoch, number, at)),
                )
        return conversation

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped)} skipped" if self.skipped else ""
        return f"SFTDataset({len(self)} samples{skipped})"
