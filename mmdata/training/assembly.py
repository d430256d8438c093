"""The model that a config describes."""

import logging
from typing import Any

from torch import nn
from transformers import TrainingArguments, set_seed

from mmdata.config.config import FREEZABLE, Config
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.errors import DataError, located
from mmdata.families.architectures import read_model_config
from mmdata.families.parts import ModelParts
from mmdata.models.encoder_building import build_encoder, encoder_digest
from mmdata.models.language_model import load_language_model
from mmdata.models.mesh_encoder import MeshEncoder
from mmdata.models.model import MeshLanguageModel, trains
from mmdata.runs.run_folder import SavedRun, read_run
from mmdata.runs.trust import refuse_code_in_model
from mmdata.runs.weights import check_base, load_adapter, load_encoder
from mmdata.training.data.mesh_search import check_any_mesh

logger = logging.getLogger(__name__)


def build_model(
    config: Config, arguments: TrainingArguments, transform: Any, dataset: Any
) -> MeshLanguageModel:
    earlier = _earlier_run(config)
    set_seed(arguments.seed)
    own_model = earlier and earlier.own_model
    language_model = load_language_model(
        str(own_model or config.model),
        config.lora,
        bf16=arguments.bf16,
        frozen=config.freeze,
        model_kwargs=config.model_kwargs,
        device=arguments.device,
        is_saved_run=bool(own_model),
    )
    encoder, width = None, 0
    if config.mesh_encoder is not None and hasattr(transform, "mesh_tokens"):
        width = _field_width(dataset, ModelRequirements.of(config), trains_alone=not trains(language_model))
        encoder = build_encoder(config.mesh_encoder.component, width, transform.mesh_tokens, language_model)
        if "mesh_encoder" in config.freeze:
            encoder.requires_grad_(False)
    untrained_digest = None if encoder is None else encoder_digest(encoder.state_dict())
    inherited = _load_earlier_weights(earlier, language_model, encoder) if earlier else set()
    _check_what_trains(config, language_model, encoder, inherited)
    model = MeshLanguageModel(language_model, encoder, cache_image_features=config.cache_image_features)
    model.encoder_field_width, model.untrained_encoder_digest = width, untrained_digest
    return model


def has_new_encoder(model: MeshLanguageModel) -> bool:
    """Whether the model has a mesh encoder that did not come from an earlier run."""
    encoder = model.mesh_encoder
    return encoder is not None and encoder_digest(encoder.state_dict()) == model.untrained_encoder_digest


def _field_width(dataset: Any, requirements: ModelRequirements, *, trains_alone: bool) -> int:
    """Count the columns of the encoder's fields, going by one sample that has a mesh."""
    if not requirements.mesh_fields and not trains_alone:
        return 0
    checks = SampleChecks(None)
    if check_any_mesh(dataset, checks, requirements):
        return sum(checks.field_widths[name] for name in requirements.mesh_fields)
    checks.check_fields_were_seen(requirements)
    raise DataError("only the mesh encoder would train, but no sample has a mesh")


def _earlier_run(config: Config) -> SavedRun | None:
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
        if own := earlier.own_model:
            refuse_code_in_model(str(own), read_model_config(str(own)), earlier.folder)
        if own and _architecture(str(own), {}) != _architecture(config.model, config.model_kwargs):
            raise DataError(f"init_from was trained from {earlier.config.model!r}, unlike {config.model!r}")
        before, now = earlier.config.mesh_encoder, config.mesh_encoder
        if before and now and earlier.weights_info.field_width is not None and before.fields != now.fields:
            raise DataError(f"init_from has mesh_encoder.fields={before.fields}, not {now.fields}")
    return earlier


def _architecture(model: str, model_kwargs: dict[str, Any]) -> tuple[str, int, int]:
    config = read_model_config(model, model_kwargs)
    return config.model_type, config.get_text_config().vocab_size, config.get_text_config().hidden_size


def _load_earlier_weights(earlier: SavedRun, language_model: Any, encoder: nn.Module | None) -> set[str]:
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


def _check_what_trains(
    config: Config, language_model: Any, encoder: nn.Module | None, inherited: set[str]
) -> None:
    if not trains(language_model) and not trains(encoder):
        raise DataError(f"nothing would train, with freeze={config.freeze}")
    if config.lora is not None and not trains(language_model) and "adapter" not in inherited:
        raise DataError("freeze covers all of a new LoRA adapter: to train without one, set lora: null")
    if (
        isinstance(encoder, MeshEncoder)
        and "mesh_encoder" in config.freeze
        and "mesh_encoder" not in inherited
    ):
        raise DataError(
            "a frozen mesh encoder would keep its random weights: name a run that trained it in init_from, "
            "or set mesh_encoder: null"
        )


def log_what_trains(config: Config, model: MeshLanguageModel) -> None:
    parts = sorted(filter(ModelParts(model.language_model).trains, FREEZABLE))
    parts = [f"{part} (LoRA)" if config.lora is not None else part for part in parts]
    logger.info("These parts train: %s", ", ".join(parts + ["mesh_encoder"] * trains(model.mesh_encoder)))
