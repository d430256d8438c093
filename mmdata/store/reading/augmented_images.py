"""Image inputs that are made at read time: from the files' bytes, by a transform and the image processor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL.Image import Image

from mmdata.datasets.sample import RandomKey
from mmdata.datasets.stages import ImageStage
from mmdata.errors import StoreError
from mmdata.io.images import load_image
from mmdata.store.format.pixels import PixelConverter
from mmdata.store.format.records import Decoder
from mmdata.store.reading.step_errors import carrying_errors


def describe_image_transform(transform: object) -> dict[str, str]:
    return {"user": getattr(transform, "__name__", type(transform).__name__)}


def image_stages_of(given: Any) -> list[ImageStage]:
    """Make a stage of each transform that a reader was given: none, one, or a list."""
    passed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    return [ImageStage(each) for each in passed]


def _check_stages(stages: Sequence[ImageStage], described: Sequence[Any]) -> None:
    if [describe_image_transform(stage.transform) for stage in stages] == list(described):
        return
    if not described:
        raise StoreError("the store runs no image transform, so leave out image_transform")
    what = "the same transform" if len(described) == 1 else f"a list of the {len(described)} transforms"
    raise StoreError(
        f"the store runs {', '.join(each['user'] for each in described)} on its images, and holds no code: "
        f"pass {what} again, as PreparedDataset(path, image_transform=...), or use the store's config"
    )


def sizes_of(images: Sequence[Image]) -> list[list[int]]:
    return [list(image.size) for image in images]


def other_size_reason(sizes: list[list[int]], stored: list[list[int]], epoch: int) -> str:
    now, first = next(pair for pair in zip(sizes, stored, strict=True) if pair[0] != pair[1])
    return (
        f"the image transform gives {now[0]} x {now[1]} pixels in epoch {epoch}, but a store's tokens are "
        f"those of {first[0]} x {first[1]}, and this model's tokens depend on the size"
    )


def as_input(output: Any, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor | None:
    """Give an image processor's output the shape and type that it has in a sample, if it can have them."""
    if output is None or (values := torch.as_tensor(output)).numel() != math.prod(shape):
        return None
    return values.reshape(tuple(shape)).to(dtype)


class AugmentedImages:
    """Restores the values of the kind "augmented"."""

    def __init__(self, settings: Mapping[str, Any], stages: list[ImageStage], as_uint8: bool) -> None:
        _check_stages(stages, settings.get("image_transforms", ()))
        self._stages = stages
        self._processors = list(map(PixelConverter, settings["image_processors"])) if stages else []
        self._as_uint8 = as_uint8

    def restore(
        self, parts: Any, decoder: Decoder, epoch: int, row_offset: int, made: dict[str, Any]
    ) -> torch.Tensor:
        """Give one input. `made` keeps the others of the sample, so that its images are processed once."""
        name, shape, dtype_name, (*source, row) = parts
        source.append(row + row_offset)
        # Each is taken out, so that the two sides of a pair share no tensor.
        if name not in made.get(source_key := repr(source), ()):
            made[source_key] = self._outputs(decoder(source), epoch)
        dtype = torch.uint8 if self._as_uint8 and name == "pixel_values" else _dtype(dtype_name)
        if (value := as_input(made[source_key].pop(name, None), decoder(shape), dtype)) is None:
            raise StoreError(
                f"the image processor no longer gives {name} of the shape {shape}, which the stored tokens "
                "need: prepare the store again, or train on the dataset itself",
                row=source[-1],
            )
        return value

    def _outputs(self, source: list[Any], epoch: int) -> dict[str, Any]:
        processor_number, stage_number, files, sizes, seed, row = source
        processor: PixelConverter = self._processors[processor_number]
        stage, originals = self._stages[stage_number], [load_image(data) for data in files]
        with carrying_errors(row):
            images = stage.apply_to_all(originals, RandomKey(seed, epoch, row))
            if sizes is not None and sizes_of(images) != sizes:
                advice = "End the transform with a fixed size, or train on the dataset itself"
                raise StoreError(f"{other_size_reason(sizes_of(images), sizes, epoch)}. {advice}")
            return processor.outputs(images, self._as_uint8)


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"unknown dtype {name!r}")
    return dtype
