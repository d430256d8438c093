import copy
import pickle
import subprocess
import sys

import pytest
import torch

from mmdata import DomainMesh, Mesh, StoreError, load_memmap
from mmdata.mesh.fingerprint import SMALL_BYTES
from tests.mesh.spatial.support import EMPTY, STRUCTURES, bare_copy, sheet, with_structures

ADJACENCIES = STRUCTURES[:3]
MESHES = {"sheet": lambda: sheet(9), **EMPTY}


def kept(mesh):
    """The structures that a save would hold."""
    return list(mesh._to_tree().get("cache", {}).keys())


def assert_right(mesh):
    for name in STRUCTURES:
        assert getattr(mesh, name)() == getattr(bare_copy(mesh), name)()


def large_sheet():
    mesh = sheet(160)
    assert mesh.points.nbytes > SMALL_BYTES
    return with_structures(mesh)


def test_a_structure_is_built_once_and_equality_ignores_it():
    mesh = with_structures(sheet(5))
    assert all(getattr(mesh, name)() is getattr(mesh, name)() for name in STRUCTURES)
    assert (mesh == sheet(5), kept(mesh), kept(sheet(5))) == (True, STRUCTURES, [])


CHANGES = {
    "fields": (lambda mesh: {"point_data": None, "global_data": {"a": 1}}, STRUCTURES),
    "points": (lambda mesh: {"points": mesh.points + 1}, ADJACENCIES),
    "more points": (lambda mesh: {"points": mesh.points.repeat(2, 1), "point_data": None}, []),
    "cells": (lambda mesh: {"cells": mesh.cells.flip(0)}, []),
}


@pytest.mark.parametrize("how", ["replace", "assign"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_new_part_drops_what_it_makes_wrong(change, how):
    mesh, (new_parts, expected) = with_structures(sheet(5)), CHANGES[change]
    if how == "replace":
        source, mesh = mesh, mesh.replace(**new_parts(mesh))
        assert kept(source) == STRUCTURES
    else:
        for name, part in reversed(new_parts(mesh).items()):
            setattr(mesh, name, part)
    assert kept(mesh) == expected
    assert_right(mesh)


@pytest.mark.parametrize(
    "operation",
    [
        lambda mesh: mesh.slice_points(torch.arange(25).flip(0)),
        lambda mesh: mesh.slice_cells(torch.arange(32).flip(0)),
        lambda mesh: mesh.slice_cells(slice(4)).compact(),
        lambda mesh: mesh.crop([0, 0, 0], [2, 2, 0]),
        lambda mesh: mesh.reorder(),
    ],
)
def test_a_slice_starts_afresh(operation):
    result = operation(with_structures(sheet(5)))
    assert kept(result) == []
    assert_right(result)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("part", ["points", "cells"])
def test_one_value_edited_with_torch_is_seen_by_every_mesh_that_shares_it(part, is_stored, mode, tmp_path):
    with mode():
        mesh = large_sheet()
        if is_stored:
            mesh.save(tmp_path)
            mesh = Mesh.load(tmp_path)
        twin, links = mesh.replace(point_data=None), mesh.point_to_cells()
        getattr(mesh, part)[1000][0] = 999
        assert_right(mesh)
        assert_right(twin)
        assert (mesh.point_to_cells() is links) == (part == "points")


def test_numpy_edits_are_seen_in_a_small_mesh_and_when_they_move_a_large_one():
    small, large = with_structures(sheet(30)), large_sheet()
    small.points.numpy()[200] += 100
    large.points.numpy()[:] += 100
    assert_right(small)
    assert large.crop([100, 100, 100], [101, 101, 100]).n_cells == 2


def test_an_edit_that_use_does_not_notice_never_reaches_the_disk(tmp_path):
    mesh = large_sheet()
    mesh.points.numpy()[1000] += 500
    mesh.to("cpu").save(tmp_path)
    assert sorted(path.name for path in (tmp_path / "cache").glob("*/")) == sorted(ADJACENCIES)


def test_an_edited_structure_is_built_again():
    mesh = with_structures(sheet(5))
    mesh.point_to_cells().indices.zero_()
    assert_right(mesh)


@pytest.mark.parametrize("name", MESHES)
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.to("cpu")]
)
def test_copies_keep_the_structures(name, duplicate):
    mesh = duplicate(with_structures(MESHES[name]()))
    assert kept(mesh) == STRUCTURES
    assert_right(mesh)


def test_to_leaves_a_stale_structure_behind():
    mesh = large_sheet()
    mesh.points[1000] += 500
    assert_right(mesh.to("cpu"))


@pytest.mark.gpu
def test_structures_follow_a_mesh_to_a_gpu():
    mesh, box = with_structures(sheet(40)), ([3, 3, 0], [9, 9, 0])
    moved = mesh.to("cuda")
    assert kept(moved) == STRUCTURES
    assert_right(moved)
    assert moved.crop(*box).to("cpu") == mesh.crop(*box)
    assert moved.reorder(keep_ids=True).to("cpu") == mesh.reorder(keep_ids=True)


@pytest.mark.parametrize("name", MESHES)
def test_structures_come_back_with_their_mesh_and_on_their_own(name, tmp_path):
    mesh = with_structures(MESHES[name]())
    mesh.save(tmp_path / "mesh")
    assert kept(Mesh.load(tmp_path / "mesh")) == STRUCTURES
    assert_right(Mesh.load(tmp_path / "mesh"))
    for structure in (getattr(mesh, each)() for each in STRUCTURES):
        structure.save(tmp_path / "alone")
        assert load_memmap(tmp_path / "alone") == structure


def test_a_cut_off_structure_is_an_error(tmp_path):
    with_structures(sheet(5)).save(tmp_path)
    (tmp_path / "cache/bvh/order.memmap").write_bytes(b"")
    with pytest.raises(StoreError, match=r"order\.memmap"):
        Mesh.load(tmp_path)


FRESH_PROCESS = """
import sys, mmdata
print(mmdata.load_memmap("links").tolist(), mmdata.load_memmap("boxes"))
for mesh in mmdata.load_memmap("domain").parts():
    links = mesh.point_to_cells(), mesh.point_to_points(), mesh.cell_to_cells()
    print([each.tolist() for each in links], mesh.bvh().candidates([0, 0], [1, 1]).tolist())
print("numba" in sys.modules)
"""


@pytest.mark.slow
def test_a_fresh_process_uses_stored_structures_without_building_them(tmp_path):
    segment = with_structures(Mesh([[0, 0], [1, 0]], [[0, 1]]))
    empty = with_structures(segment.slice_points([]))
    DomainMesh(segment, {"wall": empty}).save(tmp_path / "domain")
    empty.point_to_cells().save(tmp_path / "links")
    empty.bvh().save(tmp_path / "boxes")
    printed = subprocess.check_output([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, text=True)
    assert printed.splitlines() == [
        "[] BVH(n_cells=0, n_boxes=0)",
        "[[[0], [0]], [[1], [0]], [[]]] [0]",
        "[[], [], []] []",
        "False",
    ]
