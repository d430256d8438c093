import inspect
import io
import logging
import re
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import fields
from itertools import pairwise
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
from mmdata.config.encoder_section import MeshEncoderConfig
from tests.doc_blocks import PAGES, ROOT, is_training, read_blocks, trains
from tests.doc_checks import VacuousExample, check_output, check_page, run_python
from tests.tiny_models import SMOLLM, SMOLVLM

BLOCKS = {page: read_blocks(page.read_text()) for page in PAGES}
README = PAGES[0]


def each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: str(page.relative_to(ROOT)))


def has_examples(page):
    return any(block.kind == "python" or block.runs_commands for block in BLOCKS[page])


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def run_command(command):
    """Run a command in this process, and return what it prints."""
    words = command.words
    if is_training(command):
        asked = re.search(r"training\.max_steps=(\d+)", " ".join(words))
        words = [*words, f"training.max_steps={min(int(asked[1]), 4) if asked else 2}"]
    logger, printed = logging.getLogger("mmdata"), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["mmdata", *words]),
        mock.patch.multiple(logger, handlers=[], level=logger.level),
        warnings.catch_warnings(),
        redirect_stdout(printed),
        redirect_stderr(printed),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    assert (ending.value.code or 0) == command.status, f"mmdata {' '.join(words)}\n{printed.getvalue()}"
    return printed.getvalue()


def run_blocks(blocks, filename):
    names = {"__name__": "example"}
    for block, following in pairwise([*blocks, None]):
        if block.kind == "file":
            Path(block.saved_as).parent.mkdir(parents=True, exist_ok=True)
            Path(block.saved_as).write_text(block.text)
        elif block.kind == "python":
            run_python(block, filename, names)
        elif block.runs_commands:
            printed = "".join(map(run_command, block.commands))
            if following and following.kind == "output":
                check_output(following.text, printed)
    return names


@pytest.mark.hub
def test_readme_example_makes_a_batch():
    names = run_blocks(BLOCKS[README], README)
    batch = names["batch"]
    trained = batch["labels"][batch["labels"] != -100]
    assert names["transform"].tokenizer.decode(trained) == " A red triangle.<end_of_utterance>"
    assert batch["pixel_values"].shape == (1, 17, 3, 512, 512)
    assert (batch["mesh_cells"].tolist(), batch["mesh_token_mask"].sum()) == ([[0, 1, 2]], 16)


@pytest.mark.filterwarnings("ignore:skipped 1 of")
@each_page(filter(has_examples, PAGES[1:]))
@pytest.mark.hub
def test_examples_pass_their_own_assertions(page, request):
    if trains(BLOCKS[page]):
        # transformers takes a name for a folder if there is one.
        for name, fixture in {SMOLVLM: "tiny_vlm", SMOLLM: "tiny_lm"}.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).symlink_to(request.getfixturevalue(fixture))
    run_blocks(BLOCKS[page], page)


@each_page(PAGES)
def test_examples_check_exact_values(page):
    check_page(BLOCKS[page])


def test_the_plates_benchmark_trains_the_tutorials_config():
    (config,) = (each for each in BLOCKS[ROOT / "docs/tutorials/simulation.md"] if each.kind == "file")
    assert yaml.safe_load(config.text) == yaml.safe_load((ROOT / "benchmarks/plates.yaml").read_text())


def python(*texts):
    return "\n\n".join(f"```python\n{text}\n```" for text in texts)


def check_and_run(markdown):
    blocks = read_blocks(markdown)
    check_page(blocks)
    run_blocks(blocks, "page")


ROOT_OF_NINE = "import math\nx = math.sqrt(9)\n"
FAILING_COMMAND = "```sh\nmmdata verify absent  # exits 1\n```\n\n"


@pytest.mark.parametrize(
    "code",
    [
        "",
        "# assert x == 3",
        "print('assert x == 3')",
        "assert True",
        "assert 1 + 1 == 2",
        "assert len([n for n in range(3)]) == 3",
        "three = 3\nassert three == 3",
        "assert x",
        "assert not x - 3",
        "assert bool(x) == True",
        "assert (x == 4, 'a tuple is true')",
        "assert x == x",
        "assert x > 0",
        "assert x != 4",
        "assert x is not None",
        "assert x == 4 or True",
        "assert x == 3 and x",
        "assert x == 3\nassert x",
        "if x > 3:\n    assert x == 3",
        "for _ in []:\n    assert x == 3",
        "def never_called():\n    assert x == 3",
        "try:\n    assert x == 4\nexcept AssertionError:\n    pass",
    ],
)
def test_vacuous_python_is_refused(code):
    with pytest.raises(VacuousExample):
        check_and_run(python(ROOT_OF_NINE + code))


@pytest.mark.parametrize(
    "markdown",
    [
        python("import mmdata", ROOT_OF_NINE + "assert x == 3"),
        python(ROOT_OF_NINE + "assert x == 3", "x += 1"),
        python("three = 3", "assert three == 3"),
        python(ROOT_OF_NINE, "# Needs a GPU.\nassert x == 3"),
        FAILING_COMMAND,
        FAILING_COMMAND + "```text\n...\n```",
        FAILING_COMMAND + FAILING_COMMAND + "```text\nError: ...\n```",
        FAILING_COMMAND + "Save this as `a.txt`:\n\n```text\nError: ...\n```",
    ],
)
def test_unchecked_blocks_are_refused(markdown):
    with pytest.raises(VacuousExample):
        check_and_run(markdown)


@pytest.mark.parametrize(
    ("markdown", "right", "wrong"),
    [
        (python(ROOT_OF_NINE, "assert x == VALUE != 0"), "3", "4"),
        (python(ROOT_OF_NINE + "found = []\nfound.append(x)\nassert found == [VALUE]"), "3", "4"),
        (python(ROOT_OF_NINE + "for n in (1, 2):\n    assert x * n == VALUE * n"), "3", "4"),
        (FAILING_COMMAND + "```text\nError: ...VALUE...\n```", "absent", "present"),
    ],
)
def test_real_checks_pass_only_with_the_right_value(markdown, right, wrong):
    check_and_run(markdown.replace("VALUE", right))
    with pytest.raises(AssertionError):
        check_and_run(markdown.replace("VALUE", wrong))


@pytest.mark.parametrize("expected", ["3 rows\n12 rows", "2 rows", "12 rows\n12 rows", "12...3 rows"])
def test_output_must_match_whole_lines_in_order(expected):
    printed = "12 rows\nprogress\n  3   rows\n"
    check_output("12 ...\n\n3 rows", printed)
    with pytest.raises(AssertionError):
        check_output(expected, printed)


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
            if isinstance(section := excerpt.get("mesh_encoder"), dict):
                excerpt["mesh_encoder"] = MeshEncoderConfig.from_section(section).component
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


def test_training_and_lora_keys_in_the_prose_exist():
    from peft import LoraConfig
    from transformers import TrainingArguments

    text = "".join(page.read_text() for page in PAGES)
    for section, arguments in {"training": TrainingArguments, "lora": LoraConfig}.items():
        named = set(re.findall(rf"`'?~?{section}\.(\w+)", text))
        assert named
        assert named - {field.name for field in fields(arguments)} == set()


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
