"""Scoring a saved run on held-out rows."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdata.config.components import COMPONENT, check_components, instantiate
from mmdata.config.packs import unpacked
from mmdata.config.text import overridden
from mmdata.errors import DataError, suggest
from mmdata.evaluation.evaluator import Evaluator
from mmdata.evaluation.results import Evaluation
from mmdata.models.language_model import has_bf16
from mmdata.runs import trust
from mmdata.runs.preprocessing import lacks_mesh_transform
from mmdata.runs.run_folder import EVAL_FOLDER, SavedRun, read_run
from mmdata.runs.saved_model import checked_device, load_model, load_transform

_NUMBER_KEYS = ("max_new_tokens", "training.per_device_eval_batch_size", "training.seed")
# These pick rows within a source, so they say nothing of another.
_CHOICES_WITHIN_SOURCE = ("split", "data_files", "data_dir", "name", "revision")


@dataclass
class _Arguments:
    """In place of TrainingArguments, whose stored values could start loggers and processes."""

    per_device_eval_batch_size: int
    seed: int
    bf16: bool


def evaluate_run(
    path: Path,
    overrides: Sequence[str] = (),
    *,
    output: Path | None = None,
    limit: int | None = None,
    num_beams: int = 1,
    base_model: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> tuple[Evaluation, Path]:
    """The evaluation, and the folder that it was written to."""
    run = read_run(path)
    run.verify()
    values = _with_overrides(run, overrides)
    section = values["eval_dataset"]
    if not trust_code:
        # A name that the user typed is the user's choice, and not the folder's.
        typed = re.findall(r"[\w.]+", " ".join(each for each in overrides if COMPONENT in each))
        trust.refuse_code(section, trust.DATASETS | set(typed), run.folder)
    check_components(section, "eval_dataset")
    arguments = _Arguments(**values["training"], bf16=has_bf16(checked_device(device)))
    transform = load_transform(run, trust_code=trust_code)
    dataset = instantiate(unpacked(section), transform)
    if run.preprocessing.mesh_transform and lacks_mesh_transform(dataset):
        warnings.warn("the run was trained with a mesh_transform, and eval_dataset has none", stacklevel=2)
    evaluator = Evaluator(
        dataset,
        arguments,
        run.config.mesh_fields,
        values["max_new_tokens"],
        limit=limit,
        num_beams=num_beams,
    )
    model = load_model(run, transform, base_model=base_model, device=device, trust_code=trust_code)
    folder = _writable(output or run.folder / EVAL_FOLDER)
    evaluation = evaluator.evaluate(model)
    evaluation.write(folder)
    return evaluation, folder


def _with_overrides(run: SavedRun, overrides: Sequence[str]) -> dict[str, Any]:
    """The keys that an evaluation reads. Without an eval_dataset, they start from the training section."""
    keys = [each.partition("=")[0].strip().removeprefix("~") for each in overrides]
    for key in keys:
        if key.partition(".")[0] != "eval_dataset" and key not in _NUMBER_KEYS:
            choices = ("eval_dataset", "eval_dataset.source", "eval_dataset.split", *_NUMBER_KEYS)
            raise DataError(f"an evaluation cannot change {key!r}. {suggest(key, choices)}")
    config = run.config
    section = config.eval_dataset or config.dataset
    if "eval_dataset.source" in keys:
        kept = [key for key in section if key not in _CHOICES_WITHIN_SOURCE or f"eval_dataset.{key}" in keys]
        section = {key: section[key] for key in kept}
    training = {
        "per_device_eval_batch_size": config.training.get("per_device_eval_batch_size", 8),
        "seed": config.training.get("seed", 42),
    }
    stored = {"eval_dataset": section, "max_new_tokens": config.max_new_tokens, "training": training}
    values = overridden(stored, overrides)
    _check(values)
    if config.eval_dataset is None and values["eval_dataset"] == config.dataset:
        raise DataError(
            "the run's config has no eval_dataset. Name the held-out rows, as in "
            "eval_dataset.source=test.jsonl or eval_dataset.split=validation"
        )
    return values


def _check(values: dict[str, Any]) -> None:
    if not isinstance(section := values.get("eval_dataset"), dict) or COMPONENT not in section:
        raise DataError(f"eval_dataset needs a {COMPONENT}. For another file, pass eval_dataset.source=FILE")
    for key in _NUMBER_KEYS:
        name, lowest = key.removeprefix("training."), 0 if key.endswith("seed") else 1
        value = (values if name == key else values["training"]).get(name)
        if type(value) is not int or value < lowest:
            raise DataError(f"{key} must be a whole number of at least {lowest}, not {value!r:.80}")


def _writable(folder: Path) -> Path:
    """Checked before the answers are made, which takes long."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot be made ({error.strerror}): choose an --output", file=folder) from None
    if not os.access(folder, os.W_OK):
        raise DataError("is read-only: choose an --output", file=folder)
    return folder
