"""Finding a run's folder, which needs no torch."""

import os
from pathlib import Path

from mmdata.errors import StoreError
from mmdata.local_paths import refuse_url

FINAL_FOLDER = "final"
RUN_FILE = "run.json"


def find_run(path: str | os.PathLike[str]) -> Path:
    """Return the folder with the run's records: the path itself, or its `final` folder."""
    refuse_url(path, "a run")
    given = Path(path).expanduser().absolute()
    folder = next((each for each in (given, given / FINAL_FOLDER) if (each / RUN_FILE).exists()), None)
    if folder is None:
        reason = f"it has no {FINAL_FOLDER}/{RUN_FILE}" if given.is_dir() else "there is no such folder"
        if inner := sorted(file.parent.name for file in given.glob(f"*/{RUN_FILE}")):
            reason += f". Name one of the runs in it: {', '.join(inner)}"
        raise StoreError(f"is not a finished run: {reason}", file=given)
    return folder
