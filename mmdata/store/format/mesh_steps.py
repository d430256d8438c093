"""The steps of a mesh transform that run at read time, and how a manifest names them."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from mmdata.errors import StoreError
from mmdata.mesh.any_mesh import parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.transforms.meshes.as_config import arguments_of, own_class
from mmdata.transforms.meshes.compose import Compose, MeshTransform, is_random, steps_of
from mmdata.transforms.meshes.fields import SelectFields
from mmdata.transforms.meshes.sampling import SampleCells, SampleFarthestPoints, SamplePoints
from mmdata.transforms.meshes.section import CutPlane


def only_steps(transform: MeshTransform, start: int, stop: int | None = None) -> MeshTransform:
    """Keep the steps in this range. The others become empty, since a step's position seeds its generator."""
    numbers = itertools.count()

    def kept(step: MeshTransform) -> MeshTransform:
        if isinstance(step, Compose) and step.transforms:
            return Compose([kept(inner) for inner in step.transforms])
        number = next(numbers)
        return step if start <= number and (stop is None or number < stop) else Compose([])

    return kept(transform)


def n_fixed_steps(transform: MeshTransform | None) -> int:
    return len(list(itertools.takewhile(lambda step: not is_random(step), steps_of(transform))))


def first_step_on_folders(transform: MeshTransform) -> int:
    """Return the first step that runs at read time on a huge mesh, which the store only refers to.

    Choosing fields reads nothing, so a prefix that does no more is not worth a copy of the mesh.
    """
    start = steps_of(transform)[: n_fixed_steps(transform)]
    return 0 if all(type(step) is SelectFields for step in start) else len(start)


def describe(transform: MeshTransform) -> Any:
    """Describe the steps that may run at read time, as JSON."""
    return _describe(only_steps(transform, first_step_on_folders(transform)))


def _describe(step: Any) -> Any:
    if isinstance(step, Compose):
        return [_describe(inner) for inner in step.transforms]
    if (arguments := arguments_of(step)) is None:
        return {"user": getattr(step, "__name__", type(step).__name__), "random": is_random(step)}
    # As text, since an open side of a Crop is infinite, which strict JSON cannot say.
    return {"name": type(step).__name__, "arguments": json.dumps(arguments)}


def user_steps(described: Any) -> list[str]:
    if isinstance(described, list):
        return [name for inner in described for name in user_steps(inner)]
    return [described["user"]] if "user" in described else []


def restore(described: Sequence[Any], given: Any) -> list[MeshTransform | None]:
    """Rebuild a store's transforms. One with a user's steps is taken from `given`, or else is None."""
    passed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    wanted = [each for each in described if user_steps(each)]
    if passed and not wanted:
        raise StoreError("the store runs no mesh transform of yours, so leave out mesh_transform")
    if passed and list(map(describe, passed)) != wanted:
        raise StoreError(
            f"mesh_transform is not what the store was prepared with. From the first random step on, that "
            f"was {_shown(wanted)}, and this is {_shown(list(map(describe, passed)))}"
        )
    remaining: Iterator[MeshTransform] = iter(passed)
    return [next(remaining, None) if user_steps(each) else _rebuilt(each) for each in described]


def _rebuilt(described: Any) -> MeshTransform:
    if isinstance(described, list):
        return Compose([_rebuilt(inner) for inner in described])
    if (kind := own_class(described["name"])) is None:
        raise StoreError(f"the store needs the mesh transform {described['name']!r}, which mmdata lacks")
    step: MeshTransform = kind(**json.loads(described["arguments"]))
    return step


def _shown(described: Any) -> str:
    if isinstance(described, list):
        return f"[{', '.join('...' if inner == [] else _shown(inner) for inner in described)}]"
    return str(described.get("user") or f"{described['name']}({described['arguments']})")


def most_points(mesh: AnyMesh, transform: MeshTransform) -> int:
    """Return the most points that the transform can give, if no step of a user's adds any."""
    total = 0
    for number, part in enumerate(parts_of(mesh)):
        points, corners = part.n_points, part.cells.shape[1] if part.n_cells else 1
        cells = part.n_cells
        for step in steps_of(transform):
            if isinstance(step, SampleCells):
                points, cells = min(points, int(step.n) * corners), min(cells, int(step.n))
            elif isinstance(step, CutPlane):
                # A tetrahedron gives at most four points and two triangles, and a triangle its three sides.
                points, cells, corners = cells * corners, 3 * cells, max(1, corners - 1)
            elif isinstance(step, SamplePoints):
                points, corners = step.counts(mesh)[number] if points else 0, 1
            elif isinstance(step, SampleFarthestPoints):
                points, corners = int(step.n) if points else 0, 1
        total += points
    return total
