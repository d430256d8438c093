import gc
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from tensordict import NonTensorStack, TensorDict, lazy_stack

from mmdata import StoreError, load_memmap, save_memmap
from mmdata.memmap import reader
from tests.memmap.trees import particles, snapshot, triangle

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def small(tmp_path):
    save_memmap(TensorDict({"x": torch.arange(3)}, [3]), tmp_path / "small")
    return tmp_path / "small"


@pytest.fixture
def varied(tmp_path):
    fields = {
        "shape": torch.arange(3),
        "jagged": torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged),
        "stack": lazy_stack([TensorDict({"x": torch.ones(n)}) for n in (1, 2)]),
        "each": NonTensorStack("a", "b"),
        "particles": particles(),
        "mesh": triangle(),
    }
    save_memmap(TensorDict(fields), tmp_path / "varied")
    return tmp_path / "varied"


def refusal(folder):
    with pytest.raises(StoreError) as caught:
        load_memmap(folder)
    return caught.value


def replace_entry(file, keys, value):
    metadata = parent = json.loads(file.read_text())
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    file.write_text(json.dumps(metadata))


def test_editing_a_loaded_tensor_leaves_the_file_and_other_loads_alone(small):
    before, edited, other = snapshot(small), load_memmap(small), load_memmap(small)
    edited["x"].add_(10)
    assert (edited["x"].tolist(), other["x"].tolist()) == ([10, 11, 12], [0, 1, 2])
    assert snapshot(small) == before


def test_a_read_only_folder_loads_and_is_opened_only_to_read(varied, monkeypatch):
    for path in [varied, *varied.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Permissions do not bind root, so the access that is asked for is checked too.
    asked, real_open = set(), os.open
    monkeypatch.setattr(
        os, "open", lambda file, flags: asked.add(flags & os.O_ACCMODE) or real_open(file, flags)
    )
    before = snapshot(varied)
    assert load_memmap(varied)["shape"].add_(1).tolist() == [1, 2, 3]
    assert (asked, snapshot(varied)) == ({os.O_RDONLY}, before)


def test_a_file_larger_than_ram_loads_lazily(tmp_path):
    size = 8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    save_memmap(TensorDict({"x": torch.tensor([7], dtype=torch.uint8)}), tmp_path)
    replace_entry(tmp_path / "meta.json", ["x", "shape"], [size])
    os.truncate(tmp_path / "x.memmap", size)
    loaded = load_memmap(tmp_path)["x"]
    (tmp_path / "x.memmap").unlink()
    loaded[-1] = 9
    assert (len(loaded), loaded[:2].tolist(), loaded[-2:].tolist()) == (size, [7, 0], [0, 9])


@needs_proc
def test_loaded_tensors_hold_no_descriptors(small):
    gc.collect()
    before = len(list(Path("/proc/self/fd").iterdir()))
    loaded = [load_memmap(small) for _ in range(50)]
    assert len(list(Path("/proc/self/fd").iterdir())) == before
    assert loaded[-1]["x"].tolist() == [0, 1, 2]


@needs_proc
def test_a_map_lasts_as_long_as_the_last_view_of_it(small):
    view = load_memmap(small)["x"][1:].numpy()
    assert str(small) in Path("/proc/self/maps").read_text()
    assert view.tolist() == [1, 2]
    del view
    assert str(small) not in Path("/proc/self/maps").read_text()


def test_loaded_tensors_outlive_their_folder(small):
    loaded = load_memmap(small)
    save_memmap(TensorDict({"x": torch.zeros(1)}), small)
    shutil.rmtree(small)
    assert loaded["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("new_length", [1, 2])
def test_a_save_during_a_load_does_not_mix_two_trees(tmp_path, monkeypatch, new_length):
    save_memmap(TensorDict({"a": torch.zeros(1), "b": torch.zeros(1)}), tmp_path)
    read_tensor = reader.read_tensor

    def read_then_save(*arguments):
        monkeypatch.undo()
        tensor = read_tensor(*arguments)
        save_memmap(TensorDict({"a": torch.ones(1), "b": torch.ones(new_length)}), tmp_path)
        return tensor

    monkeypatch.setattr(reader, "read_tensor", read_then_save)
    loaded = load_memmap(tmp_path)
    assert (loaded["a"].tolist(), loaded["b"].tolist()) == ([1], [1] * new_length)


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda file: os.truncate(file, 0),
        lambda file: os.truncate(file, file.stat().st_size - 1),
        lambda file: file.write_bytes(file.read_bytes() + b"\xff"),
    ],
    ids=["missing", "emptied", "cut", "longer"],
)
def test_damage_to_any_file_names_that_file(varied, damage):
    for file in [path for path in varied.rglob("*") if path.is_file()]:
        intact = file.read_bytes()
        damage(file)
        assert refusal(varied).file == str(file)
        file.write_bytes(intact)


