"""An epoch from a mock of S3, beside litdata's: with an empty cache and a full one, and a local store.

    python benchmarks/object_storage.py [--samples 1500] [--side 256] [--shard-mb 48] [--rounds 3]

It needs litdata, boto3, s3fs, moto and openssl. The mock is a process of its own on the loopback interface,
so this measures each reader's own work and no network. Each epoch is shuffled and runs in a new process. Its
batches are hashed, and must hold the same samples. A figure is the median of the rounds, at the settings that
gave the best one. Opening, which connects and reads the index, is timed apart. `--side 0` gives no images.
"""

import argparse
import logging
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch.utils.data import DataLoader

from mmdata import PreparedDataset, ResumableSampler, prepare

BATCH_SIZE = 32
WORKERS = (0, 2)
WINDOW = 2
LITDATA_CHUNKS_AHEAD = (2, 8)
KEY, SECRET = "made-up-key", "made-up-secret"
FORK = multiprocessing.get_context("fork")


def write_certificate(folder: Path) -> tuple[str, str]:
    """The mock speaks TLS, as S3 does, since litdata's fastest client takes no plain HTTP."""
    certificate, key = str(folder / "mock.crt"), str(folder / "mock.key")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def serve(sender, certificate_and_key: tuple[str, str]) -> None:
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    app = DomainDispatcherApplication(create_backend_app)
    server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=certificate_and_key)
    sender.send(f"https://127.0.0.1:{server.port}")
    server.serve_forever()


