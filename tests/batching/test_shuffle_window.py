from itertools import islice

import numpy as np
import pytest
from torch.utils.data import Subset

from mmdata import ConcatDataset, DataError, MixedDataset, PackedDataset, ResumableSampler, prepare
from mmdata.datasets.order import windowed_order


def samples(start, stop):
    return [{"tokens": [n] * (2 + n * 7 % 9), "labels": [n] * (2 + n * 7 % 9)} for n in range(start, stop)]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return [prepare(samples(*span), folder / str(span), shard_bytes=1500) for span in [(0, 400), (400, 460)]]


def most_in_use(dataset, order, store):
    """How many of the store's shards are between their first and last use at one time, at most."""
    shard_of = {each["tokens"][0]: n for each, n in zip(store, shard_numbers(store), strict=True)}
    first, last = {}, {}
    for position, index in enumerate(order):
        for sample in dataset[index].get("packed_samples", [dataset[index]]):
            if (shard := shard_of.get(sample["tokens"][0])) is not None:
                first.setdefault(shard, position)
                last[shard] = position
    return max(sum(first[each] <= start <= last[each] for each in first) for start in first.values())


def shard_numbers(store):
    return np.repeat(np.arange(len(store.shard_lengths)), store.shard_lengths)


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda a, b: a,
        lambda a, b: Subset(a, range(399, 0, -2)),
        lambda a, b: ConcatDataset([b, samples(500, 520), a]),
        lambda a, b: MixedDataset([b, a], [1, 2]),
    ],
)
def test_each_sample_comes_once_with_a_window_of_shards_in_use(stores, wrap, window):
    sampler = ResumableSampler(dataset := wrap(*stores), shuffle_window=window)
    order = list(sampler)
    assert sorted(order) == list(range(len(dataset)))
    assert most_in_use(dataset, order, stores[0]) == window < len(stores[0].shard_lengths) / 4
    assert order != sampler.order(1).tolist()
    assert order != list(ResumableSampler(dataset, shuffle_window=window, seed=1))


def test_a_mix_keeps_its_shares_through_the_epoch(stores):
    order = np.array(list(ResumableSampler(MixedDataset(stores, [2, 1]), shuffle_window=1)))
    assert abs((order >= 400).reshape(20, 30).sum(axis=1) - 10).max() <= 1


def test_the_order_never_changes_between_releases():
    source, shard = np.repeat([0, 1], [10, 2]), np.array([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 0, 0])
    assert windowed_order(source, shard, 2, seed=3, epoch=1).tolist() == [
        6,
        7,
        4,
        10,
        3,
        2,
        5,
        0,
        9,
        1,
        11,
        8,
    ]


def test_grouping_sorts_batches_and_stays_near_the_window(stores):
    store = stores[0]
    order = list(ResumableSampler(store, shuffle_window=3, group_by_length=True, group_size=4))
    plain = list(ResumableSampler(store, shuffle_window=3))
    assert sorted(order) == list(range(400))
    assert most_in_use(store, order, store) <= 6
    grouped, ungrouped = (store.lengths[each].view(-1, 4).amax(dim=1).sum() for each in (order, plain))
    assert grouped < 0.9 * ungrouped


def test_a_state_resumes_on_another_number_of_ranks(stores):
    def ranks(count):
        return [
            ResumableSampler(stores[0], shuffle_window=3, num_replicas=count, rank=n) for n in range(count)
        ]

    before, after = ranks(2), ranks(3)
    seen = [index for step in islice(zip(*before, strict=True), 50) for index in step]
    for sampler in after:
        sampler.load_state_dict(before[0].state_dict())
    seen += [index for step in zip(*after, strict=True) for index in step]
    assert seen == list(ranks(1)[0])


def test_a_state_of_another_window_or_other_shards_is_refused(stores, tmp_path):
    store = stores[1]
    resharded = prepare(list(store), tmp_path / "a")
    edited = prepare([*samples(400, 401), *samples(410, 411), *samples(402, 460)], tmp_path / "b")
    cases = [(store, None), (store, 2), (store, 3), (resharded, 2), (edited, 2)]
    samplers = [ResumableSampler(dataset, shuffle_window=window) for dataset, window in cases]
    for saved in samplers:
        for other in (each for each in samplers if each is not saved):
            with pytest.raises(DataError, match="another"):
                other.load_state_dict(saved.state_dict())


def test_packs_that_span_shards_warn_and_stored_packs_do_not(stores, tmp_path, recwarn):
    packs = PackedDataset(stores[0], max_seq_len=24)
    with pytest.warns(UserWarning, match="most packs"):
        ResumableSampler(packs, shuffle_window=2)
    stored = prepare(packs, tmp_path, shard_bytes=8000)
    order = list(ResumableSampler(stored, shuffle_window=1))
    assert np.count_nonzero(np.diff(shard_numbers(stored)[order])) == len(stored.shard_lengths) - 1 > 0
    assert not [each for each in recwarn if "shuffle_window" in str(each.message)]


def test_packs_within_shards_keep_to_the_window(stores):
    packs = PackedDataset(stores[0], max_seq_len=24, within_shards=True)
    assert sorted(index for pack in range(len(packs)) for index in packs.sample_indices(pack)) == list(
        range(400)
    )
    assert most_in_use(packs, list(ResumableSampler(packs, shuffle_window=2)), stores[0]) == 2
    with pytest.raises(DataError, match="within_shards"):
        PackedDataset(samples(0, 4), max_seq_len=24, within_shards=True)


def test_a_store_inside_an_unknown_class_warns(stores):
    class Hidden:
        dataset = stores[0]

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.dataset[index]

    with pytest.warns(UserWarning, match="your own class"):
        assert sorted(ResumableSampler(Hidden(), shuffle_window=2)) == [0, 1]


@pytest.mark.parametrize("options", [{"shuffle_window": 0}, {"shuffle_window": 2, "shuffle": False}])
def test_a_bad_window_is_refused(options):
    with pytest.raises(DataError, match="shuffle_window"):
        ResumableSampler(samples(0, 4), **options)
