import multiprocessing
import os
import pickle
import shutil
import signal
import threading
import time
import warnings
from collections import UserList
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from mmdata import DataError, PreparedDataset, ResumableSampler, StoreError, prepare, verify
from mmdata.store.format.bucket import locate
from mmdata.store.reading.locks import locked
from tests.samples import assert_same, strip
from tests.watched_bucket import bytes_in, upload

FORMATS = Path(__file__).parents[2] / "formats"
SAMPLES = [
    {"tokens": [n] * (1 + n % 5), "values": torch.full((2500,), float(n)), "meshes": [strip(2)] * (n % 2)}
    for n in range(96)
]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    # The shards of a class that mmdata does not know are of even length.
    return prepare(UserList(SAMPLES), tmp_path_factory.mktemp("local") / "store", shard_bytes=60_000)


@pytest.fixture
def url(local):
    """In fsspec's memory, which is faster than the mock."""
    url = upload(local.path, f"memory://{os.urandom(4).hex()}/store", {})
    yield url
    for name in locate(url).sizes():
        locate(url).delete(name)


@pytest.fixture
def s3_url(local, bucket, watched):
    return upload(local.path, f"{bucket}/store", watched.options)


@pytest.fixture
def without_pauses(monkeypatch):
    monkeypatch.setattr("mmdata.store.reading.downloads._PAUSES", (0, 0, 0))


def shard_bytes(url, options=None):
    return max(locate(url, options).sizes("shards").values())


def cached(cache):
    return {path.parent.name for path in cache.glob("fetched/*/shard")}


def finish_fetching():
    for thread in threading.enumerate():
        if thread.name == "mmdata-fetch":
            thread.join()


