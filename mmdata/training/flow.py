"""When Trainer logs and saves, beyond what its arguments and the user's callbacks ask for."""

import operator
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import SaveStrategy


class LogAndSaveCallback(TrainerCallback):
    """Must be the last callback, so that it sees what all the others ask for."""

    def __init__(self, steps_per_epoch: int) -> None:
        self._steps_per_epoch = steps_per_epoch
        self._saves_best = self._save_is_due = False
        self._saved_step = 0

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._saves_best = args.load_best_model_at_end or args.save_strategy == "best"
        if args.save_strategy == "best":
            # With "best", Trainer cancels any other request to save at a step that it evaluates.
            args.save_strategy, state.save_steps = SaveStrategy.STEPS, 0
        # `Checkpoints` takes these three over: Trainer cannot load our weights, and would delete an old
        # checkpoint before the new one is whole. They change only now, after other callbacks checked them.
        args.load_best_model_at_end, args.save_total_limit, args.save_only_model = False, None, True

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        _flush_log(control)
        stops = control.should_training_stop or control.should_epoch_stop
        if args.eval_strategy == "epoch" and (stops or state.global_step % self._steps_per_epoch == 0):
            # A run that resumes from this step does not evaluate it, so the checkpoint must hold its scores.
            self._save_is_due, control.should_save = control.should_save, False

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._save_once(state, control, self._save_is_due)
        self._save_is_due = False
        _flush_log(control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **named: Any
    ) -> None:
        # An early stop is saved, so that a resumed run knows that it has ended.
        is_due = control.should_training_stop and args.save_strategy != "no"
        if self._saves_best:
            value = named["metrics"][f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}"]
            is_better = operator.gt if args.greater_is_better else operator.lt
            # Trainer would note the step as the best, and save it only if a checkpoint were due anyway.
            is_due |= state.best_metric is None or is_better(value, state.best_metric)
        self._save_once(state, control, is_due)

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._saved_step = state.global_step

    def _save_once(self, state: TrainerState, control: TrainerControl, is_due: bool) -> None:
        """Save each step at most once. A second save would mark its checkpoint as unfinished again."""
        control.should_save = (control.should_save or is_due) and state.global_step != self._saved_step


def _flush_log(control: TrainerControl) -> None:
    """Log before a save, an evaluation or a stop. Otherwise the last steps' losses could be lost."""
    control.should_log |= control.should_save or control.should_evaluate or control.should_training_stop
