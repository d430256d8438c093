import pickle

import pytest
import torch
from torch.utils.data import DataLoader

from mmdata import DataError, DomainMesh, Mesh, MeshCollator
from mmdata.transforms import SamplePoints

POINTS = torch.eye(3, dtype=torch.float64)


def triangle(on_points=None, on_cells=None, **values):
    return Mesh(POINTS, torch.tensor([[0, 2, 1]], dtype=torch.int32), on_points, on_cells, values)


def listed(batch):
    return {key: value.tolist() for key, value in batch.items()}


def test_meshes_clouds_and_empty_meshes_keep_their_dtypes_and_shapes():
    stress = torch.arange(12, dtype=torch.float16).view(3, 2, 2)
    surface = triangle({"stress": stress}, {"id": [2**40 + 1]}, label=4)
    cloud = Mesh(POINTS[:1], point_data={"stress": stress[:1]}, global_data={"label": 5})
    meshes = [Mesh([], global_data={"label": 6}), surface, cloud, surface]
    collator = pickle.loads(pickle.dumps(MeshCollator(fields=["stress", "cell_data.id", "label"])))
    (batch,) = DataLoader(meshes, batch_size=4, collate_fn=collator)
    expected = {
        "points": POINTS[[0, 1, 2, 0, 0, 1, 2]],
        "cells": torch.tensor([[0, 2, 1], [4, 6, 5]]),
        "point_offsets": torch.tensor([0, 0, 3, 4, 7]),
        "cell_offsets": torch.tensor([0, 0, 1, 1, 2]),
        "batch": torch.tensor([1, 1, 1, 2, 3, 3, 3]),
        "point_parts": torch.zeros(7, dtype=torch.int64),
        "stress": stress[[0, 1, 2, 0, 0, 1, 2]],
        "cell_data.id": torch.tensor([2**40 + 1] * 2),
        "label": torch.tensor([6, 4, 5, 4]),
    }
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    alone = listed(collator(meshes[:1]))
    assert (alone["points"], alone["stress"], alone["batch"], alone["label"]) == ([], [], [], [6])


def test_a_domain_is_one_mesh_with_a_mark_where_a_part_lacks_a_field():
    wall = Mesh(POINTS[:2], [[0, 1]], cell_data={"shear": [3.0]})
    domain = DomainMesh(triangle(), {"lid": Mesh([]), "wall": wall}, {"wind": [1, 2]})
    with pytest.warns(UserWarning, match="'shear'.*interior") as caught:
        batch = listed(MeshCollator(["shear", "wind"])([domain, domain]))
    assert len(caught) == 1
    assert batch["cells"] == [[0, 2, 1], [3, 4, -1], [5, 7, 6], [8, 9, -1]]
    assert (batch["batch"], batch["point_parts"]) == ([0] * 5 + [1] * 5, [0, 0, 0, 2, 2] * 2)
    assert (batch["shear"], batch["shear_missing"]) == ([0, 3] * 2, [True, False] * 2)
    assert batch["wind"] == [[1, 2]] * 2


def test_full_names_tell_fields_of_one_name_apart():
    mesh = triangle({"p": [1, 1, 1], "batch": [4, 5, 6]}, {"p": [2]}, p=3)
    names = ["point_data.p", "cell_data.p", "global_data.p", "point_data.batch"]
    batch = listed(MeshCollator(names)([mesh]))
    assert [batch[name] for name in names] == [[1, 1, 1], [2], [3], [4, 5, 6]]
    assert MeshCollator(["cell_data.p"])([SamplePoints(2)(mesh)])["cell_data.p"].tolist() == [2, 2]
    for name in ("p", "batch"):
        with pytest.raises(DataError):
            MeshCollator([name])([mesh])


@pytest.mark.parametrize(
    ("other", "code"),
    [
        (triangle(label=1), "missing_field"),
        (triangle({"p": [1, 2, 3]}), "missing_field"),
        (triangle({"p": [1.0, 2, 3]}, label=1), "bad_field"),
        (triangle({"p": [[1], [2], [3]]}, label=1), "bad_field"),
        (triangle({"p": "hot"}, label=1), "bad_field"),
        (triangle({"p": [1, 2, 3]}, label=[1]), "bad_field"),
        (triangle({"p": [1, 2, 3]}, label=1.0), "bad_field"),
        (Mesh(POINTS.float()), "bad_field"),
        (Mesh(POINTS[:, :2]), "bad_field"),
    ],
)
def test_a_mesh_that_differs_is_refused_by_its_place_in_the_batch(other, code):
    with pytest.raises(DataError) as error:
        MeshCollator(["p", "label"])([triangle({"p": [1, 2, 3]}, label=1), other])
    assert (error.value.code, error.value.row) == (code, 1)


@pytest.mark.parametrize(
    "meshes",
    [
        [],
        triangle(),
        [{"mesh": triangle()}],
        [triangle(), Mesh(POINTS, [[0, 1]])],
        [Mesh(POINTS, [[0, 3]])] * 2,
    ],
)
def test_what_cannot_be_one_batch_is_refused(meshes):
    with pytest.raises(DataError):
        MeshCollator()(meshes)
