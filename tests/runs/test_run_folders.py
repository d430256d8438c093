import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import mmdata
from mmdata import DataError, StoreError, transforms
from mmdata.config.building import build_transform
from mmdata.config.components import instantiate
from mmdata.evaluation.generation import Answerer
from mmdata.runs.preprocessing import save_preprocessing
from mmdata.runs.weights import save_weights
from tests.runs.support import (
    assert_same_weights,
    make_config,
    save_run,
    save_smallest_model,
    section,
    write_run,
)
from tests.samples import COLUMN_MAP, bytes_transform, strip


@pytest.fixture
def small(tmp_path, rows_file):
    model = save_smallest_model(tmp_path / "model")

    def config(name="run", dataset=(), **keys):
        rows = section(rows_file, column_map=COLUMN_MAP | {"image": None}, **dict(dataset))
        return make_config(model, rows_file, name, dataset=rows, **keys)

    return config


@pytest.mark.parametrize("second", [{}, {"lora": None}, {"lora": None, "freeze": ["language_model"]}])
def test_a_run_outlives_the_whole_model_that_it_started_from(small, second):
    write_run(one := small("one", lora=None))
    model = write_run(two := small("two", init_from=str(one.output_dir), **second))
    shutil.rmtree(one.output_dir)
    shutil.rmtree(one.model)
    assert_same_weights(mmdata.load_run(two.output_dir).model, model)
    assert len(list(two.output_dir.rglob("model.safetensors"))) == 1
    with pytest.raises(DataError, match="takes no base model"):
        mmdata.load_run(two.output_dir, base_model="other")


@pytest.mark.parametrize("keys", [{}, {"lora": None, "freeze": ["language_model"]}])
def test_a_moved_base_model_can_be_named_and_another_is_refused(small, tmp_path, keys):
    model = write_run(config := small(**keys))
    write_run(other := small("other", lora=None))
    moved = Path(config.model).rename(tmp_path / "elsewhere")
    with pytest.raises(DataError, match=r"no base model at .* --base-model"):
        mmdata.load_run(config.output_dir)
    assert_same_weights(mmdata.load_run(config.output_dir, base_model=moved).model, model)
    with pytest.raises(StoreError, match="trained on another base model"):
        mmdata.load_run(config.output_dir, base_model=other.output_dir / "final")


def test_tied_weights_that_were_gathered_apart_load(small):
    transform = build_transform(config := small(lora=None))
    model = write_run(config, transform)
    apart = {name: each.clone() for name, each in model.state_dict().items()}
    save_run(config, transform, lambda folder: save_weights(model, folder, apart))
    assert_same_weights(mmdata.load_run(config.output_dir).model, model)


def test_a_checkpoint_loads_without_its_optimizer_and_holds_no_token(small):
    model = write_run(config := small(training=small().training | {"hub_token": "hf_secret"}))

    def save(folder):
        save_weights(model, folder)
        (folder / "optimizer.pt").touch()

    save_run(config, build_transform(config), save)
    shutil.copytree(config.output_dir / "final", config.output_dir / "checkpoint-2")
    (config.output_dir / "checkpoint-2" / "optimizer.pt").unlink()
    assert_same_weights(mmdata.load_run(config.output_dir / "checkpoint-2").model, model)
    assert "hf_secret" not in (config.output_dir / "final" / "run.json").read_text()
    shutil.rmtree(config.output_dir / "final")
    with pytest.raises(StoreError, match="Name one of the runs in it: checkpoint-2"):
        mmdata.load_run(config.output_dir)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(DataError, match="peft, from the extra 'train'"):
        mmdata.load_run("run")


def test_an_encoder_that_never_trained_is_pointed_out(small):
    write_run(config := small(), change=lambda model: model)
    with pytest.warns(UserWarning, match="never changed"):
        mmdata.load_run(config.output_dir).ask("Q", mesh=strip(2))


def edit_json(file, key, value):
    holder = values = json.loads(file.read_text())
    *path, last = key.split("/")
    for step in path:
        holder = holder[step]
    holder[last] = value
    file.write_text(json.dumps(values))
    if file.name == "adapter_config.json":  # Whoever writes a run also writes its checksums.
        edit_json(file.with_name("run.json"), "needs", {})


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("run.json", "preprocessing/mesh_transform", {"_component_": "my_code.Part"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.runs.run.os.getcwd"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.transforms.Crop.mro"}),
        ("run.json", "preprocessing/mesh_transform", {"_component_": "mmdata.verify", "path": "."}),
        (
            "run.json",
            "preprocessing/mesh_transform",
            {"_component_": "mmdata.transforms.Compose", "transforms": [{"_component_": "my_code.Part"}]},
        ),
        ("run.json", "preprocessing/transform/_component_", "my_code.Part"),
        ("run.json", "preprocessing/transform/template_kwargs", {"a": {"_component_": "my_code.Part"}}),
        ("run.json", "config/mesh_encoder/_component_", "my_code.Part"),
        ("run.json", "config/mesh_encoder/width", {"_component_": "my_code.Part"}),
        ("adapter_config.json", "megatron_config", {"num_layers": 1}),
        ("../../model/config.json", "attn_implementation", "./my_code"),
    ],
)
def test_code_that_a_run_names_is_not_imported(small, tmp_path, monkeypatch, file, key, value):
    (tmp_path / "my_code.py").write_text("raise AssertionError('imported')")
    monkeypatch.chdir(tmp_path)
    write_run(config := small())
    edit_json(config.output_dir / "final" / file, key, value)
    with pytest.raises(DataError, match=r"names the code .* --trust-code"):
        mmdata.load_run(config.output_dir)


