import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmdata.training import demo_data
from tests.training.support import LOGGED, logged, pairs_section, run, weights_of

ROOT = Path(__file__).parents[2]
# The five rows differ in their media, and leave the second rank nothing in an epoch's last step.
MIXED = (*LOGGED, "training.max_steps=4", "training.per_device_train_batch_size=1", "training.save_steps=2")
MIXED += ("training.bf16=false", "eval_dataset=null")
WHOLE = ("lora=null", "training.learning_rate=1e-3")
SCORED = ("eval_dataset=${dataset}", "training.eval_steps=2", "training.eval_on_start=true")
DROPOUT = ("lora.lora_dropout=0.5", "training.max_steps=2")
FSDP = "training.fsdp=true"
# The highest loss counts as the best, so that it is not the last step's.
BEST = ("eval_dataset=${dataset}", "training.eval_steps=1", "training.load_best_model_at_end=true")
BEST += ("training.greater_is_better=true", "training.max_steps=2", "training.eval_on_start=false")
ALIGN = ("objective=align", "lora=null", "training.max_steps=3")
PATCHES = (
    "mesh_encoder={_component_: mmdata.PatchEncoder, width: 16, n_patches: 16}",
    "training.max_steps=2",
)
SAMPLED = "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 2}"


def torchrun(*arguments, on_gpus=False):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, *arguments]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    environment |= {} if on_gpus else {"CUDA_VISIBLE_DEVICES": ""}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **options) as process:
        try:
            output = process.communicate(timeout=400)[0]
        finally:
            # On this signal torchrun stops its ranks too.
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0, output[-6000:]
    return output


