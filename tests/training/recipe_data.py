"""Stand-ins for the shipped recipes' data. A folder of the same name passes for a Hub repository."""

import json
from pathlib import Path

import datasets
import numpy as np
import torch
import trimesh
from PIL import Image

from mmdata import Mesh
from tests.samples import write_jsonl, write_rows_with_media


def _folder(name):
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def _write_splits(folder, rows, names=("train", "test")):
    for name in names:
        write_jsonl(folder / f"{name}.jsonl", rows)


def write_scienceqa():
    folder = _folder("derek-thomas/ScienceQA")
    Image.new("RGB", (40, 20), "red").save(folder / "red.png")
    row = {"question": "Which?", "choices": ["red", "blue"], "hint": "", "solution": "Look at it."}
    rows = [{**row, "answer": 0, "image": "red.png"}, {**row, "answer": 1, "image": None}]
    _write_splits(folder, rows, ("train", "validation"))


def write_parts():
    file = write_rows_with_media(_folder("data") / "parts")
    _write_splits(file.parent, [json.loads(line) for line in file.read_text().splitlines()])


def write_point_clouds():
    rng, rows = np.random.default_rng(0), []
    for name in ("chair", "lamp"):
        np.save(_folder("data/8192_npy") / f"{name}_8192.npy", rng.random((8192, 6), np.float32))
        turns = [{"from": "human", "value": "<point>\nWhat is it?"}, {"from": "gpt", "value": name}]
        rows.append({"object_id": name, "conversations": turns})
    for name in (
        "brief_description_660K_filtered",
        "complex_instruction_70K",
        "brief_description_val_200_GT",
    ):
        (_folder("RunsenXu/PointLLM") / f"PointLLM_{name}.json").write_text(json.dumps(rows))


def write_inspections():
    scans = _folder("data/inspections/scans")
    trimesh.creation.box().export(scans / "box.stl")
    trimesh.creation.cone(1, 2).export(scans / "cone.stl")
    rows = [
        {"part": "block", "scan": "box.stl", "defects": []},
        {"part": "tip", "scan": "cone.stl", "defects": ["burr"]},
    ]
    _write_splits(scans.parent, rows)


def write_simulations():
    rows = []
    for name, speed in {"slow": 20.0, "fast": 40.0}.items():
        mesh = Mesh(
            points=[[0, 0, 0], [9.0, 0, 0], [0, 9, 0], [0, 0, 9]],
            cells=[[0, 1, 2, 3]],
            point_data={"velocity": torch.tensor([[speed, 0, 5]] * 4), "unused": torch.ones(4)},
            cell_data={"pressure": [102_325.0]},
        )
        mesh.save(_folder("data/simulations/meshes") / f"{name}.vtu")
        rows.append({"input": "How fast?", "output": name, "mesh": f"{name}.vtu"})
    _write_splits(Path("data/simulations"), rows)


def write_shapes():
    for name, shape in {"ball": trimesh.creation.icosphere(1), "cone": trimesh.creation.cone(1, 2)}.items():
        for split in ("train", "test"):
            folder = _folder(f"data/shapes/{name}/{split}")
            shape.copy().apply_scale(1000).export(folder / "surface.off")
            np.save(folder / "cloud.npy", shape.vertices / 1000 + 5)


def write_cauldron():
    folder = _folder("HuggingFaceM4/the_cauldron")
    card = "configs:\n- config_name: chartqa\n  data_files: chartqa.parquet\n"
    (folder / "README.md").write_text(f"---\n{card}---\n")
    # The last 2% must hold a row.
    rows = [
        {"images": [Image.new("RGB", (8, 8), (n, 0, 0))], "texts": [{"user": "Q", "assistant": "A"}]}
        for n in range(30)
    ]
    datasets.Dataset.from_list(rows).to_parquet(folder / "chartqa.parquet")


def write_all():
    for write in (
        write_scienceqa,
        write_parts,
        write_point_clouds,
        write_inspections,
        write_simulations,
        write_shapes,
        write_cauldron,
    ):
        write()
