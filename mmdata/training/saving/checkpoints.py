"""Writing a checkpoint whenever Trainer saves, and resuming a run from one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import EarlyStoppingCallback, Trainer, TrainerState

from mmdata.errors import DataError
from mmdata.ranks import Ranks
from mmdata.runs.run_folder import read_run
from mmdata.training.objectives.objective import Objective
from mmdata.training.saving import resume_state
from mmdata.training.saving.identity import write_resume_file
from mmdata.training.saving.output_dir import (
    OutputDir,
    checkpoint_name,
    checkpoints_in,
    reporting_failed_writes,
)


def find_checkpoint(output_dir: Path, wanted: str | bool | None) -> Path | None:
    """Return the checkpoint to resume, if any. Refuse an output_dir that would mix two runs' checkpoints."""
    newest = next(reversed(checkpoints_in(output_dir)), None)
    if not isinstance(wanted, str):
        checkpoint = newest if wanted else None
    elif not (checkpoint := Path(wanted).expanduser().absolute()).is_dir():
        raise DataError("training.resume_from_checkpoint names no folder", file=wanted)
    if newest and (checkpoint is None or checkpoint.resolve() != newest.resolve()):
        raise DataError(
            f"it holds {newest.name} of an earlier run. Set training.resume_from_checkpoint=true to go on "
            "with that, or delete its checkpoints, or choose another training.output_dir",
            file=output_dir,
        )
    if checkpoint is not None:
        read_run(checkpoint).verify(to_resume=True)
    return checkpoint


@dataclass
class Checkpoints:
    """A run's checkpoints. All ranks call each method.

    Attributes:
        resumed: The checkpoint that the run starts from.
        identity: What each checkpoint records of the run.
        limit: How many checkpoints to keep. The best and the newest are never deleted.
    """

    output: OutputDir
    ranks: Ranks
    resumed: Path | None
    identity: dict[str, Any]
    steps_per_epoch: int
    limit: int | None
    only_weights: bool
    keeps_best: bool

    def finish(self, trainer: Trainer, objective: Objective) -> None:
        """Add to the weights and Trainer's state what a resume needs, and mark the checkpoint as whole."""
        step, best = trainer.state.global_step, trainer.state.best_global_step
        folder = self.output.path / checkpoint_name(step)

        @reporting_failed_writes(folder)
        def save_state() -> None:
            resume_state.save_optimizer(trainer, folder)
            resume_state.save_generators(trainer, folder)
            if self.ranks.is_main:
                objective.save(folder)
                write_resume_file(folder, self.identity, step, self.steps_per_epoch)

        if not self.only_weights:
            self.ranks.on_each(save_state)
        self.ranks.on_main(lambda: self.output.finish_checkpoint(folder, self.limit, best))

    def restore(self, trainer: Trainer) -> None:
        """Put all but the weights back as they were at the checkpoint."""
        assert self.resumed is not None
        state, saved = trainer.state, TrainerState.load_from_json(str(self.resumed / resume_state.STATE_FILE))
        if saved.global_step > state.max_steps:
            reason = f"it is of step {saved.global_step}, and this run ends at step {state.max_steps}"
            raise DataError(reason, file=self.resumed)
        resume_state.restore_progress(saved, state, trainer.callback_handler.callbacks)
        if step := state.best_global_step:
            is_resumed = step == state.global_step
            beside = self.resumed if is_resumed else self.resumed.with_name(checkpoint_name(step))
            # After a resume into another output_dir, the best may still lie in the first.
            places = (beside, Path(saved.best_model_checkpoint or beside))
            state.best_model_checkpoint = next((str(each) for each in places if each.is_dir()), None)
            if self.keeps_best and state.best_model_checkpoint is None:
                reason = "load_best_model_at_end needs the best checkpoint, which is gone"
                raise DataError(reason, file=beside)
        resume_state.load_optimizer(trainer, self.resumed)
        resume_state.load_generators(trainer, self.resumed)

    def best(self, state: TrainerState) -> Path:
        own = self.output.path / checkpoint_name(state.best_global_step or 0)
        return own if own.is_dir() else Path(state.best_model_checkpoint or own)


def is_over(trainer: Trainer) -> bool:
    """Whether the restored run has ended: at its last step, or by early stopping."""
    return trainer.state.global_step >= trainer.state.max_steps or any(
        each.early_stopping_patience_counter >= max(each.early_stopping_patience, 1)
        for each in trainer.callback_handler.callbacks
        if isinstance(each, EarlyStoppingCallback)
    )