@pytest.mark.slow
@pytest.mark.parametrize("on_gpus", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_ranks_with_different_media_repeat_one_rank(offline_config, tmp_path, on_gpus):
    # NCCL refuses two ranks on one GPU.
    backend = ["training.ddp_backend=gloo"] if on_gpus and torch.cuda.device_count() < 2 else []
    config_file = offline_config("idefics3")

    def resuming(name):
        return f"training.resume_from_checkpoint={tmp_path / name / 'checkpoint-2'}"

    pairs = ("objective=dpo", f"dataset={pairs_section(config_file.parent, images=True)}")
    pairs += (f"store={tmp_path / 'pairs'}",)
    # The runs whose names hold one of these must repeat it, and the others the first.
    kinds = {
        "lora": SCORED,
        "whole": WHOLE,
        "best": BEST,
        "dpo": (*pairs, *SCORED),
        "drawn": (*pairs, SAMPLED),
        "align": (*ALIGN, *SCORED),
    }
    plan = {
        "ddp": SCORED,
        "ddp-dpo": kinds["dpo"],
        "fsdp-dpo": (*kinds["dpo"], FSDP),
        "fsdp-drawn": (*kinds["drawn"], FSDP),
        "fsdp-drawn-resumed": (*kinds["drawn"], FSDP, resuming("fsdp-drawn")),
        "ddp-align": kinds["align"],
        "fsdp-align": (*kinds["align"], FSDP),
        "patches": PATCHES,
        "patches-fsdp": (*PATCHES, FSDP),
        "patches-bf16": (*PATCHES, FSDP, "training.bf16=true"),
        "fsdp-best": (*BEST, FSDP),
        "ddp-resumed": (*SCORED, resuming("ddp")),
        "ddp-whole": (*WHOLE, "training.activation_checkpointing=true"),
        "fsdp": (*SCORED, FSDP),
        "fsdp-whole": (*WHOLE, FSDP, "training.fsdp_config={activation_checkpointing: true}"),
        "fsdp-whole-resumed": (*WHOLE, FSDP, resuming("fsdp-whole")),
        "dropout": DROPOUT,
        "dropout-fsdp": (*DROPOUT, FSDP, "training.fsdp_config={activation_checkpointing: true}"),
        "bf16-fsdp": ("training.bf16=true", "training.max_steps=1", FSDP),
        "bad-rows": ("dataset.mesh_dir=nowhere",),
        "adafactor": (FSDP, "training.optim=adafactor"),
        "diverged": ("training.learning_rate=1e30", "training.max_grad_norm=0"),
    }
    if on_gpus:
        plan["fsdp-offloaded"] = (*SCORED, FSDP, "training.fsdp_config={cpu_offload: true}")
    plan = {
        name: [str(config_file), *MIXED, *backend, *own, f"training.output_dir={tmp_path / name}"]
        for name, own in plan.items()
    }
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    torchrun("-m", "tests.training.two_ranks", tmp_path / "plan.json", on_gpus=on_gpus)
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2))

    assert first.pop("bad-rows")["error"] == second["bad-rows"]["error"]
    assert "long.ply" in second["bad-rows"]["error"]
    assert "cannot update sharded weights" in first.pop("adafactor")["error"]
    assert first.pop("diverged")["error"] == second["diverged"]["error"]
    assert "not finite" in second["diverged"]["error"]
    plain, recomputed = (logged(first.pop(name)["log"], "grad_norm") for name in ("dropout", "dropout-fsdp"))
    assert recomputed == pytest.approx(plain, rel=1e-4)
    halved = first.pop("bf16-fsdp")
    assert halved["loss_dtype"] == "torch.float32"
    assert logged(halved["log"]) == pytest.approx(logged(first["ddp"]["log"])[:1], rel=0.02)
    # Batch normalization sees only its rank's meshes, so these cannot repeat one rank.
    whole, sharded, rounded = (logged(first.pop(f"patches{end}")["log"]) for end in ("", "-fsdp", "-bf16"))
    assert (sharded[0], rounded[0]) == (pytest.approx(whole[0], rel=1e-4), pytest.approx(whole[0], rel=0.02))
    assert sharded == pytest.approx(whole, rel=0.02)
    alone = {}
    for name, settings in (kinds | {"rejoined": (*SCORED, resuming("ddp"))}).items():
        one_rank = ["training.per_device_train_batch_size=2", f"training.use_cpu={not on_gpus}"]
        alone[name] = run(config_file, *MIXED, *settings, *one_rank, f"training.output_dir={tmp_path / name}")
    assert logged(alone["rejoined"].log) == pytest.approx(logged(alone["lora"].log), rel=1e-4)
    for name, report in first.items():
        expected = alone[next((kind for kind in kinds if kind in name), "lora")]
        assert (report["prepares"], second[name]["prepares"]) == (1, 0)
        assert report["media"] != second[name]["media"]
        assert report["is_sharded"] == ("fsdp" in name)
        for key in ("loss", "grad_norm", "eval_loss"):
            assert logged(report["log"], key) == pytest.approx(logged(expected.log, key), rel=1e-3), (
                name,
                key,
            )
        assert report["metrics"] == second[name]["metrics"] == pytest.approx(expected.metrics, rel=1e-3)
        torch.testing.assert_close(
            weights_of(tmp_path / name / "final"), weights_of(expected.folder), atol=1e-3, rtol=0
        )


def test_command_on_two_ranks_repeats_one_on_the_demos_config(tiny_vlm, tmp_path, monkeypatch):
    monkeypatch.setattr(demo_data, "_SPLITS", {"train": (27, 4), "test": (8, 4)})
    config = demo_data.write_demo_data(tmp_path / "demo")
    small = [*LOGGED, f"model={tiny_vlm}", "transform.processor_kwargs=null", "training.use_cpu=true"]
    small.append("training.bf16=false")  # The demo's precision depends on the CPU.
    output = torchrun("-m", "mmdata", "train", config, *small, "training.per_device_train_batch_size=4")
    assert output.count("The trained weights are in") == 1
    log = json.loads((tmp_path / "demo" / "run" / "trainer_state.json").read_text())["log_history"]
    assert len(logged(log)) == 4
    assert logged(log) == pytest.approx(logged(run(config, *small).log), rel=1e-4)