def keep_to_the_mock(endpoint: str, certificate: str) -> None:
    """Call it before importing litdata, which would use the credentials and services that it finds."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "LIGHTNING_", "LITDATA_CHECK"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CA_BUNDLE=certificate,
        SSL_CERT_FILE=certificate,
        LITDATA_DISABLE_VERSION_CHECK="1",
        no_proxy="127.0.0.1",
    )


def mock_of_s3(folder: Path) -> str:
    """Start the mock, point every S3 client at it, and return its endpoint."""
    certificate, key = write_certificate(folder)
    receiver, sender = FORK.Pipe(duplex=False)
    FORK.Process(target=serve, args=(sender, (certificate, key)), daemon=True).start()
    sender.close()
    keep_to_the_mock(endpoint := receiver.recv(), certificate)
    return endpoint


def make_samples(count: int, side: int) -> list[dict[str, torch.Tensor]]:
    rng, samples = np.random.default_rng(0), []
    for _ in range(count):
        tokens = rng.integers(50_000, size=int(rng.integers(200, 600)))
        arrays = {"tokens": tokens, "labels": np.where(np.arange(len(tokens)) < 100, -100, tokens)}
        arrays |= {"pixels": rng.integers(256, size=(3, side, side), dtype=np.uint8)} if side else {}
        samples.append({key: torch.from_numpy(array) for key, array in arrays.items()})
    return samples


def size_of(samples: list[dict[str, torch.Tensor]]) -> int:
    return sum(each.nbytes for sample in samples for each in sample.values())


def hashes(batch: list[dict[str, torch.Tensor]]) -> list[str]:
    """Reads every byte, as a collator would."""
    return [
        " ".join(
            f"{key} {each.shape} {xxhash.xxh3_64_hexdigest(each.numpy())}" for key, each in sample.items()
        )
        for sample in batch
    ]


def write_litdata(samples: list[dict], folder: Path, url: str, shard_bytes: int, endpoint: str) -> None:
    import s3fs
    from litdata.streaming import Cache

    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes=shard_bytes)
    for number, sample in enumerate(samples):
        cache[number] = sample
    cache.done()
    cache.merge()
    files = s3fs.S3FileSystem(endpoint_url=endpoint)
    for file in folder.iterdir():
        files.pipe_file(f"{url}/{file.name}", file.read_bytes())


def mmdata_loader(path: str, cache: Path, *, endpoint: str, workers: int, cache_bytes=None) -> Iterable:
    stored = PreparedDataset(path, {"endpoint_url": endpoint}, cache, cache_bytes)
    sampler = ResumableSampler(stored, shuffle_window=WINDOW)
    return DataLoader(stored, BATCH_SIZE, sampler=sampler, num_workers=workers, collate_fn=hashes)


def litdata_loader(path: str, cache: Path, *, endpoint: str, workers: int, ahead: int) -> Iterable:
    from litdata import StreamingDataLoader, StreamingDataset

    remote = {"cache_dir": str(cache), "storage_options": {"endpoint_url": endpoint}} if "://" in path else {}
    dataset = StreamingDataset(path, shuffle=True, max_pre_download=ahead, max_cache_size="100GB", **remote)
    return StreamingDataLoader(dataset, batch_size=BATCH_SIZE, num_workers=workers, collate_fn=hashes)


def in_new_process(work: Callable):
    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=lambda: sender.send(work()))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def epoch(make_loader: Callable[[], Iterable]) -> tuple[float, float, list[str]]:
    start = time.perf_counter()
    loader, opened = make_loader(), time.perf_counter()
    seen = [each for batch in loader for each in batch]
    return opened - start, time.perf_counter() - opened, sorted(seen)


def write_both(samples: list[dict], folder: Path, shard_bytes: int, endpoint: str) -> int:
    import s3fs

    s3fs.S3FileSystem(endpoint_url=endpoint).mkdir("benchmark")
    prepare(samples, folder / "mmdata", shard_bytes=shard_bytes)
    options = {"endpoint_url": endpoint}
    stored = prepare(samples, "s3://benchmark/mmdata", shard_bytes=shard_bytes, storage_options=options)
    # mmdata's shards vary below their limit, and litdata's chunks get their average size.
    n_shards = len(stored.shard_lengths)
    write_litdata(
        samples, folder / "litdata", "s3://benchmark/litdata", size_of(samples) // n_shards, endpoint
    )
    return n_shards


def measure(folder: Path, endpoint: str, options: argparse.Namespace) -> None:
    import litdata
    import s3fs  # noqa: F401  Imported here so that no epoch pays for it.

    samples = make_samples(options.samples, options.side)
    expected, n_bytes = sorted(hashes(samples)), size_of(samples)
    n_shards = in_new_process(partial(write_both, samples, folder, int(options.shard_mb * 1e6), endpoint))
    del samples

    contenders = []
    for workers in WORKERS:
        shared = {"endpoint": endpoint, "workers": workers}
        contenders.append(("mmdata", f"{workers} workers", partial(mmdata_loader, **shared)))
        for ahead in LITDATA_CHUNKS_AHEAD:
            loader = partial(litdata_loader, ahead=ahead, **shared)
            contenders.append(("litdata", f"{workers} workers, {ahead} ahead", loader))

    seconds = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for library, settings, loader in contenders:
            url, cache = f"s3://benchmark/{library}", folder / "cache"
            cases = {"cold": partial(loader, url, cache), "warm": partial(loader, url, cache)}
            if library == "mmdata":
                cases["local"] = partial(loader, str(folder / library), cache)
                cases["cold, cache of a fifth"] = partial(loader, url, cache / "b", cache_bytes=n_bytes // 5)
            # These two are compared closely, and are short.
            for case in [*cases, *["warm", "local"] * (library == "mmdata")]:
                *elapsed, seen = in_new_process(partial(epoch, cases[case]))
                assert seen == expected, (library, settings, case)
                seconds[library, case][settings].append(elapsed)
            shutil.rmtree(cache)

    print(f"\n{len(expected):,} samples, {n_bytes / 1e6:,.0f} MB, {n_shards} shards.")
    print(f"litdata {litdata.__version__}, and mmdata with a window of {WINDOW} shards.")
    report(seconds, len(expected))


def report(seconds: dict, n_samples: int) -> None:
    print(
        "\n| reader | case | opening, s | epoch, s | samples/s | best settings |\n|---|---|--:|--:|--:|---|"
    )
    best = {}
    for (library, case), by_settings in seconds.items():
        medians = {settings: np.median(each, axis=0) for settings, each in by_settings.items()}
        settings = min(medians, key=lambda name: medians[name].sum())
        opening, rest = best[library, case] = medians[settings]
        print(f"| {library} | {case} | {opening:.2f} | {rest:.2f} | {n_samples / rest:,.0f} | {settings} |")
    for case, other in [("cold", ("litdata", "cold")), ("warm", ("mmdata", "local"))]:
        ours, theirs = best["mmdata", case], best[other]
        ratios = f"{theirs[1] / ours[1]:.2f} in the epoch, and {theirs.sum() / ours.sum():.2f} with opening"
        print(f"\nThe speed of mmdata {case} over that of {' '.join(other)}: {ratios}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1500)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--shard-mb", type=float, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), mock_of_s3(Path(folder)), options)


if __name__ == "__main__":
    main()
