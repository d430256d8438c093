"""A second stage's run, as first written. The folder beside this file is never rewritten.

Its model has one layer and eleven tokens, and was trained to tell a short strip from a long one.
"""

from pathlib import Path

import pytest

import mmdata
from mmdata.transforms import Normalize
from tests.samples import strip


def test_run_of_format_1():
    run = mmdata.load_run(Path(__file__).parent / "run-1", device="cpu")
    assert (run.system_prompt, run.mesh_transform, run.transform.mesh_tokens) == ("Measure", Normalize(), 1)
    assert [run.ask("Size?", mesh=strip(n_cells)) for n_cells in (2, 40)] == ["short", "long"]
    rows = [
        {"input": "Size?", "output": "short", "mesh": strip(2)},
        {"input": "Size?", "output": "long", "mesh": strip(40)},
    ]
    samples = mmdata.vqa_dataset(
        run.transform, source=rows, new_system_prompt="Measure", mesh_transform=Normalize()
    )
    batch = mmdata.Collator(run.transform, mesh_fields=["heat"])(list(samples))
    assert run.model(**batch)["loss"].item() == pytest.approx(0.0071497, rel=1e-3)
