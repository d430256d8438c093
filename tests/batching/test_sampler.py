import itertools
import json
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader

from mmdata import DataError, PackedDataset, ResumableSampler, instruct_dataset, prepare
from mmdata.datasets.sizes import SIZE_NAMES
from tests.datasets.order_support import Numbers, numbers_and_epochs
from tests.samples import bytes_transform

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create")


def order(dataset, epoch=0, **options):
    sampler = ResumableSampler(dataset, **options)
    sampler.set_epoch(epoch)
    return list(sampler)


def state_after(n, dataset, epoch=0, **options):
    sampler = ResumableSampler(dataset, **options)
    sampler.set_epoch(epoch)
    list(itertools.islice(sampler, n))
    return sampler.state_dict()


def in_turns(shares):
    return [index for turn in zip(*shares, strict=True) for index in turn]


class Sized(Numbers):
    def __init__(self, tokens, **others):
        super().__init__(len(tokens))
        self.sizes = {name: torch.as_tensor(others.get(name, tokens)) for name in SIZE_NAMES}


def test_order_is_the_same_in_every_release():
    assert order(range(10), seed=3, epoch=2) == [1, 0, 5, 8, 7, 4, 9, 3, 6, 2]
    assert order(Numbers(10), seed=3, epoch=2, group_by_length=True, group_size=2) == [
        4,
        7,
        9,
        3,
        2,
        6,
        8,
        5,
        1,
        0,
    ]


def test_each_seed_and_epoch_has_a_shuffle_of_its_own():
    orders = {tuple(order(range(30), epoch, seed=seed)) for seed in (0, 1, 2, 2**32) for epoch in range(3)}
    assert len(orders) == 12
    assert {tuple(sorted(one)) for one in orders} == {tuple(range(30))}


def test_unshuffled_order_is_that_of_the_dataset_on_every_pass():
    sampler = ResumableSampler(range(6), shuffle=False, num_replicas=2, rank=1)
    assert list(sampler) == list(sampler) == [1, 3, 5]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_ranks_take_turns_along_one_order(ranks, grouped):
    options = {"epoch": 1, "group_by_length": grouped, "group_size": 4}
    shares = [order(Numbers(36), num_replicas=ranks, rank=rank, **options) for rank in range(ranks)]
    assert in_turns(shares) == order(Numbers(36), **options)


@pytest.mark.parametrize(
    ("n", "drop_last", "total", "warning"),
    [(10, False, 12, "repeats 2 of"), (10, True, 8, "leaves out 2 of"), (1, False, 4, "repeats 3 of")],
)
def test_remainder_is_repeated_or_left_out_with_a_warning(n, drop_last, total, warning):
    shares = []
    for rank in range(4):
        sampler = ResumableSampler(range(n), num_replicas=4, rank=rank, drop_last=drop_last)
        with pytest.warns(UserWarning, match=f"epoch 0 {warning} its samples, so that 4 ranks"):
            shares.append(list(sampler))
        assert (len(sampler), sampler.state_dict()["position"]) == (total // 4, n)
    assert in_turns(shares) == (order(range(n)) * 4)[:total]


@pytest.mark.parametrize("n", [7, 9, 16, 19])
def test_grouping_does_not_always_drop_the_same_sample(n):
    dataset = Sized(tokens=range(n))
    options = {"group_by_length": True, "group_size": 8, "num_replicas": 5, "drop_last": True}
    with pytest.warns(UserWarning, match="leaves out"):
        shares = [order(dataset, epoch, rank=rank, **options) for epoch in range(12) for rank in range(5)]
    assert set(in_turns(shares)) == set(range(n))


def test_rank_comes_from_the_process_group_and_else_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert order(range(6), shuffle=False) == [1, 3, 5]
    assert order(range(6), shuffle=False, num_replicas=1, rank=0) == [0, 1, 2, 3, 4, 5]
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert order(range(6), shuffle=False) == [2, 5]


def test_second_pass_without_set_epoch_warns():
    sampler = ResumableSampler(range(5))
    next(iter(sampler))
    first = list(sampler)
    with pytest.warns(UserWarning, match="epoch 0 is over.*call set_epoch"):
        assert list(sampler) == first == order(range(5))
    sampler.set_epoch(0)
    assert list(sampler) == first


@pytest.mark.parametrize("move", [lambda s: s.set_epoch(1), lambda s: s.load_state_dict(s.state_dict())])
def test_pass_does_not_go_on_after_the_sampler_was_moved(move):
    sampler = ResumableSampler(range(5))
    indices = iter(sampler)
    next(indices)
    move(sampler)
    with pytest.raises(DataError, match="moved during a pass over epoch 0"):
        next(indices)


@pytest.mark.parametrize("size", ["tokens", "images", "mesh_points"])
def test_grouping_cuts_padding_and_still_shuffles(size):
    rng = np.random.default_rng(0)
    sizes = {name: rng.lognormal(5, 1, 4003).astype(int) for name in ("tokens", "images", "mesh_points")}
    dataset = Sized(**sizes)

    def batches(epoch=0, **options):
        indices = order(dataset, epoch, **options)
        assert sorted(indices) == list(range(4003))
        return np.reshape(indices[:4000], (-1, 8))

    def fill(indices):
        return sizes[size][indices].mean() / sizes[size][indices].max(axis=1).mean()

    first, second = (batches(e, group_by_length=size == "tokens" or size, group_size=8) for e in (0, 1))
    assert fill(batches()) < 0.4 < 0.85 < fill(first)
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}
    longest = sizes[size][first].max(axis=1)
    assert 0.4 < np.mean(longest[1:] > longest[:-1]) < 0.6


