"""What transformers' Trainer offers: callbacks, the best step, optimizers and kinds of loss."""

import json
import shutil
from pathlib import Path

import pytest
from transformers import Trainer, TrainerCallback
from transformers.trainer_pt_utils import LabelSmoother

import mmdata
from mmdata import DataError
from mmdata.training.trainer import MeshTrainer
from tests.training.support import RESUME, assert_same_weights, logged, run

SCORED = ("eval_dataset=${dataset}", "training.eval_steps=1", "training.load_best_model_at_end=true")
EARLY = "callbacks=[{_component_: transformers.EarlyStoppingCallback, early_stopping_patience: 2}]"


def test_no_private_method_of_trainer_is_overridden_or_called():
    private = {name for name in vars(Trainer) if name.startswith("_") and not name.startswith("__")}
    assert {"_save_checkpoint", "_prepare_inputs"} < private
    assert private & vars(MeshTrainer).keys() == set()
    source = "".join(file.read_text() for file in Path(mmdata.__file__).parent.glob("training/**/*.py"))
    assert [name for name in private if f".{name}(" in source] == []


class Watcher(TrainerCallback):
    def __init__(self):
        self.events = []

    def on_train_begin(self, args, state, control, **_):
        self.events.append(("begin", state.global_step))

    def on_epoch_end(self, args, state, control, **_):
        self.events.append(("epoch", state.epoch))

    def on_save(self, args, state, control, **_):
        checkpoint = mmdata.load_run(Path(args.output_dir) / f"checkpoint-{state.global_step}")
        self.events.append(("save", checkpoint.folder.name))


class StopAt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def test_callbacks_see_whole_checkpoints_and_a_run_that_one_stopped_goes_on(small_config, tmp_path):
    watcher, common = Watcher(), ("training.max_steps=6", "training.save_strategy=epoch", RESUME)
    run(small_config, *common, callbacks=[StopAt(2)])
    resumed = run(small_config, *common, callbacks=[watcher])
    assert watcher.events == [
        ("begin", 2),
        *(("epoch", 1), ("save", "checkpoint-3")),
        *(("epoch", 2), ("save", "checkpoint-6")),
    ]
    whole = run(small_config, *common, f"training.output_dir={tmp_path / 'whole'}")
    assert_same_weights(resumed.folder, whole.folder)
    assert logged(resumed.log) == logged(whole.log)


class Scripted(TrainerCallback):
    """A metric whose score at each step is set beforehand."""

    step = 0

    def on_step_end(self, args, state, control, **_):
        self.step = state.global_step

    def score(self, generated, expected):
        return dict.fromkeys(["merit", "mean_error"], [9, 2, 4, 1, 3][self.step])


@pytest.mark.parametrize(
    ("settings", "best"),
    [
        (["training.metric_for_best_model=merit"], 2),
        (
            [
                "training.metric_for_best_model=eval_merit",
                "training.save_steps=3",
                "training.save_total_limit=1",
            ],
            2,
        ),
        (["training.metric_for_best_model=merit", "training.greater_is_better=false"], 3),
        (["training.metric_for_best_model=mean_error"], 3),
        (["training.greater_is_better=true"], 1),
    ],
)
def test_final_is_the_best_step_whenever_checkpoints_are_due(small_config, tmp_path, settings, best):
    result = run(
        small_config, *SCORED, *settings, callbacks=[scripted := Scripted()], metrics=[scripted.score]
    )
    assert (
        result.metrics["loss"] == logged(result.log, "eval_loss")[best] != logged(result.log, "eval_loss")[4]
    )
    assert_same_weights(result.folder, tmp_path / "run" / f"checkpoint-{best}")


def test_early_stopping_counts_across_a_resume_and_a_stopped_run_stays_stopped(small_config, tmp_path):
    still = ("training.learning_rate=0", "mesh_encoder.learning_rate=0", "training.max_steps=9")
    settings = (*SCORED, *still, EARLY, "training.save_steps=2", RESUME)
    assert len(logged(run(small_config, *settings).log)) == 3
    assert len(logged(run(small_config, *settings, "training.max_steps=20").log)) == 3
    assert (
        logged(json.loads((tmp_path / "run" / "trainer_state.json").read_text())["log_history"], "train_loss")
        == []
    )
    shutil.rmtree(tmp_path / "run" / "checkpoint-3")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(logged(run(small_config, *settings, f"training.output_dir={moved}").log)) == 3
    state = json.loads((moved / "trainer_state.json").read_text())
    assert state["best_model_checkpoint"] == str(moved / "checkpoint-1")
    shutil.rmtree(moved / "checkpoint-1")
    with pytest.raises(DataError, match="needs the best checkpoint"):
        run(small_config, *settings, f"training.output_dir={moved}")


