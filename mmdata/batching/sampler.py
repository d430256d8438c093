"""A sampler that shards each epoch over ranks and can resume in the middle of one."""

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch.distributed
from torch.utils.data import IterableDataset, Sampler

from mmdata.batching.identity import array_digest, digest, probe_digest
from mmdata.batching.shard_map import ShardMap
from mmdata.datasets.epoch import pass_epoch, whole_number
from mmdata.datasets.order import Purpose, grouped_nearby, grouped_order, permutation, windowed_order
from mmdata.datasets.sharded import Sharded
from mmdata.datasets.sizes import SIZE_NAMES, checked_length, sample_sizes
from mmdata.datasets.wrappers import held_by, walk
from mmdata.errors import DataError, suggest

# Only the state of a windowed order has these keys.
_NO_WINDOW = dict.fromkeys(("shuffle_window", "shard_layout"))


class ResumableSampler(Sampler[int]):
    """Indices in an order that depends on the seed and epoch alone, from a place that can be saved.

    The ranks take turns along one order, so a state is the same on all of them and fits any number of
    them. Call `set_epoch` before each pass.

    Args:
        dataset: Any dataset with a length. It is given the sampler's epoch.
        seed: The same on every rank.
        shuffle: False keeps the dataset's order.
        group_by_length: Put samples with like numbers of tokens together, for less padding. "images" or
            "mesh_points" groups by those instead.
        group_size: The samples in a group. Make it a multiple of the batch size times the ranks.
        num_replicas: The number of ranks. By default that of `torch.distributed`, or else `WORLD_SIZE`.
        rank: By default that of `torch.distributed`, or else `RANK`.
        drop_last: If the samples do not divide between the ranks, leave out the last few rather than
            repeat the first few. Either way there is a warning.
        shuffle_window: Shuffle the shards of each store, and then the samples within a sliding window of
            this many shards. A store at a URL then needs a cache of only about twice the window.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        seed: int = 0,
        shuffle: bool = True,
        group_by_length: bool | str = False,
        group_size: int = 32,
        num_replicas: int | None = None,
        rank: int | None = None,
        drop_last: bool = False,
        shuffle_window: int | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset):
            raise DataError("a stream has no indices to sample: prepare it, or build it without streaming")
        if group_by_length and not shuffle:
            raise DataError("group_by_length reorders the samples, so it needs shuffle=True")
        if shuffle_window is not None:
            shuffle_window = whole_number("shuffle_window", shuffle_window, least=1)
            if not shuffle:
                raise DataError("shuffle_window reorders the samples, so it needs shuffle=True")
        self.dataset, self._window = dataset, shuffle_window
        self.rank, self.num_replicas = _rank_and_count(rank, num_replicas)
        self._n_samples = checked_length(dataset)
        if self._n_samples < (self.num_replicas if drop_last else 1):
            raise DataError(f"a dataset of {self._n_samples} samples leaves no step to take")
        self._seed = whole_number("seed", seed)
        self._shuffle = bool(shuffle)
        self._group_size = whole_number("group_size", group_size, least=1)
        self._drop_last = drop_last
        self._start: int
        self._move_to(0, 0)
        # The epoch that set_epoch named, until a pass takes an index from it.
        self._next_epoch: int | None = None
        # Random transforms may change tokens, so both of these are taken in epoch 0.
        self._lengths = _lengths(dataset, group_by_length) if group_by_length else None
        self._shards = _shard_map(dataset, shuffle_window)
        self._tokens_digest = self._digest_of_samples()
        self._settings: dict[str, Any] = {
            "samples": self._n_samples,
            "seed": self._seed,
            "shuffle": self._shuffle,
            "group_size": None if self._lengths is None else self._group_size,
            "grouped_lengths": None if self._lengths is None else digest([self._lengths]),
        }
        if shuffle_window and (shards := self._shards):
            layout = array_digest([shards.source, shards.sample, shards.shard])
            self._settings |= {"shuffle_window": shuffle_window, "shard_layout": layout}

    def _digest_of_samples(self) -> str:
        if self._window and (shards := self._shards) and len(shards.stores) == len(shards.sources):
            # Each probe would download a shard.
            return digest(store.shard_names for store in shards.stores.values())
        return probe_digest(self.dataset)

    @property
    def epoch(self) -> int:
        """The epoch that was last set or loaded."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass and of the dataset. A loaded epoch keeps its place."""
        epoch = whole_number("epoch", epoch)
        if self._resuming:
            if epoch != self._epoch and not self._is_followed_by(epoch):
                _warn(f"set_epoch({epoch}) gives up the loaded state, which is {self._position_text()}")
        elif self._next_epoch not in (None, self._epoch, epoch):
            reason = f"the rest of epoch {self._epoch} took its pass"
            _warn(f"epoch {self._next_epoch} was set but never ran: {reason}")
        if epoch != self._epoch or (self._position == self._n_samples and not self._resuming):
            self._move_to(epoch, 0)
        pass_epoch(self.dataset, epoch)
        self._next_epoch = epoch

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return the position after the last index that was handed out, as a few plain values.

        Args:
            consumed: The samples that this rank has taken from its loader in this pass. Give it under a
                plain DataLoader with workers, which reads ahead. StatefulDataLoader allows for that.
        """
        position = self._position
        if consumed is not None:
            handed_out = self._per_rank(position - self._start)
            if whole_number("consumed", consumed, most=handed_out) < handed_out:
                position = self._start + int(consumed) * self.num_replicas
        return {"epoch": self._epoch, "position": position, **self._settings, "probes": self._tokens_digest}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state in the next pass. A state of another order is a DataError."""
        self._check_same_order(state)
        epoch = whole_number("the state's epoch", state["epoch"])
        position = whole_number("the state's position", state["position"], most=self._n_samples)
        self._move_to(epoch, position, resuming=True)
        # StatefulDataLoader loads when it is iterated, which is after the training loop has set its epoch.
        if self._next_epoch is not None and self._is_followed_by(self._next_epoch):
            self._move_to(self._next_epoch, 0)
        elif self._next_epoch not in (None, epoch, epoch + 1):
            position_text = self._position_text()
            _warn(f"epoch {self._next_epoch} was set, but this pass resumes a state that is {position_text}")

    def __len__(self) -> int:
        """The samples that each rank gets in a whole epoch."""
        return self._per_rank(self._n_samples)

    def __iter__(self) -> Iterator[int]:
        # Loaders make iterators that they never use, so a loaded state lasts until an index is taken.
        if not self._resuming:
            epoch = self._epoch if self._next_epoch is None else self._next_epoch
            if self._shuffle and epoch == self._epoch and self._position == self._n_samples:
                _warn(f"epoch {epoch} is over, and starts again in the same order: call set_epoch")
            self._move_to(epoch, 0)
        return self._indices()

    def _indices(self) -> Iterator[int]:
        epoch, start = self._epoch, self._start
        self._resuming = False
        if self._next_epoch == epoch:
            self._next_epoch = None
        self._report_remainder(self._n_samples - start)
        turns = start + self.rank + self.num_replicas * np.arange(self._per_rank(self._n_samples - start))
        if not len(turns):
            self._position = self._n_samples
        for count, index in enumerate(self.fetching_ahead(self.order(epoch)[turns % self._n_samples]), 1):
            if self._epoch != epoch or self._resuming:
                raise DataError(f"the sampler was moved during a pass over epoch {epoch}: start a new pass")
            self._position = self._n_samples if count == len(turns) else start + count * self.num_replicas
            yield index

    def order(self, epoch: int) -> np.ndarray:
        """Return all the indices of an epoch, in the order along which the ranks take turns."""
        if self._window and (shards := self._shards):
            order = windowed_order(shards.source, shards.shard, self._window, self._seed, epoch)
            if self._lengths is None:
                return order
            # About as many samples as pass while the window of the longest store moves by one shard.
            reach = len(order) // len(np.unique(shards.shard))
            return grouped_nearby(order, self._lengths, self._group_size, reach, self._seed, epoch)
        if self._lengths is not None:
            return grouped_order(self._lengths, self._group_size, self._seed, epoch)
        if self._shuffle:
            return permutation(self._n_samples, self._seed, Purpose.SAMPLES, epoch)
        return np.arange(self._n_samples)

    def fetching_ahead(self, indices: np.ndarray) -> Iterator[int]:
        """Yield these indices, while the stores fetch the shards that the next ones need."""
        return map(int, indices) if self._shards is None else self._shards.fetching_ahead(indices)

    def _move_to(self, epoch: int, position: int, *, resuming: bool = False) -> None:
        self._epoch = epoch
        # Where the pass starts and where it is now, counted over all ranks.
        self._start = self._position = position
        self._resuming = resuming
        pass_epoch(self.dataset, epoch)

    def _per_rank(self, n_samples: int) -> int:
        return (n_samples + (0 if self._drop_last else self.num_replicas - 1)) // self.num_replicas

    def _is_followed_by(self, epoch: int) -> bool:
        return self._position == self._n_samples and epoch == self._epoch + 1

    def _position_text(self) -> str:
        return f"after {self._position} of the {self._n_samples} samples of epoch {self._epoch}"

    def _report_remainder(self, n_left: int) -> None:
        if difference := self._per_rank(n_left) * self.num_replicas - n_left:
            what = f"repeats {difference}" if difference > 0 else f"leaves out {-difference}"
            _warn(
                f"epoch {self._epoch} {what} of its samples, so that {self.num_replicas} ranks keep in step"
            )

    def _check_same_order(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or (state.keys() ^ self.state_dict().keys()) - _NO_WINDOW.keys():
            raise DataError("this is not a state from ResumableSampler.state_dict()")
        differences = [
            f"{name} was {state.get(name)!r} and is now {value!r}"
            for name, value in (_NO_WINDOW | self._settings).items()
            if state.get(name) != value
        ]
        if differences:
            raise DataError(f"the state is of another order: {', '.join(differences)}")
        if state["probes"] == self._tokens_digest:
            return
        if self._tokens_are_deterministic():
            raise DataError("the state is of another dataset: it has as many samples, but other tokens")
        _warn("the dataset's tokens change from read to read, so the state is checked only by its length")

    def _tokens_are_deterministic(self) -> bool:
        pass_epoch(self.dataset, 0)
        try:
            return self._digest_of_samples() == self._tokens_digest
        finally:
            pass_epoch(self.dataset, self._epoch)


def _shard_map(dataset: Any, window: int | None) -> ShardMap | None:
    """Find each item's shard, if the order or a store's cache needs that."""
    if not window:
        fetches = any(isinstance(each, Sharded) and each.uses_cache for each in walk(dataset))
        return ShardMap(dataset) if fetches else None
    shards = ShardMap(dataset)
    if len(shards.stores) < sum(isinstance(each, Sharded) for each in walk(dataset, held_by)):
        _warn(
            "shuffle_window cannot see the shards of a store inside your own class, and shuffles it in full"
        )
    if shards.is_scattered:
        _warn(
            "most packs hold samples of several shards, which shuffle_window cannot keep together: "
            "pack each store with PackedDataset(store, within_shards=True)"
        )
    return shards


def _rank_and_count(rank: int | None, count: int | None) -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    count = whole_number("num_replicas", found[1] if count is None else count, least=1)
    return whole_number("rank", found[0] if rank is None else rank, most=count - 1), count


def _lengths(dataset: Any, group_by_length: bool | str) -> np.ndarray:
    name = "tokens" if group_by_length is True else group_by_length
    if not isinstance(name, str) or name not in SIZE_NAMES:
        raise DataError(
            f"group_by_length is true, false or a size, not {name!r}. {suggest(name, SIZE_NAMES)}"
        )
    return np.asarray(sample_sizes(dataset)[name])


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
