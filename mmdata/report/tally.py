"""Add up the figures of a split, keeping only a few integers for each row."""

import math
from array import array

import numpy as np

from mmdata.batching.pack_plan import plan_packs
from mmdata.datasets.sample import Sample
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.report.findings import Bin, FieldRange, Images, Meshes, Packing, Spread, Tokens
from mmdata.report.media import Facts, include

_N_BINS = 24


def count_trained(sample: Sample) -> int:
    labels = sample["labels"]
    n_masked = labels.count(IGNORE_INDEX) if isinstance(labels, list) else int((labels == IGNORE_INDEX).sum())
    return len(labels) - n_masked


def count_cut(sample: Sample) -> int:
    return int(np.sum(sample.get("cut_tokens", 0)))


class TokenTally:
    def __init__(self) -> None:
        self._lengths = array("q")
        self._n_trained = self._n_cut_samples = self._n_cut_tokens = 0

    def add(self, sample: Sample) -> None:
        self._lengths.append(len(sample["tokens"]))
        self._n_trained += count_trained(sample)
        if n_cut := count_cut(sample):
            self._n_cut_samples += 1
            self._n_cut_tokens += n_cut

    def result(self, max_seq_len: int | None, pack_length: int | None) -> Tokens | None:
        if not self._lengths:
            return None
        lengths, spread = np.array(self._lengths), Spread.of(self._lengths)
        total, packing = int(lengths.sum()), None
        if pack_length is not None and spread.max <= pack_length:
            n_packs = len(plan_packs(lengths[:, None], np.array([pack_length])))
            packing = Packing(pack_length, n_packs, total / (n_packs * pack_length))
        return Tokens(
            samples=len(lengths),
            total=total,
            trained=self._n_trained,
            lengths=spread,
            histogram=_histogram(lengths, spread),
            max_seq_len=max_seq_len,
            cut_samples=self._n_cut_samples,
            cut_tokens=self._n_cut_tokens,
            packing=packing,
        )


def _histogram(lengths: np.ndarray, spread: Spread) -> list[Bin]:
    """Count the lengths in bins of one integer width, with the spare bins shared between both ends."""
    span = spread.max - spread.min + 1
    width = math.ceil(span / _N_BINS)
    start = max(spread.min - (_N_BINS * width - span) // 2, 0)
    counts = np.bincount((lengths - start) // width, minlength=_N_BINS).tolist()
    return [Bin(start + at * width, start + (at + 1) * width - 1, count) for at, count in enumerate(counts)]


class MediaTally:
    """Counts images, or meshes. One that several rows name counts each time."""

    def __init__(self) -> None:
        self._digests = array("Q")
        self._sizes = (array("q"), array("q"))
        self._fields: dict[str, FieldRange] = {}

    def add(self, facts: Facts) -> None:
        self._digests.append(facts.digest)
        for sizes, size in zip(self._sizes, facts.size, strict=True):
            sizes.append(size)
        for name, seen in facts.fields.items():
            known = self._fields.setdefault(name, FieldRange())
            known.meshes += 1
            known.non_finite += seen.non_finite
            include(known, seen.min, seen.max)

    def as_images(self) -> Images | None:
        return Images(*self._figures()) if self._digests else None

    def as_meshes(self) -> Meshes | None:
        return Meshes(*self._figures(), self._fields) if self._digests else None

    def _figures(self) -> tuple[int, int, Spread, Spread]:
        first, second = map(Spread.of, self._sizes)
        return len(self._digests), len(np.unique(self._digests)), first, second
