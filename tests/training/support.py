import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from mmdata.config.config import load_config
from mmdata.config.text import read_values
from mmdata.training.recipe import train

# Rates at which a wrong gradient shows in the next step's loss.
LOGGED = ("training.logging_steps=1", "training.learning_rate=1e-2", "training.disable_tqdm=true")
RESUME = "training.resume_from_checkpoint=true"


def run(config_file, *overrides, **objects):
    """Train with overrides, and with Python objects in place of whole sections."""
    return train(
        load_config(read_values(config_file, overrides) | objects)
        if objects
        else load_config(config_file, overrides)
    )


class AtStep(TrainerCallback):
    """Calls `action` with the model when this step has been taken, before its checkpoint."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == self.step:
            self.action(model)


def weights_of(folder):
    return {file.name: load_file(file) for file in folder.glob("*.safetensors")}


def assert_same_weights(first, second):
    assert weights_of(first)
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def logged(log, key="loss"):
    return [entry[key] for entry in log if key in entry]
