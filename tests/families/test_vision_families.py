import pickle
import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from mmdata import Collator, DataError, HuggingFaceTransform, prepare
from mmdata.families.packs import check_packs
from tests.byte_tokenizer import tokenizer_for
from tests.doc_blocks import ROOT
from tests.families.vision_families import FAMILIES, build, processor_and_config
from tests.samples import strip
from tests.transforms.tokens.chats import chat, trained_runs

WIDE, TALL, SQUARE = (
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    for size in [(16, 40), (33, 16), (30, 30)]
)
MESH = strip(2)
WITHOUT_MESHES = [
    ["No media", "да"],
    [[WIDE, "One"], "мир"],
    [[TALL, SQUARE, "Two"], "один", [WIDE, "And a third"], "два"],
]
ROWS = [*WITHOUT_MESHES, [[MESH, "A mesh"], "щи"], [[SQUARE, MESH, "Both"], "да", [TALL, MESH, "More"], "да"]]
ENDINGS = {"idefics3": "<end_of_utterance>", "smolvlm": "<end_of_utterance>", "llava": ""}
ENDINGS |= {"llava_next": "</s>", "gemma3": "<end_of_turn>", "gemma4": "<turn|>", "mistral3": "</s>"}

pytestmark = pytest.mark.filterwarnings(
    "ignore:the model's chat template writes no end", "ignore:samples are"
)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def parts(family):
    return build(family)


@pytest.fixture
def transform(parts):
    return pickle.loads(pickle.dumps(HuggingFaceTransform(parts[0], mesh_tokens=3)))


def processors_own(processor, rows, **options):
    def turn(index, items):
        items = items if isinstance(items, list) else [items]
        parts = [
            {"type": "text", "text": i} if isinstance(i, str) else {"type": "image", "image": i}
            for i in items
        ]
        return {"role": ["user", "assistant"][index % 2], "content": parts}

    chats = [[turn(index, items) for index, items in enumerate(row)] for row in rows]
    settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return processor.apply_chat_template(
        chats, processor_kwargs={"padding": True, "padding_side": "right"}, **settings, **options
    )


def assert_same_inputs(batch, expected):
    assert batch.keys() == expected.keys()
    for key, value in expected.items():
        torch.testing.assert_close(
            batch[key], value, rtol=0, atol=0, check_dtype=key != "pixel_attention_mask"
        )


def test_every_input_equals_the_processors_own(transform):
    for rows in (*([row] for row in WITHOUT_MESHES), WITHOUT_MESHES[1:]):
        batch = Collator(transform)([transform(chat(*row)) for row in rows])
        assert_same_inputs(batch, processors_own(transform.processor, rows))
        if transform.bos_id is not None:
            assert (batch["input_ids"] == transform.bos_id).sum(dim=1).tolist() == [1] * len(rows)


def test_prompt_equals_the_processors_own(transform):
    row = WITHOUT_MESHES[2]
    batch = Collator(transform)([transform(chat(*row), inference=True)])
    assert_same_inputs(batch, processors_own(transform.processor, [row[:-1]], add_generation_prompt=True))


def test_only_answers_are_trained_whatever_users_spell(family, transform):
    spelled = "".join(transform.special_tokens)
    sample = transform(chat([WIDE, MESH, spelled], "один", [TALL, "q"], spelled))
    ending = ENDINGS.get(family, "<|im_end|>")
    assert [run.lstrip() for run in trained_runs(transform, sample)] == [f"один{ending}", spelled + ending]


@torch.no_grad()
def assert_rows_have_their_own_logits(model, transform, samples):
    alone = [model(**Collator(transform)([sample])).logits[0] for sample in samples]
    for side in ("right", "left"):
        batch = Collator(transform, padding_side=side)(samples)
        for logits, is_real, expected in zip(
            model(**batch).logits, batch["attention_mask"], alone, strict=True
        ):
            torch.testing.assert_close(logits[is_real.bool()], expected, atol=1e-3, rtol=1e-3)


def test_each_row_of_a_mixed_batch_has_its_own_logits_also_from_a_store(parts, transform, tmp_path):
    samples = [transform(chat(*row)) for row in ROWS]
    assert_rows_have_their_own_logits(parts[1], transform, samples)
    assert_rows_have_their_own_logits(parts[1], transform, list(prepare(samples, tmp_path / "store")))


@torch.no_grad()
def test_the_tiny_model_sees_its_images(parts, transform):
    batches = [Collator(transform)([transform(chat([i, "q"], "a"))]) for i in (SQUARE, SQUARE.rotate(90))]
    first, second = (parts[1](**batch).logits[0, -1] for batch in batches)
    assert (first - second).abs().max() > 0.01


