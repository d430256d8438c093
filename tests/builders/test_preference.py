import json

import pytest
import torch

from mmdata import (
    ChosenRejectedToMessages,
    DataError,
    PreferenceCollator,
    padded_collate_dpo,
    preference_dataset,
)
from mmdata.transforms import SampleCells
from tests.builders.support import Tokenizer, openai, sharegpt, shown, trained
from tests.samples import bytes_transform, strip

PAIR = {"chosen": "A", "rejected": "B"}
GOOD, BAD = ({"role": "assistant", "content": text} for text in "AB")
LAYOUTS = [
    {"chosen": openai("<image>Q<mesh>", "A"), "rejected": openai("<image>Q<mesh>", "B")},
    {
        "prompt": "ignored",
        "chosen": sharegpt("Q<mesh>", "A"),
        "rejected": json.dumps(sharegpt("Q<mesh>", "B")),
    },
    {"prompt": "<image>Q<point>", **PAIR},
    {"question": "Q<mesh>", **PAIR},
    {"prompt": openai([{"type": "image"}, "Q", {"type": "mesh"}]), "chosen": [GOOD], "rejected": [BAD]},
    {"conversations": sharegpt("<image>Q<mesh>"), "chosen": GOOD, "rejected": BAD},
]


@pytest.mark.parametrize("row", LAYOUTS)
def test_every_layout_gives_the_same_pair(row, media):
    pair = ChosenRejectedToMessages()({**row, "images": ["red.png"], "mesh": "short.ply"})
    assert (shown(pair["chosen"]), shown(pair["rejected"])) == (["[red]Q[2]", "A"], ["[red]Q[2]", "B"])


def test_sample_has_torchtunes_keys_and_the_meshes():
    (sample,) = preference_dataset(Tokenizer(), source=[{"prompt": "Q", "chosen": "A", "rejected": "[1]"}])
    assert sample == {
        "chosen_input_ids": [81, 65],
        "chosen_labels": [-100, 65],
        "chosen_meshes": [],
        "rejected_input_ids": [81, 91, 49, 93],
        "rejected_labels": [-100, 91, 49, 93],
        "rejected_meshes": [],
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "xA"), ({"masking_strategy": "train_on_last"}, "A"), ({"train_on_input": True}, "QxRA")],
)
def test_what_is_trained(options, expected):
    (sample,) = preference_dataset(Tokenizer(), source=[{"prompt": openai("Q", "x", "R"), **PAIR}], **options)
    assert trained(sample["chosen_labels"]) == expected
    assert trained(sample["rejected_labels"]) == expected.replace("A", "B")


def test_both_sides_get_the_same_draw_and_the_tools():
    def counting_tools(sample):
        return {**bytes_transform(sample), "n_tools": len(sample["tools"])}

    row = {"prompt": "Q", **PAIR, "mesh": strip(500), "tools": [{"name": "f"}]}
    (sample,) = preference_dataset(counting_tools, source=[row], mesh_transform=SampleCells(3))
    assert sample["chosen_meshes"] == sample["rejected_meshes"]
    assert (sample["chosen_meshes"][0].n_cells, sample["chosen_n_tools"], sample["rejected_n_tools"]) == (
        3,
        1,
        1,
    )


def test_batch_keeps_the_pixels_and_meshes_of_both_sides(vlm_transform, media):
    rows = [{"prompt": "Q", **PAIR, "image": "red.png", "mesh": "short.ply"}, {"prompt": "R", **PAIR}]
    pairs = list(preference_dataset(vlm_transform, source=rows))
    batch = PreferenceCollator(vlm_transform)(pairs)
    answers = [vlm_transform.decode(labels[labels != -100]).strip() for labels in batch["labels"]]
    assert answers == ["A", "A", "B", "B"]
    assert batch["pixel_values"].flatten(1).any(dim=1).tolist() == [True, False, True, False]
    assert batch["mesh_token_mask"].sum(dim=1).tolist() == [3, 0, 3, 0]
    with pytest.warns(UserWarning, match="use PreferenceCollator"):
        tokens, labels = padded_collate_dpo(pairs, vlm_transform.pad_id)
    assert torch.equal(tokens, batch["input_ids"])
    assert torch.equal(labels, batch["labels"])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (PAIR, "column 'chosen'.* has no prompt"),
        ({"prompt": "Q", "chosen": "A", "rejected": None}, "column 'rejected'.*null"),
        ({"chosen": openai("Q", "A"), "rejected": openai("Q")}, "rejected conversation has no answer"),
        ({"prompt": "<mesh><mesh>", **PAIR, "mesh": strip(1)}, "tags is 2"),
    ],
)
def test_bad_pair_names_its_row(row, reason):
    with pytest.raises(DataError, match=f"row 0.*{reason}"):
        preference_dataset(Tokenizer(), source=[row])[0]
