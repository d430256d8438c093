"""The shared options: each builder lists those that it takes, and passes on all other keywords."""

import inspect
import pickle
import re

import pytest

import mmdata
from mmdata import DataError
from mmdata.config.components import check_arguments
from mmdata.options import passes_options_to, pop_options
from tests.release import surface

BUILDERS = [name for name in mmdata.__all__ if name.endswith("_dataset")]
DATASETS = ["SFTDataset", "PreferenceDataset", "TextCompletionDataset"]


def parameters(name):
    return inspect.signature(getattr(mmdata, name)).parameters


@pytest.mark.parametrize("name", BUILDERS + DATASETS)
def test_signature_lists_exactly_the_options_that_are_taken(name):
    taken = {
        option for option in surface.OPTION_VALUES if surface.takes_option(getattr(mmdata, name), option)
    }
    assert parameters(name).keys() & surface.OPTION_VALUES.keys() == taken
    assert [each.name for each in parameters(name).values() if each.annotation is each.empty] == []


@pytest.mark.parametrize(
    ("name", "option", "default"),
    [
        ("samsum_dataset", "on_error", "raise"),
        ("preference_dataset", "split", "train"),
        ("multimodal_chat_dataset", "image_tag", None),
        ("llava_instruct_dataset", "image_tag", "<image>"),
        ("wikitext_dataset", "column", "page"),
    ],
)
def test_signature_shows_the_default_that_applies(name, option, default):
    assert parameters(name)[option].default == default


@pytest.mark.parametrize("name", ["multimodal_instruct_dataset", "multimodal_chat_dataset"])
def test_each_option_is_documented(name):
    docstrings = mmdata.multimodal_instruct_dataset.__doc__ + "\n" + getattr(mmdata, name).__doc__
    assert parameters(name).keys() <= set(re.findall(r"^    \**(\w+): ", docstrings, re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("vqa_dataset", "image_dri"),
        ("vqa_dataset", "image_tag"),
        ("multimodal_chat_dataset", "mesh_files"),
        ("science_qa_dataset", "mesh_dir"),
        ("pointllm_dataset", "image_dir"),
        ("wikitext_dataset", "column_map"),
    ],
)
def test_builder_refuses_an_option_that_it_does_not_take(name, option):
    with pytest.raises(DataError, match=option):
        getattr(mmdata, name)(surface.Tokenizer(), source=[{"input": "Q"}], **{option: "a"})


def test_options_are_taken_by_position():
    to_messages = mmdata.InputOutputToMessages(None, {"input": "q"}, "Be brief.", None, "train_on_all")
    messages = to_messages({"q": "Q", "output": "A"})["messages"]
    assert [(each.text_content, each.masked) for each in messages] == [
        ("Be brief.", True),
        ("Q", False),
        ("A", False),
    ]
    rows = [{"page": "abc"}, {"page": "def"}]
    dataset = mmdata.wikitext_dataset(surface.Tokenizer(), rows, "", 9, False, lambda row: "d" in row["page"])
    assert [sample["tokens"] for sample in dataset] == [list(b"def")]


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [((), {"image_tag": "<a>"}), ((None,), {"train_on_input": True}), ((None,) * 6, {})],
)
def test_message_transform_refuses_a_call_that_does_not_fit(arguments, keywords):
    with pytest.raises(TypeError, match="InputOutputToMessages"):
        mmdata.InputOutputToMessages(*arguments, **keywords)


@pytest.mark.parametrize("name", BUILDERS)
def test_builder_can_be_pickled(name):
    assert pickle.loads(pickle.dumps(getattr(mmdata, name))) is getattr(mmdata, name)


def test_one_declaration_reaches_the_signature_the_call_and_the_config_check():
    def reader(path, *, quoting: int = 0, skip: int = 1): ...

    @passes_options_to(reader)
    def builder(*, source, **options):
        return pop_options(options, reader)

    assert str(inspect.signature(builder)) == "(*, source, quoting: int = 0, skip: int = 1)"
    assert builder(source="a", quoting=3) == {"quoting": 3, "skip": 1}
    with pytest.raises(DataError, match=r"dataset\.quoting"):
        check_arguments(builder, {"quoting": "3"}, "dataset")
