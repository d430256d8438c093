"""Which samples each rank trains on at each step, and the loader that brings them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments
from transformers.trainer_utils import seed_worker

from mmdata.batching.collator import Collator, PreferenceCollator
from mmdata.batching.sampler import ResumableSampler
from mmdata.datasets.epoch import pass_epoch
from mmdata.datasets.sample import join_sides
from mmdata.datasets.sizes import size_of
from mmdata.errors import DataError
from mmdata.messages.masks import IGNORE_INDEX

# Extra keys of a batch: how many of its tokens are not padding, and the indices of its items.
N_TOKENS = "n_tokens"
INDICES = "item_indices"


class RankBatches:
    """This rank's batches of indices. A step has the same samples however its global batch is split.

    An epoch's last step can leave a rank without samples. That rank gets an empty batch, and not a repeat.
    """

    def __init__(self, dataset: Any, arguments: TrainingArguments, shuffle_window: int | None = None) -> None:
        self._size: int = arguments.per_device_train_batch_size
        self._rank: int = arguments.process_index
        self._n_ranks: int = arguments.world_size
        self.global_size = self._size * self._n_ranks * arguments.gradient_accumulation_steps
        self.sampler = ResumableSampler(
            dataset,
            seed=arguments.seed if arguments.data_seed is None else arguments.data_seed,
            shuffle=arguments.train_sampling_strategy != "sequential",
            group_by_length=arguments.train_sampling_strategy == "group_by_length",
            group_size=self.global_size,
            num_replicas=1,
            rank=0,
            shuffle_window=shuffle_window,
        )
        self._n_samples = len(dataset)
        if arguments.dataloader_drop_last:
            self._n_samples -= self._n_samples % self.global_size
        if not self._n_samples:
            raise DataError(f"dataloader_drop_last leaves no step: a step takes {self.global_size} samples")
        self.steps_per_epoch = math.ceil(self._n_samples / self.global_size)
        # The steps that the next pass leaves out at its start, after a resume.
        self.n_skipped = 0

    def __len__(self) -> int:
        return math.ceil(self._n_samples / (self._size * self._n_ranks))

    def __iter__(self) -> Iterator[list[int]]:
        order = self.sampler.order(self.sampler.epoch)
        return self.share_of(order[self.n_skipped * self.global_size : self._n_samples])

    def share_of(self, order: np.ndarray) -> Iterator[list[int]]:
        fetched = self.sampler.fetching_ahead(order)
        while indices := list(islice(fetched, self._size * self._n_ranks)):
            yield indices[self._rank :: self._n_ranks]

    def reached(self, n_steps: int) -> list[int]:
        """Return the indices that all ranks train on in so many steps, in the order of their first use."""
        reached = dict[int, None]()
        for epoch, step in enumerate(range(0, n_steps, self.steps_per_epoch)):
            n_taken = min((n_steps - step) * self.global_size, self._n_samples)
            reached |= dict.fromkeys(self.sampler.order(epoch)[:n_taken].tolist())
            if len(reached) == len(self.sampler):
                break
        return list(reached)


class TrainingLoader(DataLoader[Any]):
    """Loads this rank's batches. They stay on the host, so counting their tokens waits for no device."""

    def __init__(
        self, items: Any, batches: RankBatches, collator: Collator, arguments: TrainingArguments
    ) -> None:
        self.items, self.batches = items, batches
        self._seed = arguments.seed
        n_workers = arguments.dataloader_num_workers
        self._options: dict[str, Any] = {
            "dataset": _WithIndices(items),
            "collate_fn": partial(_collate, collator),
            "num_workers": n_workers,
            "pin_memory": arguments.dataloader_pin_memory,
            "prefetch_factor": arguments.dataloader_prefetch_factor,
            "multiprocessing_context": arguments.dataloader_multiprocessing_context,
            "worker_init_fn": partial(seed_worker, num_workers=n_workers, rank=arguments.process_index),
            # Or each pass would advance the generator that dropout uses, and a resumed run would differ.
            "generator": torch.Generator(),
        }
        persistent = arguments.dataloader_persistent_workers
        super().__init__(batch_sampler=batches, persistent_workers=persistent, **self._options)

    def start_at(self, step: int) -> None:
        """Make the next pass go from this step of the run to the end of its epoch."""
        epoch, self.batches.n_skipped = divmod(step, self.batches.steps_per_epoch)
        self.batches.sampler.set_epoch(epoch)
        # The batches may have been planned on another view of the same store.
        pass_epoch(self.items, epoch)
        self._options["generator"].manual_seed(hash((self._seed, epoch)))

    def over(self, indices: Sequence[int]) -> Iterable[dict[str, Any]]:
        """Load this rank's share of the given indices. All ranks get the same number of batches."""
        return DataLoader(batch_sampler=self.batches.share_of(np.array(indices, np.int64)), **self._options)


class _WithIndices(Dataset[tuple[int, Any]]):
    def __init__(self, items: Any) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        return index, self._items[index]


def _collate(collator: Collator, numbered: Sequence[tuple[int, Mapping[str, Any]]]) -> dict[str, Any]:
    samples = [sample for _, sample in numbered]
    n_tokens = sum(size_of(sample)["tokens"] for sample in samples)
    return collator(samples or [_filler(collator)]) | {N_TOKENS: n_tokens, INDICES: [i for i, _ in numbered]}


def _filler(collator: Collator) -> dict[str, Any]:
    """Make a sample without a loss, so that a rank with no samples can still join the step."""
    sample = {"tokens": [collator.pad_id] * 2, "labels": [IGNORE_INDEX] * 2}
    return join_sides([dict(sample), dict(sample)]) if isinstance(collator, PreferenceCollator) else sample
