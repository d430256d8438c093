import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset
from transformers import LlamaConfig

import mmdata
from mmdata import (
    Collator,
    ConcatDataset,
    DataError,
    DomainMesh,
    PackedDataset,
    padded_collate_packed,
    prepare,
)
from mmdata.datasets.sizes import sample_sizes
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, strip


def sample(n_tokens, first=1, **more):
    tokens = list(range(first, first + n_tokens))
    return {"tokens": tokens, "labels": tokens, **more}


def plan(packs):
    return [packs.sample_indices(index) for index in range(len(packs))]


def listed(tensors):
    return {key: value.tolist() for key, value in tensors.items() if isinstance(value, torch.Tensor)}


class Sized:
    """Knows its sizes, as a store does, and counts its reads."""

    def __init__(self, tokens, images=0, mesh_points=0):
        columns = map(np.array, np.broadcast_arrays(tokens, images, mesh_points))
        self.sizes = dict(zip(("tokens", "images", "mesh_points"), columns, strict=True))
        self.reads = 0

    def __len__(self):
        return len(self.sizes["tokens"])

    def __getitem__(self, index):
        self.reads += 1
        return sample(self.sizes["tokens"][index])


class Growing:
    """Ten samples, each of which gains a token, an image and a mesh point with each epoch."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 10

    def __getitem__(self, index):
        size = 4 + self.epoch
        return sample(size, pixel_values=torch.ones(size, 3, 1, 1), meshes=[strip(size - 2)])


def test_pack_holds_whole_samples_and_never_trains_on_a_first_token():
    samples = [sample(3, 10), sample(7, 30), sample(2, 20, meshes=[strip(1)])]
    packs = PackedDataset(samples, max_seq_len=7, padding_idx=9)
    assert plan(packs) == [[0, 2], [1]]
    assert listed(packs[0]) == {
        "tokens": [10, 11, 12, 20, 21, 9, 9],
        "labels": [-100, 11, 12, -100, 21, -100, -100],
        "input_pos": [0, 1, 2, 0, 1, 2, 3],
        "seq_lens": [3, 2, 2],
    }
    assert (packs[0]["meshes"], packs[0]["packed_samples"]) == ([strip(1)], [samples[0], samples[2]])
    assert packs[-1]["seq_lens"].tolist() == [7]
    assert listed(packs.sizes) == {"tokens": [5, 7], "images": [0, 0], "mesh_points": [3, 0]}
    assert repr(packs) == "PackedDataset(3 samples in 2 packs of 7 tokens, 85.7% full)"


@pytest.mark.parametrize("packs_of_a_group", [3, 500])
@given(
    rows=st.lists(st.tuples(st.integers(1, 20), st.integers(0, 3), st.integers(0, 50)), max_size=60),
    max_images=st.none() | st.integers(3, 6),
    max_points=st.none() | st.integers(50, 120),
)
def test_plan_has_each_sample_once_and_keeps_every_limit(packs_of_a_group, rows, max_images, max_points):
    table = np.array(rows, dtype=int).reshape(-1, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmdata.batching.pack_plan._PACKS_OF_A_GROUP", packs_of_a_group)
        packs = PackedDataset(
            Sized(*table.T), max_seq_len=20, max_images=max_images, max_mesh_points=max_points
        )
    assert sorted(index for pack in plan(packs) for index in pack) == list(range(len(rows)))
    totals = [table[pack].sum(axis=0).tolist() for pack in plan(packs)]
    assert totals == torch.stack(list(packs.sizes.values()), dim=1).tolist()
    for tokens, images, points in totals:
        assert 0 < tokens <= 20
        assert images <= (max_images or images)
        assert points <= (max_points or points)


@pytest.mark.parametrize("caps", [{}, {"max_images": 8}, {"max_images": 4, "max_mesh_points": 50_000}])
def test_long_tailed_mix_fills_98_percent_from_sizes_alone(caps):
    random, n = np.random.default_rng(0), 20_000
    images = random.choice([0, 1, 2, 4], n, p=[0.6, 0.3, 0.07, 0.03])
    points = (random.random(n) < 0.3) * random.integers(1_000, 50_000, n)
    dataset = Sized(np.clip(random.lognormal(5.3, 1, n).astype(int) + 64 * images, 1, 2048), images, points)
    packs = PackedDataset(dataset, max_seq_len=2048, **caps)
    assert dataset.sizes["tokens"].sum() / (len(packs) * 2048) == packs.fill >= 0.98
    assert dataset.reads == 1


def test_tight_cap_mixes_long_and_short_samples():
    # Largest first would give 200 packs of two long samples and 200 of four short ones.
    packs = PackedDataset(Sized([45] * 400 + [2] * 800, 1), max_seq_len=90, max_images=4)
    assert len(packs) <= 350


def test_max_packs_takes_the_first_samples_whatever_their_length():
    samples = [sample(n) for n in (2, 8, 3, 5, 1, 9, 10, 1)]
    assert plan(PackedDataset(samples, max_seq_len=10, max_packs=2)) == [[0, 1], [2, 3, 4]]
    assert plan(PackedDataset(samples, max_seq_len=10, max_packs=99)) == plan(
        PackedDataset(samples, max_seq_len=10)
    )


@pytest.mark.parametrize(
    ("limit", "unit"),
    [("max_seq_len", "tokens"), ("max_images", "images"), ("max_mesh_points", "mesh points")],
)
def test_samples_that_have_grown_are_an_error_unless_headroom_holds_them(limit, unit):
    tight, roomy = (PackedDataset(Growing(), **{"max_seq_len": 99, limit: 20}, headroom=h) for h in (0, 0.2))
    assert (len(tight[0]["packed_samples"]), len(roomy)) == (5, 3)
    tight.set_epoch(1)
    with pytest.raises(DataError, match=rf"\] have grown.*25 {unit}, and {limit} is 20.*headroom"):
        tight[0]
    roomy.set_epoch(1)
    assert [len(each["tokens"]) for pack in roomy for each in pack["packed_samples"]] == [5] * 10


def test_sample_that_reaches_into_the_headroom_is_packed_alone():
    assert plan(PackedDataset([sample(9), sample(1)], max_seq_len=10, headroom=0.2)) == [[0], [1]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_seq_len": 4}, "sample 1 has 5 tokens, and max_seq_len is 4.*2 of 3 do not fit.*largest has 6"),
        ({"max_images": 1}, "sample 2 has 2 images, and max_images is 1"),
        ({"max_mesh_points": 6}, "sample 0 has 7 mesh points, and max_mesh_points is 6"),
        ({"split_across_pack": True}, "never split"),
        ({"max_seq_len": None}, "max_seq_len must be an integer"),
        ({"max_images": 0}, "max_images must be an integer"),
        ({"max_packs": 0}, "max_packs must be an integer"),
        ({"headroom": 1}, "headroom must be"),
    ],
)
def test_what_does_not_fit_or_would_split_is_refused(options, reason):
    with pytest.raises(DataError, match=reason):
        PackedDataset(Sized([1, 5, 6], [0, 0, 2], [7, 0, 0]), **{"max_seq_len": 8, **options})


def test_datasets_that_cannot_be_packed_are_refused():
    packs = PackedDataset([sample(2)], max_seq_len=4)
    stream = mmdata.instruct_dataset(bytes_transform, source=[{"input": "q", "output": "a"}], streaming=True)
    for dataset, reason in [
        (ConcatDataset([packs]), "packed already"),
        (Subset(packs, [0]), "packed already"),
        ([{"chosen_input_ids": [1], "rejected_input_ids": [2]}], "preference pairs"),
        ([{"tokens": [1, 2], "labels": [1]}], "sample 0 needs 'tokens', and as many 'labels'"),
        (stream, "prepare it"),
    ]:
        with pytest.raises(DataError, match=reason):
            PackedDataset(dataset, max_seq_len=4)


def test_packs_of_a_store_pickle_small_and_load_in_a_worker(rows_file, vlm_transform, tmp_path):
    dataset = mmdata.multimodal_instruct_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP)
    direct, stored = (
        PackedDataset(each, max_seq_len=128, max_images=2)
        for each in (dataset, prepare(dataset, tmp_path / "s"))
    )
    assert listed(stored.sizes) == listed(direct.sizes)
    assert stored.sizes["images"].sum() == 4
    pickled = pickle.dumps(stored)
    assert len(pickled) < 4000
    collate = Collator(vlm_transform, mesh_fields=["heat"])
    (batch,) = DataLoader(pickle.loads(pickled), batch_size=9, collate_fn=collate, num_workers=1)
    assert_same(batch, collate(list(direct)))


def test_sizes_count_every_kind_of_sample():
    domain = DomainMesh(strip(1), {"wall": strip(2)})
    samples = [
        sample(1, meshes=[domain, strip(3)]),
        sample(2, pixel_values=torch.ones(5, 3, 2, 2)),
        sample(3, pixel_values=torch.ones(3, 2, 2)),
        sample(4, pixel_values=torch.ones(8, 6), image_grid_thw=torch.ones(2, 3)),
        sample(5, encoder_input={"images": [torch.ones(4, 3, 2, 2)]}),
        {"chosen_input_ids": [1], "rejected_input_ids": [1, 2], "rejected_meshes": [strip(1)]},
    ]
    sizes = sample_sizes(samples)
    assert listed(sizes) == {
        "tokens": [1, 2, 3, 4, 5, 3],
        "images": [0, 5, 1, 2, 1, 0],
        "mesh_points": [12, 0, 0, 0, 0, 3],
    }
    assert {each.dtype for each in sizes.values()} == {torch.int64}


def test_wrappers_use_the_sizes_that_their_datasets_know():
    known = Sized([4, 5, 6])
    assert ConcatDataset([Subset(known, [2, 0]), [sample(1)], known]).sizes["tokens"].tolist() == [
        6,
        4,
        1,
        4,
        5,
        6,
    ]
    assert known.reads == 0
    del known.sizes["images"]
    with pytest.raises(DataError, match="one number a sample"):
        sample_sizes(known)


def test_collator_joins_what_belongs_to_tokens_and_rows():
    mesh = {"meshes": [strip(1)], "mesh_starts": [1]}
    samples = [
        sample(
            3, 10, weights=[0.5, 1, 2], name="a", pixel_values=torch.ones(2, 1, 1, 1), attention_mask=[1] * 3
        ),
        sample(2, 20, name="b", pixel_values=torch.full((1, 1, 1, 1), 2.0), **mesh),
    ]
    (pack,) = PackedDataset(samples, max_seq_len=9)
    collate = Collator(type("Transform", (), {"pad_id": 7, "mesh_tokens": 1}), model=LlamaConfig())
    batch = collate([pack, sample(2, 30, weights=[3, 4], name="c", **mesh)])
    expected = {
        "input_ids": [[10, 11, 12, 20, 21], [30, 31, 7, 7, 7]],
        "labels": [[-100, 11, 12, -100, 21], [-100, 31, -100, -100, -100]],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 0, 0, 0]],
        "weights": [[0.5, 1, 2, 0, 0], [3, 4, 0, 0, 0]],
        "mesh_token_mask": [[0, 0, 0, 0, 1], [0, 1, 0, 0, 0]],
        "mesh_sample_offsets": [0, 1, 2],
    }
    assert {key: batch[key].tolist() for key in expected} == expected
    assert batch["pixel_values"].flatten(1).tolist() == [[1, 1, 2], [0, 0, 0]]
    assert (batch["name"], batch["use_cache"], "attention_mask" in batch) == (["a", "b", "c"], False, False)


def test_collate_functions_refuse_what_would_mix_samples():
    packs = list(PackedDataset([sample(2, position_ids=[5, 6])], max_seq_len=3))
    for collate, reason in [
        (Collator(), "'position_ids' of their own"),
        (Collator(padding_side="left"), "padded on the right"),
        (mmdata.padded_collate_sft, "would see each other"),
    ]:
        with pytest.raises(DataError, match=reason):
            collate(packs)


def test_torchtune_batch_has_a_causal_block_for_each_sample():
    packs = PackedDataset([sample(2, 10), sample(1, 20), sample(4, 30)], max_seq_len=4)
    assert listed(padded_collate_packed(list(packs))) == {
        "tokens": [[10, 11, 20, 0], [30, 31, 32, 33]],
        "labels": [[-100, 11, -100, -100], [-100, 31, 32, 33]],
        "input_pos": [[0, 1, 0, 1], [0, 1, 2, 3]],
        "mask": [
            [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
            [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1]],
        ],
    }
    with_mesh = PackedDataset([sample(1, meshes=[strip(1)])], max_seq_len=2)[0]
    with pytest.warns(UserWarning, match="leaves out the samples' images and meshes"):
        assert padded_collate_packed([with_mesh])["mask"].dtype == torch.bool
    for batch, reason in [
        ([packs[0], with_mesh], r"one length, and have \[2, 4\]"),
        ([sample(1)], "input_pos"),
    ]:
        with pytest.raises(DataError, match=reason):
            padded_collate_packed(batch)
