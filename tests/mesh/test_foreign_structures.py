"""Other libraries keep spatial structures in tensorclasses. These are shaped like PhysicsNeMo's."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensordict import TensorClass, TensorDict

from mmdata import Mesh, save_memmap


class Tree(TensorClass):
    corners: torch.Tensor
    children: torch.Tensor
    n_levels: torch.Tensor


class Plan(TensorClass):
    near: torch.Tensor
    far: torch.Tensor


class Aggregates(TensorClass):
    centres: torch.Tensor
    sums: TensorDict | None


def examples():
    made = {}
    for n in (0, 3):
        rows = torch.arange(3.0 * n).view(n, 3)
        made[f"tree-{n}"] = Tree(rows, torch.full((n,), -1), torch.tensor(n))
        made[f"plan-{n}"] = Plan(torch.arange(n), torch.arange(0))
        made[f"sums-{n}"] = Aggregates(rows, TensorDict({"charge": rows[:, 0]}, [n]))
        made[f"no-sums-{n}"] = Aggregates(rows, None)
    return made


FRESH_PROCESS = """
import sys
from mmdata import Mesh, load_memmap
from tests.memmap.trees import described
from tests.mesh.test_foreign_structures import examples
held = Mesh.load(f"{sys.argv[1]}/mesh").global_data
for name, made in examples().items():
    print(described(load_memmap(f"{sys.argv[1]}/{name}")) == described(held[name]) == described(made))
"""


@pytest.mark.slow
def test_they_come_back_in_a_fresh_process_alone_and_on_a_mesh_also_when_empty(tmp_path):
    for name, made in examples().items():
        save_memmap(made, tmp_path / name)
    Mesh([], global_data=examples()).save(tmp_path / "mesh")
    command = [sys.executable, "-c", FRESH_PROCESS, tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split() == ["True"] * 8
