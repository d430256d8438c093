import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import datasets
import pytest
import torch
from torch.utils.data import ChainDataset

from mmdata import (
    ConcatDataset,
    DataError,
    MixedDataset,
    PackedDataset,
    PreparedDataset,
    StoreError,
    multimodal_instruct_dataset,
    prepare,
    progress,
)
from mmdata.store.format.manifest import read_manifest
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, strip, write_jsonl, write_ply
from tests.store.building.prepare_support import Squares, local_cluster, published, samples_of, shard_folders


def rows(count):
    return [{"input": f"q{number}", "output": "a" * (1 + number % 7)} for number in range(count)]


def stream_of(rows, **options):
    source = datasets.Dataset.from_list(rows).to_iterable_dataset(num_shards=2)
    return multimodal_instruct_dataset(bytes_transform, source=source, streaming=True, **options)


@pytest.mark.parametrize("streaming", [False, True])
def test_contents_do_not_depend_on_who_builds_them(tmp_path, rows_file, vlm_transform, streaming):
    dataset = multimodal_instruct_dataset(
        vlm_transform, source=rows_file, column_map=COLUMN_MAP, streaming=streaming
    )
    assert_same(list(prepare(dataset, tmp_path / "here", shard_bytes=4000)), list(dataset))
    assert len(shard_folders(tmp_path / "here")) > 1
    with ThreadPoolExecutor(2) as threads:
        for name, options in {"pool": {"num_workers": 3}, "threads": {"executor": threads}}.items():
            prepare(dataset, tmp_path / name, shard_bytes=4000, **options)
            assert published(tmp_path / name) == published(tmp_path / "here")


@pytest.mark.slow
def test_a_spawned_executor_gets_closures_and_sends_back_warnings(tmp_path):
    def transform(sample, extra=7):
        if multiprocessing.parent_process():
            warnings.warn("from a worker", stacklevel=1)
        return {**bytes_transform(sample), "extra": extra}

    dataset = multimodal_instruct_dataset(transform, source=rows(300))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool, pytest.warns(UserWarning, match="from a worker"):
        stored = prepare(dataset, tmp_path, executor=pool)
    assert_same(list(stored), list(dataset))


def test_a_dataset_that_cannot_be_sent_says_so(tmp_path):
    dataset = Squares(2)
    dataset.lock = threading.Lock()
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="fingerprinted"):  # noqa: SIM117
        with pytest.raises(DataError, match="cannot be pickled"):
            prepare(dataset, tmp_path, executor=pool)


def test_the_first_bad_row_is_reported_whichever_worker_fails_first(tmp_path):
    bad = rows(600)
    bad[149]["output"] = bad[150]["output"] = None
    with pytest.raises(DataError) as caught:
        prepare(multimodal_instruct_dataset(bytes_transform, source=bad), tmp_path, num_workers=3)
    assert (caught.value.row, caught.value.column) == (149, "output")


class Fatal(Squares):
    """The first process to build the middle sample dies."""

    def __getitem__(self, index):
        if index == self.count // 2 and not (mark := Path(f"{self.log}.died")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


def test_a_dead_pool_worker_is_an_error_and_a_rerun_goes_on(tmp_path, capsys):
    dataset = Fatal(20, tmp_path / "log")
    with pytest.raises(StoreError, match="a worker died"):
        prepare(dataset, tmp_path / "store", shard_bytes=1, num_workers=2)
    assert_same(list(prepare(dataset, tmp_path / "store", shard_bytes=1)), samples_of(Squares(20)))
    assert "keeping" in capsys.readouterr().err


@pytest.mark.slow
def test_dask_cluster_with_a_worker_killed_part_way(tmp_path):
    Client = pytest.importorskip("distributed").Client

    prepare(Squares(20), tmp_path / "clean", shard_bytes=1)
    with local_cluster(tmp_path, n_workers=2) as address, Client(address, set_as_default=False) as client:
        dataset = Fatal(20, tmp_path / "log")
        prepare(dataset, tmp_path / "store", shard_bytes=1, executor=client.get_executor())
    assert (tmp_path / "log.died").exists()
    assert read_manifest(tmp_path / "store").shards == read_manifest(tmp_path / "clean").shards
    assert published(tmp_path / "store")[1] == published(tmp_path / "clean")[1]


def test_a_stream_is_stored_whole_and_in_order_on_any_rank(tmp_path, monkeypatch):
    dataset = stream_of(rows(50), filter_fn=lambda row: len(row["output"]) > 1)
    expected = list(dataset)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name, workers in (("here", 0), ("pool", 2)):
        assert_same(list(prepare(dataset, tmp_path / name, num_workers=workers, shard_bytes=4000)), expected)
    assert published(tmp_path / "pool") == published(tmp_path / "here")
    assert_same(list(prepare(ChainDataset([dataset, dataset]), tmp_path / "chain")), expected * 2)


