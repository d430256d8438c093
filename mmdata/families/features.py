"""Running a vision tower apart from its model, and handing its output back to the model."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

from mmdata.families.joining import DEEP_STACK, FEATURES, concatenate, patches_of_images
from mmdata.families.parts import ModelParts

# FEATURES is (tokens, width), or (tiles, tokens, width) for a model that wants its features in one tensor.
# DEEP_STACK, if there is one, is (tokens, layers, width).
Features = dict[str, Tensor]

# The tests show that these model types take their features back in this form. Others get a trial.
TESTED_TYPES = frozenset(
    {
        *("idefics3", "smolvlm", "llava", "llava_next", "llava_onevision", "internvl", "mistral3"),
        *("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma3", "gemma4"),
    }
)
_KNOWN_OUTPUTS = {"last_hidden_state", "hidden_states", "attentions", "pooler_output", "deepstack_features"}


class UnknownFeaturesError(Exception):
    """The tower's output has a form that could not be handed back to the model."""


@dataclass
class _TowerOutput(BaseModelOutputWithPooling):
    deepstack_features: Any = None


@dataclass(frozen=True)
class Unit:
    """The least that a tower can run on by itself: a tile, an image, or a row's images.

    Attributes:
        is_single: Whether the tower gives one item for it, so that it can run beside others.
    """

    inputs: dict[str, Tensor]
    is_single: bool = True


class Tower:
    """A model's vision tower and connector."""

    def __init__(self, parts: ModelParts) -> None:
        self._backbone = backbone = parts.model.base_model
        self.runs_apart = "mm_encoder_outputs" in parts.takes and hasattr(backbone, "get_image_features")
        self.is_tested = parts.model.config.model_type in TESTED_TYPES
        self.keys = set(inspect.signature(backbone.get_image_features).parameters if self.runs_apart else ())

    def units(self, inputs: Mapping[str, Any]) -> list[Unit]:
        """Split the images of a sample or a batch, in the order of their tokens."""
        if inputs.get("pixel_values") is None:
            return []
        tensors = {key: torch.as_tensor(inputs[key]) for key in sorted(self.keys & inputs.keys())}
        pixels = tensors["pixel_values"]
        if "pixel_attention_mask" in self.keys and pixels.ndim > 3:
            return _tiles(pixels, tensors.get("pixel_attention_mask"))
        if patches := patches_of_images(tensors):
            parts = {key: each.split(patches if each is pixels else 1) for key, each in tensors.items()}
        elif (counts := tensors.get("batch_num_images")) is not None:
            parts = {
                key: each.split(1 if each is counts else counts.tolist()) for key, each in tensors.items()
            }
        elif all(len(each) == len(pixels) for each in tensors.values()):
            parts = {key: each.split(1) for key, each in tensors.items()}
        else:
            return [Unit(tensors, is_single=False)]
        groups = [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]
        return [Unit(group, bool(group.get("batch_num_images", 1) == 1)) for group in groups]

    def __call__(self, units: Sequence[Unit], device: torch.device) -> list[Features]:
        """Run on one unit, or on several that are single."""
        inputs = {key: concatenate([unit.inputs[key].cpu() for unit in units]) for key in units[0].inputs}
        output = self._backbone.get_image_features(
            **{key: value.to(device) for key, value in inputs.items()}, return_dict=True
        )
        items = _items_of(output)
        if len(units) == 1:
            return [join_features(items)]
        if len(items) != len(units):
            raise UnknownFeaturesError(f"the tower gives {len(items)} outputs for {len(units)} images")
        return items


def _tiles(pixels: Tensor, mask: Tensor | None) -> list[Unit]:
    """Leave out the tiles of padding, which the model too takes to be those that are all zeros."""
    parts = {"pixel_values": pixels.reshape(-1, 1, 1, *pixels.shape[-3:])}
    if mask is not None:
        parts["pixel_attention_mask"] = mask.reshape(-1, 1, 1, *mask.shape[-2:])
    real = parts["pixel_values"].flatten(1).any(dim=1).nonzero().flatten().tolist()
    return [Unit({key: each[index] for key, each in parts.items()}) for index in real]


def _items_of(output: Any) -> list[Features]:
    if others := sorted(output.keys() - _KNOWN_OUTPUTS):
        raise UnknownFeaturesError(f"the tower also gives {others}")
    pooled, layers = output.pooler_output, output.get("deepstack_features")
    if pooled is None or any(
        item.ndim != 2 for item in (*pooled, *(i for each in layers or () for i in each))
    ):
        raise UnknownFeaturesError("the tower does not give a row of features for each token")
    items = [{FEATURES: item[None] if torch.is_tensor(pooled) else item} for item in pooled]
    for index, item in enumerate(items if layers is not None else ()):
        stack = [layer[index] for layer in layers]
        item[DEEP_STACK] = torch.stack(stack, dim=1) if stack else item[FEATURES][:, None][:, :0]
    return items


def join_features(items: Sequence[Features]) -> Features:
    return {key: torch.cat([item[key] for item in items]) for key in items[0]}


def as_encoder_outputs(features: Mapping[str, Tensor], sizes: list[int] | None = None) -> dict[str, Any]:
    """Return a model's `mm_encoder_outputs`. Beam search needs them in `sizes`, each row's image tokens."""
    pooled, output = features[FEATURES], _TowerOutput()
    sizes = [size for size in sizes if size] if sizes else [len(pooled)]
    output["pooler_output"] = pooled if pooled.ndim == 3 else list(pooled.split(sizes))
    if DEEP_STACK in features:
        output["deepstack_features"] = [list(layer.split(sizes)) for layer in features[DEEP_STACK].unbind(1)]
    return {"image": output}
