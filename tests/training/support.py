from mmdata.config.config import load_config
from mmdata.training.recipe import train

# Rates at which a wrong gradient shows in the next step's loss.
LOGGED = ("training.logging_steps=1", "training.learning_rate=1e-2", "training.disable_tqdm=true")


def run(config_file, *overrides):
    return train(load_config(config_file, overrides))


def logged(log, key="loss"):
    return [entry[key] for entry in log if key in entry]
