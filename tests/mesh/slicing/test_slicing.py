import pickle

import numpy as np
import pytest
import torch
from tensordict import TensorDict, tensorclass

from mmdata import DataError, Mesh
from tests.mesh.slicing.support import (
    compact,
    mesh_with_fields,
    reference_slice_points,
    slice_cells,
    slice_points,
)

STRIP = [[0, 1, 2], [1, 2, 3], [2, 3, 4]]


@pytest.fixture
def strip():
    """Three triangles on six points, the last of which no cell uses."""
    return mesh_with_fields(6, torch.tensor(STRIP, dtype=torch.int32))


def test_points_keep_the_given_order_and_broken_cells_go_with_their_data(strip, engine):
    result = slice_points(strip, [4, 1, 3, 2], engine)
    assert torch.equal(result.points, strip.points[[4, 1, 3, 2]])
    assert torch.equal(result.point_data["flow", "stress"], strip.point_data["flow", "stress"][[4, 1, 3, 2]])
    assert result.cells.tolist() == [[1, 3, 2], [3, 2, 0]]
    assert result.cell_data["id"].tolist() == [1, 2]
    assert (result.global_data["name"], result.global_data["mach"]) == ("wing", 2)


def test_cells_point_at_the_last_copy_of_a_duplicate(strip, engine):
    assert slice_points(strip, [0, 1, 2, 0, -4], engine).cells.tolist() == [[3, 1, 4]]


@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("n_cells", [0, 1])
@pytest.mark.parametrize("selection", [[], [0], slice(0, 0)])
def test_empty_result_cells_are_int64_and_keep_their_width(engine, width, n_cells, selection):
    mesh = Mesh(torch.zeros(4, 3), torch.arange(width, dtype=torch.int32).repeat(n_cells, 1))
    cells = slice_points(mesh, selection, engine).cells
    assert (cells.shape, cells.dtype) == ((0, width), torch.int64)


@pytest.mark.parametrize(
    ("selection", "ids"),
    [
        (2, [2]),
        (-1, [5]),
        (np.int32(3), [3]),
        (np.uint8(3), [3]),
        (torch.tensor(3), [3]),
        (slice(1, 4), [1, 2, 3]),
        (slice(-3, 99), [3, 4, 5]),
        (slice(None, None, 2), [0, 2, 4]),
        (slice(1, None, 2**70), [1]),
        (slice(4, 2), []),
        (slice(0, 0), []),
        ([], []),
        ([3, -4, 1, 1], [3, 2, 1, 1]),
        ((2, 1, 0), [2, 1, 0]),
        (range(3), [0, 1, 2]),
        (np.arange(4)[::-1], [3, 2, 1, 0]),
        (np.array([2, 0, 1], ">i2"), [2, 0, 1]),
        (np.array([2, 0, 1], np.uint64), [2, 0, 1]),
        (torch.tensor([-6, 2, 1], dtype=torch.int32), [0, 2, 1]),
        (torch.arange(6)[::2], [0, 2, 4]),
        ([True, True, True, False, False, True], [0, 1, 2, 5]),
        (np.array([0, 1, 1, 1, 0, 0], bool), [1, 2, 3]),
        (torch.tensor([0, 1, 255, 2, 0, 0], dtype=torch.uint8), [1, 2, 3]),
        (None, [0, 1, 2, 3, 4, 5]),
        (..., [0, 1, 2, 3, 4, 5]),
    ],
)
def test_every_kind_of_selection_is_understood(strip, engine, selection, ids):
    assert slice_points(strip, selection, engine) == reference_slice_points(strip, ids)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (6, "index 6 is out of range for a mesh with 6 points"),
        ([0, -7], "index -7 is out of range"),
        (torch.tensor([0, 2**62, -(2**63)]), f"index {2**62} is out of range"),
        (np.array([2**64 - 1], np.uint64), "out of range"),
        ([2**70], "64-bit integers"),
        (1.0, "integers or booleans"),
        (torch.tensor([0.0, 1.0]), "not torch.float32"),
        ([[0, 1]], r"one dimension, not shape \(1, 2\)"),
        ([[0], [1, 2]], "flat list"),
        (torch.ones(5, dtype=torch.bool), "each of the 6 points"),
        (np.array([0, 1], np.uint8), "is a mask"),
        (True, "is a mask"),
        (slice(None, None, -1), "negative step"),
        (slice(None, None, 0), "zero"),
        (slice(0.5, 2), "integers"),
        ("all", "this str"),
    ],
)
def test_a_bad_selection_is_refused_with_the_reason(strip, engine, selection, message):
    with pytest.raises(DataError, match=message):
        slice_points(strip, selection, engine)


def test_a_refusal_is_also_the_error_that_indexing_raises(strip):
    with pytest.raises(IndexError, match="index 3 is out of range for a mesh with 3 cells"):
        strip.slice_cells([3])
    with pytest.raises(TypeError):
        strip.slice_points([0.5])


def test_a_mesh_with_no_points_gives_none(engine):
    empty = Mesh(torch.empty(0, 3))
    assert slice_points(empty, slice(None), engine) == empty
    with pytest.raises(DataError, match="index 0 is out of range"):
        slice_points(empty, 0, engine)


