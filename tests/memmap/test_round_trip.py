import enum
import math
import re
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictParams,
    UnbatchedTensor,
    lazy_stack,
)

from mmdata import DataError, save_memmap
from mmdata.memmap import dense
from tests.memmap.trees import assert_comes_back, described, round_trip

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype stage|experimental|quantize).*")

DTYPES = sorted(
    {value for value in vars(torch).values() if isinstance(value, torch.dtype) and ".q" not in str(value)},
    key=str,
)
AWKWARD_KEYS = [
    *["shape", "device", "_type", "_names", "_class", "_format_version", "_mmdata", "type", "dtype", "key"],
    *["a/b", "a%2Fb", "..", ".", "", "../out", "/root", "x" * 300, "é" * 200, "a\0b", "\ud800", "wall shear"],
    *["p", "P", "é", "e\u0301", "meta.json", "mmdata.json", "p.memmap", "p.shape", "field-0", "_tensordict"],
]


def jagged(parts):
    return torch.nested.nested_tensor(parts, layout=torch.jagged)


def test_every_dtype_comes_back_bit_for_bit(tmp_path):
    bits = torch.tensor([1, 0, 1, 1] * 8, dtype=torch.uint8)
    loaded = round_trip(TensorDict({str(dtype): bits.view(dtype) for dtype in DTYPES}), tmp_path)
    for dtype in DTYPES:
        assert loaded[str(dtype)].dtype == dtype
        assert loaded[str(dtype)].view(torch.uint8).tolist() == bits.tolist()


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.tensor(True),
        torch.empty((0, 3), dtype=torch.int32),
        torch.empty((4, 0), dtype=torch.float16),
        torch.arange(6).view(2, 3).T,
        torch.arange(6.0)[2::4],
        torch.arange(6)[3:],
        torch.tensor([7]).expand(2, 3),
        torch.ones(2, requires_grad=True) * 2,
        torch.nn.Parameter(torch.ones(2)),
        torch.tensor([1 + 2j]).conj(),
        torch.tensor([1 + 2j]).conj().imag,
    ],
)
def test_a_tensor_comes_back_plain_with_its_values(tmp_path, tensor):
    loaded = assert_comes_back(TensorDict({"x": tensor}), tmp_path)["x"]
    assert type(loaded) is torch.Tensor
    assert not loaded.requires_grad


@pytest.mark.gpu
def test_a_tree_on_another_device_comes_back_on_the_cpu(tmp_path):
    tree = TensorDict({"x": torch.arange(6).view(2, 3).T, "s": "text"}, device="cuda")
    assert described(round_trip(tree, tmp_path)) == described(tree.cpu())


