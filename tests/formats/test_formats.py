"""Data that earlier versions wrote must open whole. The folders beside this file are never rewritten."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensordict import NonTensorStack

from mmdata import Mesh, Message, PreparedDataset
from tests.samples import assert_same

HERE = Path(__file__).parent


def mesh_1():
    return Mesh(
        torch.tensor([[0.0, 0.5, 1.0], [2.0, 3.0, 4.0]]),
        torch.empty(0, 3, dtype=torch.int32),
        {"shape": torch.tensor([1, 2], dtype=torch.bfloat16), "tags": NonTensorStack("a", "b")},
        {"empty": torch.empty(0, 2)},
        {"case": "wing"},
    )


def samples_1():
    first = {
        "tokens": list(range(9)),
        "mask": [True] * 9,
        "meshes": [mesh_1()],
        "pair": (b"\xff", float("inf")),
    }
    message = Message("user", [{"type": "image", "content": Image.new("RGB", (2, 1), "red")}], masked=True)
    return [first, {"messages": [message], "array": np.arange(3, dtype="<i2"), "scalar": np.float32(0.5)}]


def test_mesh_of_format_1():
    assert Mesh.load(HERE / "mesh-1") == mesh_1()


def test_store_of_format_1():
    assert_same(list(PreparedDataset(HERE / "store-1")), samples_1())
