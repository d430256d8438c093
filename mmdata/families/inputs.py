"""What a vision model takes beside its tokens, for any processor that passes the trial."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL import Image

from mmdata.errors import Code, DataError
from mmdata.families.layout import InputLayout, MismatchError, find_layout, process_row
from mmdata.families.pixels import call_settings, standalone_image_processor
from mmdata.families.tiling import is_tiling, passes_trial, tile_images


class VisionInputs:
    """Runs a processor on one sample at a time. A tokenizer counts as one that takes no images.

    Attributes:
        image_processor: Gives the processor's pixels by itself. None if there are none, or it would not.
        keys: The names of all the inputs that a sample with images has.
    """

    def __init__(self, processor: Any) -> None:
        from transformers import PreTrainedTokenizerBase

        self._processor = processor
        self._layout, self.image_processor = InputLayout(), None
        if not isinstance(processor, PreTrainedTokenizerBase):
            try:
                self._layout, rows, batch = find_layout(processor)
            except MismatchError as error:
                reason = f"a {type(processor).__name__} is not supported: {error}"
                raise DataError(reason, code=Code.BAD_MODEL) from error
            self.image_processor = standalone_image_processor(processor, rows, batch["pixel_values"])
        self.concatenated_keys = self._layout.concatenated
        self.keys = (*self._layout.stacked, *self._layout.concatenated)

    def of_images(self, images: list[Image.Image]) -> tuple[list[str], dict[str, Any]]:
        """Return the placeholder text of each image, and the model's inputs for all."""
        if not images:
            return [], {}
        if not self.keys:
            raise DataError(
                f"the row has an image, but {self._processor.name_or_path} reads only text. "
                "To leave images out, set column_map['image'] to None",
                code=Code.UNSUPPORTED_MEDIA,
            )
        try:
            return self._by_tiling(images) if self._can_tile() else self._by_processor(images)
        except ValueError as error:
            reason = f"the model's processor refuses an image: {error}"
            raise DataError(reason, code=Code.BAD_IMAGE) from error

    def _by_processor(self, images: list[Image.Image]) -> tuple[list[str], dict[str, Any]]:
        return self._layout.split(process_row(self._processor, images))

    def _by_tiling(self, images: list[Image.Image]) -> tuple[list[str], dict[str, Any]]:
        outputs = tile_images(self._processor.image_processor, images)
        texts = [self._processor.replace_image_token(outputs, number) for number in range(len(images))]
        return texts, {key: outputs[key][0] for key in self.keys}

    def _can_tile(self) -> bool:
        if not (is_tiling(self._processor) and is_tiling(self._processor.image_processor)):
            return False
        # A trial holds only for the settings that it ran with, and the user may change them at any time.
        settings = repr((vars(self._processor.image_processor), call_settings(self._processor)))
        if settings not in self._trials:
            self._trials[settings] = passes_trial(self._by_tiling, self._by_processor)
        return self._trials[settings]

    @cached_property
    def _trials(self) -> dict[str, bool]:
        """Whether each trial passed. As a cached property, it stays out of a store's recipe."""
        return {}

    def of_tokens(self, tokens: Sequence[int]) -> dict[str, list[int]]:
        if self._layout.token_types is None:
            return {}
        return {self._layout.token_types: self._processor.create_mm_token_type_ids([tokens])[0]}

    def with_brackets(self, text: str, span: tuple[int, int]) -> tuple[int, int]:
        """Widen an image's span of the text, so that a cut never parts the image from its brackets."""
        (left, right), (start, stop) = self._layout.brackets, span
        if text.endswith(left, 0, start) and text.startswith(right, stop):
            return start - len(left), stop + len(right)
        return span
