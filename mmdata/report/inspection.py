"""Turns what `mmdata inspect` is given into datasets for the report. It needs no `train` extra."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmdata.config.building import build_transform, without_length_limit
from mmdata.config.components import COMPONENT, instantiate
from mmdata.config.config import Config, load_config
from mmdata.config.packs import configured_pack_length, unpacked
from mmdata.config.requirements import ModelRequirements
from mmdata.errors import DataError
from mmdata.report.findings import Group, Remark, Report
from mmdata.report.no_tokenizer import NoTokenizer
from mmdata.report.proposal import propose
from mmdata.report.remarks import cause_of
from mmdata.report.stores import is_store, survey_store
from mmdata.report.survey import Scope, Survey, reporting_to
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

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
        _inspect_config(report, config, None, scope)


def _inspect_config(report: Report, config: Config, model: str | None, scope: Scope) -> None:
    config.model = model or config.model
    try:
        transform = build_transform(config) if scope.with_tokenizer else NoTokenizer()
    except DataError:
        report.notes.append("to check all but the tokens, pass --no-tokenizer and no --model")
        raise
    _survey(report, config, transform, scope)


def _survey(report: Report, config: Config, transform: Any, scope: Scope) -> None:
    if not isinstance(transform, NoTokenizer):
        report.tokenizer = config.transform.get(COMPONENT) or str(config.transform.get("model", config.model))
    max_seq_len = config.dataset.get("max_seq_len") or getattr(transform, "max_seq_len", None)
    survey = Survey(report, scope, transform, max_seq_len)
    for name, section in (("dataset", config.dataset), ("eval_dataset", config.eval_dataset)):
        if section is None:
            continue
        is_held_out = name == "eval_dataset"
        # Held-out pairs go to another trainer, and not to our evaluator.
        is_evaluated = is_held_out and not survey.has_pairs
        is_packable = not is_held_out and not isinstance(transform, NoTokenizer)
        length = configured_pack_length(section, transform) if is_packable else None
        requirements = ModelRequirements.of(
            config, is_held_out=is_held_out, is_evaluated=is_evaluated, pack_length=length
        )
        # To pack or to skip, a builder would build every sample before the report sees any.
        plain = unpacked(section) | _without_skipping(section)
        build = partial(instantiate, plain, without_length_limit(transform) if is_evaluated else transform)
        survey.add_split(name, build, requirements)
        if section.get("on_error") == "skip" and report.splits[-1].bad:
            report.notes.append(
                f"{name} has on_error: skip, so training leaves out those that it cannot build"
            )
    survey.finish()


def _without_skipping(section: dict[str, Any]) -> dict[str, Any]:
    return {"on_error": "raise"} if section.get("on_error") == "skip" else {}
