import pytest
import torch
from tensordict import NonTensorStack, TensorDict, lazy_stack

from mmdata import save_memmap
from tests.memmap.trees import described, particles, triangle

pytestmark = pytest.mark.filterwarnings("ignore:.*prototype stage.*")


def ordinary_tree():
    fields = {
        "wall shear/x": torch.arange(6.0).view(2, 3),
        "empty": torch.empty((2, 0), dtype=torch.int32),
        "in": {"flag": torch.tensor([True, False])},
        "note": "text",
        "each": NonTensorStack("a", "b"),
        "ragged": torch.nested.nested_tensor([torch.ones(2), torch.zeros(1)]),
    }
    return TensorDict(fields, [2], names=["row"])


def uneven_stack():
    return lazy_stack([TensorDict({"x": torch.ones(n)}) for n in (1, 2)])


@pytest.mark.parametrize("make", [ordinary_tree, uneven_stack, particles])
def test_tensordict_opens_our_folder_as_it_does_its_own(tmp_path, make):
    tree = make().to("cpu")
    save_memmap(tree, tmp_path / "ours")
    tree.memmap(tmp_path / "theirs")
    ours, theirs = (TensorDict.load_memmap(tmp_path / name) for name in ("ours", "theirs"))
    assert described(ours) == described(theirs)


def test_tensordict_opens_a_mesh_as_a_tensordict(tmp_path):
    save_memmap(triangle(), tmp_path / "alone")
    save_memmap(TensorDict({"mesh": triangle()}), tmp_path / "nested")
    assert TensorDict.load_memmap(tmp_path / "alone")["point_data", "heat"].tolist() == [1.0, 2.0, 3.0]
    assert TensorDict.load_memmap(tmp_path / "nested")["mesh", "cells"].tolist() == [[0, 1, 2]]


def test_tensordict_sees_a_reserved_name_under_its_substitute(tmp_path):
    save_memmap(TensorDict({"shape": torch.tensor([4, 5])}), tmp_path)
    assert TensorDict.load_memmap(tmp_path)["field-0"].tolist() == [4, 5]
