"""transformers' Trainer, fitted to a model with a mesh encoder and to ranks that hold different media."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import save_fsdp_optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import rotate_checkpoints

from mmdata.errors import DataError
from mmdata.evaluation.evaluator import Evaluator
from mmdata.evaluation.results import Evaluation
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks
from mmdata.runs.weights import save_weights
from mmdata.training.batches import N_TOKENS, TrainingLoader
from mmdata.training.checkpoints import checkpoint_name, write_resume_file
from mmdata.training.sharding import gathered_state, keep_sums_exact, reshard, shard_on_cpus_too
from mmdata.training.throughput import Throughput

Batch = dict[str, Any]


class MeshTrainer(Trainer):
    """A Trainer for `MeshLanguageModel`. To resume, give it a model that has the checkpoint's weights.

    Args:
        normalize: Finishes a batch once it is on the device.
        writing_run: Gives a folder that takes this name in the output_dir once it is whole.
        identity: What each checkpoint records of the run.
    """

    def __init__(
        self,
        model: MeshLanguageModel,
        arguments: TrainingArguments,
        loader: TrainingLoader,
        *,
        ranks: Ranks,
        evaluator: Evaluator | None,
        mesh_learning_rate: float | None,
        normalize: Callable[[Batch], Batch],
        writing_run: Callable[[str], AbstractContextManager[Path]],
        identity: dict[str, Any],
    ) -> None:
        self._mesh_model = model
        self._loader = loader
        self._ranks = ranks
        self._evaluator = evaluator
        self._mesh_learning_rate = mesh_learning_rate
        self._normalize = normalize
        self._writing_run = writing_run
        self._identity = identity
        self._throughput = Throughput()
        self._rng_checkpoint: str | None = None
        held_out: Any = evaluator
        super().__init__(model, arguments, train_dataset=loader.dataset, eval_dataset=held_out)
        self.add_callback(_LogEveryLoss(self._throughput))

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        shard_on_cpus_too(self.accelerator, self.args)
        keep_sums_exact(self.accelerator)
        self.is_fsdp_enabled = self.accelerator.is_fsdp2

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Give the mesh encoder a learning rate of its own, since it starts from random weights."""
        optimizer = super().create_optimizer(model)
        if (encoder := self._mesh_model.mesh_encoder) is not None:
            of_encoder = set(encoder.parameters())
            for group in list(optimizer.param_groups):
                moved = [parameter for parameter in group["params"] if parameter in of_encoder]
                group["params"] = [parameter for parameter in group["params"] if parameter not in of_encoder]
                optimizer.add_param_group({**group, "params": moved, "lr": self._mesh_learning_rate})
        # torch cannot restore a sharded optimizer that has an empty group.
        optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]
        return optimizer

    def get_train_dataloader(self) -> TrainingLoader:
        return self._loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> TrainingLoader:
        self._loader.skip_next = num_batches
        return self._loader

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Any]:
        with self._throughput.waiting():
            batches = list(islice(epoch_iterator, num_batches))
        for batch in batches:
            trained = int((batch["labels"][:, 1:] != IGNORE_INDEX).sum())
            self._throughput.count(trained=trained, real=batch.pop(N_TOKENS), places=batch["labels"].numel())
        return batches, self._get_num_items_in_batch(batches, device)

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        device = self.args.device
        return self._normalize(
            {key: v.to(device, non_blocking=True) if torch.is_tensor(v) else v for key, v in inputs.items()}
        )

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._throughput.report(self._ranks)
        if "train_loss" in logs:
            logs["train_loss"] = self.mean_loss()
        super().log(logs, start_time)

    def mean_loss(self) -> float:
        """Return the mean loss over all steps, also those before a resume."""
        entries = [entry for entry in self.state.log_history if "loss" in entry]
        steps = [0, *(entry["step"] for entry in entries)]
        total = sum(
            entry["loss"] * (entry["step"] - last) for entry, last in zip(entries, steps, strict=False)
        )
        return total / steps[-1] if entries else math.nan

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        with self._throughput.paused():
            metrics = {f"eval_{name}": value for name, value in self.score(shuffles=False).metrics.items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def score(self, *, shuffles: bool) -> Evaluation:
        """Evaluate on the first rank, or on all of them if the model is sharded and so needs them all."""
        evaluator = self._evaluator
        assert evaluator is not None
        if not self.is_fsdp_enabled:
            return self._ranks.on_main(lambda: evaluator.evaluate(self._mesh_model, shuffles=shuffles))
        evaluation = evaluator.evaluate(self._mesh_model, shuffles=shuffles)
        reshard(self._mesh_model)
        return evaluation

    def save_weights(self, folder: Path) -> None:
        state = gathered_state(self._mesh_model)
        self._ranks.on_main(lambda: save_weights(self._mesh_model, folder, state))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Save atomically. Trainer writes in place, so a kill would leave half a checkpoint as newest."""
        output_dir = Path(str(self.args.output_dir))
        if self.state.best_global_step:
            best = output_dir / checkpoint_name(self.state.best_global_step)
            self.state.best_model_checkpoint = str(best)
        with self._throughput.paused(), ExitStack() as stack:
            writing = self._writing_run(checkpoint_name(self.state.global_step))
            folder = self._ranks.on_main(lambda: stack.enter_context(writing))
            self.save_weights(folder)
            self._ranks.on_each(lambda: self._save_progress(folder))
            self._ranks.on_main(stack.close)
            if self._ranks.is_main:
                limit = self.args.save_total_limit
                rotate_checkpoints(str(output_dir), limit, self.state.best_model_checkpoint, use_mtime=True)

    def _save_progress(self, folder: Path) -> None:
        if self._ranks.is_main:
            self.state.save_to_json(str(folder / "trainer_state.json"))
        if self.args.save_only_model:
            return
        self._save_optimizer_and_scheduler(str(folder))
        self._save_scaler(str(folder))
        self._save_rng_state(str(folder))
        if self._ranks.is_main:
            steps_an_epoch = math.ceil(len(self._loader) / self.args.gradient_accumulation_steps)
            write_resume_file(folder, self._identity, self.state.global_step, steps_an_epoch)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if not self.is_fsdp_enabled:
            super()._save_optimizer_and_scheduler(output_dir)
            return
        # Trainer would also pickle a second copy of the weights.
        plugin = self.accelerator.state.fsdp_plugin
        save_fsdp_optimizer(plugin, self.accelerator, self.optimizer, self._mesh_model, output_dir)
        if self._ranks.is_main and self.lr_scheduler is not None:
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir) / "scheduler.pt")

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Do nothing: the weights were loaded before the model was sharded."""

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if self.state.global_step > self.state.max_steps:
            reason = (
                f"it is of step {self.state.global_step}, and this run ends at step {self.state.max_steps}"
            )
            raise DataError(reason, file=checkpoint)
        super()._load_optimizer_and_scheduler(checkpoint)
        self._rng_checkpoint = checkpoint
        # The saved rate is of the old schedule, and is zero if that had ended.
        if isinstance(schedule := self.lr_scheduler, LambdaLR):
            schedule.last_epoch -= 1
            with warnings.catch_warnings(action="ignore"):
                schedule.step()

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Leave it to `_run_epoch`. Trainer loads it after the first batch, whose transforms may use it."""

    def _run_epoch(self, *arguments: Any, **named: Any) -> None:
        super()._load_rng_state(self._rng_checkpoint)
        self._rng_checkpoint = None
        # Resumed at its last step, Trainer would take one more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*arguments, **named)  # type: ignore[no-untyped-call]


class _LogEveryLoss(TrainerCallback):
    """Logs at each checkpoint and at the end, so that no step's loss is lost in a resume or left out."""

    def __init__(self, throughput: Throughput) -> None:
        self._throughput = throughput

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._throughput.restart()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        control.should_log |= control.should_save or control.should_training_stop

    on_epoch_end = on_step_end
