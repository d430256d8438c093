"""Overrides that give a key of the dataset a column where it had a template, or the other way round."""

import re
from collections.abc import Sequence
from typing import Any

from mmdata.config.text import overridden

_OTHER_WAY = {"column_map": "templates", "templates": "column_map"}
_INTERPOLATION = re.compile(r"\$\{[^{}]*\}")
_ENTRY = re.compile(r"\s*dataset\.(column_map|templates)\b")


def typed_entries(overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return what the overrides put under "column_map" and under "templates"."""
    # An interpolation may name a key that is not here, and only its being typed matters.
    typed = [_INTERPOLATION.sub("_", each) for each in overrides if _ENTRY.match(each)]
    section = overridden({"dataset": {}}, typed)["dataset"]
    return {way: entries for way, entries in section.items() if isinstance(entries, dict)}


def without_replaced(section: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Drop each template whose key the overrides map to a column, and each column that gets a template."""
    section = dict(section)
    for way, entries in typed_entries(overrides).items():
        if isinstance(own := section.get(other := _OTHER_WAY[way]), dict):
            section[other] = {key: value for key, value in own.items() if key not in entries}
            if not section[other]:
                del section[other]
    return section
