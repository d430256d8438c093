import enum
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensordict import NonTensorStack, TensorDict
from torch.utils.data import DataLoader

from mmdata import (
    DataError,
    Mesh,
    Message,
    PreparedDataset,
    StoreError,
    load_memmap,
    multimodal_instruct_dataset,
    prepare,
)
from mmdata.store.format.columns import Column, ColumnWriter
from mmdata.store.format.records import Decoder, encode
from mmdata.transforms import SampleCells
from tests.samples import COLUMN_MAP, assert_same, strip


def numbered(count):
    return [{"tokens": list(range(n, 2 * n + 10)), f"key {n}": torch.full((n,), n)} for n in range(count)]


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and ".prepare" not in path.parts)


def awkward_values():
    palette = Image.new("RGB", (3, 2), "red").quantize()
    palette.info["transparency"] = 0
    odd_fields = {
        "a/b": torch.zeros(2, 0),
        "nested": {"shape": torch.ones(2)},
        "names": NonTensorStack("x", "y"),
    }
    return {
        "json": {"a": [None, True, 1, 1.0, "é\ud83d"], "tensor": {"list": []}, 3: ()},
        "floats": [float("nan"), float("-inf"), -0.0],
        "long lists": [[0.1] * 9, [True] * 9, [2**31] * 9, [-(2**63)] * 9, [2**70] * 9, [1, True] * 9],
        "bytes": (b"", b"\0\xff"),
        "arrays": [np.zeros((0, 3), "i4"), np.arange(6, dtype=">u2").reshape(2, 3).T, np.array(["a", "bc"])],
        "scalars": [np.float64(1), np.int8(2), np.array(3), np.bool_(True)],
        "tensors": [torch.tensor(1.5, dtype=torch.bfloat16), torch.empty(2, 0), torch.eye(3).bool()[:, 1]],
        "views": [torch.tensor([1j]).conj(), torch.ones(1).expand(3), torch.ones(2, requires_grad=True)],
        "images": [palette, Image.new("I;16", (2, 1), 999), Image.new("1", (9, 1), 1)],
        "meshes": [
            Mesh(torch.empty(0, 3), torch.empty(0, 4, dtype=torch.int32), {"p": torch.empty(0, 2)}),
            Mesh(torch.ones(2, 2).double(), None, odd_fields, None, {"case": "wing", "empty": {}}),
        ],
        "message": Message("user", [{"type": "mesh", "content": strip(1)}], masked=True, eot=False),
    }


@pytest.mark.parametrize("shard_bytes", [1, 1 << 20])
def test_stored_samples_equal_built_ones(tmp_path, rows_file, vlm_transform, shard_bytes):
    dataset = multimodal_instruct_dataset(
        vlm_transform, source=rows_file, column_map=COLUMN_MAP, mesh_transform=SampleCells(5, seed=1)
    )
    stored = prepare(dataset, tmp_path / "store", shard_bytes=shard_bytes)
    assert_same(list(stored), list(dataset))
    assert stored.lengths.tolist() == [len(sample["tokens"]) for sample in dataset]


def test_every_kind_of_value_comes_back(tmp_path):
    assert_same(prepare([awkward_values()], tmp_path / "store")[0], awkward_values())


def test_tensordict_keeps_batch_size_and_names(tmp_path):
    tree = TensorDict({"a": torch.ones(2, 3), "label": "x"}, [2], names=["row"])
    back = prepare([{"tree": tree}], tmp_path / "store")[0]["tree"]
    assert (back.batch_size, back.names, back["a"].tolist(), back["label"]) == (
        (2,),
        ["row"],
        [[1] * 3] * 2,
        "x",
    )


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
long_lists = st.sampled_from([st.integers(), st.floats(), st.booleans()]).flatmap(
    lambda s: st.lists(s, min_size=8)
)


@given(
    st.recursive(leaves | long_lists, lambda s: st.lists(s) | st.tuples(s) | st.dictionaries(st.text(), s))
)
def test_any_plain_value_comes_back(value):
    writer = ColumnWriter()
    record = json.dumps(encode(value, writer, "value"), allow_nan=False)
    decode = Decoder({name: Column(column) for name, column in writer.to_tree().items()}, None, None)
    assert_same(decode(json.loads(record)), value)


@pytest.mark.parametrize(
    "value",
    [{1}, object(), np.array([None]), torch.eye(2).to_sparse(), enum.IntEnum("Kind", "A").A],
    ids=type,
)
def test_anything_else_is_an_error_that_names_the_key(tmp_path, value):
    with pytest.raises(DataError, match=r"row 1: sample\['extra'\]\['deep'\]\[0\] is a"):
        prepare([{}, {"extra": {"deep": [value]}}], tmp_path / "store")


def test_files_do_not_grow_with_samples_or_keys(tmp_path):
    prepare(numbered(2), tmp_path / "few")
    prepare(numbered(200), tmp_path / "many")
    assert len(files(tmp_path / "few")) == len(files(tmp_path / "many"))


