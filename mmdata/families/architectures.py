"""Which class loads a model, and whether mmdata can train it. No weights are needed to tell."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import torch

from mmdata.errors import Code, DataError
from mmdata.families.parts import ModelParts

# The keywords of from_pretrained that say which files to read.
HUB_KEYS = ("revision", "subfolder", "token", "cache_dir", "local_files_only")


def hub_settings(model_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: model_kwargs[key] for key in HUB_KEYS if key in model_kwargs}


def read_model_config(name: str, model_kwargs: Mapping[str, Any] | None = None) -> Any:
    import transformers  # It is slow to import, and rows can be inspected without a model.

    try:
        return transformers.AutoConfig.from_pretrained(
            name, trust_remote_code=False, **hub_settings(model_kwargs or {})
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"cannot load the model {name!r}: {error}", code=Code.BAD_MODEL) from error


def auto_class(config: Any) -> Any:
    """Return the Auto class of transformers that loads the whole model, with its vision tower."""
    import transformers

    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    reads_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if reads_images and (hasattr(config, "vision_config") or not is_causal):
        if config.is_encoder_decoder or config.get_text_config().is_encoder_decoder:
            raise _refusal(config, "it is an encoder with a decoder, and only decoders are trained")
        return transformers.AutoModelForImageTextToText
    if not is_causal:
        raise _refusal(config, "transformers has no class that generates text with it")
    return transformers.AutoModelForCausalLM


def without_weights(config: Any) -> Any:
    """Build the model on the meta device, to see its parts."""
    with torch.device("meta"):
        return auto_class(config).from_config(config)


def check_trainable(parts: ModelParts, image_keys: Collection[str]) -> None:
    """Refuse a model that would not read these inputs of a transform. Many take unknown ones silently."""
    model = parts.model
    if model.get_output_embeddings() is None:
        raise _refusal(model.config, "it has no head that gives a token's logits")
    if image_keys and not parts.takes_images:
        raise _refusal(model.config, "the transform is a vision model's, and this model takes no images")
    if unread := sorted(set(image_keys) - parts.takes):
        raise _refusal(model.config, f"its forward does not take {unread}, which the transform gives")


def check_precision(dtypes: Collection[torch.dtype]) -> None:
    """Check the dtypes of the weights that train."""
    advice = "Leave out model_kwargs.dtype, and set training.bf16 or training.fp16 for speed"
    if torch.float16 in dtypes:
        raise DataError(f"weights cannot train in float16. {advice}", code=Code.BAD_CONFIG)
    if torch.bfloat16 in dtypes:
        warnings.warn(f"weights train in bfloat16, which loses small updates. {advice}", stacklevel=1)


def _refusal(config: Any, reason: str) -> DataError:
    model = f"{config.name_or_path!r} ({config.model_type})"
    return DataError(f"cannot train the model {model}: {reason}", code=Code.BAD_MODEL)
