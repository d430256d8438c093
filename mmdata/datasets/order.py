"""Orders of samples, as pure functions of a seed."""

from enum import IntEnum

import numpy as np

# Sorting more groups together gives less padding, but also less chance in who shares a batch.
_MAX_GROUPS_SORTED_TOGETHER = 50
_MIN_WINDOWS = 4


class Purpose(IntEnum):
    """Keeps apart the draws that one seed makes."""

    SAMPLES = 0
    GROUPS = 1
    MIX = 2


def permutation(n: int, seed: int, purpose: Purpose, number: int) -> np.ndarray:
    """The `number`th shuffle of `range(n)`."""
    # NumPy keeps a bit generator's raw stream the same between releases, but not Generator.permutation.
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), number)))
    return np.argsort(bits.random_raw(n), kind="stable")


def grouped_order(lengths: np.ndarray, group_size: int, seed: int, epoch: int) -> np.ndarray:
    """A shuffle in which each run of `group_size` samples is of like length."""
    order = permutation(len(lengths), seed, Purpose.SAMPLES, epoch)
    n_groups = len(order) // group_size
    window = group_size * min(max(n_groups // _MIN_WINDOWS, 1), _MAX_GROUPS_SORTED_TOGETHER)
    # What fills no group stays last and unsorted, so that dropping a remainder never picks on one sample.
    whole = order[: n_groups * group_size]
    # Epochs sort down and up in turn, so that a group's shortest is not always the one at its end.
    keys = lengths[whole] if epoch % 2 else -lengths[whole]
    groups = whole[np.lexsort((keys, np.arange(len(whole)) // window))].reshape(-1, group_size)
    whole[:] = groups[permutation(n_groups, seed, Purpose.GROUPS, epoch)].ravel()
    return order
