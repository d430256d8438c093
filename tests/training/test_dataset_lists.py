"""A list of datasets in a config, joined or mixed."""

import json
import shutil

import pytest
import torch

import mmdata
from mmdata import Collator, DataError, StoreError
from mmdata.config.config import load_config
from mmdata.config.stores.preparing import prepare_config
from mmdata.report.inspection import inspect_source
from mmdata.report.survey import Scope
from mmdata.report.terminal import report_lines
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, write_jsonl
from tests.training.data_support import model_of, training_data
from tests.training.support import run

JITTER = {"_component_": "torchvision.transforms.v2.ColorJitter", "brightness": 0.9}
NORMALIZE = {"_component_": "mmdata.transforms.Normalize"}
VIEWS = {
    "_component_": "mmdata.transforms.Compose",
    "transforms": [
        {"_component_": "mmdata.transforms.RandomRotate"},
        {"_component_": "mmdata.transforms.RenderViews", "views": 1, "size": 16},
    ],
}


def listed(*sections):
    return f"dataset={json.dumps(sections)}"


def text(*answers, **keys):
    rows = [{"input": "?", "output": answer} for answer in answers]
    return {"_component_": "mmdata.instruct_dataset", "source": rows, **keys}


def media(split, **keys):
    section = {"_component_": "mmdata.vqa_dataset", "source": "${config_dir}/rows.jsonl", "split": split}
    return section | {"column_map": COLUMN_MAP, **keys}


def answers(items):
    return "".join(bytes(item["tokens"]).decode().removeprefix("?") for item in items)


def byte_tokens():
    return bytes_transform


def ready_made():
    return [{"tokens": [ord("z")], "labels": [ord("z")]}]


@pytest.fixture
def config(tmp_path):
    """A config that needs no model."""
    values = {
        "model": "unused",
        "transform": {"_component_": f"{__name__}.byte_tokens"},
        "dataset": text("x"),
        "store": "${config_dir}/store",
        "training": {"output_dir": "${config_dir}/run"},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(values))
    return tmp_path / "config.yaml"


@pytest.mark.parametrize("store", [[], ["store=null"]])
def test_a_list_is_joined_or_mixed_and_tells_its_rows(config, store):
    sections = [text("a", "b"), text("c", "d", "e", split="train[1:]")]
    data, _ = training_data(config, listed(*sections), *store)
    assert answers(data.items) == answers(data.built) == "abde"
    data, _ = training_data(config, listed(*sections), "dataset.0.weight=1", "dataset.1.weight=2", *store)
    assert answers(data.items) == "abdede"
    rows = ["dataset.0 row 0", "dataset.0 row 1", *["dataset.1 row 1", "dataset.1 row 2"] * 2]
    assert list(map(data.describe, range(6))) == rows
    # Without a store, nothing says that the user's transform gives the same again.
    assert data.is_fixed == (not store)


def test_a_row_of_several_files_is_named_with_its_file(config, tmp_path):
    (folder := tmp_path / "rows").mkdir()
    for name in "ab":
        write_jsonl(folder / f"train-{name}.jsonl", text("x", "y")["source"])
    assert training_data(config, f"dataset.source={folder}")[0].describe(3) == "row 1 of train-b.jsonl"


def test_only_new_items_are_built_and_a_store_serves_lists_and_single_datasets(config, capsys):
    def n_built(*overrides):
        capsys.readouterr()
        prepare_config(load_config(config, overrides))
        return capsys.readouterr().err.count("Prepared ")

    first, second, third = text("a"), text("b"), text("c")
    assert n_built(listed(first, second)) == 2
    with pytest.raises(StoreError, match="a store for each dataset of a list"):
        mmdata.PreparedDataset(config.parent / "store")
    assert n_built(listed(second | {"weight": 3}, first | {"weight": 1})) == 0
    assert n_built(listed(third, first)) == 1
    assert [n_built(), n_built(listed(first, second, third)), n_built()] == [1, 0, 0]
    training_data(config, listed(first, second))
    said = capsys.readouterr().err
    assert [said.count(each) for each in ("is up to date", "does not use", "uses only parts/")] == [2, 1, 1]


def test_verify_and_inspect_read_each_store_of_a_list(config):
    stores = prepare_config(load_config(config, [listed(text("a"), text("b", "c"))])).datasets
    mmdata.verify(folder := config.parent / "store")
    report = inspect_source(folder, [], None, Scope())
    assert (report.ok, sorted(split.rows for split in report.splits)) == (True, [1, 2])
    shutil.rmtree(shard := next(stores[1].path.glob("shards/*")))
    with pytest.raises(StoreError) as caught:
        mmdata.verify(folder)
    assert caught.value.file == str(shard)


