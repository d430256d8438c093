"""What a config requires of its data. `inspect`, `train` and `eval` all check through here."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import IterableDataset

from mmdata.batching.collator import Collator
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.batching.packed import PackedDataset
from mmdata.config.config import Config
from mmdata.datasets.preference import PreferenceDataset
from mmdata.datasets.sample import Sample, meshes_in
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import children_of, map_leaves, with_children, wrapper_class
from mmdata.errors import Code, DataError, located
from mmdata.mesh.any_mesh import parts_of
from mmdata.messages.message import Message
from mmdata.store.format.records import digest

_ALWAYS_STORABLE = ("tokens", "mask", "labels")


def mesh_inputs_of(config: Config) -> MeshInputs:
    """Return what the config's encoder reads. If it names fields, this imports the encoder's code."""
    encoder = config.mesh_encoder
    takes_missing = encoder is not None and bool(encoder.fields) and encoder.takes("missing")
    return MeshInputs(config.mesh_fields, config.mesh_globals, takes_missing)


@dataclass(frozen=True)
class ModelRequirements:
    """What one split must meet, beyond that its samples can be built and batched."""

    mesh_inputs: MeshInputs = field(default_factory=MeshInputs)
    has_mesh_encoder: bool = True
    is_stored: bool = False
    pack_length: int | None = None
    is_held_out: bool = False
    is_evaluated: bool = False
    # None if plain samples and preference pairs both serve.
    takes_pairs: bool | None = None

    @classmethod
    def of(cls, config: Config, *, is_held_out: bool = False, **others: Any) -> "ModelRequirements":
        is_stored = config.store is not None and not is_held_out
        has_encoder = config.mesh_encoder is not None
        others |= {"is_held_out": is_held_out, "takes_pairs": None if is_held_out else config.trains_on_pairs}
        return cls(mesh_inputs_of(config), has_encoder, is_stored, **others)

    @property
    def mesh_fields(self) -> Sequence[str]:
        return self.mesh_inputs.fields

    @property
    def mesh_globals(self) -> Sequence[str]:
        return self.mesh_inputs.globals

    @located(code=Code.BAD_CONFIG)
    def check_objective(self, *, is_pair: bool) -> None:
        """Refuse a kind of sample that the config's objective does not train on."""
        if is_pair and self.takes_pairs is False:
            raise DataError("the rows are preference pairs: to train on them, set `objective: dpo`")
        if not is_pair and self.takes_pairs:
            raise DataError(
                "`objective: dpo` trains on a chosen and a rejected answer, and these rows have one answer: "
                "build them with mmdata.preference_dataset, or leave out the objective"
            )

    def check_dataset(self, dataset: Any) -> None:
        """Refuse a kind of dataset that cannot serve, whatever its rows hold."""
        if self.is_evaluated:
            held_out_rows(dataset)
        elif not (self.is_held_out or self.is_stored or isinstance(dataset, Sized)):
            raise DataError("a streaming dataset needs a store: add the key 'store', or pass store=PATH")


class SampleChecks:
    """Checks the samples of all splits. `transform` made them, or is None if that is not known.

    Attributes:
        field_widths: The columns of each required field in the first mesh, which sizes the encoder.
        global_widths: The same for each required global value.
    """

    def __init__(self, transform: Any) -> None:
        self._collator = None if transform is None else Collator(transform)
        self.field_widths: dict[str, int] = {}
        self.global_widths: dict[str, int] = {}

    def check_meshes(self, sample: Sample, requirements: ModelRequirements) -> None:
        meshes = meshes_in(sample)
        if meshes and not requirements.has_mesh_encoder:
            reason = "the row has a mesh, but the config turns mesh_encoder off"
            raise DataError(reason, code=Code.UNSUPPORTED_MEDIA)
        for mesh in meshes:
            if not all(part.points.float().isfinite().all() for part in parts_of(mesh)):
                raise DataError(Code.NON_FINITE_POINTS.cause, code=Code.NON_FINITE_POINTS)
            field_widths, global_widths = requirements.mesh_inputs.widths(mesh)
            _require_first_widths(field_widths, self.field_widths, "point field")
            _require_first_widths(global_widths, self.global_widths, "global value")

    @located(code=Code.BAD_SAMPLE)
    def check_sample(self, sample: Sample, requirements: ModelRequirements) -> None:
        """Refuse a sample that cannot be batched, or packed and stored where that is required."""
        if (length := requirements.pack_length) is not None and len(sample["tokens"]) > length:
            reason = f"the sample has {len(sample['tokens'])} tokens, and a pack {length}"
            raise DataError(reason, code=Code.TOO_LONG_FOR_PACK)
        if self._collator is not None:
            self._collator([sample])
        if requirements.is_stored:
            digest({key: value for key, value in sample.items() if key not in _ALWAYS_STORABLE})

    @located(code=Code.BAD_CONFIG)
    def check_fields_were_seen(self, requirements: ModelRequirements) -> None:
        if (fields := list(requirements.mesh_fields)) and not self.field_widths:
            raise DataError(f"mesh_encoder.fields names {fields}, but no sample has a mesh")
        if (names := list(requirements.mesh_globals)) and not self.global_widths:
            raise DataError(f"mesh_encoder.globals names {names}, but no sample has a mesh")


def _require_first_widths(widths: dict[str, int], firsts: dict[str, int], kind: str) -> None:
    for name, width in widths.items():
        if width != (first := firsts.setdefault(name, width)):
            reason = f"the {kind} {name!r} has {width} columns, and {first} in the first mesh"
            raise DataError(reason, code=Code.BAD_FIELD)


def all_samples(dataset: Any) -> Iterator[Sample]:
    """Build the samples in turn. A stream gives those of all ranks."""
    if hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset):
        yield from map(dataset.__getitem__, range(len(dataset)))
    else:
        yield from map_leaves(
            dataset, lambda leaf: leaf.unsplit() if isinstance(leaf, StreamingDataset) else leaf
        )


def last_answer(messages: Sequence[Message]) -> int:
    """Return the position of the answer that a held-out row is scored on."""
    if not (answers := [at for at, message in enumerate(messages) if message.role == "assistant"]):
        raise DataError("a held-out row needs an answer to compare with", code=Code.NO_ANSWER)
    return answers[-1]


def held_out_rows(dataset: Any, limit: int | None = None) -> list[tuple[Any, int]]:
    """Return the dataset that holds each of the first samples' conversations, and its index there."""
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        raise DataError("held-out rows must have a length: build eval_dataset without streaming")
    if not (rows := _leaf_rows(dataset)[:limit]):
        raise DataError("eval_dataset has no samples")
    return rows


def _leaf_rows(dataset: Any) -> list[tuple[Any, int]]:
    if isinstance(dataset, PackedDataset):
        return _leaf_rows(dataset.ds)
    if children := children_of(dataset):
        # Over lists of places, the wrapper picks and repeats them as it would the samples.
        # A subclass's own `__getitem__` expects samples, so it is passed over.
        wrapper = with_children(dataset, [_leaf_rows(child) for child in children])
        return [wrapper_class(wrapper).__getitem__(wrapper, index) for index in range(len(wrapper))]
    has_conversations = hasattr(dataset, "messages") and hasattr(dataset, "model_transform")
    if not has_conversations and not isinstance(dataset, PreferenceDataset):
        raise DataError(
            f"held-out rows must be conversations or preference pairs, and a {type(dataset).__name__} has "
            "none. Use an instruct, chat or preference dataset as eval_dataset, and not its store"
        )
    return [(dataset, index) for index in range(len(dataset))]
