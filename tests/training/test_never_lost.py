"""A run survives what happens around it, or stops with its weights safe and the cause named."""

import errno
import json
import math
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from transformers import TrainerCallback

import mmdata
from mmdata import DataError, StoreError
from mmdata.training import trainer
from mmdata.training.saving.lock import locked
from tests.training.support import RESUME, AtStep, assert_same_weights, logged, run

SAVING = "training.save_steps=1"
ROOT = Path(__file__).parents[2]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def clean(small_config, tmp_path):
    return run(small_config, f"training.output_dir={tmp_path / 'clean'}").folder


def test_a_touch_of_the_source_changes_nothing(small_config, rows_file, clean):
    touch = AtStep(1, lambda _: os.utime(rows_file, (1, 1)))
    result = run(small_config, SAVING, "eval_dataset=${dataset}", callbacks=[touch])
    assert_same_weights(result.folder, clean)
    assert len(result.predictions) == 5


def test_saving_reads_neither_the_rows_nor_the_earlier_stage(small_config, rows_file, tmp_path):
    first = run(small_config, "lora=null", f"training.output_dir={tmp_path / 'first'}").folder
    delete = AtStep(1, lambda _: (rows_file.unlink(), shutil.rmtree(first)))
    result = run(
        small_config, SAVING, f"store={tmp_path / 'store'}", f"init_from={first}", callbacks=[delete]
    )
    torch.testing.assert_close(mmdata.load_run(result.folder).model.state_dict(), result.model.state_dict())


def test_files_of_a_desktop_block_neither_a_resume_nor_the_commit(small_config, tmp_path, clean):
    def litter(_):
        for folder in [tmp_path / "run", *(tmp_path / "run").glob("[cf]*/")]:
            for name in (".DS_Store", "._adapter_model.safetensors", "Thumbs.db"):
                (folder / name).write_text("x")
            (folder / ".ipynb_checkpoints").mkdir(exist_ok=True)

    run(small_config, SAVING, "training.max_steps=4")
    shutil.rmtree(tmp_path / "run" / "checkpoint-4")
    litter(None)
    assert_same_weights(run(small_config, SAVING, RESUME, callbacks=[AtStep(4, litter)]).folder, clean)


def test_weights_that_cannot_replace_final_are_kept_and_never_deleted(small_config, tmp_path, clean):
    final = run(small_config, "training.max_steps=1").folder
    with pytest.raises(StoreError, match="not replaced") as caught:
        run(small_config, callbacks=[AtStep(2, lambda _: (final / "notes.txt").write_text("mine"))])
    kept = Path(re.search(r"kept in (\S+),", str(caught.value))[1])
    assert (final / "notes.txt").exists()
    assert (final.parent / "metrics.json").exists()
    (final / "notes.txt").unlink()
    run(small_config, "training.max_steps=2")
    assert_same_weights(mmdata.load_run(kept).folder, clean)


def test_a_disk_that_cannot_rename_folders_is_found_before_the_first_step(
    small_config, tmp_path, monkeypatch
):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "rename", refuse)
    with pytest.raises(StoreError, match="cannot rename a folder"):
        run(small_config, callbacks=[AtStep(1, lambda _: pytest.fail("it trained"))])
    assert not (tmp_path / "run").exists()


def test_a_rename_that_fails_only_at_the_end_keeps_the_weights(small_config, tmp_path, monkeypatch, clean):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(StoreError, match=r"kept in .*final-new"):
        run(small_config, callbacks=[AtStep(4, lambda _: monkeypatch.setattr(os, "rename", refuse))])
    assert_same_weights(tmp_path / "run" / "final-new", clean)


class FailsAtEnd(TrainerCallback):
    def on_train_end(self, *_, **__):
        raise ConnectionError("the upload failed")


def test_an_error_in_a_callback_or_an_evaluation_keeps_the_weights(
    small_config, rows_file, tmp_path, clean, caplog
):
    with pytest.raises(ConnectionError):
        run(small_config, callbacks=[FailsAtEnd()])
    assert f"kept in {tmp_path / 'run' / 'stopped-at-4'}" in caplog.text
    scored = ("eval_dataset=${dataset}", "training.eval_steps=4", "training.save_steps=4")
    with pytest.raises(DataError, match="has changed"):
        run(small_config, *scored, callbacks=[AtStep(4, lambda _: rows_file.write_text("{}"))])
    for name in ("stopped-at-4", "stopped-at-4-2"):
        assert_same_weights(mmdata.load_run(tmp_path / "run" / name).folder, clean)


def test_a_tilde_is_the_home_folder(small_config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(small_config.parent)
    run(small_config, "training.output_dir=~/first", "training.save_steps=2")
    run(small_config, "training.output_dir=~/second", "training.resume_from_checkpoint=~/first/checkpoint-2")
    assert_same_weights(tmp_path / "second" / "final", tmp_path / "first" / "final")


def test_pruning_a_linked_checkpoint_leaves_its_target(small_config, tmp_path):
    run(small_config, "training.save_steps=2", f"training.output_dir={tmp_path / 'other'}")
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "checkpoint-2").symlink_to(target := tmp_path / "other" / "checkpoint-2")
    before = names_in(target)
    run(small_config, SAVING, RESUME, "training.save_total_limit=1")
    assert (names_in(target), names_in(tmp_path / "run")[0]) == (before, "checkpoint-4")


def spoil_loss(model):
    model.mesh_encoder.register_forward_hook(lambda _, inputs, output: output * math.nan)


