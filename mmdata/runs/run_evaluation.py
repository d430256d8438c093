"""Scoring a saved run on held-out rows."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from mmdata.config.components import COMPONENT, check_components, instantiate
from mmdata.config.packs import unpacked
from mmdata.config.text import overridden
from mmdata.config.value_types import check_value
from mmdata.errors import DataError, suggest
from mmdata.evaluation.evaluator import Arguments, Evaluator
from mmdata.evaluation.results import Evaluation
from mmdata.models.loading import has_bf16
from mmdata.runs import trust
from mmdata.runs.preprocessing import lacks_mesh_transform
from mmdata.runs.run_folder import EVAL_FOLDER, SavedRun, read_run
from mmdata.runs.saved_model import checked_device, load_model, load_transform

_NUMBER_KEYS = {
    "max_new_tokens": Annotated[int, Field(ge=1)],
    "training.per_device_eval_batch_size": Annotated[int, Field(ge=1)],
    "training.seed": Annotated[int, Field(ge=0)],
}
# These pick rows within a source, so they say nothing of another.
_CHOICES_WITHIN_SOURCE = ("split", "data_files", "data_dir", "name", "revision")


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
    """Evaluate a saved run. Return the evaluation, and the folder that it was written to."""
    run = read_run(path)
    run.verify()
    values = _evaluation_settings(run, overrides)
    section = without_image_transforms(values["eval_dataset"])
    if not trust_code:
        # A name that the user typed is the user's choice, and not the folder's.
        typed = re.findall(r"[\w.]+", " ".join(each for each in overrides if COMPONENT in each))
        trust.refuse_code(section, trust.DATASETS | set(typed), run.folder)
    check_components(section, "eval_dataset")
    # Not TrainingArguments, whose stored values could start loggers and processes.
    arguments = Arguments(**values["training"], bf16=has_bf16(checked_device(device)))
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
    if evaluator.has_meshes and run.weights_info.field_width is None:
        raise DataError("the held-out rows have meshes, but the run has no mesh encoder", file=run.folder)
    model = load_model(run, transform, base_model=base_model, device=device, trust_code=trust_code)
    folder = _make_output_folder(output or run.folder / EVAL_FOLDER)
    evaluation = evaluator.evaluate(model)
    evaluation.write(folder)
    return evaluation, folder


def without_image_transforms(node: Any) -> Any:
    """Copy a config section without the `image_transform` of mmdata's datasets, so that none is imported."""
    if isinstance(node, list):
        return [without_image_transforms(item) for item in node]
    if not isinstance(node, dict):
        return node
    # To a user's own builder, the key may mean something else.
    unused = {"image_transform"} if str(node.get(COMPONENT)).startswith("mmdata.") else set()
    return {key: without_image_transforms(value) for key, value in node.items() if key not in unused}


def _evaluation_settings(run: SavedRun, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the keys that an evaluation reads, with overrides. `eval_dataset` defaults to `dataset`."""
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
    if not isinstance(values.get("eval_dataset"), dict) or COMPONENT not in values["eval_dataset"]:
        raise DataError(f"eval_dataset needs a {COMPONENT}. For another file, pass eval_dataset.source=FILE")
    for key, annotation in _NUMBER_KEYS.items():
        check_value((values | values["training"]).get(key.removeprefix("training.")), annotation, key)
    if config.eval_dataset is None and values["eval_dataset"] == config.dataset:
        raise DataError(
            "the run's config has no eval_dataset. Name the held-out rows, as in "
            "eval_dataset.source=test.jsonl or eval_dataset.split=validation"
        )
    return values


def _make_output_folder(folder: Path) -> Path:
    """Create the folder and check that it is writable, before the slow generation of answers."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot be made ({error.strerror}): choose an --output", file=folder) from None
    if not os.access(folder, os.W_OK):
        raise DataError("is read-only: choose an --output", file=folder)
    return folder
