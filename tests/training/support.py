import json

import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from mmdata.config.config import load_config
from mmdata.config.text import read_values
from mmdata.training.recipe import train
from tests.samples import write_jsonl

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


def pairs_section(folder, images=False):
    """A dataset section, as an override's value. Only the mesh tells its first two pairs apart."""
    rows = [
        {"prompt": "Size?", "chosen": "short", "rejected": "long", "mesh": "short.ply"},
        {"prompt": "Size?", "chosen": "long", "rejected": "short", "mesh": "long.ply"},
        {
            "prompt": "Colour?",
            "chosen": "Blue",
            "rejected": "It is red.",
            "image": "blue.png" if images else None,
        },
        {"prompt": "Neither?", "chosen": "No.", "rejected": "Both"},
        {
            "prompt": "Both?",
            "chosen": "Yes",
            "rejected": "No, not both",
            "mesh": "long.ply",
            "image": "red.png" if images else None,
        },
    ]
    source = str(write_jsonl(folder / "pairs.jsonl", rows))
    return json.dumps({"_component_": "mmdata.preference_dataset", "source": source})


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
