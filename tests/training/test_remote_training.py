import json
import logging
import os
import shutil
import threading

import numpy as np
import pytest

import mmdata
from mmdata import DataError, StoreError
from mmdata.config.building import build_transform
from mmdata.config.config import load_config
from mmdata.store.format.bucket import locate
from tests.samples import strip, write_jsonl
from tests.training.support import RESUME, logged, run
from tests.training.test_encoder_parts import PRETRAINED
from tests.training.test_several_processes import torchrun
from tests.watched_bucket import bytes_in, upload

FROZEN = (PRETRAINED, "freeze=[mesh_encoder]")


def dataset_of(config_file, sizes):
    rows = [{"input": "Size?", "output": f"{n} " * (1 + n % 3), "mesh": strip(n)} for n in sizes]
    return mmdata.multimodal_instruct_dataset(build_transform(load_config(config_file)), source=rows)


def opening(path, **arguments):
    section = {"_component_": "mmdata.PreparedDataset", "path": str(path), **arguments}
    return "dataset=null", f"dataset={json.dumps(section)}"


def feature_files(root):
    return {file: file.stat().st_mtime_ns for file in root.glob("features/**/float32/values.memmap")}


def flip(file):
    file.write_bytes(file.read_bytes()[::-1])


@pytest.fixture
def store(small_config, tmp_path):
    return mmdata.prepare(dataset_of(small_config, range(2, 6)), tmp_path / "store", shard_bytes=1).path


def test_features_outlive_a_larger_row_and_damaged_ones_are_made_again(small_config, store, caplog):
    run(small_config, *FROZEN, *opening(store), "training.max_steps=1")
    spoilt, *kept = (before := feature_files(store))
    whole = spoilt.read_bytes()
    flip(spoilt)
    mmdata.prepare(dataset_of(small_config, range(2, 7)), store, shard_bytes=1)
    with caplog.at_level(logging.WARNING, "mmdata"):
        run(small_config, *FROZEN, *opening(store), "training.max_steps=1")
    after = feature_files(store)
    assert (len(before), len(after), spoilt.read_bytes()) == (4, 5, whole)
    assert [after[file] for file in kept] == [before[file] for file in kept]
    assert caplog.text.count("features are damaged") == 1


def test_a_remote_or_read_only_store_keeps_its_features_in_the_cache(
    small_config, store, tmp_path, monkeypatch
):
    def losses(path, cache):
        return logged(run(small_config, *FROZEN, *opening(path), f"cache_dir={tmp_path / cache}").log)

    local = losses(store, "unused")
    assert losses(upload(store, f"memory://{tmp_path.name}", {}), "remote") == local
    flip(next(iter(before := feature_files(store))))
    before = feature_files(store)
    # The tests may run as root, who can write anywhere.
    monkeypatch.setattr(os, "access", lambda path, mode, real=os.access: path != store and real(path, mode))
    assert losses(store, "read-only") == local
    assert feature_files(store) == before
    assert [len(feature_files(tmp_path / name)) for name in ("unused", "remote", "read-only")] == [0, 4, 1]


def test_a_damaged_store_that_the_config_opens_is_not_trained_on(small_config, store, tmp_path):
    flip(file := sorted(store.glob("shards/*/columns/float32/values.memmap"))[0])
    with pytest.raises(StoreError) as caught:
        run(small_config, *opening(store))
    assert caught.value.file == str(file.parents[2])


@pytest.mark.parametrize(("saved", "resumed"), [("null", "2"), ("2", "null")])
def test_a_run_does_not_resume_in_another_order(small_config, store, saved, resumed):
    settings = (*opening(store), "training.save_steps=1", RESUME)
    run(small_config, *settings, "training.max_steps=1", f"shuffle_window={saved}")
    with pytest.raises(DataError, match="shuffle_window was"):
        run(small_config, *settings, f"shuffle_window={resumed}")


@pytest.mark.parametrize(("window", "n_packs"), [("null", 1), ("2", 4)])
def test_a_window_packs_each_shard_apart(small_config, store, tmp_path, window, n_packs):
    settings = (f"shuffle_window={window}", "transform.max_seq_len=512", "training.max_steps=1")
    run(small_config, *opening(store, packed=True), *settings, "training.save_steps=1")
    assert json.loads((tmp_path / "run/checkpoint-1/resume.json").read_text())["run"]["samples"] == n_packs


@pytest.mark.slow
def test_two_ranks_train_from_a_bucket_with_a_cache_of_a_fifth(
    small_config, store, tmp_path, bucket, watched, storage_options
):
    (raw := tmp_path / "raw").mkdir()
    rows = [{"input": f"Row {n}?", "output": f"{n} " * (1 + n % 3), "mesh": f"{n}.npy"} for n in range(160)]
    for number, row in enumerate(rows):
        np.save(raw / row["mesh"], np.random.default_rng(number).random((2000, 3), np.float32))
    transform = build_transform(load_config(small_config))
    dataset = mmdata.multimodal_instruct_dataset(transform, source=write_jsonl(raw / "rows.jsonl", rows))
    local = mmdata.prepare(dataset, tmp_path / "local", shard_bytes=300_000)
    mmdata.prepare(dataset, f"{bucket}/store", shard_bytes=300_000, storage_options=storage_options)
    shutil.rmtree(raw)

    cache, limit = (
        tmp_path / "cache",
        sum(locate(bucket, storage_options).sizes("store/shards").values()) // 5,
    )
    remote = opening(
        f"{bucket}/store", storage_options=watched.options, cache_dir=str(cache), cache_bytes=limit
    )
    epoch = ("shuffle_window=2", "training.max_steps=40", "training.bf16=false", "training.save_steps=32")
    # A second run shares out the work on the features of another store.
    other = opening(upload(store, f"{bucket}/other", storage_options), storage_options=storage_options)
    frozen = (
        *FROZEN,
        *other,
        f"cache_dir={tmp_path / 'features'}",
        f"training.output_dir={tmp_path / 'frozen'}",
    )
    runs = {"run": [str(small_config), *remote, *epoch], "frozen": [str(small_config), *frozen]}
    (plan := tmp_path / "plan.json").write_text(json.dumps(runs))
    peaks, is_over = [], threading.Event()

    def watch():
        while not is_over.wait(0.05):
            peaks.append(bytes_in(cache))

    threading.Thread(target=watch).start()
    try:
        output = torchrun("-m", "tests.training.two_ranks", str(plan))
    finally:
        is_over.set()
    losses = logged(json.loads((tmp_path / "rank-0.json").read_text())["run"]["log"])
    assert limit / 2 < max(peaks) <= limit
    assert "downloaded again" not in output
    assert len(feature_files(tmp_path / "features")) == 4
    assert watched.downloads.keys() == set(local.shard_names)
    # The checks before the first step read a few samples.
    assert watched.downloads.total() <= 1.2 * len(local.shard_names)

    one_rank = (*opening(local.path), *epoch, "training.per_device_train_batch_size=4")
    alone = logged(run(small_config, *one_rank, f"training.output_dir={tmp_path / 'alone'}").log)
    assert (len(losses), losses) == (40, pytest.approx(alone, rel=1e-4))
    checkpoint = f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-32'}"
    resumed = run(small_config, *one_rank, checkpoint, f"training.output_dir={tmp_path / 'resumed'}")
    assert logged(resumed.log)[-8:] == pytest.approx(losses[-8:], rel=1e-4)
