"""Check that a Python value survives a round trip through JSON."""

import json

from mmdata.errors import DataError

_SCALARS = frozenset({str, int, float, bool, type(None)})


def check_json_value(value: object) -> None:
    """Raise DataError unless JSON gives `value` back with the same types."""
    try:
        _check_types(value)
        json.dumps(value)
    except RecursionError:
        raise DataError("it contains itself, or is nested too deeply for JSON") from None
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"JSON cannot hold it ({error})") from None


def _check_types(value: object) -> None:
    # Exact types: a subclass, such as an enum or a NumPy float, would come back as its base.
    if type(value) is list:
        for item in value:
            _check_types(item)
    elif type(value) is dict:
        for key, item in value.items():
            if type(key) is not str:
                raise DataError(f"the dict key {key!r} is not a str, and JSON would not give it back")
            _check_types(item)
    elif type(value) not in _SCALARS:
        raise DataError(
            f"a value of type {type(value).__name__} would not come back from JSON. "
            "Use a tensor, or None, bool, int, float, str, and lists and dicts of them"
        )
