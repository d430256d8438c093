import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_examples(page):
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_readme_example_makes_a_batch():
    names = run_examples(PAGES[0])
    batch = names["batch"]
    trained = batch["labels"][batch["labels"] != -100]
    assert names["transform"].tokenizer.decode(trained) == " A red triangle.<end_of_utterance>"
    assert batch["pixel_values"].shape == (1, 17, 3, 512, 512)
    assert (batch["mesh_cells"].tolist(), batch["mesh_token_mask"].sum()) == ([[0, 1, 2]], 16)


@pytest.mark.filterwarnings("ignore:skipped 1 of 2 rows")
@pytest.mark.parametrize("page", list(filter(examples, PAGES[1:])), ids=lambda page: page.name)
def test_examples_pass_their_own_assertions(page):
    assert any("assert " in example for example in examples(page))
    run_examples(page)


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
