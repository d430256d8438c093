"""What made a store's tokens and pixels, as its manifest records it. It holds no secret and no local path."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from pydantic import TypeAdapter, ValidationError

from mmdata.datasets.blank_media import BlankMedia
from mmdata.datasets.pipeline import HasPipeline
from mmdata.datasets.sft import MessageDataset, source_datasets
from mmdata.datasets.stages import PlainTextStage
from mmdata.errors import DataError, StoreError
from mmdata.families.architectures import HUB_KEYS
from mmdata.families.pixels import call_settings
from mmdata.local_paths import has_scheme
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.meshes.as_config import as_config

_PROBED_ROWS = 16
# Tokenizers with one vocabulary can still split it differently. Their files change with a library's version.
_TRIAL_TEXT = "Don't  cut 12345.6 mm,\tna\u00efve cafe\u0301 \ufb01t \u7f51\u683c \U0001f642!\n\n  A_b(x)"
# These say how to load a processor, and may hold a secret or load code.
_LOADING_KEYS = (*HUB_KEYS, "use_auth_token", "proxies", "storage_options", "trust_remote_code", "auto_map")


@dataclass(frozen=True)
class TransformRecord:
    """A model transform, as far as it is known. The texts beside `name` and `model` are digests."""

    name: str
    model: str | None = None
    vocabulary: str | None = None
    n_tokens: int | None = None
    trial_tokens: str | None = None
    chat_template: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # The "class" and the "config" of the image processor, and the settings of the "processor" around it.
    image_processor: dict[str, Any] | None = None


@dataclass(frozen=True)
class Source:
    """What made some of a store's samples. `transform` is None for samples that were given ready-made."""

    transform: TransformRecord | None = None
    is_plain_text: bool = False
    system_prompt: str | None = None
    # A config's component as JSON text, since strict JSON cannot say that a side of a Crop is infinite.
    mesh_transform: str | None = None
    mesh_transform_known: bool = False


_SOURCES = TypeAdapter(list[Source])


def describe_provenance(dataset: Any) -> dict[str, Any]:
    """Describe each distinct source of the samples. It reads a few rows, and runs no model transform."""
    sources: list[Source] = []
    transforms: dict[int, TransformRecord] = {}
    for leaf in source_datasets(dataset):
        if isinstance(leaf, PreparedDataset):
            sources += recorded_sources(leaf)
        elif isinstance(leaf, HasPipeline):
            if id(transform := leaf.model_transform) not in transforms:
                transforms[id(transform)] = describe_transform(transform)
            sources.append(_source_of(leaf, transforms[id(transform)]))
        else:
            sources.append(Source())
    return {"sources": [asdict(each) for at, each in enumerate(sources) if each not in sources[:at]]}


def recorded_sources(store: PreparedDataset) -> list[Source]:
    """Read a store's record. A store that has none gives one source of which nothing is known."""
    try:
        return _SOURCES.validate_python(store.manifest.provenance.get("sources") or [{}])
    except (ValidationError, AttributeError):
        raise StoreError("the manifest's provenance is damaged", file=str(store.path)) from None


def _source_of(leaf: HasPipeline, transform: TransformRecord) -> Source:
    named = as_config(leaf.mesh_transform) if leaf.mesh_transform else None
    return Source(
        transform,
        is_plain_text=isinstance(leaf.pipeline.tokens, PlainTextStage),
        system_prompt=system_prompt_of(leaf),
        mesh_transform=json.dumps(named) if named else None,
        mesh_transform_known=named is not None or not leaf.mesh_transform,
    )


def system_prompt_of(dataset: HasPipeline) -> str | None:
    """Return the dataset's `new_system_prompt`, or the system message that rows from all over it share."""
    if (given := getattr(dataset.message_transform, "new_system_prompt", None)) is not None:
        return str(given)
    if not isinstance(dataset, MessageDataset):
        return None
    pipeline, prompts = dataset.pipeline, set()
    if pipeline.messages.random is False:  # A user's own message transform may need the real media.
        pipeline = replace(pipeline, loader=BlankMedia())
    for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBED_ROWS), dtype=int).tolist():
        # A bad row is reported where its sample is built.
        with suppress(DataError), warnings.catch_warnings(action="ignore"), dataset.reading(index) as row:
            messages = pipeline.read(row)[0].get("messages")
            if not messages or messages[0].role != "system":
                return None
            prompts.add(messages[0].text_content)
    return prompts.pop() if len(prompts) == 1 else None


def describe_transform(transform: Any) -> TransformRecord:
    # Importing transformers takes seconds, which a store of ready samples need not spend.
    from transformers import PreTrainedTokenizerBase

    from mmdata.transforms.tokens.huggingface import HuggingFaceTransform

    sizes = {key: getattr(transform, key, None) for key in ("max_seq_len", "mesh_tokens")}
    record = TransformRecord(
        getattr(transform, "__name__", type(transform).__name__),
        settings={key: value for key, value in sizes.items() if type(value) is int},
    )
    if isinstance(tokenizer := getattr(transform, "tokenizer", None), PreTrainedTokenizerBase):
        vocabulary, name = tokenizer.get_vocab(), str(tokenizer.name_or_path)
        record = replace(
            record,
            model=(Path(name).resolve().name if name and _is_path(name) else name) or None,
            vocabulary=_digest(vocabulary),
            n_tokens=len(vocabulary),
            trial_tokens=_digest(tokenizer.encode(_TRIAL_TEXT, add_special_tokens=False, verbose=False)),
        )
    if isinstance(transform, HuggingFaceTransform):
        record = replace(
            record,
            chat_template=_digest(transform.processor.chat_template),
            settings=portable_settings(transform.settings),
            image_processor=_describe_images(transform) if transform.vision.keys else None,
        )
    return record


def portable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a HuggingFaceTransform that mean the same on another machine, as JSON."""
    portable = _as_json(settings)
    if isinstance(of_processor := settings.get("processor_kwargs"), Mapping):
        portable["processor_kwargs"] = _processor_settings(of_processor) or None
    return portable


def _describe_images(transform: Any) -> dict[str, Any]:
    processor = transform.processor
    images = transform.vision.image_processor or processor.image_processor
    # With the unset ones, to tell those from settings that this version of transformers lacks.
    config = dict.fromkeys(sorted(images.valid_kwargs.__annotations__)) | json.loads(images.to_json_string())
    own = {key: value for key, value in processor.to_dict().items() if not isinstance(value, dict)}
    return {
        "class": type(images).__name__,
        "config": _processor_settings(config),
        "processor": _processor_settings(own | call_settings(processor)),
    }


def _processor_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in _as_json(settings).items()
        if key not in _LOADING_KEYS and not _names_file(key, value)
    }


def _names_file(key: str, value: Any) -> bool:
    is_place = isinstance(value, str) and (Path(value).is_absolute() or has_scheme(value))
    return is_place or key.endswith(("_file", "_path"))


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the entries that are plain values, without any that a config would take for a component."""
    plain: dict[str, Any] = {}
    for key, value in values.items():
        with suppress(TypeError, ValueError):
            if '"_component_"' not in (text := json.dumps({key: value}, allow_nan=False)):
                plain |= json.loads(text)
    return plain


def _is_path(name: str) -> bool:
    return Path(name).is_absolute() or Path(name).exists()


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
