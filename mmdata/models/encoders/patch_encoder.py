"""A mesh encoder that sees local shape."""

from itertools import product

import torch
from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.models.encoders.batch_norm import BatchNorm
from mmdata.models.encoders.patch_layout import PATCHES_PER_REGION, Layout, LayoutCache
from mmdata.models.encoders.patch_statistics import (
    NORMAL_WIDTH,
    PEAK_WIDTH,
    SHAPE_WIDTH,
    WIDTH_PER_FIELD,
    box_sizes,
    patch_statistics,
    peak_places,
)
from mmdata.models.encoders.projector import MeshProjector, ProjectedEncoder
from mmdata.models.encoders.standardizer import Standardizer

_MIRRORS = ("x", "y", "z", "xy", "xz", "yz", "xyz")
_N_HEADS = 4
_MIN_PATCHES = 16
# About the radius of the unit ball over that of a region.
_REGION_ZOOM = 3
# A global value or a peak's position is also given as Fourier features of these frequencies.
# From the plain number alone, small differences take long to learn.
_FREQUENCIES = (2, 4, 8, 16)
# The fewest meshes for which batch normalization uses the batch's own statistics.
_MESHES_FOR_PATCHES, _MESHES_FOR_SUMMARIES = 4, 16


class PatchEncoder(ProjectedEncoder):
    """Encodes small patches around a mesh's farthest points, then regions of patches, then the whole.

    Each token holds a summary of the whole mesh, and reads patches of its own choice with their positions.
    The points should be near the unit ball, as after `Normalize`. Fields and globals may be in any units.
    In eval mode, a mesh's embeddings do not depend on the other meshes of its batch.

    It is called as `MeshEncoder` is. It also takes `missing`, which marks the values of `fields` that a part
    of a domain lacks.

    Args:
        field_width: How many numbers the chosen fields have at each point.
        n_tokens: How many embeddings stand for a mesh.
        hidden_size: The size of the language model's embeddings.
        global_width: How many numbers the chosen global values have.
        width: The size of the backbone's tokens, a multiple of 16. Its other layers grow with it.
        n_patches: How many patches a mesh gets. Its shape is read from 8 times as many points, and its
            fields from all points.
        n_layouts: In eval mode, the features are the mean over so many choices of patches.
        dropout: The dropout rate on the summary of the whole mesh.
        region_dropout: The share of each mesh's regions that a training step leaves out.
        mirror: The axes, as in "x" or "xy", along which a mirrored mesh has the same answers. Training
            mirrors along each at random, and the layouts of eval mode take the mirror images in turn.
    """

    def __init__(
        self,
        *,
        field_width: int,
        n_tokens: int,
        hidden_size: int,
        global_width: int = 0,
        width: int = 256,
        n_patches: int = 128,
        n_layouts: int = 1,
        dropout: float = 0.0,
        region_dropout: float = 0.0,
        mirror: str | None = None,
    ) -> None:
        if not isinstance(width, int) or width < 16 or width % 16:
            raise DataError(f"a PatchEncoder's width must be a multiple of 16, not {width!r}")
        if not isinstance(n_patches, int) or n_patches < _MIN_PATCHES:
            raise DataError(f"a PatchEncoder needs n_patches of at least {_MIN_PATCHES}, not {n_patches!r}")
        if not isinstance(n_layouts, int) or n_layouts < 1:
            raise DataError(f"a PatchEncoder needs n_layouts of at least 1, not {n_layouts!r}")
        for name, share in {"dropout": dropout, "region_dropout": region_dropout}.items():
            if not 0 <= share < 1:
                raise DataError(f"a PatchEncoder's {name} must be at least 0 and below 1, not {share!r}")
        if mirror not in (None, *_MIRRORS):
            raise DataError(f"a PatchEncoder's mirror must be one of {', '.join(_MIRRORS)}, not {mirror!r}")
        if mirror and field_width:
            raise DataError("a PatchEncoder takes mirror or fields, not both: a mirror may change a field")
        super().__init__(
            PatchBackbone(
                field_width,
                global_width,
                n_tokens,
                width,
                n_patches,
                n_layouts,
                dropout,
                region_dropout,
                mirror or "",
            ),
            MeshProjector(
                n_features=n_tokens, feature_width=width, n_tokens=n_tokens, hidden_size=hidden_size
            ),
        )


