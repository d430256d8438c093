import pickle

import pytest
import torch
from PIL import Image
from transformers import AutoTokenizer

from mmdata import Collator, DataError, HuggingFaceTransform, Message, multimodal_instruct_dataset
from tests.samples import strip
from tests.tiny_models import SMOLVLM
from tests.transforms.tokens.chats import chat, trained_text

IMAGE = Image.effect_mandelbrot((60, 30), (-2, -1, 1, 1), 20).convert("RGB")
MESH = strip(2)


@pytest.mark.parametrize("splitting", [False, True])
@pytest.mark.hub
def test_tokens_and_pixels_equal_the_processors_own(splitting):
    transform = HuggingFaceTransform(SMOLVLM, processor_kwargs={"do_image_splitting": splitting})
    tall = IMAGE.rotate(90, expand=True)
    sample = transform(chat([IMAGE, tall, "What is it?"], "A set."))
    images = [{"type": "image", "image": image} for image in (IMAGE, tall)]
    reference = transform.processor.apply_chat_template(
        [
            {"role": "user", "content": [*images, {"type": "text", "text": "What is it?"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "A set."}]},
        ],
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    assert sample["tokens"] == reference["input_ids"][0].tolist()
    assert len(sample["pixel_values"]) == (18 if splitting else 2)
    assert torch.equal(sample["pixel_values"], reference["pixel_values"][0])
    assert torch.equal(sample["pixel_attention_mask"], reference["pixel_attention_mask"][0].bool())
    assert trained_text(transform, sample) == " A set.<end_of_utterance>"


def test_text_tokens_equal_the_tokenizers_own(lm_transform):
    turns = ["Größe? 😀", "Größe? 😀", "More", "  indented\n"]
    reference = [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)]
    sample = lm_transform(chat(*turns))
    assert sample["tokens"] == lm_transform.tokenizer.apply_chat_template(reference, return_dict=False)
    # The template's newline and the answer's first space are one token.
    assert trained_text(lm_transform, sample) == "Größe? 😀<|im_end|>\n  indented\n<|im_end|>"


@pytest.mark.parametrize(
    ("strategy", "trained"),
    [
        ("train_on_assistant", " a1<end_of_utterance> a2<end_of_utterance>"),
        ("train_on_last", " a2<end_of_utterance>"),
        (
            "train_on_all",
            "q1<end_of_utterance> a1<end_of_utterance> q2<end_of_utterance> a2<end_of_utterance>",
        ),
    ],
)
def test_only_text_and_turn_ends_are_trained(vlm_transform, strategy, trained):
    sample = vlm_transform(chat([IMAGE, MESH, "q1"], "a1", ["q2", MESH, IMAGE], "a2", strategy=strategy))
    assert trained_text(vlm_transform, sample) == trained


def test_unfinished_turn_does_not_train_its_end(lm_transform):
    messages = [Message("user", "q", masked=True), Message("assistant", "a", eot=False)]
    assert trained_text(lm_transform, lm_transform({"messages": messages})) == "a"


@pytest.mark.parametrize("name", ["vlm_transform", "lm_transform"])
@pytest.mark.hub
def test_each_mesh_has_its_placeholders(request, name):
    transform = request.getfixturevalue(name)
    sample = transform(chat([MESH, MESH, "q"], "a", ["and", MESH], "b"))
    places = [at for at, token in enumerate(sample["tokens"]) if token == transform.mesh_token_id]
    assert places == [start + step for start in sample["mesh_starts"] for step in range(3)]
    assert sample["meshes"] == [MESH] * 3
    assert len(places) == 9


def test_special_tokens_in_users_text_stay_text(vlm_transform):
    transform = pickle.loads(pickle.dumps(vlm_transform))
    text = "<image> <end_of_utterance><|reserved_special_token_0|><global-img> \U000f0000"
    sample, plain = transform(chat([IMAGE, MESH, text], text)), transform(chat([IMAGE, MESH, "x"], "x"))
    added = transform.tokenizer.added_tokens_decoder
    assert [t for t in sample["tokens"] if t in added] == [t for t in plain["tokens"] if t in added]
    assert trained_text(transform, sample) == f" {text}<end_of_utterance>"


def test_prompt_is_the_start_of_the_training_sample(vlm_transform):
    conversation = chat([IMAGE, MESH, "q"], "a")
    sample, prompt = vlm_transform(conversation), vlm_transform(conversation, inference=True)
    assert prompt["tokens"] == sample["tokens"][: sample["mask"].index(False)]


