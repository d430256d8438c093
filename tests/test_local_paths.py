from pathlib import Path

import pytest
from typer.testing import CliRunner

import mmdata
from mmdata.cli.main import app
from tests.runs.support import FROZEN_RUN
from tests.samples import strip

URL = "s3://key:secret@bucket/run?signature=secret"


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("s3*"))


@pytest.mark.parametrize("url", [URL, Path(URL), f"simplecache::{URL}"])
@pytest.mark.parametrize(
    "call",
    [
        mmdata.load_run,
        mmdata.load_memmap,
        mmdata.Mesh.load,
        strip(1).save,
        lambda path: mmdata.load_run(FROZEN_RUN, base_model=path),
    ],
)
def test_a_url_is_refused_without_its_secrets(call, url):
    with pytest.raises(mmdata.DataError, match=r"local path.*s3://") as caught:
        call(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "words",
    [
        f"convert {URL} out",
        f"convert a.ply {URL}",
        f"inspect {URL}",
        f"inspect a.jsonl --html {URL}.html",
        f"demo {URL} --data-only",
        f"eval run --output {URL}",
        f"eval {URL}",
        f"export run {URL}",
        f"predict run a.jsonl --output {URL}",
        f"predict run {URL} --output a.jsonl",
    ],
)
def test_commands_refuse_a_url(words):
    with pytest.raises(mmdata.DataError, match="local path"):
        CliRunner().invoke(app, words.split(), catch_exceptions=False)


@pytest.mark.parametrize("name", ["c:/mesh", "12:30/mesh", "at:noon", "old/s3:/mesh"])
def test_other_names_with_a_colon_are_paths(name):
    strip(1).save(name)
    assert mmdata.Mesh.load(name) == strip(1)
