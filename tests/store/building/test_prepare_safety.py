import errno
import gc
import json
import os
import pickle
import random
import resource
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest

from mmdata import DataError, PreparedDataset, StoreError, prepare, verify
from mmdata.store.format.shards import ShardWriter
from tests.samples import assert_same
from tests.store.building.prepare_support import (
    Squares,
    die_before_step,
    exit_code,
    forked,
    published,
    samples_of,
    shard_folders,
    take_log,
    wait_until,
)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.slow
def test_a_kill_at_every_commit_step_leaves_old_new_or_unfinished_and_a_rerun_mends_it(tmp_path, replacing):
    draw = random.Random(0)
    old, new = Squares(2, offset=draw.randrange(100)), Squares(2, offset=draw.randrange(100, 200))
    prepare(new, tmp_path / "clean", shard_bytes=1)
    seen = []
    for step in count():
        store = tmp_path / str(step)
        if replacing:
            prepare(old, store, shard_bytes=1)
        code = exit_code(forked(lambda: (die_before_step(step), prepare(new, store, shard_bytes=1))))  # noqa: B023
        if code == 0:
            break
        assert code == -signal.SIGKILL
        if (store / "manifest.json").exists():
            is_new = PreparedDataset(store)[0]["tokens"] == new[0]["tokens"]
            assert_same(list(PreparedDataset(store)), samples_of(new if is_new else old))
            seen.append("new" if is_new else "old")
        else:
            with pytest.raises(StoreError, match="unfinished"):
                PreparedDataset(store)
            seen.append("unfinished")
        prepare(new, store, shard_bytes=1)
        assert published(store) == published(tmp_path / "clean")
        assert not (store / ".prepare" / "staging").exists()
    assert list(dict.fromkeys(seen)) == ["old" if replacing else "unfinished", "new"]


def fail_to_save_after(monkeypatch, n_shards):
    save, calls = ShardWriter.save, count()

    def failing(self, folder):
        if next(calls) >= n_shards:
            raise OSError(errno.ENOSPC, "No space left on device")
        return save(self, folder)

    monkeypatch.setattr(ShardWriter, "save", failing)


def test_full_disk_keeps_the_earlier_store_and_the_finished_shards(store, tmp_path, monkeypatch):
    log = tmp_path / "log"
    prepare(Squares(2, offset=9), store)
    with monkeypatch.context() as patch:
        fail_to_save_after(patch, 3)
        with pytest.raises(StoreError, match="the disk is full") as caught:
            prepare(Squares(5, log), store, shard_bytes=1)
    assert caught.value.file == str(store)
    assert_same(list(PreparedDataset(store)), samples_of(Squares(2, offset=9)))
    take_log(log)
    assert_same(list(prepare(Squares(5, log), store, shard_bytes=1)), samples_of(Squares(5)))
    assert take_log(log) == [3, 4]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_real_failure_to_write_is_a_full_disk(store, num_workers):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(StoreError, match="the disk is full"):
            prepare(Squares(100), store, num_workers=num_workers)

    assert exit_code(forked(run)) == 0
    assert not store.exists()


