"""Loading a pretrained model with a config's `model_kwargs`."""

from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import BitsAndBytesConfig

from mmdata.errors import Code, DataError, StoreError
from mmdata.families.architectures import HUB_KEYS, auto_class, read_model_config
from mmdata.models.digests import weights_digest

_LOADING_ERRORS = (OSError, ValueError, TypeError, ImportError, RuntimeError, SafetensorError)
_DIGEST_ROWS = 256


def load_pretrained(
    name: str,
    dtype: torch.dtype,
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    device: torch.device | str = "cpu",
    is_saved_run: bool = False,
) -> Any:
    """Load a transformers model, and give it a `base_digest` that tells it from other models of its shape.

    A dtype in `model_kwargs` overrules `dtype`. `device` is where weights are quantized, if they are.
    """
    options = {"dtype": dtype, **(model_kwargs or {})}
    if is_saved_run:
        options = {key: value for key, value in options.items() if key not in (*HUB_KEYS, "variant")}
        options["use_safetensors"] = True
    loader = auto_class(read_model_config(name, options))
    try:
        if settings := options.pop("quantization_config", None):
            options |= {"quantization_config": BitsAndBytesConfig(**settings), "device_map": {"": device}}
        model, report = loader.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, **options
        )
    except _LOADING_ERRORS as error:
        given = f" with the model_kwargs {', '.join(model_kwargs)}" if model_kwargs else ""
        raise DataError(f"cannot load the model {name!r}{given}: {error}", code=Code.BAD_MODEL) from error
    if is_saved_run and (odd := sorted({*report["missing_keys"], *report["unexpected_keys"]})):
        raise StoreError(f"the model's weights do not fit its config.json, first at {odd[0]!r}", file=name)
    if getattr(model, "is_loaded_in_4bit", False):
        _keep_4bit_layers_trainable(model)
    # The token embeddings keep their layout across versions of transformers, in any precision.
    rows = model.get_input_embeddings().weight.detach()
    model.base_digest = weights_digest([rows[:: len(rows) // _DIGEST_ROWS + 1].cpu()])
    return model


def _keep_4bit_layers_trainable(model: Any) -> None:
    """On some CPUs, a layer's first evaluation would repack it for a kernel that passes no gradient."""
    from bitsandbytes.nn.modules import Linear4bit

    for module in model.modules():
        if isinstance(module, Linear4bit):
            module.support_avx512bf16_for_cpu = False


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
