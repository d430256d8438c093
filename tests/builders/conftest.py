import pytest


@pytest.fixture
def media(rows_file, monkeypatch):
    """Work in a folder with red.png, blue.png, short.ply (2 cells) and long.ply (40 cells)."""
    monkeypatch.chdir(rows_file.parent)
    return rows_file.parent
