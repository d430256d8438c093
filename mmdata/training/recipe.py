"""Fine-tuning from a config: build, store, train, evaluate, save."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.config.building import build_transform
from mmdata.config.config import Config
from mmdata.config.dataset_parts import dataset_parts, join_parts
from mmdata.config.trainable import check_model
from mmdata.errors import DataError
from mmdata.evaluation.evaluator import Evaluator
from mmdata.evaluation.results import Evaluation, Prediction, delete_results
from mmdata.families.architectures import read_model_config
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks
from mmdata.runs.run_folder import read_run, writing_run
from mmdata.runs.weights import load_weights
from mmdata.training.arguments import training_arguments
from mmdata.training.assembly import build_model, has_new_encoder, log_what_trains
from mmdata.training.batches import RankBatches, TrainingLoader
from mmdata.training.checkpoints import check_resumable, find_checkpoint, run_identity
from mmdata.training.mesh_search import may_hold_meshes
from mmdata.training.trainer import MeshTrainer
from mmdata.training.training_data import TrainingData

logger = logging.getLogger(__name__)


@dataclass
class Result:
    folder: Path
    metrics: dict[str, float]
    predictions: list[Prediction]
    log: list[dict[str, float]]


def train(config: Config) -> Result:
    """Fine-tune as the config says. Under torchrun, every rank calls it and gets the same result."""
    arguments = training_arguments(config.training)
    ranks = Ranks()
    checkpoint = ranks.on_main(lambda: find_checkpoint(arguments))
    transform = build_transform(config)
    check_model(config, read_model_config(config.model, config.model_kwargs), transform)
    evaluator = _build_evaluator(config, transform, arguments)
    if evaluator is not None:
        arguments.eval_on_start = config.training.get("eval_on_start", True) and checkpoint is None
    data = TrainingData(config, transform, arguments, ranks)
    # Before the store, so that hours of preparing do not end in an error about the model.
    logger.info("Loading %s on %s", config.model, arguments.device)
    model = build_model(config, arguments, transform, data.built)
    data.prepare()
    if has_new_encoder(model) and not ranks.on_main(lambda: _needs_encoder(data, evaluator, checkpoint)):
        model.mesh_encoder = None
    log_what_trains(config, model)
    with ExitStack() as stack:
        # Entered first, so that a folder which cannot be replaced is found before the training.
        folder = ranks.on_main(lambda: stack.enter_context(writing_run(config, transform, data.built)))
        trainer = _build_trainer(config, model, transform, arguments, ranks, data, evaluator, checkpoint)
        logger.info("Training" if checkpoint is None else f"Resuming from {checkpoint}")
        trainer.train(None if checkpoint is None else str(checkpoint))
        trainer.save_weights(folder)
        ranks.on_main(lambda: _commit(stack, trainer, config.output_dir))
    evaluation = _results(trainer, has_held_out=evaluator is not None)
    ranks.on_main(lambda: evaluation.write(config.output_dir))
    return Result(
        config.output_dir / "final", evaluation.metrics, evaluation.predictions, trainer.state.log_history
    )


def _build_evaluator(config: Config, transform: Any, arguments: TrainingArguments) -> Evaluator | None:
    if config.eval_dataset is None:
        if arguments.eval_strategy != "no" or arguments.eval_on_start:
            raise DataError("evaluation during the run needs an eval_dataset")
        return None
    parts = [replace(part, weight=None) for part in dataset_parts(config.eval_dataset, "eval_dataset")]
    held_out = join_parts(parts, [part.build(transform) for part in parts])
    return Evaluator(held_out, arguments, config.mesh_fields, config.max_new_tokens)


def _needs_encoder(data: TrainingData, evaluator: Evaluator | None, checkpoint: Path | None) -> bool:
    if checkpoint is not None and read_run(checkpoint).weights_info.field_width is not None:
        return True
    if evaluator is not None and evaluator.has_meshes:
        return True
    return checkpoint is None and may_hold_meshes(data.samples)


def _build_trainer(
    config: Config,
    model: MeshLanguageModel,
    transform: Any,
    arguments: TrainingArguments,
    ranks: Ranks,
    data: TrainingData,
    evaluator: Evaluator | None,
    checkpoint: Path | None,
) -> MeshTrainer:
    if checkpoint is not None:
        ranks.on_main(lambda: read_run(checkpoint).verify())
        load_weights(model, checkpoint)
    batches = RankBatches(data.items, arguments)
    identity = run_identity(config, arguments, batches)
    if checkpoint is not None:
        check_resumable(checkpoint, identity, has_fixed_tokens=not data.is_augmented)
    collator = Collator(transform, mesh_fields=config.mesh_fields, model=model.language_model.config)
    # Only now, since it may run the vision tower on every sample.
    data.fit_to(model.language_model, collator)
    loader = TrainingLoader(data.items, batches, collator, arguments)
    return MeshTrainer(
        model,
        arguments,
        loader,
        ranks=ranks,
        evaluator=evaluator,
        mesh_learning_rate=config.mesh_encoder.learning_rate if config.mesh_encoder else None,
        normalize=data.normalize,
        writing_run=lambda name: writing_run(config, transform, data.built, name=name),
        identity=identity,
    )


def _commit(writing: ExitStack, trainer: MeshTrainer, output_dir: Path) -> None:
    # An earlier run's results must not pass for those of the new weights.
    delete_results(output_dir)
    writing.close()
    trainer.save_state()


def _results(trainer: MeshTrainer, *, has_held_out: bool) -> Evaluation:
    at_start = [entry for entry in trainer.state.log_history if entry["step"] == 0 and "eval_loss" in entry]
    metrics = {"exact_match_before": at_start[0]["eval_exact_match"]} if at_start else {}
    metrics["train_loss"] = trainer.mean_loss()
    if not has_held_out:
        return Evaluation(metrics, [])
    logger.info("Answering the held-out rows")
    evaluation = trainer.score(shuffles=True)
    return Evaluation(metrics | evaluation.metrics, evaluation.predictions)