def test_unfinished_work_of_other_inputs_is_not_used(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_save_after(patch, 2)
        with pytest.raises(StoreError):
            prepare(Squares(3), store, shard_bytes=1)
    prepare(Squares(3, offset=1), store, shard_bytes=1)
    prepare(Squares(3, offset=1), tmp_path / "clean", shard_bytes=1)
    assert published(store) == published(tmp_path / "clean")


class Gated(Squares):
    """Its last sample waits for a file."""

    def __getitem__(self, index):
        if index == self.count - 1:
            Path(f"{self.log}.waiting").write_text(str(os.getpid()))
            wait_until(Path(f"{self.log}.go").exists)
        return super().__getitem__(index)


def test_two_at_once_take_turns(store, tmp_path, capfd):
    first = forked(lambda: prepare(Gated(4, tmp_path / "log"), store, shard_bytes=1))
    wait_until((tmp_path / "log.waiting").exists)
    second = forked(lambda: prepare(Squares(4, offset=7), store, shard_bytes=1))
    wait_until(lambda: "Waiting for another prepare" in capfd.readouterr().err)
    (tmp_path / "log.go").touch()
    assert (exit_code(first), exit_code(second)) == (0, 0)
    prepare(Squares(4, offset=7), tmp_path / "clean", shard_bytes=1)
    assert published(store) == published(tmp_path / "clean")


def test_workers_of_a_killed_run_end_and_do_not_block_the_next(store, tmp_path):
    dataset, waiting = Gated(20, tmp_path / "log"), tmp_path / "log.waiting"
    parent = forked(lambda: prepare(dataset, store, shard_bytes=1, num_workers=2))
    wait_until(lambda: waiting.exists() and waiting.read_text())
    status = Path(f"/proc/{waiting.read_text()}/stat")
    parent.kill()

    def has_ended():
        try:
            return status.read_text().rpartition(")")[2].split()[0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_until(has_ended)
    (tmp_path / "log.go").touch()
    assert_same(list(prepare(dataset, store, shard_bytes=1)), samples_of(Squares(20)))


def test_open_readers_keep_their_samples_and_the_shards_go_once_they_close(store):
    first = prepare([{"a": 1}, {"a": 2}], store, shard_bytes=1)
    second = prepare([{"a": 3}], store, shard_bytes=1)
    assert list(prepare([{"a": 4}], store)) == [{"a": 4}]
    pickled = pickle.dumps(first)
    assert list(first) == list(pickle.loads(pickled)) == [{"a": 1}, {"a": 2}]
    del first
    gc.collect()
    prepare([{"a": 4}], store)
    assert len(list((store / "shards").iterdir())) == 2
    assert list(second) == [{"a": 3}]
    with pytest.raises(StoreError, match="was replaced"):
        pickle.loads(pickled)


def test_a_reader_in_another_process_is_respected(store):
    reader = prepare([{"a": 1}], store)
    assert exit_code(forked(lambda: prepare([{"a": 2}], store))) == 0
    assert (list(reader), list(PreparedDataset(store))) == ([{"a": 1}], [{"a": 2}])


def test_without_hard_links_readers_last_until_the_next_run(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    reader = prepare([{"a": 1}], store)
    prepare([{"a": 2}], store)
    assert list(reader) == [{"a": 1}]


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "shards/mine.txt", f"shards/{'0' * 32}/a"])
def test_a_users_folder_is_left_as_it_is(store, name):
    (store / name).parent.mkdir(parents=True)
    (store / name).write_text("mine")
    before = sorted(store.rglob("*"))
    with pytest.raises(StoreError, match="not replaced"):
        prepare([{"a": 1}], store)
    assert (sorted(store.rglob("*")), (store / name).read_text()) == (before, "mine")


def test_a_users_file_inside_an_old_shard_is_kept(store):
    prepare([{"a": 1}], store)
    (note := shard_folders(store)[0] / "note.txt").write_text("mine")
    assert list(prepare([{"a": 2}], store)) == [{"a": 2}]
    assert note.read_text() == "mine"


def flip_a_bit(shard):
    file = max(shard.rglob("*.memmap"), key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def test_verify_names_all_damage_and_prepare_rebuilds_only_that(store, tmp_path):
    dataset = Squares(4, log := tmp_path / "log")
    prepare(dataset, store, shard_bytes=1)
    verify(store)
    clean, shards = published(store), shard_folders(store)
    flip_a_bit(shards[1])
    shutil.rmtree(shards[3])
    with pytest.raises(StoreError) as caught:
        verify(store)
    head, flipped, deleted = str(caught.value).splitlines()
    assert "2 of 4 shards are damaged" in head
    assert flipped == f"file '{shards[1]}': the shard is damaged: its checksum does not match"
    assert deleted == f"file '{shards[3]}': the shard is missing"
    take_log(log)
    prepare(dataset, store, shard_bytes=1)
    assert (take_log(log), published(store)) == ([1, 3], clean)


def test_reordered_manifest_is_damage_that_prepare_mends(store):
    prepare(Squares(2), store, shard_bytes=1)
    clean = published(store)
    (store / "manifest.json").write_text(json.dumps({**clean[0], "shards": clean[0]["shards"][::-1]}))
    with pytest.raises(StoreError, match="manifest is damaged"):
        verify(store)
    prepare(Squares(2), store, shard_bytes=1)
    assert published(store) == clean


def test_a_store_of_format_1_verifies_and_can_be_replaced(store):
    shutil.copytree(Path(__file__).parents[2] / "formats" / "store-1", store)
    verify(store)
    assert list(prepare([{"a": 1}], store)) == [{"a": 1}]
    assert len(list((store / "shards").iterdir())) == 1


@pytest.mark.parametrize(
    "options", [{"num_workers": -1}, {"shard_bytes": 0}, {"executor": "dask"}, {"images": "jpeg"}], ids=str
)
def test_bad_arguments_leave_nothing(store, options):
    with pytest.raises(DataError, match=next(iter(options))):
        prepare([{"a": 1}], store, **options)
    assert not store.exists()