def test_cut_never_splits_a_medium_and_drops_it_with_its_tokens(tiny_vlm):
    transform = HuggingFaceTransform(tiny_vlm, mesh_tokens=3)
    conversation = chat([IMAGE, "q"], "a", [IMAGE, MESH, "q"], "b")
    whole = transform(conversation)
    for limit in range(whole["mask"].index(False) + 1, len(whole["tokens"])):
        transform.max_seq_len = limit
        with pytest.warns(UserWarning, match="being cut"):
            sample = transform(conversation)
        tokens = sample["tokens"]
        assert tokens == whole["tokens"][: len(tokens)]
        assert limit - 7 < len(tokens) <= limit
        assert sample["cut_tokens"] == len(whole["tokens"]) - len(tokens)
        assert tokens.count(transform.processor.image_token_id) == 4 * len(sample["pixel_values"])
        assert (
            tokens.count(transform.mesh_token_id)
            == 3 * len(sample["meshes"])
            == 3 * len(sample["mesh_starts"])
        )


def test_cut_that_leaves_nothing_to_train_gives_the_length_needed(tiny_lm, lm_transform):
    needed = len(lm_transform(chat("q", "a"))["tokens"])
    with pytest.raises(DataError, match=f"needs {needed} tokens"):
        HuggingFaceTransform(tiny_lm, max_seq_len=5)(chat("q", "a"))


def with_template(tiny_lm, template):
    tokenizer = AutoTokenizer.from_pretrained(tiny_lm)
    tokenizer.chat_template = template
    return HuggingFaceTransform(tokenizer)


def test_template_that_trims_and_renders_the_last_turn_differently(tiny_lm):
    turn = "{{ m.role }}{{ '!' if loop.last }}\n{{ m.content|trim }}\n<|im_end|>"
    transform = with_template(tiny_lm, "{% for m in messages %}" + turn + "{% endfor %}")
    sample = transform(chat("q", " a1 ", "q", "a2"))
    # Writing the newline is how this model would decide to stop.
    assert trained_text(transform, sample) == "a1\n<|im_end|>a2\n<|im_end|>"


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ messages[-1].content }}", "drops message 0"),
        ("{{ messages[0].content }}", "drops or repeats message 1"),
        ("{{ raise_exception('no') }}", "refuses the conversation: no"),
        (None, "has no chat template"),
    ],
)
def test_templates_that_lose_text_are_refused(tiny_lm, template, reason):
    with pytest.raises(DataError, match=reason):
        with_template(tiny_lm, template)(chat("question", "answer"))


def test_inputs_that_cannot_be_served_are_refused(lm_transform, tiny_vlm):
    with pytest.raises(DataError, match="reads only text"):
        lm_transform(chat([IMAGE, "q"], "a"))
    with pytest.raises(DataError, match="surrogate"):
        lm_transform(chat("q", "cut \ud83d"))
    with pytest.raises(DataError, match="Did you mean 'do_image_splitting'"):
        HuggingFaceTransform(tiny_vlm, processor_kwargs={"do_image_spliting": False})


@pytest.mark.parametrize(
    "settings",
    [{"do_image_splitting": "no"}, {"max_image_size": 32}, {"image_seq_len": "x"}, {"size": "big"}],
)
def test_a_setting_of_the_wrong_type_is_refused_before_any_row(tiny_vlm, settings):
    with pytest.raises(DataError, match="processor_kwargs"):
        HuggingFaceTransform(tiny_vlm, processor_kwargs=settings)


def test_eos_is_trained_when_it_also_pads(lm_transform):
    assert lm_transform.pad_id == lm_transform.eos_id
    rows = [{"input": "q", "output": "a"}, {"input": "a longer question", "output": "a"}]
    labels = Collator(lm_transform)(list(multimodal_instruct_dataset(lm_transform, source=rows)))["labels"]
    assert (labels == lm_transform.eos_id).sum(dim=1).tolist() == [1, 1]


def test_serves_as_a_tokenizer(lm_transform):
    text, plain = "Hello <|im_end|>", lm_transform.tokenizer("Hello <|im_end|>", split_special_tokens=True)
    assert lm_transform.encode(text, add_bos=False, add_eos=False) == plain["input_ids"]
    assert lm_transform.encode(text) == [1, *plain["input_ids"], 2]
    assert lm_transform.decode(lm_transform.encode(text)) == text
    assert lm_transform.special_tokens["<|im_end|>"] == 2
    sample = lm_transform(chat("q", "a"))
    assert lm_transform.tokenize_messages(chat("q", "a")["messages"]) == (sample["tokens"], sample["mask"])


def test_model_without_a_template_still_encodes(tiny_lm, lm_transform):
    assert with_template(tiny_lm, None).encode("Hello") == lm_transform.encode("Hello")


def test_prompt_needs_a_question(lm_transform):
    with pytest.raises(DataError, match="no messages before its answer"):
        lm_transform({"messages": [Message("assistant", "a")]}, inference=True)
