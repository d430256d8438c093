"""A fine-tuning config, read from YAML and checked before a model loads.

This module and those that it imports load no torch, so that many mistakes are reported at once.
"""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from mmdata.config.components import (
    COMPONENT,
    check_complete,
    check_components,
    check_keys,
    check_names,
    instantiate,
    nested_sections,
)
from mmdata.config.dataset_parts import Sections, check_outline, check_parts, check_weights, dataset_parts
from mmdata.config.encoder_section import MeshEncoderConfig
from mmdata.config.library_sections import check_lora, check_training_outline, checked_training
from mmdata.config.model_section import check_model_kwargs, check_quantization
from mmdata.config.text import read_values, resolve_values
from mmdata.config.value_types import Nullable, naming_keys, one_of
from mmdata.errors import Code, DataError, located
from mmdata.local_paths import refuse_url
from mmdata.store.building.choices import IMAGE_CHOICES, MESH_CHOICES

PRETRAINED_PARTS = ("language_model", "vision_tower", "connector")
FREEZABLE = (*PRETRAINED_PARTS, "mesh_encoder", "mesh_projector")
DEFAULT_TRANSFORM = "mmdata.HuggingFaceTransform"
_OBJECTIVES = {"sft": "mmdata.SFT", "dpo": "mmdata.DPO", "align": "mmdata.Align"}


def _refuse_empty(text: str) -> str:
    if not text:
        raise ValueError("is an empty text")
    return text


_Name = Annotated[str, AfterValidator(_refuse_empty)]


