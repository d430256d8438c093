"""Answering a file of rows with a saved run."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdata.config.building import without_length_limit
from mmdata.config.credentials import without_secrets
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.errors import Code, DataError
from mmdata.evaluation.generation import Answerer
from mmdata.evaluation.held_out import unaugmented
from mmdata.io.rows.row import find_column
from mmdata.local_paths import refuse_url
from mmdata.models.loading import has_bf16
from mmdata.progress import progress, with_progress
from mmdata.runs.answer_file import open_answers
from mmdata.runs.prompt_rows import PromptRows, folder_of, open_prompts
from mmdata.runs.run_folder import SavedRun, read_run
from mmdata.runs.run_paths import RUN_FILE
from mmdata.runs.saved_model import checked_device, load_model, load_transform, saved_mesh_inputs
from mmdata.runs.weights import WeightsInfo


def predict_rows(
    path: Path,
    source: str,
    output: Path,
    overrides: Sequence[str] = (),
    *,
    column: str = "generated",
    section: str | None = None,
    batch_size: int | None = None,
    max_new_tokens: int | None = None,
    num_beams: int = 1,
    base_model: str | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> tuple[int, int]:
    """Answer the rows that `output` still lacks. Return how many answers it had, and how many are new."""
    refuse_url(source, "ROWS")
    refuse_url(output, "--output")
    _refuse_input_as_output(source, output := output.expanduser().resolve())
    run = read_run(path)
    run.verify()
    bf16 = has_bf16(checked_device(device))
    transform = load_transform(run, trust_code=trust_code)
    # As in an evaluation, no row is cut.
    unlimited = without_length_limit(transform)
    answerer = Answerer(unlimited, saved_mesh_inputs(run, trust_code=trust_code))
    rows = _without_augmentation(open_prompts(run, source, unlimited, overrides, section, trust_code))
    settings: dict[str, Any] = {
        "max_new_tokens": max_new_tokens or run.config.max_new_tokens,
        "num_beams": num_beams,
    }
    origin = _origin(run, rows, source, output) | {name: str(value) for name, value in settings.items()}
    with open_answers(output, column, origin | {"--column": column}) as file:
        n_answered = file.count_answered(_cells(rows, range(len(rows.dataset))))
        if waiting := range(n_answered, len(rows.dataset)):
            _check_rows(run, rows, waiting, answerer, column, getattr(transform, "max_seq_len", None))
            model = load_model(run, transform, base_model=base_model, device=device, trust_code=trust_code)
        file.start()
        size = batch_size or run.config.training.get("per_device_eval_batch_size", 8)
        with progress("Answering rows", len(rows.dataset)) as advance:
            advance(n_answered)
            for batch in (waiting[start : start + size] for start in range(0, len(waiting), size)):
                prompts = [_prompt(rows, index, answerer) for index in batch]
                # The rows are read anew, since a message transform may edit them.
                file.append(_cells(rows, batch), answerer.answer(model, prompts, bf16=bf16, **settings))
                advance(len(batch))
    return n_answered, len(waiting)


def _refuse_input_as_output(source: str, output: Path) -> None:
    path = Path(source).expanduser().resolve()
    is_same = output.exists() and path.exists() and output.samefile(path)
    if is_same or output.is_relative_to(path) or output.match(str(path)):
        raise DataError("is one of the files that ROWS names. Choose another --output", file=output)


def _without_augmentation(rows: PromptRows) -> PromptRows:
    pipeline = rows.dataset.pipeline
    plain = replace(pipeline, meshes=unaugmented(pipeline.meshes))
    return replace(rows, dataset=rows.dataset.with_pipeline(plain))


def _origin(run: SavedRun, rows: PromptRows, source: str, output: Path) -> dict[str, str]:
    """Describe what the answers depend on, such that the run and the files may be moved."""
    folder = folder_of(source)
    section = {
        key: "." if value == str(folder) else value for key, value in without_secrets(rows.section).items()
    }
    return {
        # It holds the checksums of the weights.
        "run": hashlib.sha256((run.folder / RUN_FILE).read_bytes()).hexdigest(),
        # The same rows name other images and meshes in another folder.
        "folder of rows": os.path.relpath(folder.resolve(), output.parent),
        "dataset section": hashlib.sha256(json.dumps(section, sort_keys=True).encode()).hexdigest(),
    }


def _cells(rows: PromptRows, indices: range) -> Iterator[dict[str, Any]]:
    for index in indices:
        with rows.dataset.reading(index) as row:
            cells = dict(row)
        yield cells


def _prompt(rows: PromptRows, index: int, answerer: Answerer) -> dict[str, Any]:
    with rows.dataset.reading(index) as row:
        return answerer.prompt(rows.chat(index, row))


def _check_rows(
    run: SavedRun, rows: PromptRows, indices: range, answerer: Answerer, column: str, max_seq_len: int | None
) -> None:
    """Build each prompt once before the model loads, so that a bad row costs no time."""
    checks, requirements = SampleChecks(None), ModelRequirements(answerer.mesh_inputs)
    trained_width, n_long, has_meshes = run.weights_info.field_width, 0, False
    for index in with_progress(indices, "Checking rows"):
        with rows.dataset.reading(index) as row:
            if taken := find_column(column, row):
                raise DataError(
                    "the answer would replace this column: name another with --column", column=taken
                )
            prompt = answerer.prompt(rows.chat(index, row))
            if prompt.get("meshes"):
                has_meshes = True
                if trained_width is None:
                    raise DataError(
                        "the row has a mesh, but the run has no mesh encoder", code=Code.UNSUPPORTED_MEDIA
                    )
                checks.check_meshes(prompt, requirements)
                _check_widths(checks, run.weights_info)
        n_long += max_seq_len is not None and len(prompt["tokens"]) > max_seq_len
    if has_meshes and not run.weights_info.mesh_encoder_trained:
        warnings.warn("the rows have meshes, but training never changed the run's mesh encoder", stacklevel=1)
    if n_long:
        warnings.warn(
            f"{n_long} rows are longer than max_seq_len={max_seq_len}. They are answered uncut", stacklevel=1
        )


def _check_widths(checks: SampleChecks, trained: WeightsInfo) -> None:
    for kind, widths, expected in (
        ("fields", checks.field_widths, trained.field_width),
        ("global values", checks.global_widths, trained.global_width),
    ):
        if (width := sum(widths.values())) != expected:
            reason = f"the mesh's {kind} have {width} columns, and the run's encoder takes {expected}"
            raise DataError(reason, code=Code.BAD_FIELD)
