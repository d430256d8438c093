"""Each test also runs on the CPU, so that the CUDA checks do not rot where there is no GPU."""

import math

import pytest
import torch

import mmdata
from mmdata.models.model import MeshLanguageModel
from mmdata.training.arguments import training_arguments
from mmdata.training.trainer import MeshTrainer
from tests.families.vision_families import FAMILIES
from tests.training.support import LOGGED, logged, pairs_section, run, weights_of

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def test_defaults_suit_the_device(tmp_path, device):
    arguments = training_arguments({"output_dir": str(tmp_path), "use_cpu": device == "cpu"})
    assert (arguments.device.type, arguments.dataloader_pin_memory) == (device, device == "cuda")
    assert arguments.bf16 == (device == "cuda" and torch.cuda.get_device_capability() >= (8, 0))


def assert_follows_the_cpus_float32_run(config, device, *common):
    common = [*LOGGED, "training.learning_rate=1e-3", *common]
    plain = logged(run(config, *common, "training.use_cpu=true", "eval_dataset=null").log)
    on_device = [f"training.use_cpu={device == 'cpu'}", "training.bf16=true", "training.eval_on_start=true"]
    result = run(config, *common, *on_device)
    assert logged(result.log) == pytest.approx(plain, rel=0.02)
    assert logged(result.log) != plain
    assert result.metrics["loss"] < logged(result.log, "eval_loss")[0]
    return result


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_in_bf16_and_answers(offline_config, rows_file, device, family):
    result = assert_follows_the_cpus_float32_run(offline_config(family), device)
    media = {"image": rows_file.parent / "red.png", "mesh": rows_file.parent / "long.ply"}
    loaded = mmdata.load_run(result.folder, device=device)
    assert next(loaded.model.parameters()).device.type == device
    beams = loaded.ask("Both?", **media, num_beams=2)
    assert loaded.generate([{"question": "Both?", **media}], num_beams=2) == [beams]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["cache_image_features=false"],
        ["lora=null", "training.activation_checkpointing=true"],
        ["dataset.packed=true", "transform.max_seq_len=200"],
    ],
    ids=["pixels", "whole", "packs"],
)
def test_bf16_run_follows_the_cpus_float32_run(offline_config, device, settings):
    assert_follows_the_cpus_float32_run(offline_config("qwen3_vl"), device, *settings)


@pytest.mark.slow
def test_qlora_trains_in_bf16(offline_config, device):
    pytest.importorskip("bitsandbytes")
    nf4 = "model_kwargs.quantization_config={load_in_4bit: true, bnb_4bit_quant_type: nf4}"
    assert_follows_the_cpus_float32_run(offline_config("qwen3_vl"), device, nf4)


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [False, True], ids=["fixed", "random"])
def test_dpo_trains_in_bf16(offline_config, rows_file, device, sampled):
    pairs = ["objective=dpo", f"dataset={pairs_section(rows_file.parent, images=True)}"]
    pairs += ["dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 2}"] * sampled
    result = assert_follows_the_cpus_float32_run(offline_config("qwen3_vl"), device, *pairs)
    assert logged(result.log)[0] == pytest.approx(math.log(2), abs=1e-3)


def test_a_resumed_run_has_the_same_dropout(small_config, tmp_path, device):
    settings = [f"training.use_cpu={device == 'cpu'}", "lora.lora_dropout=0.5", "training.save_steps=2"]
    whole = run(small_config, *settings)
    settings += [f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-2'}"]
    resumed = run(small_config, *settings, f"training.output_dir={tmp_path / 'resumed'}")
    torch.testing.assert_close(weights_of(resumed.folder), weights_of(whole.folder))


def test_pixels_travel_as_bytes_and_are_normalised_on_the_device(offline_config, device, monkeypatch):
    config_file, sent, received = offline_config("idefics3"), [], []
    step, forward = MeshTrainer.training_step, MeshLanguageModel.forward

    def watched_step(trainer, model, batch, *arguments):
        sent.append(batch["pixel_values"])
        return step(trainer, model, batch, *arguments)

    def watched_forward(model, labels, **batch):
        received.append(batch["pixel_values"])
        return forward(model, labels, **batch)

    monkeypatch.setattr(MeshTrainer, "training_step", watched_step)
    monkeypatch.setattr(MeshLanguageModel, "forward", watched_forward)
    common = ["training.max_steps=1", "eval_dataset=null", f"training.use_cpu={device == 'cpu'}"]
    run(config_file, *common, "cache_image_features=false")
    run(config_file, *common, "store=null")
    assert [(each.dtype, each.is_pinned()) for each in sent] == [
        (dtype, device == "cuda") for dtype in (torch.uint8, torch.float32)
    ]
    assert received[0].device.type == device
    assert torch.equal(*received)
