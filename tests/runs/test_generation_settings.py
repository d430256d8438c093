import json
import shutil

import pytest
import torch
from transformers import GenerationConfig

import mmdata
from tests.runs.support import make_config, save_byte_model, section, write_run
from tests.samples import COLUMN_MAP, write_rows_with_media

QUESTIONS = ["Why?", "How so?", "The quick brown fox jumps over the lazy dog, 0123456789 times?"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    rows_file = write_rows_with_media(folder / "data")
    dataset = section(rows_file, column_map=COLUMN_MAP | {"image": None, "mesh": None})
    base = save_byte_model(folder / "base")
    write_run(make_config(base, rows_file, dataset=dataset, mesh_encoder=None, max_new_tokens=20))
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    return mmdata.load_run(folder / "run")


def with_base_settings(folder, tmp_path, settings):
    base = shutil.copytree(folder / "base", tmp_path / "base")
    file = base / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return mmdata.load_run(folder / "run", base_model=base)


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 5.0},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": list(range(100))},
        {"bad_words_ids": [[token] for token in range(100)]},
        {"sequence_bias": [[[50], 99.0]]},
        {"forced_eos_token_id": 50},
        {"num_beams": 3, "length_penalty": -5.0},
        {"do_sample": True, "temperature": 9.0},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_setting_counts_if_it_is_the_callers_and_not_the_base_models(folder, plain, tmp_path, settings):
    run = with_base_settings(folder, tmp_path, settings)
    assert run.generate(QUESTIONS) == plain.generate(QUESTIONS)
    assert run.generate(QUESTIONS, num_beams=2) == plain.generate(QUESTIONS, num_beams=2)
    torch.manual_seed(0)
    asked = run.generate(QUESTIONS, **settings)
    torch.manual_seed(0)
    assert asked == plain.generate(QUESTIONS, **settings) != plain.generate(QUESTIONS)


def test_the_base_models_least_length_does_not_hold_back_the_end(folder, plain, tmp_path):
    run = with_base_settings(folder, tmp_path, {"min_length": 99, "min_new_tokens": 5})
    ends = {"eos_token_id": list(range(300))}
    assert run.ask("Why?", **ends) == ""


def test_a_callers_generation_config_counts(folder, plain, tmp_path):
    run = with_base_settings(folder, tmp_path, {"repetition_penalty": 1.01})
    given = GenerationConfig(repetition_penalty=5.0)
    assert run.generate(QUESTIONS, generation_config=given) == plain.generate(
        QUESTIONS, repetition_penalty=5.0
    )


def test_a_run_has_its_folder_and_the_metrics_of_training(folder, plain, tmp_path):
    assert (plain.folder, plain.metrics) == (folder / "run" / "final", {})
    shutil.copytree(plain.folder, tmp_path / "final")
    shutil.copytree(plain.folder, tmp_path / "checkpoint-2")
    (tmp_path / "metrics.json").write_text('{"train_loss": 0.5}')
    names = ("", "final", "checkpoint-2")
    assert [mmdata.load_run(tmp_path / name).metrics for name in names] == [{"train_loss": 0.5}] * 2 + [{}]
