"""Run torchtune 0.6.1 and mmdata on the same files with the same tokenizer: equal samples, and rows a second.

    python benchmarks/torchtune_parity.py [--data ../shared/data/rows] [--rows 2000]

The environment needs torchtune==0.6.1 and, for it to import, `pip install --no-deps torchao==0.17.0`.
The tokenizer is torchtune's Llama 3 one over a vocabulary of single bytes, so that nothing is downloaded.
"""

import argparse
import base64
import json
import sys
import tempfile
import time
import warnings
from itertools import cycle, islice
from pathlib import Path

import datasets
import torchtune.datasets
from PIL import Image
from torchtune.models.llama3 import Llama3Tokenizer

import mmdata

COCO = "coco2014_val_gpt4_qa_30x3.jsonl"
SHAREGPT = {"conversation_column": "conversations", "conversation_style": "sharegpt"}
RESPONSE = {"input": "instruction", "output": "response"}
# A file, a builder, and its arguments.
CASES = [
    ("instruct_tiny.json", "instruct_dataset", {"column_map": RESPONSE}),
    ("instruct_tiny.json", "alpaca_dataset", {"column_map": {"output": "response"}}),
    ("instruct_tiny.json", "text_completion_dataset", {"column": "response"}),
    ("chat_tiny.json", "chat_dataset", SHAREGPT),
    ("chat_tiny.json", "slimorca_dataset", {}),
    ("glaive_toolcall_en_demo.json", "chat_dataset", SHAREGPT),
    ("hh_rlhf_tiny.json", "preference_dataset", {}),
    ("hh_rlhf_tiny.json", "chat_dataset", {"conversation_column": "chosen", "conversation_style": "openai"}),
    ("dpo_en_demo.json", "preference_dataset", {}),
    ("dpo_en_demo.json", "chat_dataset", SHAREGPT),
    (COCO, "alpaca_dataset", {}),
    (COCO, "vqa_dataset", {"column_map": {"input": "instruction", "output": "output", "image": "image"}}),
]
COMPARED = ("tokens", "labels", "chosen_input_ids", "chosen_labels", "rejected_input_ids", "rejected_labels")
REPEATS = 5


class DecodingTokenizer(Llama3Tokenizer):
    """torchtune leaves images undecoded until a model transform reads them, as this one does."""

    def __call__(self, sample, inference=False):
        for message in sample["messages"]:
            for image in message.get_media():
                image.load()
        return super().__call__(sample, inference)


def byte_tokenizer(folder):
    lines = [f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)]
    (folder / "bytes.model").write_text("".join(lines))
    return DecodingTokenizer(str(folder / "bytes.model"))


def read_rows(file):
    text = file.read_text()
    return json.loads(text) if file.suffix == ".json" else [json.loads(line) for line in text.splitlines()]


def write_rows(file, rows):
    text = json.dumps(rows) if file.suffix == ".json" else "\n".join(map(json.dumps, rows))
    file.write_text(text)
    return file


def open_both(builder, tokenizer, file, options, folder):
    theirs = getattr(torchtune.datasets, builder, None) or getattr(torchtune.datasets.multimodal, builder)
    arguments = {"source": "json", "data_files": str(file), "cache_dir": str(folder / "cache"), **options}
    return theirs(tokenizer, **arguments), getattr(mmdata, builder)(tokenizer, **arguments)


def variants(builder):
    """The settings that change tokens or labels, of those that torchtune's builder has."""
    yield {}
    if builder not in ("text_completion_dataset", "vqa_dataset"):
        yield from ({"train_on_input": value} for value in (True, False))
    if builder not in ("text_completion_dataset", "alpaca_dataset"):
        yield {"new_system_prompt": "Be brief."}


def accepted_rows(theirs, ours):
    """The rows that torchtune can build. Exits if ours differs on one of them."""
    accepted = []
    for index in range(len(theirs)):
        try:
            expected = theirs[index]
        except (KeyError, TypeError, ValueError):
            continue
        sample = ours[index]
        for key in expected.keys() & COMPARED:
            if sample[key] != expected[key]:
                sys.exit(f"{key} differ in row {index}:\n{sample[key]}\n{expected[key]}")
        accepted.append(index)
    return accepted


def rows_a_second(both):
    """The best of several passes each, taken in turns so that both meet the same machine."""
    best = [float("inf")] * len(both)
    for _ in range(REPEATS):
        for side, dataset in enumerate(both):
            start = time.process_time()
            for index in range(len(dataset)):
                dataset[index]
            best[side] = min(best[side], time.process_time() - start)
    return [len(dataset) / seconds for dataset, seconds in zip(both, best, strict=True)]


def run_case(file, builder, options, tokenizer, folder, n_rows):
    rows = read_rows(file)
    if builder == "vqa_dataset":
        # The file comes without COCO's pictures, so noise of their size stands in.
        for row in rows:
            Image.effect_noise((640, 480), 20).convert("RGB").save(folder / row["image"])
        options, n_rows = {**options, "image_dir": folder}, max(n_rows // 10, 1)
    accepted, *_ = [
        accepted_rows(*open_both(builder, tokenizer, file, options | variant, folder))
        for variant in variants(builder)
    ]
    cells = [file.name, f"`{builder}`", f"{len(accepted)} of {len(rows)}"]
    if not accepted:
        return [*cells, "", "", "", ""]
    many = list(islice(cycle(rows[index] for index in accepted), n_rows))
    long_file = write_rows(folder / f"{builder}-{file.name}", many)
    theirs, ours = rows_a_second(open_both(builder, tokenizer, long_file, options, folder))
    return [*cells, "equal", f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data/rows")
    parser.add_argument("--rows", type=int, default=2000, help="how many rows each timed pass builds")
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", "the column 'image' is not read")
    print("| file | builder | rows torchtune accepts | tokens, labels | torchtune rows/s | ours | ratio |")
    print("|---|---|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = byte_tokenizer(folder)
        for file, builder, options in CASES:
            cells = run_case(arguments.data / file, builder, options, tokenizer, folder, arguments.rows)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
