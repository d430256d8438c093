"""Seeded fuzzing: a damaged file gives a sound mesh or a DataError, and nothing else."""

import copy
import random
import re

import pytest

from mmdata.errors import DataError
from mmdata.io.meshes.read import read_mesh
from tests.io.meshes.samples import (
    HOUSE_GMSH_2,
    HOUSE_GMSH_4,
    HOUSE_POINTS,
    HOUSE_VTK,
    HOUSES,
    SQUARE,
    Gltf,
    npy,
    npz,
)

pytestmark = pytest.mark.filterwarnings("ignore::mmdata.io.meshes.source.MeshFileWarning")

SEEDS = HOUSES | {
    "table.npy": npy([point * 2 for point in HOUSE_POINTS]),
    "arrays.npz": npz(points=HOUSE_POINTS, faces=[[0, 1, 2]], rgb=HOUSE_POINTS),
    "text.xyz": b"x,y,z,r,g,b\n2\n0, 0.5, 1, 255, 51, 0\n2, 3, -4, 0, 102, 255\n",
    "text.vtk": HOUSE_VTK.encode(),
    "old.msh": HOUSE_GMSH_2.encode() + b'$NodeData\n1\n"heat"\n1\n0\n3\n0\n1\n1\n10 2\n$EndNodeData\n',
    "new.msh": HOUSE_GMSH_4.encode(),
}
ROUNDS = 300
WORDS = (
    b"0 1 2 3 -1 255 4294967295 99999999999999999999 1e308 nan inf 0.5 / // # \\ \n list double x f v".split(
        b" "
    )
)
VALUES = [None, -1, 0, 1, 2, 5, 2**31, 10**30, 0.5, float("nan"), "x", "VEC2", [], [0], [0, 0], {}, True]


def read_or_refuse(data, file_type):
    try:
        mesh = read_mesh(data, file_type=file_type)
    except DataError:
        return
    assert mesh.points.isfinite().all()
    assert ((mesh.cells >= 0) & (mesh.cells < mesh.n_points)).all()


def damage(data, rng):
    words = re.split(rb"(\s)", data)
    at, other = rng.randrange(len(words)), rng.randrange(len(words))
    byte = rng.randrange(len(data))
    return rng.choice(
        [
            data[:byte] + rng.randbytes(1) + data[byte + 1 :],
            data[:byte] + b"\xff\xff\xff\x7f" + data[byte + 4 :],
            b"".join([*words[:at], rng.choice(WORDS), *words[at + 1 :]]),
            b"".join([*words[:at], words[other], *words[at + 1 :]]),
            b"".join(words[:at] + words[other:]) or b" ",
        ]
    )


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_bytes_never_crash(name):
    extra = {"vtk": "pyvista", "msh": "meshio"}.get(name[-3:])
    if extra:
        pytest.importorskip(extra)
    rng = random.Random(name)
    # Each file that needs an extra is read in a new process.
    for _ in range(ROUNDS // 4 if extra else ROUNDS):
        data = SEEDS[name]
        for _ in range(rng.randint(1, 3)):
            data = damage(data, rng)
        read_or_refuse(data, name[-3:])


def slots(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from slots(value)


def test_damaged_gltf_json_never_crashes():
    whole = Gltf()
    whole.add_texture([point[:2] for point in SQUARE])
    whole.primitive["attributes"] |= {"NORMAL": whole.accessor(SQUARE), "COLOR_0": whole.accessor(SQUARE)}
    whole.json["nodes"].append({"mesh": 0, "scale": [1, -1, 1], "rotation": [0, 0, 0, 1]})
    whole.node["children"] = [1]
    rng = random.Random(0)
    for _ in range(ROUNDS * 2):
        gltf = copy.deepcopy(whole)
        parent, key = rng.choice(list(slots(gltf.json)))
        parent[key] = rng.choice(VALUES)
        if rng.random() < 0.2:
            del parent[key]
        read_or_refuse(gltf.glb(), "glb")


@pytest.mark.parametrize(
    ("name", "undetectable"),
    [
        ("little.ply", 0),
        ("binary.stl", 0),
        ("binary.glb", 0),
        ("text.ply", 1),
        ("text.stl", 7),
        ("text.off", 9),
    ],
)
def test_a_file_cut_anywhere_in_its_geometry_is_refused(name, undetectable):
    for size in range(len(HOUSES[name]) - undetectable):
        with pytest.raises(DataError):
            read_mesh(HOUSES[name][:size], file_type=name[-3:])
