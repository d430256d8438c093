import json
from pathlib import Path

import numpy as np


def test_the_example_runs_and_writes_the_format_that_the_manual_describes(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/formats.md").read_text().partition("## Tensor trees")[2]
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python\n")[1].partition("```")[0], {"json": json, "Path": Path})

    assert json.loads(Path("tree/mmdata.json").read_text()) == {
        "format_version": 1,
        "contents": ["field-0.memmap", "meta.json", "unit", "unit/meta.json"],
    }
    dense = {"device": "cpu", "is_nested": False}
    assert json.loads(Path("tree/meta.json").read_text()) == {
        "_type": "<class 'tensordict._td.TensorDict'>",
        "_class": "tensordict:TensorDict",
        "_format_version": 1,
        "shape": [],
        "device": "None",
        "cells": {**dense, "dtype": "torch.int32", "shape": [0, 3]},
        "field-0": {**dense, "dtype": "torch.float32", "shape": [2], "key": "shape"},
        "unit": {"type": "NonTensorData"},
    }
    assert np.fromfile("tree/field-0.memmap", "<f4").tolist() == [1.0, 2.0]
