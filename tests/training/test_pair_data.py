"""Preference pairs as training data."""

import json

import pytest
import torch

import mmdata
from mmdata import PreferenceCollator
from mmdata.config.config import Config
from mmdata.runs.preprocessing import save_preprocessing
from mmdata.store.format.features import saved_parts
from mmdata.store.format.shards import Shard
from mmdata.training.data.mesh_search import may_hold_meshes
from mmdata.transforms import SamplePoints
from tests.samples import bytes_transform, write_jsonl
from tests.training.data_support import model_of, training_data

SAMPLED = "dataset.mesh_transform={_component_: mmdata.transforms.SamplePoints, n: 4%s}"
JITTER = "dataset.image_transform={_component_: torchvision.transforms.v2.ColorJitter, brightness: 0.9}"


@pytest.fixture
def pairs(rows_file):
    """Overrides that train on the five rows as pairs, starting with the one without media."""
    rows = [json.loads(line) | {"rejected": "I cannot tell."} for line in rows_file.read_text().splitlines()]
    file = write_jsonl(rows_file.with_name("pairs.jsonl"), rows[3:] + rows[:3])
    columns = "{prompt: question, chosen: answer, image: picture, mesh: geometry}"
    section = f"{{_component_: mmdata.preference_dataset, source: {file}, column_map: {columns}}}"
    return ["objective=dpo", f"dataset={section}"]


@pytest.mark.parametrize(
    ("override", "key", "dtype"),
    [
        ("cache_image_features=true", "image_features", torch.float32),
        ("cache_image_features=false", "pixel_values", torch.uint8),
    ],
)
@torch.no_grad()
def test_stored_pairs_give_the_log_probabilities_of_their_pixels(config_file, pairs, override, key, dtype):
    data, transform = training_data(config_file, *pairs, override)
    model = model_of(config_file, [*pairs, override], transform, data.built)
    assert (model.encoder_sizes.field_width, may_hold_meshes(data.samples)) == (1, True)
    collate = PreferenceCollator(transform, mesh_fields=["heat"])
    data.fit_to(model, collate)
    batches = [collate(list(items)) for items in (data.items, data.built)]
    assert {"image_features", "pixel_values"} & batches[0].keys() == {key}
    assert batches[0][key].dtype == dtype
    scores = [model(**data.normalize(batch), by_row=True) for batch in batches]
    torch.testing.assert_close(*scores, atol=1e-5, rtol=1e-4)


def test_an_image_of_both_sides_is_computed_and_stored_once(config_file, pairs):
    data, transform = training_data(config_file, *pairs)
    store, seen = data.samples, []
    model = model_of(config_file, pairs, transform, data.built)
    connector = model.language_model.get_base_model().model.connector
    with connector.register_forward_hook(lambda _, inputs, output: seen.append(len(output))):
        data.fit_to(model, PreferenceCollator(transform))
    ((folder, entry),) = saved_parts(store.path, store.manifest.shards[0])
    # A red and a blue tile, each of 4 tokens with 32 values.
    assert (sum(seen), Shard(folder, entry.samples).tree["columns", "float32", "values"].numel()) == (2, 256)
    mmdata.verify(store.path)


@pytest.mark.parametrize("store", [[], ["store=null"]])
@pytest.mark.parametrize(
    ("overrides", "is_fixed"),
    [([], True), ([SAMPLED % ", seed: 1"], True), ([SAMPLED % ""], False), ([JITTER], False)],
)
def test_pairs_are_fixed_unless_a_transform_draws_anew(config_file, pairs, store, overrides, is_fixed):
    assert training_data(config_file, *pairs, *store, *overrides)[0].is_fixed is is_fixed


def test_unstored_pairs_without_meshes_need_no_encoder(config_file, pairs):
    data, _ = training_data(config_file, *pairs, "store=null", "dataset.column_map.mesh=null")
    assert not may_hold_meshes(data.samples)


def test_a_run_records_the_preprocessing_of_pairs(config_file):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    rows = [{"prompt": turns, "chosen": "So.", "rejected": "No."}]
    pairs = mmdata.preference_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(3))
    config = Config("unused", dataset={"_component_": "my.pairs"}, transform={"_component_": "my.Tokens"})
    recorded = save_preprocessing(config, bytes_transform, pairs, config_file.parent)
    assert (recorded.system_prompt, recorded.mesh_transform["n"]) == ("Be brief.", 3)
