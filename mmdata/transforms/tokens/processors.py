"""Loading a model's tokenizer or processor."""

import os
from collections.abc import Mapping
from typing import Any

from mmdata.errors import Code, DataError, located, suggest
from mmdata.families.architectures import HUB_KEYS
from mmdata.families.pixels import call_settings


def load_processor(model: Any, settings: Mapping[str, Any]) -> Any:
    if not isinstance(model, str | os.PathLike):
        if settings:
            raise DataError("processor_kwargs cannot be applied to a processor that is already loaded")
        return model
    from transformers import AutoProcessor  # It is slow to import, and a config is checked without it.

    try:
        processor = AutoProcessor.from_pretrained(os.fspath(model), **settings)
    except (OSError, ValueError, TypeError, ImportError) as error:
        what = repr(os.fspath(model))
        if settings and isinstance(error, ValueError | TypeError):
            what += f" with the processor_kwargs {', '.join(settings)}"
        reason = f"cannot load the tokenizer or processor of {what}: {error}"
        raise DataError(reason, code=Code.BAD_MODEL) from error
    _check_settings_are_known(processor, settings)
    apply_call_settings(processor, settings)
    return processor


def _check_settings_are_known(processor: Any, settings: Mapping[str, Any]) -> None:
    """from_pretrained ignores a setting that it does not know."""
    images = getattr(processor, "image_processor", None)
    parts = [part for part in (processor, images, getattr(processor, "tokenizer", None)) if part is not None]
    declared = set(images.valid_kwargs.__annotations__) if images is not None else set()
    known = {name for part in parts for name in dir(part) if not name.startswith("_")}
    for name in settings.keys() - known - declared - {*HUB_KEYS, "use_fast", "backend"}:
        choices = sorted(declared | {key for key in vars(images or processor) if not key.startswith("_")})
        raise DataError(f"unknown processor_kwargs key {name!r}. {suggest(name, choices)}")


def apply_call_settings(processor: Any, settings: Mapping[str, Any]) -> None:
    """Make settings count that the processor would overrule in each call. It does not save these."""
    defaults = call_settings(processor)
    if overruled := {name: settings[name] for name in defaults if name in settings}:
        processor.images_kwargs = defaults | overruled


def name_of(processor: Any) -> str:
    tokenizer = getattr(processor, "tokenizer", processor)
    return getattr(tokenizer, "name_or_path", None) or type(processor).__name__


@located(code=Code.BAD_MODEL)
def check_supported(processor: Any, tokenizer: Any) -> None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise DataError(
            f"{name_of(processor)} has no fast tokenizer, whose offsets the loss mask is made from"
        )
    if processor is not tokenizer and not getattr(processor, "image_token", None):
        reason = "it has no token that stands for an image in the text"
        raise DataError(
            f"{name_of(processor)} has a {type(processor).__name__}, which is not supported: {reason}"
        )
