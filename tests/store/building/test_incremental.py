"""`prepare` builds only what an edit touches, and gives what a clean build gives."""

import functools
import importlib
import json
import os
import random
import shutil
import sys
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image
from torch.utils.data import Subset

from mmdata import (
    ConcatDataset,
    Message,
    PreparedDataset,
    SFTDataset,
    StoreError,
    multimodal_instruct_dataset,
    prepare,
)
from mmdata.errors import DataLossWarning
from mmdata.messages.message import meshes_of
from mmdata.store.building import recipe
from mmdata.store.building.changes import code
from mmdata.store.building.changes.fingerprint import fingerprint
from mmdata.transforms import SamplePoints
from tests.samples import BLUE, RED, assert_same, bytes_transform, strip, write_jsonl, write_ply
from tests.store.building.prepare_support import take_log

SHARD_BYTES = 12_000


def with_colours(sample):
    images = [image for message in sample["messages"] for image in message.get_media()]
    return {**bytes_transform(sample), "colours": [image.getpixel((0, 0)) for image in images]}


def paint(file, colour):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (2, 2), colour).save(file)


def row_of(number):
    return {"input": f"q{number}", "output": "a" * (1 + number % 5), "image": f"images/{number}.png"}


def project(folder, n_rows):
    for number in range(n_rows):
        paint(folder / "images" / f"{number}.png", (number % 256, 0, 0))
    rows = list(map(row_of, range(n_rows)))
    write_jsonl(folder / "rows.jsonl", rows)
    return rows


def dataset_in(folder, **options):
    return multimodal_instruct_dataset(with_colours, source=folder / "rows.jsonl", **options)


class Store:
    """Calling it prepares a dataset, checks the samples, and returns how many shards are new."""

    def __init__(self, path, capsys):
        self.path, self._capsys, self.names = path, capsys, set()

    def __call__(self, dataset, **options):
        stored = prepare(dataset, self.path, **{"shard_bytes": SHARD_BYTES} | options)
        self.said = self._capsys.readouterr().err
        for epoch in range(1 + stored.random):
            stored.set_epoch(epoch)
            (dataset.dataset if isinstance(dataset, Subset) else dataset).set_epoch(epoch)
            assert_same(list(stored), list(dataset))
        before, self.names = self.names, {entry.name for entry in stored.manifest.shards}
        return len(self.names - before)

    def is_kept(self, dataset):
        self(dataset)
        return "is up to date" in self.said


@pytest.fixture
def store(tmp_path, capsys):
    return Store(tmp_path / "store", capsys)


@pytest.mark.filterwarnings("ignore::mmdata.errors.DataLossWarning")
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_always_equal_a_clean_build(tmp_path, store, seed):
    draw, rows = random.Random(seed), project(tmp_path, 24)
    for number, row in enumerate(rows):
        row["mesh"] = f"{number % 3}.ply"
        write_ply(tmp_path / row["mesh"], strip(2 + number % 3))
    options = [
        {"mesh_transform": SamplePoints(4)},
        {"mesh_transform": SamplePoints(4), "on_error": "skip", "streaming": True},
        {"filter_fn": lambda row: len(row["output"]) != 2, "on_error": "skip"},
    ][seed]

    def edit():
        at, number = draw.randrange(len(rows)), draw.randrange(24)
        match draw.choice(["append", "insert", "delete", "edit", "swap", "paint", "mesh", "remove"]):
            case "append":
                rows.append(row_of(number) | {"input": f"new {draw.random()}"})
            case "insert":
                rows.insert(at, dict(draw.choice(rows)))
            case "delete":
                del rows[at]
            case "edit":
                rows[at]["output"] += "b"
            case "swap":
                rows[at], rows[0] = rows[0], rows[at]
            case "mesh":
                write_ply(tmp_path / f"{number % 3}.ply", strip(1 + number))
            case "remove" if "on_error" in options:
                (tmp_path / "images" / f"{number}.png").unlink(missing_ok=True)
            case _:
                paint(tmp_path / "images" / f"{number}.png", (0, draw.randrange(256), 0))

    for _ in range(5):
        write_jsonl(tmp_path / "rows.jsonl", rows)
        store(dataset_in(tmp_path, **options))
        for _ in range(draw.randrange(2, 5)):
            edit()
    write_jsonl(tmp_path / "rows.jsonl", rows)
    store(dataset_in(tmp_path, **options))
    clean = prepare(dataset_in(tmp_path, **options), tmp_path / "clean", shard_bytes=SHARD_BYTES)
    assert_same(list(PreparedDataset(store.path)), list(clean))


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: ConcatDataset([each])])
def test_one_edit_rewrites_at_most_two_shards_though_later_rows_draw_anew(tmp_path, store, wrap):
    write_ply(tmp_path / "m.ply", strip(3))
    rows = [{"input": f"q{number}", "output": "a", "mesh": "m.ply"} for number in range(60)]

    def n_new():
        write_jsonl(tmp_path / "rows.jsonl", rows)
        return store(wrap(dataset_in(tmp_path, mesh_transform=SamplePoints(4))))

    assert n_new() > 5
    rows.insert(3, rows[0] | {"input": "inserted"})
    assert 1 <= n_new() <= 2
    assert "rows are new or have changed. Building " in store.said
    del rows[20]
    assert n_new() <= 2
    rows[40]["output"] = "edited"
    assert 1 <= n_new() <= 2


