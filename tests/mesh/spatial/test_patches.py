import numpy as np
import pytest
import torch

from mmdata.mesh.spatial.patches import compiled_search, find_patches, torch_search

# Whole numbers, so that many distances tie and all are exact.
CLOUDS = torch.randint(0, 6, (3, 80, 3), generator=torch.Generator().manual_seed(0)).float()


def plain_patches(cloud, first, n_patches, size):
    distances = ((cloud[:, None] - cloud) ** 2).sum(2)
    centres = [first]
    while len(centres) < n_patches:
        centres.append(distances[centres].min(0).argmax())
    return np.argsort(distances[centres], kind="stable")[:, :size].tolist()


@pytest.mark.parametrize("search", [compiled_search, torch_search])
@pytest.mark.parametrize("n_patches", [1, 20, 90])
def test_patches_are_the_neighbours_of_farthest_points(search, n_patches):
    found = search(CLOUDS, torch.tensor([0, 7, 79]), n_patches, 9)
    assert found.tolist() == [
        plain_patches(c, n, n_patches, 9) for c, n in zip(CLOUDS.numpy(), (0, 7, 79), strict=True)
    ]


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_patches_do_not_depend_on_the_unit(scale):
    assert find_patches(CLOUDS * scale, 20, 9).equal(find_patches(CLOUDS, 20, 9))


@pytest.mark.gpu
def test_a_gpu_finds_the_same_patches():
    assert find_patches(CLOUDS.cuda(), 20, 9).cpu().equal(find_patches(CLOUDS, 20, 9))
