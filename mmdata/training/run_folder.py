"""The folder that a run leaves: weights, config and results."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmdata.memmap.atomic import replace_folder
from mmdata.training.config import Config

_RUN_FILE = "run.json"
_FORMAT = "mmdata-run"
_VERSION = 1


@contextmanager
def writing_run(config: Config) -> Iterator[Path]:
    """Yield a folder that becomes `output_dir/final` when the block ends, replacing an earlier run whole."""
    with replace_folder(config.output_dir / "final", is_ours=_is_run) as folder:
        yield folder
        settings = dataclasses.asdict(config)
        record = {
            "format": _FORMAT,
            "version": _VERSION,
            "files": _files(folder),
            "config": _without_tokens(settings),
        }
        write_json(folder / _RUN_FILE, record)


def _without_tokens(node: Any) -> Any:
    """Run folders get shared, so access tokens stay out of them."""
    if isinstance(node, dict):
        return {
            key: _without_tokens(value) for key, value in node.items() if key not in ("token", "hub_token")
        }
    return [_without_tokens(item) for item in node] if isinstance(node, list) else node


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _is_run(folder: Path) -> bool:
    try:
        record = json.loads((folder / _RUN_FILE).read_bytes())
        return bool(record["format"] == _FORMAT) and set(_files(folder)) <= {_RUN_FILE, *record["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        return False


def write_json(file: Path, values: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")
