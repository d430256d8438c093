import inspect
import logging
import re
import sys
import warnings
from dataclasses import fields
from pathlib import Path
from unittest import mock

import pytest
import typer
import yaml

import mmdata
from docs._extensions.generated_pages import public_members
from mmdata.cli import main as cli
from mmdata.config.components import check_components
from mmdata.config.config import Config
from tests.doc_blocks import PAGES, ROOT, is_training, read_blocks, trains
from tests.tiny_models import SMOLLM, SMOLVLM

BLOCKS = {page: read_blocks(page.read_text()) for page in PAGES}
README = PAGES[0]


def each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: str(page.relative_to(ROOT)))


def has_examples(page):
    return any(
        block.kind == "python" or (block.kind == "commands" and block.commands) for block in BLOCKS[page]
    )


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def run_command(command):
    words = command.words
    if is_training(command) and not any(word.startswith("training.max_steps=") for word in words):
        words = [*words, "training.max_steps=2"]
    if any(word.startswith("recipes/") for word in words) and not Path("recipes").exists():
        Path("recipes").symlink_to(ROOT / "recipes")
    logger = logging.getLogger("mmdata")
    with (
        mock.patch.object(sys, "argv", ["mmdata", *words]),
        mock.patch.multiple(logger, handlers=[], level=logger.level),
        warnings.catch_warnings(),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    assert (ending.value.code or 0) == command.status, f"mmdata {' '.join(words)}"


def run_blocks(blocks, filename):
    names = {"__name__": "example"}
    for block in blocks:
        if block.kind == "file":
            Path(block.saved_as).parent.mkdir(parents=True, exist_ok=True)
            Path(block.saved_as).write_text(block.text)
        elif block.kind == "python":
            exec(compile("\n" * block.line + block.text, filename, "exec"), names)
        elif block.kind == "commands":
            for command in block.commands:
                run_command(command)
    return names


def test_readme_example_makes_a_batch():
    names = run_blocks(BLOCKS[README], README)
    batch = names["batch"]
    trained = batch["labels"][batch["labels"] != -100]
    assert names["transform"].tokenizer.decode(trained) == " A red triangle.<end_of_utterance>"
    assert batch["pixel_values"].shape == (1, 17, 3, 512, 512)
    assert (batch["mesh_cells"].tolist(), batch["mesh_token_mask"].sum()) == ([[0, 1, 2]], 16)


@pytest.mark.filterwarnings("ignore:skipped 1 of")
@each_page(filter(has_examples, PAGES[1:]))
def test_examples_pass_their_own_assertions(page, request):
    python = [block.text for block in BLOCKS[page] if block.kind == "python"]
    assert not python or any("assert " in text for text in python)
    if trains(BLOCKS[page]):
        # transformers takes a name for a folder if there is one.
        for name, fixture in {SMOLVLM: "tiny_vlm", SMOLLM: "tiny_lm"}.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).symlink_to(request.getfixturevalue(fixture))
    run_blocks(BLOCKS[page], page)


@each_page(page for page in PAGES if page.name != "performance.md")
def test_page_opens_with_an_example_that_runs(page):
    first = BLOCKS[page][0]
    assert first.line <= 15
    assert first.kind in ("python", "commands", "file")


@each_page(PAGES)
def test_every_block_runs_or_says_why_not(page):
    assert [f"line {block.line}" for block in BLOCKS[page] if block.kind is None] == []


@each_page(page for page in PAGES if any(block.kind in ("marked", "excerpt") for block in BLOCKS[page]))
def test_blocks_that_do_not_run_use_real_commands_and_keys(page):
    group = typer.main.get_command(cli.app)
    for block in BLOCKS[page]:
        if block.kind == "file" and block.language == "python":
            run_blocks([block], page)
        elif block.kind in ("marked", "excerpt") and block.language == "yaml":
            excerpt = yaml.safe_load(block.text)
            assert set(excerpt) <= {field.name for field in fields(Config)}
            check_components(excerpt, f"line {block.line}")
        elif block.kind == "marked" and block.language == "python":
            compile(block.text, page, "exec")
        elif block.kind == "marked":
            for name, *arguments in (command.words for command in block.commands):
                group.commands[name].make_context(name, arguments)
            assert all((ROOT / path).exists() for path in re.findall(r"benchmarks/\S+\.py", block.text))


@pytest.mark.parametrize(
    ("markdown", "kind"),
    [
        ("```sh\nmmdata verify \\\n  store  # it's whole\nmake test\n```", "commands"),
        ("```sh\nmmdata verify store\nrm -r store\n```", None),
        ("```sh\n# Needs a GPU.\ntorchrun -m mmdata train a.yaml\n```", "marked"),
        ("```sh\n# Needs patience.\nsleep 9\n```", None),
        ("Save these rows as\n`a.csv`:\n\n```text\na,b\n```", "file"),
        ("```json\n{}\n```", None),
        ("```\nmmdata verify store\n```", None),
        ("    mmdata verify store", None),
        ("- In a list:\n\n  ```python\n  assert True\n  ```", "python"),
    ],
)
def test_kinds_of_block(markdown, kind):
    assert [block.kind for block in read_blocks(markdown)] == [kind]


def test_a_command_must_exit_as_its_page_says():
    run_blocks(read_blocks("```sh\nmmdata verify absent  # exits 1\n```"), "page")
    with pytest.raises(AssertionError, match="mmdata verify absent"):
        run_blocks(read_blocks("```sh\nmmdata verify absent\n```"), "page")


def test_files_shown_from_the_repository_are_shown_as_they_are():
    shown = {
        block.saved_as: block.text
        for blocks in BLOCKS.values()
        for block in blocks
        if block.saved_as and (ROOT / block.saved_as).is_file()
    }
    assert "builders/inspections.py" in shown
    assert shown == {name: (ROOT / name).read_text() for name in shown}


def test_every_method_on_the_api_page_has_a_docstring():
    values = [getattr(package, name) for package in (mmdata, mmdata.transforms) for name in package.__all__]
    members = {
        f"{cls.__name__}.{name}": inspect.getdoc(getattr(cls, name))
        for cls in filter(inspect.isclass, values)
        for name in public_members(cls)
    }
    assert {"Mesh.save", "Mesh.n_points", "HuggingFaceTransform.__call__"} <= members.keys()
    assert [name for name, text in members.items() if not text] == []


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
