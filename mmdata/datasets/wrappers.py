"""The one walk over datasets that are made of other datasets.

A wrapper has two methods: `children()` gives its datasets, and `with_children(children)` the same wrapper
over others. It may choose, repeat and group samples, but does not change them. torch's wrappers lack the
methods, and are adapted here.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import ChainDataset, ConcatDataset, Dataset, Subset

_TORCH_WRAPPERS = (Subset, ConcatDataset, ChainDataset)
_SAMPLE_METHODS = ("__getitem__", "__iter__", "__len__")
_USUAL_ATTRIBUTES = ("dataset", "ds", "datasets")


def children_of(dataset: Any) -> Sequence[Any]:
    """The datasets directly inside a wrapper. Any other dataset has none."""
    if (kind := wrapper_class(dataset)) is None:
        return ()
    if kind is Subset:
        return [dataset.dataset]
    return list(dataset.datasets if kind in _TORCH_WRAPPERS else dataset.children())


def with_children(wrapper: Any, children: Sequence[Any]) -> Any:
    if (kind := wrapper_class(wrapper)) is Subset:
        return Subset(children[0], wrapper.indices)
    return kind(children) if kind in _TORCH_WRAPPERS else wrapper.with_children(children)


def can_be_rebuilt(dataset: Any) -> bool:
    """Whether it is a wrapper. A subclass that gives samples its own way is none."""
    return (kind := wrapper_class(dataset)) is not None and not overrides_samples(dataset, kind)


def map_leaves(
    dataset: Any, replace: Callable[[Any], Any], enters: Callable[[Any], bool] = can_be_rebuilt
) -> Any:
    """Rebuild the wrappers over `replace(leaf)`. A leaf is a dataset for which `enters` is false."""
    if not enters(dataset):
        return replace(dataset)
    return with_children(dataset, [map_leaves(child, replace, enters) for child in children_of(dataset)])


def replaced_leaves(dataset: Any, enters: Callable[[Any], bool] = can_be_rebuilt) -> list[Any]:
    """Return the leaves that `map_leaves` replaces, in its order and with repeats."""
    if not enters(dataset):
        return [dataset]
    return [leaf for child in children_of(dataset) for leaf in replaced_leaves(child, enters)]


def walk(dataset: Any, children: Callable[[Any], Sequence[Any]] = children_of) -> Iterator[Any]:
    """Yield the dataset and all that are inside it, each once and in order."""
    seen: dict[int, Any] = {}
    waiting = [dataset]
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen[id(each)] = each
            yield each
            waiting.extend(reversed(children(each)))


def leaves(dataset: Any, children: Callable[[Any], Sequence[Any]] = children_of) -> list[Any]:
    return [each for each in walk(dataset, children) if not children(each)]


def held_by(dataset: Any) -> Sequence[Any]:
    """Like `children_of`, but also finds the datasets in the attributes of a user's undeclared wrapper."""
    if wrapper_class(dataset) is not None:
        return children_of(dataset)
    usual = {name: getattr(dataset, name, None) for name in _USUAL_ATTRIBUTES}
    held = []
    for name, value in (getattr(dataset, "__dict__", {}) | usual).items():
        several = list(value.values()) if isinstance(value, dict) else value
        for each in several if isinstance(several, list | tuple) else [value]:
            if each is not None and (name in usual or isinstance(each, Dataset)):
                held.append(each)
    return held


def overrides_samples(dataset: object, base: type, methods: Sequence[str] = _SAMPLE_METHODS) -> bool:
    """Whether the dataset's class gives samples in another way than `base`, from which it derives."""
    return any(getattr(type(dataset), name, None) is not getattr(base, name, None) for name in methods)


def wrapper_class(dataset: object) -> Any:
    """Return the class that makes the dataset a wrapper, or None."""
    # By class, since a user's dataset may forward unknown attributes to a wrapper that it holds.
    classes = type(dataset).__mro__
    return next((each for each in classes if each in _TORCH_WRAPPERS or "with_children" in vars(each)), None)
