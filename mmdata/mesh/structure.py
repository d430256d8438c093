"""What Adjacency and BVH share: each is a few named tensors."""

from typing import Any, ClassVar, Self

import torch
from tensordict import TensorDict
from torch import Tensor

from mmdata.mesh.equality import identical
from mmdata.mesh.fields import unchecked_fields
from mmdata.mesh.saveable import Saveable, required_entries


class Structure(Saveable):
    """A subclass is a frozen dataclass of tensors, whose `__post_init__` checks them without reading them."""

    __match_args__: ClassVar[tuple[str, ...]]

    def _tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.__match_args__}

    def to(self, device: torch.device | str | int) -> Self:
        """The same, with its tensors on that device."""
        return type(self)(*(tensor.to(device) for tensor in self._tensors().values()))

    def _to_tree(self) -> TensorDict:
        return unchecked_fields(self._tensors(), ())

    @classmethod
    def _from_tree(cls, tree: TensorDict) -> Self:
        return cls(*required_entries(tree, cls.__match_args__, cls.__name__))

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and identical(self._tensors(), other._tensors())
