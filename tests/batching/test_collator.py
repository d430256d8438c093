from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText

from mmdata import Collator, DataError, Mesh, multimodal_instruct_dataset
from tests.samples import COLUMN_MAP, strip

TRANSFORM = SimpleNamespace(pad_id=9, mesh_tokens=2)


def lists(batch):
    return {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def of_meshes(*meshes_by_sample, **options):
    return lists(Collator(**options)([{"tokens": [1], "meshes": meshes} for meshes in meshes_by_sample]))


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_is_never_attended_or_trained(side):
    samples = [
        {
            "tokens": [5, 5, 9],
            "labels": [-100, -100, 9],
            "types": [1, 2, 3],
            "meshes": [strip(1)],
            "mesh_starts": [0],
        },
        {"tokens": [4], "labels": [4], "types": [7], "meshes": [], "mesh_starts": []},
    ]
    batch = lists(Collator(TRANSFORM, padding_side=side)(samples))
    step = 1 if side == "right" else -1
    assert batch["input_ids"] == [[5, 5, 9], [4, 9, 9][::step]]
    assert batch["attention_mask"] == [[1, 1, 1], [1, 0, 0][::step]]
    assert batch["labels"] == [[-100, -100, 9], [4, -100, -100][::step]]
    assert batch["types"] == [[1, 2, 3], [7, 0, 0][::step]]
    assert batch["mesh_token_mask"] == [[True, True, False], [False] * 3]


def test_other_keys_are_passed_on():
    first = {"tokens": [1], "weight": 1, "grid": np.ones((2, 1), np.int32), "id": "a", "rare": 3}
    second = {"tokens": [1], "weight": 0.5, "id": "b"}
    batch = lists(Collator()([first, second]))
    assert [batch[key] for key in ("weight", "id", "rare")] == [[1.0, 0.5], ["a", "b"], [3, None]]
    assert batch["grid"] == [[[1], [1]], [[0], [0]]]


def test_concatenated_keys_are_joined_and_padded():
    collate = Collator(SimpleNamespace(concatenated_keys=["tiles"]))
    first, last = {"tokens": [1], "tiles": torch.tensor([[1], [2]])}, {"tokens": [1], "tiles": [[3, 4]]}
    assert collate([first, {"tokens": [1]}, last])["tiles"].tolist() == [[1, 0], [2, 0], [3, 4]]


def test_preference_samples_are_sent_to_their_own_collator():
    with pytest.raises(DataError, match="padded_collate_dpo"):
        Collator()([{"chosen_input_ids": [1], "rejected_input_ids": [2]}])


def test_meshes_are_concatenated_with_offsets():
    segment = Mesh([[0.0, 1.0], [2.0, 3.0]], [[1, 0]], {"heat": [7, 8]})
    batch = of_meshes([strip(1), segment], [], [strip(1).slice_points([])], mesh_fields=["heat"])
    assert {key: value for key, value in batch.items() if key.startswith("mesh_")} == {
        "mesh_points": [[0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0], [2, 3, 0]],
        "mesh_normals": [[0, 0, -1]] * 3 + [[0, 0, 0]] * 2,
        "mesh_fields": [[0], [1], [2], [7], [8]],
        "mesh_cells": [[0, 1, 2], [4, 3, -1]],
        "mesh_point_parts": [0] * 5,
        "mesh_point_offsets": [0, 3, 5, 5],
        "mesh_cell_offsets": [0, 1, 2, 2],
        "mesh_sample_offsets": [0, 2, 2, 3],
    }


def test_nested_fields_and_colours():
    fields = {"flow": {"u": [[1.0, 2.0]]}, "colors": np.array([[255, 0, 0]], np.uint8)}
    batch = of_meshes([Mesh([[0.0, 0, 0]], point_data=fields)], mesh_fields=["colors", "flow.u"])
    assert batch["mesh_fields"] == [[1, 0, 0, 1, 2]]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"Heat": [1.0]}, "no point field 'heat'. Did you mean 'Heat'"),
        ({"heat": [float("nan")]}, "NaN"),
        ({"heat": [[1.0, 2.0]]}, r"differs in width between meshes: \[1, 2\]"),
    ],
)
def test_bad_fields_are_refused(fields, reason):
    with pytest.raises(DataError, match=reason):
        of_meshes([strip(1), Mesh([[0.0, 0, 0]], point_data=fields)], mesh_fields=["heat"])


@pytest.mark.parametrize("tokens", [[5, 1, 2, 3], [5, 5, 5, 1]])
def test_samples_made_with_another_mesh_tokens_are_refused(tokens):
    with pytest.raises(DataError, match="another mesh_tokens"):
        Collator(TRANSFORM)([{"tokens": tokens, "meshes": [strip(1)], "mesh_starts": [0]}])


def test_stock_model_gives_each_row_of_a_mixed_batch_its_own_logits(tiny_vlm, vlm_transform, rows_file):
    samples = list(multimodal_instruct_dataset(vlm_transform, source=rows_file, column_map=COLUMN_MAP))
    model, collate = AutoModelForImageTextToText.from_pretrained(tiny_vlm), Collator(vlm_transform)
    with torch.no_grad():
        for sample, logits in zip(samples, model(**collate(samples)).logits, strict=True):
            alone = model(**collate([sample])).logits[0]
            torch.testing.assert_close(logits[: len(alone)], alone, atol=1e-4, rtol=1e-4)
