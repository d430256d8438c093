import math

import pytest
import torch

import mmdata
from mmdata import Mesh, transforms
from mmdata.batching.mesh_batch import collate_meshes
from mmdata.batching.mesh_inputs import MeshInputs
from tests.samples import bytes_transform

POINTS = [[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]
UP, DOWN = [0.0, 0, 1], [0.0, 0, -1]
FILES = {
    "a.ply": "ply\nformat ascii 1.0\nelement vertex 3\n"
    + "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
    + "end_header\n0 0 0 0 0 -1\n1 0 0 nan nan nan\n0 1 0 0 0 -1\n",
    "a.xyz": "0 0 0 0 0 -1\n1 0 0 nan nan nan\n0 1 0 0 0 -1\n",
    "a.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\nvn 0 0 -1\nvn inf 0 0\nf 1//1 2//2 3//1\n",
    "a.off": "NOFF\n3 1 0\n0 0 0 0 0 -1\n1 0 0 0 nan 0\n0 1 0 0 0 -1\n3 0 1 2\n",
}


def triangle(bad=math.nan, good=UP, cells=((0, 1, 2),)):
    return Mesh(POINTS, cells, {"normals": torch.tensor([good, [0, bad, 0], good], dtype=torch.float64)})


def batch_of(make_mesh):
    with pytest.warns(UserWarning, match="normals that are NaN or infinite"):
        return collate_meshes([[make_mesh()]], MeshInputs(["normals"]))


@pytest.mark.parametrize("name", FILES)
def test_only_the_bad_normal_of_a_file_is_replaced(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    batch = batch_of(lambda: mmdata.read_mesh(tmp_path / name))
    replaced = UP if len(batch["mesh_cells"]) else [0, 0, 0]
    assert batch["mesh_normals"].tolist() == batch["mesh_fields"].tolist() == [DOWN, replaced, DOWN]


@pytest.mark.parametrize("bad", [math.nan, -math.inf, 1e300])
def test_a_stored_mesh_is_mended_in_the_batch(tmp_path, bad):
    rows = [{"input": "a", "output": "b", "mesh": triangle(bad, DOWN)}]
    stored = mmdata.prepare(mmdata.instruct_dataset(bytes_transform, source=rows), tmp_path / "store")
    assert batch_of(lambda: stored[0]["meshes"][0])["mesh_normals"].tolist() == [DOWN, UP, DOWN]


@pytest.mark.parametrize(
    "transform",
    [transforms.Normalize(), transforms.SamplePoints(3), transforms.SampleFarthestPoints(3)],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_transforms_leave_the_normal_of_the_surface(transform, bad):
    assert batch_of(lambda: transform(triangle(bad)))["mesh_normals"].tolist() == [UP] * 3


def test_a_rotated_mesh_gets_the_rotated_normal():
    normals = batch_of(lambda: transforms.RandomRotate()(triangle(math.inf)))["mesh_normals"]
    torch.testing.assert_close(normals[1], normals[0])


def test_a_cloud_is_rendered_as_with_a_zero_normal():
    render = transforms.RenderViews(views=1, size=16)
    with pytest.warns(UserWarning, match="normals that are NaN or infinite"):
        views = render(triangle(math.inf, cells=None))
    assert views == render(triangle(0.0, cells=None))
