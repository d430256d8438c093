"""What each family of vision models takes beside its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from mmdata.errors import Code, DataError


@dataclass(frozen=True)
class _Family:
    stacked: tuple[str, ...] = ()  # Inputs that have an axis for the samples of a batch.
    concatenated: tuple[str, ...] = ()  # Inputs that hold the images of all samples end to end.
    token_types: str | None = None  # The input that tells image tokens from text.
    brackets: tuple[str, str] = ("", "")  # What the template writes around an image's placeholders.


# Whole patches for each family, in case resizing is turned off.
_TRIAL_SIZE = (224, 224)
_IDEFICS3 = _Family(stacked=("pixel_values", "pixel_attention_mask"))
_QWEN_VL = _Family(
    concatenated=("pixel_values", "image_grid_thw"),
    token_types="mm_token_type_ids",
    brackets=("<|vision_start|>", "<|vision_end|>"),
)
# Other processors lay out pixels and positions in ways that the collator would get wrong without an error.
FAMILIES = {
    "Idefics3Processor": _IDEFICS3,
    "SmolVLMProcessor": _IDEFICS3,
    "LlavaProcessor": _Family(concatenated=("pixel_values",)),
    "LlavaNextProcessor": _Family(concatenated=("pixel_values", "image_sizes")),
    "Qwen2VLProcessor": _QWEN_VL,
    "Qwen2_5_VLProcessor": _QWEN_VL,
    "Qwen3VLProcessor": _QWEN_VL,
    "Gemma3Processor": _Family(concatenated=("pixel_values",), token_types="token_type_ids"),
}


class VisionInputs:
    """Runs a processor of one of the `FAMILIES`. A tokenizer counts as one that takes no images."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._family = FAMILIES.get(type(processor).__name__, _Family())
        self.image_processor = getattr(processor, "image_processor", None)
        self.concatenated_keys = self._family.concatenated

    def check_settings(self) -> None:
        """Try the settings on a blank image, or a bad one would fail at a row, which would get the blame."""
        if self._family == _Family():
            return
        try:
            self.of_images([Image.new("RGB", _TRIAL_SIZE)])
        except Exception as error:  # Each processor has its own kinds.
            reason = "processor_kwargs has a value that the processor cannot use"
            raise DataError(f"{reason}: {' '.join(str(error).split())}") from error

    def of_images(self, images: list[Image.Image]) -> tuple[list[str], dict[str, Any]]:
        """Return the placeholder text of each image, and the model's inputs for all."""
        if not images:
            return [], {}
        if self._family == _Family():
            raise DataError(
                f"the row has an image, but {self._processor.name_or_path} reads only text. "
                "To leave images out, set column_map['image'] to None",
                code=Code.UNSUPPORTED_MEDIA,
            )
        try:
            output = self._processor(
                text=[self._processor.image_token * len(images)],
                images=[images],
                return_tensors="pt",
                return_text_replacement_offsets=True,
            )
        except ValueError as error:
            reason = f"the model's processor refuses an image: {error}"
            raise DataError(reason, code=Code.BAD_IMAGE) from error
        inputs = {key: output[key][0] for key in self._family.stacked if key in output}
        inputs |= {key: output[key] for key in self._family.concatenated}
        if "pixel_attention_mask" in inputs:
            inputs["pixel_attention_mask"] = inputs["pixel_attention_mask"].bool()
        return [each["replacement"] for each in output["text_replacement_offsets"][0]], inputs

    def of_tokens(self, tokens: Sequence[int]) -> dict[str, list[int]]:
        if self._family.token_types is None:
            return {}
        return {self._family.token_types: self._processor.create_mm_token_type_ids([tokens])[0]}

    def with_brackets(self, text: str, span: tuple[int, int]) -> tuple[int, int]:
        """Widen an image's span of the text, so that a cut never parts the image from its brackets."""
        (left, right), (start, stop) = self._family.brackets, span
        if text.endswith(left, 0, start) and text.startswith(right, stop):
            return start - len(left), stop + len(right)
        return span
