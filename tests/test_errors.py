import pickle
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader

from mmdata import DataError, StoreError, instruct_dataset, prepare, text_completion_dataset
from mmdata.errors import Code, located, suggest
from tests.samples import bytes_transform, write_jsonl


class Failing:
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise self.error


def test_message_starts_with_the_place():
    error = DataError("too big", row=0, column="picture", file="a.png")
    assert str(error) == "row 0, column 'picture', file 'a.png': too big"
    assert isinstance(error, ValueError)
    assert str(StoreError("gone")) == "gone"


def test_outer_code_adds_only_what_is_unknown():
    with pytest.raises(DataError) as caught, located(row=7, file="rows.jsonl"), located(column="c"):
        raise DataError("bad", file="a.png")
    assert str(caught.value) == "row 7, column 'c', file 'a.png': bad"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (DataError("bad"), "bad_row"),
        (DataError("bad", code="missing_file"), "missing_file"),
        (StoreError("bad"), "bad_store"),
    ],
)
def test_the_innermost_code_is_kept(error, code):
    with pytest.raises(type(error)), located(code=Code.BAD_CONFIG), located(code=Code.BAD_ROW):
        raise error
    assert (error.code, type(error.code)) == (code, str)


def test_skipped_rows_keep_their_codes(tmp_path):
    (tmp_path / "cut.ply").write_bytes(b"ply\nformat ascii 1.0\n")
    cells = [
        {},
        {"image": "lost.png"},
        {"mesh": "lost.ply"},
        {"mesh": "cut.ply"},
        {"output": ""},
        {"output": None},
    ]
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input": "q", "output": "a"} | each for each in cells])
    with pytest.warns(UserWarning, match="skipped 5 of 6"):
        dataset = instruct_dataset(bytes_transform, source=rows, on_error="skip")
    codes = ["missing_file", "missing_file", "bad_mesh_file", "empty_cell", "null_cell"]
    assert [error.code for error in dataset.skipped] == codes


def test_a_fault_has_the_same_code_wherever_it_is_found(tmp_path):
    def refusing(row):
        raise DataError("not this one")

    row = {"input": "q", "output": "a"}
    with pytest.raises(DataError) as in_filter:
        instruct_dataset(bytes_transform, source=[row], filter_fn=refusing)
    with pytest.raises(DataError) as in_text:
        text_completion_dataset(SimpleNamespace(encode=None), [{"text": [1]}])[0]
    with pytest.raises(DataError) as in_store:
        prepare([{"tokens": [1], "extra": object()}], tmp_path)
    assert [each.value.code for each in (in_filter, in_text, in_store)] == [
        "bad_row",
        "bad_row",
        "not_storable",
    ]


@pytest.mark.parametrize(
    "error",
    [
        DataError("two\nlines: here", row=3, column="it's", file='C:\\a, "b".png', code="my own: code"),
        DataError("no place"),
        StoreError("cut off", file="shard", code=Code.MISSING_SHARD),
    ],
)
def test_errors_survive_pickling_and_a_loader_worker(error):
    with pytest.raises(type(error)) as caught:
        next(iter(DataLoader(Failing(error), num_workers=1)))
    for copy in (caught.value, pickle.loads(pickle.dumps(error))):
        assert (str(copy), copy.code) == (str(error), error.code)
        assert (copy.reason, copy.row, copy.column, copy.file) == (
            error.reason,
            error.row,
            error.column,
            error.file,
        )


def test_suggestion_names_the_nearest_and_the_rest():
    assert (
        suggest("Pictur", ["answer", "picture"]) == "Did you mean 'picture'? There are: 'answer', 'picture'"
    )
    assert suggest("zzz", ["answer"]) == "There are: 'answer'"
