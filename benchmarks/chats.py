"""Preparing chats beside `datasets.map`, and how the time for one conversation grows with its length.

    python benchmarks/chats.py [--chats 5000] [--repeats 3] [--only prepare|growth]

The text is prose and code from Python's manual and the docstrings of NumPy, pandas and torch.

prepare: chats of four turns in a JSON Lines file become token ids on disk, in one process, with the
tokenizer's threads off. Each contender starts from the file, with a new tokenizer and an empty cache, and
the best of its repeats counts. `datasets.map` makes no loss mask. The floor is the tokenizer alone, on texts
that are already rendered, without offsets. All must give the same ids.

growth: one call of HuggingFaceTransform on a conversation, over ten calls on a tenth of it. Linear work
gives 1. The last column is the same ratio for one `apply_chat_template`, which no caller can avoid. The
templates are the real ones that TRL ships, on SmolLM2's vocabulary, and the ids must be the template's own.
"""

import argparse
import copy
import inspect
import json
import os
import random
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from importlib.util import find_spec
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import datasets
from transformers import AutoTokenizer

from mmdata import HuggingFaceTransform, OpenAIToMessages, chat_dataset, prepare

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STYLE = {"conversation_column": "messages", "conversation_style": "openai"}
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
QUERY = {"type": "object", "properties": {"query": {"type": "string", "description": "What to look for"}}}
TOOLS = [{"type": "function", "function": {"name": "search", "description": "Searches", "parameters": QUERY}}]


def read_paragraphs() -> list[str]:
    folders = [Path(find_spec(name).origin).parent for name in ("numpy", "pandas", "torch")]
    texts = list(topics.values())
    for file in sorted(file for folder in folders for file in folder.rglob("*.py")):
        texts += map(inspect.cleandoc, file.read_text(encoding="utf-8").split('"""')[1::2])
    parts = dict.fromkeys(part.strip() for text in texts for part in text.split("\n\n"))
    # This is a special token of SmolLM2. mmdata would keep it as text and the peer would not.
    return [part for part in parts if 30 < len(part) < 1000 and "<filename>" not in part]