def spoil_gradient(model):
    next(model.mesh_encoder.parameters()).register_hook(lambda gradient: gradient * math.inf)


ONE_BY_ONE = (
    "training.train_sampling_strategy=sequential",
    "training.per_device_train_batch_size=1",
    "training.gradient_accumulation_steps=2",
)


# The second step has row 2, which has a mesh, and row 3, which has none.
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (spoil_loss, r"loss is not finite at step 2, on row 2\."),
        (spoil_gradient, r"gradient .* row 2, row 3\."),
    ],
)
def test_a_step_that_is_not_finite_stops_the_run_and_names_its_rows(small_config, tmp_path, spoil, reason):
    with pytest.raises(DataError, match=f"{reason}.*last good checkpoint is .*checkpoint-1$"):
        run(small_config, *ONE_BY_ONE, SAVING, "training.save_total_limit=1", callbacks=[AtStep(1, spoil)])
    assert names_in(tmp_path / "run") == ["checkpoint-1"]
    assert math.isfinite(run(small_config, *ONE_BY_ONE, SAVING, RESUME).metrics["train_loss"])


def test_weights_that_overflow_in_the_last_step_are_not_saved(small_config, tmp_path):
    overflow = AtStep(4, lambda model: next(model.mesh_encoder.parameters()).data.fill_(math.inf))
    with pytest.raises(DataError, match="weights are not finite after step 4"):
        run(small_config, callbacks=[overflow])
    assert not (tmp_path / "run").exists()


HOLD = """
import pathlib, sys
from mmdata.training.saving.lock import locked
with locked(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


def other_holder(folder):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", HOLD, folder], cwd=ROOT, text=True, **pipes)


def test_a_folder_takes_one_training_at_a_time_and_is_free_after_a_kill(small_config, tmp_path, clean):
    with other_holder(tmp_path / "run") as other:
        assert other.stdout.readline() == "held\n"
        with pytest.raises(DataError, match="another training is running"):
            run(small_config)
        other.kill()

    def try_others(_):
        with pytest.raises(DataError, match="another training"), locked(tmp_path / "run"):
            pass
        assert "another training" in other_holder(tmp_path / "run").communicate()[1]

    assert_same_weights(run(small_config, callbacks=[AtStep(2, try_others)]).folder, clean)
    assert names_in(tmp_path / "run") == ["final", "metrics.json", "trainer_state.json"]


def test_each_damaged_or_missing_file_of_a_checkpoint_is_named(small_config, tmp_path):
    run(small_config, "training.save_steps=4")
    files = [file for file in (tmp_path / "run" / "checkpoint-4").iterdir() if file.name != "run.json"]
    assert {"optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"} < {f.name for f in files}
    for file in files:
        whole = file.read_bytes()
        at = len(whole) // 2
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        for _ in ("flipped", "deleted"):
            with pytest.raises(StoreError, match=re.escape(file.name)):
                run(small_config, RESUME)
            file.unlink(missing_ok=True)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    "key", ["training.output_dir", "cache_dir", "init_from", "training.resume_from_checkpoint"]
)
def test_a_url_is_refused_and_makes_no_folder(small_config, tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=f"{key} must be a local path"):
        run(small_config, f"{key}=s3://bucket/run")
    assert names_in(tmp_path) == ["data", "model"]


@pytest.mark.parametrize("largest_file", [100, 5000], ids=["weights", "optimizer"])
@pytest.mark.usefixtures("capsys")  # It keeps what is printed in memory, and not in a file.
def test_a_checkpoint_that_does_not_fit_leaves_the_one_before(small_config, tmp_path, largest_file):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = AtStep(2, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1])))
    try:
        with pytest.raises(StoreError, match=r"checkpoint-2.*could not be written.*too large"):
            run(
                small_config,
                SAVING,
                "training.save_total_limit=1",
                "training.logging_strategy=no",
                callbacks=[fill],
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [name for name in names_in(tmp_path / "run") if name != "stopped-at-2"] == ["checkpoint-1"]


def test_final_weights_that_do_not_fit_go_to_another_disk(small_config, tmp_path, monkeypatch, clean):
    def save_weights(model, folder, state, save=trainer.save_weights):
        if folder.is_relative_to(tmp_path / "run"):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(model, folder, state)

    monkeypatch.setattr(trainer, "save_weights", save_weights)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(StoreError, match="No space left") as caught:
        run(small_config)
    assert_same_weights(mmdata.load_run(str(caught.value).split("kept in ")[1]).folder, clean)


def test_a_disk_without_room_for_the_weights_is_found_before_the_first_step(small_config, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100))
    with pytest.raises(StoreError, match="too little space"):
        run(small_config)


def test_a_missing_optimizer_package_is_named_before_the_store(small_config, tmp_path):
    with pytest.raises(DataError, match="pip install grokadamw"):
        run(small_config, "training.optim=grokadamw", f"store={tmp_path / 'store'}")
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
def test_twenty_kills_each_resume_to_the_weights_of_a_clean_run(small_config, tmp_path):
    command = [sys.executable, "-m", "tests.training.kills", small_config, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    clean, *killed = (tmp_path / str(number) for number in range(21))
    expected = logged(json.loads((clean / "trainer_state.json").read_text())["log_history"])
    for folder in killed:
        assert_same_weights(folder / "final", clean / "final")
        assert logged(json.loads((folder / "trainer_state.json").read_text())["log_history"]) == expected
