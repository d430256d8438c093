"""Datasets over `datasets` objects and over streams."""

import pickle
import warnings
from collections import Counter

import datasets
import numpy as np
import pytest
import torch.distributed
from torch.utils.data import DataLoader, IterableDataset

from mmdata import DataError, multimodal_instruct_dataset
from mmdata.errors import DataLossWarning
from mmdata.transforms import SampleCells
from tests.samples import BLUE, RED, bytes_transform, strip, write_jsonl

ROWS = [{"input": "q", "output": f"{number:02}"} for number in range(23)]


def build(source, transform=bytes_transform, **options):
    return multimodal_instruct_dataset(transform, source=source, **options)


def answers(samples):
    return [int(bytes(sample["tokens"][1:])) for sample in samples]


def with_colours(sample):
    colours = [image.getpixel((0, 0)) for image in sample["messages"][0].get_media()]
    return {**bytes_transform(sample), "colours": colours}


@pytest.fixture(params=["file", "shards", "object"])
def stream(request, tmp_path):
    if request.param == "file":
        return build(write_jsonl(tmp_path / "rows.jsonl", ROWS), streaming=True)
    if request.param == "object":
        return build(datasets.Dataset.from_list(ROWS).to_iterable_dataset(4), streaming=True)
    for shard in range(4):
        datasets.Dataset.from_list(ROWS[6 * shard : 6 * shard + 6]).to_parquet(tmp_path / f"{shard}.parquet")
    # With data_files, a folder is loaded by `datasets` just as a Hub name is.
    return build(tmp_path, data_files="*.parquet", streaming=True, cache_dir=str(tmp_path / ".cache"))


def test_stream_gives_the_rows_in_order(stream):
    assert isinstance(stream, IterableDataset)
    assert list(stream) == list(pickle.loads(pickle.dumps(stream))) == list(build(ROWS))


@pytest.mark.parametrize(("n_ranks", "n_workers"), [(1, 2), (3, 0), (3, 2)])
def test_each_row_goes_to_one_worker_of_one_rank(stream, monkeypatch, n_ranks, n_workers):
    shares = []
    monkeypatch.setenv("WORLD_SIZE", str(n_ranks))
    for rank in range(n_ranks):
        monkeypatch.setenv("RANK", str(rank))
        shares.append(answers(DataLoader(stream, batch_size=None, num_workers=n_workers)))
    assert sorted(number for share in shares for number in share) == list(range(23))
    assert min(map(len, shares)) >= 23 // n_ranks
    stream.split_by_rank = False
    assert answers(stream) == list(range(23))


def shares_of_ranks(stream, monkeypatch, n_ranks, read=list):
    monkeypatch.setenv("WORLD_SIZE", str(n_ranks))
    return [monkeypatch.setenv("RANK", str(rank)) or read(stream) for rank in range(n_ranks)]


@pytest.mark.parametrize(
    ("source", "options", "warns"),
    [
        (ROWS[:21], {}, False),
        (ROWS, {}, True),
        (ROWS[:21], {"filter_fn": bool}, True),
        (ROWS[:21], {"on_error": "skip"}, True),
        (datasets.Dataset.from_list(ROWS[:21]).to_iterable_dataset(2), {}, True),
    ],
)
def test_every_rank_is_told_of_unequal_counts_before_its_first_sample(monkeypatch, source, options, warns):
    stream = build(source, streaming=True, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        shares_of_ranks(stream, monkeypatch, 3, lambda stream: next(iter(stream)))
    assert sum("even_ranks" in str(each.message) for each in caught) == 3 * warns


@pytest.mark.filterwarnings("ignore:rank . repeats")
def test_even_ranks_get_equally_many_batches_from_their_workers(stream, monkeypatch):
    stream.even_ranks = True
    loader = DataLoader(stream, batch_size=3, num_workers=2, collate_fn=answers)
    first, second = shares_of_ranks(loader, monkeypatch, 2)
    assert list(map(len, first)) == list(map(len, second))
    seen = [number for batch in first + second for number in batch]
    assert (set(seen), len(seen)) == (set(range(23)), 24)


@pytest.mark.parametrize("n_ranks", [2, 4, 5, 30])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_even_ranks_lose_no_sample_and_report_each_repeat(monkeypatch, n_ranks, on_error):
    bad = [1, 2, 8] if on_error == "skip" else []
    rows = [{**row, "output": ""} if n in bad else {**row, "n": n} for n, row in enumerate(ROWS)]
    stream = build(rows, streaming=True, on_error=on_error, filter_fn=lambda row: row.get("n", 1) % 3)
    stream.even_ranks = True
    with warnings.catch_warnings(record=True, action="always") as caught:
        shares = shares_of_ranks(stream, monkeypatch, n_ranks, answers)
    kept = [n for n in range(23) if n % 3 and n not in bad]
    assert [number for turn in zip(*shares, strict=True) for number in turn][: len(kept)] == kept
    repeats = Counter(number for share in shares for number in share) - Counter(kept)
    reports = [each for each in caught if each.category is DataLossWarning and "repeats" in str(each.message)]
    assert repeats.total() == len(reports) == -len(kept) % n_ranks
    assert set(repeats) <= set(kept)


def test_spawned_worker_knows_the_rank_of_its_process_group(monkeypatch):
    stream = build(ROWS, streaming=True)
    with monkeypatch.context() as group:
        for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 10}.items():
            group.setattr(torch.distributed, name, lambda value=value: value)
        sent = pickle.dumps(stream)
    assert answers(pickle.loads(sent)) == [1, 11, 21]


