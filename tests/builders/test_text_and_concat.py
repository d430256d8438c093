import pytest

from mmdata import ConcatDataset, DataError, instruct_dataset, text_completion_dataset
from mmdata.transforms import SampleCells
from tests.builders.support import Tokenizer
from tests.samples import bytes_transform, strip


def test_each_line_of_a_text_file_is_trained_whole(tmp_path):
    (tmp_path / "a.txt").write_text("ab\nc\n")
    dataset = text_completion_dataset(Tokenizer(), "text", data_files=str(tmp_path / "a.txt"))
    assert [sample["tokens"] for sample in dataset] == [[1, 97, 98, 2], [1, 99, 2]]
    assert dataset[0]["labels"] == dataset[0]["tokens"]
    assert text_completion_dataset(Tokenizer(), [{"body": "a"}], "body", False)[0]["tokens"] == [1, 97]


@pytest.mark.parametrize(("tokenizer", "options"), [(Tokenizer(4), {}), (Tokenizer(99), {"max_seq_len": 4})])
def test_long_text_is_cut_with_a_warning_and_a_count(tokenizer, options):
    with pytest.warns(UserWarning, match="cut to fit max_seq_len=4"):
        (sample,) = text_completion_dataset(tokenizer, [{"text": "abcd"}], **options)
    assert (sample["tokens"], sample["cut_tokens"]) == ([1, 97, 98], 3)


def test_text_completion_with_a_models_tokenizer(lm_transform):
    (sample,) = text_completion_dataset(lm_transform, [{"text": "Hello there."}])
    assert (lm_transform.decode(sample["labels"]), sample["labels"][-1]) == (
        "Hello there.",
        lm_transform.eos_id,
    )


@pytest.mark.parametrize(
    ("tokenizer", "column", "reason"),
    [
        (Tokenizer(), "txt", "Did you mean 'text'"),
        (bytes_transform, "text", "no encode"),
        (Tokenizer(1), "text", "nothing to train"),
    ],
)
def test_mistakes_in_text_completion(tokenizer, column, reason):
    with pytest.raises(DataError, match=reason):
        text_completion_dataset(tokenizer, [{"text": "a"}], column)


def answers(texts, **options):
    rows = [{"input": "Q", "output": text, "mesh": strip(500)} for text in texts]
    return instruct_dataset(Tokenizer(), source=rows, **options)


def test_concatenation_numbers_the_samples_through():
    joined = ConcatDataset([answers("ab"), [], answers("c")])
    assert [bytes(sample["tokens"]) for sample in joined] == [b"Qa", b"Qb", b"Qc"]
    assert (len(joined), joined[-1], joined.messages(2)[1].text_content) == (3, joined[2], "c")
    with pytest.raises(DataError, match="ChainDataset"):
        ConcatDataset([answers("a", streaming=True)])


def test_concatenation_passes_the_epoch_on():
    joined = ConcatDataset([answers("a", mesh_transform=SampleCells(2)), []])
    before = joined[0]["meshes"]
    joined.set_epoch(1)
    assert joined[0]["meshes"] != before
