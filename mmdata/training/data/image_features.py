"""A store's samples with the frozen vision tower's output in place of their pixels."""

import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
import transformers
import xxhash
from rich.filesize import decimal
from torch.utils.data import DataLoader, Dataset
from transformers import TrainingArguments

from mmdata.batching.collator import Collator
from mmdata.datasets.sample import KEY_PREFIXES, Sample, is_pair, one_side, with_prefixes
from mmdata.families.feature_trial import check_features
from mmdata.families.features import Tower, Unit, UnknownFeaturesError, join_features
from mmdata.families.joining import FEATURES, PIXEL_KEYS
from mmdata.families.parts import VISION_PARTS, ModelParts
from mmdata.models.digests import hash_tensors
from mmdata.models.image_features import FeatureCache
from mmdata.progress import progress
from mmdata.ranks import Ranks
from mmdata.store.format.features import FeaturePart, RowFeatures
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.feature_dataset import FeatureDataset
from mmdata.training.data.feature_parts import FeatureParts, NoFeaturesError, precision_of
from mmdata.transforms.messages.chosen_rejected import SIDES

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 8
_PIXEL_KEYS = with_prefixes(*PIXEL_KEYS)
_TOKEN_KEYS = with_prefixes("tokens", "input_ids")


def with_image_features(
    stored: PreparedDataset,
    language_model: Any,
    collator: Collator,
    arguments: TrainingArguments,
    ranks: Ranks,
    cache_dir: str | None = None,
) -> FeatureDataset:
    """Compute the features that the store lacks, shared out over the ranks, or raise NoFeaturesError."""
    builder = _FeatureBuilder(stored, ModelParts(language_model), arguments)
    if not builder.tower.runs_apart:
        raise NoFeaturesError("the model does not take its tower's output in place of pixels")
    key, sizes = ranks.on_main(builder.key), stored.sizes
    width = language_model.get_input_embeddings().weight.shape[1]
    n_values = (sizes["tokens"] * (sizes["images"] > 0) * width).tolist()
    cached = FeatureParts(stored, arguments, ranks, cache_dir)
    obstacle = partial(builder.obstacle, collator=collator, cached=cached)
    parts = cached.complete(n_values, [key] * len(stored.manifest.shards), obstacle, builder.build)
    return FeatureDataset(stored, parts, _PIXEL_KEYS, _as_keys)


def _as_keys(record: RowFeatures) -> Sample:
    sample: Sample = {}
    for prefix in KEY_PREFIXES:
        if images := record.get(f"{prefix}images"):
            sample |= {prefix + key: each for key, each in join_features(images).items()}
    return sample


