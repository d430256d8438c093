"""What a store, the collator and the model will ask of a sample, asked now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmdata.batching.collator import Collator
from mmdata.batching.mesh_batch import point_field
from mmdata.datasets.preference import one_side
from mmdata.datasets.sample import Sample
from mmdata.errors import DataError
from mmdata.mesh.any_mesh import parts_of
from mmdata.messages.message import Message
from mmdata.store.format.records import digest
from mmdata.transforms.messages.chosen_rejected import SIDES
from mmdata.transforms.tokens.chat_tokens import check_encodable
from mmdata.transforms.tokens.chat_turns import checked_tools

_KNOWN_LISTS = ("tokens", "mask", "labels")


class NoTokenizer:
    """Stands in for the model transform, and refuses what any tokenizer would. Its token means nothing."""

    max_seq_len = None

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        messages: Sequence[Message] = sample["messages"]
        checked_tools(sample.get("tools"))
        if all(message.masked for message in messages):
            raise DataError("every message is masked, so there is nothing to train on")
        return {"tokens": self.encode("".join(message.text_content for message in messages)), "mask": [False]}

    def encode(self, text: str, **_: Any) -> list[int]:
        check_encodable(text)
        return [0]


@dataclass(frozen=True)
class ModelRequirements:
    """What a config asks of a split's samples, beyond that they can be built and batched."""

    mesh_fields: Sequence[str] = ()
    has_mesh_encoder: bool = True
    is_stored: bool = False
    pack_length: int | None = None
    is_held_out: bool = False
    is_evaluated: bool = False
    # It raises if the dataset is of a kind that cannot serve, whatever its rows hold.
    check_dataset: Callable[[Any], object] | None = None


def sides_of(sample: Sample) -> dict[str, Sample]:
    if "chosen_input_ids" in sample:
        return {side: one_side(sample, side) for side in SIDES}
    if "tokens" not in sample or "labels" not in sample:
        raise DataError(f"a sample needs 'tokens' and 'labels', and has {list(sample)}")
    return {"": sample}


class Checks:
    """`transform` is the one that made the samples, or None if that is not known."""

    def __init__(self, transform: Any) -> None:
        self._collator = None if transform is None else Collator(transform)
        # Of the first mesh, which the encoder is sized by. The held-out split must agree with it too.
        self._field_widths: dict[str, int] = {}

    @property
    def has_mesh_fields(self) -> bool:
        return bool(self._field_widths)

    def of_messages(self, messages: Sequence[Message], demands: ModelRequirements) -> None:
        if demands.is_evaluated and not any(message.role == "assistant" for message in messages):
            raise DataError("a held-out row needs an answer to compare with")

    def of_meshes(self, sample: Sample, demands: ModelRequirements) -> None:
        meshes = sample.get("meshes", ())
        if meshes and not demands.has_mesh_encoder:
            raise DataError("the row has a mesh, but the config turns mesh_encoder off")
        for mesh in meshes:
            if not all(part.points.float().isfinite().all() for part in parts_of(mesh)):
                raise DataError("the mesh has coordinates that are NaN or too large for float32")
            for name in demands.mesh_fields:
                width = point_field(mesh, name).shape[1]
                if width != (first := self._field_widths.setdefault(name, width)):
                    raise DataError(
                        f"the point field {name!r} has {width} columns, and {first} in the first mesh"
                    )

    def of_whole(self, sample: Sample, demands: ModelRequirements) -> None:
        if demands.pack_length is not None and len(sample["tokens"]) > demands.pack_length:
            raise DataError(
                f"the sample has {len(sample['tokens'])} tokens, and a pack {demands.pack_length}"
            )
        if self._collator is not None:
            self._collator([sample])
        if demands.is_stored:
            digest({key: value for key, value in sample.items() if key not in _KNOWN_LISTS})
