"""Fine-tuning from a config: build, store, train, evaluate, save."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainingArguments

from mmdata.config.config import Config
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.stores.fit import check_fit
from mmdata.config.stores.settings import with_reader_options, with_transform_of_stores
from mmdata.config.stores.token_ids import CheckedTokenIds, count_embeddings
from mmdata.config.trainable import check_model
from mmdata.datasets.sft import source_datasets
from mmdata.datasets.wrappers import children_of
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.results import Evaluation, Prediction
from mmdata.families.architectures import read_model_config
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks
from mmdata.runs.run_folder import read_run
from mmdata.runs.weights import check_loadable, weight_bytes
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.arguments import training_arguments
from mmdata.training.assembly import build_model, has_new_encoder, log_what_trains
from mmdata.training.data.batches import RankBatches, TrainingLoader
from mmdata.training.data.mesh_search import may_hold_meshes
from mmdata.training.data.training_data import TrainingData
from mmdata.training.losses import NonFiniteError, mean_loss
from mmdata.training.objectives.objective import Objective
from mmdata.training.optimizers import check_optimizer
from mmdata.training.plugins import build_callbacks, build_held_out, build_objective
from mmdata.training.saving.checkpoints import Checkpoints, find_checkpoint
from mmdata.training.saving.identity import check_resumable, run_identity
from mmdata.training.saving.output_dir import OutputDir, checkpoints_in
from mmdata.training.trainer import MeshTrainer

logger = logging.getLogger(__name__)


@dataclass
class Result:
    folder: Path
    metrics: dict[str, float]
    predictions: list[Prediction]
    log: list[dict[str, float]]
    model: MeshLanguageModel
    transform: Any
    dataset: Any


def train(config: Config, transform: Any = None) -> Result:
    """Fine-tune as the config says. Under torchrun, every rank calls it and gets the same result.

    If `transform` is given, it replaces the one that the config describes.
    """
    arguments = training_arguments(config.training)
    ranks, output = Ranks(), OutputDir(config.output_dir)
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(output.held()))
        return _Training(config, arguments, ranks, output, transform).run()


class _Training:
    """One call of `train`. Its constructor makes the checks that need neither weights nor a built store."""

    def __init__(
        self, config: Config, arguments: TrainingArguments, ranks: Ranks, output: OutputDir, transform: Any
    ) -> None:
        self._arguments, self._ranks, self._output = arguments, ranks, output
        self._resumed = ranks.on_main(lambda: find_checkpoint(output.path, arguments.resume_from_checkpoint))
        self._objective: Objective = build_objective(config, arguments)
        self._callbacks: Sequence[TrainerCallback] = build_callbacks(config, arguments)
        config = with_reader_options(config)
        if transform is None:
            config, transform = with_transform_of_stores(config)
        self._config, self._transform = config, transform
        self._model_config = read_model_config(config.model, config.model_kwargs)
        check_model(config, self._model_config, transform)
        self._data = TrainingData(config, transform, arguments, ranks)
        ranks.on_main(self._check_fit)
        self._held_out: HeldOutSets | None = build_held_out(config, transform, arguments, self._objective)
        if self._held_out is not None:
            arguments.eval_on_start = config.training.get("eval_on_start", True) and self._resumed is None

    def _check_fit(self) -> None:
        parts, built = dataset_parts(self._config.dataset), self._data.built
        for part, dataset in zip(parts, children_of(built) if parts[0].is_listed else [built], strict=True):
            with part.naming_errors():
                check_fit(dataset, self._transform, self._model_config)

    def run(self) -> Result:
        model = self._prepare()
        trainer = self._build_trainer(model)
        logger.info("Training" if self._resumed is None else f"Resuming from {self._resumed}")
        try:
            _fit_or_save(trainer)
            trainer.save_final()
        except NonFiniteError as error:
            if saved := checkpoints_in(self._output.path):
                error.reason += f". The last good checkpoint is {saved[-1]}"
            raise
        if self._config.training.get("load_best_model_at_end"):
            if best := trainer.state.best_global_step:
                logger.info("The best weights are those of step %d", best)
            else:
                warnings.warn("no step had a score to choose by, so the weights are the last", stacklevel=1)
        evaluation = self._results(trainer)
        self._ranks.on_main(lambda: evaluation.write(self._output.path))
        return Result(
            self._config.output_dir / self._output.final.name,
            evaluation.metrics,
            evaluation.predictions,
            trainer.state.log_history,
            trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False),
            self._transform,
            self._data.built,
        )

    def _prepare(self) -> MeshLanguageModel:
        config, data, ranks = self._config, self._data, self._ranks
        # The model loads first, so that hours of preparing do not end in an error about it or the disk.
        logger.info("Loading %s on %s", config.model, self._arguments.device)
        model = build_model(config, self._arguments, self._transform, data.built)
        check_optimizer(self._arguments, model)
        ranks.on_main(lambda: self._output.record(config, self._transform, data.built, weight_bytes(model)))
        data.prepare()
        if has_new_encoder(model) and not ranks.on_main(self._needs_encoder):
            model.mesh_encoder = None
        log_what_trains(config, model)
        return model

    def _needs_encoder(self) -> bool:
        if self._resumed is not None and read_run(self._resumed).weights_info.field_width is not None:
            return True
        if self._held_out is not None and self._held_out.has_meshes:
            return True
        return self._resumed is None and may_hold_meshes(self._data.samples)

    def _build_trainer(self, model: MeshLanguageModel) -> MeshTrainer:
        config, arguments, data = self._config, self._arguments, self._data
        batches = RankBatches(data.items, arguments, config.shuffle_window)
        identity = run_identity(config, arguments, batches, self._held_out)
        if self._resumed is not None:
            check_loadable(model, self._resumed)
            check_resumable(self._resumed, identity, has_fixed_tokens=not data.is_augmented)
        collator = self._objective.collator_class(
            self._transform,
            mesh_fields=config.mesh_fields,
            mesh_globals=config.mesh_globals,
            model=model.language_model.config,
        )
        # This comes after the checks, since it may run the frozen encoders on every sample.
        data.fit_to(model, collator)
        items = data.items
        if any(isinstance(each, PreparedDataset) for each in source_datasets(data.built)):
            items = CheckedTokenIds(items, count_embeddings(model.language_model.config))
        checkpoints = Checkpoints(
            self._output,
            self._ranks,
            self._resumed,
            identity,
            batches.steps_per_epoch,
            limit=arguments.save_total_limit,
            only_weights=arguments.save_only_model,
            keeps_best=arguments.load_best_model_at_end,
        )
        return MeshTrainer(
            model,
            arguments,
            TrainingLoader(items, batches, collator, arguments),
            data=data,
            objective=self._objective,
            held_out=self._held_out,
            checkpoints=checkpoints,
            callbacks=self._callbacks,
            mesh_learning_rates=config.mesh_encoder.learning_rates if config.mesh_encoder else {},
        )

    def _results(self, trainer: MeshTrainer) -> Evaluation:
        log = trainer.state.log_history
        at_start = [entry for entry in log if entry["step"] == 0 and "eval_exact_match" in entry]
        metrics = {"exact_match_before": at_start[0]["eval_exact_match"]} if at_start else {}
        metrics["train_loss"] = mean_loss(log)
        if self._held_out is None:
            return Evaluation(metrics, [])
        logger.info("Answering the held-out rows")
        evaluation = trainer.score(shuffles=True)
        return replace(evaluation, metrics=metrics | evaluation.metrics)


def _fit_or_save(trainer: MeshTrainer) -> None:
    try:
        trainer.fit()
    except NonFiniteError:
        raise
    except Exception:  # A user's callback or metric may raise anything.
        if outcome := trainer.save_after_error():
            logger.warning("%s", outcome)
        raise
