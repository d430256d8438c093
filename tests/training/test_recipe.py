import json
import math

import pytest
import torch
import yaml
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import mmdata
from mmdata import DataError, StoreError
from mmdata.training.components import instantiate
from mmdata.training.config import load_config
from mmdata.training.evaluation import Evaluator, Prediction, exact_match
from mmdata.training.recipe import train
from mmdata.training.trainer import training_arguments
from tests.samples import COLUMN_MAP, assert_same, strip, write_jsonl
from tests.tiny_models import SMOLVLM


@pytest.fixture
def config_file(rows_file, tiny_vlm):
    config = {
        "model": str(tiny_vlm),
        "transform": {"mesh_tokens": 2},
        "dataset": {
            "_component_": "mmdata.multimodal_instruct_dataset",
            "source": "${config_dir}/rows.jsonl",
            "column_map": COLUMN_MAP,
            "mesh_transform": {"_component_": "mmdata.transforms.Normalize"},
        },
        "store": "${config_dir}/store",
        "mesh_encoder": {"fields": ["heat"], "width": 32},
        "max_new_tokens": 4,
        "training": {"output_dir": "${config_dir}/run", "max_steps": 2, "per_device_train_batch_size": 4},
    }
    file = rows_file.parent / "config.yaml"
    file.write_text(yaml.safe_dump(config))
    return file


def run(config_file, *overrides):
    return train(load_config(config_file, overrides))


def test_text_model_learns_answers_that_only_the_mesh_gives(config_file, tiny_lm):
    rows = [{"question": "Size?", "answer": name, "geometry": f"{name}.ply"} for name in ("short", "long")]
    write_jsonl(config_file.parent / "rows.jsonl", rows)
    overrides = ["dataset.column_map.image=null", "eval_dataset=${dataset}", "training.learning_rate=2e-2"]
    result = run(config_file, f"model={tiny_lm}", "training.max_steps=60", *overrides)
    assert [each.generated for each in result.predictions] == ["short", "long"]
    metrics = json.loads((config_file.parent / "run" / "metrics.json").read_text())
    assert [metrics[f"exact_match{when}"] for when in ("_before", "", "_meshes_shuffled")] == [0, 1, 0]
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_lm), result.folder)
    assert all(weights.any() for name, weights in adapted.named_parameters() if "lora_B" in name)


def test_store_accumulation_and_checkpointing_change_no_loss(config_file):
    fast = "training.learning_rate=1e-2"
    plain = run(config_file, fast, "store=null").metrics["train_loss"]
    accumulated = ["training.per_device_train_batch_size=2", "training.gradient_accumulation_steps=2"]
    for overrides in (
        [],
        accumulated,
        ["training.activation_checkpointing=true"],
        ["training.save_strategy=epoch"],
    ):
        assert run(config_file, fast, *overrides).metrics["train_loss"] == pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("store", [[], ["store=null"]])
def test_random_transform_draws_anew_each_epoch(config_file, store):
    def losses(seed):
        sampler = f"{{_component_: mmdata.transforms.SampleCells, n: 3, seed: {seed}}}"
        frozen = ["training.learning_rate=0", "mesh_encoder.learning_rate=0", "dataset.split='train[:1]'"]
        logged = ["training.logging_steps=1", "training.save_strategy=steps", "training.save_steps=2"]
        run(config_file, f"dataset.mesh_transform={sampler}", *frozen, *logged, *store)
        state = json.loads((config_file.parent / "run" / "checkpoint-2" / "trainer_state.json").read_text())
        return {entry["loss"] for entry in state["log_history"]}

    assert (len(losses(seed=0)), len(losses(seed="null"))) == (1, 2)


def test_mesh_encoder_has_its_own_rate(config_file):
    def weights(rate):
        folder = run(config_file, f"mesh_encoder.learning_rate={rate}", "training.max_steps=1").folder
        return load_file(folder / "mesh_encoder.safetensors")["per_point.0.weight"].clone()

    # Adam's first step moves each weight by the rate.
    assert (weights(0.1) - weights(0)).abs().max() == pytest.approx(0.1, rel=1e-3)


def test_full_fine_tune_saves_the_whole_model(config_file):
    folder = run(config_file, "lora=null").folder
    assert {"model.safetensors", "mesh_encoder.safetensors", "run.json"} <= {
        path.name for path in folder.iterdir()
    }


def test_bf16_training(config_file):
    plain = run(config_file, "training.bf16=false").metrics["train_loss"]
    halved = run(config_file, "training.bf16=true", "eval_dataset=${dataset}").metrics["train_loss"]
    assert halved == pytest.approx(plain, rel=0.02)
    assert halved != plain


