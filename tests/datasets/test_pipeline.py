import dataclasses

import pytest
from PIL import Image

from mmdata import multimodal_instruct_dataset, text_completion_dataset
from mmdata.datasets.stages import MeshStage
from mmdata.io.media import MediaLoader
from mmdata.transforms import SamplePoints
from tests.samples import bytes_transform, strip

ROWS = [{"input": "q", "output": "a", "mesh": strip(3), "image": Image.new("RGB", (2, 2))}]


def test_another_pipeline_leaves_the_dataset_as_it_was():
    class Enlarging(MediaLoader):
        def image(self, source):
            return super().image(source).resize((9, 9))

    dataset = multimodal_instruct_dataset(bytes_transform, source=ROWS, mesh_transform=SamplePoints(2))
    other = dataset.with_pipeline(
        dataclasses.replace(dataset.pipeline, meshes=MeshStage(None), loader=Enlarging())
    )
    questions = [each.messages(0)[0] for each in (dataset, other)]
    assert [(q.get_media()[0].width, q.get_media("mesh")[0].n_points) for q in questions] == [(2, 2), (9, 5)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        dataset.pipeline.loader = Enlarging()


def test_a_datasets_transforms_can_be_replaced():
    dataset = multimodal_instruct_dataset(bytes_transform, source=ROWS)
    dataset.mesh_transform = SamplePoints(2)
    dataset.model_transform = lambda sample: {"tokens": [7], "mask": [False]}
    assert (dataset[0]["tokens"], dataset[0]["meshes"][0].n_points) == ([7], 2)


def test_a_text_datasets_settings_can_be_replaced():
    class Tokenizer:
        def encode(self, text, add_bos, add_eos):
            return [*text.encode(), *[0] * add_eos]

    dataset = text_completion_dataset(Tokenizer(), [{"text": "ab"}])
    assert (dataset[0]["tokens"], dataset.add_eos, dataset.max_seq_len) == ([97, 98, 0], True, None)
    dataset.add_eos = False
    assert dataset[0]["tokens"] == [97, 98]
