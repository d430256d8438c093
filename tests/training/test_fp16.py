"""fp16's scaler skips steps that overflow. accelerate makes none on a CPU, so these tests add one."""

import math
from types import SimpleNamespace

import pytest
import torch

from mmdata import DataError
from mmdata.ranks import Ranks
from mmdata.training.losses import StepLosses
from mmdata.training.trainer import MeshTrainer
from tests.training.support import AtStep, logged, run, weights_of


def take_steps(steps):
    accelerator = SimpleNamespace(scaler=object(), reduce=lambda values, _: values)
    losses, model = StepLosses(accelerator, Ranks(), "row {}".format), torch.nn.Linear(1, 1)
    for step, (loss, gradient) in enumerate(steps, 1):
        model.bias.grad = torch.tensor([gradient])
        losses.add([step], {"loss": torch.tensor(loss)})
        losses.finish_step(step, torch.tensor(2), model)
    return losses.report()


def test_gradients_may_overflow_while_the_scale_falls_but_not_for_ever():
    assert take_steps([(3.0, math.inf)] * 16 + [(3.0, 1.0)] + [(3.0, math.inf)] * 20) == {"loss": 1.5}
    with pytest.raises(DataError, match="gradient is not finite at steps 1 to 32, on row 32"):
        take_steps([(3.0, math.inf)] * 32)


def test_a_loss_that_overflows_is_skipped_with_a_warning_unless_it_stays():
    bad = (math.nan, math.nan)
    with pytest.warns(UserWarning, match=r"step [23] is skipped"):
        assert take_steps([(2.0, 1.0), bad, bad, (6.0, 1.0)]) == {"loss": 2}
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(DataError, match="at steps 2 to 4"):
        take_steps([(2.0, 1.0), bad, bad, bad])


def with_cpu_scaler(trainer, create=MeshTrainer.create_accelerator_and_postprocess):
    create(trainer)
    trainer.accelerator.native_amp, trainer.accelerator.scaler = True, torch.amp.GradScaler("cpu", 2**8)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_run_with_a_skipped_step_succeeds_and_resumes(small_config, tmp_path, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr(MeshTrainer, "create_accelerator_and_postprocess", with_cpu_scaler)
    hooks = []

    def overflow(model):
        hooks.append(next(model.mesh_encoder.parameters()).register_hook(lambda each: each + math.inf))

    settings = ("training.fp16=true", "training.max_steps=8", "training.save_steps=4")
    whole = run(
        small_config, *settings, callbacks=[AtStep(1, overflow), AtStep(2, lambda _: hooks[0].remove())]
    )
    assert not math.isfinite(logged(whole.log, "grad_norm")[1])
    assert math.isfinite(logged(whole.log, "grad_norm")[-1])
    settings += (f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-4'}",)
    resumed = run(small_config, *settings, f"training.output_dir={tmp_path / 'resumed'}")
    torch.testing.assert_close(weights_of(resumed.folder), weights_of(whole.folder))
