"""Fine-tuning from a config: build, store, train, evaluate, save."""

import logging
from collections.abc import Sized
from dataclasses import dataclass, field
from pathlib import Path

from mmdata.datasets.collator import Collator
from mmdata.errors import DataError
from mmdata.training.assembly import build_model
from mmdata.training.components import instantiate
from mmdata.training.config import Config
from mmdata.training.data import build_transform, prepare_store
from mmdata.training.evaluation import Evaluator
from mmdata.training.evaluation_results import Evaluation, Prediction
from mmdata.training.packs import pack_as_configured, unpacked
from mmdata.training.run_folder import writing_run
from mmdata.training.trainer import MeshTrainer, training_arguments
from mmdata.training.weights import save_weights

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
    model = build_model(config, arguments, transform, dataset)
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
            result.metrics["exact_match_before"] = evaluator.evaluate(model, shuffles=False).metrics["exact_match"]
        logger.info("Training")
        result.metrics["train_loss"] = trainer.train().training_loss
        save_weights(model, folder)
    # An earlier run's results must not pass for those of the new weights.
    for name in ("metrics.json", "predictions.jsonl"):
        (config.output_dir / name).unlink(missing_ok=True)
    if evaluator:
        evaluation = evaluator.evaluate(model)
        result.metrics |= evaluation.metrics
        result.predictions = evaluation.predictions
    Evaluation(result.metrics, result.predictions).write(config.output_dir)
    return result
