"""Whether a ready store fits a config's model and transform, told without weights and from a few samples."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from mmdata.batching.collator import Collator
from mmdata.config.stores.token_ids import TOKEN_KEYS, check_token_ids, count_embeddings, token_lists
from mmdata.datasets.sample import is_pair, one_side
from mmdata.datasets.sft import MessageDataset
from mmdata.datasets.wrappers import held_by, leaves
from mmdata.errors import Code, DataError, located
from mmdata.families.architectures import without_weights
from mmdata.families.parts import ModelParts
from mmdata.store.building.provenance import Source, TransformRecord, describe_transform, recorded_sources
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.messages.chosen_rejected import SIDES

Sizes = Mapping[str, torch.Tensor]

# Of a store in a bucket only one is read, since each may take a download.
_PROBED_SAMPLES = 200
# They follow a version of transformers or its back end, and shape no pixel.
_IGNORED_SETTINGS = (
    *("image_processor_type", "processor_class", "transformers_version", "_processor_class"),
    *("data_format", "input_data_format", "device", "disable_grouping", "return_tensors"),
)
_ADVICE = "Use the model and the transform settings that it was made with, or prepare it again"


def check_fit(dataset: Any, transform: Any, model_config: Any) -> None:
    """Refuse each store in the dataset that does not fit. `model_config` is None if it cannot be read."""
    if not (stores := list(_stores_in(dataset))):
        return
    own = describe_transform(transform)
    for store, indices in stores:
        with located(file=str(store.path), code=Code.STORE_MISFIT):
            _StoreCheck(store, indices, transform, own, model_config).run()


def settings_that_count(source: Source, sizes: Sizes) -> list[str]:
    """Name the transform's settings that can have shaped these samples."""
    if source.is_plain_text:
        return ["keep_tokens"]
    of_media = {"mesh_tokens": sizes["mesh_points"].any(), "processor_kwargs": sizes["images"].any()}
    return ["keep_tokens", "template_kwargs", "append_eos", *filter(of_media.get, of_media)]


def _stores_in(dataset: Any) -> Iterator[tuple[PreparedDataset, np.ndarray]]:
    """Yield each store, and the indices that are used of it as far as a Subset around it tells."""

    def children(each: Any) -> Any:
        return () if type(each) is Subset or isinstance(each, MessageDataset) else held_by(each)

    for leaf in leaves(dataset, children):
        if isinstance(leaf, PreparedDataset):
            yield leaf, np.arange(len(leaf))
        elif type(leaf) is Subset:
            is_direct = isinstance(leaf.dataset, PreparedDataset)
            for store, indices in _stores_in(leaf.dataset):
                yield store, indices[np.asarray(leaf.indices, dtype=int)] if is_direct else indices


