"""What is decoded and scored of the tokens that a model generates."""

from types import SimpleNamespace

import pytest
import torch

import mmdata
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.evaluation.evaluator import Arguments
from mmdata.evaluation.held_out_sets import HeldOutSets
from tests.byte_tokenizer import tokenizer_for
from tests.runs.support import make_config, save_smallest_model, section, write_run
from tests.samples import COLUMN_MAP
from tests.transforms.tokens.chats import STOCK_TEMPLATES

BOX = ["<|box_start|>", "<|box_end|>"]


class Reciter(torch.nn.Linear):
    """A model that generates one text, whatever it is asked."""

    def __init__(self, tokenizer, text, eos_token_id=None):
        super().__init__(1, 1)
        self.tokens = tokenizer.encode(text, add_special_tokens=False)
        self.language_model = SimpleNamespace(generation_config=SimpleNamespace(eos_token_id=eos_token_id))

    def generate(self, batch, **_):
        return torch.tensor([self.tokens] * len(batch["input_ids"]))

    def forward(self, **_):
        return {"loss": 1.0}


def transform_for(name):
    return mmdata.HuggingFaceTransform(tokenizer_for(STOCK_TEMPLATES[name], *BOX), keep_tokens=BOX)


def evaluator(transform, answer, max_new_tokens=99):
    rows = [{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", **answer}]}]
    dataset = mmdata.SFTDataset(
        source=rows, message_transform=mmdata.OpenAIToMessages(), model_transform=transform
    )
    return HeldOutSets(dataset, None, Arguments(1, 0, False), MeshInputs(), max_new_tokens)


def test_kept_tokens_are_in_the_answer_and_do_not_end_it():
    transform, text = transform_for("qwen2_5"), "<|box_start|>(3,4)<|box_end|>."
    model = Reciter(transform.tokenizer, f"<s>{text}<|im_end|>more", [transform.special_tokens[BOX[1]]])
    result = evaluator(transform, {"content": text}).evaluate(model)
    assert (result.predictions[0].generated, result.metrics["exact_match"]) == (text, 1)


THOUGHT = "<think>\nOdd.\n</think>\n\n"


@pytest.mark.parametrize(
    "expected", [{"content": "Six.", "reasoning": "Even."}, {"content": "<think>Even.</think>Six."}]
)
@pytest.mark.filterwarnings("ignore:the model's chat template leaves out the reasoning")
@pytest.mark.parametrize(
    ("name", "generated", "shown", "score"),
    [
        ("qwen3", f"{THOUGHT}Six.<|im_end|>", f"{THOUGHT}Six.", 1),
        ("qwen3", f"{THOUGHT}Five.<|im_end|>", f"{THOUGHT}Five.", 0),
        ("qwen3", "<think>\n\n</think>\n\nSix.<|im_end|>", "Six.", 1),
        ("qwen3", "<think>\nSix.", "<think>\nSix.", 0),
        ("qwen3_5_think", "Odd.\n</think>\n\nSix.<|im_end|>", f"{THOUGHT}Six.", 1),
        ("gemma4", "<|channel>thought\nOdd.\n<channel|>Six.<turn|>", f"{THOUGHT}Six.", 1),
        ("gptoss", "<|channel|>final<|message|>Six.<|return|>", "Six.", 1),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Odd.<|end|><|start|>assistant<|channel|>final<|message|>Six.<|return|>",
            f"{THOUGHT}Six.",
            1,
        ),
    ],
)
def test_reasoning_is_shown_and_only_the_answer_is_scored(name, generated, shown, score, expected):
    transform = transform_for(name)
    result = evaluator(transform, expected).evaluate(Reciter(transform.tokenizer, generated))
    assert result.predictions[0].generated == shown
    assert (result.metrics["exact_match"], result.metrics["vqa_accuracy"]) == (score, score)


def test_reasoning_counts_towards_max_new_tokens():
    with pytest.warns(UserWarning, match="1 of 1 held-out answers are longer than max_new_tokens=20"):
        evaluator(transform_for("qwen3"), {"content": "a", "reasoning": "r" * 20}, 20)


def test_a_run_remembers_its_kept_tokens(tmp_path, rows_file):
    folder = save_smallest_model(tmp_path / "model")
    tokenizer = mmdata.HuggingFaceTransform(folder).tokenizer
    tokenizer.add_tokens(BOX, special_tokens=True)
    tokenizer.save_pretrained(folder)
    dataset = section(rows_file, column_map=COLUMN_MAP | {"image": None})
    write_run(make_config(folder, rows_file, transform={"keep_tokens": BOX}, dataset=dataset))
    transform = mmdata.load_run(tmp_path / "run", device="cpu").transform
    assert transform.encode(BOX[0], add_bos=False, add_eos=False) == [tokenizer.convert_tokens_to_ids(BOX[0])]
