"""The model that a config describes."""

import logging
from typing import Any

from torch import nn
from transformers import TrainingArguments, set_seed

from mmdata.config.config import PRETRAINED_PARTS, Config
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.errors import DataError
from mmdata.families.parts import ModelParts
from mmdata.models.digests import encoder_digest
from mmdata.models.encoders.building import EncoderSizes, build_encoder
from mmdata.models.encoders.patch_encoder import PatchBackbone, PatchEncoder
from mmdata.models.encoders.pointnet import MeshEncoder
from mmdata.models.encoders.projector import MeshProjector, parts_of_encoder
from mmdata.models.language_model import load_language_model
from mmdata.models.model import MeshLanguageModel, trains
from mmdata.training.data.mesh_checks import check_any_mesh
from mmdata.training.init_from import load_earlier_weights, read_earlier_run

logger = logging.getLogger(__name__)


def build_model(
    config: Config, arguments: TrainingArguments, transform: Any, dataset: Any
) -> MeshLanguageModel:
    earlier = read_earlier_run(config)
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
    encoder, sizes = None, EncoderSizes(0, 0, 0, 0)
    if config.mesh_encoder is not None and hasattr(transform, "mesh_tokens"):
        widths = _input_widths(dataset, config, trains_alone=not trains(language_model))
        sizes = EncoderSizes.of(*widths, transform, language_model)
        encoder = build_encoder(config.mesh_encoder, sizes)
        _freeze_encoder(config, encoder)
    untrained_digest = None if encoder is None else encoder_digest(encoder.state_dict())
    inherited = load_earlier_weights(earlier, language_model, encoder) if earlier else set()
    _check_what_trains(config, language_model, encoder, inherited)
    model = MeshLanguageModel(language_model, encoder, cache_image_features=config.cache_image_features)
    model.encoder_sizes, model.untrained_encoder_digest = sizes, untrained_digest
    return model


def has_new_encoder(model: MeshLanguageModel) -> bool:
    """Whether the model has a mesh encoder that did not come from an earlier run."""
    encoder = model.mesh_encoder
    return encoder is not None and encoder_digest(encoder.state_dict()) == model.untrained_encoder_digest


def _input_widths(dataset: Any, config: Config, *, trains_alone: bool) -> tuple[int, int]:
    """Count the columns of the encoder's fields and globals, going by one sample that has a mesh."""
    if not config.mesh_fields and not config.mesh_globals and not trains_alone:
        return 0, 0
    checks, requirements = SampleChecks(None), ModelRequirements.of(config)
    if check_any_mesh(dataset, checks, requirements):
        field_width = sum(checks.field_widths[name] for name in config.mesh_fields)
        return field_width, sum(checks.global_widths[name] for name in config.mesh_globals)
    checks.check_fields_were_seen(requirements)
    raise DataError("only the mesh encoder would train, but no sample has a mesh")


def _freeze_encoder(config: Config, encoder: nn.Module) -> None:
    assert config.mesh_encoder is not None
    parts = parts_of_encoder(encoder)
    has_own_rate = config.mesh_encoder.projector_learning_rate is not None
    if "mesh_projector" not in parts and (has_own_rate or "mesh_projector" in config.freeze):
        raise DataError(
            f"a {type(encoder).__name__} has no separate projector to freeze or to give a learning rate. "
            "mmdata.PatchEncoder has one, and so has an encoder that does not take hidden_size"
        )
    for name in parts.keys() & config.freeze:
        parts[name].requires_grad_(False)


def _check_what_trains(
    config: Config, language_model: Any, encoder: nn.Module | None, inherited: set[str]
) -> None:
    if not trains(language_model) and not trains(encoder):
        raise DataError(f"nothing would train, with freeze={config.freeze}")
    if config.lora is not None and not trains(language_model) and "adapter" not in inherited:
        raise DataError("freeze covers all of a new LoRA adapter: to train without one, set lora: null")
    is_new = "mesh_encoder" not in inherited
    has_inputs = config.mesh_fields or config.mesh_globals
    if config.trains_on_pairs and is_new and has_inputs and isinstance(encoder, PatchEncoder):
        raise DataError(
            "a new PatchEncoder measures its fields and globals as it trains, which would move DPO's "
            "reference: train it with sft or align first, and name that run in init_from"
        )
    for name, part in parts_of_encoder(encoder).items():
        # A user's own module may have loaded pretrained weights.
        is_random = isinstance(part, MeshEncoder | PatchBackbone | MeshProjector)
        if is_random and is_new and name in config.freeze:
            raise DataError(
                f"a frozen {name.replace('_', ' ')} would keep its random weights: name a run that trained "
                "it in init_from, or set mesh_encoder: null"
            )


def log_what_trains(config: Config, model: MeshLanguageModel) -> None:
    parts = sorted(filter(ModelParts(model.language_model).trains, PRETRAINED_PARTS))
    parts = [f"{part} (LoRA)" if config.lora is not None else part for part in parts]
    parts += [name for name, part in parts_of_encoder(model.mesh_encoder).items() if trains(part)]
    logger.info("These parts train: %s", ", ".join(parts))