@pytest.mark.parametrize("chunk_bytes", [8, 24, 100, 400])
def test_a_tensor_larger_than_a_chunk_is_written_in_order(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(dense, "_CHUNK_BYTES", chunk_bytes)
    assert_comes_back(TensorDict({"x": torch.arange(105).view(3, 5, 7).permute(2, 0, 1)}), tmp_path)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize(
    "shapes", [[(2, 3), (0, 3), (1, 3)], [(0, 3), (0, 3)], [(2, 0), (1, 0)], [(0,), (0,)]]
)
def test_nested_tensors_come_back_also_with_empty_parts(tmp_path, layout, shapes):
    parts = [torch.arange(math.prod(shape), dtype=torch.int16).view(shape) for shape in shapes]
    tree = TensorDict({"x": torch.nested.nested_tensor(parts, layout=layout)}, [len(parts)])
    assert_comes_back(tree, tmp_path)


@pytest.mark.parametrize("shapes", [[], [(), ()], [(2, 1), (1, 3)]])
def test_strided_parts_may_be_none_scalar_or_ragged_throughout(tmp_path, shapes):
    parts = [torch.full(shape, float(index)) for index, shape in enumerate(shapes)]
    assert_comes_back(TensorDict({"x": torch.nested.nested_tensor(parts)}), tmp_path)


@pytest.mark.parametrize(
    ("offsets", "lengths", "parts"), [([0, 3, 6], [2, 1], [[0, 1], [3]]), ([1, 2, 4], None, [[1], [2, 3]])]
)
def test_a_jagged_view_keeps_only_its_parts(tmp_path, offsets, lengths, parts):
    lengths = lengths and torch.tensor(lengths)
    view = torch.nested.nested_tensor_from_jagged(torch.arange(6), torch.tensor(offsets), lengths)
    assert [part.tolist() for part in round_trip(TensorDict({"x": view}), tmp_path)["x"].unbind()] == parts


def test_a_jagged_tensor_keeps_its_ragged_dimension(tmp_path):
    tensor = jagged([torch.arange(6).view(2, 3), torch.arange(3).view(1, 3)]).transpose(1, 2)
    assert_comes_back(TensorDict({"x": tensor}), tmp_path)


def test_a_jagged_tensor_without_parts_keeps_its_width(tmp_path):
    tensor = torch.nested.nested_tensor_from_jagged(torch.empty(0, 3), torch.tensor([0]))
    loaded = round_trip(TensorDict({"x": tensor}), tmp_path)["x"]
    assert (loaded.size(0), loaded.size(2)) == (0, 3)


def test_jagged_tensors_with_equal_offsets_can_still_be_combined(tmp_path):
    tensor = jagged([torch.tensor([1, 2]), torch.tensor([3])])
    loaded = round_trip(TensorDict({"a": tensor, "in": {"b": tensor * 10}}), tmp_path)
    assert (loaded["a"] + loaded["in", "b"]).values().tolist() == [11, 22, 33]


def test_an_unbatched_tensor_stays_unbatched(tmp_path):
    loaded = round_trip(TensorDict({"x": UnbatchedTensor(torch.arange(3))}, [2]), tmp_path)
    assert loaded[1]["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("device", [None, "cpu"])
def test_batch_sizes_names_and_nested_empties_come_back(tmp_path, device):
    inner = TensorDict({"none": {}, "x": torch.empty(2, 0, 3)}, [2, 0], names=["row", None])
    assert_comes_back(TensorDict({"z": torch.ones(2), "in": inner}, [2], device, names=["row"]), tmp_path)


@pytest.mark.parametrize(
    "make", [torch.tensor, str, lambda n: {"x": torch.tensor(n)}, lambda n: jagged([torch.ones(n)])]
)
def test_any_field_name_comes_back(tmp_path, make):
    assert_comes_back(TensorDict({key: make(n) for n, key in enumerate(AWKWARD_KEYS)}), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tree"]


def test_names_that_differ_only_in_case_get_files_that_differ_in_more(tmp_path):
    save_memmap(TensorDict({"p": torch.ones(1), "P": torch.ones(1)}), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.memmap")) == ["field-0.memmap", "p.memmap"]


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        1,
        1.0,
        -0.0,
        2**70,
        math.nan,
        -math.inf,
        "é\ud800",
        [],
        [[1], [2]],
        {"_type": {"a": [None]}},
    ],
)
@pytest.mark.parametrize("holder", [NonTensorData, MetaData])
def test_json_values_come_back_with_their_types(tmp_path, holder, value):
    assert_comes_back(TensorDict({"x": holder(value, batch_size=[2])}, [2]), tmp_path)


@pytest.mark.parametrize(
    "stack",
    [
        NonTensorStack("a", None),
        NonTensorStack(NonTensorData([1, 2]), NonTensorData([3, 4])),
        NonTensorStack(NonTensorStack(1, 2), NonTensorStack(3, 4), stack_dim=1),
        NonTensorStack(MetaData("a"), MetaData("b")),
    ],
)
def test_stacks_of_values_keep_their_shape(tmp_path, stack):
    assert_comes_back(TensorDict({"x": stack}, [2], names=["row"]), tmp_path)


def test_an_empty_stack_of_values_comes_back(tmp_path):
    assert_comes_back(TensorDict({"x": NonTensorStack("a", "b")}, [2])[:0], tmp_path)


@pytest.mark.parametrize("stack_dim", [0, 1])
def test_a_lazy_stack_keeps_its_uneven_members(tmp_path, stack_dim):
    members = [TensorDict({"x": torch.ones(2, n), f"only{n}": "text"}, [2], names=["row"]) for n in range(3)]
    assert_comes_back(LazyStackedTensorDict(*members, stack_dim=stack_dim, stack_dim_name="step"), tmp_path)


def test_a_lazy_stack_without_members_keeps_its_shape(tmp_path):
    assert_comes_back(LazyStackedTensorDict(stack_dim=1, batch_size=[2, 3]), tmp_path)


def test_other_kinds_of_tensordict_come_back_plain(tmp_path):
    tree = TensorDict({"x": torch.ones(2)}, [2])
    assert described(round_trip(TensorDictParams(tree.clone()), tmp_path)) == described(tree)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
TENSORS = st.builds(
    lambda shape, dtype: torch.arange(math.prod(shape)).view(shape).to(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.bool, torch.int32, torch.bfloat16, torch.complex64]),
)


def tensordicts(values):
    keys = st.sampled_from(AWKWARD_KEYS) | st.text(max_size=4)
    return st.dictionaries(keys, values, max_size=5).map(TensorDict)


@settings(max_examples=30)
@given(tensordicts(st.recursive(TENSORS | JSON.map(NonTensorData), tensordicts, max_leaves=6)))
def test_any_tree_comes_back(tmp_path_factory, tree):
    assert_comes_back(tree, tmp_path_factory.mktemp("any"))


def looped():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: NonTensorData([(1, 2)]), "type tuple"),
        (lambda: NonTensorData({"a": {1: "b"}}), "dict key 1"),
        (lambda: NonTensorData(b"bytes"), "type bytes"),
        (lambda: NonTensorData(np.float64(1)), "type float64"),
        (lambda: NonTensorData(OrderedDict()), "type OrderedDict"),
        (lambda: NonTensorData(enum.IntEnum("Colour", "RED").RED), "type Colour"),
        (lambda: NonTensorData(looped()), "contains itself"),
        (lambda: NonTensorData(10**5000), "JSON cannot hold"),
        (lambda: NonTensorStack("a", {1}), "type set"),
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "dequantize"),
        (lambda: torch.masked.masked_tensor(torch.ones(1), torch.tensor([True])), "MaskedTensor"),
    ],
)
def test_a_value_that_would_not_come_back_is_refused_by_its_key(tmp_path, make, reason):
    with pytest.raises(DataError, match=re.escape("cannot save the key ('in', 'x'): ") + ".*" + reason):
        save_memmap(TensorDict({"in": TensorDict({"x": make()})}), tmp_path / "tree")
    assert list(tmp_path.iterdir()) == []


def test_a_refusal_names_the_member_of_a_stack(tmp_path):
    stack = lazy_stack([TensorDict({"x": "a"}), TensorDict({"x": NonTensorData(b"b")})])
    with pytest.raises(DataError, match=re.escape("the key (1, 'x')")):
        save_memmap(stack, tmp_path)


def test_what_is_not_a_tree_is_refused(tmp_path):
    with pytest.raises(DataError, match="expected a TensorDict, a tensorclass or a Mesh, but got a dict"):
        save_memmap({"x": torch.ones(1)}, tmp_path)