def test_device_is_cuda_with_bf16_when_there_is_one(tmp_path):
    arguments = training_arguments({"output_dir": str(tmp_path)})
    assert (arguments.device.type, arguments.bf16) == (
        ("cuda", True) if torch.cuda.is_available() else ("cpu", False)
    )


def test_run_does_not_replace_users_files(config_file):
    (run(config_file).folder / "notes.txt").write_text("mine")
    with pytest.raises(StoreError, match="not replaced"):
        run(config_file)


def test_shuffling_gives_every_row_another_rows_mesh(lm_transform, tmp_path):
    class Counting(Evaluator):
        def _answer(self, model, chats):
            meshes = [chat["messages"][0].get_media("mesh") for chat in chats]
            return [str(each[0].n_cells) if each else "none" for each in meshes]

    rows = [{"input": "q", "output": str(n), "mesh": strip(n)} for n in range(1, 12)]
    dataset = mmdata.vqa_dataset(lm_transform, source=[*rows, {"input": "q", "output": "none"}])
    evaluator = Counting(dataset, training_arguments({"output_dir": str(tmp_path)}), [], 1)
    shuffled = evaluator.predict(None, "", shuffle_meshes=True)
    assert exact_match(evaluator.predict(None, "")) == 1
    assert [each for each in shuffled if each.generated == each.expected] == [Prediction("q", "none", "none")]
    assert sorted(each.generated for each in shuffled) == sorted(each.expected for each in shuffled)


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("modle=x", "'modle'. Did you mean 'model'"),
        ("training.learning_rat=1", "'training.learning_rat'. Did you mean 'learning_rate'"),
        ("lora.rank=1", "'lora.rank'"),
        ("mesh_encoder.field=[a]", "Did you mean 'fields'"),
        ("mesh_encoder.width=wide", "not valid"),
        ("transform.mesh_token=1", "Did you mean 'mesh_tokens'"),
        ("dataset._component_=mmdata.vqa_datset", "Did you mean 'vqa_dataset'"),
        ("dataset._component_=no_such_module.f", "cannot import"),
        ("dataset.mesh_transform.n=3", "'dataset.mesh_transform.n'"),
        ("training.resume_from_checkpoint=x", "not supported"),
        ("store=${nowhere}", "nowhere"),
        ("store", "key.sub=value"),
    ],
)
def test_config_mistakes_are_refused_on_loading(config_file, override, reason):
    with pytest.raises(DataError, match=reason) as caught:
        load_config(config_file, [override])
    assert caught.value.file == str(config_file)


def test_component_resolves_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "my_parts").mkdir()
    (tmp_path / "my_parts" / "maths.py").write_text("def add(a, b):\n    return a + b\n")
    monkeypatch.chdir(tmp_path)
    add = {"_component_": "my_parts.maths.add"}
    assert instantiate({**add, "b": {**add, "a": 1, "b": 2}}, 10) == 13


def test_real_model_learns_in_a_few_steps(config_file):
    tile = "{longest_edge: 128}"
    settings = f"{{do_image_splitting: false, size: {tile}, max_image_size: {tile}, image_seq_len: 4}}"
    overrides = [f"model={SMOLVLM}", f"transform.processor_kwargs={settings}", "dataset.split='train[:2]'"]
    overrides += ["training.learning_rate=1e-3", "training.logging_steps=1", "training.max_steps=4"]
    run(config_file, *overrides, "training.save_strategy=steps", "training.save_steps=4")
    state = json.loads((config_file.parent / "run" / "checkpoint-4" / "trainer_state.json").read_text())
    losses = [entry["loss"] for entry in state["log_history"]]
    assert losses[-1] < losses[0] / 2


def test_real_files_go_through_builder_store_and_training(corpus, config_file):
    sample_cells = "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 200}"
    overrides = [f"dataset.source={corpus / 'mixed.jsonl'}", sample_cells, "mesh_encoder.fields=[]"]
    config = load_config(config_file, [*overrides, "training.max_steps=9"])
    assert math.isfinite(train(config).metrics["train_loss"])
    built = list(instantiate(config.dataset, mmdata.HuggingFaceTransform(config.model, mesh_tokens=2)))
    assert len(built) == 36
    assert max(mesh.n_cells for sample in built for mesh in sample["meshes"]) == 200
    assert_same(list(mmdata.PreparedDataset(config.store)), built)