class Writer:
    """Makes seeded conversations. No paragraph comes again before all are used, since caches would gain."""

    def __init__(self) -> None:
        paragraphs, self._random = read_paragraphs(), random.Random(0)
        self._random.shuffle(paragraphs)
        self._paragraphs = cycle(paragraphs)

    def text(self, most: int) -> str:
        return "\n\n".join(islice(self._paragraphs, self._random.randint(1, most)))

    def chat(self, n_turns: int) -> dict[str, Any]:
        roles = ["user", "assistant"] * (n_turns // 2)
        return {"messages": [{"role": r, "content": self.text(1 if r == "user" else 4)} for r in roles]}

    def calls(self, n_calls: int) -> dict[str, Any]:
        question, answer = self.chat(2)["messages"]
        steps = []
        for _ in range(n_calls):
            function = {"name": "search", "arguments": {"query": self.text(1)[:60]}}
            call = {"type": "function", "function": function}
            steps.append({"role": "assistant", "content": "", "tool_calls": [call]})
            steps.append({"role": "tool", "content": self.text(1)})
        return {"messages": [question, *steps, answer], "tools": TOOLS}


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def with_mmdata(tokenizer: Any, file: Path, folder: Path) -> tuple[float, list[list[int]]]:
    transform = HuggingFaceTransform(tokenizer)
    with redirect_stderr(StringIO()):
        seconds, store = timed(
            lambda: prepare(chat_dataset(transform, source=file, **STYLE), folder / "store")
        )
    return seconds, [store[index]["tokens"] for index in range(len(store))]


def with_map(tokenizer: Any, file: Path, folder: Path, batched: bool) -> tuple[float, list[list[int]]]:
    def tokenize(rows: Any) -> dict[str, Any]:
        return {"input_ids": tokenizer.apply_chat_template(rows["messages"], return_dict=False)}

    def work() -> Any:
        rows = datasets.Dataset.from_json(str(file), cache_dir=str(folder))
        # A given fingerprint saves hashing the tokenizer.
        return rows.map(tokenize, batched=batched, remove_columns=["messages"], new_fingerprint="tokens")

    seconds, mapped = timed(work)
    return seconds, mapped.to_dict()["input_ids"]


def tokenizer_alone(tokenizer: Any, file: Path, folder: Path) -> tuple[float, list[list[int]]]:
    chats = [json.loads(line)["messages"] for line in file.read_text().splitlines()]
    texts = tokenizer.apply_chat_template(chats, tokenize=False)
    encode = partial(tokenizer.backend_tokenizer.encode_batch_fast, add_special_tokens=False)
    return timed(lambda: [encode([text])[0].ids for text in texts])


def compare_prepare(writer: Writer, n_chats: int, repeats: int) -> None:
    contenders = {
        "`datasets.map`, row by row": partial(with_map, batched=False),
        "`datasets.map`, batched": partial(with_map, batched=True),
        "mmdata's `prepare`, with the loss mask": with_mmdata,
        "the tokenizer alone": tokenizer_alone,
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    tokenizer, expected = AutoTokenizer.from_pretrained(MODEL), None
    with tempfile.TemporaryDirectory() as top:
        file = Path(top, "chats.jsonl")
        file.write_text("".join(json.dumps(writer.chat(4)) + "\n" for _ in range(n_chats)))
        for name, run in [*contenders.items()] * repeats:
            seconds, ids = run(copy.deepcopy(tokenizer), file, Path(tempfile.mkdtemp(dir=top)))
            times[name].append(seconds)
            if ids != (expected := expected or ids):
                raise SystemExit(f"{name} gives other token ids")
    peer = min(min(each) for name, each in times.items() if "datasets.map" in name)
    print(f"| {n_chats:,} chats of {sum(map(len, expected)) / n_chats:.0f} tokens | seconds | speed |")
    print("|---|---:|---:|")
    for name, each in times.items():
        print(f"| {name} | {min(each):.2f} | {peer / min(each):.2f}x |")


def tokenizer_with(name: str) -> Any:
    template = (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(MODEL, chat_template=template, model_max_length=10**9)
    tokenizer.add_tokens(sorted(set(re.findall(r"<\|\w+\|>|<\w+_of_\w+>", template))), special_tokens=True)
    return tokenizer


def rendered(tokenizer: Any, row: dict[str, Any]) -> str:
    return tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)


def growth(work: Callable[[Any], Any], whole: Any, tenths: list[Any], repeats: int) -> tuple[float, float]:
    """Return the seconds for the whole, and their ratio to those for its ten tenths."""
    rounds = [
        (timed(lambda: work(whole))[0], timed(lambda: list(map(work, tenths)))[0]) for _ in range(repeats)
    ]
    long, short = map(min, zip(*rounds, strict=True))
    return long, long / short


def compare_growth(writer: Writer, repeats: int) -> None:
    print("| conversation | template | seconds | over ten tenths | the template alone |")
    print("|---|---|---:|---:|---:|")
    cases = [
        ("200 tool calls", writer.calls(200), 1, ["qwen2_5", "qwen3", "llama3_1", "gptoss"]),
        ("10,000 turns", writer.chat(10_000), 0, ["qwen3", "llama3_1", "gemma3"]),
    ]
    for label, row, n_outer, names in cases:
        turns = row["messages"]
        first, inner, last = (
            turns[:n_outer],
            turns[n_outer : len(turns) - n_outer],
            turns[len(turns) - n_outer :],
        )
        step = len(inner) // 10
        parts = [
            row | {"messages": first + inner[at : at + step] + last} for at in range(0, len(inner), step)
        ]
        whole, *tenths = map(OpenAIToMessages(), [row, *parts])
        for name in names:
            tokenizer = tokenizer_with(name)
            transform, render = HuggingFaceTransform(tokenizer), partial(rendered, tokenizer)
            if transform(whole)["tokens"] != tokenizer.encode(render(row), add_special_tokens=False):
                raise SystemExit(f"the token ids of {label} are not those of {name}")
            seconds, ours = growth(transform, whole, tenths, repeats)
            alone = growth(render, row, parts, repeats)[1]
            print(f"| {label} | {name} | {seconds:.3f} | {ours:.2f}x | {alone:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--chats", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["prepare", "growth"])
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    datasets.disable_progress_bars()
    writer = Writer()
    if options.only != "growth":
        compare_prepare(writer, options.chats, options.repeats)
        print()
    if options.only != "prepare":
        compare_growth(writer, options.repeats)


if __name__ == "__main__":
    main()
