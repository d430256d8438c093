"""The report on a store."""

from pathlib import Path
from typing import Any

from mmdata.config.requirements import ModelRequirements
from mmdata.errors import DataError, StoreError
from mmdata.progress import with_progress
from mmdata.report.findings import Report
from mmdata.report.survey import Scope, Survey
from mmdata.store.format.manifest import MANIFEST, SHARDS, WORK, hold, is_manifest
from mmdata.store.format.mesh_steps import user_steps
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.store.reading.verify import damage_of

_SPLIT = "store"


def is_store(path: Path) -> bool:
    """Also one that is damaged or unfinished."""
    has_manifest = (path / MANIFEST).is_file()
    return (path / WORK).is_dir() or (
        has_manifest and ((path / SHARDS).is_dir() or is_manifest(path / MANIFEST))
    )


def survey_store(report: Report, path: Path, scope: Scope, transform: Any, max_seq_len: int | None) -> None:
    """`transform` decodes the tokens. Without it, they are shown as ids."""
    survey = Survey(report, scope, transform, max_seq_len, makes_samples=False)
    if scope.limit is None:
        for error in _damage(path.absolute()):
            survey.add_fault(_SPLIT, error)
    survey.add_split(_SPLIT, lambda: _open(path), ModelRequirements(pack_length=max_seq_len))
    survey.finish()


def _damage(path: Path) -> list[StoreError]:
    """A changed byte may read as a valid token, so only the checksums find it."""
    try:
        lease = hold(path)
    except StoreError:  # Opening the store reports it.
        return []
    entries = dict.fromkeys(lease.manifest.shards)
    return list(filter(None, (damage_of(path, entry) for entry in with_progress(entries, "Checking shards"))))


def _open(path: Path) -> PreparedDataset:
    store = PreparedDataset(path)
    if user_steps(store.manifest.contents.get("mesh_transforms", [])):
        raise DataError(
            "the store runs your own mesh transform, and holds no code: inspect its config", file=path
        )
    return store
