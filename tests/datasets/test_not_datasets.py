from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from mmdata import DataError, MixedDataset, PackedDataset, ResumableSampler

SAMPLES = [{"tokens": [1, 2], "labels": [1, 2]}]


@pytest.mark.parametrize(
    "use",
    [ResumableSampler, lambda ds: MixedDataset([ds], [1]), lambda ds: PackedDataset(ds, max_seq_len=8)],
    ids=["sampler", "mix", "packs"],
)
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("store", r"open a store with PreparedDataset\(path\)"),
        (Path("store"), r"open a store with PreparedDataset\(path\)"),
        (10, "not a int"),
        (SAMPLES[0], "not a dict"),
        (iter(SAMPLES), "not a list_iterator"),
        (DataLoader(SAMPLES), "not a DataLoader"),
    ],
)
def test_what_is_no_dataset_is_refused(use, given, message):
    with pytest.raises(DataError, match=message):
        use(given)


def test_packing_refuses_what_is_no_sample_and_no_headroom():
    with pytest.raises(DataError, match="a sample must be a dict, not a int"):
        PackedDataset([1], max_seq_len=8)
    with pytest.raises(DataError, match="headroom must be"):
        PackedDataset(SAMPLES, max_seq_len=8, headroom=None)


def test_weights_may_be_a_tensor_but_not_one_number():
    assert MixedDataset([SAMPLES, SAMPLES], torch.tensor([1.0, 3.0])).counts == [1, 3]
    with pytest.raises(DataError, match="a number for each dataset"):
        MixedDataset([SAMPLES], 1)