@dataclass(config=ConfigDict(strict=True))
class Config:
    model: _Name
    dataset: Sections
    training: dict[str, Any] = field(default_factory=dict)
    transform: dict[str, Any] = field(default_factory=dict)
    eval_dataset: Nullable[Sections] = None
    store: Nullable[_Name] = None
    store_images: Annotated[str, one_of(IMAGE_CHOICES)] = "auto"
    mesh_encoder: Nullable[MeshEncoderConfig] = field(default_factory=MeshEncoderConfig)
    lora: Nullable[dict[str, Any]] = field(default_factory=dict)
    freeze: list[Annotated[str, one_of(FREEZABLE)]] = field(default_factory=list)
    init_from: Nullable[_Name] = None
    cache_image_features: bool = True
    max_new_tokens: Annotated[int, Field(ge=1)] = 64
    model_kwargs: dict[str, Any] = field(default_factory=dict)
    objective: Annotated[str, one_of(_OBJECTIVES)] | dict[str, Any] = "sft"
    metrics: list[Any] = field(default_factory=list)
    callbacks: list[Any] = field(default_factory=list)
    cache_mesh_features: bool = True
    eval_loss: bool = True
    store_meshes: Annotated[str, one_of(MESH_CHOICES)] = "auto"
    storage_options: dict[str, Any] = field(default_factory=dict)
    cache_dir: Nullable[_Name] = None
    cache_bytes: Nullable[Annotated[int, Field(ge=1)]] = None
    shuffle_window: Nullable[Annotated[int, Field(ge=1)]] = None

    @field_validator("mesh_encoder", mode="before")
    @classmethod
    def _split_encoder_section(cls, section: Any) -> Any:
        return MeshEncoderConfig.from_section(section) if isinstance(section, dict) else section

    @property
    def output_dir(self) -> Path:
        return Path(self.training["output_dir"]).expanduser()

    @property
    def has_user_code(self) -> bool:
        """Whether any component comes from outside mmdata and transformers."""
        sections = nested_sections([vars(self), self.mesh_encoder and self.mesh_encoder.component], "")
        names = [str(section[COMPONENT]) for _, section in sections if COMPONENT in section]
        return not all(name.startswith(("mmdata.", "transformers.")) for name in names)

    def require_store(self) -> str:
        if self.store is None:
            raise DataError("the config names no store: add the key 'store', or pass store=PATH")
        return self.store

    @property
    def transform_component(self) -> dict[str, Any]:
        from mmdata.families.architectures import hub_settings

        default = {} if COMPONENT in self.transform else {COMPONENT: DEFAULT_TRANSFORM, "model": self.model}
        component: dict[str, Any] = default | self.transform
        # The processor comes from the same files as the model.
        if (
            component[COMPONENT] == DEFAULT_TRANSFORM
            and component.get("model") == self.model
            and (hub := hub_settings(self.model_kwargs))
        ):
            component["processor_kwargs"] = hub | (component.get("processor_kwargs") or {})
        return component

    @property
    def objective_component(self) -> dict[str, Any]:
        section = self.objective
        return section if isinstance(section, dict) else {COMPONENT: _OBJECTIVES[section]}

    @property
    def trains_on_pairs(self) -> bool:
        if isinstance(self.objective, str):  # Without the imports of training.
            return self.objective == "dpo"
        from mmdata.batching.collator import PreferenceCollator

        return issubclass(self.build_objective().collator_class, PreferenceCollator)

    def build_objective(self) -> Any:
        section = self.objective_component
        if COMPONENT not in section:
            raise DataError(f"objective needs a {COMPONENT}, such as mmdata.DPO", code=Code.BAD_CONFIG)
        check_components(section, "objective")
        if not hasattr(objective := instantiate(section), "collator_class"):
            raise DataError(f"a {type(objective).__name__} is not an objective", code=Code.BAD_CONFIG)
        return objective

    @property
    def mesh_fields(self) -> list[str]:
        return self.mesh_encoder.fields if self.mesh_encoder else []

    @property
    def mesh_globals(self) -> list[str]:
        return self.mesh_encoder.globals if self.mesh_encoder else []

    def to_dict(self) -> dict[str, Any]:
        """Return the config in the form of its YAML file."""
        return dataclasses.asdict(self) | {
            "mesh_encoder": self.mesh_encoder and self.mesh_encoder.to_section()
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Config":
        """Check and read a config in the form of its YAML file. No component is imported."""
        values = copy.deepcopy(dict(values))
        check_keys(values, [each.name for each in dataclasses.fields(cls)], "")
        with naming_keys(values, ""):
            return cls(**values)


def load_config(
    source: Path | Mapping[str, Any], overrides: Sequence[str] = (), *, to_train: bool = True
) -> Config:
    """Read a config, with `key.sub=value` overrides. In it, `${config_dir}` is the file's folder."""
    config = read_config(source, overrides, to_train=to_train)
    # In the order of what they import: torch, and then transformers and peft.
    with _in_config(source):
        _check_data_arguments(config)
        # Preparing a store needs no `train` extra.
        if to_train and config.mesh_encoder is not None:
            config.mesh_encoder.check_arguments()
        check_quantization(config.model_kwargs.get("quantization_config"))
        if to_train:
            for number, section in enumerate(config.callbacks):
                check_components(section, f"callbacks.{number}")
                check_complete(section, f"callbacks.{number}")
            if not config.build_objective().runs_language_model:
                _train_only_the_encoder(config)
            check_lora(config.lora or {})
            config.training = checked_training(config.training)
    return config


def read_config(
    source: Path | Mapping[str, Any], overrides: Sequence[str] = (), *, to_train: bool = True
) -> Config:
    """Do the part of `load_config` that imports no component: their arguments are left unchecked."""
    with _in_config(source):
        values = (
            read_values(source, overrides) if isinstance(source, Path) else resolve_values(source, overrides)
        )
        config = Config.from_dict(values)
        _refuse_urls(config)
        _check_data_outline(config)
        check_model_kwargs(config.model_kwargs)
        if to_train:
            if config.mesh_encoder is not None:
                config.mesh_encoder.check_outline()
            _check_plugin_names(config)
            check_training_outline(config.training)
    return config


def _in_config(source: Path | Mapping[str, Any]) -> located:
    return located(file=source if isinstance(source, Path) else None, code=Code.BAD_CONFIG)


def _refuse_urls(config: Config) -> None:
    paths = {f"training.{key}": config.training.get(key) for key in ("output_dir", "resume_from_checkpoint")}
    for key, path in (paths | {"cache_dir": config.cache_dir, "init_from": config.init_from}).items():
        if isinstance(path, str):
            refuse_url(path, key)


def _check_plugin_names(config: Config) -> None:
    for number, section in enumerate(config.callbacks):
        if not isinstance(section, dict) or COMPONENT not in section:
            raise DataError(
                f"callbacks.{number} needs a {COMPONENT}, such as transformers.EarlyStoppingCallback"
            )
    check_names(config.callbacks, "callbacks")
    if COMPONENT in config.objective_component:
        check_names(config.objective, "objective")


def _train_only_the_encoder(config: Config) -> None:
    if config.mesh_encoder is None:
        raise DataError("the objective trains only the mesh encoder, and the config turns mesh_encoder off")
    if config.lora:
        raise DataError("the objective trains only the mesh encoder: leave out the lora section")
    if config.training.get("neftune_noise_alpha"):
        raise DataError("the objective runs no language model to add noise to: leave out neftune_noise_alpha")
    for part in dataset_parts(config.dataset):
        if part.section.get("packed"):
            raise DataError(f"the objective runs no language model to pack for: leave out {part.name}.packed")
        if part.section.get("train_on_input"):
            raise DataError(f"the objective learns from answers alone: leave out {part.name}.train_on_input")
    config.lora, config.freeze = None, list(dict.fromkeys([*config.freeze, *PRETRAINED_PARTS]))


def check_data_sections(config: Config) -> None:
    _check_data_outline(config)
    _check_data_arguments(config)


def _check_data_outline(config: Config) -> None:
    check_outline(config.dataset, "dataset")
    check_outline(config.eval_dataset, "eval_dataset")
    check_weights(dataset_parts(config.dataset))
    check_names(config.transform, "transform")


def _check_data_arguments(config: Config) -> None:
    check_parts(config.dataset, "dataset")
    check_parts(config.eval_dataset, "eval_dataset")
    for part in dataset_parts(config.dataset):
        if config.trains_on_pairs and part.section.get("packed"):
            reason = f"`objective: dpo` needs each answer in a row of its own: leave out {part.name}.packed"
            raise DataError(reason)
    check_components(config.transform_component, "transform", beside=[COMPONENT])
    check_complete(config.transform_component, "transform")
