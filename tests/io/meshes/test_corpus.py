import json

import numpy as np
import pytest

from mmdata.io.meshes.read import read_mesh
from tests.io.meshes.samples import signed_volumes

GROUPS = {"red green blue": "colors", "nx ny nz": "normals", "s t": "uv", "texcoord": "corner_uv"}
GROUP_OF = {name: group for names, group in GROUPS.items() for name in names.split()}
EXTENSIONS = ["obj", "ply", "stl", "off", "glb", "vtk", "vtp", "vtu", "msh"]


@pytest.fixture
def answers(corpus):
    return json.loads((corpus / "meshes" / "expected.json").read_text())


def test_every_real_file_is_tried(answers):
    assert {name.lower().rpartition(".")[2] for name in answers} == set(EXTENSIONS)


@pytest.mark.filterwarnings("ignore::mmdata.io.meshes.source.MeshFileWarning")
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_real_files_match_their_known_answers(corpus, answers, extension):
    for name, answer in answers.items():
        if name.lower().endswith(f".{extension}"):
            mesh = read_mesh(corpus / "meshes" / name)
            assert_matches(mesh, answer, name)
            assert read_mesh((corpus / "meshes" / name).read_bytes()).points.equal(mesh.points), name


def assert_matches(mesh, answer, name):
    points = mesh.points.double().numpy()
    note = answer.get("note", "")
    rtol = float(note[5:].split()[0].rstrip(":.")) if note.startswith("rtol=") else 1e-4
    box = [points.min(axis=0), points.max(axis=0)]
    np.testing.assert_allclose(box, answer["bbox"], rtol=1e-4, atol=1e-9, err_msg=name)
    if "area" in answer:
        a, b, c = points[mesh.cells.numpy()].transpose(1, 0, 2)
        area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
        assert area == pytest.approx(answer["area"], rel=rtol), name
    elif "volume" in answer:
        assert np.abs(signed_volumes(mesh)).sum() == pytest.approx(answer["volume"], rel=rtol), name
    else:
        assert (mesh.n_points, mesh.n_cells) == (answer["n_points"], 0), name
    for key, fields in (("point_fields", mesh.point_data), ("cell_fields", mesh.cell_data)):
        assert {GROUP_OF.get(field, field) for field in answer.get(key, [])} <= set(fields.keys()), name
