"""Saving and loading the weights that train."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from mmdata.errors import StoreError, suggest
from mmdata.memmap.metadata import read_metadata
from mmdata.models.digests import encoder_digest
from mmdata.models.loading import load_pretrained
from mmdata.models.model import MeshLanguageModel, trains
from mmdata.models.tied_weights import tied_aliases
from mmdata.runs.records import as_record, write_json

ADAPTER_CONFIG_FILE = "adapter_config.json"
_ADAPTER_FILE = "adapter_model.safetensors"
_ENCODER_FILE = "mesh_encoder.safetensors"
_INFO_FILE = "weights.json"
_KINDS = {"adapter": "a LoRA adapter", "whole": "a fully trained model", "frozen": "a frozen model"}
# These change what an adapter computes, and not the shapes of its weights.
_SCALING_KEYS = ("lora_alpha", "alpha_pattern", "use_rslora")


@dataclass(frozen=True)
class WeightsInfo:
    """What a folder of weights holds. `field_width` is None if there is no mesh encoder."""

    language_model: str
    base_digest: str
    field_width: int | None
    mesh_encoder_trained: bool
    global_width: int

    @classmethod
    def read(cls, folder: Path) -> "WeightsInfo":
        file = folder / _INFO_FILE
        weights_info = as_record(cls, {"global_width": 0} | read_metadata(file), file)
        if weights_info.language_model not in _KINDS:
            raise StoreError(f"is damaged. {suggest(weights_info.language_model, _KINDS)}", file=file)
        return weights_info


def save_weights(
    model: MeshLanguageModel, folder: Path, state_dict: Mapping[str, Tensor] | None = None
) -> None:
    """Write the mesh encoder, and the adapter or the whole model. A frozen model is not copied.

    `state_dict` stands in for the model's own, for a model whose weights are spread over processes.
    """
    folder.mkdir(parents=True, exist_ok=True)
    state = model.state_dict() if state_dict is None else state_dict
    kind, encoder = _kind(model.language_model), model.mesh_encoder
    if kind != "frozen":
        # LoRA leaves the pretrained embeddings as they are, and peft would ask the Hub whether it did.
        options = {"save_embedding_layers": False} if kind == "adapter" else {}
        tied = tied_aliases(model.language_model) if kind == "whole" else ()
        own = {
            name: each for name, each in _strip_prefix(state, "language_model.").items() if name not in tied
        }
        model.language_model.save_pretrained(folder, state_dict=own, **options)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank model card
    field_width, is_trained = None, False
    if encoder is not None:
        # Copies, since safetensors refuses tensors that share memory.
        tensors = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in _strip_prefix(state, "mesh_encoder.").items()
        }
        save_file(tensors, folder / _ENCODER_FILE)
        field_width = model.encoder_sizes.field_width
        is_trained = not tensors or encoder_digest(tensors) != model.untrained_encoder_digest
    digest, global_width = model.language_model.base_digest, model.encoder_sizes.global_width
    weights_info = WeightsInfo(kind, digest, field_width, is_trained, global_width)
    write_json(folder / _INFO_FILE, dataclasses.asdict(weights_info))


def weight_bytes(model: MeshLanguageModel) -> int:
    """Estimate the bytes that `save_weights` will write."""
    is_whole = _kind(model.language_model) == "whole"
    return sum(each.nbytes for each in model.parameters() if is_whole or each.requires_grad)


def check_loadable(model: MeshLanguageModel, folder: Path) -> None:
    """Run the checks of `load_weights` that need not read the weights."""
    weights_info, kind = WeightsInfo.read(folder), _kind(model.language_model)
    if weights_info.language_model != kind:
        reason = f"the weights are for {_KINDS[weights_info.language_model]}, not for {_KINDS[kind]}"
        raise StoreError(reason, file=folder)
    if kind != "whole":
        check_base(model.language_model, folder)


def load_weights(model: MeshLanguageModel, folder: Path) -> None:
    """Put what `save_weights` wrote into a model that was built the same way. Any misfit is a StoreError."""
    check_loadable(model, folder)
    if (kind := _kind(model.language_model)) == "whole":
        saved = load_pretrained(str(folder), torch.float32, is_saved_run=True).state_dict()
        model.language_model.load_state_dict(_fit_to_model(saved, model.language_model.state_dict(), folder))
    elif kind == "adapter":
        load_adapter(model.language_model, folder)
    load_encoder(model.mesh_encoder, folder)


def check_base(language_model: Any, folder: Path) -> None:
    if language_model.base_digest != WeightsInfo.read(folder).base_digest:
        name = language_model.name_or_path
        raise StoreError(f"these weights were trained on another base model than {name!r}", file=folder)


def load_adapter(language_model: Any, folder: Path) -> None:
    saved_settings, settings = read_metadata(folder / ADAPTER_CONFIG_FILE), language_model.active_peft_config
    for key in _SCALING_KEYS:
        if (saved := saved_settings.get(key)) != (own := getattr(settings, key)) and (saved or own):
            raise StoreError(f"the adapter was trained with lora.{key}={saved}, not {own}", file=folder)
    tensors = _read_tensors(folder / _ADAPTER_FILE)
    expected = get_peft_model_state_dict(language_model, save_embedding_layers=False)
    set_peft_model_state_dict(language_model, _fit_to_model(tensors, expected, folder / _ADAPTER_FILE))


def load_encoder(encoder: nn.Module | None, folder: Path) -> None:
    if (WeightsInfo.read(folder).field_width is None) != (encoder is None):
        saved, own = ("a", "none") if encoder is None else ("no", "one")
        raise StoreError(f"the weights include {saved} mesh encoder, and the model has {own}", file=folder)
    if encoder is not None:
        tensors = _read_tensors(folder / _ENCODER_FILE)
        encoder.load_state_dict(_fit_to_model(tensors, encoder.state_dict(), folder / _ENCODER_FILE))


def _kind(language_model: Any) -> str:
    if isinstance(language_model, PeftModel):
        return "adapter"
    return "whole" if trains(language_model) else "frozen"


def _strip_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def _read_tensors(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise StoreError(f"is missing or damaged: {error}", file=file) from None


def _fit_to_model(
    saved: Mapping[str, Tensor], expected: Mapping[str, Tensor], file: Path
) -> dict[str, Tensor]:
    """Check the shapes, and keep only this rank's shard of each tensor that the model has sharded."""
    for name in sorted({*saved, *expected}):
        here, there = (list(each[name].shape) if name in each else "absent" for each in (saved, expected))
        if here != there:
            reason = f"the weights do not fit the model: {name!r} is {here} here, and {there} in the model"
            raise StoreError(reason, file=file)
    return {
        name: distribute_tensor(saved[name], own.device_mesh, own.placements, src_data_rank=None)
        if isinstance(own, DTensor)
        else saved[name]
        for name, own in expected.items()
    }
