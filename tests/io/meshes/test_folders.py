import json
import sys

import pytest
import torch
from tensordict import TensorDict

from mmdata import DataError, DomainMesh, Mesh, MeshFileWarning, StoreError, read_mesh, save_memmap
from mmdata.io.meshes.read import is_mesh_path
from tests.io.meshes.samples import HOUSE_CELLS, HOUSE_POINTS

pytestmark = pytest.mark.filterwarnings("error::mmdata.io.meshes.source.MeshFileWarning")

HOUSE = Mesh(
    HOUSE_POINTS,
    HOUSE_CELLS,
    {"wall shear": torch.arange(5.0), "flow": {"u": torch.ones(5, 3)}, "none": torch.empty(5, 0)},
    {"zone": [7, 7, 8]},
    {"mach": 0.3, "case": "house"},
)
EMPTY = Mesh(torch.empty(0, 3), torch.empty(0, 2, dtype=torch.int64))


def edit(file, change):
    metadata = json.loads(file.read_text())
    change(metadata)
    file.write_text(json.dumps(metadata))


def write_tensorclass(folder, name, fields):
    """What PhysicsNeMo's `save` writes: TensorDict's layout, below a folder that names the class."""
    folder.mkdir(exist_ok=True)
    TensorDict(fields).memmap(str(folder / "_tensordict"))
    (folder / "meta.json").write_text(json.dumps({"_type": f"<class 'physicsnemo.mesh.{name}'>"}))
    return folder / "_tensordict"


def write_pmsh(folder, mesh):
    fields = {name: getattr(mesh, name) for name in ("points", "point_data", "cell_data", "global_data")}
    cells = mesh.cells if mesh.cells.shape != (0, 3) else torch.empty(0, 1, dtype=torch.int64)
    return write_tensorclass(
        folder, "mesh.Mesh", fields | {"cells": cells, "_cache": {"areas": torch.ones(3)}}
    )


@pytest.mark.parametrize("mesh", [HOUSE, DomainMesh(HOUSE, {"wall": EMPTY}, {"mach": 0.3})])
def test_our_own_folders_open_as_what_they_hold(tmp_path, mesh):
    mesh.save(tmp_path / "saved")
    assert read_mesh(tmp_path / "saved") == mesh


@pytest.mark.parametrize("mesh", [HOUSE, EMPTY, Mesh(HOUSE_POINTS)])
def test_a_pmsh_opens_without_physicsnemo(tmp_path, mesh):
    write_pmsh(tmp_path / "house.pmsh", mesh)
    assert read_mesh(tmp_path / "house.pmsh") == mesh
    assert "physicsnemo" not in sys.modules


def test_a_pdmsh_keeps_its_boundaries_the_empty_ones_too(tmp_path):
    parts = {
        "interior": {},
        "boundaries": {"wall": {}, "inlet": {}},
        "global_data": {"mach": torch.tensor(0.3)},
    }
    fields = write_tensorclass(tmp_path / "case.pdmsh", "domain_mesh.DomainMesh", parts)
    for place, mesh in {"interior": HOUSE, "boundaries/wall": HOUSE, "boundaries/inlet": EMPTY}.items():
        write_pmsh(fields / place, mesh)
    expected = DomainMesh(HOUSE, {"wall": HOUSE, "inlet": EMPTY}, {"mach": 0.3})
    assert read_mesh(tmp_path / "case.pdmsh") == expected


def test_an_older_pmsh_has_plain_file_names_and_no_files_for_empty_tensors(tmp_path):
    cloud = Mesh(HOUSE_POINTS, None, HOUSE.point_data)
    fields = write_pmsh(tmp_path / "old.pmsh", cloud)
    (fields / "point_data/wall%20shear.memmap").rename(fields / "point_data/wall shear.memmap")
    for name in ("cells.memmap", "point_data/none.memmap"):
        (fields / name).unlink(missing_ok=True)
    for file in fields.rglob("meta.json"):
        edit(file, lambda metadata: [metadata.pop(name) for name in ("_format_version", "_class")])
    assert read_mesh(tmp_path / "old.pmsh") == cloud


def test_a_pickled_value_is_left_out_with_a_warning(tmp_path):
    write_pmsh(tmp_path / "a.pmsh", HOUSE.replace(global_data={"solver": object(), "mach": 0.5}))
    with pytest.warns(MeshFileWarning, match="left out 'solver', which is pickled"):
        assert read_mesh(tmp_path / "a.pmsh").global_data.to_dict() == {"mach": 0.5}


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("points.memmap", bytes(59), "has 59 bytes, but its meta.json describes 60"),
        ("points.memmap", b"\xff" * 60, "non-finite"),
        ("cells.memmap", b"\xff" * 72, "index -1 is out of range"),
        ("cells.memmap", None, "is missing"),
        ("cell_data/meta.json", b'{"zone": ', "is cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_pmsh_is_refused(tmp_path, name, data, reason):
    file = write_pmsh(tmp_path / "a.pmsh", HOUSE) / name
    file.unlink() if data is None else file.write_bytes(data)
    with pytest.raises(DataError, match=reason):
        read_mesh(tmp_path / "a.pmsh")


def test_any_damaged_entry_of_a_pmsh_gives_a_mesh_or_a_data_error(tmp_path):
    refused = 0
    for file in sorted(write_pmsh(tmp_path / "a.pmsh", HOUSE).rglob("meta.json")):
        whole = json.loads(file.read_text())
        for key, old in whole.items():
            for value in (None, 3, [2**62], [], "..", {}, {"type": 1}):
                inside = [old | {name: value} for name in old] if isinstance(old, dict) else []
                for new in (value, *inside):
                    file.write_text(json.dumps(whole | {key: new}))
                    try:
                        assert read_mesh(tmp_path / "a.pmsh").points.equal(HOUSE.points)
                    except DataError:
                        refused += 1
        file.write_text(json.dumps(whole))
    assert refused > 100


def test_only_mesh_files_and_mesh_folders_are_mesh_paths(tmp_path):
    HOUSE.save(tmp_path / "ours")
    write_pmsh(tmp_path / "theirs", HOUSE)
    save_memmap(TensorDict({"a": torch.ones(1)}), tmp_path / "tree")
    (tmp_path / "plain.obj").mkdir()
    for name in ("a.VTU", "b.npy", "c.mtl", "d"):
        (tmp_path / name).touch()
    paths = [*tmp_path.iterdir(), tmp_path / "absent.ply"]
    assert {path.name for path in paths if is_mesh_path(path)} == {"ours", "theirs", "a.VTU", "b.npy"}
    with pytest.raises(StoreError, match="holds a TensorDict"):
        read_mesh(tmp_path / "tree")
    with pytest.raises(DataError, match="holds no saved mesh"):
        read_mesh(tmp_path / "plain.obj")
