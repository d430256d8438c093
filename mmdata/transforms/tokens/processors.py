"""Loading a model's tokenizer or processor."""

import os
from collections.abc import Mapping
from typing import Any

from transformers import AutoProcessor, PreTrainedTokenizerBase

from mmdata.errors import Code, DataError, located, suggest
from mmdata.families.inputs import FAMILIES


def load_processor(model: Any, settings: Mapping[str, Any]) -> Any:
    if not isinstance(model, str | os.PathLike):
        if settings:
            raise DataError("processor_kwargs cannot be applied to a processor that is already loaded")
        return model
    try:
        processor = AutoProcessor.from_pretrained(os.fspath(model), **settings)
    except (OSError, ValueError, TypeError, ImportError) as error:
        what = repr(os.fspath(model))
        if settings and isinstance(error, ValueError | TypeError):
            what += f" with the processor_kwargs {', '.join(settings)}"
        reason = f"cannot load the tokenizer or processor of {what}: {error}"
        raise DataError(reason, code=Code.BAD_MODEL) from error
    # from_pretrained ignores a setting that it does not know.
    parts = [processor, *(getattr(processor, name, None) for name in ("image_processor", "tokenizer"))]
    known = {name for part in parts if part is not None for name in dir(part) if not name.startswith("_")}
    for name in settings.keys() - known - {"revision", "token", "cache_dir", "local_files_only", "use_fast"}:
        choices = sorted(key for key in vars(parts[1] or parts[0]) if not key.startswith("_"))
        raise DataError(f"unknown processor_kwargs key {name!r}. {suggest(name, choices)}")
    return processor


def name_of(processor: Any) -> str:
    tokenizer = getattr(processor, "tokenizer", processor)
    return getattr(tokenizer, "name_or_path", None) or type(processor).__name__


@located(code=Code.BAD_MODEL)
def check_supported(processor: Any, tokenizer: Any) -> None:
    name, kind = name_of(processor), type(processor).__name__
    if not isinstance(processor, PreTrainedTokenizerBase) and kind not in FAMILIES:
        supported = f"text-only models and {', '.join(FAMILIES)} are"
        raise DataError(f"{name} has a {kind}, which is not supported: {supported}")
    # Pixtral comes with a LlavaProcessor, but lays out its pixels in its own way.
    if type(getattr(processor, "image_processor", None)).__name__.startswith("Pixtral"):
        raise DataError(f"{name} has a PixtralImageProcessor, which is not supported")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise DataError(f"{name} has no fast tokenizer, whose offsets the loss mask is made from")
