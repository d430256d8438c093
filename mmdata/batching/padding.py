"""The collate functions that torchtune's recipes call."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from mmdata.datasets.sample import one_side
from mmdata.datasets.sizes import PACKED_SAMPLES
from mmdata.errors import DataError, suggest
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.transforms.messages.chosen_rejected import SIDES

Batch = Sequence[Mapping[str, Any]]


def left_pad_sequence(
    sequences: Sequence[torch.Tensor], batch_first: bool = False, padding_value: float = 0
) -> torch.Tensor:
    """Stack tensors of unequal length, padded at the start."""
    return pad_sequence(list(sequences), batch_first, padding_value, "left")


def padded_collate(
    batch: Batch, *, pad_direction: str, keys_to_pad: Sequence[str], padding_idx: int | Mapping[str, int]
) -> dict[str, Any]:
    """Pad `keys_to_pad` on the "left" or "right", with one value for all or one for each key.

    Other keys become a tensor if they hold numbers of one shape, and a list of the samples' values if not.
    """
    check_direction(pad_direction)
    if isinstance(keys_to_pad, str) or not keys_to_pad:
        raise DataError(f"keys_to_pad must be a list of one or more keys, not {keys_to_pad!r}")
    values = padding_idx if isinstance(padding_idx, Mapping) else dict.fromkeys(keys_to_pad, padding_idx)
    if set(values) != set(keys_to_pad):
        raise DataError(f"padding_idx has the keys {list(values)}, but keys_to_pad is {list(keys_to_pad)}")
    others = dict.fromkeys(key for sample in batch for key in sample if key not in values)
    stacked = {key: _stack_if_even([sample.get(key) for sample in batch]) for key in others}
    return stacked | {key: pad_key(batch, key, value, pad_direction) for key, value in values.items()}


def padded_collate_sft(batch: Batch, padding_idx: int = 0, ignore_idx: int = IGNORE_INDEX) -> dict[str, Any]:
    """Pad "tokens" and "labels" on the right, to one length. Only `Collator` keeps images and meshes."""
    _warn_of_media(batch, "Collator")
    return pad_tokens_and_labels(batch, padding_idx, ignore_idx)


def padded_collate_dpo(
    batch: Batch, padding_idx: int = 0, ignore_idx: int = IGNORE_INDEX
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the tokens and labels of all chosen samples, then all rejected ones, padded on the right."""
    samples = [one_side(pair, side) for side in SIDES for pair in batch]
    _warn_of_media(samples, "PreferenceCollator")
    return pad_key(samples, "tokens", padding_idx), pad_key(samples, "labels", ignore_idx)


def padded_collate_packed(batch: Batch) -> dict[str, torch.Tensor]:
    """Stack the "tokens", "labels" and "input_pos" of packs, for a model that takes torchtune's arguments.

    "mask" has the shape (packs, tokens, tokens), and is true where a token may attend: to itself, and to the
    earlier tokens of its sample.
    """
    keys = ("tokens", "labels", "input_pos")
    for pack in batch:
        if missing := [key for key in (*keys, "seq_lens") if key not in pack]:
            raise DataError(
                f"an item has no {missing}: padded_collate_packed takes the packs of a PackedDataset"
            )
    lengths = {len(pack[key]) for pack in batch for key in keys} | {int(sum(p["seq_lens"])) for p in batch}
    if len(lengths) != 1:
        raise DataError(f"the packs of a batch must have one length, and have {sorted(lengths)}")
    _warn_of_media([sample for pack in batch for sample in pack.get(PACKED_SAMPLES, ())], "Collator")
    owners = torch.stack([torch.repeat_interleave(torch.as_tensor(pack["seq_lens"])) for pack in batch])
    stacked = {key: torch.stack([torch.as_tensor(pack[key]) for pack in batch]) for key in keys}
    return stacked | {"mask": (owners[:, :, None] == owners[:, None, :]).tril_()}


def check_direction(direction: str) -> None:
    if direction not in ("left", "right"):
        raise DataError(f"pad_direction must be 'left' or 'right', not {direction!r}")


def pad_key(batch: Batch, key: str, value: int, direction: str = "right") -> torch.Tensor:
    for sample in batch:
        if PACKED_SAMPLES in sample:
            raise DataError(
                "the samples of a pack would see each other: use Collator or padded_collate_packed"
            )
        if key not in sample:
            raise DataError(f"a sample has no {key!r}. {suggest(key, sample)}")
    return pad_sequence([torch.as_tensor(sample[key]) for sample in batch], True, value, direction)


def pad_tokens_and_labels(batch: Batch, padding_idx: int, ignore_idx: int) -> dict[str, Any]:
    values = {"tokens": padding_idx, "labels": ignore_idx}
    padded = {key: pad_key(batch, key, value).long() for key, value in values.items()}
    length = max(tensor.shape[1] for tensor in padded.values())
    return {
        key: torch.nn.functional.pad(tensor, (0, length - tensor.shape[1]), value=values[key])
        for key, tensor in padded.items()
    }


def _stack_if_even(values: list[Any]) -> Any:
    if all(isinstance(value, torch.Tensor) for value in values):
        return torch.stack(values) if len({value.shape for value in values}) == 1 else values
    if not all(map(_holds_numbers, values)):
        return values
    try:
        return torch.tensor(values)
    except (TypeError, ValueError):
        return values


def _holds_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_holds_numbers, value))
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray)


def _warn_of_media(batch: Batch, instead: str) -> None:
    if any(len(s.get("meshes", ())) or s.keys() & {"pixel_values", "encoder_input"} for s in batch):
        warnings.warn(f"the batch leaves out the samples' images and meshes: use {instead}", stacklevel=3)