class PatchBackbone(nn.Module):
    """Gives tokens of shape `[n_meshes, n_tokens, width]`."""

    def __init__(
        self,
        field_width: int,
        global_width: int,
        n_tokens: int,
        width: int,
        n_patches: int,
        n_layouts: int,
        dropout: float,
        region_dropout: float,
        mirror: str,
    ) -> None:
        super().__init__()
        self._n_layouts, self._region_dropout = n_layouts, region_dropout
        self._mirror_signs = list(product(*([1.0, -1.0] if axis in mirror else [1.0] for axis in "xyz")))
        self._layouts = LayoutCache(n_patches, with_nearest=field_width > 0)
        self.standard_fields, self.standard_globals = Standardizer(field_width), Standardizer(global_width)
        # No weight's shape shows n_patches. This buffer's does, so weights for another value do not load.
        self.register_buffer("n_patches", torch.zeros(n_patches, dtype=torch.uint8))
        small, medium = width // 4, width // 2
        patch_rows = _MESHES_FOR_PATCHES * n_patches
        region_rows = _MESHES_FOR_PATCHES * (n_patches // PATCHES_PER_REGION)
        n_statistics = SHAPE_WIDTH + WIDTH_PER_FIELD * field_width
        self.of_shape = nn.Sequential(
            BatchNorm(n_statistics, patch_rows), nn.Linear(n_statistics, small, bias=False)
        )
        self.of_normals = nn.Linear(NORMAL_WIDTH, small, bias=False)
        # An encoder that was trained on clouds without normals then ignores those of a mesh.
        nn.init.zeros_(self.of_normals.weight)
        self.per_patch = nn.Sequential(
            BatchNorm(small, patch_rows), nn.ReLU(inplace=True), _layer(small, medium, patch_rows)
        )
        self.patch_in_region = nn.Linear(medium, medium, bias=False)
        self.place_in_region = nn.Linear(3, medium, bias=False)
        self.region_norm = BatchNorm(medium, region_rows)
        self.per_region = nn.Sequential(
            _layer(2 * medium + 3, width, region_rows), _layer(width, 2 * width, region_rows)
        )
        self.summary = nn.Sequential(
            BatchNorm(4 * width, _MESHES_FOR_SUMMARIES),
            nn.Linear(4 * width, width),
            BatchNorm(width, _MESHES_FOR_SUMMARIES),
        )
        n_numbers = (global_width + PEAK_WIDTH * field_width) * (1 + 2 * len(_FREQUENCIES)) + 4
        self.of_numbers = nn.Sequential(nn.Linear(n_numbers, width), nn.GELU(), nn.Linear(width, width))
        self.attention = nn.Linear(medium, n_tokens * _N_HEADS)
        self.per_reading = nn.Linear(medium + 3 * _N_HEADS, width)
        self.per_token = nn.Sequential(
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(width, n_tokens * width),
            nn.Unflatten(1, (n_tokens, width)),
        )

    def forward(
        self,
        points: Tensor,
        normals: Tensor,
        fields: Tensor,
        offsets: Tensor,
        *,
        globals: Tensor | None = None,
        missing: Tensor | None = None,
    ) -> Tensor:
        # In 16 bits, the offsets within a patch would keep only two digits.
        with torch.autocast(points.device.type, enabled=False):
            counts = offsets.diff()
            marks = torch.zeros_like(fields) if missing is None else missing
            columns = [
                each.float() for each in (points, normals, self.standard_fields(fields, missing), marks)
            ]
            (points, normals, fields, marks), sizes = _never_empty(columns, counts)
            given = self.standard_globals(points.new_zeros(len(sizes), 0) if globals is None else globals)
            numbers = _with_fourier_features(
                torch.cat([given, peak_places(points, fields, marks, sizes)], dim=1)
            )
            numbers = torch.cat([numbers, box_sizes(points, sizes), (counts == 0)[:, None]], dim=1)
            of_numbers = self.of_numbers(numbers.to(self.attention.weight.dtype))
            tokens = []
            for number in range(1 if self.training else self._n_layouts):
                layout = self._layouts(points, sizes, number)
                signs = self._signs(sizes, number).to(points.device)
                statistics = patch_statistics(points * signs, normals * signs, fields, marks, layout)
                tokens.append(self._tokens(statistics, layout, of_numbers))
            return torch.stack(tokens).mean(0)

    def _signs(self, sizes: list[int], layout_number: int) -> Tensor:
        """Return the factors that mirror the points of some meshes."""
        signs = torch.tensor(self._mirror_signs)
        if self.training and len(signs) > 1:
            return signs[torch.randint(len(signs), (len(sizes),))].repeat_interleave(torch.tensor(sizes), 0)
        return signs[layout_number % len(signs)]

    def _drop_regions(self, regions: Tensor) -> Tensor:
        if not (self.training and self._region_dropout):
            return regions
        order = torch.rand(regions.shape[:2], device=regions.device).argsort(1)
        return regions.take_along_dim(order[:, int(self._region_dropout * order.shape[1]) :, None], dim=1)

    def _tokens(self, statistics: tuple[Tensor, ...], layout: Layout, of_numbers: Tensor) -> Tensor:
        centres, shapes, directions = (each.to(of_numbers.dtype) for each in statistics)
        patches = self.per_patch(self.of_shape(shapes) + self.of_normals(directions))
        regions = self._encode_regions(patches, centres, self._drop_regions(layout.regions))
        summary = self.summary(torch.cat([regions.max(1).values, regions.mean(1)], dim=1))
        tokens: Tensor = self.per_token(summary + of_numbers)
        return tokens + self._read(*(each.unflatten(0, (len(tokens), -1)) for each in (patches, centres)))

    def _encode_regions(self, patches: Tensor, centres: Tensor, regions: Tensor) -> Tensor:
        members, middles = regions.flatten(0, 1), regions[..., 0].flatten()
        # The layers are linear, so they run once on each patch, and the region's middle is subtracted after.
        places = self.place_in_region(centres * _REGION_ZOOM)
        pooled = _max_of_rows(self.patch_in_region(patches) + places, members)
        pooled = pooled - places.index_select(0, middles)
        inputs = [self.region_norm(pooled).relu(), patches.index_select(0, middles), centres[middles]]
        features: Tensor = self.per_region(torch.cat(inputs, dim=1))
        return features.view(*regions.shape[:2], -1)

    def _read(self, patches: Tensor, centres: Tensor) -> Tensor:
        """Average the patches and their positions, by the attention of each head of each token."""
        weights = self.attention(patches).softmax(1).unflatten(2, (_N_HEADS, -1))
        values = torch.cat(
            [patches.unflatten(2, (_N_HEADS, -1)), centres[:, :, None].expand(-1, -1, _N_HEADS, -1)], dim=3
        )
        readings: Tensor = self.per_reading(torch.einsum("mpht,mphv->mthv", weights, values).flatten(2))
        return readings


def _never_empty(columns: list[Tensor], counts: Tensor) -> tuple[list[Tensor], list[int]]:
    """Give an empty mesh one point of zeros, so that every weight takes part in every step."""
    if (sizes := counts.clamp(min=1).tolist()) == counts.tolist():
        return columns, sizes
    n_before = torch.repeat_interleave((counts == 0).cumsum(0), counts)
    places = n_before + torch.arange(len(n_before), device=counts.device)
    return [each.new_zeros(sum(sizes), each.shape[1]).index_copy(0, places, each) for each in columns], sizes


def _with_fourier_features(numbers: Tensor) -> Tensor:
    # The waves are scaled down, so that a smooth function of the numbers is learned as a smooth one.
    angles = (numbers[..., None] * numbers.new_tensor(_FREQUENCIES)).flatten(1)
    return torch.cat([numbers, angles.sin() / 4, angles.cos() / 4], dim=1)


def _max_of_rows(table: Tensor, ids: Tensor) -> Tensor:
    # On a CPU this saves a large copy. On a GPU its backward pass is not deterministic.
    return nn.functional.embedding_bag(ids, table, mode="max") if table.is_cpu else table[ids].amax(1)


def _layer(n_in: int, n_out: int, min_rows: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_in, n_out, bias=False), BatchNorm(n_out, min_rows), nn.ReLU(inplace=True)
    )
