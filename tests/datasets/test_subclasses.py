"""Users' subclasses of the datasets and wrappers."""

import warnings

import pytest
import torch
from torch.utils.data import TensorDataset

from mmdata import InputOutputToMessages, MixedDataset, SFTDataset, prepare
from mmdata.config.config import Config
from mmdata.config.requirements import held_out_rows
from mmdata.runs.preprocessing import save_preprocessing
from mmdata.transforms import SamplePoints
from tests.samples import assert_same, bytes_transform, strip

ROWS = [{"input": f"q{number}", "output": "a", "mesh": strip(30)} for number in range(6)]


def build(kind=SFTDataset, **options):
    return kind(
        source=ROWS, message_transform=InputOutputToMessages(), model_transform=bytes_transform, **options
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_a_transform_that_is_set_after_the_constructor_is_used(streaming):
    class Sampled(SFTDataset):
        mesh_transform = None

        def __init__(self, **options):
            super().__init__(**options)
            self.mesh_transform = SamplePoints(3)

    assert [sample["meshes"][0].n_points for sample in build(Sampled, streaming=streaming)] == [3] * 6


def test_a_private_hook_that_is_never_called_warns():
    with pytest.warns(UserWarning, match="never calls _sample"):
        type("Hooked", (SFTDataset,), {"_sample": lambda self, row, key: {}})


def test_a_shorter_dataset_keeps_fresh_meshes_in_its_store(tmp_path):
    class Short(SFTDataset):
        def __len__(self):
            return 4

    dataset = build(Short, mesh_transform=SamplePoints(3))
    with warnings.catch_warnings(action="error"):
        stored = prepare(dataset, tmp_path)
    for each in (dataset, stored):
        each.set_epoch(2)
    assert_same(list(stored), [dataset[index] for index in range(4)])


def test_a_run_records_the_mesh_transform_of_a_dataset_that_holds_another(tmp_path):
    dataset = build(mesh_transform=SamplePoints(3))
    dataset.lookup = TensorDataset(torch.zeros(2))
    config = Config("unused", dataset={"_component_": "my.builder"}, transform={"_component_": "my.Tokens"})
    recorded = save_preprocessing(config, bytes_transform, dataset, tmp_path)
    assert (recorded.mesh_transform["n"], recorded.mesh_transform_known) == (3, True)


def test_a_mix_that_changes_its_samples_can_be_held_out():
    class Tagged(MixedDataset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "tag": 1}

    parts = [build(), build()]
    assert held_out_rows(Tagged(parts, [1, 1])) == held_out_rows(MixedDataset(parts, [1, 1]))


def test_a_list_that_is_merely_called_skipped_holds_no_skipped_rows(tmp_path, capsys):
    class Samples(list):
        pass

    samples = Samples([{"tokens": [1]}])
    samples.skipped = [[1], [2]]
    prepare(samples, tmp_path)
    assert "Skipped 0 rows" in capsys.readouterr().err