def test_state_is_a_few_json_values():
    state = state_after(5, Sized(tokens=range(50_000)), epoch=np.int64(2), group_by_length=True)
    assert json.loads(json.dumps(state)) == state
    assert len(json.dumps(state)) < 200
    assert (state["epoch"], state["position"]) == (2, 5)


@pytest.mark.parametrize("drop_last", [False, True])
def test_any_place_resumes_on_any_number_of_ranks(drop_last):
    whole = order(range(11), epoch=4)
    for done, ranks in itertools.product(range(12), (1, 2, 3, 5)):
        state = state_after(done, range(11), epoch=4)
        samplers = [
            ResumableSampler(range(11), num_replicas=ranks, rank=rank, drop_last=drop_last)
            for rank in range(ranks)
        ]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for sampler in samplers:
                sampler.load_state_dict(state)
                assert sampler.state_dict() == state
                sampler.set_epoch(sampler.epoch)
            rest = in_turns(map(list, samplers))
        over = (11 - done) % ranks
        assert rest == (whole[done : 11 - over] if drop_last else whole[done:] + whole[: -over % ranks])
        assert len(caught) == (ranks if over else 0)
        assert [sampler.state_dict() for sampler in samplers] == [{**state, "position": 11}] * ranks


def test_plain_loader_with_workers_resumes_from_the_consumed_count():
    def load(state, n_batches):
        dataset = Numbers(22)
        sampler = ResumableSampler(dataset, num_replicas=2, rank=1)
        sampler.load_state_dict(state)
        loader = DataLoader(dataset, 2, sampler=sampler, num_workers=2, collate_fn=numbers_and_epochs)
        seen = [pair for batch in itertools.islice(loader, n_batches) for pair in batch]
        return seen, sampler.state_dict(consumed=len(seen))

    state, seen = state_after(0, Numbers(22), epoch=3), []
    for n_batches in (1, 3, 2):
        more, state = load(state, n_batches)
        seen += more
    assert seen == [(index, 3) for index in order(Numbers(22), epoch=3)[1::2]]
    assert state["position"] == 22


def test_more_cannot_be_consumed_than_was_handed_out():
    sampler = ResumableSampler(range(5))
    next(iter(sampler))
    with pytest.raises(DataError, match="consumed must be an integer from 0 to 1, not 2"):
        sampler.state_dict(consumed=2)


GROUPING = {"group_by_length": True, "group_size": 4}


@pytest.mark.parametrize(
    ("saved", "dataset", "options", "reason"),
    [
        ({}, Numbers(13), {}, "samples was 12 and is now 13"),
        ({}, Numbers(12, first=1), {}, "another dataset: it has as many samples, but other tokens"),
        ({}, Numbers(12), {"seed": 1}, "seed was 0 and is now 1"),
        ({}, Numbers(12), {"shuffle": False}, "shuffle was True and is now False"),
        ({}, Numbers(12), GROUPING, "group_size was None and is now 4"),
        (GROUPING, Numbers(12), {}, "group_size was 4 and is now None"),
        (GROUPING, Numbers(12), {**GROUPING, "group_size": 2}, "group_size was 4 and is now 2"),
        (GROUPING, Numbers(12), {**GROUPING, "group_by_length": "images"}, "grouped_lengths was"),
        (GROUPING, Sized(tokens=range(12)), GROUPING, "grouped_lengths was"),
    ],
)
def test_state_of_another_order_is_refused_and_changes_nothing(saved, dataset, options, reason):
    sampler = ResumableSampler(dataset, **options)
    sampler.set_epoch(1)
    before = sampler.state_dict()
    with pytest.raises(DataError, match=reason):
        sampler.load_state_dict(state_after(3, Numbers(12), epoch=2, **saved))
    assert (sampler.state_dict(), dataset.epoch) == (before, 1)


