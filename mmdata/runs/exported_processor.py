"""The processor of an exported model, and a conversation to try both on."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from PIL import Image
from transformers import AutoProcessor

from mmdata.messages.message import Message

_QUESTION = "What is there to see, and how many of them are there?"


def probe_chat(*, with_image: bool) -> dict[str, Any]:
    # Noise, larger than most tiles and not square, so that the processor's settings show in its pixels.
    pixels = np.random.default_rng(0).integers(0, 256, (360, 600, 3), dtype=np.uint8)
    images = [{"type": "image", "content": Image.fromarray(pixels)}] * with_image
    return {"messages": [Message("user", [*images, {"type": "text", "content": _QUESTION}])]}


def save_processor(processor: Any, template_kwargs: Mapping[str, Any], folder: Path) -> None:
    """Save it with `template_kwargs` as its chat template's defaults, since a server would not pass them."""
    processor = copy.copy(processor)
    variables = dict(template_kwargs)
    template = variables.pop("chat_template", processor.chat_template)
    # Jinja reads Python's literals, and transformers has it drop the line break after a block.
    defaults = "".join(
        f"{{% if {name} is not defined %}}{{% set {name} = {value!r} %}}{{% endif %}}\n"
        for name, value in variables.items()
    )
    if isinstance(template, dict):
        processor.chat_template = {name: defaults + each for name, each in template.items()}
    elif template is not None:
        processor.chat_template = defaults + template
    processor.save_pretrained(folder)


def gives_same_inputs(folder: Path, chat: Mapping[str, Any], batch: Mapping[str, Any]) -> bool:
    """Whether the saved processor, called as transformers documents it, turns the chat into this batch."""
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    (message,) = chat["messages"]
    parts = [{"type": part["type"], part["type"]: part["content"]} for part in message.content]
    turns = [{"role": "user", "content": parts if message.contains_media else message.text_content}]
    try:
        inputs = processor.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
    except (TemplateError, TypeError, ValueError):
        return False
    return all(
        key in inputs
        and inputs[key].shape == batch[key].shape
        and torch.allclose(inputs[key], batch[key], atol=1e-5)
        for key in ("input_ids", "pixel_values")
        if key in batch
    )
