"""Map between classes and their saved names. Nothing outside mmdata is imported because a file names it."""

import sys
from abc import ABC, abstractmethod
from typing import Any, Self

import tensordict.base
from tensordict import TensorDict, is_tensorclass

from mmdata.errors import StoreError

_PACKAGE = "mmdata"


class TreeBacked(ABC):
    """A public class of mmdata that is saved as a plain TensorDict, tagged with the class's public name."""

    __slots__ = ()

    @abstractmethod
    def _to_tree(self) -> TensorDict:
        """Return everything that the object holds as a TensorDict."""

    @classmethod
    @abstractmethod
    def _from_tree(cls, tree: TensorDict) -> Self:
        """Rebuild the object from the result of `_to_tree`. Raises DataError if the tree is invalid."""


def public_tag(cls: type[TreeBacked]) -> str | None:
    """Return the name that `cls` is saved under, such as "mmdata.Mesh", or None if it is not public."""
    return f"{_PACKAGE}.{cls.__name__}" if _exported(cls.__name__) is cls else None


def find_tree_backed(tag: str) -> type[TreeBacked]:
    package, _, name = tag.partition(".")
    found = _exported(name) if package == _PACKAGE else None
    if not (isinstance(found, type) and issubclass(found, TreeBacked)):
        raise StoreError(f"holds a {tag!r}, which is not a class that this version of mmdata can load")
    return found


def _exported(name: str) -> object:
    package = sys.modules[_PACKAGE]
    return getattr(package, name) if name in package.__all__ else None


def tensorclass_name(cls: type) -> str:
    # A spawned worker runs the main script under another module name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}.{cls.__qualname__}"


def find_tensorclass(name: str) -> Any:
    # tensordict registers each tensorclass as it is defined, also inside a function. Asking a module for
    # the name instead could make a lazy package import something.
    registered = tensordict.base._ACCEPTED_CLASSES
    namesakes = [cls for cls in registered if tensorclass_name(cls) == name and is_tensorclass(cls)]
    if not namesakes:
        raise StoreError(f"holds the tensorclass {name}: import the module that defines it before loading")
    return namesakes[0] if len(namesakes) == 1 else max(namesakes, key=_recency)


def _recency(cls: type) -> tuple[bool, int]:
    """Sort key for the versions of a class that was redefined, as happens in a notebook."""
    module_names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    # Python lists subclasses in the order of their definition.
    return module_names.get(cls.__qualname__) is cls, type.__subclasses__(cls.__bases__[0]).index(cls)
