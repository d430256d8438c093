import pickle

import pytest
from torch.utils.data import DataLoader

from mmdata import DataError, StoreError
from mmdata.errors import located, suggest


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
    "error",
    [
        DataError("two\nlines: here", row=3, column="it's", file='C:\\a, "b".png'),
        DataError("no place"),
        StoreError("cut off", file="shard"),
    ],
)
def test_errors_survive_pickling_and_a_loader_worker(error):
    with pytest.raises(type(error)) as caught:
        next(iter(DataLoader(Failing(error), num_workers=1)))
    for copy in (caught.value, pickle.loads(pickle.dumps(error))):
        assert str(copy) == str(error)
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
