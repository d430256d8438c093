"""A config's transform."""

import copy
from typing import Any

from mmdata.config.components import instantiate
from mmdata.config.config import Config


def build_transform(config: Config) -> Any:
    return instantiate(config.transform_component)


def without_length_limit(transform: Any) -> Any:
    """Return the transform without `max_seq_len`, for held-out rows."""
    # Shuffled media may take more tokens, and a cut would change what is scored.
    if getattr(transform, "max_seq_len", None) is not None:
        transform = copy.copy(transform)
        transform.max_seq_len = None
    return transform
