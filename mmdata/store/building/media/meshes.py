"""A mesh transform split for a store: its deterministic prefix runs now, and the rest at read time."""

import warnings
from typing import Any, NamedTuple

from mmdata.errors import DataError
from mmdata.io.lru_cache import LRUCache
from mmdata.mesh.any_mesh import count_points
from mmdata.mesh.domain import AnyMesh
from mmdata.store.building.media import row_media
from mmdata.store.building.media.row_media import RowMedia
from mmdata.store.format import mesh_steps
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.mesh_leaves import copy_of, mesh_bytes
from mmdata.store.format.records import digest
from mmdata.store.format.references import MeshReference
from mmdata.transforms.meshes.compose import MeshTransform, apply_transform, is_random, steps_of
from mmdata.transforms.meshes.sampling import SamplePoints

_CACHE_BYTES = 64 << 20
# From this size, mapping a stored mesh anew for each read costs less than copying it.
_LARGE_BYTES = 4 << 20


class PendingMesh(NamedTuple):
    """A mesh whose steps from `first_step` on are left for read time. `key` is its random key."""

    mesh: AnyMesh
    reference: MeshReference | None
    transform: MeshTransform
    transform_number: int
    first_step: int
    key: tuple[int, ...]

    def result(self, key: tuple[int, ...]) -> Any:
        """Run the remaining steps, as a reader with this key would."""
        rest = mesh_steps.only_steps(self.transform, self.first_step)
        return apply_transform(rest, self.mesh if self.reference else copy_of(self.mesh), key)

    def deferred(self, result: AnyMesh, row_offset: int) -> Deferred:
        """Return what the store keeps in place of `result`."""
        seed, _, row, position = map(int, self.key)
        rest = mesh_steps.only_steps(self.transform, self.first_step)
        mesh = self.mesh if self.reference else _prepared(self.mesh, steps_of(rest)[self.first_step])
        is_large = self.reference is None and mesh_bytes(mesh) >= _LARGE_BYTES
        source = self.reference.deferred() if self.reference else mesh
        most = mesh_steps.most_points(self.mesh, rest)
        parts = [source, is_large, self.transform_number, self.first_step, seed, row - row_offset, position]
        return Deferred("drawn", parts, max(most, count_points(result)), count_points(result))


def _prepared(mesh: AnyMesh, step: MeshTransform) -> AnyMesh:
    # No other step sees the stored mesh before this one does, so what is cached with it cannot go stale.
    return step.prepared(mesh) if type(step) is SamplePoints else mesh


class SplitMeshTransform:
    """Runs the deterministic prefix of a transform once for each distinct mesh.

    Args:
        number: The transform's place in the store's settings, if its random steps run at read time. Without
            it, they run here.
    """

    def __init__(self, transform: MeshTransform, number: int | None) -> None:
        self._transform = transform
        self._number = number
        self._n_fixed = mesh_steps.n_fixed_steps(transform)
        self._prefix = mesh_steps.only_steps(transform, 0, self._n_fixed)
        self._rest = mesh_steps.only_steps(transform, self._n_fixed)
        self._prefix_results = LRUCache(_CACHE_BYTES)

    def __call__(self, media: RowMedia, mesh: AnyMesh, key: tuple[int, ...]) -> Any:
        """Give the transform's result, or a PendingMesh."""
        reference = media.reference_to(mesh)
        if reference and self._number is not None and mesh_steps.first_step_on_folders(self._transform) == 0:
            return PendingMesh(mesh, reference, self._transform, self._number, 0, key)
        prefixed = self._cached_prefix(mesh, reference)
        if not is_random(self._rest):
            return prefixed
        if not isinstance(prefixed, AnyMesh):
            raise DataError("a mesh transform that replaces the mesh must come last")
        if self._number is None:
            return apply_transform(self._rest, prefixed, key)
        reference = media.reference_to(prefixed)
        return PendingMesh(prefixed, reference, self._transform, self._number, self._n_fixed, key)

    def _cached_prefix(self, mesh: AnyMesh, reference: MeshReference | None) -> Any:
        if not self._n_fixed:
            return mesh
        try:
            name = digest(reference.deferred() if reference else mesh)
        except DataError:
            # A field that cannot be stored is no fault yet: the prefix may drop it.
            return apply_transform(self._prefix, mesh, ())
        prefixed = self._prefix_results.get(name, lambda: self._run_prefix(mesh, reference), _result_bytes)
        return mesh if prefixed is None else copy_of(prefixed)

    def _run_prefix(self, mesh: AnyMesh, reference: MeshReference | None) -> Any:
        """Run the prefix. Return None if it leaves a folder's mesh as it is."""
        prefixed = apply_transform(self._prefix, mesh, ())
        if reference and reference.matches(prefixed):
            return None
        if reference and _result_bytes(prefixed) >= row_media.HUGE_MESH_BYTES:
            warnings.warn(
                f"the mesh transform changes {reference.folder} before it samples, so every shard that names "
                "it holds a copy. To have it referred to, sample first, or save the mesh already changed",
                stacklevel=1,
            )
        return copy_of(prefixed)


def _result_bytes(result: Any) -> int:
    if isinstance(result, list):
        return sum(4 * image.width * image.height for image in result)
    return mesh_bytes(result) if isinstance(result, AnyMesh) else len(result or "")
