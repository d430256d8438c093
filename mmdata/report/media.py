"""Summaries of images and meshes for `inspect`, computed once for each file."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import xxhash
from PIL.Image import Image

from mmdata.io.images import ImageSource
from mmdata.io.lru_cache import LRUCache
from mmdata.io.url_paths import url_name
from mmdata.mesh.any_mesh import fields_of, parts_of
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.tensors.fields import real_values
from mmdata.mesh.tensors.named_fields import Field
from mmdata.mesh.tensors.textures import is_texture_field
from mmdata.report.findings import FieldRange
from mmdata.store.building.media.row_media import RowMedia

T = TypeVar("T")

_DECODED_BYTES = 64 << 20
_FACTS_BYTES = 64 << 20
# A mesh may be larger than memory.
_CHUNK_ROWS = 1 << 18


@dataclass(frozen=True)
class Facts:
    """A medium's summary: `size` is (width, height) or (points, cells), and `digest` hashes its values."""

    kind: str
    digest: int
    size: tuple[int, int]
    fields: dict[str, FieldRange] = field(default_factory=dict)
    file: str | None = None


class MediaCache:
    def __init__(self) -> None:
        self.decoded = LRUCache(_DECODED_BYTES)
        self.facts = LRUCache(_FACTS_BYTES)


class WatchedMedia(RowMedia):
    """Loads one row's media, and remembers the file that each came from."""

    def __init__(self, cache: MediaCache) -> None:
        super().__init__(cache.decoded)
        self._facts = cache.facts
        self._loaded: list[tuple[Any, Facts]] = []

    def image(self, source: ImageSource) -> Image:
        return self._noted(super().image(source), source)

    def mesh(self, source: object, file_type: str | None) -> AnyMesh:
        return self._noted(super().mesh(source, file_type), source)

    def with_globals(self, mesh: AnyMesh, values: Mapping[str, torch.Tensor]) -> AnyMesh:
        # From the file's summary, so that a mesh which many rows share is summed up once.
        own, added = self.facts(mesh), facts_of(Mesh(torch.empty(0, 3), global_data=dict(values)))
        digest = xxhash.xxh3_64_intdigest(f"{own.digest} {added.digest}".encode())
        facts = replace(own, digest=digest, fields=own.fields | added.fields)
        self._loaded.append((changed := super().with_globals(mesh, values), facts))
        return changed

    def _noted(self, medium: T, source: object) -> T:
        if isinstance(source, Path):
            key = (isinstance(medium, Image), source)
            facts = self._facts.get(key, lambda: facts_of(medium), lambda _: 0)
            self._loaded.append((medium, replace(facts, file=os.fspath(source))))
        elif isinstance(source, str):
            self._loaded.append((medium, replace(facts_of(medium), file=url_name(source))))
        return medium

    def facts(self, medium: Any) -> Facts:
        return next((facts for known, facts in self._loaded if known is medium), None) or facts_of(medium)


def facts_of(medium: Any) -> Facts:
    if isinstance(medium, AnyMesh):
        return _mesh_facts(medium)
    if not isinstance(medium, Image):  # A message transform of the user's may hand on arrays.
        values = np.ascontiguousarray(medium)
        return Facts("image", xxhash.xxh3_64_intdigest(values.tobytes()), (0, 0))
    digest = xxhash.xxh3_64(repr((medium.mode, medium.size)).encode())
    digest.update(medium.tobytes())
    return Facts("image", digest.intdigest(), medium.size)


def _mesh_facts(mesh: AnyMesh) -> Facts:
    parts, digest = parts_of(mesh), xxhash.xxh3_64()
    geometry = [Field(name, getattr(part, name)) for part in parts for name in ("points", "cells")]
    ranges: dict[str, FieldRange] = {}
    for name, value in [*geometry, *sorted(fields_of(mesh), key=lambda each: each.name)]:
        digest.update(ascii(name).encode())
        for values in _as_doubles(value):
            digest.update(values.data)
            if name != "cells" and not is_texture_field(name):
                _widen(ranges.setdefault(name, FieldRange(meshes=1)), values)
    size = (sum(part.n_points for part in parts), sum(part.n_cells for part in parts))
    return Facts("mesh", digest.intdigest(), size, ranges)


def _as_doubles(value: object) -> Iterator[np.ndarray]:
    """Yield chunks of a field as float64, so that a mesh has the same digest in every file format."""
    if (values := real_values(value)) is None:
        return
    rows = torch.atleast_1d(values)
    for start in range(0, len(rows) if rows.numel() else 0, _CHUNK_ROWS):
        yield rows[start : start + _CHUNK_ROWS].double().numpy(force=True).ravel()


def _widen(known: FieldRange, values: np.ndarray) -> None:
    lowest, highest = float(values.min()), float(values.max())
    if math.isfinite(lowest) and math.isfinite(highest):
        include(known, lowest, highest)
        return
    known.non_finite = 1
    if len(finite := values[np.isfinite(values)]):
        _widen(known, finite)


def include(known: FieldRange, lowest: float | None, highest: float | None) -> None:
    if lowest is not None and highest is not None:
        known.min = lowest if known.min is None else min(known.min, lowest)
        known.max = highest if known.max is None else max(known.max, highest)
