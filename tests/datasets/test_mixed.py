import pickle
import warnings
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ChainDataset

from mmdata import ConcatDataset, DataError, MixedDataset, ResumableSampler, instruct_dataset, prepare
from tests.datasets.order_support import Numbers, random_meshes
from tests.samples import bytes_transform

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def numbers(dataset):
    return [sample["tokens"][0] for sample in dataset]


@pytest.mark.parametrize(
    ("lengths", "weights", "counts"),
    [
        ([6, 2], [1, 1], [6, 6]),
        ([7, 3], [0.7, 0.3], [7, 3]),
        ([7, 1], [0.7, 0.1], [7, 1]),
        ([90, 4, 5], [0.6, 0.3, 0.1], [90, 45, 15]),
        ([2, 2], [1e-30, 3e-30], [2, 6]),
        ([5], [2], [5]),
    ],
)
def test_default_length_is_the_least_that_holds_every_sample(lengths, weights, counts):
    mix = MixedDataset(map(Numbers, lengths), weights)
    assert (mix.counts, len(mix)) == (counts, sum(counts))


@given(
    st.lists(st.tuples(st.integers(1, 9), st.floats(0.1, 3)), min_size=1, max_size=4),
    st.none() | st.integers(1, 60),
)
def test_shares_are_exact_and_repeats_even_and_nothing_is_left_out_silently(parts, num_samples):
    lengths, weights = zip(*parts, strict=True)
    datasets = [Numbers(length, first=10 * part) for part, length in enumerate(lengths)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mix = MixedDataset(datasets, weights, num_samples=num_samples)
    seen = Counter(numbers(mix))
    times = [[seen[number] for number in dataset.numbers] for dataset in datasets]
    assert list(map(sum, times)) == mix.counts
    assert all(max(of_part) - min(of_part) <= 1 for of_part in times)
    assert mix.counts == pytest.approx([len(mix) * weight / sum(weights) for weight in weights], abs=1)
    assert len(caught) == sum(0 in of_part for of_part in times)
    assert len(mix) == num_samples if num_samples else not caught


def test_short_mix_says_what_it_leaves_out():
    with pytest.warns(
        UserWarning, match="leaves out 6 of the 10 samples of dataset 1, the same in every epoch"
    ):
        mix = MixedDataset([Numbers(2), Numbers(10)], [1, 1], num_samples=8)
    assert repr(mix) == "MixedDataset(8 samples: 4 from 2, 4 from 10)"


def test_seed_and_not_epoch_picks_the_samples_that_come_once_more():
    def mixed(seed, epoch=0):
        mix = MixedDataset([Numbers(20), Numbers(30, first=100)], [1, 1], seed=seed)
        mix.set_epoch(epoch)
        return numbers(mix)

    assert mixed(0) == mixed(0, epoch=1) != mixed(1)


@pytest.mark.parametrize("change", [{"weights": [28, 32]}, {"seed": 1}])
def test_state_of_another_mix_of_the_same_length_is_refused(change):
    def sampler(weights=(1, 1), seed=0):
        parts = [Numbers(20), Numbers(17, first=100)]
        return ResumableSampler(MixedDataset(parts, weights, num_samples=60, seed=seed))

    with pytest.raises(DataError, match="the state is of another"):
        sampler(**change).load_state_dict(sampler().state_dict())


def test_sizes_and_messages_are_those_of_the_samples():
    mix = MixedDataset([random_meshes(3), random_meshes(11, "Longer ")], [1, 1])
    assert {name: (sizes.dtype, sizes.tolist()) for name, sizes in mix.sizes.items()} == {
        "tokens": (torch.int64, [len(sample["tokens"]) for sample in mix]),
        "images": (torch.int64, [0] * 22),
        "mesh_points": (torch.int64, [sample["meshes"][0].n_points for sample in mix]),
    }
    assert [mix.messages(index)[0].text_content for index in (4, 11, -1)] == ["Q1", "Longer 0", "Longer 10"]
    with pytest.raises(IndexError):
        mix[22]


def test_pickle_does_not_grow_with_the_data():
    mix = MixedDataset([Numbers(700), Numbers(1000)], [1, 1])
    assert len(mix.sizes["tokens"]) == 2000
    pickled = pickle.dumps(mix)
    assert len(pickled) < 1000
    assert numbers(pickle.loads(pickled)) == numbers(mix)


@pytest.mark.parametrize("join", [ConcatDataset, lambda parts: MixedDataset(parts, [1, 1])])
def test_messages_come_from_rows_and_not_from_a_store(join, tmp_path):
    rows = instruct_dataset(bytes_transform, source=[{"input": "q", "output": "a"}])
    joined = join([rows, prepare(rows, tmp_path / "store")])
    assert [message.text_content for message in joined.messages(0)] == ["q", "a"]
    with pytest.raises(DataError, match="sample 1 is from a PreparedDataset, which has no messages"):
        joined.messages(1)


def test_mix_is_packed_if_all_its_datasets_are():
    packs = Numbers(1)
    packs.packed = True
    assert [MixedDataset([packs, other], [1, 1]).packed for other in (packs, Numbers(1))] == [True, False]


@pytest.mark.parametrize(
    ("datasets", "weights", "options", "reason"),
    [
        ([], [], {}, "no datasets"),
        ([[1], []], [1, 1], {}, "dataset 1 is empty"),
        ([ChainDataset([])], [1], {}, "dataset 0 is a stream"),
        ([[1], [2]], [1], {}, "2 datasets, but 1 weights"),
        *(([[1], [2]], [1, bad], {}, "positive, finite") for bad in (0, -1, float("nan"), float("inf"), "1")),
        ([[1]], [1], {"num_samples": 0}, "num_samples must be"),
        ([[1]], [1], {"seed": -1}, "seed must be"),
    ],
)
def test_bad_arguments_are_refused(datasets, weights, options, reason):
    with pytest.raises(DataError, match=reason):
        MixedDataset(datasets, weights, **options)