def test_a_missing_last_member_of_a_stack_is_noticed(varied):
    shutil.rmtree(varied / "stack/1")
    assert refusal(varied).file == str(varied / "stack/1/meta.json")


def test_a_pipe_in_place_of_a_file_is_refused(small):
    (small / "x.memmap").unlink()
    os.mkfifo(small / "x.memmap")
    assert refusal(small).reason == "is not a regular file"


def test_a_path_that_is_not_a_saved_tree_is_refused(small):
    assert refusal(small / "absent").reason == "does not exist"
    assert refusal(small / "x.memmap").reason == "is not a folder"
    assert str(refusal(small.parent)).startswith(f"file '{small.parent}/mmdata.json': is missing")


@pytest.mark.parametrize(
    ("name", "entry"), [("mmdata.json", "format_version"), ("meta.json", "_format_version")]
)
def test_a_newer_format_is_refused(small, name, entry):
    replace_entry(small / name, [entry], 2)
    error = refusal(small)
    assert error.file == str(small / name)
    assert error.reason == "has format version 2, newer than the 1 that this mmdata reads: upgrade mmdata"


@pytest.mark.parametrize(
    ("keys", "value", "blamed"),
    [
        (["x"], 3, "meta.json"),
        (["x", "dtype"], "torch.load", "meta.json"),
        (["x", "dtype"], "torch.qint8", "meta.json"),
        (["x", "shape"], [-3], "meta.json"),
        (["x", "shape"], [3.0], "meta.json"),
        (["x", "shape"], [10**30], "meta.json"),
        (["x", "shape"], [3, 0, 2**62, 2**62], "meta.json"),
        (["x", "shape"], [3, 2**62], "x.memmap"),
        (["shape"], [4], "meta.json"),
        (["_names"], ["a", "b"], "meta.json"),
        (["y"], {"key": "x", "dtype": "torch.int8", "shape": [3, 0], "is_nested": False}, "meta.json"),
        (["../small/x"], {"dtype": "torch.int64", "shape": [3], "is_nested": False}, "..%2Fsmall%2Fx.memmap"),
        (["."], {"type": "TensorDict"}, "%2E/meta.json"),
    ],
)
def test_damaged_metadata_names_the_file(small, keys, value, blamed):
    replace_entry(small / "meta.json", keys, value)
    assert refusal(small).file == str(small / blamed)


@pytest.mark.parametrize("sizes", [[-1, 4], [2**62, 2**62]])
def test_impossible_part_shapes_name_their_file(varied, sizes):
    (varied / "jagged.shape.memmap").write_bytes(torch.tensor(sizes).numpy().tobytes())
    assert refusal(varied).file == str(varied / "jagged.shape.memmap")


def entry_keys(metadata):
    for key, value in metadata.items():
        yield [key]
        if isinstance(value, dict):
            yield from ([key, *rest] for rest in entry_keys(value))


@pytest.mark.parametrize("wrong", [None, -7, "text", [2**40], {}])
def test_no_wrong_entry_raises_anything_but_a_store_error(varied, wrong):
    refused = 0
    for file in varied.rglob("*.json"):
        intact = file.read_text()
        for keys in entry_keys(json.loads(intact)):
            replace_entry(file, keys, wrong)
            try:
                load_memmap(varied)
            except StoreError:
                refused += 1
            file.write_text(intact)
    assert refused > 50
