"""The model that a config describes."""

import logging
from typing import Any

from torch import nn
from transformers import TrainingArguments, set_seed

from mmdata.config.config import PRETRAINED_PARTS, Config
from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.errors import DataError, located
from mmdata.families.architectures import read_model_config
from mmdata.families.parts import ModelParts
from mmdata.models.encoders.building import EncoderSizes, build_encoder, encoder_digest
from mmdata.models.encoders.patch_encoder import PatchBackbone, PatchEncoder
from mmdata.models.encoders.pointnet import MeshEncoder
from mmdata.models.encoders.projector import MeshProjector, parts_of_encoder
from mmdata.models.language_model import load_language_model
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
    encoder, sizes = None, EncoderSizes(0, 0, 0, 0)
    if config.mesh_encoder is not None and hasattr(transform, "mesh_tokens"):
        widths = _input_widths(dataset, config, trains_alone=not trains(language_model))
        sizes = EncoderSizes.of(*widths, transform, language_model)
        encoder = build_encoder(config.mesh_encoder, sizes)
        _freeze_encoder(config, encoder)
    untrained_digest = None if encoder is None else encoder_digest(encoder.state_dict())
    inherited = _load_earlier_weights(earlier, language_model, encoder) if earlier else set()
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
        if before and now and earlier.weights_info.field_width is not None:
            for key, old, new in (
                ("fields", before.fields, now.fields),
                ("globals", before.globals, now.globals),
            ):
                if old != new:
                    raise DataError(f"init_from has mesh_encoder.{key}={old}, not {new}")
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
    has_inputs = config.mesh_fields or config.mesh_globals
    if (
        config.trains_on_pairs
        and isinstance(encoder, PatchEncoder)
        and has_inputs
        and "mesh_encoder" not in inherited
    ):
        raise DataError(
            "a new PatchEncoder measures its fields and globals as it trains, which would move DPO's "
            "reference: train it with sft or align first, and name that run in init_from"
        )
    for name, part in parts_of_encoder(encoder).items():
        # A user's own module may have loaded pretrained weights.
        is_random = isinstance(part, MeshEncoder | PatchBackbone | MeshProjector)
        if is_random and name in config.freeze and "mesh_encoder" not in inherited:
            raise DataError(
                f"a frozen {name.replace('_', ' ')} would keep its random weights: name a run that trained "
                "it in init_from, or set mesh_encoder: null"
            )


def log_what_trains(config: Config, model: MeshLanguageModel) -> None:
    parts = sorted(filter(ModelParts(model.language_model).trains, PRETRAINED_PARTS))
    parts = [f"{part} (LoRA)" if config.lora is not None else part for part in parts]
    parts += [name for name, part in parts_of_encoder(model.mesh_encoder).items() if trains(part)]
    logger.info("These parts train: %s", ", ".join(parts))
