"""transformers' Trainer, fitted to our models and checkpoints by its public methods and callbacks alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.integrations.neftune import activate_neftune

from mmdata.batching.collator import count_trained
from mmdata.errors import DataError, StoreError
from mmdata.evaluation.generation import eval_mode
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.evaluation.results import Evaluation
from mmdata.models.encoders.projector import parts_of_encoder
from mmdata.models.model import MeshLanguageModel
from mmdata.ranks import Ranks
from mmdata.runs.run_folder import read_run
from mmdata.runs.weights import load_weights, save_weights
from mmdata.training.data.batches import INDICES, N_TOKENS, TrainingLoader
from mmdata.training.data.training_data import TrainingData
from mmdata.training.flow import LogAndSaveCallback
from mmdata.training.losses import StepLosses, check_weights, mean_loss
from mmdata.training.objectives.objective import Batch, Objective, Setup
from mmdata.training.optimizers import set_learning_rates
from mmdata.training.saving.checkpoints import Checkpoints, is_over
from mmdata.training.saving.output_dir import STOPPED, reporting_failed_writes
from mmdata.training.sharding import gathered_state, keep_sums_exact, reshard, shard_on_cpus_too
from mmdata.training.throughput import Throughput

_BLANK = "blank"


class _NoStepLeftError(Exception):
    """Leaves Trainer's loop before it starts, since Trainer always takes at least one step."""