@pytest.mark.parametrize("damage", [{"position": 6}, {"position": -1}, {"epoch": 1.5}, {"yielded": 2}])
def test_damaged_state_is_refused(damage):
    with pytest.raises(DataError, match=r"the state's \w+ must be|not a state from"):
        ResumableSampler(range(5)).load_state_dict(state_after(2, range(5)) | damage)


def test_state_of_a_builder_fits_its_store(tmp_path):
    dataset = instruct_dataset(
        bytes_transform, source=[{"input": "Q", "output": "A" * n} for n in range(1, 13)]
    )
    state = state_after(5, dataset, epoch=1, **GROUPING)
    sampler = ResumableSampler(prepare(dataset, tmp_path / "store"), **GROUPING)
    sampler.load_state_dict(state)
    assert list(sampler) == order(dataset, epoch=1, **GROUPING)[5:]


def test_state_of_packs_fits_the_same_plan_only():
    samples = [{"tokens": [n] * 4, "labels": [n] * 4} for n in range(12)]
    packs, other = (PackedDataset(samples, max_seq_len=length) for length in (8, 9))
    assert len(packs) == len(other)
    state = state_after(2, packs)
    sampler = ResumableSampler(PackedDataset(samples, max_seq_len=8))
    sampler.load_state_dict(state)
    assert list(sampler) == order(packs)[2:]
    with pytest.raises(DataError, match="another dataset"):
        ResumableSampler(other).load_state_dict(state)


def test_tokens_that_follow_the_epoch_do_not_spoil_a_state():
    class Growing(Numbers):
        def __getitem__(self, index):
            return {"tokens": [1] * (1 + index * (1 + self.epoch) % 5), "meshes": []}

    dataset = Growing(12)
    state = state_after(5, dataset, epoch=2, **GROUPING)
    sampler = ResumableSampler(dataset, **GROUPING)
    sampler.load_state_dict(state)
    assert list(sampler) == order(Growing(12), epoch=2, **GROUPING)[5:]


def test_dataset_with_unseeded_tokens_resumes_with_a_warning():
    reads = itertools.count()

    class Unseeded(Numbers):
        def __getitem__(self, index):
            return {"tokens": [next(reads)]}

    sampler = ResumableSampler(Unseeded(5))
    with pytest.warns(UserWarning, match="checked only by its length"):
        sampler.load_state_dict(state_after(2, Unseeded(5)))
    assert list(sampler) == order(range(5))[2:]


@pytest.mark.parametrize(("done", "epoch"), [(2, 0), (2, 4), (5, 0), (5, 5)])
def test_setting_an_epoch_that_does_not_follow_a_loaded_state_warns(done, epoch):
    sampler = ResumableSampler(range(5))
    sampler.load_state_dict(state_after(done, range(5), epoch=3))
    with pytest.warns(UserWarning, match=f"gives up the loaded state, which is after {done} of the 5"):
        sampler.set_epoch(epoch)
    assert list(sampler) == order(range(5), epoch)


def test_state_at_the_end_of_an_epoch_leads_to_the_next():
    sampler = ResumableSampler(range(5))
    sampler.load_state_dict(state_after(5, range(5), epoch=3))
    sampler.set_epoch(4)
    assert list(sampler) == order(range(5), epoch=4)


@pytest.mark.parametrize(
    ("dataset", "options", "reason"),
    [
        ([], {}, "0 samples leaves no step"),
        (range(2), {"num_replicas": 3, "drop_last": True}, "2 samples leaves no step"),
        (ChainDataset([]), {}, "a stream has no indices"),
        (range(5), {"seed": -1}, "seed must be"),
        (range(5), {"seed": None}, "seed must be"),
        (range(5), {"rank": 2, "num_replicas": 2}, "rank must be an integer from 0 to 1, not 2"),
        (range(5), {"num_replicas": 0}, "num_replicas must be"),
        (range(5), {"group_size": 0}, "group_size must be"),
        (range(5), {"group_by_length": "token"}, "Did you mean 'tokens'"),
        (range(5), {"group_by_length": 8}, "group_by_length is true, false or a size, not 8"),
        (range(5), {"group_by_length": True, "shuffle": False}, "needs shuffle=True"),
    ],
)
def test_bad_arguments_are_refused(dataset, options, reason):
    with pytest.raises(DataError, match=reason):
        ResumableSampler(dataset, **options)
