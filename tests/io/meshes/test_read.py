import pytest
import torch
import trimesh

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from tests.io.meshes.samples import HOUSE_CELLS, HOUSE_POINTS, HOUSE_TEXT, HOUSES

pytestmark = pytest.mark.filterwarnings("error::mmdata.io.meshes.source.MeshFileWarning")

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": lambda text: text.replace("house", "Häuschen").encode("latin-1"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "padded": lambda text: (" " + text.replace("\n", " \n\n  ")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "dos end mark": lambda text: text.encode() + b"\x1a",
    "exponents": lambda text: text.replace("0.25", "+2.5E-001").encode(),
}


def assert_is_house(mesh):
    assert (mesh.points.dtype, mesh.cells.dtype) == (torch.float32, torch.int64)
    assert mesh.points.tolist() == HOUSE_POINTS
    assert mesh.cells.tolist() == HOUSE_CELLS


@pytest.mark.parametrize("name", HOUSES)
def test_paths_and_bytes_give_the_same_mesh(tmp_path, name):
    for path in (tmp_path / name, tmp_path / f"loud_{name.upper()}", tmp_path / "no_extension"):
        path.write_bytes(HOUSES[name])
        assert_is_house(read_mesh(path))
        assert_is_house(read_mesh(str(path)))
    assert_is_house(read_mesh(HOUSES[name]))
    assert_is_house(read_mesh(HOUSES[name], file_type=name[-4:].upper()))


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("extension", HOUSE_TEXT)
def test_text_reads_the_same_however_it_was_saved(extension, saved_as):
    assert_is_house(read_mesh(SAVED_AS[saved_as](HOUSE_TEXT[extension])))


@pytest.mark.parametrize("extension", ["obj", "ply", "stl", "off", "glb"])
def test_files_that_trimesh_writes_come_back(tmp_path, extension):
    ball = trimesh.creation.icosphere(2)
    ball.export(tmp_path / f"ball.{extension}")
    mesh = read_mesh(tmp_path / f"ball.{extension}")
    assert mesh.n_points == len(ball.vertices)
    torch.testing.assert_close(mesh.points[mesh.cells], torch.tensor(ball.triangles).float())


def test_a_folder_is_opened_as_a_saved_mesh(tmp_path):
    read_mesh(HOUSES["text.ply"]).save(tmp_path / "house")
    assert_is_house(read_mesh(tmp_path / "house"))


def test_file_type_overrides_the_extension(tmp_path):
    (tmp_path / "house.dat").write_bytes(HOUSES["text.off"])
    assert_is_house(read_mesh(tmp_path / "house.dat", file_type="off"))


@pytest.mark.parametrize("extension", HOUSE_TEXT)
def test_map_coordinates_keep_their_detail(extension):
    text = HOUSE_TEXT[extension].replace("0.5 1.5", "500000.51 5400000.37")
    mesh = read_mesh(text.encode())
    assert mesh.points[4].tolist() == [500000.51, 5400000.37, 0.25]


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("v 0.1 0.2 0.3", torch.float32),
        ("v 1000.1 0 0\nv 2000.7 0 0", torch.float32),
        ("v 1000.0001 0 0\nv 1000.0002 0 0", torch.float64),
        ("v 1e300 0 0\nv 0 0 0", torch.float64),
    ],
)
def test_doubles_are_used_only_when_floats_would_move_points(text, dtype):
    assert read_mesh(text.encode()).points.dtype == dtype


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("absent.ply", None, "no such file"),
        ("x" * 300 + ".ply", None, "cannot be read"),
        ("empty.obj", b"", "is empty"),
        ("blank.obj", b" \n# nothing\n", "holds no vertices"),
        ("page.obj", b"<html>404</html>", "holds no vertices"),
        ("house.plyy", HOUSES["text.ply"], "unknown mesh format 'plyy'. Did you mean 'ply'"),
        ("house.stl", HOUSES["text.ply"], "It looks like PLY"),
        ("house.obj", HOUSES["binary.glb"], "It looks like GLB"),
        ("house", b"hello", "cannot tell the mesh format"),
        ("lfs.glb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("nan.obj", b"v 0 0 0\nv 0 nan 0\n", "vertex 1 has a non-finite coordinate"),
        ("nan.obj", b"v 0 0 0\nv 0 0 1.#QNAN\n", "vertex 1 has a non-finite coordinate"),
        (
            "comma.obj",
            b"\nv 0,5 0 0\n",
            "line 2: expected a number, found '0,5'; write decimals with a point",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, data, reason):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(DataError, match=reason) as caught:
        read_mesh(tmp_path / name)
    assert caught.value.file == str(tmp_path / name)
