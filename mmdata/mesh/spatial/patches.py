"""Patches of a point cloud: the nearest neighbours of its farthest points."""

import torch
from torch import Tensor


def find_patches(clouds: Tensor, n_patches: int, size: int, shift: int = 0) -> Tensor:
    """Return point ids of shape `[n_clouds, n_patches, size]` for `clouds` of shape `[n_clouds, n, 3]`.

    A patch lists its centre and then its other points, the nearest first. The first centre is the point
    farthest from the middle of the bounding box, and each later one is the farthest from those before.
    Ties go to the lower id. `size` must be at most `n`. A `shift` is added to the first centre's id, to give
    other patches.
    """
    clouds = clouds.detach().float()
    clouds = clouds - (clouds.amin(1, keepdim=True) / 2 + clouds.amax(1, keepdim=True) / 2)
    # A power of two rounds nothing, and keeps the squares from overflowing or vanishing.
    clouds = clouds.ldexp(-clouds.abs().amax((1, 2), keepdim=True).frexp().exponent)
    first = (_squared_lengths(clouds).argmax(1) + shift) % clouds.shape[1]
    search = compiled_search if clouds.device.type == "cpu" else torch_search
    return search(clouds, first, n_patches, size)


def compiled_search(clouds: Tensor, first: Tensor, n_patches: int, size: int) -> Tensor:
    from mmdata.mesh.spatial.patch_kernels import fill_patches

    patches = torch.zeros(len(clouds), n_patches, size, dtype=torch.int64)
    for cloud, start, out in zip(
        clouds.mT.contiguous().numpy(), first.tolist(), patches.numpy(), strict=True
    ):
        fill_patches(cloud, start, out)
    return patches


def torch_search(clouds: Tensor, first: Tensor, n_patches: int, size: int) -> Tensor:
    rows, centres = torch.arange(len(clouds), device=clouds.device), first
    to_centres = torch.full_like(clouds[..., 0], torch.inf)
    distances = []
    for _ in range(n_patches):
        distances.append(_squared_lengths(clouds - clouds[rows, centres, None]))
        to_centres = torch.minimum(to_centres, distances[-1])
        centres = to_centres.argmax(1)
    return torch.stack(distances, dim=1).argsort(stable=True)[..., :size]


def _squared_lengths(vectors: Tensor) -> Tensor:
    x, y, z = vectors.square().unbind(-1)
    return x + y + z
