from types import SimpleNamespace

import pytest

from mmdata import DataError, DomainMesh, Message, SFTDataset, multimodal_instruct_dataset
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.evaluation.held_out import HeldOutRow
from mmdata.transforms import SamplePoints
from tests.augmenting import dim, generator_states, noise, questions
from tests.samples import bytes_transform, strip


def test_sampled_domains_are_the_same_medium_if_their_parts_are():
    domains = [DomainMesh(strip(n), global_data={"mach": mach}) for n, mach in [(9, 0.3), (9, 0.8), (8, 0.3)]]
    rows = [{"input": "q", "output": "a", "mesh": domain} for domain in domains]
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(5))
    first, *others = (set(HeldOutRow(dataset, index).media[0].digests(MeshInputs())) for index in range(3))
    assert [bool(first & other) for other in others] == [True, False]


def image_of(dataset):
    return HeldOutRow(dataset, 0).conversation({})["messages"][0].get_media()[0].tobytes()


def test_held_out_images_are_not_augmented():
    dataset = questions(bytes_transform, [noise(8, 8)], image_transform=dim)
    assert image_of(dataset) == noise(8, 8).tobytes() != dataset.messages(0)[0].get_media()[0].tobytes()


def test_an_image_transform_that_cannot_be_left_out_is_refused():
    dataset = questions(bytes_transform, [noise(8, 8)], image_transform=dim)
    with pytest.raises(DataError, match="image_transform"):
        HeldOutRow(SimpleNamespace(dataset=dataset, messages=dataset.messages), 0)


def test_a_message_transform_that_augments_gives_one_draw_and_a_warning():
    def augmenting(row):
        image = {"type": "image", "content": dim(noise(8, 8))}
        return {"messages": [Message("user", [image]), Message("assistant", "A")]}

    dataset = SFTDataset(source=[{"n": 0}], message_transform=augmenting, model_transform=bytes_transform)
    before = generator_states()
    with pytest.warns(UserWarning, match="scored augmented"):
        first, second = image_of(dataset), image_of(dataset)
    assert (first, generator_states()) == (second, before)
