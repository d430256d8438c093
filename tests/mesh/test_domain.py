import doctest
import pickle

import pytest
import torch
from tensordict import TensorDict

import mmdata.mesh.domain
from mmdata import (
    Collator,
    DataError,
    DomainMesh,
    Mesh,
    PreparedDataset,
    StoreError,
    load_memmap,
    multimodal_instruct_dataset,
    prepare,
    save_memmap,
)
from tests.mesh.spatial.support import STRUCTURES, with_structures
from tests.samples import bytes_transform, strip

INLET = Mesh([[0, 0, 0], [0, 1, 0]], [[1, 0]], {"heat": [7.0, 8.0]})


def channel():
    return DomainMesh(strip(1), {"wall": Mesh([]), "inlet": INLET}, {"mach": 0.5, "case": "channel"})


DOMAINS = {
    "channel": channel(),
    "empty": DomainMesh(Mesh([])),
    "odd names": DomainMesh(strip(1), dict.fromkeys(["shape", "a/b", "", "Wall", "wall", "interior"], INLET)),
}


def test_map_visits_the_parts_in_order_and_keeps_the_rest():
    seen = []
    result = channel().map(lambda part: seen.append(part) or part.slice_cells([]))
    assert seen == channel().parts() == [strip(1), Mesh([]), INLET]
    boundaries = {"wall": Mesh([]), "inlet": INLET.slice_cells([])}
    assert result == channel().replace(interior=strip(1).slice_cells([]), boundaries=boundaries)


@pytest.mark.parametrize(
    "change", [{"interior": strip(2)}, {"boundaries": {"inlet": INLET}}, {"global_data": {"mach": 0.5}}]
)
def test_any_difference_makes_domains_unequal(change):
    assert channel().replace(**change) != channel()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("interior", None, "the interior must be a Mesh"),
        ("boundaries", [INLET], "must be a dict"),
        ("boundaries", {1: INLET}, "must be strings"),
        ("boundaries", {"a": channel()}, "the boundary 'a' must be a Mesh, not DomainMesh"),
        ("boundaries", {"a": Mesh([[0, 0]])}, "have 2 dimensions, but those of the interior have 3"),
        ("boundaries", {"a": INLET.to("meta")}, "is on meta"),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, value, message):
    with pytest.raises(DataError, match=message):
        setattr(channel(), name, value)


def test_to_moves_every_part():
    moved = channel().to("meta")
    assert [part.points.is_meta for part in moved.parts()] == [True] * 3
    assert moved.global_data["mach"].is_meta


def test_the_docstring_example_runs():
    assert doctest.testmod(mmdata.mesh.domain) == (0, 2)


@pytest.mark.parametrize("name", DOMAINS)
def test_a_domain_comes_back_with_its_boundaries_in_order(name, tmp_path):
    domain = DOMAINS[name]
    domain.save(tmp_path / "alone")
    save_memmap(TensorDict({"case": domain}), tmp_path / "tree")
    in_tree = load_memmap(tmp_path / "tree")["case"]
    for loaded in (DomainMesh.load(tmp_path / "alone"), in_tree, pickle.loads(pickle.dumps(domain))):
        assert (loaded, list(loaded.boundaries)) == (domain, list(domain.boundaries))


def test_a_domain_is_not_loaded_as_a_mesh(tmp_path):
    channel().save(tmp_path)
    with pytest.raises(StoreError, match="holds a DomainMesh, not a Mesh"):
        Mesh.load(tmp_path)


def test_rows_may_name_domains_and_the_store_keeps_them_with_their_structures(tmp_path):
    domains = [*DOMAINS.values(), DomainMesh(with_structures(strip(2)))]
    rows = []
    for number, domain in enumerate(domains):
        domain.save(tmp_path / str(number))
        rows.append({"input": "Q", "output": "A", "mesh": str(tmp_path / str(number))})
    prepare(multimodal_instruct_dataset(bytes_transform, source=rows), tmp_path / "store")
    stored = [sample["meshes"][0] for sample in PreparedDataset(tmp_path / "store")]
    assert stored == domains
    assert list(stored[-1].interior._to_tree()["cache"].keys()) == STRUCTURES


def test_a_domain_is_one_mesh_of_a_batch_and_its_points_know_their_part():
    samples = [{"tokens": [1], "meshes": [channel()]}, {"tokens": [1], "meshes": [strip(1)]}]
    batch = Collator(mesh_fields=["heat"])(samples)
    assert batch.pop("mesh_points").equal(torch.cat([strip(1).points, INLET.points, strip(1).points]))
    assert {key: value.tolist() for key, value in batch.items() if key.startswith("mesh_")} == {
        "mesh_normals": [[0, 0, -1]] * 3 + [[0, 0, 0]] * 2 + [[0, 0, -1]] * 3,
        "mesh_fields": [[0], [1], [2], [7], [8], [0], [1], [2]],
        "mesh_cells": [[0, 1, 2], [4, 3, -1], [5, 6, 7]],
        "mesh_point_parts": [0, 0, 0, 2, 2, 0, 0, 0],
        "mesh_point_offsets": [0, 5, 8],
        "mesh_cell_offsets": [0, 2, 3],
        "mesh_sample_offsets": [0, 1, 2],
    }


def test_a_boundary_without_a_batched_field_is_named():
    domain = DomainMesh(strip(1), {"inlet": INLET.replace(point_data=None)})
    with pytest.warns(UserWarning, match="'heat' is missing in the boundary 'inlet'"):
        batch = Collator(mesh_fields=["heat"])([{"tokens": [1], "meshes": [domain]}])
    assert batch["mesh_fields_missing"].tolist() == [[False]] * 3 + [[True]] * 2
