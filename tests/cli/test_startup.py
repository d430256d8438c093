"""What a command imports decides how soon it answers, so these tests run in fresh processes."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from mmdata.config.config import read_config

CONFIG = """\
model: a/model
dataset: {_component_: mmdata.instruct_dataset, source: rows.jsonl}
store: store
training: {output_dir: run}
"""
HEAVY = ["datasets", "numba", "peft", "tensordict", "torch", "transformers", "trimesh"]
RUNNER = """
import contextlib, gc, io, json, sys
from mmdata.cli.main import main

for words in json.loads(sys.argv[1]):
    sys.argv[1:], printed = words, io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
    assert gc.isenabled()
    print(json.dumps([status, " ".join(printed.getvalue().split()), sorted(sys.modules)]))
"""
# The arguments after the command, and a part of the message.
MISTAKES = {
    "not_yaml.yaml": "not valid YAML",
    "config.yaml max_new_tokens": "an override looks like",
    "config.yaml model=[": "not valid YAML",
    "config.yaml lorra.r=4": "Did you mean 'lora'?",
    "config.yaml max_new_tokens=many": "takes a whole number",
    "config.yaml store_meshes=cpy": "Did you mean 'copy'?",
    "config.yaml ~model": "lacks the key 'model'",
    "config.yaml ~dataset._component_": "dataset needs a _component_",
    "config.yaml dataset._component_=mmdata.instruct_datset": "Did you mean 'instruct_dataset'?",
    "config.yaml dataset.mesh_transform._componnet_=a.b": "Did you mean '_component_'?",
    "config.yaml dataset.mesh_transform._component_=mmdata.transforms.Normalise": "'Normalize'?",
    "config.yaml model_kwargs.dtype=float8": "is no choice",
}
OTHER_MISTAKES = {
    "train none.yaml": "No such file",
    "train config.yaml ~training": "training.output_dir is missing",
    "train config.yaml ~training training.ouptut_dir=run": "Did you mean 'output_dir'?",
    "train config.yaml training.deepspeed=zero.json": "Use training.fsdp",
    "train config.yaml mesh_encoder.learning_rate=-1": "at least 0",
    "train config.yaml mesh_encoder._component_=mmdata.PatchEncodr": "'PatchEncoder'?",
    "train config.yaml objective._component_=mmdata.DP0": "'DPO'?",
    "train config.yaml callbacks=[early]": "callbacks.0 needs a _component_",
    "prepare none.yaml": "No such file",
    "prepare config.yaml ~store": "names no store",
    "inspect none.yaml": "no such data file",
    "inspect rows.jsonl dataset.split": "an override looks like",
    "eval nowhere": "no such folder",
    "eval run eval_datset.source=rows.jsonl": "Did you mean 'eval_dataset.source'?",
    "eval run eval_dataset.source": "an override looks like",
    "eval run max_new_tokens=many": "takes a whole number",
}


@pytest.fixture
def run(tmp_path):
    """Run commands in one new process. Give each one's status, output, and the heavy imports up to then."""
    (tmp_path / "config.yaml").write_text(CONFIG)
    (tmp_path / "not_yaml.yaml").write_text("model: [")
    (tmp_path / "rows.jsonl").write_text('{"input": "Why?", "output": "So."}\n')
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "run.json").touch()

    def run(*commands):
        words = json.dumps([each.split() for each in commands])
        lines = subprocess.check_output([sys.executable, "-c", RUNNER, words], cwd=tmp_path).splitlines()
        results = map(json.loads, lines)
        return [(status, text, [each for each in HEAVY if each in names]) for status, text, names in results]

    return run


def test_mistakes_are_reported_before_any_heavy_import(run):
    commands = ("train", "prepare", "inspect")
    expected = {f"{name} {words}": part for name in commands for words, part in MISTAKES.items()}
    expected |= OTHER_MISTAKES
    for (command, part), (status, text, imported) in zip(expected.items(), run(*expected), strict=True):
        assert (status, imported) == (1, []), command
        assert part in text, command


def test_recipes_are_listed_and_copied_without_a_heavy_import(run):
    assert [(status, imported) for status, _, imported in run("recipes", "recipes all")] == [(0, [])] * 2


@pytest.mark.slow
def test_rows_and_dataset_arguments_are_checked_without_the_libraries_of_models(run, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    (tmp_path / "text.csv").write_text("input,output\nWhy?,So.\n")
    (tmp_path / "media.csv").write_text("input,output,image,mesh\nWhy?,So.,a.png,a.obj\n")
    results = run(
        "train config.yaml dataset.train_on_input=maybe",
        "inspect rows.jsonl",
        "inspect text.csv",
        "inspect media.csv",
    )
    assert "takes true or false" in results[0][1]
    assert [status for status, _, _ in results] == [1, 0, 0, 0]
    assert results[-2][2] == ["tensordict", "torch"]
    assert set(results[-1][2]) <= {"numba", "tensordict", "torch"}


USER_CODE = """
import gc

class Audit:
    log = open("log.txt", "w")

Audit.log.write(f"collecting: {gc.isenabled()}")

def build(transform, source): ...
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["prepare", "train"])
def test_user_code_is_imported_with_the_collector_on_and_its_files_are_flushed(run, tmp_path, command):
    (tmp_path / "mine.py").write_text(USER_CODE)
    [(_, text, _)] = run(f"{command} config.yaml dataset._component_=mine.build dataset.extra=1")
    assert "unknown config key 'dataset.extra'" in text
    assert (tmp_path / "log.txt").read_text() == "collecting: True"


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("mesh_encoder=null", False),
        ("callbacks=[{_component_: transformers.EarlyStoppingCallback}]", False),
        ("callbacks=[{_component_: mine.Callback}]", True),
        ("mesh_encoder._component_=mine.Encoder", True),
        ("dataset.mesh_transform._component_=mmdata_extras.Step", True),
    ],
)
def test_user_code_is_found_in_any_section(tmp_path, override, expected):
    (tmp_path / "config.yaml").write_text(CONFIG)
    assert read_config(tmp_path / "config.yaml", [override]).has_user_code is expected