@pytest.mark.filterwarnings("ignore:.*one draw")
def test_a_stored_draw_follows_its_rows_number(store):
    def counting_points(sample):
        return {**bytes_transform(sample), "x": meshes_of(sample["messages"])[0].points[0, 0].item()}

    rows = [{"input": f"q{number}", "output": "a", "mesh": strip(9)} for number in range(30)]
    for start in (1, 0):
        store(
            multimodal_instruct_dataset(counting_points, source=rows[start:], mesh_transform=SamplePoints(4))
        )
        assert not PreparedDataset(store.path).random


def test_a_changed_image_builds_its_shard_and_is_named(tmp_path, store):
    project(tmp_path, 60)
    assert store(dataset_in(tmp_path)) > 3
    paint(tmp_path / "images" / "31.png", BLUE)
    assert store(dataset_in(tmp_path)) == 1
    assert f"{tmp_path}/images/31.png has changed. Building " in store.said
    assert f" of 60 rows, in 1 of {len(store.names)} parts" in store.said
    assert store(dataset_in(tmp_path), force=True) == 0
    assert "anew: it is forced" in store.said
    assert "keeping" not in store.said


def class_folder(folder):
    return multimodal_instruct_dataset(
        with_colours, source=folder / "classes", templates={"input": "What?", "output": "{label}"}
    )


@pytest.mark.parametrize(
    "make",
    [
        dataset_in,
        lambda folder: dataset_in(folder, image_dir=folder),
        lambda folder: dataset_in(Path()),
        lambda folder: multimodal_instruct_dataset(with_colours, source=list(map(row_of, range(5)))),
        class_folder,
    ],
)
def test_a_project_that_is_touched_moved_copied_or_linked_builds_nothing(tmp_path, capsys, monkeypatch, make):
    project(tmp_path / "a", 5)
    for name in "xy":
        paint(tmp_path / "a" / "classes" / name / "0.png", RED)

    def is_kept(name):
        monkeypatch.chdir(tmp_path / name)
        return Store(tmp_path / name / "store", capsys).is_kept(make(tmp_path / name))

    assert not is_kept("a")
    for file in (tmp_path / "a").rglob("*.*"):
        file.touch()
        file.chmod(0o700)
    paint(tmp_path / "a" / "images" / "unrelated.png", RED)
    with (tmp_path / "a" / "rows.jsonl").open("a") as stream:
        stream.write("\n\n")
    assert is_kept("a")
    (tmp_path / "a").rename(tmp_path / "b")
    assert is_kept("b")
    shutil.copytree(tmp_path / "b", tmp_path / "c", copy_function=shutil.copy)
    (tmp_path / "link").symlink_to(tmp_path / "c")
    assert is_kept("c")
    assert is_kept("link")
    for file in ("images/1.png", "classes/x/0.png"):
        paint(tmp_path / "c" / file, BLUE)
    assert (is_kept("b"), is_kept("c")) == (True, False)


