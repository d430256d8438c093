"""Turning a quantized model, or one with an adapter, into a plain one."""

from typing import Any

import torch
from peft import PeftModel
from torch import nn

from mmdata.errors import Code, DataError
from mmdata.models.tied_weights import tied_aliases


def is_quantized(model: Any) -> bool:
    return getattr(model.config, "quantization_config", None) is not None


def as_float32(model: Any) -> Any:
    """Return the model with the values that it computes with, as float32 weights."""
    if is_quantized(model):
        try:
            model = model.dequantize(torch.float32)
        except (NotImplementedError, ValueError) as error:
            reason = f"the base model is quantized in a way that transformers cannot undo: {error}"
            raise DataError(reason, code=Code.BAD_MODEL) from error
    return model.float()


def merged(model: Any) -> Any:
    """Add the adapter, if there is one, into the weights. This uses up `model`."""
    if not isinstance(model, PeftModel):
        return model
    was_tied = model.config.tie_word_embeddings
    # An adapter may change the head and not the embeddings, so the two need weights of their own.
    for name in tied_aliases(model):
        owner, _, key = name.rpartition(".")
        copy = nn.Parameter(model.get_parameter(name).detach().clone(), requires_grad=False)
        model.get_submodule(owner).register_parameter(key, copy)
    try:
        plain = model.merge_and_unload(safe_merge=True)
    except (NotImplementedError, ValueError) as error:
        raise DataError(f"peft cannot merge the adapter: {error}", code=Code.BAD_MODEL) from error
    if was_tied:
        is_tied = torch.equal(plain.get_input_embeddings().weight, plain.get_output_embeddings().weight)
        plain.config.tie_word_embeddings = plain.config.get_text_config().tie_word_embeddings = is_tied
        plain.tie_weights()
    return plain
