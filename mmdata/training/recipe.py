"""Fine-tuning from a config: build, store, train, evaluate, save."""

import logging
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import TrainingArguments, set_seed

from mmdata.datasets.collator import Collator
from mmdata.datasets.mesh_batch import point_field
from mmdata.errors import DataError, located
from mmdata.training.components import instantiate
from mmdata.training.config import Config
from mmdata.training.data import build_transform, prepare_store
from mmdata.training.evaluation import Evaluator, Prediction, exact_match
from mmdata.training.language_model import load_language_model
from mmdata.training.mesh_encoder import MeshEncoder
from mmdata.training.model import MeshLanguageModel
from mmdata.training.packs import pack_as_configured, unpacked
from mmdata.training.run_folder import write_json, write_predictions, writing_run
from mmdata.training.trainer import MeshTrainer, training_arguments

logger = logging.getLogger(__name__)


@dataclass
class Result:
    folder: Path
    metrics: dict[str, float] = field(default_factory=dict)
    predictions: list[Prediction] = field(default_factory=list)


def train(config: Config) -> Result:
    arguments = training_arguments(config.training)
    fields = config.mesh_encoder.fields if config.mesh_encoder else []
    transform = build_transform(config)
    evaluator = None
    if config.eval_dataset is not None:
        evaluator = Evaluator(
            instantiate(unpacked(config.eval_dataset), transform), arguments, fields, config.max_new_tokens
        )
    if config.store is None:
        dataset = instantiate(unpacked(config.dataset), transform)
    else:
        dataset = prepare_store(config, transform)
    if not isinstance(dataset, Sized) or not len(dataset):
        raise DataError("the dataset must have samples, and not be streaming unless the config names a store")

    logger.info("Loading %s on %s", config.model, arguments.device)
    model = _build_model(config, arguments, transform, dataset)
    trainer = MeshTrainer(
        model,
        args=arguments,
        train_dataset=pack_as_configured(dataset, config.dataset, transform),
        data_collator=Collator(transform, mesh_fields=fields, model=config.model),
        mesh_learning_rate=config.mesh_encoder.learning_rate if config.mesh_encoder else None,
    )
    result = Result(config.output_dir / "final")
    with writing_run(config) as folder:
        if evaluator:
            logger.info("Answering the held-out rows before training")
            result.metrics["exact_match_before"] = exact_match(evaluator.predict(model, "Answering batches"))
        logger.info("Training")
        result.metrics["train_loss"] = trainer.train().training_loss
        model.save(folder)
    # An earlier run's results must not pass for those of the new weights.
    for name in ("metrics.json", "predictions.jsonl"):
        (config.output_dir / name).unlink(missing_ok=True)
    if evaluator:
        _evaluate(evaluator, model, result)
        write_predictions(config.output_dir / "predictions.jsonl", result.predictions)
    write_json(config.output_dir / "metrics.json", result.metrics)
    return result


def _build_model(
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


def _evaluate(evaluator: Evaluator, model: MeshLanguageModel, result: Result) -> None:
    logger.info("Answering the held-out rows")
    result.predictions = evaluator.predict(model, "Answering batches")
    result.metrics["exact_match"] = exact_match(result.predictions)
    if len(evaluator.rows_with_meshes) > 1:
        logger.info("Answering them again, each with the mesh of another row")
        shuffled = evaluator.predict(model, "Answering batches", shuffle_meshes=True)
        result.metrics["exact_match_meshes_shuffled"] = exact_match(shuffled)
