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
    SHARDS = 3
    STEPS = 4


def permutation(n: int, seed: int, purpose: Purpose, *numbers: int) -> np.ndarray:
    """The shuffle of `range(n)` that has these numbers."""
    # NumPy keeps a bit generator's raw stream the same between releases, but not Generator.permutation.
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(purpose), *numbers)))
    return np.argsort(bits.random_raw(n), kind="stable")


def windowed_order(source: np.ndarray, shard: np.ndarray, window: int, seed: int, epoch: int) -> np.ndarray:
    """A shuffle that has `window` shards of each source in use at a time. Both arrays have a number an item.

    The window slides over the shuffled shards, and each sample falls on one of the steps at which its shard
    is inside. Each source is then spread over the whole epoch, so that a mix keeps its shares throughout.
    """
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(Purpose.STEPS), epoch)))
    in_window, in_mix = (bits.random_raw((2, len(source))) >> 11) / 2**53
    times = np.empty(len(source))
    for number in np.unique(source).tolist():
        items = np.flatnonzero(source == number)
        shards, of_items = np.unique(shard[items], return_inverse=True)
        turn = permutation(len(shards), seed, Purpose.SHARDS, epoch, number)[of_items]
        first, last = np.maximum(turn - window + 1, 0), np.minimum(turn, max(len(shards) - window, 0))
        items = items[np.argsort(first + in_window[items] * (last + 1 - first), kind="stable")]
        times[items] = (np.arange(len(items)) + in_mix[items]) / len(items)
    return np.argsort(times, kind="stable")


def grouped_nearby(
    order: np.ndarray, lengths: np.ndarray, group_size: int, reach: int, seed: int, epoch: int
) -> np.ndarray:
    """Like `grouped_order`, from this order, and moving no sample by much more than `reach` places."""
    n_groups = len(order) // group_size
    together = min(max(reach // group_size, 2), _MAX_GROUPS_SORTED_TOGETHER)
    chances = permutation(n_groups, seed, Purpose.GROUPS, epoch)
    turns = np.lexsort((chances, np.arange(n_groups) // together))
    return _grouped(order, lengths, group_size, group_size * together, turns, epoch)


def grouped_order(lengths: np.ndarray, group_size: int, seed: int, epoch: int) -> np.ndarray:
    """A shuffle in which each run of `group_size` samples is of like length."""
    order = permutation(len(lengths), seed, Purpose.SAMPLES, epoch)
    n_groups = len(order) // group_size
    window = group_size * min(max(n_groups // _MIN_WINDOWS, 1), _MAX_GROUPS_SORTED_TOGETHER)
    turns = permutation(n_groups, seed, Purpose.GROUPS, epoch)
    return _grouped(order, lengths, group_size, window, turns, epoch)


def _grouped(
    order: np.ndarray, lengths: np.ndarray, group_size: int, window: int, turns: np.ndarray, epoch: int
) -> np.ndarray:
    """Sort each `window` of the order, and put the groups that this gives in the order of `turns`."""
    # What fills no group stays last and unsorted, so that dropping a remainder never picks on one sample.
    whole = order[: len(turns) * group_size]
    # Epochs sort down and up in turn, so that a group's shortest is not always the one at its end.
    keys = lengths[whole] if epoch % 2 else -lengths[whole]
    groups = whole[np.lexsort((keys, np.arange(len(whole)) // window))].reshape(-1, group_size)
    whole[:] = groups[turns].ravel()
    return order