@pytest.mark.parametrize(("library", "is_kept"), [("vtk", True), ("datasets", True), ("pillow", False)])
def test_only_a_library_that_the_samples_use_counts(tmp_path, store, monkeypatch, library, is_kept):
    project(tmp_path, 2)
    store(dataset_in(tmp_path))
    (info := tmp_path / "newer" / f"{library}-999.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {library}\nVersion: 999\n")
    monkeypatch.syspath_prepend(info.parent)
    code.version_of.cache_clear()
    try:
        assert store.is_kept(dataset_in(tmp_path)) == is_kept
    finally:
        code.version_of.cache_clear()
    assert ("and is now 999" in store.said) != is_kept


def test_the_message_names_the_part_of_the_recipe_that_changed(tmp_path, store, monkeypatch):
    project(tmp_path, 2)
    store(dataset_in(tmp_path))
    store(dataset_in(tmp_path, train_on_input=True))
    assert "anew: the message transform has changed" in store.said
    monkeypatch.setattr(recipe, "SAMPLE_VERSION", recipe.SAMPLE_VERSION + 1)
    store(dataset_in(tmp_path, train_on_input=True))
    assert "anew: the way that mmdata builds samples has changed" in store.said


def test_a_library_installed_into_a_folder_of_its_own_leaves_reuse_on(tmp_path, store, monkeypatch):
    (target := tmp_path / "target" / "targeted-1.dist-info").mkdir(parents=True)
    (target / "METADATA").write_text("Name: targeted\nVersion: 1\n")
    (target / "RECORD").write_text("targeted.py,,\n")
    source = "import threading\nLOCK = threading.Lock()\ndef same(x):\n with LOCK: return x\n"
    target.with_name("targeted.py").write_text(source)
    monkeypatch.syspath_prepend(target.parent)
    monkeypatch.delitem(sys.modules, "targeted", raising=False)
    same = importlib.import_module("targeted").same
    dataset = multimodal_instruct_dataset(
        lambda x: bytes_transform(same(x)), source=[{"input": "q", "output": "a"}]
    )
    with warnings.catch_warnings(action="error"):
        assert [store.is_kept(dataset) for _ in range(2)] == [False, True]


