"""A store's samples with a frozen mesh encoder's output in place of their meshes."""

import json
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import xxhash
from rich.filesize import decimal
from torch import Tensor, nn
from transformers import TrainingArguments

from mmdata.batching.mesh_batch import collate_meshes
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.datasets.sample import MESH_FEATURES, Sample, with_prefixes
from mmdata.mesh.domain import AnyMesh
from mmdata.models.digests import hash_tensors
from mmdata.models.encoders.calling import encode
from mmdata.progress import progress
from mmdata.ranks import Ranks
from mmdata.store.format.features import FeaturePart
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.feature_dataset import FeatureDataset
from mmdata.training.data.feature_parts import FeatureParts, precision_of

logger = logging.getLogger(__name__)

_MESH_KEYS = with_prefixes("meshes")


def with_mesh_features(
    reader: PreparedDataset | FeatureDataset,
    stored: PreparedDataset,
    backbone: nn.Module,
    inputs: MeshInputs,
    arguments: TrainingArguments,
    ranks: Ranks,
    cache_dir: str | None = None,
) -> FeatureDataset:
    """Compute the features that the store lacks, and give them with the samples of `reader`."""
    builder = _FeatureBuilder(stored, backbone.to(arguments.device).eval(), inputs, arguments)
    keys, counts = ranks.on_main(builder.keys_and_counts)
    # Meshes without points have features too, so a row's size does not show that it needs none.
    n_values = np.repeat(counts, stored.shard_lengths).tolist()
    cached = FeatureParts(stored, arguments, ranks, cache_dir)

    def obstacle(missing: list[FeaturePart]) -> str | None:
        n_bytes = torch.float32.itemsize * sum(n_values[row] for part in missing for row in part.rows)
        logger.info("The mesh features will take about %s in %s", decimal(n_bytes), cached.root)
        return cached.room_problem(n_bytes)

    parts = cached.complete(n_values, keys, obstacle, builder.build)
    return FeatureDataset(reader, parts, _MESH_KEYS, dict)


class _FeatureBuilder:
    def __init__(
        self, stored: PreparedDataset, backbone: nn.Module, inputs: MeshInputs, arguments: TrainingArguments
    ) -> None:
        self._stored, self._backbone, self._inputs, self._arguments = stored, backbone, inputs, arguments

    def keys_and_counts(self) -> tuple[list[str], list[int]]:
        """For each shard, return the key of its features, and the number of values of its largest row."""
        settings = [self._inputs.fields, self._inputs.globals, precision_of(self._arguments)]
        hashed = xxhash.xxh3_128(json.dumps(settings, default=str).encode())
        hash_tensors(hashed, self._backbone.state_dict())
        keys, counts, start = [], [], 0
        for points in self._stored.sizes["mesh_points"].split(self._stored.shard_lengths):
            # One row's features show a change to the backbone's code or options, which its weights do not.
            (trial,) = self._features_of([start + int(points.argmax())])
            keys.append(hash_tensors(hashed.copy(), trial).hexdigest())
            counts.append(max(sum(each.numel() for each in trial.values()), 1))
            start += len(points)
        return keys, counts

    def build(self, missing: list[FeaturePart]) -> None:
        size = self._arguments.per_device_train_batch_size
        n_rows = sum(len(part.rows) for part in missing)
        with progress("Running the mesh encoder on samples", n_rows) as advance:
            for part in missing:
                samples: list[Sample] = []
                for start in range(0, len(part.rows), size):
                    samples += self._features_of(rows := part.rows[start : start + size])
                    advance(len(rows))
                part.save(samples)

    def _features_of(self, rows: Sequence[int]) -> Iterator[Sample]:
        samples = [self._stored.read(row, _MESH_KEYS.__contains__) for row in rows]
        groups = [meshes for sample in samples for meshes in sample.values()]
        features = iter(self._encode(groups).split(list(map(len, groups))))
        for sample in samples:
            made = {key.removesuffix("meshes") + MESH_FEATURES: next(features) for key in sample}
            yield {key: each for key, each in made.items() if len(each)}

    @torch.no_grad()
    def _encode(self, groups: list[list[AnyMesh]]) -> Tensor:
        if not (batch := collate_meshes(groups, self._inputs)):
            return torch.empty(0)
        # A run must get the same random numbers whether or not it finds the features made.
        device = self._arguments.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return encode(self._backbone, {key: each.to(device) for key, each in batch.items()}).float().cpu()
