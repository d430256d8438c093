"""A few samples to show: one of each kind, and others from all over the split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from mmdata.datasets.sample import Sample
from mmdata.mesh.domain import AnyMesh
from mmdata.report.findings import Example, Picture
from mmdata.report.media import Facts
from mmdata.report.pictures import image_picture, mesh_picture, needs_cuts
from mmdata.report.spans import decoder_of, spans_of_messages, spans_of_tokens
from mmdata.report.survey import Survey
from mmdata.report.tally import count_cut, count_trained
from mmdata.report.watching import Visit
from mmdata.reprs import counted

_MAX_PICTURES = 8
# Points and cells together, since drawing reads all of them into memory.
_MAX_DRAWN_ELEMENTS = 3_000_000


class Examples:
    def __init__(self, survey: Survey, n_rows: int | None, mesh_fields: Sequence[str]) -> None:
        self._survey, self._mesh_fields = survey, mesh_fields
        self._count = survey.scope.n_examples
        self._step = max((n_rows or 0) // max(self._count, 1), 1)
        self._first_of_kinds: dict[object, tuple[int, Example]] = {}
        self._evenly_spaced: list[tuple[int, Example]] = []

    def offer(self, position: int, visit: Visit) -> None:
        kinds = {facts.kind for _, facts in visit.media}
        kind = (*sorted(kinds), *(("pixel_values" in s, count_cut(s) > 0) for s in visit.sides.values()))
        n_kept = len(self._first_of_kinds) + len(self._evenly_spaced)
        if kind not in self._first_of_kinds and len(self._first_of_kinds) < self._count:
            self._first_of_kinds[kind] = position, self._example(visit)
        elif n_kept < self._count and position >= n_kept * self._step:
            self._evenly_spaced.append((position, self._example(visit)))

    def result(self) -> list[Example]:
        chosen = [*self._first_of_kinds.values(), *self._evenly_spaced][: self._count]
        return [example for _, example in sorted(chosen, key=lambda each: each[0])]

    def _example(self, visit: Visit) -> Example:
        sides, decode = visit.sides, decoder_of(self._survey.transform)
        if self._survey.has_tokens:
            texts = {side: spans_of_tokens(sample, decode) for side, sample in sides.items()}
            summary = "; ".join(f"{side} {_summary(sample)}".lstrip() for side, sample in sides.items())
        else:
            texts = dict(zip(sides, map(spans_of_messages, visit.given), strict=False))
            summary = ""
        shown = list(_captioned_media(visit))
        pictures = [self._picture(visit, *each) for each in shown[:_MAX_PICTURES]]
        if len(shown) > _MAX_PICTURES:
            pictures.append(Picture(f"and {len(shown) - _MAX_PICTURES} more", "", None))
        return Example(*visit.place, summary, texts, pictures)

    def _picture(self, visit: Visit, name: str, size: str, medium: Any) -> Picture:
        if not self._survey.scope.with_pictures:
            return Picture(name, size, None)
        if not isinstance(medium, AnyMesh):
            return image_picture(name, size, medium)
        # A cloud that was sampled from a volume is cut as the volume is.
        read = (mesh for mesh, _ in visit.media if isinstance(mesh, AnyMesh))
        with_cuts = any(needs_cuts(mesh, self._mesh_fields) for mesh in read)
        return mesh_picture(name, size, medium, self._mesh_fields, with_cuts=with_cuts)


def _summary(sample: Sample) -> str:
    cut = f", {count_cut(sample):,} more cut off" if count_cut(sample) else ""
    return f"{len(sample['tokens']):,} tokens, {count_trained(sample):,} trained{cut}"


def _captioned_media(visit: Visit) -> Iterator[tuple[str, str, Any]]:
    for medium, facts in visit.media:
        yield _captioned(Path(facts.file).name if facts.file else facts.kind, medium, facts)
    for mesh, facts in visit.transformed:
        yield _captioned("transformed", mesh, facts)
    read = {id(medium) for medium, _ in visit.media}
    for message in visit.given[0] if visit.given else ():
        yield from (("view of a mesh", "", view) for view in message.get_media() if id(view) not in read)
    pixels = next(iter(visit.sides.values())).get("pixel_values")
    if not visit.read and isinstance(pixels, torch.Tensor) and pixels.ndim > 2 and pixels.shape[-3] == 3:
        yield from (("image tile", "", tile) for tile in pixels.reshape(-1, *pixels.shape[-3:]))


def _captioned(name: str, medium: Any, facts: Facts) -> tuple[str, str, Any]:
    if facts.kind == "image":
        return name, "{} x {}".format(*facts.size), medium
    n_points, n_cells = facts.size
    size = counted(n_points, "point") + f", {counted(n_cells, 'cell')}" * bool(n_cells)
    return name, size, medium if n_points + n_cells <= _MAX_DRAWN_ELEMENTS else None
