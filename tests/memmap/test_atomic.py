import errno
import fcntl
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from tensordict import NonTensorData, TensorDict

from mmdata import DataError, Mesh, StoreError, load_memmap, save_memmap
from mmdata.memmap import atomic
from mmdata.memmap.atomic import replace_folder
from mmdata.memmap.staging import Staging
from tests.memmap.trees import described, snapshot, triangle


@pytest.fixture(autouse=True, params=["exchange", "two renames"])
def swap(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(atomic, "_renameat2", None)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def is_ours(folder):
    return names(folder) == ["text"]


def write(path, text, meanwhile=lambda: None):
    with replace_folder(path, is_ours=is_ours) as staging:
        (staging / "text").write_text(text)
        meanwhile()


def fail():
    raise RuntimeError("failed")


@pytest.fixture
def target(tmp_path):
    write(tmp_path / "out", "old")
    return tmp_path / "out"


def assert_holds_only(target, text):
    assert (names(target.parent), (target / "text").read_text()) == ([target.name], text)


def test_the_old_folder_stays_until_the_block_ends(target):
    with replace_folder(target, is_ours=is_ours) as staging:
        assert (staging.parent, names(staging)) == (target.parent, [])
        (staging / "text").write_text("new")
        assert (target / "text").read_text() == "old"
    assert_holds_only(target, "new")


def test_a_failed_block_leaves_the_old_folder_and_nothing_else(target):
    with pytest.raises(RuntimeError, match="failed"):
        write(target, "new", meanwhile=fail)
    assert_holds_only(target, "old")


def test_a_failed_swap_puts_the_old_folder_back(target, monkeypatch):
    rename = atomic.rename_if_vacant
    monkeypatch.setattr(atomic, "_renameat2", None)
    monkeypatch.setattr(
        atomic, "rename_if_vacant", lambda *paths: rename(*paths) if target.exists() else fail()
    )
    with pytest.raises(RuntimeError, match="failed"):
        write(target, "new")
    assert_holds_only(target, "old")


def test_everything_is_flushed_before_the_swap_and_the_parent_after(target, monkeypatch):
    flushed = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, (target / "text").read_text()))
    )
    write(target, "new")
    expected = [(target / "text", "old"), (target, "old"), (target.parent, "new")]
    assert flushed == [(path.stat().st_ino, text) for path, text in expected]


def test_missing_parents_and_the_longest_name_work(tmp_path):
    path = tmp_path / "a" / "b" / ("x" * 255)
    write(path, "old")
    write(path, "new")
    assert_holds_only(path, "new")


def test_a_link_keeps_pointing_at_the_replaced_folder(target):
    link = target.with_name("link")
    link.symlink_to("out")
    write(link, "new")
    assert (link.readlink(), (target / "text").read_text()) == (Path("out"), "new")


def test_the_working_directory_can_be_replaced(target, monkeypatch):
    monkeypatch.chdir(target)
    write(".", "new")
    assert Path("text").read_text() == "new"


def test_a_new_folder_follows_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    previous = os.umask(0o027)
    try:
        write(tmp_path / "out", "old")
    finally:
        os.umask(previous)
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o750
    write(tmp_path / "out", "new")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o750


@pytest.mark.parametrize(("path", "reason"), [(".", "not written here by mmdata"), ("notes", "not a folder")])
def test_what_is_not_ours_is_refused_before_any_work(tmp_path, path, reason):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(StoreError, match=reason):
        write(tmp_path / path, "new", meanwhile=fail)
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_mount_point_is_refused_before_any_work(target, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == target)
    with pytest.raises(StoreError, match="is a mount point"):
        write(target, "new", meanwhile=fail)


def test_a_read_only_folder_is_refused_before_any_work(target, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != target)
    with pytest.raises(StoreError, match="is read-only"):
        write(target, "new", meanwhile=fail)


def test_a_file_added_during_the_block_is_not_lost(target):
    with pytest.raises(StoreError, match="not written here by mmdata"):
        write(target, "new", meanwhile=(target / "notes").touch)
    assert (names(target), names(target.parent)) == (["notes", "text"], ["out"])