def test_a_step_is_saved_once_and_whenever_a_callback_asks(small_config, tmp_path):
    settings = (*SCORED, "training.eval_steps=3", "training.save_strategy=epoch", "training.max_steps=3")
    run(small_config, *settings, callbacks=[watcher := Watcher()])
    assert [event for event in watcher.events if event[0] == "save"] == [("save", "checkpoint-3")]
    worse = ("training.greater_is_better=true", f"training.output_dir={tmp_path / 'asked'}")
    run(small_config, *SCORED, *worse, callbacks=[StopAt(3)])
    assert sorted(path.name for path in (tmp_path / "asked").glob("check*")) == [
        "checkpoint-1",
        "checkpoint-3",
    ]


def test_the_best_step_is_found_from_another_folder_and_only_for_the_same_rows(small_config, tmp_path):
    settings = (*SCORED, "training.greater_is_better=true", "training.save_steps=1")
    run(small_config, *settings, "training.max_steps=2")
    settings += (f"training.output_dir={tmp_path / 'second'}",)
    run(
        small_config,
        *settings,
        "training.max_steps=3",
        f"training.resume_from_checkpoint={tmp_path / 'run/checkpoint-2'}",
    )
    assert_same_weights(run(small_config, *settings, RESUME).folder, tmp_path / "run" / "checkpoint-1")
    with pytest.raises(DataError, match="what picks the best step"):
        run(small_config, *settings, RESUME, "eval_dataset.split='train[:3]'")


def test_a_plateau_follows_the_scores_direction_and_no_other_schedule(small_config):
    plateau = ("training.lr_scheduler_type=reduce_lr_on_plateau", "training.lr_scheduler_kwargs.patience=0")
    settings = (*SCORED, "training.metric_for_best_model=merit", RESUME)
    objects = {"callbacks": [scripted := Scripted()], "metrics": [scripted.score]}
    assert logged(run(small_config, *settings, *plateau, **objects).log, "learning_rate") == [0.01] * 3 + [
        0.001
    ]
    with pytest.raises(DataError, match=r"keep training\.lr_scheduler_type"):
        run(small_config, *settings, **objects)


def test_a_checkpoint_at_an_epochs_end_holds_that_epochs_scores(small_config, tmp_path):
    run(small_config, "eval_dataset=${dataset}", "training.eval_strategy=epoch", "training.save_steps=3")
    log = json.loads((tmp_path / "run" / "checkpoint-3" / "trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in log if "eval_loss" in entry] == [0, 3]


@pytest.mark.parametrize(
    "setting",
    [
        "training.optim=adafactor",
        "training.optim=sgd",
        "training.neftune_noise_alpha=50",
        "training.label_smoothing_factor=0.2",
        "training.lr_scheduler_type=cosine",
    ],
)
def test_a_setting_of_trainer_counts_and_resumes(small_config, tmp_path, setting):
    whole = run(small_config, setting, "training.save_steps=2")
    plain = run(small_config, f"training.output_dir={tmp_path / 'plain'}")
    assert logged(whole.log) != logged(plain.log)
    checkpoint = f"training.resume_from_checkpoint={tmp_path / 'run' / 'checkpoint-2'}"
    resumed = run(small_config, setting, checkpoint, f"training.output_dir={tmp_path / 'resumed'}")
    assert_same_weights(resumed.folder, whole.folder)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["training.load_best_model_at_end=true"], "needs training.eval_steps"),
        ([EARLY], "early stopping needs"),
        ([*SCORED, "training.metric_for_best_model=exact_mach"], "Did you mean 'exact_match'"),
        (
            ["callbacks=[{_component_: transformers.EarlyStoppingCallback, patience: 2}]"],
            "callbacks.0.patience",
        ),
        (["callbacks=[{_component_: mmdata.DPO}]"], "must be a TrainerCallback"),
        (["callbacks=[early]"], "needs a _component_"),
        (["training.optim=lomo"], "during the backward pass"),
        (["objective=dop"], "Did you mean 'dpo'"),
        (["objective={_component_: mmdata.DPO, betta: 1}"], "Did you mean 'beta'"),
        (["objective={_component_: mmdata.DPO, beta: 0}"], "above 0"),
        (["objective={_component_: mmdata.transforms.Normalize}"], "not an objective"),
    ],
)
def test_a_mistake_is_refused_before_the_store(small_config, tmp_path, overrides, reason):
    with pytest.raises(DataError, match=reason):
        run(small_config, *overrides, f"store={tmp_path / 'store'}")
    assert not (tmp_path / "store").exists()


def test_label_smoothing_is_transformers_own(small_config):
    whole = ("training.max_steps=1", "training.per_device_train_batch_size=1", "dataset.split='train[3:4]'")
    still = ("training.learning_rate=0", "training.label_smoothing_factor=0.2")
    result = run(small_config, *whole, *still)
    batch = mmdata.Collator(result.transform)([result.dataset[0]])
    outputs = result.model.language_model(input_ids=batch["input_ids"])
    expected = LabelSmoother(0.2)(outputs, batch["labels"], shift_labels=True)
    assert logged(result.log) == pytest.approx([expected.item()], rel=1e-5)
