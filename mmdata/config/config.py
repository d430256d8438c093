"""A fine-tuning config, read from YAML and checked before a model loads."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmdata.config.components import COMPONENT, check_complete, check_components, check_keys
from mmdata.config.library_sections import check_lora, checked_training
from mmdata.config.text import read_values
from mmdata.config.value_types import check_value
from mmdata.errors import DataError, located, suggest
from mmdata.store.building.contents import IMAGE_CHOICES

FREEZABLE = ("language_model", "vision_tower", "connector", "mesh_encoder")
_DEFAULT_TRANSFORM = "mmdata.HuggingFaceTransform"
_DEFAULT_ENCODER = "mmdata.MeshEncoder"
_ENCODER_KEYS = ("fields", "learning_rate")
# These follow from the data, the transform and the model.
_ENCODER_SIZES = ("field_width", "n_tokens", "hidden_size")


@dataclass
class MeshEncoderConfig:
    fields: list[str] = field(default_factory=list)
    learning_rate: float = 2e-3
    # The section's other keys. In YAML they stand beside the two above.
    component: dict[str, Any] = field(default_factory=lambda: {COMPONENT: _DEFAULT_ENCODER})


@dataclass
class Config:
    model: str
    dataset: dict[str, Any]
    training: dict[str, Any] = field(default_factory=dict)
    transform: dict[str, Any] = field(default_factory=dict)
    eval_dataset: dict[str, Any] | None = None
    store: str | None = None
    store_images: str = "auto"
    mesh_encoder: MeshEncoderConfig | None = field(default_factory=MeshEncoderConfig)
    lora: dict[str, Any] | None = field(default_factory=dict)
    freeze: list[str] = field(default_factory=list)
    init_from: str | None = None
    cache_image_features: bool = True
    max_new_tokens: int = 64

    @property
    def output_dir(self) -> Path:
        return Path(self.training["output_dir"])

    @property
    def mesh_fields(self) -> list[str]:
        return self.mesh_encoder.fields if self.mesh_encoder else []

    def to_dict(self) -> dict[str, Any]:
        """The config as its YAML would spell it."""
        values = dataclasses.asdict(self)
        if encoder := values["mesh_encoder"]:
            values["mesh_encoder"] = encoder.pop("component") | encoder
        return values

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Config":
        """Read `to_dict`'s form. No component is imported."""
        values = copy.deepcopy(dict(values))
        _check_fields(cls, values, "")
        if (encoder := values.get("mesh_encoder")) is not None:
            own = {key: encoder.pop(key) for key in _ENCODER_KEYS if key in encoder}
            _check_fields(MeshEncoderConfig, own, "mesh_encoder")
            values["mesh_encoder"] = MeshEncoderConfig(
                **own, component={COMPONENT: _DEFAULT_ENCODER} | encoder
            )
        config = cls(**values)
        _check_choices(config)
        return config


def load_config(file: Path, overrides: Sequence[str] = (), *, to_train: bool = True) -> Config:
    """Read a config, with `key.sub=value` overrides. In it, `${config_dir}` is the file's folder."""
    with located(file=file):
        config = Config.from_dict(read_values(file, overrides))
        _check_data_sections(config)
        # Preparing a store needs no `train` extra.
        if to_train:
            if config.mesh_encoder is not None:
                _check_encoder(config.mesh_encoder)
            check_lora(config.lora or {})
            config.training = checked_training(config.training)
        return config


def _check_fields(section: Any, values: Mapping[str, Any], where: str) -> None:
    fields = {each.name: each for each in dataclasses.fields(section)}
    check_keys(values, fields, where)
    for name, each in fields.items():
        if name in values:
            kind = dict | None if name == "mesh_encoder" else each.type
            check_value(values[name], kind, f"{where}.{name}".lstrip("."), may_be_component=False)
        elif each.default is each.default_factory is dataclasses.MISSING:
            raise DataError(f"the config lacks the key {name!r}")


def _check_choices(config: Config) -> None:
    for name in config.freeze:
        if name not in FREEZABLE:
            raise DataError(f"freeze names the unknown part {name!r}. {suggest(name, FREEZABLE)}")
    if config.store_images not in IMAGE_CHOICES:
        raise DataError(f"unknown store_images. {suggest(config.store_images, IMAGE_CHOICES)}")
    if config.max_new_tokens < 1:
        raise DataError("max_new_tokens must be at least 1")
    for name in ("model", "store", "init_from"):
        if getattr(config, name) == "":
            raise DataError(f"{name} is an empty text")


def _check_data_sections(config: Config) -> None:
    for name, section in (("dataset", config.dataset), ("eval_dataset", config.eval_dataset)):
        check_components(section, name)
        if section is not None and COMPONENT not in section:
            raise DataError(f"{name} needs a {COMPONENT}, such as mmdata.multimodal_instruct_dataset")
        check_complete(section, name, "the transform")
    transform = config.transform
    if COMPONENT not in transform:
        transform = {COMPONENT: _DEFAULT_TRANSFORM, "model": config.model} | transform
    check_components(transform, "transform", beside=[COMPONENT])
    check_complete(transform, "transform")


def _check_encoder(encoder: MeshEncoderConfig) -> None:
    for name in _ENCODER_SIZES:
        if name in encoder.component:
            raise DataError(
                f"mesh_encoder.{name} follows from the fields, transform.mesh_tokens and the model"
            )
    check_components(encoder.component, "mesh_encoder", beside=[*_ENCODER_KEYS, COMPONENT])
    check_complete(encoder.component | dict.fromkeys(_ENCODER_SIZES), "mesh_encoder")
    if not encoder.learning_rate >= 0:
        raise DataError("mesh_encoder.learning_rate must be at least 0")
    if encoder.component[COMPONENT] == _DEFAULT_ENCODER and encoder.component.get("width", 4) < 4:
        raise DataError("mesh_encoder.width must be at least 4")
