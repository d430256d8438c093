"""The part of a sample that is made at read time: pixels, meshes in folders, and random steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mmdata.errors import StoreError
from mmdata.io.images import load_image
from mmdata.io.rows.row_globals import with_globals
from mmdata.store.format import mesh_steps
from mmdata.store.format.mesh_leaves import copy_of
from mmdata.store.format.pixels import PixelConverter
from mmdata.store.format.records import Decoder
from mmdata.store.format.references import open_reference
from mmdata.store.reading.augmented_images import AugmentedImages, image_stages_of
from mmdata.store.reading.step_errors import carrying_errors
from mmdata.transforms.meshes.compose import MeshTransform, apply_transform, steps_of
from mmdata.transforms.meshes.sampling import SamplePoints

# A first step that edits nothing and gives little, and so may read a view of the shard. Then the other steps.
_Steps = tuple[MeshTransform | None, MeshTransform]


class Restorer:
    def __init__(
        self, settings: Mapping[str, Any], mesh_transform: Any, image_transform: Any, pixels: str, store: str
    ) -> None:
        self._store = store
        image_stages = image_stages_of(image_transform)
        self._as_uint8 = pixels == "uint8"
        self._has_other_pixels = settings.get("other_pixels", False)
        self._steps_cache: dict[tuple[int, int, bool], _Steps] = {}
        try:
            self.pixels = [PixelConverter(described) for described in settings.get("image_processors", ())]
            self._described = settings.get("mesh_transforms", ())
            self.transforms = mesh_steps.restore(self._described, mesh_transform)
            self._augmented = AugmentedImages(settings, image_stages, self._as_uint8)
        except (ValueError, LookupError, TypeError, RuntimeError, AttributeError) as error:
            raise StoreError(f"the manifest's contents are damaged: {error!r}") from error
        if self._as_uint8:
            self.uint8_converter()

    def uint8_converter(self) -> PixelConverter:
        """Return the one converter that normalizes every batch of this store, or raise StoreError."""
        if len(self.pixels) != 1 or self._has_other_pixels:
            raise StoreError("uint8 pixels need a store whose images all come from one HuggingFaceTransform")
        if not self.pixels[0].marks_padding:
            raise StoreError("this model's batches do not mark their padding, so its pixels cannot be uint8")
        return self.pixels[0]

    def restore(
        self, kind: str, parts: Any, decoder: Decoder, *, epoch: int, row_offset: int, made: dict[str, Any]
    ) -> Any:
        """Make a deferred value. `made` starts empty for each sample, and holds what its values share."""
        match kind, parts:
            case "tiles", [number, shape, tiles]:
                uint8_pixels = decoder.viewing()(tiles)
                return self.pixels[number].from_tiles(uint8_pixels, shape, self._as_uint8)
            case "all_true", [shape]:
                return torch.from_numpy(np.ones(shape, bool))
            case "encoded", [number, shape, files]:
                images = [load_image(data) for data in decoder(files)]
                return self.pixels[number].process(images, shape, self._as_uint8)
            case "augmented", _:
                return self._augmented.restore(parts, decoder, epoch, row_offset, made)
            case "mesh_folder", [folder, stamp]:
                return open_reference(folder, stamp)
            case "mesh_folder", [folder, stamp, values]:
                return with_globals(open_reference(folder, stamp), decoder(values))
            case "drawn", [source, is_large, number, first, seed, row, position]:
                draw, rest = self._read_time_steps(number, first, is_large)
                key = (seed, epoch, row + row_offset, position)
                mesh = (decoder.viewing() if draw else decoder.remapped() if is_large else decoder)(source)
                with carrying_errors(row + row_offset):
                    if draw:  # The cloud shares the view's global data.
                        mesh = copy_of(apply_transform(draw, mesh, key))
                    return apply_transform(rest, mesh, key)
        raise ValueError(f"unknown kind of value {kind!r}")

    def _read_time_steps(self, number: int, first: int, is_large: bool) -> _Steps:
        if (number, first, is_large) not in self._steps_cache:
            if (transform := self.transforms[number]) is None:
                needed = [each for each in self._described if mesh_steps.user_steps(each)]
                what = "the same transform" if len(needed) == 1 else f"a list of the {len(needed)} transforms"
                names = ", ".join(mesh_steps.user_steps(needed))
                raise StoreError(
                    f"the store runs {names} at read time, and holds no code: "
                    f"pass {what} again, as PreparedDataset(path, mesh_transform=...)",
                    file=self._store,
                )
            draw, start = None, first
            if is_large and type(steps_of(transform)[first]) is SamplePoints:
                draw, start = mesh_steps.only_steps(transform, first, first + 1), first + 1
            self._steps_cache[number, first, is_large] = draw, mesh_steps.only_steps(transform, start)
        return self._steps_cache[number, first, is_large]
