"""Which samples each rank trains on at each step, and the loader that brings them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import TrainingArguments
from transformers.trainer_utils import seed_worker

from mmdata.batching.collator import Collator
from mmdata.batching.sampler import ResumableSampler
from mmdata.datasets.epoch import pass_epoch
from mmdata.datasets.sizes import size_of
from mmdata.errors import DataError
from mmdata.messages.masks import IGNORE_INDEX

# In a batch, how many of its tokens are not padding.
N_TOKENS = "n_tokens"


class RankBatches:
    """This rank's batches of indices. A step holds the same samples for any split of one global batch.

    Where an epoch's last samples do not reach a rank, its batch is empty, so that none is trained on twice.
    """

    def __init__(self, dataset: Any, arguments: TrainingArguments) -> None:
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
        )
        self._n_samples = len(dataset)
        if arguments.dataloader_drop_last:
            self._n_samples -= self._n_samples % self.global_size
        if not self._n_samples:
            raise DataError(f"dataloader_drop_last leaves no step: a step takes {self.global_size} samples")
        # The batches that the next pass leaves out at its start, after a resume.
        self.n_skipped = 0

    def __len__(self) -> int:
        return math.ceil(self._n_samples / (self._size * self._n_ranks))

    def __iter__(self) -> Iterator[list[int]]:
        of_all_ranks = self._size * self._n_ranks
        order = islice(self.sampler, self.n_skipped * of_all_ranks, self._n_samples)
        while indices := list(islice(order, of_all_ranks)):
            yield indices[self._rank :: self._n_ranks]


class TrainingLoader(DataLoader[Any]):
    """Loads this rank's batches. They stay on the host, so counting their tokens waits for no device."""

    def __init__(
        self, dataset: Any, batches: RankBatches, collator: Collator, arguments: TrainingArguments
    ) -> None:
        self.batches = batches
        self.skip_next = 0
        self._seed = arguments.seed
        n_workers = arguments.dataloader_num_workers
        super().__init__(
            dataset,
            batch_sampler=self.batches,
            collate_fn=partial(_collate, collator),
            num_workers=n_workers,
            pin_memory=arguments.dataloader_pin_memory,
            persistent_workers=arguments.dataloader_persistent_workers,
            prefetch_factor=arguments.dataloader_prefetch_factor,
            multiprocessing_context=arguments.dataloader_multiprocessing_context,
            worker_init_fn=partial(seed_worker, num_workers=n_workers, rank=arguments.process_index),
            # Without one, a new pass advances the generator of dropout, and a resumed run would differ.
            generator=torch.Generator(),
        )

    def set_epoch(self, epoch: int) -> None:
        self.batches.sampler.set_epoch(epoch)
        self.batches.n_skipped, self.skip_next = self.skip_next, 0
        # The batches may have been planned on another view of the same store.
        pass_epoch(self.dataset, epoch)
        assert self.generator is not None
        self.generator.manual_seed(hash((self._seed, epoch)))


def _collate(collator: Collator, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    # A rank with no samples still joins the step, with a batch that has no loss.
    filler = {"tokens": [collator.pad_id] * 2, "labels": [IGNORE_INDEX] * 2}
    n_tokens = sum(size_of(sample)["tokens"] for sample in samples)
    return collator(samples or [filler]) | {N_TOKENS: n_tokens}
