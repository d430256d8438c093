"""Turns what `mmdata inspect` is given into datasets for the report. It needs no `train` extra."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmdata.datasets.packed import refuse_splitting
from mmdata.datasets.packing import pack_length
from mmdata.errors import DataError
from mmdata.report.checks import Demands, NoTokenizer
from mmdata.report.findings import Group, Remark, Report
from mmdata.report.remarks import cause_of
from mmdata.report.stores import is_store, survey_store
from mmdata.report.survey import Scope, Survey, reporting_to
from mmdata.training.components import COMPONENT, instantiate
from mmdata.training.config import Config, load_config
from mmdata.training.data import build_transform
from mmdata.training.packs import unpacked
from mmdata.training.proposal import propose
from mmdata.transforms.huggingface import HuggingFaceTransform

_TOKENIZER_OVERRIDE = re.compile(r"\s*(model|transform\.model|transform\._component_)\s*=")
_STORE_OVERRIDE = re.compile(r"transform\.max_seq_len=([1-9][0-9]*)")


def inspect_source(source: Path, overrides: Sequence[str], model: str | None, scope: Scope) -> Report:
    """Report on a data file, a config or a store. What keeps it from being read is one of the problems."""
    report = Report(str(source))
    try:
        with reporting_to(report):
            if not source.exists():
                raise DataError("there is no such data file, config or store", file=source)
            if is_store(source):
                _inspect_store(report, source, overrides, model, scope)
            elif source.suffix.lower() in (".yaml", ".yml"):
                _inspect_config(report, load_config(source, overrides, to_train=False), model, scope)
            else:
                _inspect_file(report, source, overrides, model, scope)
    except DataError as error:
        report.problems.append(Group(cause_of(error.reason), [Remark.of(error, None)]))
    return report


def _inspect_store(
    report: Report, path: Path, overrides: Sequence[str], model: str | None, scope: Scope
) -> None:
    max_seq_len = None
    for override in overrides:
        if (match := _STORE_OVERRIDE.fullmatch(override)) is None:
            raise DataError(
                f"a store takes only transform.max_seq_len=N, to plan packs, and not {override!r}"
            )
        max_seq_len = int(match[1])
    report.tokenizer = model
    if model is None:
        report.notes.append("tokens are shown as ids: pass --model with the store's model to read them")
    survey_store(report, path, scope, None if model is None else HuggingFaceTransform(model), max_seq_len)


def _inspect_file(
    report: Report, file: Path, overrides: Sequence[str], model: str | None, scope: Scope
) -> None:
    report.proposal, config, notes = propose(file, overrides, model)
    report.notes += notes
    if model is None and not any(map(_TOKENIZER_OVERRIDE.match, overrides)):
        report.notes.append("tokens were not checked: pass --model for lengths, cuts and the exact loss mask")
        _survey(report, config, NoTokenizer(), scope)
    else:
        _survey(report, config, build_transform(config), scope)


def _inspect_config(report: Report, config: Config, model: str | None, scope: Scope) -> None:
    config.model = model or config.model
    try:
        transform = build_transform(config)
    except DataError as error:
        could_not_load = isinstance(error.__cause__, OSError | ValueError)
        if model is not None or COMPONENT in config.transform or not could_not_load:
            raise
        report.notes.append(f"tokens were not checked: {error.reason}")
        transform = NoTokenizer()
    _survey(report, config, transform, scope)


def _survey(report: Report, config: Config, transform: Any, scope: Scope) -> None:
    if not isinstance(transform, NoTokenizer):
        report.tokenizer = config.transform.get(COMPONENT) or str(config.transform.get("model", config.model))
    max_seq_len = config.dataset.get("max_seq_len") or getattr(transform, "max_seq_len", None)
    survey = Survey(report, scope, transform, max_seq_len)
    for name, section in (("dataset", config.dataset), ("eval_dataset", config.eval_dataset)):
        if section is not None:
            # To pack or to skip, a builder would build every sample before the report sees any.
            build = partial(instantiate, unpacked(section) | _without_skipping(section), transform)
            survey.add_split(name, build, _demands(config, section, transform, name == "eval_dataset"))
            if section.get("on_error") == "skip" and report.splits[-1].bad:
                report.notes.append(
                    f"{name} has on_error: skip, so training leaves out those that it cannot build"
                )
    survey.finish()


def _without_skipping(section: dict[str, Any]) -> dict[str, Any]:
    return {"on_error": "raise"} if section.get("on_error") == "skip" else {}


def _demands(config: Config, section: dict[str, Any], transform: Any, is_held_out: bool) -> Demands:
    length = None
    if section.get("packed") and not is_held_out and not isinstance(transform, NoTokenizer):
        refuse_splitting(section.get("split_across_pack", False))
        length = pack_length(transform, max_seq_len=section.get("max_seq_len"))
    return Demands(
        mesh_fields=config.mesh_encoder.fields if config.mesh_encoder else (),
        has_mesh_encoder=config.mesh_encoder is not None,
        is_stored=config.store is not None and not is_held_out,
        pack_length=length,
        is_held_out=is_held_out,
    )
