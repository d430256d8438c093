"""What a stored sample holds in place of a value that is made when the sample is read."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Deferred:
    """A placeholder, stored as `{kind: parts}`. `size` is a tensor's length, or a mesh's most points."""

    kind: str
    parts: list[Any]
    size: int
    # A mesh's points in the first epoch. Packs read it, as they would of a real mesh, to check their limit.
    n_points: int = 0

    def __len__(self) -> int:
        return self.size