class OwnTransform(mmdata.HuggingFaceTransform):
    pass


def test_a_transform_that_cannot_make_prompts_is_refused(lm_transform):
    def tokens_only(sample):
        return lm_transform(sample)

    tokens_only.tokenizer = lm_transform.tokenizer
    with pytest.raises(DataError, match="must take inference=True"):
        Answerer(tokens_only)


def test_trusted_code_is_used(small):
    own = {"_component_": "tests.runs.test_run_folders.OwnTransform", "model": small().model}
    jitter = {"_component_": "transforms.jitter.Jitter", "sigma": 0.5}
    encoder = {"_component_": "tests.training.test_assembly.MeanEncoder", "gain": 2.0}
    model = write_run(
        config := small(dataset={"mesh_transform": jitter}, mesh_encoder=encoder, transform=own)
    )
    run = mmdata.load_run(config.output_dir, trust_code=True)
    assert (run.mesh_transform.sigma, run.model.mesh_encoder.gain) == (0.5, 2.0)
    assert type(run.transform).__name__ == "OwnTransform"
    assert_same_weights(run.model, model)


def test_each_damaged_or_missing_file_is_a_store_error(small):
    write_run(config := small())
    files = sorted((config.output_dir / "final").iterdir())
    assert len(files) == 8
    for file in files:
        whole = file.read_bytes()
        damaged = [whole[: len(whole) // 2], b"", b"[]", b"{}", whole[:-1] + bytes([whole[-1] ^ 1])]
        for content in [None, *damaged]:
            file.unlink() if content is None else file.write_bytes(content)
            with pytest.raises(StoreError):
                mmdata.load_run(config.output_dir)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("version", 2, "format version 2, .* upgrade mmdata"),
        ("version", "1", "not a whole number"),
        ("format", "other", "not written by mmdata train"),
        ("needs", [], "'needs' is missing or of the wrong type"),
        ("preprocessing/system_prompt", 3, "'system_prompt' is missing or of the wrong type"),
        ("config/model", None, "is damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_refused(small, key, value, reason):
    write_run(config := small())
    edit_json(config.output_dir / "final" / "run.json", key, value)
    with pytest.raises(StoreError, match=reason):
        mmdata.load_run(config.output_dir)


def recorded(small, *parts):
    """What is kept of datasets that a builder made, with none of their arguments in the config."""
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    datasets = [
        mmdata.multimodal_chat_dataset(
            bytes_transform,
            source=[{"conversations": [{"role": "system", "content": text}, *chat]} for text in systems],
            mesh_transform=mesh_transform,
        )
        for systems, mesh_transform in parts
    ]
    config = small(transform={"_component_": "tests.samples.bytes_transform"})
    return save_preprocessing(config, bytes_transform, mmdata.ConcatDataset(datasets), None)


def test_each_mesh_transform_of_ours_is_recorded_from_the_dataset(small):
    stats = {"heat": {"mean": torch.tensor([1.0, 2.0]), "std": 3}, "token": {"mean": 0, "std": 1}}
    steps = [
        *(transforms.Compact(), transforms.Normalize(), transforms.Reorder(keep_ids=True)),
        *(transforms.SelectFields(["heat"]), transforms.StandardizeFields(stats, fields=["heat"])),
        *(transforms.Normalize(record=True), transforms.RandomScale(1, 2, True), transforms.Jitter(0.1, 0.2)),
        *(transforms.Crop([0, 0, 0], [1, 2, torch.inf]), transforms.RandomRotate([1, 1, 0], 20, fixed=["a"])),
        *(
            transforms.SampleCells(3),
            transforms.SampleFarthestPoints(4, 1),
            transforms.SamplePoints(5, 2, True),
        ),
        transforms.CutPlane([0, 1, 2], [1, 0, 0]),
        *(transforms.MeshToText(9, [0, 1]), transforms.RenderViews([[1, 2]], field="a", value_range=[0, 1])),
    ]
    original = transforms.Compose(steps)
    assert {type(each).__name__ for each in [original, *steps]} == set(transforms.__all__)
    kept = recorded(small, ("aa", original), ("a", None))
    assert (instantiate(json.loads(json.dumps(kept.mesh_transform))), kept.system_prompt) == (original, "a")


def test_preprocessing_that_varies_or_cannot_be_named_is_not_guessed(small):
    assert recorded(small, ("aab", None)).system_prompt is None
    assert not recorded(
        small, ("a", transforms.Compact()), ("a", transforms.Normalize())
    ).mesh_transform_known
    assert not recorded(small, ("a", lambda mesh: mesh)).mesh_transform_known
    opaque = small(dataset={"_component_": "my.builder"}, transform={"_component_": "my.transform"})
    assert not save_preprocessing(opaque, None, [{"tokens": [1]}], None).mesh_transform_known
    write_run(config := small())
    edit_json(config.output_dir / "final" / "run.json", "preprocessing/mesh_transform_known", False)
    with pytest.raises(DataError, match="could not record its mesh transform"):
        mmdata.load_run(config.output_dir).ask("Q", mesh=strip(2))