class MeshTrainer(Trainer):
    """A Trainer for a `MeshLanguageModel`. Pass the model with its initial weights, even to resume.

    Trainer cannot load our checkpoints. So it always begins a new run, and `begin_run` then moves that run
    to the checkpoint's step.
    """

    def __init__(
        self,
        model: MeshLanguageModel,
        arguments: TrainingArguments,
        loader: TrainingLoader,
        *,
        data: TrainingData,
        objective: Objective,
        held_out: HeldOutSets | None,
        checkpoints: Checkpoints,
        callbacks: Sequence[TrainerCallback],
        mesh_learning_rates: Mapping[str, float],
    ) -> None:
        self._mesh_model, self._loader, self._data = model, loader, data
        self._objective, self._held_out = objective, held_out
        self._checkpoints, self._ranks = checkpoints, checkpoints.ranks
        self._mesh_learning_rates = mesh_learning_rates
        self._throughput = Throughput()
        self._first_step = self._saved_step = 0
        eval_dataset: Any = held_out
        # Hidden from Trainer, which would apply them as to a stock model. The objective and `fit` do it.
        hidden = arguments.label_smoothing_factor, arguments.neftune_noise_alpha
        arguments.label_smoothing_factor, arguments.neftune_noise_alpha = 0, None
        super().__init__(model, arguments, train_dataset=loader.items, eval_dataset=eval_dataset)
        arguments.label_smoothing_factor, arguments.neftune_noise_alpha = hidden
        self._losses = StepLosses(self.accelerator, self._ranks, data.describe)
        # Our hooks run first, so that other callbacks find the state restored and each checkpoint whole.
        self.callback_handler.callbacks.insert(0, _Hooks(self))
        for callback in (*callbacks, LogAndSaveCallback(loader.batches.steps_per_epoch)):
            self.add_callback(callback)

    def fit(self) -> None:
        """Train, and leave the model with the last weights or, if the arguments ask for it, the best."""
        with ExitStack() as stack, suppress(_NoStepLeftError):
            if alpha := self.args.neftune_noise_alpha:
                stack.enter_context(activate_neftune(self._mesh_model.language_model, alpha))
            self.train()
        self._use_averaged_weights()
        state = self.state
        if self._checkpoints.keeps_best and state.best_global_step not in (None, state.global_step):
            best = self._checkpoints.best(state)
            self._ranks.on_main(lambda: read_run(best).verify())
            load_weights(self._mesh_model, best)

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        shard_on_cpus_too(self.accelerator, self.args)
        keep_sums_exact(self.accelerator)
        self.is_fsdp_enabled = self.accelerator.is_fsdp2

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        optimizer = super().create_optimizer(model)
        parts = parts_of_encoder(self._mesh_model.mesh_encoder)
        set_learning_rates(optimizer, {part: self._mesh_learning_rates[name] for name, part in parts.items()})
        return optimizer

    def get_train_dataloader(self) -> TrainingLoader:
        return self._loader

    def begin_run(self) -> None:
        resumed = self._checkpoints.resumed
        setup = Setup(
            self._mesh_model,
            self._loader,
            on_device=self._on_device,
            is_fixed=self._data.is_fixed,
            samples_digest=self._data.samples_digest,
            n_steps=self.state.max_steps,
            label_smoothing=self.args.label_smoothing_factor,
            checkpoint=resumed,
            ranks=self._ranks,
            held_out=self._held_out,
            held_out_ranks=self._held_out_ranks,
        )
        self._objective.start(setup)
        reshard(self._mesh_model)
        if resumed is not None:
            load_weights(self._mesh_model, resumed)
            self._checkpoints.restore(self)
            self._first_step = self._saved_step = self.state.global_step
            if is_over(self):
                raise _NoStepLeftError
        self._throughput.restart()

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        with self._throughput.waiting():
            batches = list(islice(epoch_iterator, num_batches))
        # Trainer asks for a whole epoch, also for one that was resumed in its middle.
        if not batches:
            return [], None
        for batch in batches:
            trained = count_trained(batch)
            self._throughput.count(trained=trained, real=batch.pop(N_TOKENS), total=batch["labels"].numel())
        self._objective.begin_step(batches)
        count = torch.tensor(sum(map(self._objective.count, batches)), device=device)
        self._count: Tensor = self.accelerator.reduce(count, "sum").clamp(min=1)
        # In a resumed epoch, Trainer does not know that the last step is short. Blanks fill it up.
        return [{_BLANK: True}] * (num_batches - len(batches)) + batches, self._count

    def training_step(self, model: nn.Module, inputs: Batch, *arguments: Any, **named: Any) -> Tensor:
        if _BLANK in inputs:
            return torch.zeros((), device=self.args.device)
        return super().training_step(model, inputs, *arguments, **named)

    def _on_device(self, batch: Batch) -> Batch:
        moved = {key: v.to(self.args.device) if torch.is_tensor(v) else v for key, v in batch.items()}
        return self._data.normalize(moved)

    def compute_loss(self, model: nn.Module, inputs: Batch, *_: Any, **__: Any) -> Tensor:
        sums = self._objective.sums(model, self._on_device(inputs))
        self._losses.add(inputs[INDICES], sums)
        # DDP and FSDP average the ranks' gradients. The last factor turns that mean into a sum.
        return sums["loss"] / self._count * self._ranks.count

    def check_step(self) -> None:
        self._losses.finish_step(self.state.global_step + 1, self._count, self._mesh_model)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        # Trainer's own figures count the steps before a resume as if it had taken them.
        if logs.pop("loss", None) is not None:
            logs = self._losses.report() | logs | self._throughput.report(self._ranks)
        if "train_loss" in logs:
            logs["train_loss"] = mean_loss(self.state.log_history)
            for name in logs.keys() & {"train_samples_per_second", "train_steps_per_second"}:
                logs[name] *= 1 - self._first_step / max(self.state.global_step, 1)
        super().log(logs, start_time)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        with self._throughput.paused():
            metrics = {f"eval_{name}": value for name, value in self.score(shuffles=False).metrics.items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    @property
    def _held_out_ranks(self) -> Ranks | None:
        """The ranks that share the held-out rows. With a sharded model, every rank must run every row."""
        return None if self.is_fsdp_enabled else self._ranks

    def score(self, *, shuffles: bool) -> Evaluation:
        assert self._held_out is not None
        self._use_averaged_weights()
        model, evaluation = self._mesh_model, Evaluation({}, [])
        if self._objective.runs_language_model:
            with eval_mode(model):
                evaluation = self._held_out.evaluate(model, shuffles=shuffles, ranks=self._held_out_ranks)
        evaluation.metrics |= self._objective.scores()
        reshard(model)
        return evaluation

    def _use_averaged_weights(self) -> None:
        """Switch a schedule-free optimizer to its averaged weights. The next step switches it back."""
        optimizer: Any = self.optimizer
        optimizer.eval()

    def save_model(self, output_dir: str | None = None, *_: Any, **__: Any) -> None:
        """Begin a checkpoint. Trainer then adds its state, and `finish_checkpoint` the rest."""
        folder = Path(str(output_dir)).absolute()
        with self._throughput.paused():
            self._use_averaged_weights()
            state = self._checked_weights()
            self._ranks.on_main(lambda: self._checkpoints.output.begin(folder))
            save = reporting_failed_writes(folder)(save_weights)
            self._ranks.on_main(lambda: save(self._mesh_model, folder, state))

    def finish_checkpoint(self) -> None:
        with self._throughput.paused():
            self._checkpoints.finish(self, self._objective)
        self._saved_step = self.state.global_step

    def save_final(self) -> None:
        state, output = self._checked_weights(), self._checkpoints.output
        self._ranks.on_main(
            lambda: output.save_final(lambda path: save_weights(self._mesh_model, path, state))
        )
        self._ranks.on_main(self.save_state)

    def save_after_error(self) -> str | None:
        """Save weights that no checkpoint holds, and say where. It waits for no rank: some may be gone."""
        step, output = self.state.global_step, self._checkpoints.output
        if not self._ranks.is_main or self.is_fsdp_enabled or step <= self._saved_step:
            return None
        try:
            self._use_averaged_weights()
            check_weights(self._mesh_model, step)
            folder = output.save_beside_final(f"{STOPPED}{step}", partial(save_weights, self._mesh_model))
        except (DataError, StoreError, RuntimeError) as error:
            return f"Saving the weights of step {step} failed too: {error}"
        return f"The weights of step {step} are kept in {folder}"

    def _checked_weights(self) -> dict[str, Any] | None:
        self._ranks.on_each(lambda: check_weights(self._mesh_model, self.state.global_step))
        return gathered_state(self._mesh_model)


class _Hooks(TrainerCallback):
    def __init__(self, trainer: MeshTrainer) -> None:
        self._trainer, self._loader = trainer, trainer.get_train_dataloader()

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._trainer.begin_run()
        self._next_step = self._trainer.state.global_step

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._loader.start_at(self._next_step)
        # Counted apart from the state's step, since a callback may end an epoch early.
        self._steps_passed = self._next_step
        self._next_step += self._loader.batches.steps_per_epoch - self._loader.batches.n_skipped

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._trainer.check_step()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._steps_passed += 1
        self._trainer.state.epoch = self._steps_passed / self._loader.batches.steps_per_epoch

    def on_save(self, *_: Any, **__: Any) -> None:
        self._trainer.finish_checkpoint()