def write_and_die(target, calls_to_live):
    """Replace `target` in a child that is killed after so many steps. True if it did not finish."""
    if pid := os.fork():
        return os.WIFSIGNALED(os.waitpid(pid, 0)[1])
    steps = iter(range(calls_to_live))

    def mortal(function):
        def step(*arguments, **keywords):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **keywords)

        return step

    try:
        for name in ["mkdir", "fsync", "rename", "unlink", "rmdir"]:
            setattr(os, name, mortal(getattr(os, name)))
        write(target, "new")
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_step_leaves_a_whole_folder_and_the_next_attempt_tidies_up(target):
    seen = []
    while write_and_die(target, calls_to_live=len(seen)):
        with pytest.raises(RuntimeError, match="failed"):
            write(target, "unused", meanwhile=fail)
        assert names(target.parent) == ["out"]
        seen.append((target / "text").read_text())
        write(target, "old")
    assert seen == sorted(seen, reverse=True)
    assert set(seen) == {"old", "new"}


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_live_attempt_survives_another_and_the_last_to_finish_wins(target, monkeypatch, has_locks):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "no locks")

    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    write(target, "outer", meanwhile=lambda: write(target, "inner"))
    assert_holds_only(target, "outer")


def test_many_saves_at_once_leave_one_whole_tree(tmp_path):
    def save(number):
        save_memmap(TensorDict({str(number): torch.tensor(number)}), tmp_path / "out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(40)))
    [(key, value)] = load_memmap(tmp_path / "out").items()
    assert (int(key), names(tmp_path)) == (value.item(), ["out"])
    assert names(tmp_path / "out") == [f"{key}.memmap", "meta.json", "mmdata.json"]


def test_a_mesh_can_be_saved_over_the_folder_that_it_was_loaded_from(tmp_path):
    triangle().save(tmp_path / "mesh")
    mesh = Mesh.load(tmp_path / "mesh")
    mesh.points[2, 1] = 5.0
    mesh.save(tmp_path / "mesh")
    assert described(Mesh.load(tmp_path / "mesh")) == described(mesh) == described(triangle(5.0))


def test_a_save_leaves_no_file_of_the_one_before_even_a_damaged_one(tmp_path):
    save_memmap(triangle(), tmp_path)
    (tmp_path / "meta.json").write_text("{")
    save_memmap(TensorDict({"x": torch.ones(1)}), tmp_path)
    assert names(tmp_path) == ["meta.json", "mmdata.json", "x.memmap"]


def test_a_refused_value_leaves_the_earlier_save(tmp_path):
    save_memmap(triangle(), tmp_path / "out")
    before = snapshot(tmp_path)
    with pytest.raises(DataError):
        save_memmap(TensorDict({"x": torch.ones(1), "y": NonTensorData(b"")}), tmp_path / "out")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("added", ["notes.txt", "point_data/mine.memmap"])
def test_a_file_that_a_user_put_in_a_saved_folder_is_named_and_kept(tmp_path, added):
    save_memmap(triangle(), tmp_path)
    (tmp_path / added).write_text("mine")
    with pytest.raises(StoreError, match=f"holds '{added}', which was added after the save"):
        save_memmap(triangle(), tmp_path)
    assert (tmp_path / added).read_text() == "mine"


def test_a_folder_that_tensordict_wrote_is_not_ours(tmp_path):
    TensorDict({"x": torch.ones(1)}).memmap(tmp_path)
    with pytest.raises(StoreError, match="not written here by mmdata"):
        save_memmap(triangle(), tmp_path)


def test_a_folder_set_aside_yields_to_one_that_another_save_just_put_in_place(tmp_path, monkeypatch):
    staging = Staging(tmp_path / "out", tmp_path / ".attempt.lock")
    (staging.set_aside / "earlier").mkdir(parents=True)
    rename = os.rename

    def lose_the_race(source, target):
        if target == staging.target:
            (staging.target / "newer").mkdir(parents=True)
        rename(source, target)

    monkeypatch.setattr(os, "rename", lose_the_race)
    staging.clear()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "newer"]
