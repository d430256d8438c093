"""Each algorithm, forced in turn, against the reference: in memory and from a memmap."""

import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdata import Mesh
from tests.mesh.slicing.support import (
    ENGINES,
    compact,
    mesh_with_fields,
    reference_compact,
    reference_slice_cells,
    reference_slice_points,
    slice_cells,
    slice_points,
)

pytestmark = pytest.mark.parametrize("stored", [False, True], ids=["memory", "memmap"])


@st.composite
def meshes(draw):
    # The sizes straddle the 64 bits of a word.
    n_points = draw(st.sampled_from([5, 0, 1, 63, 64, 65, 128, 300]))
    n_cells = draw(st.sampled_from([7, 0, 1, 63, 64, 65, 200])) if n_points else 0
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape, reach = (n_cells, draw(st.integers(2, 4))), draw(st.sampled_from([3, 300]))
    cells = (rng.integers(300, size=(n_cells, 1)) + rng.integers(reach, size=shape)) % max(n_points, 1)
    return mesh_with_fields(n_points, cells.astype(draw(st.sampled_from([np.int64, np.int32]))))


@st.composite
def selections(draw, n_rows):
    """A selection, and the indices that it means."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    kind = draw(st.sampled_from(["indices", "mask", "slice"]))
    if kind == "slice":
        bound = st.none() | st.integers(-n_rows - 2, n_rows + 2)
        chosen = slice(draw(bound), draw(bound), draw(st.sampled_from([None, 2, 70])))
        return chosen, list(range(n_rows))[chosen]
    if kind == "mask":
        mask = rng.random(n_rows) < draw(st.sampled_from([0.8, 0.3, 0, 1]))
        return torch.from_numpy(mask), np.flatnonzero(mask).tolist()
    size = int(n_rows * draw(st.sampled_from([2, 0.5, 0])))
    ids = rng.integers(-n_rows, max(n_rows, 1), size=size).tolist()
    ids = sorted(index % n_rows for index in ids) if draw(st.booleans()) else ids
    return torch.tensor(ids, dtype=draw(st.sampled_from([torch.int64, torch.int32]))), ids


@contextmanager
def opened(mesh, stored):
    with tempfile.TemporaryDirectory() as folder:
        if stored:
            mesh.save(f"{folder}/mesh")
        yield Mesh.load(f"{folder}/mesh") if stored else mesh


@given(data=st.data(), mesh=meshes())
def test_slice_points_matches_the_reference(stored, data, mesh):
    selection, ids = data.draw(selections(mesh.n_points))
    expected = reference_slice_points(mesh, ids)
    with opened(mesh, stored) as source:
        for name, engine in ENGINES.items():
            assert slice_points(source, selection, engine) == expected, name


@settings(max_examples=30)
@given(data=st.data(), mesh=meshes())
def test_slice_cells_and_compact_match_the_reference(stored, data, mesh):
    selection, ids = data.draw(selections(mesh.n_cells))
    expected = reference_slice_cells(mesh, ids)
    compacted, whole = reference_compact(expected), reference_compact(mesh)
    with opened(mesh, stored) as source:
        for name, engine in ENGINES.items():
            sliced = slice_cells(source, selection, engine)
            assert sliced == expected, name
            assert compact(sliced, engine) == compacted, name
            assert compact(source, engine) == whole, name


def test_a_larger_mesh_matches_the_reference_with_the_default_choices(stored):
    rng = np.random.default_rng(0)
    mesh = mesh_with_fields(6000, rng.integers(6000, size=(12_000, 3)))
    ids = rng.integers(-6000, 6000, size=7000)
    with opened(mesh, stored) as source:
        assert source.slice_points(ids) == reference_slice_points(mesh, ids.tolist())
        assert source.slice_cells(ids).compact() == reference_compact(
            reference_slice_cells(mesh, ids.tolist())
        )
