"""Collators, which turn a list of samples into a batch."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain, product
from typing import Any, Literal

import numpy as np
import torch

from mmdata.batching.field_lookup import MissingFieldWarner, find_on_points, parts_lacking
from mmdata.batching.mesh_batch import collate_meshes
from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.batching.packed import join_samples
from mmdata.datasets.sample import MESH_FEATURES, one_side
from mmdata.datasets.sizes import PACKED_SAMPLES
from mmdata.errors import DataError
from mmdata.families.joining import FEATURE_KEYS, RANKS_IN_A_ROW, allocate, concatenate
from mmdata.families.packs import PackedModel
from mmdata.families.parts import without_adapter
from mmdata.families.positions import Packs
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.tensors.named_fields import as_names
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.transforms.messages.chosen_rejected import SIDES

# Keys that are batched under other names, or that describe a sample and are no input of a model.
_NOT_PASSED_ON = {"tokens", "mask", "labels", "meshes", "mesh_starts", "messages", "tools", "cut_tokens"}


class Collator:
    """Pad samples into what a transformers model takes, with their meshes under keys that start with `mesh_`.

    Each pack of a `PackedDataset` becomes one row, whose samples the model keeps apart.

    Args:
        model_transform: The transform that made the samples. Its `pad_id` pads (0 if it has none), its
            `mesh_tokens` says how many tokens follow each of a sample's "mesh_starts", and its
            `concatenated_keys` names the values to join along their first axis, where others are stacked.
        mesh_fields: The point fields to put side by side in "mesh_fields", named as for `SelectFields`. A
            mesh that lacks one, or has NaN in it, is a DataError. Where only some parts of a domain lack one,
            it is zero, and "mesh_fields_missing" marks those places.
        mesh_globals: The values of `global_data` to put side by side in "mesh_globals", a row for each mesh.
            A mesh that lacks one, or has NaN in it, is a DataError.
        padding_side: "left" for generation.
        model: The model, its config or its name, for packs: one that would mix their samples is refused.
            By default it is the model that the transform's tokenizer was loaded from. Given a stock model
            itself, meshes are refused too, since it would pass over them.
    """

    def __init__(
        self,
        model_transform: object = None,
        *,
        mesh_fields: Sequence[str] = (),
        mesh_globals: Sequence[str] = (),
        padding_side: Literal["left", "right"] = "right",
        model: Any = None,
    ) -> None:
        if padding_side not in ("left", "right"):
            raise DataError(f"padding_side must be 'left' or 'right', not {padding_side!r}")
        self.pad_id: int = getattr(model_transform, "pad_id", None) or 0
        self.mesh_tokens: int | None = getattr(model_transform, "mesh_tokens", None)
        self.concatenated_keys: Sequence[str] = (
            *getattr(model_transform, "concatenated_keys", ()),
            *FEATURE_KEYS,
            MESH_FEATURES,
        )
        self.mesh_fields = list(as_names(mesh_fields, "mesh_fields"))
        self.mesh_globals = list(as_names(mesh_globals, "mesh_globals"))
        self.padding_side = padding_side
        self._model = PackedModel(model, model_transform)
        self._refuses_meshes = _is_stock(model)
        self._missing = MissingFieldWarner()

    def __call__(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        for sample in samples:
            if "chosen_input_ids" in sample or "rejected_input_ids" in sample:
                advice = "use PreferenceCollator or padded_collate_dpo, with a trainer for preferences"
                raise DataError(f"Collator does not batch preference samples: {advice}")
            if "tokens" not in sample:
                hint = "With transformers' Trainer, set remove_unused_columns=False"
                raise DataError(f"a sample has no 'tokens', only {list(sample)}. {hint}")
            if self._refuses_meshes and sample.get("meshes"):
                raise DataError(
                    "a sample has meshes, which a stock model would pass over: wrap the model in "
                    "MeshLanguageModel, or end the mesh_transform with RenderViews or MeshToText"
                )
        if any(PACKED_SAMPLES in sample for sample in samples):
            return self._batch_packs([_as_pack(sample) for sample in samples])
        batch: dict[str, Any] = {
            "input_ids": self._pad([sample["tokens"] for sample in samples], self.pad_id),
            "attention_mask": self._pad([[1] * len(sample["tokens"]) for sample in samples], 0),
        }
        if any("labels" in sample for sample in samples):
            batch["labels"] = self._pad([sample["labels"] for sample in samples], IGNORE_INDEX)
        batch |= self._batch_meshes([sample.get("meshes", ()) for sample in samples])
        if any(len(sample.get("mesh_starts", ())) for sample in samples):
            batch["mesh_token_mask"] = self._pad([self._mesh_token_mask(sample) for sample in samples], 0)
        for key in dict.fromkeys(key for sample in samples for key in sample):
            if key in self.concatenated_keys:
                batch[key] = concatenate([torch.as_tensor(s[key]) for s in samples if key in s])
            elif key not in _NOT_PASSED_ON and key not in batch:
                batch[key] = self._batch_other(key, samples)
        return batch

    def _batch_packs(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        if self.padding_side != "right":
            raise DataError("packs are for training, and are padded on the right")
        groups = [pack[PACKED_SAMPLES] for pack in packs]
        samples = [sample for group in groups for sample in group]
        lengths = [sum(len(sample["tokens"]) for sample in group) for group in groups]
        rows = [
            {key: pack[key][:length] for key in ("tokens", "labels")}
            for pack, length in zip(packs, lengths, strict=True)
        ]
        batch: dict[str, Any] = {
            "input_ids": self._pad([row["tokens"] for row in rows], self.pad_id),
            "labels": self._pad([row["labels"] for row in rows], IGNORE_INDEX),
            "position_ids": self._model.positions(groups),
            # With a cache, or with an attention mask, a model does not look for samples in the positions.
            "use_cache": False,
        }
        batch |= self._batch_meshes([pack["meshes"] for pack in packs])
        if any(len(sample.get("mesh_starts", ())) for sample in samples):
            masks = [torch.cat([self._mesh_token_mask(sample) for sample in group]) for group in groups]
            batch["mesh_token_mask"] = self._pad(masks, 0)
        for key in dict.fromkeys(key for sample in samples for key in sample):
            if key in self.concatenated_keys:
                batch[key] = concatenate([torch.as_tensor(s[key]) for s in samples if key in s])
            elif key not in _NOT_PASSED_ON and key not in batch and key != "attention_mask":
                joined = _joined_by_pack(key, groups)
                holders = samples if joined is None else [r | j for r, j in zip(rows, joined, strict=True)]
                batch[key] = self._batch_other(key, holders)
        return batch

    def _batch_meshes(self, meshes_by_sample: Sequence[Sequence[AnyMesh]]) -> dict[str, torch.Tensor]:
        batch = collate_meshes(meshes_by_sample, MeshInputs(self.mesh_fields, self.mesh_globals))
        if "mesh_fields_missing" in batch:
            for mesh, name in product(chain.from_iterable(meshes_by_sample), self.mesh_fields):
                parts = parts_lacking(mesh, find_on_points(mesh, name))
                self._missing.warn(name, parts, "mesh_fields_missing")
        return batch

    def _pad(self, rows: Sequence[Any], value: int) -> torch.Tensor:
        tensors = [_from_list(row) if type(row) is list else torch.as_tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, self.padding_side)

    def _mesh_token_mask(self, sample: Mapping[str, Any]) -> torch.Tensor:
        if self.mesh_tokens is None:
            raise DataError("samples have 'mesh_starts', so Collator needs a transform with `mesh_tokens`")
        mask = torch.zeros(len(sample["tokens"]), dtype=torch.bool)
        for start in sample.get("mesh_starts", ()):
            mask[start : start + self.mesh_tokens] = True
        tokens = torch.as_tensor(sample["tokens"])
        marked = tokens[mask]
        # A run that is longer than mesh_tokens shows as a placeholder right after the marked ones.
        following = tokens[1:][mask[:-1] & ~mask[1:]]
        is_one_run_each = len(marked.unique()) <= 1 and not torch.isin(following, marked).any()
        n_meshes = len(sample.get(MESH_FEATURES, sample.get("meshes", ())))
        if len(marked) != self.mesh_tokens * n_meshes or not is_one_run_each:
            raise DataError(
                f"a sample does not have {self.mesh_tokens} placeholder tokens for each of its meshes. "
                "Was it made with another mesh_tokens?"
            )
        return mask

    def _batch_other(self, key: str, samples: Sequence[Mapping[str, Any]]) -> Any:
        """Pad numbers with zeros and stack them. Anything else stays a list with one item a sample."""
        values = [sample.get(key) for sample in samples]
        tensors = {index: _as_tensor(value) for index, value in enumerate(values) if value is not None}
        present = {index: tensor for index, tensor in tensors.items() if tensor is not None}
        if len(present) < len(tensors) or len(ranks := {t.ndim for t in present.values()}) != 1:
            return values
        if ranks == {0} and len(present) < len(samples):
            return values
        shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in present.values()), strict=True)]
        dtype = reduce(torch.promote_types, (tensor.dtype for tensor in present.values()))
        per_token = all(t.shape[:1] == (len(samples[index]["tokens"]),) for index, t in present.items())
        if per_token:
            shape[0] = max(len(sample["tokens"]) for sample in samples)
        n_whole = sum(list(tensor.shape) == shape for tensor in present.values())
        stacked = allocate([len(samples), *shape], dtype, zeroed=n_whole < len(samples))
        for index, tensor in present.items():
            place = [slice(size) for size in tensor.shape]
            if per_token and self.padding_side == "left":
                place[0] = slice(shape[0] - len(tensor), None)
            stacked[index][tuple(place)] = tensor
        return stacked


def count_trained(batch: Mapping[str, Any]) -> int:
    """Count the tokens that have a loss. Nothing predicts a row's first."""
    return int((batch["labels"][:, 1:] != IGNORE_INDEX).sum())