class ReadsNatively:
    """Arrow opens the file in compiled code."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, row):
        with pa.OSFile(os.path.join(self.folder, row["image"])) as file:  # noqa: PTH118
            answer = file.read().hex()
        return {"messages": [Message("user", row["input"]), Message("assistant", answer)]}


@pytest.mark.parametrize("folder", ["", "held", "absolute"])
def test_an_image_that_compiled_code_opens_from_the_row_counts(tmp_path, store, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    rows = project(tmp_path / folder, 20)
    transform = ReadsNatively(tmp_path / folder if folder == "absolute" else folder)
    dataset = SFTDataset(source=rows, message_transform=transform, model_transform=bytes_transform)
    assert store(dataset) > 3
    paint(tmp_path / folder / "images" / "7.png", BLUE)
    assert store(dataset) == 1
    assert " in 1 of " in store.said


def test_another_folder_in_a_transform_counts(tmp_path, store):
    for name, colour in (("v1", RED), ("v2", BLUE)):
        paint(tmp_path / name / "a.png", colour)
        transform = functools.partial(
            lambda read, row: read(row | {"image": "a" + ".png"}), ReadsNatively(tmp_path / name)
        )
        assert store(
            SFTDataset(source=[{"input": "q"}], message_transform=transform, model_transform=bytes_transform)
        )


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(8)])
def test_a_warm_cache_is_left_alone_and_counts_by_what_it_holds(tmp_path, store, cache):
    def run():
        read = cache(lambda name: json.loads((tmp_path / name).read_text()))
        read("k.json")
        rows = [{"input": "q", "output": "a"}]
        is_kept = store.is_kept(
            multimodal_instruct_dataset(lambda x: {**bytes_transform(x), "k": read("k.json")}, source=rows)
        )
        assert read.cache_info().misses == 1
        return is_kept

    for text in "12":
        (tmp_path / "k.json").write_text(text)
        assert (run(), run()) == (False, True)


def test_a_file_that_a_transform_keeps_for_later_rows_counts_for_all(tmp_path, store):
    def dataset():
        read = functools.cache(lambda: (tmp_path / "k.txt").read_text())
        rows = [{"input": f"q{number}", "output": "a"} for number in range(60)]
        return multimodal_instruct_dataset(
            lambda sample: {**bytes_transform(sample), "k": read()}, source=rows
        )

    for text in "12":
        (tmp_path / "k.txt").write_text(text)
        assert store(dataset()) == len(store.names) > 1


@pytest.mark.filterwarnings("ignore:skipp")
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("place", ["data", "here"])
def test_a_skipped_row_returns_wherever_its_file_arrives(tmp_path, store, monkeypatch, streaming, place):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    project(tmp_path / "data", 102)
    (tmp_path / "data" / "images" / "50.png").unlink()
    for n_samples in (101, 102):
        store(dataset_in(tmp_path / "data", on_error="skip", streaming=streaming))
        assert len(PreparedDataset(store.path)) == n_samples
        paint(tmp_path / place / "images" / "50.png", BLUE)
    assert " in 1 of " in store.said


def test_a_streams_filter_may_ask_whether_a_file_exists(tmp_path, store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = project(tmp_path, 2)
    write_jsonl(tmp_path / "rows.jsonl", [*rows, row_of(2)])
    for n_samples in (2, 3):
        store(dataset_in(tmp_path, streaming=True, filter_fn=lambda row: Path(row["image"]).exists()))
        assert len(PreparedDataset(store.path)) == n_samples
        paint("images/2.png", BLUE)


class Logging:
    random = reads_meshes = False

    def __init__(self, log):
        self.log = log

    def __call__(self, sample):
        with self.log.open("a") as stream:
            print(os.getpid(), file=stream)
        return bytes_transform(sample)


def test_skipping_builds_each_sample_once_and_in_the_workers(tmp_path):
    rows = [{"input": f"q{number}", "output": None if number in (5, 200) else "a"} for number in range(400)]

    def run(rows):
        dataset = multimodal_instruct_dataset(
            Logging(tmp_path / "log"),
            source=rows,
            on_error="skip",
            filter_fn=lambda row: row["input"] != "q1",
        )
        with pytest.warns(DataLossWarning, match=f"skipped 2 of {len(rows)} rows"):
            stored = prepare(dataset, tmp_path / "store", num_workers=2)
        assert len(dataset) == len(stored) == len(rows) - 3
        builders = take_log(tmp_path / "log")
        assert_same(dataset[-1], stored[-1])
        take_log(tmp_path / "log")
        return [error.row for error in dataset.skipped], builders

    skipped, builders = run(rows)
    assert (skipped, len(builders) - builders.count(os.getpid())) == ([5, 200], 397)
    assert builders.count(os.getpid()) <= 8
    assert run([rows[2] | {"input": "first"}, *rows])[0] == [6, 201]


def test_a_large_dataset_finds_its_bad_rows_on_first_use_with_the_transforms_that_it_was_given():
    rows = [{"input": f"q{number}", "output": None if number == 5 else "a"} for number in range(101)]
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, on_error="skip")
    assert repr(dataset) == "SFTDataset(101 unchecked rows)"
    dataset.message_transform = lambda row: {
        "messages": [Message("user", "q"), Message("assistant", row["input"])]
    }
    with pytest.warns(DataLossWarning, match="skipped 1 of 101"):
        assert bytes(dataset[5]["tokens"]).endswith(b"q6")


def test_a_subset_builds_only_where_its_own_rows_change(tmp_path, store):
    rows = project(tmp_path, 10)
    store(Subset(dataset_in(tmp_path), [7, 2]))
    write_jsonl(tmp_path / "rows.jsonl", [*rows, row_of(0)])
    assert store.is_kept(Subset(dataset_in(tmp_path), [7, 2]))
    assert not store.is_kept(Subset(dataset_in(tmp_path), [7, 3]))


def test_equal_rows_neither_share_one_huge_task_nor_get_a_shard_each(tmp_path):
    for value in range(8):
        samples = [{"value": value}] * 200
        stored = prepare(samples, tmp_path, shard_bytes=400)
        assert list(stored) == samples
        assert len(stored.manifest.shards) < 30


def test_a_store_can_hold_its_huge_meshes(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", 1)
    strip(9).save(tmp_path / "huge")
    rows = [{"input": "q", "output": "a", "mesh": str(tmp_path / "huge")}]
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(4))
    expected, stores = (
        dataset[0],
        {each: prepare(dataset, tmp_path / each, meshes=each) for each in ("copy", "auto")},
    )
    shutil.rmtree(tmp_path / "huge")
    assert_same(stores["copy"][0], expected)
    with pytest.raises(StoreError, match="refers to this mesh folder"):
        stores["auto"][0]


def test_a_transform_that_reads_the_file_of_rows_counts_it_for_all(tmp_path, store):
    rows, file = [{"input": f"q{number}", "output": "a"} for number in range(60)], tmp_path / "rows.jsonl"

    def with_example(sample):
        return bytes_transform(sample) | {"example": file.read_text()[:30]}

    for rows[0]["output"] in "ab":
        assert store(multimodal_instruct_dataset(with_example, source=write_jsonl(file, rows))) > 1


def test_another_version_of_the_data_is_no_move(tmp_path, store):
    for name in ("v1", "v2"):
        project(tmp_path / name, 1)
        transform = functools.partial(
            lambda at, x: bytes_transform(x) | {"at": at.parts[-2]}, tmp_path / name / "images"
        )
        assert store(multimodal_instruct_dataset(transform, source=tmp_path / name / "rows.jsonl")) == 1


def test_a_text_that_looks_like_a_path_counts_as_text(store):
    for text in ("/", "//", "/a", "/a/", "/a/.", "/b/../a", "/b"):
        transform = functools.partial(lambda text, sample: bytes_transform(sample) | {"text": text}, text)
        assert store(multimodal_instruct_dataset(transform, source=[{"input": "q", "output": "a"}])) == 1


def test_an_image_of_an_image_folder_builds_its_shard_alone(tmp_path, store):
    rows = [{"file_name": row.pop("image"), **row} for row in project(tmp_path / "data", 60)]
    (tmp_path / "data" / "rows.jsonl").unlink()
    write_jsonl(tmp_path / "data" / "metadata.jsonl", rows)
    for is_changed in (False, True):
        n_new = store(
            multimodal_instruct_dataset(with_colours, source=tmp_path / "data", cache_dir=tmp_path / "c")
        )
        assert (n_new == 1 and " in 1 of " in store.said) == is_changed
        paint(tmp_path / "data" / "images" / "7.png", BLUE)


@pytest.mark.parametrize("changed", ["tools-1.dist-info/RECORD", "my_tools/inner.py"])
def test_a_library_counts_by_its_files_whatever_its_distribution_is_called(tmp_path, monkeypatch, changed):
    files = {"tools-1.dist-info/RECORD": "my_tools/_fast.so,sha256=", "my_tools/inner.py": "K = "}
    digests = []
    for number, value in enumerate("112"):
        for name, start in (files | {"my_tools/__init__.py": "#"}).items():
            (file := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(start + (value if name == changed else "0"))
        monkeypatch.syspath_prepend(tmp_path / str(number))
        monkeypatch.delitem(sys.modules, "my_tools", raising=False)
        code.library_identity.cache_clear()
        digests.append(fingerprint(importlib.import_module("my_tools")).digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_few_rows_make_one_shard_whatever_they_hold(tmp_path):
    for start in range(0, 400, 20):
        samples = [{"value": value} for value in range(start, start + 20)]
        assert len(prepare(samples, tmp_path, shard_bytes=4000).manifest.shards) == 1


def test_a_program_may_still_set_a_datasets_skipped():
    dataset = multimodal_instruct_dataset(bytes_transform, source=[{"input": "q", "output": "a"}])
    dataset.skipped = ["mine"]
    dataset.skipped.append("more")
    assert dataset.skipped == ["mine", "more"]
