"""Sharing a builder's options between its message transform and its dataset."""

from collections.abc import Callable, Collection
from typing import Any

from mmdata.options import pop_options


def pop_message_options(
    options: dict[str, Any], receiver: Callable[..., Any], without: Collection[str] = ()
) -> dict[str, Any]:
    """Take the transform's options. `storage_options` stay too, since media and rows both need them."""
    taken = pop_options(options, receiver, without)
    options["storage_options"] = taken["storage_options"]
    return taken
