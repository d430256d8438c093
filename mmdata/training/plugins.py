"""A config's objective, callbacks and held-out rows, each checked against the training arguments."""

import logging
from typing import Any

from transformers import EarlyStoppingCallback, TrainerCallback, TrainingArguments

from mmdata.config.components import instantiate
from mmdata.config.config import Config
from mmdata.config.requirements import mesh_inputs_of
from mmdata.errors import Code, DataError, located, suggest
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.metrics import Metrics, is_lower_better
from mmdata.training.objectives.objective import Objective

logger = logging.getLogger(__name__)


@located(code=Code.BAD_CONFIG)
def build_objective(config: Config, arguments: TrainingArguments) -> Objective:
    for key in ("label_smoothing_factor", "neftune_noise_alpha") if config.trains_on_pairs else ():
        if getattr(arguments, key):
            raise DataError(f"training.{key} is not supported with pairs: it would distort their margins")
    objective: Objective = config.build_objective()
    return objective


@located(code=Code.BAD_CONFIG)
def build_callbacks(config: Config, arguments: TrainingArguments) -> list[TrainerCallback]:
    callbacks = []
    for number, built in enumerate(instantiate(config.callbacks)):
        callback = built() if isinstance(built, type) else built  # Trainer takes a class too.
        callbacks.append(callback)
        if not isinstance(callback, TrainerCallback):
            raise DataError(f"callbacks.{number} must be a TrainerCallback, not a {type(callback).__name__}")
        if isinstance(callback, EarlyStoppingCallback):
            if arguments.eval_strategy == "no":
                raise DataError("early stopping needs training.eval_steps or training.eval_strategy=epoch")
            arguments.metric_for_best_model = arguments.metric_for_best_model or "loss"
            # A live callback may come from an earlier run.
            callback.early_stopping_patience_counter = 0
    return callbacks


def build_held_out(
    config: Config, transform: Any, arguments: TrainingArguments, objective: Objective
) -> HeldOutSets | None:
    if config.eval_dataset is None:
        if arguments.eval_strategy != "no" or arguments.eval_on_start:
            raise DataError("evaluation during the run needs an eval_dataset")
        Metrics(config.metrics or ())  # Only `mmdata eval` will use them, but a mistake should show now.
        return None
    held_out = HeldOutSets(
        config.eval_dataset,
        transform,
        arguments,
        mesh_inputs_of(config),
        config.max_new_tokens,
        metrics=config.metrics,
        with_loss=config.eval_loss,
    )
    if not objective.runs_language_model and not held_out.has_meshes:
        raise DataError("the objective scores only meshes, and eval_dataset has none", code=Code.BAD_CONFIG)
    if arguments.metric_for_best_model is not None:
        of_answers = held_out.score_names() if objective.runs_language_model else []
        _set_up_best_score(config, arguments, [*of_answers, *objective.score_names(held_out)])
    return held_out


def _set_up_best_score(config: Config, arguments: TrainingArguments, names: list[str]) -> None:
    """Check that `metric_for_best_model` is one of `names`, and settle whether higher or lower is better."""
    name = str(arguments.metric_for_best_model).removeprefix("eval_")
    if name not in names:
        reason = f"training.metric_for_best_model={name} is not a score of this run. {suggest(name, names)}"
        raise DataError(reason, code=Code.BAD_CONFIG)
    if config.training.get("greater_is_better") is None:
        arguments.greater_is_better = not is_lower_better(name)
    logger.info("The best step has the %s %s", "highest" if arguments.greater_is_better else "lowest", name)
    if arguments.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
        mode = {"mode": "max" if arguments.greater_is_better else "min"}
        arguments.lr_scheduler_kwargs = mode | dict(arguments.lr_scheduler_kwargs or {})  # type: ignore[arg-type]
