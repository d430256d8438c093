"""How the templates of vision models write images. LLaVA's processor stands in for each model's own."""

import pytest
import transformers as hf
from PIL import Image

from mmdata import HuggingFaceTransform, OpenAIToMessages
from tests.byte_tokenizer import tokenizer_for
from tests.transforms.tokens.chats import STOCK_TEMPLATES, trained_runs


def each_turn(text):
    return "{% for m in messages %}" + text + "{% endfor %}"


# TRL has none for these three models, so each here writes the same text as the model's own.
TEMPLATES = STOCK_TEMPLATES | {
    "internvl": each_turn(
        "<|im_start|>{{ m.role + '\n' }}{% for p in m.content %}"
        "{{ '<IMG_CONTEXT>\n' if p.type == 'image' else p.text }}{% endfor %}{{ '<|im_end|>\n' }}"
    ),
    "llava_onevision": each_turn(
        "<|im_start|>{{ m.role + ' ' }}{% for p in m.content if p.type == 'image' %}<image>{% endfor %}"
        "{% for p in m.content if p.type == 'text' %}{{ '\n' + p.text }}{% endfor %}<|im_end|>"
    ),
    "mistral3": "{{ bos_token }}[SYSTEM_PROMPT]Be brief.[/SYSTEM_PROMPT]"
    + each_turn(
        "{% if m.role == 'user' %}[INST]{% for p in m.content %}"
        "{{ '[IMG]' if p.type == 'image' else p.text }}{% endfor %}[/INST]"
        "{% else %}{{ m.content[0].text + eos_token }}{% endif %}"
    ),
}
IMAGE = {"type": "image", "image": Image.new("RGB", (16, 16), "red")}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.filterwarnings("ignore:the model's chat template (has no place|leaves out the reasoning)")
@pytest.mark.parametrize(
    ("name", "image_token", "reasoning", "ending"),
    [
        ("qwen3_5_think", "<|image_pad|>", "<think>\nHm.\n</think>\n\n", "<|im_end|>"),
        ("qwen3_5_nothink", "<|image_pad|>", "<think>\nHm.\n</think>\n\n", "<|im_end|>"),
        ("gemma4", "<|image|>", "", "<turn|>"),
        ("gemma4_v2", "<|image|>", "", "<turn|>"),
        ("gemma4_v5", "<|image|>", "<|channel>thought\nHm.\n<channel|>", "<turn|>"),
        ("gemma4_v10", "<|image|>", "<|channel>thought\nHm.\n<channel|>", "<turn|>"),
        ("internvl", "<IMG_CONTEXT>", "", "<|im_end|>"),
        ("llava_onevision", "<image>", "", "<|im_end|>"),
        ("mistral3", "[IMG]", "", "</s>"),
        ("mistral_medium_3_5", "[IMG]", "[THINK]Hm.[/THINK]", "</s>"),
    ],
)
def test_tokens_are_the_processors_own_and_only_answers_are_trained(name, image_token, reasoning, ending):
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16}),
        tokenizer_for(TEMPLATES[name], image_token),
        patch_size=8,
        chat_template=TEMPLATES[name],
        image_token=image_token,
    )
    turns = [
        {"role": "user", "content": [text("Q one"), IMAGE]},
        {"role": "assistant", "content": [text("Red.")]},
        {"role": "user", "content": [IMAGE, text("Q two"), IMAGE]},
        {"role": "assistant", "content": [text("Both.")], "reasoning_content": "Hm."},
    ]
    transform = HuggingFaceTransform(processor)
    sample = transform(OpenAIToMessages()({"messages": turns}))
    assert [sample["tokens"]] == processor.apply_chat_template(turns, tokenize=True)
    assert sample["tokens"].count(processor.image_token_id) == 12
    assert trained_runs(transform, sample) == [f"Red.{ending}", f"{reasoning}Both.{ending}"]
