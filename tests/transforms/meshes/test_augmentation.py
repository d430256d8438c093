import math

import numpy as np
import pytest
import torch

import mmdata
from mmdata import DataError, DomainMesh, Mesh
from mmdata.transforms import Compose, Jitter, Normalize, RandomRotate, RandomScale, SamplePoints
from tests.samples import bytes_transform, strip

EYE = torch.eye(3, dtype=torch.float64)


def test_a_scale_is_uniform_in_its_logarithm_and_shared_by_a_domains_parts():
    domain = DomainMesh(Mesh(EYE, point_data={"normals": EYE}), {"wall": Mesh(2 * EYE), "lid": Mesh([])})
    scaled = RandomScale(0.5, 2)(domain, np.random.default_rng(3))
    factor = 2 ** np.random.default_rng(3).uniform(-1, 1)
    torch.testing.assert_close(scaled.interior.points, factor * EYE)
    assert torch.equal(scaled.boundaries["wall"].points, 2 * scaled.interior.points)
    assert torch.equal(scaled.interior.point_data["normals"], EYE)
    assert RandomScale(1.5, 1.5)(Mesh(torch.tensor([[1, 3]]))).points.tolist() == [[1.5, 4.5]]


def test_a_scale_per_axis_keeps_normals_normal():
    normal = torch.full((3,), 3**-0.5, dtype=torch.float64)
    on_points = {"Normals": torch.stack([normal, 2 * normal, 0 * normal]), "U": EYE}
    mesh = Mesh(EYE, [[0, 1, 2]], on_points, {"normals": normal[None]})
    scaled = RandomScale(0.2, 5, per_axis=True, seed=1)(mesh)
    a, b, c = scaled.points
    expected = torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), dim=0)
    assert len(scaled.points.diagonal().unique()) == 3
    torch.testing.assert_close(scaled.cell_data["normals"][0], expected)
    torch.testing.assert_close(scaled.point_data["Normals"], torch.stack([n * expected for n in (1, 2, 0)]))
    assert torch.equal(scaled.point_data["U"], EYE)


@pytest.mark.parametrize("clip", [None, 0.25])
def test_jitter_adds_clipped_gaussian_noise_to_the_points_alone(clip):
    mesh = strip(8)
    moved = Jitter(0.5, clip)(mesh, np.random.default_rng(0))
    noise = np.random.default_rng(0).normal(0, 0.5, mesh.points.shape).clip(-(clip or 9), clip or 9)
    assert torch.equal(moved.points, mesh.points + torch.from_numpy(noise).float())
    assert moved.replace(points=mesh.points) == mesh


@pytest.mark.parametrize(
    "make",
    [
        lambda: RandomScale(0),
        lambda: RandomScale(2, 1),
        lambda: RandomScale(high=math.inf),
        lambda: RandomScale("1"),
        lambda: RandomScale(per_axis=True)(Mesh(EYE, point_data={"normals": EYE.byte()})),
        lambda: Jitter(-1),
        lambda: Jitter(math.nan),
        lambda: Jitter(clip=-1),
        lambda: Jitter(seed=0.5),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(DataError):
        make()


def test_a_store_draws_as_its_dataset_does_in_each_epoch(tmp_path):
    steps = Compose([Normalize(record=True), SamplePoints(4, seed=0), RandomScale(per_axis=True), Jitter()])
    rows = [{"input": "Q", "output": "A", "mesh": strip(4)}]
    dataset = mmdata.vqa_dataset(bytes_transform, source=rows, mesh_transform=steps)
    store = mmdata.prepare(dataset, tmp_path / "store")
    drawn = []
    for epoch in (0, 1):
        dataset.set_epoch(epoch)
        store.set_epoch(epoch)
        drawn.append(store[0]["meshes"][0])
        assert drawn[-1] == dataset[0]["meshes"][0]
    assert drawn[0] != drawn[1]


def restored(part, mesh):
    return part.points * mesh.global_data["scale"] + mesh.global_data["center"]


def test_the_record_of_normalize_restores_far_points_with_all_their_digits():
    points = torch.tensor([[-3, -4, 0], [3, 4, 0]], dtype=torch.float64) + 5e8 + 0.125
    mesh = Mesh(points, global_data={"mach": 2})
    normalized = Normalize(record=True)(mesh)
    expected = {"mach": 2, "center": [5e8 + 0.125] * 3, "scale": 5}
    assert {key: value.tolist() for key, value in normalized.global_data.items()} == expected
    assert torch.equal(restored(normalized, normalized), points)
    assert normalized.replace(global_data=mesh.global_data) == Normalize()(mesh)


def test_a_domain_holds_the_record_itself_and_a_rotation_keeps_it_true():
    domain = DomainMesh(Mesh(EYE + 7), {"wall": Mesh(3 * EYE), "lid": Mesh([])})
    rotate = RandomRotate(seed=2)
    turned = rotate(Normalize(record=True)(domain))
    for part, expected in zip(turned.parts()[:2], rotate(domain).parts(), strict=False):
        assert not part.global_data.keys()
        torch.testing.assert_close(restored(part, turned), expected.points)
    assert RandomScale(per_axis=True)(turned).global_data.to_dict().keys() == {"center", "scale"}
    assert RandomScale()(turned).global_data["scale"] == turned.global_data["scale"]


@pytest.mark.parametrize(("points", "center"), [([], [0, 0, 0]), ([[2, 3]], [2, 3])])
def test_a_mesh_without_extent_has_the_scale_one(points, center):
    recorded = Normalize(record=True)(Mesh(points)).global_data
    assert (recorded["center"].tolist(), recorded["scale"].tolist()) == (center, 1)


def test_the_record_replaces_no_value():
    own = Mesh(EYE, global_data={"scale": 1000})
    for mesh in (own, DomainMesh(own), Normalize(record=True)(Mesh(EYE))):
        with pytest.raises(DataError) as error:
            Normalize(record=True)(mesh)
        assert error.value.code == "bad_field"
    assert Normalize()(own).global_data["scale"] == 1000


def test_a_store_names_a_plain_normalize_as_earlier_releases_did(tmp_path):
    rows = [{"input": "Q", "output": "A", "mesh": strip(4)}]
    steps = Compose([SamplePoints(4), Normalize()])
    mmdata.prepare(mmdata.vqa_dataset(bytes_transform, source=rows, mesh_transform=steps), tmp_path / "store")
    described = "".join("".join(file.read_text().split()) for file in (tmp_path / "store").glob("*.json"))
    assert '"name":"Normalize"' in described
    assert "record" not in described
