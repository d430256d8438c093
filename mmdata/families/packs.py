"""Which transformers models keep the samples of a pack apart, and what positions each needs for that.

Given positions that restart, no attention mask and no cache, these models build their own masks for each
sample. So sliding windows, the dtype and the attention's implementation need no care here.
"""

import os
import warnings
from typing import Any

import torch

from mmdata.errors import Code, DataError
from mmdata.families.positions import Layout, Packs, multi_axis_positions, plain_positions, wrapped_positions

# Each is tested. Many others take positions and still mix samples: recurrent and convolutional layers run
# on through a pack, and some attention layers build their masks without looking at the positions.
TEXT_MODELS = frozenset(
    {
        *("llama", "mistral", "ministral", "mixtral", "smollm3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
        *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "olmo", "olmo2", "olmo3", "olmoe", "granite"),
        *("granitemoe", "cohere", "cohere2", "gpt2", "gpt_neox", "gpt_bigcode", "starcoder2", "stablelm"),
        *("deepseek_v3", "glm4", "glm4_moe", "exaone4", "nemotron", "apertus", "seed_oss", "ernie4_5"),
        *("gpt_oss", "opt", "gptj", "falcon", "phimoe", "ministral3", "gemma4_text"),
    }
)
# Its flash attention is not given the positions.
_MIXING_UNDER_FLASH = ("gpt_bigcode",)
# Their `text_config` names one of the TEXT_MODELS.
_VISION_LAYOUTS: dict[str, Layout] = {
    **dict.fromkeys(("idefics3", "smolvlm", "llava", "llava_next", "llava_onevision"), plain_positions),
    **dict.fromkeys(("internvl", "mistral3"), plain_positions),
    **dict.fromkeys(("gemma3", "gemma4"), wrapped_positions),
}
_MULTI_AXIS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
_LAYOUTS_OF_PROCESSORS: dict[str, Layout] = {
    **dict.fromkeys(("Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor"), multi_axis_positions),
    **dict.fromkeys(("Gemma3Processor", "Gemma4Processor"), wrapped_positions),
}
_KEYS_OF_OTHER_LAYOUTS = {"image_grid_thw", "mm_token_type_ids", "token_type_ids"}
_NAME_THE_MODEL = "pass Collator(..., model=) the model, its config or its name"


class PackedModel:
    """The model that batches are for. It is looked up and checked only when a pack comes."""

    def __init__(self, model: Any, model_transform: object) -> None:
        self._is_named = model is not None
        name = getattr(getattr(model_transform, "tokenizer", None), "name_or_path", None)
        if not hasattr(model, "config"):
            model = getattr(model, "language_model", model)
        source = getattr(model, "config", model) if self._is_named else str(name or "")
        if not isinstance(source, str | os.PathLike) and not hasattr(source, "model_type"):
            kind = type(model).__name__
            raise DataError(f"model must be a transformers model, config or name, not a {kind}")
        self._source = source
        self._processor = type(getattr(model_transform, "processor", None)).__name__
        self._layout: Layout | None = None

    def positions(self, packs: Packs) -> torch.Tensor:
        """Return the "position_ids" of a batch, from the samples of each of its packs."""
        keys = {key for pack in packs for sample in pack for key in sample}
        if "position_ids" in keys:
            raise DataError("samples that have 'position_ids' of their own cannot be packed")
        _check_batch_size(len(packs), _uses_flash(self._source))
        if self._layout is None:
            config = self._source
            if isinstance(config, str | os.PathLike):
                config = _load_config(name := os.fspath(config))
                if config is None and self._is_named:
                    raise DataError(f"cannot find the config of the model {name!r}", code=Code.BAD_MODEL)
            self._layout = (
                self._assumed_layout(keys) if config is None else _checked_layout(config, _uses_flash(config))
            )
        return self._layout(packs)

    def _assumed_layout(self, keys: set[str]) -> Layout:
        layout = _LAYOUTS_OF_PROCESSORS.get(self._processor, plain_positions)
        if layout is plain_positions and (odd := sorted(keys & _KEYS_OF_OTHER_LAYOUTS)):
            raise DataError(f"how to pack samples that have {odd} depends on the model: {_NAME_THE_MODEL}")
        message = "the model is not known, and some let the samples of a pack see each other"
        warnings.warn(f"{message}. To have it checked, {_NAME_THE_MODEL}", stacklevel=1)
        return layout


def check_packs(config: Any, batch_size: int, attention: object) -> None:
    """Refuse a model that would mix the samples in a batch of this many packs, under this attention."""
    _checked_layout(config, "flash" in str(attention))
    _check_batch_size(batch_size, "flash" in str(attention))


def _check_batch_size(n_packs: int, uses_flash: bool) -> None:
    if n_packs > 1 and uses_flash:
        reason = "flash attention keeps samples apart only in a batch of one pack: use sdpa"
        raise DataError(reason, code=Code.BAD_MODEL)


def _uses_flash(config: Any) -> bool:
    # A config has no public name for it.
    parts = (config, getattr(config, "text_config", None))
    return any("flash" in (getattr(part, "_attn_implementation", None) or "") for part in parts)


def _load_config(name: str) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig

    try:
        kind = PreTrainedConfig.get_config_dict(name)[0].get("model_type") if name else None
    except OSError:
        return None
    if kind is not None and kind not in CONFIG_MAPPING:
        raise _refusal(name, kind, "it runs code of its own")
    return None if kind is None else AutoConfig.from_pretrained(name, trust_remote_code=False)


def _checked_layout(config: Any, uses_flash: bool) -> Layout:
    kind = config.model_type
    text = config.text_config if kind in _VISION_LAYOUTS or kind in _MULTI_AXIS else config
    layout = multi_axis_positions if kind in _MULTI_AXIS else _VISION_LAYOUTS.get(kind, plain_positions)
    if kind not in _MULTI_AXIS and text.model_type not in TEXT_MODELS:
        reason = f"{text.model_type!r} is not among the types known to keep the samples of a pack apart"
    elif getattr(text, "use_bidirectional_attention", None) in (True, "all") or not getattr(
        text, "is_causal", True
    ):
        reason = "its attention is not causal"
    elif getattr(text, "alibi", False):
        reason = "its ALiBi attention takes no positions"
    elif getattr(text, "output_router_logits", False):
        reason = "with output_router_logits, its loss would count the padding"
    elif uses_flash and (text.model_type in _MIXING_UNDER_FLASH or layout is wrapped_positions):
        reason = "its flash attention would mix a pack's samples, where sdpa keeps them apart"
    else:
        return layout
    raise _refusal(config.name_or_path, kind, reason)


def _refusal(name: str, kind: str, reason: str) -> DataError:
    model = f"{name} ({kind})" if name else f"a {kind} model"
    return DataError(f"{model} cannot take packs: {reason}. Train it without packing", code=Code.BAD_MODEL)
