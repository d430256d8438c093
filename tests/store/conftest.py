import os

import pytest


@pytest.fixture(autouse=True)
def _without_flushes(monkeypatch):
    """They take most of these tests' time, and matter only if the machine itself goes down."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
