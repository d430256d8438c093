"""Scoring a saved run on held-out rows."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from mmdata.config.components import COMPONENT, check_components
from mmdata.config.dataset_parts import listed_sections
from mmdata.config.live import is_unsaved
from mmdata.errors import DataError
from mmdata.evaluation.evaluator import Arguments
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.results import Evaluation
from mmdata.models.loading import has_bf16
from mmdata.ranks import Ranks
from mmdata.runs import trust
from mmdata.runs.as_trained import as_trained
from mmdata.runs.evaluation_settings import evaluation_settings, holds_store, key_of
from mmdata.runs.preprocessing import lacks_mesh_transform
from mmdata.runs.run_folder import EVAL_FOLDER, read_run
from mmdata.runs.saved_model import checked_device, load_model, load_transform, saved_mesh_inputs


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
    ranks: Ranks | None = None,
) -> tuple[Evaluation, Path]:
    """Evaluate a saved run. Return the evaluation, and the folder that it was written to.

    With `ranks`, each of them calls this and answers a share of the rows, and the first one writes.
    """
    run = read_run(path)
    run.verify()
    values = evaluation_settings(run.config, overrides)
    sections = _without_image_transforms(listed_sections(values["eval_dataset"]))
    # The config does not show how a store or a Python object preprocessed the training rows. So a section
    # that the user names gets the run's record of that. The config's own held-out sections stay as they are.
    is_users_section = run.config.eval_dataset is None or any(
        COMPONENT in each for each in overrides if key_of(each).startswith("eval_dataset")
    )
    if is_users_section and all(map(_hides_preprocessing, listed_sections(run.config.dataset))):
        sections = [as_trained(section, run) for section in sections]
    if not trust_code:
        _refuse_untyped_code(sections, values["metrics"], overrides, run.folder)
    for at, section in enumerate(sections):
        check_components(section, f"eval_dataset.{at}" if len(sections) > 1 else "eval_dataset")
    if ranks is not None and ranks.count > 1:
        device = _device_of_rank(device)
    # Not TrainingArguments, whose stored values could start loggers and processes.
    arguments = Arguments(**values["training"], bf16=has_bf16(checked_device(device)))
    transform = load_transform(run, trust_code=trust_code)
    held_out = HeldOutSets(
        sections,
        transform,
        arguments,
        saved_mesh_inputs(run, trust_code=trust_code),
        values["max_new_tokens"],
        metrics=values["metrics"],
        limit=limit,
        num_beams=num_beams,
        with_loss=values["eval_loss"],
    )
    if run.preprocessing.mesh_transform and all(map(lacks_mesh_transform, held_out.datasets.values())):
        warnings.warn("the run was trained with a mesh_transform, and eval_dataset has none", stacklevel=2)
    if held_out.has_meshes and run.weights_info.field_width is None:
        raise DataError("the held-out rows have meshes, but the run has no mesh encoder", file=run.folder)
    model = load_model(run, transform, base_model=base_model, device=device, trust_code=trust_code)
    folder = output or run.folder / EVAL_FOLDER
    _on_main(ranks, lambda: _make_output_folder(folder))
    evaluation = held_out.evaluate(model, shuffles=True, ranks=ranks)
    _on_main(ranks, lambda: evaluation.write(folder))
    return evaluation, folder


def _hides_preprocessing(section: dict[str, Any]) -> bool:
    return is_unsaved(section.get(COMPONENT)) or holds_store(section)


def _without_image_transforms(node: Any) -> Any:
    """Copy a config section without the `image_transform` of mmdata's datasets, so that none is imported."""
    if isinstance(node, list):
        return [_without_image_transforms(item) for item in node]
    if not isinstance(node, dict):
        return node
    # To a user's own builder, the key may mean something else.
    unused = {"image_transform"} if str(node.get(COMPONENT)).startswith("mmdata.") else set()
    return {key: _without_image_transforms(value) for key, value in node.items() if key not in unused}


def _refuse_untyped_code(sections: list[Any], metrics: Any, overrides: Sequence[str], folder: Path) -> None:
    of_metrics = [each for each in overrides if key_of(each).partition(".")[0] == "metrics"]
    of_datasets = [each for each in overrides if COMPONENT in each and each not in of_metrics]
    trust.refuse_code(sections, trust.DATASETS | trust.typed_names(of_datasets), folder)
    trust.refuse_code_in_metrics(metrics, trust.METRICS | trust.typed_names(of_metrics), folder)


def _device_of_rank(device: str | None) -> str:
    if device is not None and device.startswith("cuda:"):
        raise DataError("under torchrun each rank takes its own GPU: choose them with CUDA_VISIBLE_DEVICES")
    if (chosen := checked_device(device)).type != "cuda":
        return str(chosen)
    own = checked_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    torch.cuda.set_device(own)
    return str(own)


def _on_main(ranks: Ranks | None, work: Callable[[], None]) -> None:
    if ranks is None:
        work()
    else:
        ranks.on_main(work)


def _make_output_folder(folder: Path) -> None:
    """Create the folder and check that it is writable, before the slow generation of answers."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"cannot be made ({error.strerror}): choose an --output", file=folder) from None
    if not os.access(folder, os.W_OK):
        raise DataError("is read-only: choose an --output", file=folder)
