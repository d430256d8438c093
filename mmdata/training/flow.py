"""When Trainer logs and saves, beyond what its arguments and the user's callbacks ask for."""

import operator
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments


class Flow(TrainerCallback):
    """The last callback, so that it sees what all others ask for."""

    def __init__(self, steps_an_epoch: int) -> None:
        self._steps_an_epoch = steps_an_epoch
        self._keeps_best = self._save_is_due = False

    def on_train_begin(self, args: TrainingArguments, *_: Any, **__: Any) -> None:
        self._keeps_best = args.load_best_model_at_end
        # `Checkpointing` does these. Trainer cannot load our weights, and would delete the last whole
        # checkpoint before the next is whole. Only now, since the other callbacks check the user's values.
        args.load_best_model_at_end, args.save_total_limit, args.save_only_model = False, None, True

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        ends_pass = control.should_training_stop or state.global_step % self._steps_an_epoch == 0
        # So that no step's loss is lost in a resume, or left out if an evaluation stops the run.
        control.should_log |= control.should_save or control.should_evaluate or control.should_training_stop
        if ends_pass and "epoch" in (args.eval_strategy, args.save_strategy):
            # One checkpoint of this step, after all that the end of the epoch adds to the state.
            self._save_is_due, control.should_save = control.should_save, False

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        control.should_save |= self._save_is_due
        control.should_log |= control.should_save or control.should_evaluate or control.should_training_stop
        self._save_is_due = False

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **named: Any
    ) -> None:
        if self._keeps_best and state.global_step:
            value = named["metrics"][f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}"]
            is_better = operator.gt if args.greater_is_better else operator.lt
            # Trainer would note the step as the best, and save it only if a checkpoint were due anyway.
            control.should_save |= state.best_metric is None or is_better(value, state.best_metric)
