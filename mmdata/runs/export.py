"""Turning a run into a plain transformers folder. It all happens on the CPU, in float32."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_model
from torch import Tensor
from transformers import GenerationConfig

from mmdata.batching.collator import Collator
from mmdata.config.building import without_length_limit
from mmdata.desktop_files import holds_users_files
from mmdata.errors import DataError, StoreError, suggest
from mmdata.evaluation.generation import Answerer
from mmdata.families.parts import ModelParts
from mmdata.local_paths import refuse_url
from mmdata.memmap.atomic import replace_folder
from mmdata.models.encoders.building import sized_component
from mmdata.models.encoders.projector import MeshProjector, projector_of
from mmdata.models.loading import load_pretrained
from mmdata.models.merging import is_quantized, merged
from mmdata.models.model import MeshLanguageModel
from mmdata.runs.exported_processor import gives_same_inputs, probe_chat, save_processor
from mmdata.runs.records import write_json
from mmdata.runs.run_folder import SavedRun, read_run
from mmdata.runs.saved_model import load_model, load_transform
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# A folder of its own, since servers take every safetensors file beside a model for a part of it.
_ENCODER_FOLDER = "mesh_encoder"
# A share of the largest logit. Merging reorders sums, which costs float32 far less than this.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Export:
    """The largest difference between the export's logits and the run's, and what its user should know."""

    difference: float
    notes: list[str]


def export_run(
    path: Path, out: Path, *, dtype: str = "float32", base_model: str | None = None, trust_code: bool = False
) -> Export:
    """Write the run as the folder `out`, which appears only once it has loaded and given the right logits."""
    refuse_url(out, "OUT")
    if dtype not in _DTYPES:
        raise DataError(f"unknown dtype {dtype!r}. {suggest(dtype, _DTYPES)}")
    run = read_run(path)
    with replace_folder(out.expanduser(), is_ours=_is_empty) as folder:
        run.verify()
        transform = without_length_limit(load_transform(run, trust_code=trust_code))
        answerer = Answerer(transform)
        processor = (
            transform.processor if isinstance(transform, HuggingFaceTransform) else transform.tokenizer
        )
        chat = probe_chat(with_image=processor is not transform.tokenizer)
        collator = Collator(transform)
        batch = collator([answerer.prompt(chat)])

        model, of_run, notes = _load_in_float32(run, transform, batch, base_model, trust_code)
        notes += _save_encoder(run, model, transform, folder / _ENCODER_FOLDER)
        generation_config = GenerationConfig(
            bos_token_id=model.language_model.generation_config.bos_token_id,
            eos_token_id=answerer.stop_ids(model) or None,
            pad_token_id=collator.pad_id,
        )
        expected = _save_merged(model.language_model, generation_config, _DTYPES[dtype], batch, folder)
        del model  # So that only one copy of the weights is in memory.
        save_processor(processor, run.preprocessing.transform.get("template_kwargs") or {}, folder)
        # safetensors writes files that only their owner can read, and a server may run as another user.
        for file in folder.rglob("*.safetensors"):
            shutil.copymode(folder / "config.json", file)

        logger.info("Loading the export to check it")
        exported = _logits(load_pretrained(str(folder), torch.float32, is_saved_run=True), batch)
        _check_equal(exported, expected, "the saved model")
        if dtype != "float32":
            notes.append(f"The weights are rounded to {dtype}. Leave out --dtype to keep them as they are.")
        if not gives_same_inputs(folder, chat, batch):
            notes.append(
                "The saved processor gives other inputs than the run's model transform. Use that one."
            )
    return Export(float((exported - of_run).abs().max()), notes + _notes_on_prompts(run))


def _is_empty(folder: Path) -> bool:
    if holds_users_files(folder):
        raise StoreError("is not empty, and an export replaces nothing. Choose a new folder", file=folder)
    return True


def _load_in_float32(
    run: SavedRun, transform: Any, batch: Mapping[str, Any], base_model: str | None, trust_code: bool
) -> tuple[MeshLanguageModel, Tensor, list[str]]:
    """Return the model in float32, the logits of the run as it is, and a note if the two may differ."""
    options: dict[str, Any] = {"base_model": base_model, "device": "cpu", "trust_code": trust_code}
    logger.info("Loading the run")
    model = load_model(run, transform, **options)
    of_run = _logits(model.language_model, batch)
    if is_quantized(model.language_model):
        note = (
            "The run's base model is quantized. The export holds those same rounded values, unquantized, "
            "since training saw them. It needs more memory than the run, and computes more precisely."
        )
    elif (dtype := model.language_model.dtype) != torch.float32:
        note = f"The run computes in {str(dtype).removeprefix('torch.')}, and the export was made in float32."
    else:
        return model, of_run, []
    del model
    return load_model(run, transform, in_float32=True, **options), of_run, [note]


def _save_merged(
    language_model: Any,
    settings: GenerationConfig,
    dtype: torch.dtype,
    batch: Mapping[str, Any],
    folder: Path,
) -> Tensor:
    """Merge the adapter and save the model. Return the logits that the saved weights must give."""
    logger.info("Merging and saving")
    expected = _logits(language_model, batch)
    plain = merged(language_model)
    _check_equal(_logits(plain, batch), expected, "the merged model")
    if dtype != torch.float32:
        for weights in plain.state_dict().values():
            if weights.is_floating_point():
                weights.copy_(weights.to(dtype))
        expected = _logits(plain, batch)
    plain.generation_config = settings
    try:
        plain.to(dtype).save_pretrained(folder)
    except SafetensorError as error:
        raise StoreError(f"cannot write the weights, so nothing was exported: {error}") from error
    return expected


@torch.no_grad()
def _logits(language_model: Any, batch: Mapping[str, Any]) -> Tensor:
    takes = ModelParts(language_model).takes | {"input_ids", "attention_mask"}
    inputs = {key: batch[key] for key in takes - {"labels"} if torch.is_tensor(batch.get(key))}
    logits: Tensor = language_model(**inputs, use_cache=False).logits.float()
    if not logits.isfinite().all():
        raise DataError("the model gives logits that are NaN or infinite, so nothing was exported")
    return logits


def _check_equal(logits: Tensor, expected: Tensor, what: str) -> None:
    difference = float((logits - expected).abs().max())
    if difference > _TOLERANCE * float(expected.abs().max()):
        raise StoreError(
            f"{what} gives other logits than the run, by {difference:.2g}, so nothing was exported"
        )


def _save_encoder(run: SavedRun, model: MeshLanguageModel, transform: Any, folder: Path) -> list[str]:
    if model.mesh_encoder is None or run.config.mesh_encoder is None:
        return []
    folder.mkdir()
    save_model(model.mesh_encoder, str(folder / "model.safetensors"))
    description = {
        "encoder": sized_component(run.config.mesh_encoder, model.encoder_sizes),
        "fields": run.config.mesh_fields,
        "globals": run.config.mesh_globals,
        "mesh_token_id": getattr(transform, "mesh_token_id", None),
        "mesh_transform": run.preprocessing.mesh_transform,
    }
    if isinstance(projector := projector_of(model.mesh_encoder), MeshProjector):
        description["projector"] = projector.sizes
    write_json(folder / "config.json", description)
    return [
        f"The mesh encoder is beside it, in {folder.name}/. Stock transformers and servers cannot read "
        "meshes: for those, keep the run and use mmdata ask, mmdata predict or load_run."
    ]


def _notes_on_prompts(run: SavedRun) -> list[str]:
    notes = []
    if (system := run.preprocessing.system_prompt) is not None:
        notes.append(f"Training had the system prompt {system!r:.200}. Send it with each question.")
    if run.preprocessing.mesh_transform and run.weights_info.field_width is None:
        notes.append("Training turned meshes into images or text. Do the same before you send them.")
    return notes
