"""Trains into the folder 0, and then into 1 to 20, each with a SIGKILL at a random moment and a rerun.

Each run is a fork of this process, since the imports take longer than all the runs.
"""

import gc
import multiprocessing
import random
import shutil
import sys
import time
from pathlib import Path

from tests.training.support import RESUME, run

SETTINGS = ("training.save_steps=1", "training.save_total_limit=1", "lora.lora_dropout=0.3", RESUME)


def start(folder):
    arguments = (Path(sys.argv[1]), *SETTINGS, f"training.output_dir={folder}")
    process = multiprocessing.get_context("fork").Process(target=run, args=arguments)
    process.start()
    return process


def finish(folder):
    (process := start(folder)).join()
    assert process.exitcode == 0, folder


root, rng = Path(sys.argv[2]), random.Random(0)
run(Path(sys.argv[1]), *SETTINGS, f"training.output_dir={root / 'warm-up'}")
gc.freeze()
began = time.perf_counter()
finish(root / "0")
seconds = time.perf_counter() - began
for folder in (root / str(number) for number in range(1, 21)):
    # A run that ends before its kill is started anew.
    while True:
        process = start(folder)
        process.join(rng.uniform(0.2, 1) * seconds)
        process.kill()
        process.join()
        if process.exitcode:
            break
        shutil.rmtree(folder)
    print(folder.name, sorted(path.name for path in folder.glob("*")))
    finish(folder)
