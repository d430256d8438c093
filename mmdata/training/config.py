"""A fine-tuning config, read from YAML and checked before a model loads."""

import dataclasses
from collections.abc import Sequence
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
from mmdata.transforms.huggingface import HuggingFaceTransform

# TrainingArguments that would be ignored, or fail late, with this model and these checkpoints.
_UNSUPPORTED_TRAINING_KEYS = (
    "deepspeed",
    "eval_strategy",
    "fsdp",
    "label_smoothing_factor",
    "load_best_model_at_end",
    "push_to_hub",
    "remove_unused_columns",
    "resume_from_checkpoint",
)


@dataclass
class MeshEncoderConfig:
    fields: list[str] = field(default_factory=list)
    width: int = 256
    learning_rate: float = 2e-3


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
    cache_image_features: bool = False
    max_new_tokens: int = 64

    @property
    def output_dir(self) -> Path:
        return Path(self.training["output_dir"])


def load_config(file: Path, overrides: Sequence[str] = (), *, to_train: bool = True) -> Config:
    """Read a config, with `key.sub=value` overrides. In it, `${config_dir}` is the file's folder."""
    with located(file=file):
        try:
            values = _read_values(file, overrides)
            check_keys(values, [each.name for each in dataclasses.fields(Config)], "")
            check_arguments(MeshEncoderConfig, values.get("mesh_encoder") or (), "mesh_encoder")
            config = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Config), values))
        except OSError as error:
            raise DataError(f"cannot read the config: {error.strerror}") from None
        except (yaml.YAMLError, OmegaConfBaseException) as error:
            raise DataError(f"the config is not valid: {error}") from None
        assert isinstance(config, Config)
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

    check_arguments(LoraConfig, config.lora or (), "lora")
    check_arguments(TrainingArguments, config.training, "training")
    for key in _UNSUPPORTED_TRAINING_KEYS:
        if config.training.get(key) not in (None, False, "no"):
            raise DataError(f"training.{key} is not supported")
    if config.max_new_tokens < 1 or (config.mesh_encoder and config.mesh_encoder.width < 1):
        raise DataError("max_new_tokens and mesh_encoder.width must be at least 1")
    if not isinstance(config.training.get("output_dir"), str):
        raise DataError("training.output_dir is missing, or is no path: it says where the trained weights go")
    if config.cache_image_features and config.lora is None:
        raise DataError("cache_image_features needs a frozen vision tower, and without lora it is trained")
