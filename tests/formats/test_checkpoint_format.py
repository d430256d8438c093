"""A checkpoint of the first release, whose resume.json has sentences as keys. It is never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from mmdata import DataError, StoreError
from tests.runs.support import FROZEN_RUN, save_smallest_model
from tests.samples import strip, write_jsonl, write_ply
from tests.training.support import logged, run

CHECKPOINT = Path(__file__).parent / "checkpoint-1"
CONFIG = {
    "model": "model",
    "init_from": "earlier",
    "transform": {"mesh_tokens": 1},
    "dataset": {
        "_component_": "mmdata.vqa_dataset",
        "source": "rows.jsonl",
        "mesh_transform": {"_component_": "mmdata.transforms.SamplePoints", "n": 8},
    },
    "store": "store",
    "mesh_encoder": {"width": 8, "fields": ["heat"]},
    "lora": {"r": 2, "target_modules": ["v_proj"]},
    "training": {
        "output_dir": "run",
        "max_steps": 3,
        "save_steps": 1,
        "logging_steps": 1,
        "learning_rate": 0.01,
        "per_device_train_batch_size": 2,
    },
}
# Of the run that wrote the checkpoint after its first step, and went on.
LOSSES = [0.6704627, 4.3894415, 2.1576872]


def write_inputs():
    save_smallest_model(Path("model"))
    shutil.copytree(FROZEN_RUN, "earlier")
    for name, n_cells in (("short", 2), ("long", 40)):
        write_ply(Path(f"{name}.ply"), strip(n_cells))
    rows = [{"input": "Size?", "output": name, "mesh": f"{name}.ply"} for name in ["short", "long"] * 4]
    write_jsonl(Path("rows.jsonl"), rows)
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG))


@pytest.fixture
def resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    shutil.copytree(CHECKPOINT, "run/checkpoint-1")
    return lambda *changes: run(Path("config.yaml"), "training.resume_from_checkpoint=true", *changes)


def test_it_resumes_to_the_losses_of_its_own_run_and_writes_stable_keys(resume):
    assert logged(resume().log) == pytest.approx(LOSSES, rel=1e-4)
    old, new = (json.loads(Path(f"run/checkpoint-{step}/resume.json").read_text())["run"] for step in (1, 2))
    assert list(new.values())[: len(old)] == list(old.values())
    # The keys that came later follow, and hold what a run of that release had.
    assert dict(list(new.items())[len(old) :]) == {
        "model_kwargs.revision": None,
        "model_kwargs.dtype": None,
        "model_kwargs.quantization_config": None,
        "dataset.image_transform": [],
        "transform.template_kwargs": {},
        "transform.keep_tokens": [],
        "objective": {"_component_": "mmdata.SFT"},
        "reference_digest": None,
        "best_step": None,
        "training.optim_args": None,
        "dataset.weights": [],
        "mesh_encoder.globals": [],
        "mesh_encoder.projector_learning_rate": None,
        "encoder_arguments": {"width": 8},
    }
    assert [key for key in new if " " in key] == []


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ("dataset.split='train[:6]'", "number of samples was 8 and is now 6"),
        ("dataset.new_system_prompt=Measure", "five samples' tokens was .* all samples' lengths was"),
        ("training.per_device_train_batch_size=4", "global batch size was 2 and is now 4"),
        ("training.data_seed=1", "seed was 42 and is now 1"),
        ("dataset.mesh_transform.n=9", "mesh_transform was"),
        ("training.learning_rate=0.5", "learning_rate was 0.01 and is now 0.5"),
    ],
)
def test_each_of_its_keys_is_still_checked(resume, change, difference):
    with pytest.raises(DataError, match=difference):
        resume(change)


def test_a_file_that_it_lacks_is_named_though_it_has_no_checksum(resume):
    Path("run/checkpoint-1/rng_state.pth").unlink()
    with pytest.raises(StoreError, match=r"rng_state\.pth"):
        resume()
