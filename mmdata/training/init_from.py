"""Starting from the weights of the run that a config names in `init_from`."""

from typing import Any

from torch import nn

from mmdata.config.config import Config
from mmdata.errors import DataError, located
from mmdata.families.architectures import read_model_config
from mmdata.runs.run_folder import SavedRun, read_run
from mmdata.runs.trust import refuse_code_in_model
from mmdata.runs.weights import check_base, load_adapter, load_encoder


def read_earlier_run(config: Config) -> SavedRun | None:
    """Read the run that `init_from` names, and make the checks that need no weights."""
    if config.init_from is None:
        return None
    earlier = read_run(config.init_from)
    earlier.verify()
    with located(file=earlier.folder):
        if earlier.folder.resolve().parent == config.output_dir.resolve():
            raise DataError("init_from names the run that this one would replace: change training.output_dir")
        if earlier.weights_info.language_model == "adapter" and config.lora is None:
            raise DataError("init_from has a LoRA adapter, so the config needs the same lora section")
        if earlier.own_model:
            own = str(earlier.own_model)
            refuse_code_in_model(own, read_model_config(own), earlier.folder)
            if _architecture(own, {}) != _architecture(config.model, config.model_kwargs):
                trained_from = earlier.config.model
                raise DataError(f"init_from was trained from {trained_from!r}, unlike {config.model!r}")
        before, now = earlier.config.mesh_encoder, config.mesh_encoder
        if before and now and earlier.weights_info.field_width is not None:
            for key in ("fields", "globals"):
                if (old := getattr(before, key)) != (new := getattr(now, key)):
                    raise DataError(f"init_from has mesh_encoder.{key}={old}, not {new}")
    return earlier


def _architecture(model: str, model_kwargs: dict[str, Any]) -> tuple[str, int, int]:
    config = read_model_config(model, model_kwargs)
    return config.model_type, config.get_text_config().vocab_size, config.get_text_config().hidden_size


def load_earlier_weights(earlier: SavedRun, language_model: Any, encoder: nn.Module | None) -> set[str]:
    """Load what the earlier run has, and say which of "adapter" and "mesh_encoder" that was."""
    inherited = set()
    if earlier.weights_info.language_model != "whole":
        check_base(language_model, earlier.folder)
    if earlier.weights_info.language_model == "adapter":
        load_adapter(language_model, earlier.folder)
        inherited.add("adapter")
    if earlier.weights_info.mesh_encoder_trained:
        load_encoder(encoder, earlier.folder)
        inherited.add("mesh_encoder")
    return inherited
