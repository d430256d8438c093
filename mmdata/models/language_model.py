"""Loading the pretrained model, and adding LoRA to it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

from mmdata.errors import DataError, StoreError, suggest
from mmdata.mesh.fingerprint import full_hash
from mmdata.models.freezing import freeze

# These take images as plain embeddings. Others need positions or attention masks of their own.
_VISION_MODEL_TYPES = ("idefics3", "smolvlm")
_LOADING_ERRORS = (OSError, ValueError, RuntimeError, SafetensorError)
_DIGEST_ROWS = 256


def load_language_model(
    name: str, lora: Mapping[str, Any] | None, *, bf16: bool, frozen: Collection[str] = ()
) -> Any:
    """Load the model to train, add a fresh adapter if `lora` is given, and freeze the `frozen` parts."""
    # Small updates vanish in bfloat16, so it serves only if all pretrained weights stay as they are.
    stays = lora is not None or _parts(read_model_config(name)) <= set(frozen)
    model = load_pretrained(name, torch.bfloat16 if bf16 and stays else torch.float32)
    if lora is not None:
        targets = _lora_targets(model, lora.get("target_modules"))
        settings = {"task_type": "CAUSAL_LM", **lora, "target_modules": targets}
        try:
            model = get_peft_model(model, LoraConfig(**settings))
        except (ValueError, NotImplementedError) as error:
            raise DataError(f"the config's lora section is not valid: {error}") from error
    freeze(model, frozen)
    for parameter in model.parameters():
        if parameter.requires_grad:  # peft leaves its modules_to_save in the model's precision.
            parameter.data = parameter.data.float()
    return model


def read_model_config(name: str) -> Any:
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except _LOADING_ERRORS as error:
        raise DataError(f"cannot load the model {name!r}: {error}") from error
    if hasattr(config, "vision_config") and config.model_type not in _VISION_MODEL_TYPES:
        reason = f"its type {config.model_type!r} is not text-only, nor one of {_VISION_MODEL_TYPES}"
        raise DataError(f"cannot load the model {name!r}: {reason}")
    return config


def load_pretrained(name: str, dtype: torch.dtype, *, is_saved_run: bool = False) -> Any:
    """Load a transformers model, and give it a `base_digest` that tells it from others of its shape."""
    config = read_model_config(name)
    loader: Any = AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    options: dict[str, Any] = {"use_safetensors": True} if is_saved_run else {}
    try:
        model, report = loader.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
        )
    except _LOADING_ERRORS as error:
        raise DataError(f"cannot load the model {name!r}: {error}") from error
    if is_saved_run and (odd := sorted({*report["missing_keys"], *report["unexpected_keys"]})):
        raise StoreError(f"the model's weights do not fit its config.json, first at {odd[0]!r}", file=name)
    # The token embeddings keep their layout across versions of transformers, in any precision.
    rows = model.get_input_embeddings().weight.detach()
    model.base_digest = weights_digest([rows[:: len(rows) // _DIGEST_ROWS + 1]])
    return model


def weights_digest(tensors: Iterable[torch.Tensor]) -> str:
    return f"{full_hash(tensor.to(torch.bfloat16) for tensor in tensors) % 2**64:016x}"


def _parts(config: Any) -> set[str]:
    return {"language_model", *(("vision_tower", "connector") if hasattr(config, "vision_config") else ())}


def _lora_targets(model: Any, names: str | list[str] | None) -> str:
    """Return a regex for the decoder's linear layers: a bare "q_proj" would adapt the vision tower too."""
    if isinstance(names, str) and names.isidentifier():
        names = [names]
    if isinstance(names, str) and names != "all-linear":
        return names
    decoder = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    linear = [name for name, module in decoder.named_modules() if isinstance(module, nn.Linear | Conv1D)]
    known = sorted({name.rpartition(".")[2] for name in linear})
    chosen = names if isinstance(names, list) else known
    for name in chosen:
        if not any(f".{layer}".endswith(f".{name}") for layer in linear):
            raise DataError(f"lora.target_modules: the decoder has no layer {name!r}. {suggest(name, known)}")
    return rf"{re.escape(prefix)}\.(.*\.)?({'|'.join(map(re.escape, chosen))})"


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
