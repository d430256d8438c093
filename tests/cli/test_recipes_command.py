import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECIPES = sorted(f"recipes/{file.name}" for file in (ROOT / "recipes").glob("*.yaml"))
BUILDER = ["builders/inspections.py", "transforms/inspection_messages.py"]
EVERY_FILE = [*RECIPES, *BUILDER, "transforms/jitter.py"]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def originals(names):
    return {name: (ROOT / name).read_bytes() for name in names}


def python(*arguments, cwd, path=""):
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, env=environment, text=True)


def test_list_has_a_short_line_about_each_recipe(command, capsys):
    assert command("recipes") == 0
    lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()
    assert [f"recipes/{line.split()[0]}.yaml" for line in lines] == RECIPES
    assert "scienceqa_lora          LoRA on ScienceQA's multiple-choice questions about images." in lines
    assert [line for line in lines if len(line) > 100 or not line.endswith(".")] == []


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("shapes_1_align", ["recipes/shapes_1_align.yaml"]),
        ("recipes/shapes_1_align.yaml", ["recipes/shapes_1_align.yaml"]),
        ("rendered_views_lora", ["recipes/rendered_views_lora.yaml", *BUILDER]),
        ("all", EVERY_FILE),
    ],
)
def test_recipe_is_copied_with_the_code_that_it_names(command, tmp_path, name, files):
    assert command("recipes", name, tmp_path / "new") == 0
    assert contents(tmp_path / "new") == originals(files)


def test_users_files_are_kept_and_named(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder in ("recipes", "builders"):
        Path(folder).mkdir()
    Path("recipes/rendered_views_lora.yaml").write_text("mine")
    Path(BUILDER[0]).symlink_to("unmounted.py")
    assert command("recipes", "rendered_views_lora") == 0
    assert contents(tmp_path) == {"recipes/rendered_views_lora.yaml": b"mine"} | originals(BUILDER[1:])
    assert [line.startswith("Kept") for line in capsys.readouterr().out.splitlines()] == [True, True, False]


def test_unknown_recipe_gets_a_suggestion_and_nothing_is_written(command, tmp_path, capsys):
    assert command("recipes", "scienceqa", tmp_path) == 1
    assert "Did you mean 'scienceqa_lora'?" in capsys.readouterr().err
    assert contents(tmp_path) == {}


def test_wheel_built_from_the_sdist_copies_every_recipe(tmp_path):
    source, installed, project = tmp_path / "source", tmp_path / "installed", tmp_path / "project"
    for folder in ("mmdata", "recipes", "builders", "transforms"):
        shutil.copytree(ROOT / folder, source / folder, True, shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    python("-c", "from setuptools.build_meta import build_sdist; build_sdist('..')", cwd=source)
    shutil.rmtree(source)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(source, filter="data")
    python("-c", "from setuptools.build_meta import *; build_wheel('../..')", cwd=next(source.iterdir()))
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    assert sorted(each.name.partition("-")[0] for each in installed.iterdir()) == ["mmdata", "mmdata"]

    where = python("-c", "import mmdata; print(mmdata.__file__)", cwd=tmp_path, path=installed)
    assert Path(where.strip()).is_relative_to(installed)
    python("-m", "mmdata", "recipes", "all", project, cwd=tmp_path, path=installed)
    assert contents(project) == originals(EVERY_FILE)


@pytest.mark.slow
def test_copied_recipes_load_outside_the_checkout(command, tmp_path):
    assert command("recipes", "all", tmp_path) == 0
    code = (
        "import sys, pathlib; from mmdata.config.config import load_config;"
        "[load_config(file, to_train=False) for file in pathlib.Path('recipes').iterdir()];"
        "print(sys.modules['transforms.inspection_messages'].__file__)"
    )
    # With the checkout on the path, its own builders/ could stand in for the copy.
    (package := tmp_path / "site").mkdir()
    (package / "mmdata").symlink_to(ROOT / "mmdata")
    assert python("-c", code, cwd=tmp_path, path=package) == f"{tmp_path / BUILDER[1]}\n"
