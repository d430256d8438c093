"""What a stored sample holds in place of a value that is made when the sample is read."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Deferred:
    """Stored as `{kind: parts}`. `size` is a tensor's length, or the most points that a mesh can have."""

    kind: str
    parts: list[Any]
    size: int

    def __len__(self) -> int:
        return self.size
