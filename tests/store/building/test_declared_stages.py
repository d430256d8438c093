"""What a store does with transforms that declare `random` or `reads_meshes`, and with those that do not."""

import random
import warnings

import pytest

from mmdata import HuggingFaceTransform, PreparedDataset, multimodal_instruct_dataset, prepare
from mmdata.store.building.contents import plan_contents
from mmdata.transforms import SamplePoints
from tests.samples import assert_same, bytes_transform, strip

ROWS = [{"input": "q", "output": "a", "mesh": strip(30)}]


def random_meshes(transform, n_rows=1):
    return multimodal_instruct_dataset(transform, source=ROWS * n_rows, mesh_transform=SamplePoints(5))


def declaring(**attributes):
    def transform(sample):
        return bytes_transform(sample)

    vars(transform).update(attributes)
    return transform


def assert_frozen(dataset, store):
    with pytest.warns(UserWarning, match="keeps one draw"):
        stored = prepare(dataset, store)
    stored.set_epoch(1)
    assert_same(list(stored), list(dataset))


def test_a_declared_reader_of_meshes_is_believed(tmp_path):
    assert_frozen(random_meshes(declaring(reads_meshes=True)), tmp_path)


def test_a_declared_random_transform_is_believed(tmp_path):
    assert_frozen(multimodal_instruct_dataset(declaring(random=True), source=ROWS), tmp_path)


@pytest.mark.parametrize(("declared", "n_calls"), [({}, 2), ({"reads_meshes": False}, 1)])
def test_only_an_undeclared_transform_is_tried_on_two_meshes(declared, n_calls):
    seen = []

    def transform(sample):
        seen.append(sample["messages"][0].get_media("mesh")[0].points.sum().item())
        return bytes_transform(sample)

    vars(transform).update(declared)
    dataset = random_meshes(transform)
    builder = plan_contents(dataset).builder(dataset)
    seen.clear()
    builder[0]
    assert len(seen) == len(set(seen)) == n_calls


@pytest.mark.parametrize("side", [1, -1])
def test_an_undeclared_reader_is_found_though_random_meshes_nearly_always_agree(side, tmp_path):
    def transform(sample):
        (mesh,) = sample["messages"][0].get_media("mesh")
        return bytes_transform(sample) | {"is_far": bool((side * mesh.points[:, 0]).max() > 1000)}

    assert_frozen(random_meshes(transform, n_rows=2), tmp_path)


def test_a_transform_that_is_random_now_and_then_is_not_taken_for_a_reader(tmp_path):
    rng = random.Random(0)

    def transform(sample):
        return bytes_transform(sample) | {"dropped": rng.random() < 0.05}

    dataset = random_meshes(transform, n_rows=200)
    with warnings.catch_warnings(action="ignore"):
        stored = prepare(dataset, tmp_path)
    for each in (dataset, stored):
        each.set_epoch(2)
    assert_same([sample["meshes"] for sample in stored], [sample["meshes"] for sample in dataset])


def test_a_random_transform_that_may_read_meshes_keeps_one_result(tmp_path):
    assert_frozen(random_meshes(declaring(random=True)), tmp_path)


def editing(sample):
    sample["messages"][0].get_media("mesh")[0].points.mul_(2)
    return bytes_transform(sample)


def replacing(sample):
    (mesh,) = sample["messages"][0].get_media("mesh")
    return bytes_transform(sample) | {"meshes": [mesh.replace(points=mesh.points + 1)]}


@pytest.mark.parametrize("transform", [editing, replacing])
def test_a_change_to_the_random_mesh_is_not_lost(transform, tmp_path):
    assert_frozen(random_meshes(transform), tmp_path)


def test_a_subclass_of_our_transform_is_checked_like_any_user_code(tiny_lm, tmp_path):
    class Measuring(HuggingFaceTransform):
        def __call__(self, sample):
            return (output := super().__call__(sample)) | {"x": output["meshes"][0].points.sum().item()}

    assert_frozen(random_meshes(Measuring(tiny_lm)), tmp_path)


def test_a_mesh_that_is_handed_on_stays_random_wherever_it_lies(tmp_path):
    def handing_on(sample):
        first = sample["messages"][0]
        first.content[-1]["content"] += "!"
        return {**bytes_transform(sample), **sample, "extra": {"pair": (1, *first.get_media("mesh"))}}

    dataset = random_meshes(handing_on)
    with warnings.catch_warnings(action="error"):
        prepare(dataset, tmp_path)
    stored = PreparedDataset(tmp_path)
    for each in (dataset, stored):
        each.set_epoch(2)
    assert_same(list(stored), list(dataset))
