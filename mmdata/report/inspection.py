"""Turns what `mmdata inspect` is given into datasets for the report. It needs no `train` extra."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdata.config.building import without_length_limit
from mmdata.config.components import COMPONENT
from mmdata.config.config import Config, load_config
from mmdata.config.dataset_parts import DatasetPart, dataset_parts
from mmdata.config.packs import configured_pack_length
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.config.stores.fit import check_fit
from mmdata.config.stores.settings import with_reader_options, with_transform_of_stores
from mmdata.config.trainable import check_model
from mmdata.errors import DataError
from mmdata.families.architectures import read_model_config
from mmdata.report.findings import Report
from mmdata.report.first_look import is_config, reporting, require_source
from mmdata.report.no_tokenizer import NoTokenizer
from mmdata.report.proposing.proposal import propose
from mmdata.report.split_reader import MIX_NOTE, SplitReader
from mmdata.report.stores import inspect_store, is_store
from mmdata.report.survey import Scope, Survey

_TOKENIZER_OVERRIDE = re.compile(r"\s*(model|transform\.model|transform\._component_)\s*=")


def inspect_source(source: Path, overrides: Sequence[str], model: str | None, scope: Scope) -> Report:
    """Report on a data file, a config or a store. What keeps it from being read is one of the problems."""
    with reporting(source) as report:
        require_source(source)
        if is_store(source):
            inspect_store(report, source, overrides, model, scope)
        elif is_config(source):
            _inspect_config(report, load_config(source, overrides, to_train=False), model, scope)
        else:
            _inspect_file(report, source, overrides, model, scope)
    for groups in (report.problems, report.warnings):
        groups.sort(key=lambda group: -len(group.rows))
    return report


def _inspect_file(
    report: Report, file: Path, overrides: Sequence[str], model: str | None, scope: Scope
) -> None:
    report.proposal, config, notes = propose(file, overrides, model)
    report.notes += notes
    if model is None and not any(map(_TOKENIZER_OVERRIDE.match, overrides)):
        report.notes.append("tokens were not checked: pass --model for lengths, cuts and the exact loss mask")
        scope = replace(scope, with_tokenizer=False)
    _inspect_config(report, config, None, scope)


def _inspect_config(report: Report, config: Config, model: str | None, scope: Scope) -> None:
    config.model = model or config.model
    config, transform = with_reader_options(config), NoTokenizer()
    try:
        if scope.with_tokenizer:
            config, transform = with_transform_of_stores(config)
    except DataError:
        report.notes.append("to check all but the tokens, pass --no-tokenizer and no --model")
        raise
    survey = Survey(report, scope, transform, None, SampleChecks(transform))
    if survey.has_tokens:
        report.tokenizer = config.transform.get(COMPONENT) or str(config.transform.get("model", config.model))
    model_config, last_notes = _model_config(config) if survey.has_tokens else (None, [])
    parts = dataset_parts(config.dataset)
    if parts[0].weight is not None:
        report.notes.append(MIX_NOTE.format("dataset"))
    for part in parts:
        requirements = ModelRequirements.of(config)
        if survey.has_tokens:
            with part.naming_errors():
                length = configured_pack_length(part.section, transform)
            requirements = replace(requirements, pack_length=length)
        survey.max_seq_len = part.section.get("max_seq_len") or getattr(transform, "max_seq_len", None)
        _read_part(survey, part, requirements, transform, model_config)
    if not report.problems and not report.is_partial:
        try:
            survey.checks.check_fields_were_seen(requirements)
        except DataError as error:
            report.add_problem(error, "dataset")
    for part in dataset_parts(config.eval_dataset, "eval_dataset"):
        requirements = ModelRequirements.of(config, is_held_out=True, is_evaluated=True)
        _read_part(survey, part, requirements, without_length_limit(transform), model_config)
    report.notes += last_notes
    if model_config is not None:
        try:
            check_model(config, model_config, transform)
        except DataError as error:
            report.add_problem(error, None)


def _read_part(
    survey: Survey, part: DatasetPart, requirements: ModelRequirements, transform: Any, model_config: Any
) -> None:
    def build() -> Any:
        dataset = part.build(transform)
        if survey.has_tokens:
            check_fit(dataset, transform, model_config)
        return dataset

    # To skip rows, a builder would build every sample before the report sees any.
    if skips_rows := part.section.get("on_error") == "skip":
        part = replace(part, section=part.section | {"on_error": "raise"})
    SplitReader(survey, part.name, requirements).read(build)
    if skips_rows and survey.report.splits[-1].bad:
        note = f"{part.name} has on_error: skip, so training leaves out those that it cannot build"
        survey.report.notes.append(note)


def _model_config(config: Config) -> tuple[Any, list[str]]:
    """Return the model's config, or None and a note on why it cannot be read."""
    try:
        return read_model_config(config.model, config.model_kwargs), []
    except DataError as error:  # A tokenizer by itself is enough to check rows with.
        return None, [f"mmdata train {error.reason.splitlines()[0]}"]
