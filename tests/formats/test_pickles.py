"""A pickle names the module of its class, so moving a class would break what users have pickled."""

import pickle
from pathlib import Path

import pytest

from mmdata import DomainMesh, Mesh, Message


def pickled_values():
    mesh = Mesh(
        [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]], [[0, 1, 2], [0, 2, 3]], {"heat": [5, 6, 7, 8]}
    )
    return {
        "adjacency": mesh.cell_to_cells(),
        "bvh": mesh.bvh(),
        "mesh": mesh,
        "domain": DomainMesh(mesh, {"wall": Mesh([[0.0, 0.0], [1.0, 0.0]], [[0, 1]])}, {"mach": 0.5}),
        "message": Message("user", [{"type": "mesh", "content": mesh}], masked=True),
    }


@pytest.mark.parametrize("name", pickled_values())
def test_a_pickle_of_the_first_release_loads(name):
    loaded = pickle.loads((Path(__file__).parent / "pickles-1" / f"{name}.pickle").read_bytes())
    expected = pickled_values()[name]
    assert type(loaded) is type(expected)
    assert vars(loaded) == vars(expected) if name == "message" else loaded == expected
