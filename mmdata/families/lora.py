"""Which layers a LoRA adapter goes on."""

import re
from typing import Any

from torch import nn

from mmdata.errors import Code, DataError, suggest


def lora_targets(model: Any, names: str | list[str] | None) -> str:
    """Return a regex for the decoder's linear layers: a bare "q_proj" would adapt the vision tower too."""
    from transformers.pytorch_utils import Conv1D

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
            reason = f"lora.target_modules: the decoder has no layer {name!r}. {suggest(name, known)}"
            raise DataError(reason, code=Code.BAD_CONFIG)
    return rf"{re.escape(prefix)}\.(.*\.)?({'|'.join(map(re.escape, chosen))})"