class _FeatureBuilder:
    def __init__(self, stored: PreparedDataset, parts: ModelParts, arguments: TrainingArguments) -> None:
        self._stored, self._parts, self._arguments = stored, parts, arguments
        self.tower = Tower(parts)
        self._cache = FeatureCache(self.tower)
        self._inputs = _ImageInputs(stored, self.tower.keys)

    def key(self) -> str:
        """Hash what the features depend on, apart from the samples: settings, precision and weights."""
        model = self._parts.model
        config = {
            k: v for k, v in model.config.to_dict().items() if k not in ("text_config", "_name_or_path")
        }
        processors = self._stored.manifest.contents.get("image_processors")
        settings = [config, processors, transformers.__version__, precision_of(self._arguments)]
        hashed = xxhash.xxh3_128(json.dumps(settings, sort_keys=True, default=str).encode())
        state = model.state_dict()
        weights = {name: each for name, each in state.items() if self._parts.part_of(name) in VISION_PARTS}
        return hash_tensors(hashed, weights).hexdigest()

    def obstacle(self, missing: list[FeaturePart], collator: Collator, cached: FeatureParts) -> str | None:
        """Try the tower on one image. Return why the features cannot be cached, or None if they can."""
        rows = [row for part in missing for row in part.rows]
        found = (row for row in rows if self._first_unit(row))
        if (first := next(found, None)) is None:
            return "the samples hold no pixels that the tower takes"
        try:
            if not self.tower.is_tested:
                fullest = int(self._stored.sizes["images"].argmax())
                samples = [self._stored[first], self._stored[fullest]]
                check_features(self._parts, _in_batch_order(samples), collator(samples))
            self._move_to_device()
            (features,) = self._cache(self._first_unit(first), self._arguments.device)
        except UnknownFeaturesError as error:
            return str(error)
        token_bytes = sum(each.nbytes for each in features.values()) // features[FEATURES].shape[:-1].numel()
        if reason := cached.room_problem(n_bytes := token_bytes * self._most_image_tokens(rows)):
            return reason
        logger.info("The image features will take up to %s in %s", decimal(n_bytes), cached.root)
        return None

    def _most_image_tokens(self, rows: list[int]) -> int:
        if self._stored.uses_cache:  # Counting them would download every shard once more.
            sizes = self._stored.sizes
            return int((sizes["tokens"] * (sizes["images"] > 0))[rows].sum())
        image_token = self._parts.model.config.image_token_id
        tokens = (each for row in rows for each in self._stored.read(row, _TOKEN_KEYS.__contains__).values())
        return sum(int((torch.as_tensor(each) == image_token).sum()) for each in tokens)

    def _first_unit(self, row: int) -> list[Unit]:
        return [unit for inputs in self._inputs[row].values() for unit in self.tower.units(inputs)][:1]

    def build(self, missing: list[FeaturePart]) -> None:
        self._move_to_device()
        rows = [row for part in missing for row in part.rows]
        with progress("Running the vision tower on samples", len(rows)) as advance:
            features = self._features_of(rows, advance)
            for part in missing:
                part.save(islice(features, len(part.rows)))

    def _move_to_device(self) -> None:
        """Move only the tower and connector: the rest may not fit a device until it is sharded."""
        for module in self._parts.vision_modules().values():
            module.to(self._arguments.device).eval()
        for _, parameter in self._parts.named_parameters("connector"):  # Some are in no module of their own.
            parameter.data = parameter.data.to(self._arguments.device)

    def _features_of(self, rows: list[int], advance: Callable[[int], None]) -> Iterator[RowFeatures]:
        loader = DataLoader(
            self._inputs,
            batch_size=_ROWS_AT_ONCE,
            sampler=rows,
            collate_fn=list,
            num_workers=self._arguments.dataloader_num_workers,
            # A run must get the same random numbers whether or not it finds the features made.
            generator=torch.Generator(),
        )
        for samples in loader:
            of_rows = [{prefix: self.tower.units(each) for prefix, each in row.items()} for row in samples]
            # In one call, so that an image which both sides of a pair hold goes through the tower once.
            all_units = [unit for row in of_rows for units in row.values() for unit in units]
            made = iter(self._cache(all_units, self._arguments.device))
            for row in of_rows:
                advance(1)
                yield {f"{prefix}images": [next(made) for _ in units] for prefix, units in row.items()}


def _in_batch_order(samples: list[Sample]) -> list[Sample]:
    return [one_side(pair, side) for side in SIDES for pair in samples] if is_pair(samples[0]) else samples


class _ImageInputs(Dataset[dict[str, Sample]]):
    """The tower's inputs for each sample, under the prefix of their keys. A pair has two."""

    def __init__(self, stored: PreparedDataset, keys: set[str]) -> None:
        self._stored, self._keys = stored, keys

    def __getitem__(self, index: int) -> dict[str, Sample]:
        values = self._stored.read(index, with_prefixes(*self._keys).__contains__)
        prefixes = [prefix for prefix in KEY_PREFIXES if f"{prefix}pixel_values" in values] or [""]
        return {
            prefix: {key: values[prefix + key] for key in self._keys if prefix + key in values}
            for prefix in prefixes
        }
