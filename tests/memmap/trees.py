"""Classes to save, and a plain description of a tree that two trees can be compared by."""

from typing import Any

import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorDataBase,
    NonTensorStack,
    TensorClass,
    is_tensorclass,
    tensorclass,
)

from mmdata import Mesh, load_memmap, save_memmap


@tensorclass
class Particles:
    positions: torch.Tensor
    pairs: torch.Tensor
    charge: torch.Tensor | None = None
    label: str = "ions"

    def __post_init__(self):
        if self.pairs.dtype != torch.int32 or self.pairs.shape[-1] != 2:
            raise ValueError("pairs must be int32 and 2 wide")


class Scene(TensorClass["nocast"]):
    particles: Particles
    settings: Any = None
    surface: Any = None


def particles():
    return Particles(positions=torch.arange(6.0).view(2, 3), pairs=torch.empty((0, 2), dtype=torch.int32))


def triangle(height=1.0):
    points = torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, height, 0.0]])
    return Mesh(points, torch.tensor([[0, 1, 2]]), point_data={"heat": torch.tensor([1.0, 2.0, 3.0])})


def described(value):
    if isinstance(value, torch.Tensor):
        contents = [described(part) for part in value.unbind(0)] if value.is_nested else value.tolist()
        sizes = None if value.is_nested else tuple(value.shape)
        return value.dtype, value.layout, sizes, contents
    if isinstance(value, Mesh):
        return Mesh, described(value._to_tree())
    if isinstance(value, NonTensorDataBase):
        data = described(value.data) if isinstance(value.data, Mesh) else repr(value.data)
        return type(value), value.batch_size, list(value.names), data
    if is_tensorclass(value):
        return type(value), described(value._tensordict)
    if isinstance(value, NonTensorStack):
        contents = [described(member) for member in value.unbind(0)]
    elif isinstance(value, LazyStackedTensorDict):
        contents = value.stack_dim, [described(member) for member in value.tensordicts]
    else:
        contents = [(key, described(item)) for key, item in value.items()]
    return type(value), value.batch_size, list(value.names), value.device, contents


def round_trip(tree, folder):
    save_memmap(tree, folder / "tree")
    return load_memmap(folder / "tree")


def assert_comes_back(tree, folder):
    loaded = round_trip(tree, folder)
    assert described(loaded) == described(tree)
    return loaded


def snapshot(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")
    }
