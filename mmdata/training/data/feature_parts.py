"""Where a store's features are kept, and making those that are missing or damaged."""

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from rich.filesize import decimal
from transformers import TrainingArguments

from mmdata.local_paths import cache_folder
from mmdata.ranks import Ranks
from mmdata.store.format.features import FeaturePart, plan_parts
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.store.reading.verify import damage_in
from mmdata.training.data.store_checks import own_share

logger = logging.getLogger(__name__)

# The share of the disk's free space that the features may take. Checkpoints may need the rest.
_SHARE_OF_DISK = 0.9


class NoFeaturesError(Exception):
    """Says why this run can have no cache of features."""


def precision_of(arguments: TrainingArguments) -> torch.dtype | None:
    return torch.bfloat16 if arguments.bf16 else torch.float16 if arguments.fp16 else None


def is_writable_store(stored: PreparedDataset) -> bool:
    return isinstance(stored.path, Path) and os.access(stored.path, os.W_OK)


class FeatureParts:
    """The cached features of one store. Every rank must construct it and call `complete`.

    Attributes:
        root: Where new features go: the store if it is writable, or else this machine's cache.
    """

    def __init__(
        self,
        stored: PreparedDataset,
        arguments: TrainingArguments,
        ranks: Ranks,
        cache_dir: str | None = None,
    ) -> None:
        self._stored, self._arguments, self._ranks = stored, arguments, ranks
        self._folder = folder = stored.path if isinstance(stored.path, Path) else None
        is_writable = all(ranks.gather(is_writable_store(stored)))
        self.root = folder if folder and is_writable else cache_folder(stored.cache_dir or cache_dir)
        self._is_in_cache = not is_writable

    def room_problem(self, n_bytes: int) -> str | None:
        """Say why `root` cannot take this many bytes, or return None if it can."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            return f"{self.root} cannot be made ({error.strerror}): set cache_dir"
        if not os.access(self.root, os.W_OK):
            return f"{self.root} is read-only: set cache_dir"
        if n_bytes > _SHARE_OF_DISK * (free := shutil.disk_usage(self.root).free):
            return f"they would take up to {decimal(n_bytes)}, and {self.root} has {decimal(free)} free"
        return None

    def complete(
        self,
        n_values: list[int],
        keys: Sequence[str],
        obstacle: Callable[[list[FeaturePart]], str | None],
        build: Callable[[list[FeaturePart]], None],
    ) -> list[FeaturePart]:
        """Check the parts that exist, build the rest, and return them all.

        Before anything is built, `obstacle` may return a reason not to, which is raised as NoFeaturesError.
        """
        parts = self._checked_parts(n_values, keys)
        missing = _missing(parts)
        share = own_share(missing, self._ranks, each_machine=self._is_in_cache)
        precision = precision_of(self._arguments)
        with torch.autocast(self._arguments.device.type, precision, enabled=precision is not None):
            is_first = bool(share) and share[0] == missing[0]
            reasons = self._ranks.on_each(lambda: obstacle(missing) if is_first else None)
            if reason := next(filter(None, reasons), None):
                raise NoFeaturesError(reason)
            self._ranks.on_each(lambda: build(share) if share else None)
            # Machines may have separate disks under one path. Each then builds what it still lacks.
            rest = own_share(_missing(parts), self._ranks)
            self._ranks.on_each(lambda: build(rest) if rest else None)
        return parts

    def _checked_parts(self, n_values: list[int], keys: Sequence[str]) -> list[FeaturePart]:
        parts = list(plan_parts(self.root, self._stored.manifest.shards, n_values, keys))
        if self._is_in_cache and self._folder is not None:
            # A read-only store may have been given its features while it could be written.
            inside = list(plan_parts(self._folder, self._stored.manifest.shards, n_values, keys))
            damaged = self._damaged(inside, delete=False)
            pairs = zip(inside, parts, strict=True)
            parts = [own if own.saved() and own.folder not in damaged else other for own, other in pairs]
        self._damaged([part for part in parts if part.folder.is_relative_to(self.root)], delete=True)
        return parts

    def _damaged(self, parts: list[FeaturePart], *, delete: bool) -> set[Path]:
        saved = {part.folder: (part, folder) for part in parts if (folder := part.saved())}
        share = own_share(list(saved.values()), self._ranks)

        def check() -> list[Path]:
            found = []
            for part, folder in share:
                if error := damage_in(folder, part.entry(folder)):
                    logger.warning("Cached features are damaged, and will be made again: %s", error)
                    found.append(part.folder)
                    if delete:
                        shutil.rmtree(part.folder, ignore_errors=True)
            return found

        return {folder for found in self._ranks.on_each(check) for folder in found}


def _missing(parts: list[FeaturePart]) -> list[FeaturePart]:
    return list({part.folder: part for part in parts if not part.saved()}.values())
