"""Small inputs, and a strict comparison, for tests of several layers."""

import json

import numpy as np
import torch
from PIL import Image

from mmdata import Mesh

COLUMN_MAP = {"input": "question", "output": "answer", "image": "picture", "mesh": "geometry"}
RED, BLUE = (255, 0, 0), (0, 0, 255)


def strip(n_cells):
    """A row of triangles, with each point's number as the field "heat"."""
    n_points = n_cells + 2
    points = [[index // 2, index % 2, 0.0] for index in range(n_points)]
    cells = [[index, index + 1, index + 2] for index in range(n_cells)]
    return Mesh(points, cells, {"heat": torch.arange(n_points, dtype=torch.float32)})


def write_ply(path, mesh):
    lines = ["ply", "format ascii 1.0", f"element vertex {mesh.n_points}"]
    lines += [f"property float {name}" for name in ("x", "y", "z", "heat")]
    lines += [f"element face {mesh.n_cells}", "property list uchar int vertex_indices", "end_header"]
    table = torch.cat([mesh.points, mesh.point_data["heat"][:, None]], dim=1)
    lines += [" ".join(map(str, row)) for row in table.tolist()]
    lines += [" ".join(map(str, [3, *cell])) for cell in mesh.cells.tolist()]
    path.write_text("\n".join(lines) + "\n")


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_rows_with_media(folder):
    folder.mkdir()
    Image.new("RGB", (40, 20), RED).save(folder / "red.png")
    Image.new("RGB", (20, 30), BLUE).save(folder / "blue.png")
    write_ply(folder / "short.ply", strip(2))
    write_ply(folder / "long.ply", strip(40))
    both = {"picture": ["blue.png", "red.png"], "geometry": ["long.ply", "short.ply"]}
    rows = [
        {"question": "Both?", "answer": "Yes, both.", "picture": "red.png", "geometry": "long.ply"},
        {"question": "Colour?", "answer": "Blue", "picture": "blue.png", "geometry": None},
        {"question": "Cells?", "answer": 2, "geometry": "short.ply"},
        {"question": "Neither?", "answer": "No."},
        {"question": "Two of each?", "answer": "Two of each.", **both},
    ]
    return write_jsonl(folder / "rows.jsonl", rows)


def bytes_transform(sample):
    """A model transform that knows nothing of media: one token for each byte of text."""
    tokens, mask = [], []
    for message in sample["messages"]:
        tokens += message.text_content.encode()
        mask += [message.masked] * (len(tokens) - len(mask))
    return {"tokens": tokens, "mask": mask}


def assert_same(actual, expected):
    """Equal values of equal types, with equal dtypes and shapes, and keys in the same order."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, float):
        assert repr(actual) == repr(expected)
    else:
        assert actual == expected
