import pytest

import mmdata
from mmdata.training import demo_data
from tests.samples import bytes_transform, strip, write_jsonl

DROPPED = (".DS_Store", "._meta.json", "Thumbs.db", "desktop.ini")


def browse(folder):
    for each in [folder, *filter(lambda path: path.is_dir(), folder.rglob("*"))]:
        for name in DROPPED:
            (each / name).write_bytes(b"\0\5\26\7")


def dataset(source):
    return mmdata.instruct_dataset(bytes_transform, source=source)


def test_a_saved_mesh_opens_and_is_replaced(tmp_path):
    strip(1).save(tmp_path / "mesh")
    browse(tmp_path)
    assert mmdata.read_mesh(tmp_path / "mesh") == strip(1)
    strip(2).save(tmp_path / "mesh")
    assert mmdata.read_mesh(tmp_path / "mesh") == strip(2)


def test_a_store_is_built_verified_and_rebuilt(tmp_path):
    (store := tmp_path / "store").mkdir()
    browse(store)
    mmdata.prepare(dataset([{"input": "a", "output": "b"}]), store)
    browse(store)
    mmdata.verify(store)
    assert list(mmdata.PreparedDataset(store)[0]["tokens"]) == list(b"ab")
    assert list(mmdata.prepare(dataset([{"input": "c", "output": "d"}]), store)[0]["tokens"]) == list(b"cd")
    assert len([path for path in (store / "shards").iterdir() if path.is_dir()]) == 1


def test_a_folder_with_such_a_name_is_the_users(tmp_path):
    (tmp_path / "._notes").mkdir()
    with pytest.raises(mmdata.StoreError, match="_notes"):
        mmdata.prepare(dataset([{"input": "a", "output": "b"}]), tmp_path)


def test_a_mesh_folder_that_a_store_refers_to_has_not_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", 1)
    strip(3).save(tmp_path / "mesh")
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input": "a", "output": "b", "mesh": "mesh"}])
    stored = mmdata.prepare(dataset(rows), tmp_path / "store")
    assert list((tmp_path / "store").glob("shards/*/references*"))
    browse(tmp_path)
    mmdata.verify(stored.path)
    assert stored[0]["meshes"] == [strip(3)]


def test_a_pattern_of_data_files_passes_over_them(tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{"input": "a", "output": "b"}])
    browse(tmp_path)
    assert len(dataset(str(tmp_path / "*"))) == 1


def test_the_demo_takes_a_folder_that_holds_only_those(tmp_path, monkeypatch):
    monkeypatch.setattr(demo_data, "_SPLITS", {"train": (1, 4)})
    browse(tmp_path)
    assert demo_data.write_demo_data(tmp_path) == tmp_path / "config.yaml"
