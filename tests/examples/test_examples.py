import numpy as np
import pytest
import torch

from builders.inspections import inspection_dataset
from mmdata import DataError, Message
from mmdata.config.components import instantiate
from tests.samples import strip
from transforms.byte_tokenizer import ByteTokenizer
from transforms.jitter import Jitter

END, MESH, USER, ASSISTANT = 257, 259, 261, 262


def test_builder_gives_tokens_labels_and_the_scan(rows_file):
    rows = [{"part": "nut", "scan": "short.ply", "defects": defects} for defects in (["a", "b"], [], "a")]
    dataset = inspection_dataset(ByteTokenizer(), source=rows, scan_dir=rows_file.parent)
    question = [USER, MESH, *b"What is wrong with this nut?", END, ASSISTANT]
    assert dataset[0]["tokens"] == [*question, *b"a, b", END]
    assert dataset[1]["labels"] == [-100] * len(question) + [*b"nothing", END]
    assert dataset[0]["meshes"] == [strip(2)]
    with pytest.raises(DataError, match="row 2, column 'defects'"):
        dataset[2]


def test_tokenizer_trains_neither_media_nor_the_end_of_an_open_turn():
    parts = [{"type": "mesh", "content": strip(1)}, {"type": "text", "content": "é"}]
    output = ByteTokenizer()({"messages": [Message("assistant", parts, eot=False)]})
    assert output == {
        "tokens": [ASSISTANT, MESH, 195, 169],
        "mask": [True, True, False, False],
        "mesh_starts": [1],
    }


def test_jitter_adds_the_generators_noise_and_keeps_the_rest():
    mesh = strip(3)
    moved = Jitter(0.5)(mesh, np.random.default_rng(0))
    noise = np.random.default_rng(0).normal(0, 0.5, (5, 3))
    np.testing.assert_allclose(moved.points - mesh.points, noise, atol=1e-6)
    assert torch.equal(moved.cells, mesh.cells)
    assert moved.point_data["heat"].tolist() == [0, 1, 2, 3, 4]
    assert mesh == strip(3)


def test_a_config_can_name_the_examples(rows_file):
    config = {
        "_component_": "builders.inspections.inspection_dataset",
        "source": [{"part": "nut", "scan": "short.ply", "defects": []}],
        "scan_dir": str(rows_file.parent),
        "mesh_transform": {"_component_": "transforms.jitter.Jitter", "sigma": 0.005},
    }
    (mesh,) = instantiate(config, ByteTokenizer())[0]["meshes"]
    assert 0 < (mesh.points - strip(2).points).abs().max() < 0.05
