"""How a processor lays out its inputs. It is read off a trial batch, and then checked against that batch."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmdata.errors import DataError
from mmdata.families.joining import concatenate

Rows = Sequence[list[Image.Image]]

# Sizes of the images in each row. Thin ones make few tiles. Squares serve where nothing is resized or padded.
_TRIALS = ([[(448, 112)], [(96, 400), (120, 30)]], [[(224, 224)] * 2] * 2)
_TEXT_KEYS = ("input_ids", "attention_mask", "text_replacement_offsets")


class MismatchError(Exception):
    """A batch that is made a sample at a time would not be the processor's own."""


@dataclass(frozen=True)
class InputLayout:
    stacked: tuple[str, ...] = ()  # Inputs that have an axis for the samples of a batch.
    concatenated: tuple[str, ...] = ()  # Inputs that hold the images of all samples end to end.
    token_types: str | None = None  # The input that tells image tokens from text.
    brackets: tuple[str, str] = ("", "")  # What the template writes around an image's placeholders.

    def split(self, output: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """Return each image's placeholder text and the sample's image inputs, from `process_row`'s output."""
        inputs = {key: output[key][0] for key in self.stacked}
        inputs |= {key: output[key] for key in self.concatenated}
        if "pixel_attention_mask" in inputs:
            inputs["pixel_attention_mask"] = inputs["pixel_attention_mask"].bool()
        return [each["replacement"] for each in output["text_replacement_offsets"][0]], inputs


def process_row(processor: Any, images: list[Image.Image]) -> Any:
    text = processor.image_token * len(images)
    return processor(text=[text], images=[images], return_tensors="pt", return_text_replacement_offsets=True)


def trial_rows(trial: int = 0) -> Rows:
    rng = np.random.default_rng(0)
    return [
        [Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8)) for width, height in row]
        for row in _TRIALS[trial]
    ]


def find_layout(processor: Any) -> tuple[InputLayout, Rows, Mapping[str, Any]]:
    """Return the layout, the trial's images and the processor's batch of them, or raise MismatchError."""
    if getattr(processor, "image_processor", None) is None:
        raise MismatchError("it has no image processor")
    rows, texts, own = _own_batch(processor)
    try:
        outputs = [process_row(processor, images) for images in rows]
    except Exception as error:  # Each processor has its own kinds.
        raise MismatchError(f"it cannot process images apart from their text: {_line(error)}") from error
    layout = _read_layout(processor, texts[-1], own, outputs[-1])
    _check(processor, layout, texts, own, outputs)
    return layout, rows, own


def _own_batch(processor: Any) -> tuple[Rows, list[str], Mapping[str, Any]]:
    if processor.tokenizer.pad_token is None:
        processor = copy.deepcopy(processor)
        processor.tokenizer.pad_token_id = 0
    for trial in range(len(_TRIALS)):
        rows = trial_rows(trial)
        texts = [_text_for(processor, len(images)) for images in rows]
        try:
            return rows, texts, processor(text=texts, images=rows, padding=True, return_tensors="pt")
        except Exception as error:  # Each processor has its own kinds.
            failure = error
    raise DataError(f"the processor fails on a trial image. Check processor_kwargs: {_line(failure)}")


def _text_for(processor: Any, n_images: int) -> str:
    if not processor.chat_template:
        return str(processor.image_token * n_images + "Which?")
    content = [*[{"type": "image"}] * n_images, {"type": "text", "text": "Which?"}]
    try:
        text: str = processor.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    except Exception:  # The template takes plain strings, or needs variables that the transform gives it.
        text = ""
    if text.count(processor.image_token) == n_images:
        return text
    return str(processor.image_token * n_images + "Which?")


def _read_layout(processor: Any, text: str, own: Mapping[str, Any], of_two: Mapping[str, Any]) -> InputLayout:
    """Sort the processor's keys, going by its output for a row of two images."""
    if "pixel_values" not in own:
        raise MismatchError(
            f"it gives no 'pixel_values', only {[key for key in own if key not in _TEXT_KEYS]}"
        )
    if len((of_two.get("text_replacement_offsets") or [()])[0]) != 2:
        raise MismatchError("it does not say which tokens stand for each image")
    stacked, concatenated, token_types = list[str](), list[str](), None
    for key in (key for key in own if key not in _TEXT_KEYS):
        if not torch.is_tensor(own[key]) or not torch.is_tensor(value := of_two.get(key)) or not value.ndim:
            raise MismatchError(f"its {key!r} is not a tensor of samples or images")
        if own[key].shape[:2] == own["input_ids"].shape and value.shape[:2] == of_two["input_ids"].shape:
            # Types that are all zero come from the tokenizer, and say nothing.
            token_types = key if own[key].any() and token_types is None else token_types
        else:
            (stacked if len(value) == 1 and value.ndim > 2 else concatenated).append(key)
    return InputLayout(tuple(stacked), tuple(concatenated), token_types, _brackets(processor, text))


def _brackets(processor: Any, text_of_two: str) -> tuple[str, str]:
    before, between, after = text_of_two.split(processor.image_token)
    added = [token.content for token in processor.tokenizer.added_tokens_decoder.values()]
    left = [token for token in added if token.strip() and before.endswith(token) and between.endswith(token)]
    right = [
        token for token in added if token.strip() and after.startswith(token) and between.startswith(token)
    ]
    return max(left, key=len, default=""), max(right, key=len, default="")


def _check(
    processor: Any, layout: InputLayout, texts: list[str], own: Mapping[str, Any], outputs: list[Any]
) -> None:
    samples = [layout.split(output) for output in outputs]
    for key in (*layout.stacked, *layout.concatenated):
        parts = [inputs[key][None] if key in layout.stacked else inputs[key] for _, inputs in samples]
        if len({part.ndim for part in parts}) > 1:
            raise MismatchError(f"its {key!r} has other axes for one image than for two")
        _compare(key, concatenate(parts), own[key])
    for row, (text, (image_texts, _)) in enumerate(zip(texts, samples, strict=True)):
        is_real = own["attention_mask"][row].bool()
        tokens = processor.tokenizer.encode(_expanded(text, processor.image_token, image_texts))
        _compare("input_ids", torch.tensor(tokens), own["input_ids"][row][is_real])
        for key in own.keys() - {*_TEXT_KEYS, *layout.stacked, *layout.concatenated}:
            types = processor.create_mm_token_type_ids([tokens])[0]
            ours = torch.tensor(types) * (key == layout.token_types)
            _compare(key, ours, own[key][row][is_real])


def _expanded(text: str, image_token: str, image_texts: list[str]) -> str:
    remaining = iter(image_texts)
    return re.sub(re.escape(image_token), lambda _: next(remaining), text)


def _compare(key: str, ours: torch.Tensor, own: torch.Tensor) -> None:
    if ours.shape != own.shape:
        shapes = f"{list(own.shape)}, where ours would have {list(ours.shape)}"
        raise MismatchError(f"in a trial batch, its {key!r} has the shape {shapes}")
    if n_different := int((ours != own).sum()):
        raise MismatchError(f"in a trial batch, {n_different} values of its {key!r} differ from ours")


def _line(error: Exception) -> str:
    return " ".join(str(error).split())
