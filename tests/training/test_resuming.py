import json
import shutil
from types import SimpleNamespace

import pytest
import torch

from mmdata import DataError, Mesh, StoreError
from mmdata.training.data.batches import RankBatches
from mmdata.training.saving import resume_state
from tests.training.support import LOGGED, RESUME, logged, run, weights_of

# Three steps an epoch, of which the last is short, with dropout and fresh draws of the meshes.
RANDOM = (
    *LOGGED,
    "lora.lora_dropout=0.3",
    "dataset.mesh_transform={_component_: mmdata.transforms.SampleCells, n: 2}",
    "training.per_device_train_batch_size=1",
    "training.gradient_accumulation_steps=2",
    "training.max_steps=5",
    "training.save_steps=1",
)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ([], range(1, 6)),
        (["training.dataloader_num_workers=1", "dataset.packed=true", "transform.max_seq_len=80"], [1]),
        (["lora=null", "store=null", "training.train_sampling_strategy=group_by_length"], [4]),
    ],
)
def test_resumed_run_repeats_the_losses_and_weights(config_file, tmp_path, settings, steps):
    whole = run(config_file, *RANDOM, *settings)
    assert len(set(logged(whole.log))) == 5
    for step in steps:
        checkpoint = f"training.resume_from_checkpoint={whole.folder.parent / f'checkpoint-{step}'}"
        resumed = run(
            config_file, *RANDOM, *settings, checkpoint, f"training.output_dir={tmp_path / str(step)}"
        )
        assert (logged(resumed.log), resumed.metrics) == (logged(whole.log), whole.metrics)
        assert len(list(resumed.folder.parent.glob("checkpoint-*"))) == 5 - step
        torch.testing.assert_close(weights_of(resumed.folder), weights_of(whole.folder), rtol=0, atol=0)


def test_stop_during_a_save_leaves_the_last_whole_checkpoint(config_file, tmp_path, monkeypatch):
    settings = [
        *RANDOM,
        RESUME,
        "training.logging_steps=10",
        "training.save_steps=2",
        "eval_dataset=${dataset}",
    ]
    whole = run(config_file, *settings, f"training.output_dir={tmp_path / 'whole'}")
    save = resume_state.save_generators

    def interrupted(trainer, folder):
        if trainer.state.global_step == 4:
            raise KeyboardInterrupt
        save(trainer, folder)

    with monkeypatch.context() as patch:
        patch.setattr(resume_state, "save_generators", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(config_file, *settings)
    output = config_file.parent / "run"
    assert [path.name for path in output.iterdir()] == ["checkpoint-2"]
    place = json.loads((output / "checkpoint-2" / "resume.json").read_text())
    assert (place["epoch"], place["position"]) == (0, 4)
    assert run(config_file, *settings, "training.save_total_limit=1").metrics == whole.metrics
    assert [path.name for path in output.glob("checkpoint-*")] == ["checkpoint-5"]


def test_checkpoint_of_another_run_is_refused(config_file):
    saving = "training.save_steps=2"
    checkpoint = run(config_file, saving).folder.parent / "checkpoint-2"
    with pytest.raises(DataError, match="holds checkpoint-2 of an earlier run"):
        run(config_file)
    for change, reason in [
        ("training.per_device_train_batch_size=2", "global batch size was 4 and is now 2"),
        ("training.learning_rate=0.5", "learning_rate was 5e-05 and is now 0.5"),
        ("dataset.split='train[:4]'", "number of samples was 5 and is now 4"),
        ("dataset.mesh_transform=null", r"mesh_transform was .*Normalize.* and is now \[\]"),
        ("training.max_steps=1", "of step 2, and this run ends at step 1"),
        ("dataset.new_system_prompt=Hello", "digest of five samples' tokens"),
    ]:
        with pytest.raises(DataError, match=reason):
            run(config_file, saving, RESUME, change)
    (checkpoint / "optimizer.pt").unlink()
    with pytest.raises(StoreError, match=r"optimizer\.pt"):
        run(config_file, saving, RESUME)
    shutil.rmtree(checkpoint)
    run(config_file, saving, "training.save_only_model=true")
    with pytest.raises(DataError, match="no optimizer state"):
        run(config_file, saving, RESUME)


def test_longer_run_goes_on_at_its_own_rate_and_only_from_the_newest_checkpoint(config_file):
    settings = [*LOGGED, "training.save_steps=2"]
    older = run(config_file, *settings, RESUME).folder.parent / "checkpoint-2"
    longer = run(config_file, *settings, RESUME, "training.max_steps=4")
    assert logged(longer.log, "learning_rate") == pytest.approx([0.01, 0.005, 0.005, 0.0025])
    with pytest.raises(DataError, match="holds checkpoint-4"):
        run(config_file, *settings, "training.max_steps=4", f"training.resume_from_checkpoint={older}")


def shaken(mesh):
    return Mesh(mesh.points + torch.randn_like(mesh.points), mesh.cells, mesh.point_data)


def make_shaken():
    return shaken


def test_transform_that_uses_the_global_generator_resumes_too(config_file, tmp_path):
    settings = [
        *RANDOM,
        "~dataset.mesh_transform",
        "store=null",
        "dataset.split='train[:1]+train[2:3]+train[4:]'",
    ]
    settings += [f"dataset.mesh_transform={{_component_: {__name__}.make_shaken}}", "training.max_steps=2"]
    whole = run(config_file, *settings)
    checkpoint = f"training.resume_from_checkpoint={whole.folder.parent / 'checkpoint-1'}"
    resumed = run(config_file, *settings, checkpoint, f"training.output_dir={tmp_path / 'resumed'}")
    assert logged(resumed.log) == logged(whole.log)


def steps_of(n_samples, size, accumulation, n_ranks):
    """The samples of each step of an epoch, over all ranks."""
    of_ranks = []
    for rank in range(n_ranks):
        arguments = SimpleNamespace(
            per_device_train_batch_size=size,
            gradient_accumulation_steps=accumulation,
            process_index=rank,
            world_size=n_ranks,
            seed=3,
            data_seed=None,
            train_sampling_strategy="random",
            dataloader_drop_last=False,
        )
        batches = RankBatches(range(n_samples), arguments)
        of_ranks.append(list(batches))
        assert len(of_ranks[-1]) == len(batches)
    return [
        sorted(
            index
            for batches in of_ranks
            for batch in batches[start : start + accumulation]
            for index in batch
        )
        for start in range(0, len(of_ranks[0]), accumulation)
    ]


@pytest.mark.parametrize("n_samples", [1, 5, 12, 13, 35])
@pytest.mark.parametrize("split", [(6, 1, 2), (2, 2, 3), (1, 12, 1), (1, 1, 12)])
def test_any_split_of_a_global_batch_has_the_same_steps_and_each_sample_once(n_samples, split):
    steps = steps_of(n_samples, *split)
    assert steps == steps_of(n_samples, 12, 1, 1)
    assert sorted(index for step in steps for index in step) == list(range(n_samples))