def test_a_stream_counts_by_the_rows_that_it_gives(tmp_path, capsys):
    prepare(stream_of(rows(6)), tmp_path, shard_bytes=1)
    prepare(stream_of(rows(6)), tmp_path, shard_bytes=1)
    assert "is up to date: 6 samples" in capsys.readouterr().err
    changed = [*rows(4), {"input": "new", "output": "row"}]
    assert_same(list(prepare(stream_of(changed), tmp_path, shard_bytes=1)), list(stream_of(changed)))
    assert "keeping 4 of 5 parts" in capsys.readouterr().err


def test_a_generator_is_stored_by_one_process(tmp_path):
    with pytest.warns(UserWarning, match=r"fingerprinted|one process") as caught:
        stored = prepare(({"a": a} for a in range(3)), tmp_path, num_workers=2)
    assert (list(stored), len(caught)) == ([{"a": 0}, {"a": 1}, {"a": 2}], 2)


@pytest.mark.filterwarnings("ignore:skipp")
@pytest.mark.parametrize("streaming", [False, True])
def test_skipped_rows_are_in_the_summary_and_return_when_mended(tmp_path, capsys, streaming):
    source = write_jsonl(tmp_path / "rows.jsonl", [*rows(2), {"input": "q", "output": "a", "mesh": "m.ply"}])

    def run():
        dataset = multimodal_instruct_dataset(
            bytes_transform, source=source, on_error="skip", streaming=streaming
        )
        return len(prepare(dataset, tmp_path / "store", num_workers=2))

    for _ in range(2):
        assert run() == 2
        assert "Skipped 1 row, cut 0\nThe first skipped: row 2, column 'mesh'" in capsys.readouterr().err
    write_ply(tmp_path / "m.ply", strip(1))
    assert run() == 3


def test_size_estimate_comes_first_then_progress_then_the_summary(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    prepare(Squares(1000), tmp_path, num_workers=2)
    estimate, *lines, summary = capsys.readouterr().err.splitlines()
    assert estimate.startswith(f"Preparing 1,000 rows in {tmp_path}: about ")
    actual = sum(file.stat().st_size for file in (tmp_path / "shards").rglob("*.memmap"))
    assert float(estimate.partition("about ")[2].partition(" kB")[0]) * 1000 == pytest.approx(
        actual, rel=0.15
    )
    assert lines == [f"Preparing rows: {done} of 1000" for done in range(125, 1001, 125)]
    assert summary.startswith(f"Prepared {tmp_path}: 1,000 samples, 8 shards")


def test_shards_are_bounded_when_the_estimate_is_far_off(tmp_path):
    samples = [{"data": bytes([n]) * (1000 if n % 8 else 1)} for n in range(64)]
    assert list(prepare(samples, tmp_path, shard_bytes=5000)) == samples
    sizes = [
        sum(file.stat().st_size for file in shard.rglob("values.memmap")) for shard in shard_folders(tmp_path)
    ]
    assert max(sizes) < 5000 + 1100


@pytest.mark.parametrize(("n_distinct", "shard_mib"), [(1, 1), (7, 256)])
def test_large_media_that_many_rows_share_are_stored_once(tmp_path, n_distinct, shard_mib):
    media = [torch.full((2 << 20,), number, dtype=torch.uint8) for number in range(n_distinct)]
    samples = [{"row": row, "data": media[row % n_distinct]} for row in range(60)]
    stored = prepare(samples, tmp_path, shard_bytes=shard_mib << 20)
    assert [sample["data"][-1] for sample in stored] == [row % n_distinct for row in range(60)]
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.memmap")) >> 21 == n_distinct


def test_workers_that_are_not_forked_get_the_dataset_too(tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda **_: "spawn")
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows(300))
    assert_same(list(prepare(dataset, tmp_path, num_workers=2)), list(dataset))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda dataset, _: ConcatDataset([dataset, dataset]),
        lambda dataset, _: MixedDataset([dataset, dataset], weights=[1, 2]),
        lambda dataset, _: PackedDataset(dataset, max_seq_len=40),
        lambda dataset, folder: PreparedDataset(prepare(dataset, folder / "inner").path),
    ],
)
def test_wrapped_datasets_are_stored_and_recognised(tmp_path, capsys, wrap):
    def dataset():
        return wrap(multimodal_instruct_dataset(bytes_transform, source=rows(9)), tmp_path)

    assert_same(list(prepare(dataset(), tmp_path / "store", num_workers=2)), samples_of(dataset()))
    prepare(dataset(), tmp_path / "store")
    assert f"{tmp_path / 'store'} is up to date" in capsys.readouterr().err
