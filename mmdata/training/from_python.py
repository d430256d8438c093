"""Training from a script or a notebook."""

import gc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmdata.errors import Code, DataError
from mmdata.extras import require_extra

if TYPE_CHECKING:
    from mmdata.runs.run import Run


def train(config: str | os.PathLike[str] | Mapping[str, Any], *overrides: str) -> "Run":
    """Fine-tune as `mmdata train` does, and return the trained model with its `metrics`.

    Args:
        config: The path of a YAML config, or a dict with the same keys. In a dict, any value may be the
            object itself, such as a dataset, a mesh transform, a callback or a metric.
        *overrides: Changes to the config, such as "training.max_steps=10".
    """
    require_extra("train")
    from mmdata.config.config import load_config

    if not isinstance(config, str | os.PathLike | Mapping):
        raise DataError(f"a config is a path or a dict, not a {type(config).__name__}", code=Code.BAD_CONFIG)
    for override in overrides:
        if not isinstance(override, str):
            kind = type(override).__name__
            raise DataError(f"each override is a text such as 'training.max_steps=10', not a {kind}")
    loaded = load_config(config if isinstance(config, Mapping) else Path(config), overrides)
    # These are slow to import, so they wait for the config's check.
    from mmdata.config.live_transform import adopt_live_transform
    from mmdata.runs.preprocessing import shared_mesh_transform
    from mmdata.runs.run import recorded_mesh_transform, run_of_model
    from mmdata.runs.run_folder import read_run
    from mmdata.training import recipe

    result = recipe.train(loaded, adopt_live_transform(loaded))
    gc.collect()  # The Trainer holds the optimizer's memory and the loader's workers, in a cycle.
    saved = read_run(result.folder)
    mesh_transform = shared_mesh_transform(result.dataset) or recorded_mesh_transform(saved)
    return run_of_model(saved, result.model, result.transform, mesh_transform)
