import copy
import doctest
import gc
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import mmdata.mesh.mesh
from mmdata import DataError, Mesh, StoreError, save_memmap
from tests.mesh.slicing.support import mesh_with_fields

POINTS = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
NAN = float("nan")


def triangle(**parts):
    return Mesh(**{"points": POINTS, "cells": [[0, 1, 2]]} | parts)


def test_lists_become_float_points_and_int64_cells():
    mesh = triangle(point_data={"heat": [0.5, 1, 2], "id": [1, 2, 3]})
    assert (mesh.n_points, mesh.n_cells) == (3, 1)
    assert (mesh.points.dtype, mesh.cells.dtype) == (torch.float32, torch.int64)
    assert (mesh.point_data["heat"].dtype, mesh.point_data["id"].dtype) == (torch.float32, torch.int64)


def test_arrays_keep_their_dtypes_and_memory():
    points = np.zeros((3, 3))
    mesh = triangle(points=points, cells=np.array([[0, 1, 2]], np.int32))
    points[0, 0] = 7
    assert (mesh.points.dtype, mesh.cells.dtype, mesh.points[0, 0]) == (torch.float64, torch.int32, 7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        np.array([3.0, 2, 1])[::-1],
        np.array([1, 2, 3], ">f8"),
        np.frombuffer(np.array([1.0, 2, 3]).tobytes()),
        np.array([(0, 1), (0, 2), (0, 3)], "u1,f8")["f1"],
        [np.float64(1), np.float64(2), np.float64(3)],
        list(torch.tensor([1, 2, 3], dtype=torch.float64, requires_grad=True)),
    ],
    ids=["reversed", "big-endian", "read-only", "record", "scalars", "tensors"],
)
def test_awkward_arrays_are_accepted(values):
    field = triangle(point_data={"field": values}).point_data["field"]
    assert (field.dtype, field.tolist()) == (torch.float64, [1, 2, 3])


@pytest.mark.parametrize("cells", [None, []])
def test_a_cloud_has_empty_int64_triangles(cells):
    mesh = Mesh(POINTS, cells)
    assert (mesh.cells.shape, mesh.cells.dtype, mesh.cell_data.batch_size) == ((0, 3), torch.int64, (0,))


def test_a_given_tensordict_is_not_changed():
    given = TensorDict({"flow": {"speed": torch.ones(3)}, "unit": "m"}, [])
    mesh = triangle(point_data=given)
    mesh.point_data["flow", "new"] = torch.zeros(3)
    assert (mesh.point_data["flow"].batch_size, mesh.point_data["unit"]) == ((3,), "m")
    assert (given.batch_size, list(given["flow"].keys())) == ((), ["speed"])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"points": [0, 1, 2]}, r"points must have shape \(n_points, n_dimensions\), not \(3,\)"),
        ({"points": [[0, 1], [2]]}, "all of one length"),
        ({"points": "wing.obj"}, "got a str"),
        ({"points": torch.zeros(3, 3, dtype=torch.bool)}, "real numbers"),
        ({"cells": [[0.0, 1.0, 2.0]]}, "cells must be integers"),
        ({"cells": [0, 1, 2]}, "cells must have shape"),
        ({"cells": [list(range(8))]}, "1 to 4 corners"),
        ({"cells": torch.zeros((1, 3), dtype=torch.int64, device="meta")}, "cells is on meta"),
        ({"point_data": {"flow": {"speed": [1, 2]}}}, r"point_data\['flow'\]\['speed'\] must have 3 rows"),
        ({"point_data": {"heat": 1.5}}, "must have 3 rows"),
        ({"point_data": {"name": ["a", "b"]}}, "must have 3 rows"),
        ({"point_data": {"links": torch.eye(3).to_sparse()}}, "must be a dense tensor"),
        ({"cell_data": TensorDict({"id": torch.zeros(3)}, [3])}, r"cell_data\['id'\] must have 1 rows"),
        ({"cell_data": [1]}, "must be a dict or a TensorDict"),
        ({"global_data": {1: 2}}, "must be strings"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parts, message):
    with pytest.raises(DataError, match=message):
        triangle(**parts)


def test_assigning_a_part_is_checked_too():
    mesh = triangle(point_data={"heat": [1, 2, 3]})
    mesh.points = mesh.points * 2
    mesh.cell_data = {"part": [7]}
    assert (mesh.points.max(), mesh.cell_data.batch_size) == (2, (1,))
    with pytest.raises(DataError, match="must have 2 rows"):
        mesh.points = mesh.points[:2]
    assert mesh.n_points == 3


def test_replace_leaves_the_source_alone():
    mesh = triangle()
    assert mesh.replace(cells=None) == Mesh(POINTS)
    assert mesh == triangle()


def test_construction_and_loading_never_read_the_cells(tmp_path):
    endless = torch.full((1, 3), -1).expand(2**44, 3)
    assert Mesh(POINTS, endless).n_cells == 2**44
    Mesh(POINTS, [[0, 1, 99]]).save(tmp_path / "mesh")
    assert Mesh.load(tmp_path / "mesh").cells.tolist() == [[0, 1, 99]]


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_read_only_numpy_memmap_is_not_copied(tmp_path):
    np.save(tmp_path / "cells.npy", np.array([[0, 1, 2]]))
    cells = np.load(tmp_path / "cells.npy", mmap_mode="r")
    mesh = triangle(cells=cells)
    assert mesh.cells.data_ptr() == cells.ctypes.data
    assert mesh.compact() == triangle()