def test_stream_filters_skips_and_draws_as_the_indexed_dataset_does():
    rows = [{**row, "mesh": "gone.ply" if n == 4 else strip(99), "n": n} for n, row in enumerate(ROWS[:8])]
    options = {"filter_fn": lambda row: row["n"] % 2 == 0, "mesh_transform": SampleCells(2), "seed": 3}
    with pytest.raises(DataError, match="row 4, column 'mesh'"):
        list(build(rows, streaming=True, **options))
    with pytest.warns(UserWarning, match="skipped 1 of 8 rows"):
        indexed = build(rows, on_error="skip", **options)
    streamed = build(rows, streaming=True, on_error="skip", **options)
    for dataset in (indexed, streamed):
        dataset.set_epoch(2)
    with pytest.warns(UserWarning, match="skipping bad rows|skipped 1 of 8 rows"):
        assert list(streamed) == list(indexed)
    assert (answers(indexed), [error.row for error in streamed.skipped]) == ([0, 2, 6], [4])


def test_mistakes_with_streams_are_named():
    iterable = datasets.Dataset.from_list(ROWS).to_iterable_dataset()
    with pytest.raises(DataError, match="pass streaming=True"):
        build(iterable)
    with pytest.raises(DataError, match="Did you mean 'output'"):
        build(iterable.map(dict), streaming=True, column_map={"output": "outptu"})


@pytest.mark.parametrize("streaming", [False, True])
def test_image_and_mesh_features(rows_file, streaming):
    red, blue, ply = ((rows_file.parent / name).read_bytes() for name in ("red.png", "blue.png", "short.ply"))
    text = datasets.Value("string")
    features = {
        "input": text,
        "output": text,
        "images": datasets.List(datasets.Image()),
        "mesh": datasets.Mesh(),
    }
    rows = [
        {**ROWS[0], "images": [{"bytes": red}, {"bytes": blue}], "mesh": {"bytes": ply, "path": "a.ply"}},
        {**ROWS[1], "images": [{"bytes": b"junk", "path": "junk.png"}], "mesh": None},
        {**ROWS[2], "images": None, "mesh": None},
    ]
    table = datasets.Dataset.from_list(rows, features=datasets.Features(features))
    source = table.to_iterable_dataset() if streaming else table
    with pytest.warns(UserWarning, match="row 1, column 'images', file 'junk.png': cannot read the image"):
        samples = list(build(source, with_colours, streaming=streaming, on_error="skip"))
    assert [(sample["colours"], sample["meshes"]) for sample in samples] == [
        ([RED, BLUE], [strip(2)]),
        ([], []),
    ]
    assert table.features == datasets.Features(features)


def test_users_transform_on_a_dataset_is_kept_and_its_format_is_not():
    table = datasets.Dataset.from_list([{"a": "q", "b": "07"}])
    assert answers(build(table.with_transform(lambda rows: {"input": rows["a"], "output": rows["b"]}))) == [7]
    assert answers(build(datasets.Dataset.from_list([{"input": "q", "output": 7}]).with_format("torch"))) == [
        7
    ]


def test_dataset_saved_to_disk(tmp_path):
    splits = {"train": datasets.Dataset.from_list(ROWS[:2]), "test": datasets.Dataset.from_list(ROWS[2:3])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    assert (answers(build(tmp_path, split="test")), answers(build(tmp_path / "train"))) == ([2], [0, 1])


def test_array_in_a_mesh_cell_is_a_cloud():
    (mesh,) = build([{**ROWS[0], "mesh": np.array([[1.0, 2, 3], [4, 5, 6]])}])[0]["meshes"]
    assert (mesh.points.tolist(), mesh.n_cells) == ([[1, 2, 3], [4, 5, 6]], 0)