class _StoreCheck:
    def __init__(
        self,
        store: PreparedDataset,
        indices: np.ndarray,
        transform: Any,
        own: TransformRecord,
        model_config: Any,
    ) -> None:
        self._store, self._indices, self._transform, self._own = store, indices, transform, own
        self._model_config = model_config
        self._sources = recorded_sources(store)
        self._records = [source.transform for source in self._sources if source.transform]
        self._sizes = {name: sizes[torch.as_tensor(indices)] for name, sizes in store.sizes.items()}

    def run(self) -> None:
        found = [*self._token_differences(), *self._image_differences(), *self._length_differences()]
        if found:
            makers = " and ".join(dict.fromkeys(each.model or each.name for each in self._records))
            subject = f"the store was made with {makers}, and" if makers else "the store"
            raise DataError(
                f"{subject} does not fit this config: {'; '.join(dict.fromkeys(found))}. {_ADVICE}"
            )
        self._check_token_ids()
        self._check_placeholders()
        if not self._records:
            warnings.warn(
                f"{self._store.path} does not record what made its tokens, so make sure that it was this "
                "model's tokenizer and template",
                stacklevel=1,
            )
        for name in sorted({each.name for each in self._records} - {self._own.name}):
            warnings.warn(
                f"{self._store.path} was made with the model transform {name}, and the run will batch and "
                f"answer with {self._own.name}. If those differ, give the first as the config's transform",
                stacklevel=1,
            )

    def _token_differences(self) -> Iterator[str]:
        own = self._own
        for source in self._sources:
            if (made := source.transform) is None:
                continue
            if _differ(made.vocabulary, own.vocabulary):
                counts = f"of {made.n_tokens:,} tokens, and {own.model or own.name} has {own.n_tokens:,}"
                yield f"its tokenizer has another vocabulary ({counts})"
            elif _differ(made.trial_tokens, own.trial_tokens):
                yield "its tokenizer has the same vocabulary, but splits text in another way"
            if not source.is_plain_text and _differ(made.chat_template, own.chat_template):
                yield "it has another chat template"
            # What processor_kwargs do shows in the image processor, however they are spelt.
            for key in settings_that_count(source, self._sizes):
                if key != "processor_kwargs" and key in made.settings and key in own.settings:
                    was, now = made.settings[key], own.settings[key]
                    if set(was or ()) != set(now or ()) if key == "keep_tokens" else was != now:
                        yield f"transform.{key} was {was!r} and is now {now!r}"

    def _image_differences(self) -> list[str]:
        if not self._sizes["images"].any():
            return []
        own = self._own.image_processor
        # Only a HuggingFaceTransform has a template's digest, and so is known to have no image processor.
        is_for_text = own is None and self._own.chat_template is not None
        if is_for_text if self._model_config is None else not self._model_takes_images():
            return ["it holds images, and the model reads only text"]
        made = [each.image_processor for each in self._records if each.image_processor]
        made = made or self._store.manifest.contents.get("image_processors", [])
        if own is None or not made:
            return []
        # A store may mix resolutions on purpose, and a run has only one.
        return min((_processor_differences(each, own) for each in made), key=len)

    def _model_takes_images(self) -> bool:
        return ModelParts(without_weights(self._model_config)).takes_images

    def _length_differences(self) -> Iterator[str]:
        if (limit := self._own.settings.get("max_seq_len")) is None:
            return
        limits = [
            each.transform.settings.get("max_seq_len") if each.transform else None for each in self._sources
        ]
        if all(each is not None and each <= limit for each in limits):
            return
        lengths = self._sizes["tokens"].numpy()
        longest = np.argsort(-lengths, kind="stable")[: int((lengths > limit).sum())]
        # The size of a preference pair is that of both sides, so only the sample can tell.
        for index in self._indices[longest[: 1 if self._store.is_remote else None]].tolist():
            if (length := max(map(len, token_lists(self._tokens_of(index))), default=0)) > limit:
                yield f"its sample {index} has {length:,} tokens, and transform.max_seq_len is {limit}"
                return

    def _check_token_ids(self) -> None:
        if self._model_config is None:
            return
        n_probed = min(len(self._indices), 1 if self._store.is_remote else _PROBED_SAMPLES)
        for index in self._indices[np.linspace(0, len(self._indices) - 1, n_probed, dtype=int)].tolist():
            with located(row=index):
                check_token_ids(self._tokens_of(index), count_embeddings(self._model_config))

    def _check_placeholders(self) -> None:
        """Where the store does not record its mesh_tokens, batch the first sample that has a mesh."""
        is_recorded = all(
            each.transform and "mesh_tokens" in each.transform.settings for each in self._sources
        )
        if is_recorded or "mesh_tokens" not in self._own.settings:
            return
        for index in self._indices[self._sizes["mesh_points"].numpy() > 0][:1].tolist():
            sample = self._store[index]
            with located(row=index):
                Collator(self._transform)([one_side(sample, SIDES[0]) if is_pair(sample) else sample])

    def _tokens_of(self, index: int) -> dict[str, Any]:
        return self._store.read(index, TOKEN_KEYS.__contains__)


def _differ(made: str | None, own: str | None) -> bool:
    return None not in (made, own) and made != own


def _processor_differences(made: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    # The back ends of one processor differ only in rounding.
    was, now = (each["class"].partition("ImageProcessor")[0] for each in (made, own))
    if was != now:
        return [f"its images went through a {made['class']}, and the model has a {own['class']}"]
    differences = []
    for part in ("config", "processor"):
        before, after = made.get(part, {}), own[part]
        # A setting that only one side has comes from another version of transformers.
        for key in sorted((before.keys() & after.keys()).difference(_IGNORED_SETTINGS)):
            if _when_set(before[key]) != _when_set(after[key]):
                differences.append(f"the processor's {key} was {before[key]!r} and is now {after[key]!r}")
    return differences


def _when_set(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return None if value is False else value
