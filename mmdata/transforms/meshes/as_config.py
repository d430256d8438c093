"""mmdata's own mesh transforms, written down as plain values. Stores and runs both record them this way."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmdata import transforms
from mmdata.transforms.meshes.compose import Compose


def own_class(name: str) -> Any:
    """The class that `mmdata.transforms` exports under this name, or None."""
    return getattr(transforms, name) if name in dir(transforms) else None


def arguments_of(step: Any) -> dict[str, Any] | None:
    """The plain arguments that make this step again. None for a user's step, or a subclass of one of ours."""
    if type(step) is not own_class(type(step).__name__):
        return None
    # A newer argument is left out at its default, so that the step still matches its record in older stores.
    return {
        field.name: _plain(getattr(step, field.name))
        for field in dataclasses.fields(step)
        if not (field.metadata.get("omit_default") and getattr(step, field.name) == field.default)
    }


def as_config(transform: Any) -> dict[str, Any] | None:
    """The transform as a config's component. None if any step is a user's."""
    if type(transform) is Compose:
        steps = [as_config(step) for step in transform.transforms]
        arguments = None if None in steps else {"transforms": steps}
    else:
        arguments = arguments_of(transform)
    if arguments is None:
        return None
    return {"_component_": f"{transforms.__name__}.{type(transform).__name__}", **arguments}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else float(value)
