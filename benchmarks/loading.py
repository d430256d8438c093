"""Samples a second from a store, beside TRL's vision collator, PhysicsNeMo, Arrow files and litdata.

    python benchmarks/loading.py [--only images|meshes] [--seconds 3] [--cpu-time]

The images need trl, and the meshes nvidia-physicsnemo. litdata takes part if it is installed. Everything runs
in one process on one thread, over files in the page cache. The contenders of a table take turns, and each
one's outputs are checked first. Qwen3-VL's processor is built from its published image settings, with a
tokenizer that is learned from the rows. The last row of an image table is a floor, and reads nothing: it
allocates and fills tensors of a batch's sizes.
"""

import argparse
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
from PIL import Image
from random_qwen import build_processor

import mmdata

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TRL = "TRL's collator"
TIMES = "\N{MULTIPLICATION SIGN}"
BATCH_SIZE = 4
ROUNDS = 5
QUESTION = "What does picture {} show? Answer in one sentence."
ANSWER = "It shows soft patches of colour that run into each other, with some grain on top."
MESH_KEYS = ("points", "cells", "pressure", "velocity")


def race(contenders: dict[str, Callable], work: list, options) -> dict[str, float]:
    """Each contender's median calls a second over the rounds."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    rates = {name: [] for name in contenders}
    done = dict.fromkeys(contenders, 0)
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            before, start = done[name], clock()
            while (elapsed := clock() - start) < options.seconds / ROUNDS:
                run(work[done[name] % len(work)])
                done[name] += 1
            rates[name].append((done[name] - before) / elapsed)
    return {name: statistics.median(each) for name, each in rates.items()}


def write_photos(folder: Path, count: int) -> list[dict]:
    """Distinct 640 x 480 JPEGs, of about the size and file size of COCO's."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        patches = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize((640, 480))
        grainy = (np.asarray(patches) + rng.normal(0, 8, (480, 640, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(file := folder / f"{number}.jpg", quality=90)
        rows.append({"input": QUESTION.format(number), "output": ANSWER, "image": str(file)})
    return rows


def trl_batches(processor, rows: list[dict]) -> Callable:
    from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

    collate = DataCollatorForVisionLanguageModeling(processor)

    def example(row):
        turns = [{"role": "user", "content": row["input"]}, {"role": "assistant", "content": row["output"]}]
        return {"messages": turns, "images": [Image.open(row["image"]).convert("RGB")]}

    return lambda indices: collate([example(rows[index]) for index in indices])


def smolvlm(splitting: bool) -> mmdata.HuggingFaceTransform:
    return mmdata.HuggingFaceTransform(MODEL, processor_kwargs={"do_image_splitting": splitting})


def qwen(rows: list[dict]) -> mmdata.HuggingFaceTransform:
    processor = build_processor(rows, tiny=False)
    size, halves = {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096}, [0.5] * 3
    processor.image_processor = transformers.Qwen2VLImageProcessor(
        patch_size=16, size=size, image_mean=halves, image_std=halves
    )
    return mmdata.HuggingFaceTransform(processor)


def image_rates(folder: Path, rows: list[dict], transform, options) -> dict[str, float]:
    dataset = mmdata.multimodal_instruct_dataset(transform, source=rows)
    collate = mmdata.Collator(transform)

    def batches(source):
        return lambda indices: collate([source[index] for index in indices])

    tiles = mmdata.prepare(dataset, folder / "tiles", images="tiles")
    encoded = mmdata.prepare(dataset, folder / "encoded", images="encoded")
    as_uint8 = mmdata.PreparedDataset(tiles.path, pixels="uint8")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def normalized(indices):
        batch = as_uint8.normalize(
            {key: value.to(device) for key, value in batches(as_uint8)(indices).items()}
        )
        if device.type == "cuda":
            torch.cuda.synchronize()
        return batch

    contenders = {
        TRL: trl_batches(transform.processor, rows),
        "mmdata without a store": batches(dataset),
        "store of encoded images": batches(encoded),
        "store of tiles": batches(tiles),
        f"store of tiles, uint8 batches normalised on {device.type}": normalized,
    }
    work = np.random.default_rng(0).permutation(len(rows)).reshape(-1, BATCH_SIZE).tolist()
    expected = contenders[TRL](work[0])
    for name, run in contenders.items():
        batch = run(work[0])
        # TRL trains on the prompt too.
        for key in expected.keys() - {"labels"}:
            assert torch.equal(batch[key].cpu().to(expected[key].dtype), expected[key]), (name, key)
    contenders["store of tiles, uint8 batches (the loader's share)"] = batches(as_uint8)
    sizes = [tensor.nbytes for tensor in batch.values()]
    contenders["filling a new batch's memory"] = lambda _: [np.ones(size, np.uint8) for size in sizes]
    return race(contenders, work, options)


def image_table(folder: Path, options) -> None:
    rows = write_photos(folder, options.photos)
    cases = {
        "SmolVLM": (rows, smolvlm(splitting=False)),
        "SmolVLM, split images": (rows[: len(rows) // 4], smolvlm(splitting=True)),
        "Qwen3-VL": (rows, qwen(rows)),
    }
    columns = [image_rates(folder / name, *case, options) for name, case in cases.items()]
    print(f"\n| samples/s, in batches of {BATCH_SIZE} | {' | '.join(cases)} |\n|---|{'--:|' * len(cases)}")
    for name in columns[0]:
        cells = (f"{each[name] * BATCH_SIZE:,.0f} ({each[name] / each[TRL]:.1f}{TIMES})" for each in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def small_mesh(rng) -> dict[str, torch.Tensor]:
    n = int(rng.integers(500, 1500))
    floats = [rng.random(shape, np.float32) for shape in ((n, 3), n, (n, 3))]
    arrays = [floats[0], rng.integers(n, size=(2 * n, 3)), *floats[1:]]
    return dict(zip(MESH_KEYS, map(torch.from_numpy, arrays), strict=True))


def fields_of(arrays: dict) -> dict:
    return {key: arrays[key] for key in MESH_KEYS[2:]}


def arrays_of(mesh) -> dict:
    return {"points": mesh.points, "cells": mesh.cells, **fields_of(mesh.point_data)}


def physicsnemo_reader(folder: Path, meshes: list[dict]) -> Callable:
    from physicsnemo.mesh import Mesh

    for number, arrays in enumerate(meshes):
        mesh = Mesh(points=arrays["points"], cells=arrays["cells"], point_data=fields_of(arrays))
        mesh.save(str(folder / f"{number}.pmsh"))
    return lambda index: arrays_of(Mesh.load(str(folder / f"{index}.pmsh")))


def store_reader(folder: Path, meshes: list[dict]) -> Callable:
    samples = [{"meshes": [mmdata.Mesh(each["points"], each["cells"], fields_of(each))]} for each in meshes]
    stored = mmdata.prepare(samples, folder)
    return lambda index: arrays_of(stored[index]["meshes"][0])


def arrow_reader(folder: Path, meshes: list[dict]) -> Callable:
    """Flat lists read as NumPy are the quickest that `datasets` gives ragged arrays."""
    columns = {key: [mesh[key].numpy().ravel() for mesh in meshes] for key in MESH_KEYS}
    datasets.Dataset.from_dict(columns).save_to_disk(folder)
    table = datasets.load_from_disk(folder).with_format("numpy")

    def read(index):
        flat = {key: torch.from_numpy(np.array(values)) for key, values in table[index].items()}
        return {key: values if key == "pressure" else values.view(-1, 3) for key, values in flat.items()}

    return read


def litdata_reader(folder: Path, meshes: list[dict]) -> Callable:
    from litdata import StreamingDataset
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes="256MB")
    for number, arrays in enumerate(meshes):
        cache[number] = arrays
    cache.done()
    cache.merge()
    return StreamingDataset(str(folder)).__getitem__


def mesh_table(folder: Path, options) -> None:
    rng = np.random.default_rng(0)
    meshes = [small_mesh(rng) for _ in range(options.meshes)]
    makers = {
        "`physicsnemo.mesh.Mesh.load`, a folder each": physicsnemo_reader,
        "mmdata's store": store_reader,
        "`datasets`' Arrow files (tensors, no mesh)": arrow_reader,
    }
    if importlib.util.find_spec("litdata"):
        makers["litdata (tensors, no mesh)"] = litdata_reader
    readers = {}
    for name, make in makers.items():
        (place := folder / make.__name__).mkdir()
        readers[name] = read = make(place, meshes)
        for index, expected in enumerate(meshes):
            arrays = read(index)
            assert all(torch.equal(arrays[key], expected[key]) for key in MESH_KEYS), (name, index)

    def touching(read):
        # A lazy reader has not read a page until something looks at it.
        return lambda index: [tensor.numpy().ravel()[::512].sum() for tensor in read(index).values()]

    contenders = {name: touching(read) for name, read in readers.items()}
    rates = race(contenders, rng.permutation(len(meshes)).tolist(), options)
    baseline = next(iter(rates.values()))
    print("\n| random reads of meshes of about 1,000 points | samples/s | ratio |\n|---|--:|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / baseline:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=["images", "meshes"])
    parser.add_argument("--seconds", type=float, default=3, help="the time for each contender")
    parser.add_argument("--photos", type=int, default=128, help="a multiple of 16")
    parser.add_argument("--meshes", type=int, default=1000)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only != "meshes":
            image_table(folder, options)
        if options.only != "images":
            mesh_table(folder, options)


if __name__ == "__main__":
    main()
