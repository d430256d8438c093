"""Whether a model of an untested type reads its tower's stored output as it reads pixels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmdata.families.features import Tower, UnknownFeaturesError, as_encoder_outputs, join_features
from mmdata.families.joining import PIXEL_KEYS
from mmdata.families.parts import ModelParts

# Half precision rounds an image's features differently beside other images.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.05}


class _DecoderReachedError(Exception):
    """Ends a forward pass before its costly part, and carries the decoder's arguments."""


@torch.no_grad()
def check_features(parts: ModelParts, samples: Sequence[Mapping[str, Any]], batch: Mapping[str, Any]) -> None:
    """Raise UnknownFeaturesError unless the samples' features give the decoder what their batch gives it."""
    tower, device = Tower(parts), parts.model.device
    inputs = {
        key: batch[key].to(device) for key in parts.takes - {"labels"} if torch.is_tensor(batch.get(key))
    }
    try:
        expected = _decoder_inputs(parts, inputs)
        items = [tower([unit], device)[0] for sample in samples for unit in tower.units(sample)]
        others = {key: each for key, each in inputs.items() if key not in PIXEL_KEYS}
        outputs = as_encoder_outputs(join_features(items))
        found = _decoder_inputs(parts, others | {"mm_encoder_outputs": outputs})
    except Exception as error:  # Each model has its own kinds.
        raise UnknownFeaturesError(f"the model fails on a trial of its tower's output: {error}") from error
    if len(found) != len(expected) or not all(map(_is_close, found, expected)):
        raise UnknownFeaturesError("in a trial, the model read its tower's output differently from pixels")


def _decoder_inputs(parts: ModelParts, inputs: Mapping[str, Any]) -> list[Tensor]:
    def stop(module: object, positional: object, named: object) -> None:
        raise _DecoderReachedError(positional, named)

    try:
        with parts.model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True):
            return [parts.model(**inputs, use_cache=False).logits]
    except _DecoderReachedError as reached:
        return list(_tensors_in(reached.args))


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(each)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or expected.dtype not in _TOLERANCES:
        return torch.equal(found, expected)
    error = (found.double() - expected.double()).norm()
    return torch.equal(found, expected) or bool(
        error <= _TOLERANCES[expected.dtype] * expected.double().norm()
    )