OPERATIONS = {
    "some points": lambda mesh, engine: slice_points(mesh, [0, 1, 2], engine),
    "no points": lambda mesh, engine: slice_points(mesh, [], engine),
    "all points": lambda mesh, engine: slice_points(mesh, None, engine),
    "cells": lambda mesh, engine: slice_cells(mesh, [-1], engine),
    "compact": compact,
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("bad", "dtype"), [(6, torch.int64), (-1, torch.int32), (2**62, torch.int64), (-(2**63), torch.int64)]
)
def test_a_cell_out_of_range_is_an_error_even_if_it_would_be_dropped(engine, operation, bad, dtype):
    mesh = Mesh(torch.zeros(6, 3), torch.tensor([*STRIP * 30, [5, 4, bad]], dtype=dtype))
    with pytest.raises(DataError, match=f"a cell refers to point {bad}, which is out of range"):
        OPERATIONS[operation](mesh, engine)


def test_cells_on_a_mesh_with_no_points_are_an_error(engine):
    with pytest.raises(DataError, match="a cell refers to point"):
        compact(Mesh(torch.empty(0, 3), [[0, 0, 0]]), engine)


def test_a_damaged_file_of_cells_is_an_error(strip, engine, tmp_path):
    strip.save(tmp_path / "mesh")
    file = tmp_path / "mesh" / "cells.memmap"
    file.write_bytes(file.read_bytes()[:-4] + b"\xff\xff\xff\x7f")
    with pytest.raises(DataError, match="a cell refers to point 2147483647"):
        slice_points(Mesh.load(tmp_path / "mesh"), [0, 1], engine)


def test_slice_cells_keeps_every_point_and_compact_keeps_their_order(strip, engine):
    sliced = slice_cells(strip, [-1, 1], engine)
    assert (sliced.n_points, sliced.cells.tolist()) == (6, [[2, 3, 4], [1, 2, 3]])
    compacted = compact(sliced, engine)
    assert compacted.point_data["id"].tolist() == [1, 2, 3, 4]
    assert compacted.cells.tolist() == [[1, 2, 3], [0, 1, 2]]
    assert compacted.cell_data["id"].tolist() == [2, 1]


def test_compact_leaves_a_cloud_unchanged():
    cloud = mesh_with_fields(4, torch.empty((0, 2), dtype=torch.int32))
    assert cloud.compact() == cloud


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.uint32, torch.uint64])
def test_cells_of_any_integer_type_and_layout_are_sliced(engine, dtype):
    mesh = Mesh(torch.zeros(300, 3), torch.tensor(STRIP).to(dtype).T.contiguous().T)
    assert slice_points(mesh, [3, 2, 1], engine).cells.tolist() == [[2, 1, 0]]
    assert compact(slice_cells(mesh, [2], engine), engine).cells.tolist() == [[0, 1, 2]]
    assert compact(mesh, engine).cells.tolist() == STRIP


@pytest.mark.parametrize(
    "field",
    [
        torch.arange(12).view(6, 2).bfloat16(),
        torch.arange(13).half()[1:].view(6, 2),
        torch.arange(6).to(torch.uint16),
        torch.arange(24).view(6, 4) % 3 == 0,
        (torch.arange(6) * 1j).conj(),
        torch.arange(18.0).view(3, 6).T,
        torch.ones(1, 3).expand(6, 3),
    ],
    ids=["bfloat16", "unaligned", "uint16", "bool", "conjugate", "transposed", "expanded"],
)
def test_fields_of_any_dtype_and_layout_are_gathered(engine, field):
    result = slice_points(Mesh(torch.zeros(6, 3), STRIP, {"field": field}), [4, 0], engine).point_data[
        "field"
    ]
    assert (result.dtype, result.tolist()) == (field.dtype, [field[4].tolist(), field[0].tolist()])


def test_values_that_are_not_tensors_follow_their_rows(engine, tmp_path):
    mesh = Mesh(
        torch.zeros(5, 3), STRIP, {"name": list("abcde"), "unit": "m"}, {"part": np.array(list("xyz"))}
    )
    result = slice_points(mesh, [3, 2, 1], engine)
    assert (list(result.point_data["name"]), result.point_data["unit"]) == (["d", "c", "b"], "m")
    assert list(result.cell_data["part"]) == ["y"]
    empty = slice_points(mesh, [], engine)
    empty.save(tmp_path / "mesh")
    assert (
        Mesh.load(tmp_path / "mesh") == pickle.loads(pickle.dumps(empty)) == slice_points(empty, [], engine)
    )


@tensorclass
class Probe:
    reading: torch.Tensor


def test_nested_batches_and_tensorclasses_follow_their_rows(engine):
    layers = TensorDict({"heat": torch.arange(10).view(5, 2)}, [5, 2])
    mesh = Mesh(torch.zeros(5, 3), STRIP, {"layers": layers, "probe": Probe(torch.arange(5), batch_size=[5])})
    result = slice_points(mesh, [4], engine).point_data
    assert (result["layers"].batch_size, result["layers", "heat"].tolist()) == ((1, 2), [[8, 9]])
    assert result["probe"].reading.tolist() == [4]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_adding_fields_to_a_result_leaves_the_source_alone(strip, engine, operation):
    result = OPERATIONS[operation](strip, engine)
    result.point_data["flow", "new"] = torch.zeros(result.n_points)
    result.cell_data["new"] = torch.zeros(result.n_cells)
    result.global_data["new"] = 1
    assert strip == mesh_with_fields(6, torch.tensor(STRIP, dtype=torch.int32))
