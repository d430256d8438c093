import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Subset

from mmdata import (
    Collator,
    ConcatDataset,
    DataError,
    MixedDataset,
    PackedDataset,
    ResumableSampler,
    multimodal_instruct_dataset,
    prepare,
)
from mmdata.transforms import SampleCells
from tests.datasets.order_support import Numbers, random_meshes
from tests.samples import COLUMN_MAP, assert_same


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_starts_at_the_same_epoch_and_goes_its_own_way(duplicate):
    dataset = Numbers(1)
    dataset.set_epoch(3)
    other = duplicate(dataset)
    dataset.set_epoch(4)
    assert (dataset.epoch, other.epoch) == (4, 3)


@pytest.mark.parametrize("epoch", [-1, 1.5, "1", None, True, 2**63])
def test_bad_epoch_is_refused(epoch):
    for target in (Numbers(1), ResumableSampler(range(1))):
        with pytest.raises(DataError, match="epoch must be an integer"):
            target.set_epoch(epoch)


def test_thousands_of_epochs_take_few_descriptors():
    before = len(list(Path("/dev/fd").iterdir()))
    datasets = [Numbers(1) for _ in range(3000)]
    assert len(list(Path("/dev/fd").iterdir())) - before < 10
    for epoch, dataset in enumerate(datasets):
        dataset.set_epoch(epoch)
    assert [dataset.epoch for dataset in datasets] == list(range(3000))


def test_epoch_passes_through_every_wrapper_when_set_and_when_loaded():
    def wrapped():
        parts = [Numbers(2), Numbers(2), random_meshes(2)]
        packs = PackedDataset(parts[2], max_seq_len=8)
        inner = torch.utils.data.ConcatDataset([Subset(parts[0], [1]), [{"tokens": [1]}]])
        return parts, ResumableSampler(MixedDataset([inner, ConcatDataset([parts[1], packs])], [1, 2]))

    (parts, sampler), (new_parts, new_sampler) = wrapped(), wrapped()
    sampler.set_epoch(7)
    new_sampler.load_state_dict(sampler.state_dict())
    assert [part.epoch for part in parts + new_parts] == [7] * 6


def test_pass_takes_back_a_dataset_that_another_sampler_moved():
    dataset = Numbers(2)
    sampler = ResumableSampler(dataset)
    sampler.set_epoch(3)
    ResumableSampler(dataset).set_epoch(1)
    assert [dataset[index]["epoch"] for index in sampler] == [3, 3]


@pytest.mark.filterwarnings("ignore:.*mesh transform is random")
@pytest.mark.parametrize(("method", "n_workers"), [("fork", 2), ("spawn", 1)])
def test_persistent_workers_collate_each_epoch_as_the_main_process_does(
    method, n_workers, vlm_transform, rows_file, tmp_path
):
    def build(**options):
        return multimodal_instruct_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP, **options)

    joined = ConcatDataset([build(mesh_transform=SampleCells(2)), prepare(build(), tmp_path / "store")])
    mix = MixedDataset([joined, build(mesh_transform=SampleCells(3), seed=1)], [2, 1])
    collator = Collator(vlm_transform, mesh_fields=["heat"])
    sampler = ResumableSampler(mix, shuffle=False)
    workers = {"num_workers": n_workers, "persistent_workers": True, "multiprocessing_context": method}
    loader = DataLoader(mix, 5, sampler=sampler, collate_fn=collator, **workers)
    draws = []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        batches = list(loader)
        assert_same(batches, list(DataLoader(mix, 5, collate_fn=collator)))
        draws.append([tuple(batch["mesh_fields"].flatten().tolist()) for batch in batches])
    assert [len(set(of_one_part)) for of_one_part in zip(*draws, strict=True)] == [3, 1, 3]


def test_resumed_epoch_draws_what_the_first_run_drew():
    def draws(dataset, sampler):
        return [dataset[index]["meshes"][0].point_data["heat"].tolist() for index in sampler]

    dataset, again = random_meshes(4), random_meshes(4)
    sampler, resumed = ResumableSampler(dataset, shuffle=False), ResumableSampler(again, shuffle=False)
    in_epoch_0 = draws(dataset, sampler)
    sampler.set_epoch(1)
    in_epoch_1 = draws(dataset, sampler)
    resumed.load_state_dict(sampler.state_dict(consumed=1))
    assert draws(again, resumed) == in_epoch_1[1:] != in_epoch_0[1:]
