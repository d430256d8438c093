"""Seeding the global random generators for one call, since torchvision's transforms take no generator."""

import hashlib
import operator
import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# All threads share the generators.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def seeded_generators(key: tuple[int, ...]) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's CPU generator from `key`, and put their states back afterwards."""
    text = repr([operator.index(number) for number in key])
    digest = hashlib.blake2b(text.encode(), digest_size=24).digest()
    # All three are Mersenne Twisters, which could give the same numbers for one seed.
    for_python, for_numpy, for_torch = np.frombuffer(digest, "<u8").tolist()
    with _lock:
        states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
        try:
            random.seed(for_python)
            np.random.seed(divmod(for_numpy, 2**32))
            # Not torch.manual_seed, which would also seed the devices.
            torch.default_generator.manual_seed(for_torch)
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])