def test_ready_datasets_are_not_stored_again_and_a_stream_is(config, tmp_path):
    mmdata.prepare(mmdata.instruct_dataset(bytes_transform, source=text("s")["source"]), tmp_path / "own")
    own = {"_component_": "mmdata.PreparedDataset", "path": str(tmp_path / "own")}
    data, _ = training_data(config, f"dataset={own}")
    assert (answers(data.items), data.describe(0), (tmp_path / "store").exists()) == ("s", "sample 0", False)
    sections = listed(own, {"_component_": f"{__name__}.ready_made"}, text("a", "b", streaming=True))
    assert len(prepare_config(load_config(config, [sections]))) == 4
    assert answers(training_data(config, sections)[0].items) == "szab"
    assert len(list(tmp_path.glob("store/parts/*"))) == 1
    assert inspect_source(config, [sections], None, Scope()).ok


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset=[]"], "dataset is an empty list"),
        (["dataset.1.weight=2"], "dataset.1 has a weight, and dataset.0 has none"),
        (["dataset.0.weight=1", "dataset.1.weight=0"], "dataset.1.weight must be a number above 0"),
        (["dataset.0.weight=true", "dataset.1.weight=1"], "dataset.0.weight must be a number"),
        (["dataset.1.weights=2"], "'dataset.1.weights'. Did you mean 'weight'"),
        (["dataset.1.colum_map={}"], "'dataset.1.colum_map'. Did you mean 'column_map'"),
        (["~dataset.1._component_"], "dataset.1 needs a _component_"),
        (["dataset.1={_component_: mmdata.PreparedDataset}"], "dataset.1 do not fit .*'path'"),
        (["dataset.1.packed=true", "objective=dpo"], "leave out dataset.1.packed"),
        (["eval_dataset=${dataset}", "~eval_dataset.1.source"], "eval_dataset.1 do not fit"),
    ],
)
def test_mistakes_in_a_list_name_the_item(config, overrides, message):
    with pytest.raises(DataError, match=message):
        load_config(config, [listed(text("a"), text("b")), *overrides], to_train=False)


@pytest.mark.parametrize("store", [[], ["store=null"]])
def test_a_bad_row_names_its_item(config, store):
    with pytest.raises(DataError, match=r"^row 40, column 'output': in dataset\.1: the cell is empty"):
        list(training_data(config, listed(text("a"), text(*"b" * 40, "")), *store)[0].items)


def test_inspect_reads_each_item(config):
    sections = listed(text("a", weight=1), text("b", "", weight=2))
    report = inspect_source(config, [sections, "eval_dataset=${dataset}"], None, Scope())
    names = [(split.name, split.bad) for split in report.splits]
    assert names == [("dataset.0", 0), ("dataset.1", 1), ("eval_dataset.0", 0), ("eval_dataset.1", 1)]
    assert ("Held-out rows of eval_dataset.1", "bold") in report_lines(report, 80, 0)


def test_an_item_is_packed_by_itself(config_file):
    sections = listed(text("a", "b", "c", packed=True, weight=2), text("d", weight=1))
    data, _ = training_data(config_file, sections, "transform.max_seq_len=99", "mesh_encoder=null")
    assert [len(item.get("packed_samples", ())) for item in data.items] == [3, 3, 0]
    assert [data.describe(1), data.describe(2)] == ["dataset.0 row 0, row 1, row 2", "dataset.1 row 0"]


@pytest.mark.filterwarnings("ignore:in dataset.1.*fresh draws")
@pytest.mark.parametrize(
    ("keys", "n_stores", "form"),
    [
        ({}, 3, {"image_features": torch.float32}),
        ({"image_transform": JITTER}, 3, {"pixel_values": torch.uint8}),
        ({"mesh_transform": VIEWS}, 2, {"pixel_values": torch.float32}),
    ],
)
@torch.no_grad()
def test_items_give_their_images_in_one_form(config_file, keys, n_stores, form):
    sections = listed(media("train[:2]"), media("train[4:]", **keys), text("a"))
    data, transform = training_data(config_file, sections)
    assert len(list(config_file.parent.glob("store/parts/*"))) == n_stores
    model, collate = model_of(config_file, [], transform, data.built), Collator(transform, mesh_fields="heat")
    data.fit_to(model, collate)
    batches = [collate(list(items)) for items in (data.items, data.built)]
    assert {
        key: batches[0][key].dtype for key in batches[0].keys() & {"image_features", "pixel_values"}
    } == form
    torch.testing.assert_close(*(model(**data.normalize(batch), by_row=True) for batch in batches))


def test_a_store_that_is_opened_for_uint8_pixels_joins_unstored_rows(config_file):
    data, transform = training_data(config_file)
    own = {"_component_": "mmdata.PreparedDataset", "path": str(data.samples.path), "pixels": "uint8"}
    both, _ = training_data(config_file, listed(own, media("train[:1]")), "store=null")
    both.fit_to(model_of(config_file, [], transform, both.built), Collator(transform))
    assert_same(both.items[0], data.built[0])
    assert inspect_source(config_file, [listed(own)], None, Scope(with_tokenizer=False)).problems == []


def test_a_run_trains_on_a_mix_and_records_its_preprocessing(config_file):
    sections = listed(media("train", weight=5, mesh_transform=NORMALIZE), text("a", weight=1))
    folder = run(config_file, sections).folder
    recorded = json.loads((folder / "run.json").read_text())["preprocessing"]
    assert (recorded["mesh_transform"], recorded["mesh_transform_known"]) == (NORMALIZE, True)
    assert mmdata.load_run(folder).model.encoder_sizes.field_width == 1
