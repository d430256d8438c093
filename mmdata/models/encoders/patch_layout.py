"""Which points of a mesh form which patch, found once for each distinct set of points."""

from typing import NamedTuple

import torch
import xxhash
from torch import Tensor

from mmdata.io.lru_cache import LRUCache
from mmdata.memmap.dense import bytes_of
from mmdata.mesh.spatial.patches import find_patches

_PATCH_SIZE = 16
_REGION_SIZE = 12
PATCHES_PER_REGION = 4
# Each point then lies in two patches on average, so a patch covers the same share of any mesh.
_POINTS_PER_PATCH = _PATCH_SIZE // 2
_POINTS_AT_ONCE = 1 << 16
_CACHE_BYTES = 1 << 28


class Layout(NamedTuple):
    """One mesh's patches, or those of a batch. In each patch and region, the centre comes first.

    Attributes:
        patches: The points of each patch.
        regions: The patches of each region, which is the larger scale.
        nearest: For every point of the mesh, the patch with the nearest centre. Empty unless asked for.
    """

    patches: Tensor
    regions: Tensor
    nearest: Tensor


class LayoutCache:
    """Finds the layouts of a batch's meshes, and keeps them on the host for points that come again."""

    def __init__(self, n_patches: int, *, with_nearest: bool) -> None:
        self._n_patches, self._with_nearest = n_patches, with_nearest
        self._known = LRUCache(_CACHE_BYTES)

    def __call__(self, points: Tensor, counts: list[int], number: int) -> Layout:
        """Return the batch's layout, with ids into its points and into all its patches. No count may be 0.

        Each `number` gives another layout of the same points.
        """
        points = points.detach().float()
        keys = [
            xxhash.xxh3_128_digest(bytes_of(each.flatten()), number) for each in points.cpu().split(counts)
        ]
        layouts = {key: self._known.peek(key) for key in keys}
        meshes = dict(zip(keys, points.split(counts), strict=True))
        if new := [key for key, layout in layouts.items() if layout is None]:
            for key, layout in zip(new, self._find([meshes[key] for key in new], number), strict=True):
                layouts[key] = self._known.put(key, layout, sum(each.nbytes for each in layout))
        patches, regions, nearest = zip(*(layouts[key] for key in keys), strict=True)
        first_points = torch.tensor([0, *counts[:-1]]).cumsum(0)
        first_patches = torch.arange(len(keys)) * self._n_patches
        nearest_patches = torch.cat([each + self._n_patches * n for n, each in enumerate(nearest)])
        return Layout(
            (torch.stack(patches) + first_points[:, None, None]).to(points.device),
            (torch.stack(regions) + first_patches[:, None, None]).to(points.device),
            nearest_patches.to(points.device).long(),
        )

    def _find(self, meshes: list[Tensor], number: int) -> list[Layout]:
        ids = torch.stack(
            [_spread_ids(len(mesh), self._n_patches * _POINTS_PER_PATCH, number) for mesh in meshes]
        )
        ids = ids.to(meshes[0].device)
        clouds = torch.stack([mesh[own] for mesh, own in zip(meshes, ids, strict=True)])
        patches = find_patches(clouds, self._n_patches, _PATCH_SIZE, shift=7 * number)
        centres = clouds.take_along_dim(patches[..., :1], dim=1)
        regions = find_patches(centres, self._n_patches // PATCHES_PER_REGION, _REGION_SIZE)
        patches = ids.gather(1, patches.flatten(1)).view_as(patches)
        return [
            Layout(own_patches.int(), own_regions.int(), self._nearest(mesh, own_centres).int().cpu())
            for mesh, own_centres, own_patches, own_regions in zip(
                meshes, centres, patches.cpu(), regions.cpu(), strict=True
            )
        ]

    def _nearest(self, points: Tensor, centres: Tensor) -> Tensor:
        if not self._with_nearest:
            return torch.empty(0)
        # cdist subtracts squares, which would cancel far from the origin.
        points, centres = points - centres[0], centres - centres[0]
        return torch.cat([torch.cdist(each, centres).argmin(1) for each in points.split(_POINTS_AT_ONCE)])


def _spread_ids(n_points: int, n: int, seed: int) -> Tensor:
    """Return `n` ids from all over the mesh. If it has fewer points than that, ids repeat."""
    places = torch.arange(n, dtype=torch.float64)
    if n_points > n:
        # An even stride could fall on one line of a grid.
        places += torch.rand(n, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        return (places * (n_points / n)).long().clamp(max=n_points - 1)
    return places.long() % n_points
