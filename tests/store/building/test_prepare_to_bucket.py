import io
import shutil
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from itertools import count

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from mmdata import (
    ConcatDataset,
    DataError,
    PreparedDataset,
    StoreError,
    multimodal_instruct_dataset,
    prepare,
    verify,
)
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.stores.paths import store_paths
from mmdata.store.building import bucket_area
from mmdata.store.format.bucket import Bucket
from mmdata.transforms import SamplePoints
from tests.samples import assert_same, bytes_transform, strip, write_jsonl, write_ply
from tests.store.building.prepare_support import Squares, exit_code, forked, samples_of, take_log


@pytest.fixture
def url(bucket):
    return f"{bucket}/store"


@pytest.fixture
def options(storage_options):
    return {"storage_options": storage_options}


def objects(s3, url, *, hidden=False):
    found = s3.cat(s3.find(url))
    named = {name.removeprefix(url.removeprefix("s3://") + "/"): data for name, data in found.items()}
    return {name: data for name, data in named.items() if hidden or not name.startswith(".")}


def test_a_bucket_gets_the_local_stores_files_and_no_credentials(url, options, s3, tmp_path, capsys):
    local = prepare(Squares(3), tmp_path / "local", shard_bytes=1)
    assert_same(list(prepare(Squares(3), url, shard_bytes=1, num_workers=2, **options)), list(local))
    stored = objects(s3, url)
    assert stored.pop("manifest.json") == (local.path / "manifest.json").read_bytes()
    assert stored.keys() == {f"shards/{entry.name}.tar" for entry in local.manifest.shards}
    for name, data in stored.items():
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        folder = local.path / name.removesuffix(".tar")
        assert files == {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*.*")}
    assert (
        b"made-up" not in b"".join(objects(s3, url, hidden=True).values()) + capsys.readouterr().err.encode()
    )


def test_only_what_is_missing_is_built_again(url, options, s3, tmp_path, capsys):
    dataset = Squares(3, log := tmp_path / "log")
    second = prepare(dataset, url, shard_bytes=1, **options).manifest.shards[1]
    clean = objects(s3, url, hidden=True)
    take_log(log)
    prepare(dataset, url, shard_bytes=1, **options)
    assert (take_log(log), f"{url} is up to date" in capsys.readouterr().err) == ([], True)
    s3.rm(f"{url}/shards/{second.name}.tar")
    prepare(dataset, url, shard_bytes=1, **options)
    assert (take_log(log), objects(s3, url, hidden=True)) == ([1], clean)


def die_before_request(step):
    """SIGKILL this process just before it changes an object for the `step`-th time."""
    steps = count()

    def dying(change):
        def call(*arguments):
            if next(steps) == step:
                signal.raise_signal(signal.SIGKILL)
            change(*arguments)

        return call

    Bucket.write, Bucket.delete = dying(Bucket.write), dying(Bucket.delete)


@pytest.mark.parametrize("replacing", [False, True])
@pytest.mark.slow
def test_a_kill_at_every_request_leaves_old_new_or_unfinished_and_a_rerun_mends_it(
    bucket, options, s3, tmp_path, replacing
):
    old, new = Squares(1, offset=5), Squares(2, log := tmp_path / "log", offset=9)
    prepare(new, f"{bucket}/clean", shard_bytes=1, **options)
    clean, seen, rebuilt = objects(s3, f"{bucket}/clean"), [], []

    def run_until(step, url):
        die_before_request(step)
        prepare(new, url, shard_bytes=1, **options)

    for step in count():
        url = f"{bucket}/{step}"
        if replacing:
            prepare(old, url, shard_bytes=1, **options)
        code = exit_code(forked(partial(run_until, step, url)))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        if replacing:
            assert_same(list(PreparedDataset(url, **options)), samples_of(old))
        else:
            with pytest.raises(StoreError, match="unfinished" if step else "no store"):
                PreparedDataset(url, **options)
        seen.append(step)
        take_log(log)
        prepare(new, url, shard_bytes=1, **options)
        rebuilt.append(take_log(log))
        assert clean.items() <= objects(s3, url).items()
        verify(url, **options)
    assert len(seen) >= 6
    assert (rebuilt[-1], [1] in rebuilt) == ([], True)


def test_replaced_shards_stay_for_their_readers_and_go_after_a_week(url, options, s3, monkeypatch):
    first = prepare([{"a": 1}], url, **options)
    prepare([{"a": 2}], url, **options)
    assert list(prepare([{"a": 3}], url, **options)) == [{"a": 3}]
    assert (list(first), len(s3.ls(f"{url}/shards"))) == ([{"a": 1}], 3)
    monkeypatch.setattr(bucket_area, "_KEPT_FOR", timedelta(seconds=-60))
    assert list(prepare([{"a": 3}], url, **options)) == [{"a": 3}]
    assert len(s3.ls(f"{url}/shards")) == 1


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "shards/mine.txt"])
def test_a_users_objects_are_left_as_they_are(url, options, s3, name):
    s3.pipe(f"{url}/{name}", b"mine")
    with pytest.raises(StoreError, match="not replaced"):
        prepare([{"a": 1}], url, **options)
    assert objects(s3, url, hidden=True) == {name: b"mine"}


def test_a_bucket_that_does_not_exist_is_named_and_not_made(bucket, options, s3):
    with pytest.raises(StoreError, match="cannot use the storage") as caught:
        prepare([{"a": 1}], f"{bucket}-typo/store", **options)
    assert caught.value.file.startswith(f"{bucket}-typo/store")
    assert not s3.exists(f"{bucket}-typo")


