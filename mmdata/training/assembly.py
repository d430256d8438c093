"""The model that a config describes."""

from collections.abc import Sequence
from typing import Any

from transformers import TrainingArguments, set_seed

from mmdata.datasets.mesh_batch import point_field
from mmdata.errors import DataError, located
from mmdata.training.config import Config
from mmdata.training.language_model import load_language_model
from mmdata.training.mesh_encoder import MeshEncoder
from mmdata.training.model import MeshLanguageModel


def build_model(
    config: Config, arguments: TrainingArguments, transform: Any, dataset: Any
) -> MeshLanguageModel:
    set_seed(arguments.seed)
    language_model = load_language_model(config.model, config.lora, bf16=arguments.bf16)
    encoder = None
    if config.mesh_encoder is not None and hasattr(transform, "mesh_tokens"):
        encoder = MeshEncoder(
            field_width=_field_width(dataset, config.mesh_encoder.fields),
            width=config.mesh_encoder.width,
            n_tokens=transform.mesh_tokens,
            hidden_size=language_model.get_input_embeddings().embedding_dim,
        )
    return MeshLanguageModel(language_model, encoder, cache_image_features=config.cache_image_features)


def _field_width(dataset: Any, fields: Sequence[str]) -> int:
    if not fields:
        return 0
    for index in range(len(dataset)):
        for mesh in dataset[index]["meshes"]:
            with located(row=index):
                return sum(point_field(mesh, name).shape[1] for name in fields)
    raise DataError(f"mesh_encoder.fields names {list(fields)}, but no sample has a mesh")
