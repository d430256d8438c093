import json
import math

import pytest
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import mmdata
from mmdata import DataError, StoreError
from mmdata.config.components import instantiate
from mmdata.config.config import load_config
from mmdata.ranks import Ranks
from mmdata.training.recipe import train
from mmdata.training.throughput import Throughput
from tests.samples import assert_same, write_jsonl
from tests.tiny_models import SMOLVLM
from tests.training.support import LOGGED, logged, run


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
        return set(
            logged(run(config_file, f"dataset.mesh_transform={sampler}", *LOGGED, *frozen, *store).log)
        )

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


def test_tied_weights_are_saved_once(config_file, tiny_lm):
    folder = run(config_file, "lora=null", f"model={tiny_lm}", "dataset.column_map.image=null").folder
    assert load_file(folder / "model.safetensors").keys() == load_file(tiny_lm / "model.safetensors").keys()


def test_held_out_rows_are_scored_during_the_run_and_change_no_loss(config_file):
    common = [*LOGGED, "training.max_steps=4", "lora.lora_dropout=0.5"]
    result = run(config_file, *common, "eval_dataset=${dataset}", "training.eval_steps=2")
    assert [entry["step"] for entry in result.log if "eval_loss" in entry] == [0, 2, 4]
    before, _, after = logged(result.log, "eval_loss")
    assert before > after == pytest.approx(result.metrics["loss"])
    assert logged(result.log) == logged(run(config_file, *common).log)


def test_log_has_the_rate_the_padding_and_the_wait(config_file):
    result = run(config_file, *LOGGED, "training.per_device_train_batch_size=5")
    lengths = mmdata.PreparedDataset(config_file.parent / "store").lengths.tolist()
    assert logged(result.log, "padding_share") == pytest.approx([1 - sum(lengths) / (5 * max(lengths))] * 2)
    assert [rate > 0 for rate in logged(result.log, "trained_tokens_per_second")] == [True, True]
    assert [0 < share < 1 for share in logged(result.log, "data_wait_share")] == [True, True]
    saved = json.loads((config_file.parent / "run" / "trainer_state.json").read_text())
    assert saved["log_history"] == result.log


def test_rates_leave_out_evaluation_and_checkpoints():
    meter = Throughput(clock=iter([0, 1, 3, 4, 104, 108, 108]).__next__)
    with meter.waiting():
        meter.count(trained=40, real=90, total=120)
    with meter.paused():
        pass
    assert meter.report(Ranks()) == {
        "trained_tokens_per_second": 5,
        "padding_share": 0.25,
        "data_wait_share": 0.25,
    }


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["training.eval_steps=1"], "needs an eval_dataset"),
        (["training.use_liger_kernel=true"], "use_liger_kernel is not supported"),
        (["training.train_sampling_strategy=batch_rebalance"], "must be one of"),
        (["training.accelerator_config={split_batches: true}"], "split_batches is not supported"),
        (
            ["training.fsdp=true", "training.fsdp_config={version: 1}"],
            "version is not supported with the value 1",
        ),
        (["training.fsdp=true", "training.fsdp_config={cpu_ofload: true}"], "cpu_ofload"),
        (["training.dataloader_drop_last=true", "training.per_device_train_batch_size=6"], "leaves no step"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(config_file, overrides, reason):
    with pytest.raises(DataError, match=reason):
        run(config_file, *overrides)


def test_run_does_not_replace_users_files(config_file):
    (run(config_file).folder / "notes.txt").write_text("mine")
    with pytest.raises(StoreError, match="not replaced"):
        run(config_file)


def test_real_model_learns_in_a_few_steps(config_file):
    tile = "{longest_edge: 128}"
    settings = f"{{do_image_splitting: false, size: {tile}, max_image_size: {tile}, image_seq_len: 4}}"
    overrides = [f"model={SMOLVLM}", f"transform.processor_kwargs={settings}", "dataset.split='train[:2]'"]
    overrides += ["training.learning_rate=1e-3", "training.logging_steps=1", "training.max_steps=4"]
    losses = logged(run(config_file, *overrides).log)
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
