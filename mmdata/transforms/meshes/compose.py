"""Chain mesh transforms, and give each random one a generator of its own.

A mesh transform is any callable `mesh -> mesh`. One that draws random numbers has `random = True`
and is called as `transform(mesh, rng)` with a `numpy.random.Generator`. The last step may return a string or
a list of images in place of a mesh. A random one that also has `augments = True` runs only in training.
"""

import hashlib
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL.Image import Image

from mmdata.errors import Code, DataError, located
from mmdata.mesh.domain import AnyMesh

MeshTransform: TypeAlias = Callable[..., AnyMesh | str | list[Image]]


@dataclass(frozen=True)
class Compose:
    """Apply mesh transforms in order: `Compose([Normalize(), SampleCells(10_000)])`."""

    transforms: Sequence[MeshTransform]

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Iterable):
            raise DataError(f"Compose takes a list of mesh transforms, not {self.transforms!r}")
        object.__setattr__(self, "transforms", tuple(self.transforms))
        for step in self.transforms:
            _require_transform(step)

    @property
    def random(self) -> bool:
        """Whether any step is random, and so differs for each row and epoch."""
        return any(map(is_random, self.transforms))

    def __call__(self, mesh: AnyMesh, rng: np.random.Generator | None = None) -> Any:
        key = (0,) if rng is None else tuple(rng.integers(2**63, size=2))
        return apply_transform(self, mesh, key)


def is_random(transform: object) -> bool:
    """Whether the transform's result depends on the generator that it is given."""
    return bool(getattr(transform, "random", False))


def steps_of(transform: MeshTransform | None) -> list[MeshTransform]:
    """Flatten nested Composes into their steps. An empty Compose counts as a step."""
    if isinstance(transform, Compose) and transform.transforms:
        return [step for inner in transform.transforms for step in steps_of(inner)]
    return [] if transform is None else [transform]


def without_augmentation(transform: MeshTransform | None) -> MeshTransform | None:
    """Return the transform as evaluation and answering run it, without the steps that only augment."""
    if transform is None or not any(map(_augments, steps_of(transform))):
        return transform
    steps = transform.transforms if isinstance(transform, Compose) else ()
    # A step that is left out becomes an empty Compose, since a step's position seeds its generator.
    return Compose([without_augmentation(step) or step for step in steps])


def _augments(step: object) -> bool:
    return is_random(step) and bool(getattr(step, "augments", False))


def keyed_generator(key: tuple[int, ...], position: tuple[int, ...] = ()) -> np.random.Generator:
    # NumPy's own seeding pads with zeros and splits large integers, so it takes (1,) and (1, 0) for the same.
    text = repr([[operator.index(number) for number in numbers] for numbers in (key, position)])
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


@located(code=Code.MESH_TRANSFORM_FAILED)
def apply_transform(
    transform: MeshTransform, mesh: AnyMesh, key: tuple[int, ...], position: tuple[int, ...] = ()
) -> Any:
    """Apply a transform. A step's random numbers depend only on `key` and its `position` in a Compose."""
    _require_transform(transform)
    if isinstance(transform, Compose):
        for index, step in enumerate(transform.transforms):
            if not isinstance(mesh, AnyMesh):
                earlier, later = _step_name(transform.transforms[index - 1]), _step_name(step)
                raise DataError(f"{earlier} replaces the mesh, so it must come last, not before {later}")
            mesh = apply_transform(step, mesh, key, (*position, index))
        return mesh
    result = transform(mesh, keyed_generator(key, position)) if is_random(transform) else transform(mesh)
    if not (isinstance(result, AnyMesh | str) or _is_image_list(result)):
        raise DataError(
            f"the mesh transform {_step_name(transform)} must return a Mesh, not {type(result).__name__}. "
            "A DomainMesh will do too and, from the last step, a string or a list of images"
        )
    return result


def _is_image_list(result: object) -> bool:
    return isinstance(result, list) and bool(result) and all(isinstance(each, Image) for each in result)


def _step_name(transform: object) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def _require_transform(transform: object) -> None:
    if isinstance(transform, type):
        raise DataError(f"{transform.__name__} is a class: pass {transform.__name__}(...) as the transform")
    if not callable(transform):
        raise DataError(f"a mesh transform must be callable, not {transform!r}")