class WithoutTheFile(ThreadPoolExecutor):
    """Runs each task while the file of rows is out of sight, as it is on another machine."""

    def __init__(self, file):
        super().__init__(1)
        self.file = file

    def submit(self, function, *arguments):
        hidden = self.file.rename(self.file.with_suffix(".hidden"))
        (future := super().submit(function, *arguments)).exception()
        hidden.rename(self.file)
        return future


@pytest.mark.filterwarnings("ignore:skipp")
@pytest.mark.parametrize("streaming", [False, True])
def test_an_executors_workers_need_no_file_of_rows(url, options, tmp_path, streaming):
    file = write_jsonl(tmp_path / "rows.jsonl", [{"input": f"q{n}", "output": "a"} for n in range(9)])
    file.write_text(file.read_text() + "{not a row\n")
    dataset = multimodal_instruct_dataset(bytes_transform, source=file, on_error="skip", streaming=streaming)
    dataset = dataset if streaming else ConcatDataset([dataset, [{"tokens": [1]}], dataset])
    with WithoutTheFile(file) as executor:
        stored = prepare(dataset, url, executor=executor, shard_bytes=3000, **options)
    assert_same(list(stored), list(dataset))


def test_a_bucket_holds_its_huge_meshes(url, options, tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", 1)
    strip(9).save(tmp_path / "huge")
    rows = [{"input": "q", "output": "a", "mesh": str(tmp_path / "huge")}]
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(4))
    expected, stored = dataset[0], prepare(dataset, url, **options)
    (tmp_path / "huge").rename(tmp_path / "gone")
    assert_same(stored[0], expected)


def test_rows_at_a_url_count_by_their_contents_and_their_folder(bucket, options, s3, tmp_path, capsys):
    for folder, n_cells in (("v1", 1), ("v2", 2)):
        write_ply(tmp_path / "m.ply", strip(n_cells))
        s3.put(str(tmp_path / "m.ply"), f"{bucket}/{folder}/m.ply")
        s3.pipe(f"{bucket}/{folder}/rows.jsonl", b'{"input": "q", "output": "a", "mesh": "m.ply"}\n')
        for is_repeat in (False, True):
            source, cache = f"{bucket}/{folder}/rows.jsonl", tmp_path / "copies"
            dataset = multimodal_instruct_dataset(bytes_transform, source=source, cache_dir=cache, **options)
            assert prepare(dataset, tmp_path / "store")[0]["meshes"][0].n_cells == n_cells
            assert ("is up to date" in capsys.readouterr().err) == is_repeat
            shutil.rmtree(cache)


def test_a_store_that_is_downloaded_keeps_its_shards(url, options, s3, tmp_path):
    dataset = Squares(2, log := tmp_path / "log")
    prepare(dataset, url, shard_bytes=1, meshes="copy", **options)
    s3.get(url, str(tmp_path / "store"), recursive=True)
    take_log(log)
    stored = prepare(dataset, tmp_path / "store", shard_bytes=1, meshes="copy")
    assert (take_log(log), stored.uses_cache) == ([], False)
    assert_same(list(stored), samples_of(Squares(2)))


@pytest.mark.filterwarnings("ignore:skipp")
def test_a_row_that_was_skipped_for_its_url_is_tried_again(bucket, options, s3, tmp_path, capsys):
    write_ply(tmp_path / "m.ply", strip(1))
    rows = [{"input": "q", "output": "a", "mesh": f"{bucket}/{name}.ply"} for name in "ab"]
    dataset = multimodal_instruct_dataset(
        bytes_transform, source=rows, on_error="skip", streaming=True, **options
    )
    for n_samples, name in enumerate("ab", 1):
        s3.put(str(tmp_path / "m.ply"), f"{bucket}/{name}.ply")
        assert [len(prepare(dataset, tmp_path / "store")) for _ in range(2)] == [n_samples] * 2
        assert capsys.readouterr().err.count("is up to date") == 1
    s3.rm(s3.find(bucket))
    with pytest.raises(DataError, match="every row was skipped"):
        prepare(dataset, tmp_path / "store", force=True)
    assert len(PreparedDataset(tmp_path / "store")) == 2


def test_a_fault_of_the_storage_is_not_taken_for_damage(monkeypatch):
    prepare([{"a": 1}], url := "memory://faulty/store")
    read = MemoryFileSystem.cat_file

    def refuse_shards(files, path, **options):
        if path.endswith(".tar"):
            raise PermissionError("Access Denied")
        return read(files, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", refuse_shards)
    monkeypatch.setattr("mmdata.store.reading.downloads._PAUSES", ())
    with pytest.raises(StoreError, match="Access Denied") as caught:
        verify(url)
    assert (caught.value.code, "Delete" in str(caught.value)) == ("network_fault", False)


def test_a_lists_stores_in_a_bucket_have_the_same_names_from_anywhere(tmp_path, monkeypatch):
    def names(project):
        (tmp_path / project).mkdir()
        monkeypatch.chdir(tmp_path if project == "a" else tmp_path / project)
        sections = [{"source": f"{tmp_path}/{project}/{folder}/rows.jsonl"} for folder in "xy"]
        return store_paths("memory://lists", dataset_parts(sections))

    assert (first := names("a")) == names("b")
    assert len(set(first)) == 2