def test_equality_is_a_plain_bool_with_nan_equal_to_nan():
    parts = {"point_data": {"heat": [NAN, 1, 2]}, "global_data": {"log": ["start", NAN]}}
    assert (triangle(**parts) == triangle(**parts)) is True
    assert (triangle() == torch.zeros(3)) is False


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ({}, {"points": torch.tensor(POINTS, dtype=torch.float64)}),
        ({}, {"cells": [[0, 2, 1]]}),
        ({}, {"cells": np.array([[0, 1, 2]], np.int32)}),
        ({"cells": None}, {"cells": torch.empty((0, 2), dtype=torch.int64)}),
        ({}, {"cell_data": {"empty": {}}}),
        ({"point_data": {"a": {"b": [1, 2, NAN]}}}, {"point_data": {"a": {"b": [1, 2, 3.0]}}}),
        ({"point_data": {"name": list("abc")}}, {"point_data": {"name": list("abd")}}),
        ({"global_data": {"a": 1}}, {"global_data": {"a": [1]}}),
        ({"global_data": {"a": "x"}}, {"global_data": {"a": "y"}}),
        ({"global_data": {"a": None}}, {"global_data": {"a": 0}}),
    ],
)
def test_any_difference_makes_meshes_unequal(left, right):
    assert triangle(**left) != triangle(**right)
    assert triangle(**right) != triangle(**left)


def test_repr_is_one_short_line():
    shown = "Mesh(3 points in 3D, 1 triangle, cell_data={'part': int64})"
    assert repr(triangle(cell_data={"part": [7]})) == shown


def test_a_deep_copy_shares_nothing():
    mesh = triangle(point_data={"heat": [1, 2, 3]})
    twin = copy.deepcopy(mesh)
    twin.points += 1
    twin.point_data["heat"].zero_()
    assert mesh == triangle(point_data={"heat": [1, 2, 3]})


def test_to_moves_every_tensor():
    moved = mesh_with_fields(3, [[0, 1, 2]]).to("meta")
    tensors = [
        moved.cells,
        moved.point_data["flow", "speed"],
        moved.cell_data["id"],
        moved.global_data["mach"],
    ]
    assert (moved.device.type, moved.global_data["name"]) == ("meta", "wing")
    assert all(tensor.is_meta for tensor in tensors)


ODD_NAMES = ["shape", "device", "_type", "a/b", "..", "x" * 300, "Heat", "heat", "batch_size", "points"]
MESHES = {
    "fields": mesh_with_fields(3, np.array([[0, 1, 2]], np.int32)),
    "empty int32 cells": mesh_with_fields(3, torch.empty((0, 3), dtype=torch.int32)),
    "no points": mesh_with_fields(0, torch.empty((0, 4), dtype=torch.int64)),
    "no names": Mesh([], point_data={"name": np.array([], str)}),
    "odd names": triangle(point_data={name: [index] * 3 for index, name in enumerate(ODD_NAMES)}),
    "objects": triangle(
        point_data={"name": list("abc"), "unit": "m"},
        global_data={
            "tags": ["a", 1],
            "none": None,
            "deep": {"empty": {}},
            "scale": torch.tensor(2).bfloat16(),
        },
    ),
    "jagged": triangle(
        global_data={"loops": torch.nested.nested_tensor([torch.ones(2), torch.ones(0)], layout=torch.jagged)}
    ),
}


@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_comes_back_from_a_folder(name, tmp_path):
    MESHES[name].save(tmp_path / "mesh")
    assert Mesh.load(tmp_path / "mesh") == MESHES[name]


@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_comes_back_from_a_pickle_and_a_deep_copy(name):
    assert pickle.loads(pickle.dumps(MESHES[name])) == copy.deepcopy(MESHES[name]) == MESHES[name]


def test_a_slice_can_be_saved_over_the_folder_it_came_from(tmp_path):
    mesh = mesh_with_fields(5, [[0, 1, 2], [2, 3, 4]])
    mesh.save(tmp_path / "mesh")
    Mesh.load(tmp_path / "mesh").slice_cells(1).save(tmp_path / "mesh")
    assert Mesh.load(tmp_path / "mesh") == mesh.slice_cells(1)


def test_loading_something_else_as_a_mesh_is_an_error(tmp_path):
    save_memmap(TensorDict({"points": torch.zeros(3, 3)}), tmp_path / "tree")
    with pytest.raises(StoreError, match="holds a TensorDict, not a Mesh"):
        Mesh.load(tmp_path / "tree")


def test_the_docstring_example_runs():
    assert doctest.testmod(mmdata.mesh.mesh) == (0, 3)


def test_the_manual_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "meshes.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert Mesh.load("half").n_cells == 1


def test_masked_values_are_refused_and_not_read_as_their_fillers():
    heat = np.ma.masked_equal([1.0, -999.0], -999)
    with pytest.raises(DataError, match=r"point_data\['heat'\] has masked values"):
        Mesh([[0], [1]], point_data={"heat": heat})
    with pytest.raises(DataError, match="points must be rows of numbers"):
        Mesh(heat[:, None])
    assert Mesh([[0]], point_data={"heat": heat[:1]}).point_data["heat"].tolist() == [1]


@pytest.mark.parametrize("is_collecting", [True, False])
def test_equal_strings_are_rows_of_their_own_and_the_collector_is_left_as_it_was(is_collecting):
    (gc.enable if is_collecting else gc.disable)()
    try:
        mesh = Mesh([[0], [1], [2]], point_data={"name": ["wall"] * 3})
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
    mesh.point_data["name"][1] = "inlet"
    assert list(mesh.point_data["name"]) == ["wall", "inlet", "wall"]
