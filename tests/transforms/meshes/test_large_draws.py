"""The algorithms that large meshes take, forced on small ones and compared with plain ones."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch

from mmdata import DataError, DomainMesh, Mesh, PreparedDataset, multimodal_instruct_dataset, prepare
from mmdata.mesh.mesh import cached_size_sums, tensors_of
from mmdata.mesh.sampling import farthest, sizes
from mmdata.mesh.spatial.skin import skin
from mmdata.mesh.tensors import interpolation, simplices
from mmdata.transforms import Compose, Jitter, Normalize, SampleFarthestPoints, SamplePoints
from tests.samples import bytes_transform

NORMAL = np.random.default_rng(0).normal(size=(300, 7))
CLOUDS = {
    "volume": NORMAL[:, :3].astype(np.float32),
    "line": NORMAL[:, :1],
    "7D": NORMAL,
    "ties and duplicates": NORMAL[:, :2].round().astype(np.int64),
    "one place": np.ones((300, 3)),
    "graded": NORMAL[:, :3] * np.exp(20 * NORMAL[:, 3:4]),
    "distances that overflow": NORMAL[:, :3] * 1e154,
    "distances that underflow": NORMAL[:, :3] * 1e-162,
}


@pytest.mark.parametrize("leaf_size", [1, 20, 512])
@pytest.mark.parametrize("name", CLOUDS)
def test_farthest_points_are_exact_and_ties_go_to_the_lowest_id(monkeypatch, name, leaf_size):
    monkeypatch.setattr(farthest, "LEAF_SIZE", leaf_size)
    points = CLOUDS[name]
    ids = SampleFarthestPoints(300, seed=1)(Mesh(points, point_data={"id": range(300)})).point_data["id"]
    expected, nearest = [int(ids[0])], np.full(300, np.inf)
    while len(expected) < 300:
        with np.errstate(over="ignore"):
            nearest = np.minimum(
                nearest, sum((axis - axis[expected[-1]]) ** 2 for axis in points.T.astype(float))
            )
        nearest[expected] = -1
        expected.append(int(nearest.argmax()))
    assert ids.tolist() == expected


def soup(n_corners=3, dtype=np.float32, n_points=12, **point_data):
    """Random cells, some flat and some repeated."""
    rng = np.random.default_rng(n_points)
    points, cells = (
        rng.normal(size=(n_points, 3)).astype(dtype),
        rng.integers(n_points, size=(150, n_corners)),
    )
    point_data |= {"heat": rng.random(n_points)}
    return Mesh(points, cells, point_data, {"id": range(150)}, {"mach": torch.ones(2)})


@pytest.mark.parametrize("n_points", [7, 12, 400])
def test_the_skin_is_the_faces_that_occur_once_in_their_order(n_points):
    mesh = soup(4, n_points=n_points, id=range(n_points))
    solid = [(cell, corners) for cell, corners in enumerate(mesh.cells.tolist()) if len(set(corners)) == 4]
    faces = [(cell, frozenset(corners) - {apex}) for cell, corners in solid for apex in corners]
    counts = Counter(face for _, face in faces)
    found = skin(tensors_of(mesh))
    assert list(
        zip(
            found.cell_data["id"].tolist(),
            map(set, found.point_data["id"][found.cells].tolist()),
            strict=True,
        )
    ) == [(cell, face) for cell, face in faces if counts[face] == 1]


@pytest.mark.parametrize("fields", [{}, {"normals": range(12)}, {"normals": NORMAL[:12, :3]}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_chunks_and_cached_sizes_give_the_draw_of_torch(monkeypatch, dtype, fields):
    monkeypatch.setattr(simplices, "CHUNK_CELLS", 37)
    mesh = soup(dtype=dtype, colors=np.arange(12, dtype=np.uint8), **fields)
    draws = [SamplePoints(500, seed=2, weights=weights) for weights in ("size", "cells", "heat")]
    expected, sums = [draw(mesh) for draw in draws], sizes.all_size_sums(tensors_of(mesh))
    monkeypatch.setattr(interpolation, "CHUNK_PLACES", 128)
    assert [draw(mesh) for draw in draws] == expected
    monkeypatch.setattr(sizes, "MANY_CELLS", 1)
    assert [draw(mesh) for draw in draws] == expected
    assert np.array_equal(sizes.all_size_sums(tensors_of(mesh)), sums)
    assert cached_size_sums(mesh) is None
    mesh.cache_sizes()
    assert [draw(mesh) for draw in draws] == expected


def test_strided_points_take_the_same_kernels_as_their_stored_copy(monkeypatch):
    monkeypatch.setattr(sizes, "MANY_CELLS", 1)
    # On a CPU without fused multiply-add, these two round unlike the kernels.
    monkeypatch.delattr(sizes, "relative_sizes")
    monkeypatch.delattr("mmdata.mesh.sampling.points.area_vectors")
    packed, draw = soup(dtype=np.float64), SamplePoints(200, seed=0)
    strided = packed.replace(points=packed.points.repeat(1, 2)[:, :3])
    assert not strided.points.is_contiguous()
    assert draw(strided) == draw(packed)


@pytest.mark.parametrize("corner", [-1, 12])
def test_the_kernel_refuses_a_corner_out_of_range(monkeypatch, corner):
    monkeypatch.setattr(sizes, "MANY_CELLS", 1)
    mesh = soup()
    mesh.cells[100, 2] = corner
    with pytest.raises(DataError, match=f"point {corner},"):
        SamplePoints(1)(mesh)


def test_cached_sizes_are_saved_and_spare_a_draw_the_pass(tmp_path, monkeypatch):
    mesh, draw = soup(4), SamplePoints(50, seed=0)
    expected = draw(mesh)
    mesh.cache_sizes()
    mesh.save(tmp_path / "mesh")
    monkeypatch.delattr(sizes, "relative_sizes")
    assert draw(Mesh.load(tmp_path / "mesh")) == draw(pickle.loads(pickle.dumps(mesh))) == expected


def edit_through_numpy(mesh):
    mesh.points.numpy()[3] *= 50


CHANGES = [
    lambda mesh: mesh.points[3].mul_(50),
    lambda mesh: mesh.cells.copy_(mesh.cells.flip(0)),
    lambda mesh: setattr(mesh, "points", mesh.points**3),
    lambda mesh: setattr(mesh, "cells", mesh.cells.flip(0)),
    edit_through_numpy,
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_drops_the_cached_sizes(change):
    mesh, draw = soup(), SamplePoints(200, seed=0)
    mesh.cache_sizes()
    change(mesh)
    assert draw(mesh) == draw(Mesh(*tensors_of(mesh)))


def stretch(mesh, rng):
    edit_through_numpy(mesh)
    return mesh


stretch.random = True


def stored_and_live(tmp_path, mesh, steps):
    dataset = multimodal_instruct_dataset(
        bytes_transform, source=[{"input": "?", "output": ".", "mesh": mesh}], mesh_transform=steps
    )
    prepare(dataset, tmp_path / "store")
    is_users = isinstance(steps, Compose) and stretch in steps.transforms
    return PreparedDataset(tmp_path / "store", mesh_transform=steps if is_users else None), dataset


@pytest.mark.parametrize("large_bytes", [0, 1 << 20])
@pytest.mark.parametrize(
    "steps",
    [
        SamplePoints(40),
        Compose([Normalize(), SamplePoints(40, surface=True), Jitter(), stretch]),
        SamplePoints({"interior": 0, "*": 9}, surface=True, weights={"wall": "heat", "*": "size"}),
    ],
)
def test_a_store_draws_without_a_pass_over_the_mesh(tmp_path, monkeypatch, steps, large_bytes):
    monkeypatch.setattr(sizes, "MANY_CELLS", 1)
    monkeypatch.setattr("mmdata.store.building.media.meshes._LARGE_BYTES", large_bytes)
    parts = {"wall": soup(), "core": soup(4, n_points=20), "probes": Mesh(NORMAL[:9, :3].astype(np.float32))}
    domain = DomainMesh(soup(4), parts, {"time": torch.ones(1)})
    if isinstance(steps, Compose):
        domain = domain.interior
    stored, dataset = stored_and_live(tmp_path, domain, steps)
    expected = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        expected.append(dataset[0]["meshes"])
    monkeypatch.delattr("mmdata.mesh.sampling.weights.size_sums")
    monkeypatch.delattr("mmdata.transforms.meshes.sampling.skin")
    for epoch, _ in itertools.product(range(2), range(2)):
        stored.set_epoch(epoch)
        (drawn,) = stored[0]["meshes"]
        assert [drawn] == expected[epoch]
        # An edit of one sample must not show in the next.
        for part in [drawn, *drawn.parts()] if isinstance(drawn, DomainMesh) else [drawn]:
            for value in part.global_data.values():
                value.zero_()


def test_prepare_leaves_the_callers_mesh_without_a_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MANY_CELLS", 1)
    stored_and_live(tmp_path, mesh := soup(), SamplePoints(5))
    assert cached_size_sums(mesh) is None