def test_cut_keeps_whole_images_with_their_inputs(family, parts, transform):
    first = [WIDE] * (2 if family == "llava_onevision" else 1)  # The next test leaves it a lone image.
    row = [[*first, "q"], "a", [TALL, SQUARE, MESH, "q"], "b"]
    whole, cut = transform(chat(*row)), {}
    for transform.max_seq_len in range(whole["mask"].index(False) + 1, len(whole["tokens"]), 2):
        sample = transform(chat(*row))
        assert sample["tokens"] == whole["tokens"][: len(sample["tokens"])]
        text = transform.tokenizer.decode(sample["tokens"])
        assert text.count("<|vision_start|>") == text.count("<|vision_end|>")
        assert text.count("<start_of_image>") == text.count("<end_of_image>")
        n_placeholders = sample["tokens"].count(parts[1].config.image_token_id)
        cut[n_placeholders, len(sample["pixel_values"]), len(sample["meshes"])] = sample
    # The first turn, two more images, and then the mesh.
    assert len(cut) == 4
    assert_rows_have_their_own_logits(parts[1], transform, [*cut.values(), transform(chat("q", "a"))])


def test_an_image_that_a_cut_leaves_alone_gets_the_tiles_of_a_lone_image():
    processor = processor_and_config("llava_onevision")[0]
    first_turns = [[WIDE, "q"], "a" * 80]
    alone = HuggingFaceTransform(processor)(chat(*first_turns))
    transform = HuggingFaceTransform(processor, max_seq_len=100)
    sample = transform(chat(*first_turns, [TALL, "q"], "b"))
    assert sample["tokens"] == alone["tokens"][:100]
    assert torch.equal(sample["pixel_values"], alone["pixel_values"])


def test_image_that_the_processor_refuses_is_a_data_error():
    transform = HuggingFaceTransform(processor_and_config("qwen2_vl")[0])
    with pytest.raises(DataError, match=r"processor refuses an image.*aspect ratio"):
        transform(chat([Image.new("RGB", (1000, 2)), "q"], "a"))


def test_a_processor_with_no_image_token_is_refused_by_name():
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer_for("x"))
    with pytest.raises(DataError, match="has a CLIPProcessor, which is not supported"):
        HuggingFaceTransform(processor)


def unseen(change):
    """A LLaVA processor of a new class, whose output is changed."""
    known = processor_and_config("llava")[0]

    class UnseenProcessor(transformers.LlavaProcessor):
        def __call__(self, images=None, text=None, **options):
            output = super().__call__(images=images, text=text, **options)
            output.update(change(output))
            return output

    settings = {"patch_size": 4, "chat_template": known.chat_template}
    return UnseenProcessor(known.image_processor, known.tokenizer, **settings)


def test_an_unseen_processor_is_accepted_with_its_own_inputs():
    transform = HuggingFaceTransform(unseen(lambda own: {"corners": own["pixel_values"][:, :, 0, 0]}))
    batch = Collator(transform)([transform(chat(*row)) for row in WITHOUT_MESHES[1:]])
    assert batch["corners"].shape == (4, 3)
    assert_same_inputs(batch, processors_own(transform.processor, WITHOUT_MESHES[1:]))


@pytest.mark.parametrize(
    ("key", "make"),
    [
        ("pixel_values", lambda own: own["pixel_values"] - own["pixel_values"].mean()),
        ("image_numbers", lambda own: torch.arange(len(own["pixel_values"]))),
        ("input_ids", lambda own: own["input_ids"].flip(1)),
        ("prefix_mask", lambda own: own["attention_mask"]),
        ("names", lambda own: ["image"]),
    ],
)
def test_an_unseen_processor_that_batches_otherwise_is_refused_with_what_differs(key, make):
    with pytest.raises(DataError, match=f"UnseenProcessor is not supported.*'{key}'") as refusal:
        HuggingFaceTransform(unseen(lambda own: {key: make(own)}))
    assert refusal.value.code == "bad_model"


# How docs/models.md says to cap the resolution.
CAPS = [
    *((name, {"do_image_splitting": False}) for name in ("idefics3", "smolvlm")),
    *((name, {"size": {"longest_edge": 16}}) for name in ("idefics3", "smolvlm", "mistral3")),
    *((name, {"max_pixels": 256}) for name in FAMILIES if name.startswith("qwen")),
    ("gemma4", {"max_soft_tokens": 70}),
    ("internvl", {"crop_to_patches": False}),
    ("internvl", {"max_patches": 1}),
]


def takes_packs(name):
    try:
        check_packs(processor_and_config(name)[1], 1, "sdpa")
    except DataError:
        return "no"
    return "yes"


def test_the_manuals_table_lists_what_is_tested():
    page = (ROOT / "docs" / "models.md").read_text()
    rows = re.findall(r"^\| [^|]+ \| `(\w+)` \| (\w+) \| (.+) \|$", page, re.MULTILINE)
    listed = {name: (packs, re.findall(r"`\{(\w+):", caps)) for name, packs, caps in rows}
    assert listed == {
        name: (takes_packs(name), [key for each, cap in CAPS if each == name for key in cap])
        for name in FAMILIES
    }


@pytest.mark.parametrize(("name", "cap"), CAPS)
def test_processor_kwargs_cap_the_resolution(name, cap, tmp_path):
    processor_and_config(name)[0].save_pretrained(tmp_path)
    usual = {"max_soft_tokens": 280} if name == "gemma4" else {}
    whole, capped = (
        HuggingFaceTransform(tmp_path, processor_kwargs=settings)(chat([WIDE, "q"], "a"))
        for settings in (usual, cap)
    )
    assert len(capped["tokens"]) < len(whole["tokens"])
