"""A fine-tuning config, read from YAML and checked before a model loads."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mmdata.errors import DataError, located, suggest
from mmdata.io.rows.text import read_text
from mmdata.store.contents import IMAGE_CHOICES
from mmdata.training.components import COMPONENT, check_arguments, check_components, check_keys
from mmdata.training.value_types import check_value
from mmdata.transforms.huggingface import HuggingFaceTransform

# TrainingArguments that would be ignored, or fail late, with this model and these checkpoints.
_UNSUPPORTED_TRAINING_KEYS = (
    "deepspeed",
    "label_smoothing_factor",
    "load_best_model_at_end",
    "push_to_hub",
    "remove_unused_columns",
)

FREEZABLE = ("language_model", "vision_tower", "connector", "mesh_encoder")
_DEFAULT_ENCODER = "mmdata.MeshEncoder"
_ENCODER_KEYS = ("fields", "learning_rate")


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
        for name in values.get("freeze", ()):
            if name not in FREEZABLE:
                raise DataError(f"freeze names the unknown part {name!r}. {suggest(name, FREEZABLE)}")
        if (encoder := values.get("mesh_encoder")) is not None:
            own = {key: encoder.pop(key) for key in _ENCODER_KEYS if key in encoder}
            _check_fields(MeshEncoderConfig, own, "mesh_encoder")
            values["mesh_encoder"] = MeshEncoderConfig(
                **own, component={COMPONENT: _DEFAULT_ENCODER} | encoder
            )
        return cls(**values)


def _check_fields(section: Any, values: Mapping[str, Any], where: str) -> None:
    fields = {each.name: each for each in dataclasses.fields(section)}
    check_keys(values, fields, where)
    for name, each in fields.items():
        if name in values:
            kind = dict | None if name == "mesh_encoder" else each.type
            check_value(values[name], kind, f"{where}.{name}".lstrip("."))
        elif each.default is each.default_factory is dataclasses.MISSING:
            raise DataError(f"the config lacks the key {name!r}")


def load_config(file: Path, overrides: Sequence[str] = (), *, to_train: bool = True) -> Config:
    """Read a config, with `key.sub=value` overrides. In it, `${config_dir}` is the file's folder."""
    with located(file=file):
        try:
            config = Config.from_dict(_read_values(file, overrides))
        except OSError as error:
            raise DataError(f"cannot read the config: {error.strerror}") from None
        except (yaml.YAMLError, OmegaConfBaseException) as error:
            raise DataError(f"the config is not valid: {error}") from None
        _check_data_sections(config)
        if to_train:
            _check_training_sections(config)
        return config


def _read_values(file: Path, overrides: Sequence[str]) -> dict[str, Any]:
    text = read_text(file)
    if not isinstance(yaml.safe_load(text), dict):
        raise DataError("a config must be a mapping with the keys 'model', 'dataset' and 'training'")
    tree = OmegaConf.create(text)
    assert isinstance(tree, DictConfig)
    for override in overrides:
        if "=" not in override:
            raise DataError(f"an override looks like key.sub=value, and {override!r} does not")
    tree.merge_with_dotlist(list(overrides))
    tree.config_dir = str(file.absolute().parent)
    values: Any = OmegaConf.to_container(tree, resolve=True)
    return {key: value for key, value in values.items() if key != "config_dir"}


def _check_data_sections(config: Config) -> None:
    for name, section in (("dataset", config.dataset), ("eval_dataset", config.eval_dataset)):
        if section is not None and COMPONENT not in section:
            raise DataError(f"{name} needs a {COMPONENT}, such as mmdata.multimodal_instruct_dataset")
        check_components(section, name)
    check_components(config.transform, "transform")
    if COMPONENT not in config.transform:
        check_arguments(HuggingFaceTransform, config.transform, "transform")
    if config.store_images not in IMAGE_CHOICES:
        raise DataError(f"unknown store_images. {suggest(config.store_images, IMAGE_CHOICES)}")


def _check_training_sections(config: Config) -> None:
    # Imported here, since preparing a store needs no `train` extra.
    from peft import LoraConfig
    from transformers import TrainingArguments

    if config.mesh_encoder is not None:
        check_components(config.mesh_encoder.component, "mesh_encoder")
    check_arguments(LoraConfig, config.lora or (), "lora")
    check_arguments(TrainingArguments, config.training, "training")
    for key in _UNSUPPORTED_TRAINING_KEYS:
        if config.training.get(key) not in (None, False, "no"):
            raise DataError(f"training.{key} is not supported")
    if config.max_new_tokens < 1:
        raise DataError("max_new_tokens must be at least 1")
    if not isinstance(config.training.get("output_dir"), str):
        raise DataError("training.output_dir is missing, or is no path: it says where the trained weights go")
