"""Several samples in one sequence."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import Dataset

from mmdata.batching.pack_plan import plan_first_packs, plan_packs, plan_packs_within
from mmdata.datasets.epoch import WatchesEpoch, pass_epoch, whole_number
from mmdata.datasets.sample import Sample, checked_index
from mmdata.datasets.sharded import Sharded
from mmdata.datasets.sizes import PACKED_SAMPLES, sample_sizes, size_of
from mmdata.errors import Code, DataError, located
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.reprs import counted

_ARGUMENTS = {"tokens": "max_seq_len", "images": "max_images", "mesh_points": "max_mesh_points"}


class PackedDataset(WatchesEpoch, Dataset[Sample]):
    """Whole samples, gathered into packs of `max_seq_len` tokens. Only the plan is kept, not the samples.

    A pack has "tokens", "labels", "input_pos" and "seq_lens", padded to `max_seq_len`, the "meshes" of its
    samples, and the samples themselves as "packed_samples". Batch packs with `Collator` for a transformers
    model, or with `padded_collate_packed` for a torchtune model.

    Args:
        ds: The samples. Each is built once to be measured, unless `ds` has `sizes`, as a store does.
        max_seq_len: The most tokens in a pack.
        max_images: The most images in a pack. Where SmolVLM splits an image, each tile counts.
        max_mesh_points: The most mesh points in a pack.
        headroom: The share of each limit that the plan leaves free, for samples whose size is random.
        padding_idx: The token that fills a pack. `Collator` pads with its transform's instead.
        max_packs: Use only as many of the first samples as fit in this many packs.
        split_across_pack: Must be False.
        within_shards: Fill each pack from one shard of a store, as a sampler's `shuffle_window` needs.
    """

    # torchtune's recipes ask a dataset for this.
    packed = True

    def __init__(
        self,
        ds: Any,
        *,
        max_seq_len: int,
        max_images: int | None = None,
        max_mesh_points: int | None = None,
        headroom: float = 0.0,
        padding_idx: int = 0,
        max_packs: int | None = None,
        split_across_pack: bool = False,
        within_shards: bool = False,
    ) -> None:
        refuse_splitting(split_across_pack)
        if getattr(ds, "packed", False):
            raise DataError("the dataset is packed already")
        if not isinstance(headroom, float | int | np.floating) or not 0 <= headroom < 1:
            raise DataError(f"headroom must be at least 0 and below 1, not {headroom!r}")
        self.ds = ds
        self.max_seq_len = whole_number("max_seq_len", max_seq_len, least=1)
        self.padding_idx = whole_number("padding_idx", padding_idx)
        self._limits = {"tokens": self.max_seq_len} | {
            name: whole_number(_ARGUMENTS[name], cap, least=1)
            for name, cap in (("images", max_images), ("mesh_points", max_mesh_points))
            if cap is not None
        }
        if max_packs is not None:
            whole_number("max_packs", max_packs, least=1)
        if within_shards and (max_packs or not isinstance(ds, Sharded)):
            raise DataError("within_shards needs a store itself as the dataset, and no max_packs")

        sizes = {name: values.numpy() for name, values in sample_sizes(ds).items()}
        self._check_each_fits(sizes)
        limits = np.array([limit - int(limit * headroom) for limit in self._limits.values()])
        # A sample that reaches into the headroom gets a pack of its own.
        table = np.minimum(np.stack([sizes[name] for name in self._limits], axis=1), limits)
        if within_shards:
            self._plan = plan_packs_within(table, limits, ds.shard_lengths)
        else:
            self._plan = (
                plan_first_packs(table, limits, max_packs) if max_packs else plan_packs(table, limits)
            )
        self._totals = {name: self._plan.totals(values) for name, values in sizes.items()}

    @property
    def sizes(self) -> dict[str, torch.Tensor]:
        """The "tokens", "images" and "mesh_points" of each pack when it was planned, without padding."""
        return {name: torch.tensor(totals) for name, totals in self._totals.items()}

    @property
    def fill(self) -> float:
        """The share of all places that hold a sample's token, and not padding."""
        return int(self._totals["tokens"].sum()) / (max(len(self), 1) * self.max_seq_len)

    def sample_indices(self, index: int) -> list[int]:
        """Return the indices in `ds` of this pack's samples."""
        return self._plan[checked_index(index, len(self))]

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch on to `ds`. The plan stays the same."""
        pass_epoch(self.ds, epoch)

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, index: int) -> Sample:
        indices = self.sample_indices(index)
        samples = [self.ds[each] for each in indices]
        for each, sample in zip(indices, samples, strict=True):
            _check_packable(sample, each)
        self._check_pack_fits(samples, indices)
        return join_samples(samples, self.max_seq_len, self.padding_idx)

    def __repr__(self) -> str:
        samples, packs = counted(len(self._plan.indices), "sample"), counted(len(self), "pack")
        return f"PackedDataset({samples} in {packs} of {self.max_seq_len} tokens, {self.fill:.1%} full)"

    def children(self) -> list[Any]:
        """`ds`, in a list."""
        return [self.ds]

    def with_children(self, children: Sequence[Any]) -> Self:
        """The same plan of packs over another dataset, whose samples must have the same sizes."""
        packs = copy.copy(self)
        (packs.ds,) = children
        return packs

    def _check_each_fits(self, sizes: Mapping[str, np.ndarray]) -> None:
        if len(sizes["tokens"]):
            _check_packable(self.ds[0], 0)
        for name, limit in self._limits.items():
            if len(too_large := np.flatnonzero(sizes[name] > limit)):
                raise DataError(
                    f"sample {too_large[0]} has {sizes[name][too_large[0]]} {name.replace('_', ' ')}, and "
                    f"{_ARGUMENTS[name]} is {limit}. Samples are never split: {len(too_large)} of "
                    f"{len(sizes[name])} do not fit, and the largest has {sizes[name].max()}",
                    code=Code.TOO_LONG_FOR_PACK,
                )

    def _check_pack_fits(self, samples: Sequence[Sample], indices: list[int]) -> None:
        sizes = [size_of(sample) for sample in samples]
        for name, limit in self._limits.items():
            if (total := sum(size[name] for size in sizes)) > limit:
                raise DataError(
                    f"the samples {indices} have grown since they were planned as a pack: they have {total} "
                    f"{name.replace('_', ' ')}, and {_ARGUMENTS[name]} is {limit}. If a random transform "
                    "changes their size, give PackedDataset more headroom"
                )


def refuse_splitting(split_across_pack: bool) -> None:
    if split_across_pack:
        raise DataError("samples are never split across packs: set split_across_pack=False")


def join_samples(samples: Sequence[Mapping[str, Any]], length: int, padding_idx: int) -> Sample:
    """Join samples into a pack of `length` tokens. As in torchtune, padding is a last entry of "seq_lens"."""
    tokens, labels = np.full(length, padding_idx, np.int64), np.full(length, IGNORE_INDEX, np.int64)
    positions, start = np.arange(length, dtype=np.int64), 0
    lengths = [len(sample["tokens"]) for sample in samples]
    for sample, n_tokens in zip(samples, lengths, strict=True):
        tokens[start : start + n_tokens] = sample["tokens"]
        # Alone, a first token is never predicted. Here the sample before would be trained to predict it.
        labels[start + 1 : start + n_tokens] = sample["labels"][1:]
        positions[start:] -= positions[start]
        start += n_tokens
    return {
        "tokens": torch.from_numpy(tokens),
        "labels": torch.from_numpy(labels),
        "input_pos": torch.from_numpy(positions),
        "seq_lens": torch.tensor(lengths + [length - start] * (start < length)),
        "meshes": [mesh for sample in samples for mesh in sample.get("meshes", ())],
        PACKED_SAMPLES: list(samples),
    }


@located(code=Code.BAD_SAMPLE)
def _check_packable(sample: Mapping[str, Any], index: int) -> None:
    if "chosen_input_ids" in sample:
        raise DataError("preference pairs cannot be packed: their loss needs each answer in a row of its own")
    if PACKED_SAMPLES in sample:
        raise DataError("the dataset is packed already")
    if not 0 < len(sample.get("tokens", ())) == len(sample.get("labels", ())):
        raise DataError(f"sample {index} needs 'tokens', and as many 'labels', to be packed")


def pack_length(model_transform: object, *, max_seq_len: int | None = None, streaming: bool = False) -> int:
    """Return the tokens of a pack. A builder asks before it reads any row, so a mistake costs no time."""
    if streaming:
        raise DataError("a stream cannot be packed: prepare it, and give the store to PackedDataset")
    length: Any = getattr(model_transform, "max_seq_len", None) if max_seq_len is None else max_seq_len
    if length is None:
        raise DataError("packed=True needs the length of a pack: set max_seq_len on the model transform")
    return int(length)