def _is_stock(model: Any) -> bool:
    """Whether it is one of transformers' own models, perhaps with a peft adapter or compiled."""
    model = without_adapter(getattr(model, "_orig_mod", model))
    return isinstance(model, torch.nn.Module) and type(model).__module__.startswith("transformers.")


def _as_pack(item: Mapping[str, Any]) -> Mapping[str, Any]:
    """Wrap a plain sample as a pack of one, since a mix of datasets can put it in a batch of packs."""
    return item if PACKED_SAMPLES in item else join_samples([item], len(item["tokens"]), 0)


def _joined_by_pack(key: str, packs: Packs) -> list[dict[str, torch.Tensor]] | None:
    """Concatenate each pack's images or per-token values. Return None for values of a whole sample."""
    pairs = [[(len(s["tokens"]), _as_tensor(s.get(key))) for s in pack] for pack in packs]
    present = [(n_tokens, tensor) for pack in pairs for n_tokens, tensor in pack if tensor is not None]
    if not present or len(present) < sum(s.get(key) is not None for pack in packs for s in pack):
        return None
    if all(tensor.ndim == RANKS_IN_A_ROW.get(key) for _, tensor in present):
        parts = [[tensor for _, tensor in pack if tensor is not None] for pack in pairs]
    elif all(tensor.shape[:1] == (n_tokens,) for n_tokens, tensor in present):
        like = present[0][1]
        parts = [[like.new_zeros(n, *like.shape[1:]) if t is None else t for n, t in pack] for pack in pairs]
    else:
        return None
    return [{key: concatenate(tensors)} if tensors else {} for tensors in parts]


def _as_tensor(value: object) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return torch.tensor(np.array(value)) if value.dtype.kind in "biuf" else None
    items = value if isinstance(value, list) else [value]
    if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in set(map(type, items))):
        return None
    if items is not value:
        return torch.tensor(value)
    # An empty list has no type of its own, and bool yields to that of the other samples.
    return _from_list(items) if items else torch.empty(0, dtype=torch.bool)


def _from_list(items: list[Any]) -> torch.Tensor:
    # NumPy reads a list of integers several times faster than torch.
    if set(map(type, items)) == {int}:
        return torch.from_numpy(np.array(items, np.int64))
    return torch.tensor(items)


class PreferenceCollator(Collator):
    """A `Collator` for pairs: a batch of all the chosen samples, then all the rejected, with their media."""

    def __call__(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return super().__call__([one_side(sample, side) for side in SIDES for sample in samples])
