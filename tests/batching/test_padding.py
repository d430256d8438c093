import pytest
import torch

from mmdata import (
    CROSS_ENTROPY_IGNORE_IDX,
    DataError,
    left_pad_sequence,
    padded_collate,
    padded_collate_dpo,
    padded_collate_sft,
    padded_collate_tiled_images_and_mask,
    truncate,
)
from tests.samples import strip

SAMPLES = [{"tokens": [1, 2, 3], "labels": [4, 5, 6], "id": 0}, {"tokens": [7], "labels": [8], "id": 1}]


def as_lists(batch):
    return {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def test_left_padding():
    rows = [torch.tensor([1, 2]), torch.tensor([3])]
    assert left_pad_sequence(rows, True, 9).tolist() == [[1, 2], [9, 3]]
    assert left_pad_sequence(rows).tolist() == [[1, 0], [2, 3]]


def test_chosen_keys_are_padded_and_others_kept():
    values = {"tokens": 0, "labels": -1}
    left = padded_collate(SAMPLES, pad_direction="left", keys_to_pad=list(values), padding_idx=values)
    assert as_lists(left) == {
        "id": [0, 1],
        "tokens": [[1, 2, 3], [0, 0, 7]],
        "labels": [[4, 5, 6], [-1, -1, 8]],
    }
    assert isinstance(left["id"], torch.Tensor)
    with_meshes = [{**sample, "meshes": [strip(1)]} for sample in SAMPLES]
    right = padded_collate(with_meshes, pad_direction="right", keys_to_pad=["tokens"], padding_idx=9)
    assert as_lists(right) == {
        "id": [0, 1],
        "tokens": [[1, 2, 3], [7, 9, 9]],
        "labels": [[4, 5, 6], [8]],
        "meshes": [[strip(1)]] * 2,
    }


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"pad_direction": "up"}, "'left' or 'right'"),
        ({"keys_to_pad": []}, "one or more"),
        ({"keys_to_pad": ["token"]}, "Did you mean 'tokens'"),
        ({"padding_idx": {"labels": 0}}, "padding_idx has the keys"),
    ],
)
def test_mistakes_in_padding(options, reason):
    with pytest.raises(DataError, match=reason):
        padded_collate(
            SAMPLES, **{"pad_direction": "left", "keys_to_pad": ["tokens"], "padding_idx": 0, **options}
        )


def test_tokens_and_labels_are_padded_to_one_length():
    assert as_lists(padded_collate_sft(SAMPLES, 9)) == {
        "tokens": [[1, 2, 3], [7, 9, 9]],
        "labels": [[4, 5, 6], [8, -100, -100]],
    }
    uneven = padded_collate_sft([{"tokens": [1, 2], "labels": [3]}])
    assert uneven["labels"].tolist() == [[3, CROSS_ENTROPY_IGNORE_IDX]]


@pytest.mark.parametrize("media", [{"meshes": [strip(1)]}, {"pixel_values": torch.ones(1)}])
def test_media_that_a_batch_leaves_out_are_reported(media):
    with pytest.warns(UserWarning, match="use Collator"):
        padded_collate_sft([SAMPLES[0], {**SAMPLES[1], **media}])


def test_all_chosen_come_before_all_rejected():
    keys = ("chosen_input_ids", "chosen_labels", "rejected_input_ids", "rejected_labels")
    pairs = [
        dict(zip(keys, values, strict=True)) for values in (([1], [2], [3, 4], [5, 6]), ([7], [8], [9], [10]))
    ]
    tokens, labels = padded_collate_dpo(pairs)
    assert tokens.tolist() == [[1, 0], [7, 0], [3, 4], [9, 0]]
    assert labels.tolist() == [[2, -100], [8, -100], [5, 6], [10, -100]]


def tiled(tokens, *tile_counts):
    return {
        "tokens": tokens,
        "labels": tokens,
        "encoder_input": {
            "images": [torch.full((n, 1, 1, 1), 5.0) for n in tile_counts],
            "aspect_ratio": [torch.tensor([2, n]) for n in tile_counts],
        },
        "encoder_mask": [torch.ones(len(tokens), n, dtype=torch.bool) for n in tile_counts],
    }


def test_tiles_and_their_masks_line_up():
    samples = [tiled([1, 2], 1, 2), tiled([3], 2)]
    batch = padded_collate_tiled_images_and_mask(samples)
    assert batch["encoder_input"]["images"].flatten(2).tolist() == [[[5, 0], [5, 5]], [[5, 5], [0, 0]]]
    assert batch["encoder_input"]["aspect_ratio"].tolist() == [[[2, 1], [2, 2]], [[2, 2], [1, 1]]]
    assert batch["encoder_mask"].tolist() == [[[1, 0, 1, 1], [1, 0, 1, 1]], [[1, 1, 0, 0], [0, 0, 0, 0]]]
    left = padded_collate_tiled_images_and_mask(samples, 9, pad_direction="left", pad_max_images=3)
    assert (left["tokens"][1].tolist(), "labels" in left) == ([9, 3], False)
    assert left["encoder_mask"][1].tolist() == [[0] * 6, [1, 1, 0, 0, 0, 0]]
    with pytest.raises(DataError, match="pad_max_tiles is 1, but the batch needs 2"):
        padded_collate_tiled_images_and_mask(samples, pad_max_tiles=1)


def test_truncate():
    tokens = [1, 2, 3]
    assert [truncate(tokens, 2), truncate(tokens, 2, 0), truncate(tokens, 5, 9), truncate([], 2, 9)] == [
        [1, 2],
        [1, 0],
        [1, 2, 9],
        [],
    ]
    assert tokens == [1, 2, 3]
