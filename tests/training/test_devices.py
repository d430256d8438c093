"""Each test also runs on the CPU, so that the CUDA checks do not rot where there is no GPU."""

import pytest
import torch

from mmdata.models.model import MeshLanguageModel
from mmdata.training.arguments import training_arguments
from mmdata.training.trainer import MeshTrainer
from tests.training.support import LOGGED, logged, run

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def test_defaults_suit_the_device(tmp_path, device):
    arguments = training_arguments({"output_dir": str(tmp_path), "use_cpu": device == "cpu"})
    assert (arguments.device.type, arguments.dataloader_pin_memory) == (device, device == "cuda")
    assert arguments.bf16 == (device == "cuda" and torch.cuda.get_device_capability() >= (8, 0))


@pytest.mark.parametrize("cache", [False, True])
def test_bf16_run_follows_the_cpus_float32_run(config_file, device, cache):
    common = [*LOGGED, "training.learning_rate=1e-3", f"cache_image_features={cache}"]
    plain = logged(run(config_file, *common, "training.use_cpu=true").log)
    on_device = [f"training.use_cpu={device == 'cpu'}", "training.bf16=true", "eval_dataset=${dataset}"]
    result = run(config_file, *common, *on_device)
    assert logged(result.log) == pytest.approx(plain, rel=0.02)
    assert logged(result.log) != plain
    assert result.metrics["loss"] < logged(result.log, "eval_loss")[0]


def test_pixels_travel_as_bytes_and_are_normalised_on_the_device(config_file, device, monkeypatch):
    sent, received = [], []
    prepare_inputs, forward = MeshTrainer._prepare_inputs, MeshLanguageModel.forward

    def watched_inputs(trainer, batch):
        sent.append(batch["pixel_values"])
        return prepare_inputs(trainer, batch)

    def watched_forward(model, labels, **batch):
        received.append(batch["pixel_values"])
        return forward(model, labels, **batch)

    monkeypatch.setattr(MeshTrainer, "_prepare_inputs", watched_inputs)
    monkeypatch.setattr(MeshLanguageModel, "forward", watched_forward)
    common = ["training.max_steps=1", f"training.use_cpu={device == 'cpu'}"]
    run(config_file, *common, "cache_image_features=false")
    run(config_file, *common, "store=null")
    assert [(each.dtype, each.is_pinned()) for each in sent] == [
        (dtype, device == "cuda") for dtype in (torch.uint8, torch.float32)
    ]
    assert received[0].device.type == device
    assert torch.equal(*received)
