"""The report on a store."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mmdata.config.credentials import shown_override
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.errors import DataError, StoreError
from mmdata.progress import with_progress
from mmdata.report.findings import Report
from mmdata.report.split_reader import SplitReader
from mmdata.report.survey import Scope, Survey
from mmdata.store.building.provenance import describe_transform
from mmdata.store.format.manifest import MANIFEST, SHARDS, WORK, hold, is_manifest, part_stores, stores_in
from mmdata.store.format.mesh_steps import user_steps
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.store.reading.verify import damage_of
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

_PACK_LENGTH_OVERRIDE = re.compile(r"transform\.max_seq_len=([1-9][0-9]*)")


def is_store(path: Path) -> bool:
    """Whether the path holds a store, even a damaged or unfinished one."""
    has_manifest = (path / MANIFEST).is_file()
    return (
        (path / WORK).is_dir()
        or bool(part_stores(path))
        or (has_manifest and ((path / SHARDS).is_dir() or is_manifest(path / MANIFEST)))
    )


def inspect_store(
    report: Report, path: Path, overrides: Sequence[str], model: str | None, scope: Scope
) -> None:
    """Fill the report from a store. `model` only decodes the tokens, which are otherwise shown as ids."""
    max_seq_len = None
    for override in overrides:
        if (match := _PACK_LENGTH_OVERRIDE.fullmatch(override)) is None:
            shown = shown_override(override)
            raise DataError(f"a store takes only transform.max_seq_len=N, to plan packs, and not {shown!r}")
        max_seq_len = int(match[1])
    report.tokenizer = model
    if model is None:
        report.notes.append("tokens are shown as ids: pass --model with the store's model to read them")
    transform = None if model is None else HuggingFaceTransform(model)
    survey = Survey(report, scope, transform, max_seq_len, SampleChecks(None))
    for store in stores_in(path):
        split = "store" if store == path else f"store.{store.name}"
        if scope.limit is None:
            _check_shards(report, store.absolute(), split)
        reader = SplitReader(survey, split, ModelRequirements(pack_length=max_seq_len))
        reader.read(partial(_open_store, store))
    made = {each.transform.vocabulary for split in report.splits for each in split.made_by if each.transform}
    if transform is not None and made - {None, describe_transform(transform).vocabulary}:
        report.notes.append(f"the text is shown wrong, since {model} lacks the store's vocabulary")


def _check_shards(report: Report, path: Path, split: str) -> None:
    """Report the damaged shards. A changed byte may read as a valid token, so only the checksums find it."""
    try:
        lease = hold(path)
    except StoreError:  # Opening the store reports it.
        return
    for entry in with_progress(dict.fromkeys(lease.manifest.shards), "Checking shards"):
        if error := damage_of(path, entry):
            report.add_problem(error, split)


def _open_store(path: Path) -> PreparedDataset:
    store = PreparedDataset(path)
    if user_steps(store.manifest.contents.get("mesh_transforms", [])):
        reason = "the store runs your own mesh transform, and holds no code: inspect its config"
        raise DataError(reason, file=path)
    return store
