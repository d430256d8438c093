import json
import sys
from dataclasses import dataclass

import pytest
import yaml

from mmdata.cli.main import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def remarks(self, kind):
        """For each code, the row, column and file name of each remark."""
        return {
            group["code"]: [
                (each["row"], each["column"], each["file"] and each["file"].rpartition("/")[2])
                for each in group["rows"]
            ]
            for group in self.json[kind]
        }


@pytest.fixture
def inspect(monkeypatch, capsys, tmp_path):
    """Run `mmdata inspect` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mmdata", "inspect", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return Outcome(caught.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def write_config(tmp_path):
    """A config over these rows, with a tokenizer that needs no loading."""

    def write(source, dataset=(), **sections):
        values = {
            "model": "unused",
            "transform": {"_component_": "tests.report.support.Bytes"},
            "dataset": {"_component_": "mmdata.instruct_dataset", "source": str(source), **dict(dataset)},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(values | sections))
        return tmp_path / "config.yaml"

    return write
