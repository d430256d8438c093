import sys

import pytest

from mmdata.cli.main import main


@pytest.fixture
def command(monkeypatch):
    """Run `mmdata` with these arguments, and give its exit code."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mmdata", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code

    return run