def test_sizes_download_no_shard_and_a_second_reader_finds_them_cached(
    bucket, watched, tmp_path, tmp_path_factory
):
    local = prepare(SAMPLES[:6], tmp_path_factory.mktemp("few"), shard_bytes=25_000)
    stored = PreparedDataset(upload(local.path, bucket, watched.options), watched.options, tmp_path)
    assert (stored.is_remote, local.is_remote) == (True, False)
    assert_same([stored.sizes, stored.lengths], [local.sizes, local.lengths])
    assert not watched.downloads
    assert_same(list(stored), SAMPLES[:6])
    assert_same(list(PreparedDataset(stored.path, cache_dir=tmp_path)), SAMPLES[:6])
    assert watched.downloads == dict.fromkeys(local.shard_names, 1)
    written = b"".join(bytes(file) + file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"made-up" not in written + repr(stored).encode()


@pytest.mark.parametrize("as_archives", [True, False])
@pytest.mark.parametrize("name", ["store-1", "store-2"])
def test_stores_of_earlier_versions_open_by_url(name, as_archives, url):
    local = PreparedDataset(FORMATS / name)
    stored = PreparedDataset(url := upload(local.path, f"{url}/old", {}, as_archives))
    assert_same([stored.lengths, stored.sizes, list(stored)], [local.lengths, local.sizes, list(local)])
    verify(url)


def test_a_downloaded_store_opens_and_verifies(url, tmp_path):
    for name in (source := locate(url)).sizes():
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_bytes(source.read(name))
    verify(tmp_path)
    assert_same(list(pickle.loads(pickle.dumps(PreparedDataset(tmp_path)))), SAMPLES)
    file = next(tmp_path.glob("shards/*.tar"))
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(StoreError) as caught:
        verify(tmp_path)
    assert caught.value.file == str(file)


def test_an_absent_store_says_why_and_opens_once_it_is_there(local, bucket, storage_options):
    for name, reason in [("x", "no store"), (f"parts/{'0' * 32}/x", "a list"), (".prepare/x", "unfinished")]:
        locate(bucket, storage_options).write(name, b"")
        with pytest.raises(StoreError, match=reason):
            PreparedDataset(bucket, storage_options)
    # Through another client, as from another machine.
    upload(FORMATS / "store-1", bucket, storage_options | {"key": "another-made-up-key"})
    assert len(PreparedDataset(bucket, storage_options)) == 2


def test_verify_names_each_bad_shard_of_a_part(local, url, without_pauses):
    part = locate(upload(local.path, f"{url}/list/parts/{'a' * 32}", {}))
    verify(f"{url}/list")
    gone, damaged = (f"shards/{name}.tar" for name in local.shard_names[:2])
    part.delete(gone)
    part.write(damaged, part.read(damaged).replace(b'"tokens"', b'"Tokens"'))
    with pytest.raises(StoreError, match=f"(?s)2 of .*{gone}.*missing.*{damaged}.*checksum"):
        verify(f"{url}/list")
    with pytest.raises(StoreError) as caught:
        PreparedDataset(part)
    assert (caught.value.code, caught.value.file) == ("missing_shard", f"{part}/{gone}")


def test_a_pickle_keeps_its_samples_when_the_store_is_replaced(url):
    pickled = pickle.dumps(PreparedDataset(url))
    upload(FORMATS / "store-1", url, {})
    assert len(PreparedDataset(url)) == 2
    assert_same(list(pickle.loads(pickled)), SAMPLES)


def spoil(status, data):
    return status, data.replace(b'"tokens"', b'"Tokens"')


def test_faults_are_retried_and_lasting_damage_is_never_read(bucket, watched, tmp_path, without_pauses):
    samples, s3_url = SAMPLES[:3], f"{bucket}/store"
    stored = prepare(samples, s3_url, shard_bytes=1, storage_options=watched.options)
    stored = PreparedDataset(stored.path, cache_dir=tmp_path)
    watched.faults += [lambda *_: (403, b""), spoil, lambda status, data: (status, data[:9000])]
    assert_same(stored[0], SAMPLES[0])
    assert not watched.faults
    watched.faults += [spoil] * 4
    with pytest.raises(StoreError, match="checksum") as caught:
        stored[-1]
    assert caught.value.file == f"{s3_url}/shards/{stored.shard_names[-1]}.tar"
    assert [path.name for path in tmp_path.glob("fetched/*")] == stored.shard_names[:1]
    assert_same(stored[-1], samples[-1])


def test_sizes_that_arrived_damaged_are_found_with_their_shard(bucket, watched):
    stored = PreparedDataset(upload(FORMATS / "store-2", bucket, watched.options), watched.options)
    watched.faults.append(lambda status, data: (status, data[:512] + b"\x07" + data[513:]))
    assert stored.lengths[0] == 7
    with pytest.raises(StoreError, match="sizes"):
        stored[0]


def test_an_unmapped_shard_is_fetched_again_after_its_eviction(url, tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 0)
    stored = PreparedDataset(url, cache_dir=tmp_path, cache_bytes=shard_bytes(url))
    for index in (1, 95, 1):
        assert_same(stored[index], SAMPLES[index])
    assert cached(tmp_path) == {stored.shard_names[0]}


def test_the_least_recently_used_shard_goes_and_is_unmapped(url, tmp_path):
    stored = PreparedDataset(url, cache_dir=tmp_path, cache_bytes=shard_bytes(url))
    for index in range(0, 96, 5):
        assert_same(stored[index], SAMPLES[index])
    assert cached(tmp_path) == {stored.shard_names[-1]}
    if (maps := Path("/proc/self/maps")).exists():
        assert not [
            line for line in maps.read_text().splitlines() if str(tmp_path) in line and "deleted" in line
        ]

    shutil.rmtree(tmp_path / "fetched")
    middles = (torch.tensor(stored.shard_lengths).cumsum(0) - 1).tolist()
    a, b, c = sorted(range(len(middles)), key=lambda n: -stored.shard_lengths[n])[:3]
    stored = PreparedDataset(url, cache_dir=tmp_path, cache_bytes=2 * shard_bytes(url))
    for number in (a, b, a, c):
        stored[middles[number]]
    assert cached(tmp_path) == {stored.shard_names[a], stored.shard_names[c]}


def test_the_sampler_has_shards_fetched_before_they_are_read(url, tmp_path):
    stored = PreparedDataset(url, cache_dir=tmp_path)
    sampler = ResumableSampler(stored, shuffle_window=1)
    shard_of = [
        name for name, n in zip(stored.shard_names, stored.shard_lengths, strict=True) for _ in range(n)
    ]
    next(indices := iter(sampler))
    finish_fetching()
    assert cached(tmp_path) == set(list(dict.fromkeys(shard_of[i] for i in sampler.order(0)))[:9])
    indices.close()


@pytest.mark.filterwarnings("error:the same shards")
def test_workers_download_each_shard_once_an_epoch_through_a_small_cache(local, s3_url, watched, tmp_path):
    limit = 8 * shard_bytes(s3_url, watched.options)
    stored = PreparedDataset(s3_url, watched.options, tmp_path, limit)
    sampler, seen = ResumableSampler(stored, shuffle_window=3), []
    for sample in DataLoader(stored, sampler=sampler, batch_size=None, num_workers=2, collate_fn=dict):
        seen.append(sample["tokens"][0])
        assert bytes_in(tmp_path) <= limit
    assert seen == sampler.order(0).tolist()
    assert len(local.shard_names) >= 16
    assert watched.downloads == dict.fromkeys(local.shard_names, 1)


def test_only_a_full_shuffle_over_a_small_cache_warns(url):
    stored = PreparedDataset(url, cache_bytes=4 * shard_bytes(url))
    with warnings.catch_warnings(action="error"):
        sampler = ResumableSampler(stored, shuffle_window=2)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            assert sorted(stored[index]["tokens"][0] for index in sampler) == list(range(96))
    stored = PreparedDataset(url, cache_bytes=shard_bytes(url))
    with pytest.warns(UserWarning, match="shuffle_window"):
        assert sorted(stored[index]["tokens"][0] for index in ResumableSampler(stored)) == list(range(96))


@pytest.mark.parametrize("harm", ["cut", "killed", "before the boot", "checked"])
def test_a_harmed_copy_in_the_cache_is_fetched_again(url, tmp_path, harm):
    PreparedDataset(url, cache_dir=tmp_path)[0]
    (slot,) = tmp_path.glob("fetched/*")
    file = slot / "shard/columns/float32/values.memmap"
    file.write_bytes(b"1" * (file.stat().st_size - (harm == "cut")))
    stored = PreparedDataset(url, cache_dir=tmp_path)
    if harm == "killed":
        (slot / "used").unlink()
        (slot / "shard").rename(slot / "draft")
    elif harm == "before the boot":
        os.utime(slot / "used", (0, 0))
    elif harm == "checked":
        stored.check_cached([0])
    assert_same(stored[0], SAMPLES[0])


def fork_while_locked(file, children):
    with locked(file):
        if (child := os.fork()) == 0:
            children.send(os.getpid())
        time.sleep(60)
        os._exit(child)


def test_a_killed_process_leaves_no_lock_with_its_children(tmp_path):
    receiver, sender = multiprocessing.Pipe()
    parent = multiprocessing.get_context("fork").Process(
        target=fork_while_locked, args=(tmp_path / "a", sender)
    )
    parent.start()
    child = receiver.recv()
    try:
        with pytest.raises(BlockingIOError), locked(tmp_path / "a", wait=False):
            pass
        parent.kill()
        os.waitid(os.P_PID, parent.pid, os.WEXITED | os.WNOWAIT)
        with locked(tmp_path / "a", wait=False):
            pass
    finally:
        parent.kill()
        os.kill(child, signal.SIGKILL)


def test_the_cache_is_set_by_variables_and_a_bad_one_is_refused_at_once(url, tmp_path, monkeypatch):
    monkeypatch.delenv("MMDATA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    PreparedDataset(url)[0]
    assert len(cached(tmp_path / "mmdata")) == 1
    for text in ("1000", "1GB"):
        monkeypatch.setenv("MMDATA_CACHE_BYTES", text)
        with pytest.raises(DataError, match=r"(?i)cache_bytes"):
            PreparedDataset(url)
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cache_dir"):
        PreparedDataset(url, cache_dir=tmp_path / "file", cache_bytes=10**9)