def test_repeated_tensor_is_stored_once_and_a_reused_buffer_is_not_confused(tmp_path):
    class Reusing:
        buffer = torch.zeros(1000)

        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {"x": self.buffer.fill_(index % 2)}

    stored = prepare(Reusing(), tmp_path / "store")
    assert [sample["x"].sum().item() for sample in stored] == [0, 1000] * 3
    (shard,) = (tmp_path / "store" / "shards").iterdir()
    assert load_memmap(shard)["columns", "float32", "offsets"].tolist() == [0, 1000, 2000]


def test_editing_a_sample_does_not_change_the_next_read(tmp_path):
    stored = prepare([{"tensor": torch.ones(3), "array": np.ones(3), "mesh": strip(1)}], tmp_path / "store")
    edited = stored[0]
    edited["tensor"][:] = edited["array"][:] = edited["mesh"].points[:] = 5
    assert_same(stored[0], {"tensor": torch.ones(3), "array": np.ones(3), "mesh": strip(1)})


def mapped_files(folder):
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]


def mapped_shards(folder):
    return {line.split("/shards/")[1][:32] for line in mapped_files(folder)}


needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")


@pytest.fixture(params=[(0, 2), (4096, 1)], ids=["mapped offsets", "copied offsets"])
def maps_of_a_column(request, monkeypatch):
    max_bytes, n_maps = request.param
    monkeypatch.setattr("mmdata.store.format.columns._MAX_COPIED_OFFSET_BYTES", max_bytes)
    return n_maps


@needs_proc
def test_mapped_shards_are_bounded_and_a_pickle_holds_no_samples(tmp_path, monkeypatch, maps_of_a_column):
    # A shard of these samples has three columns.
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 2 * 3 * maps_of_a_column)
    stored = prepare(numbered(6), tmp_path / "store", shard_bytes=1)
    size = len(pickle.dumps(stored))
    for _ in range(2):
        assert_same(list(stored), numbered(6))
        assert mapped_shards(tmp_path) == set(stored.shard_names[4:])
    assert len(pickle.dumps(stored)) == size
    assert_same(list(DataLoader(stored, batch_size=None, num_workers=1)), numbered(6))
    assert stored.lengths.tolist() == [10, 11, 12, 13, 14, 15]

    # One that is read often gets its maps back.
    for _ in range(100):
        assert_same(stored[1], numbered(2)[1])
    assert mapped_shards(tmp_path) == {stored.shard_names[5], stored.shard_names[1]}


@needs_proc
@pytest.mark.usefixtures("maps_of_a_column")
def test_the_bound_on_maps_is_for_all_stores_together(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 24)
    prepare(numbered(12), tmp_path / "store", shard_bytes=1)
    readers = [PreparedDataset(tmp_path / "store") for _ in range(3)]
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    for reader in readers * 2:
        assert_same(list(reader), numbered(12))
    assert len(mapped_files(tmp_path)) == 24
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors


@pytest.mark.parametrize("max_copied", [0, 1 << 20])
@pytest.mark.usefixtures("maps_of_a_column")
def test_every_kind_of_value_comes_back_from_an_unmapped_shard(tmp_path, monkeypatch, max_copied):
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 0)
    monkeypatch.setattr("mmdata.store.format.unmapped._MAX_COPIED_BYTES", max_copied)
    stored = prepare([awkward_values()], tmp_path / "store")
    stored[0]["tensors"][0].zero_()
    assert_same(stored[0], awkward_values())


@pytest.mark.parametrize("damage", ["truncate", "replace", "delete"])
def test_damage_to_an_unmapped_shard_is_an_error_that_names_the_file(tmp_path, monkeypatch, damage):
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 0)
    monkeypatch.setattr("mmdata.store.format.columns._MAX_COPIED_OFFSET_BYTES", 0)
    stored = prepare(numbered(3), tmp_path / "store")
    assert_same(list(stored), numbered(3))
    for file in (tmp_path / "store").rglob("*.memmap"):
        content = file.read_bytes()
        file.unlink()
        if damage != "delete":
            file.write_bytes(content[:-1] if damage == "truncate" else bytes(8) + content)
        with pytest.raises(StoreError) as caught:
            _ = list(stored), stored.sizes
        assert caught.value.file == str(file)
        file.write_bytes(content)


def test_empty_and_repetitive_datasets(tmp_path):
    assert list(prepare([], tmp_path / "empty")) == []
    assert list(prepare([{"a": 1}] * 3, tmp_path / "same", shard_bytes=1)) == [{"a": 1}] * 3


@pytest.mark.parametrize("damage", ["truncate", "delete"])
def test_damage_to_any_file_is_an_error_that_names_it(tmp_path, damage):
    prepare(numbered(3), tmp_path / "store")
    for file in files(tmp_path / "store"):
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2]) if damage == "truncate" else file.unlink()
        with pytest.raises(StoreError) as caught:
            PreparedDataset(tmp_path / "store")[0]
        assert caught.value.file == str(file)
        file.write_bytes(content)


def test_missing_shard_and_newer_format_are_refused_on_opening(tmp_path):
    prepare(numbered(3), tmp_path)
    shutil.rmtree(next((tmp_path / "shards").iterdir()))
    with pytest.raises(StoreError, match="shard is missing"):
        PreparedDataset(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": "mmdata-store", "version": 99}')
    with pytest.raises(StoreError, match="format 99"):
        PreparedDataset(tmp_path)
