"""A mesh encoder that sees local shape."""

import torch
from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.models.encoders.patch_layout import Layout, LayoutCache
from mmdata.models.encoders.projector import MeshProjector, ProjectedEncoder
from mmdata.models.encoders.standardizer import Standardizer

_N_HEADS = 4
_MIN_PATCHES = 16
# About the radius of the unit ball over that of a patch, and of a region.
_PATCH_ZOOM, _REGION_ZOOM = 8, 3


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
        n_patches: The shape is read from 8 times as many points. Fields are read at all points.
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
    ) -> None:
        if not isinstance(width, int) or width < 16 or width % 16:
            raise DataError(f"a PatchEncoder's width must be a multiple of 16, not {width!r}")
        if not isinstance(n_patches, int) or n_patches < _MIN_PATCHES:
            raise DataError(f"a PatchEncoder needs n_patches of at least {_MIN_PATCHES}, not {n_patches!r}")
        super().__init__(
            PatchBackbone(field_width, global_width, n_tokens, width, n_patches),
            MeshProjector(
                n_features=n_tokens, feature_width=width, n_tokens=n_tokens, hidden_size=hidden_size
            ),
        )


class PatchBackbone(nn.Module):
    """Gives tokens of shape `[n_meshes, n_tokens, width]`."""

    def __init__(
        self, field_width: int, global_width: int, n_tokens: int, width: int, n_patches: int
    ) -> None:
        super().__init__()
        self._layouts = LayoutCache(n_patches, with_nearest=field_width > 0)
        self.standard_fields, self.standard_globals = Standardizer(field_width), Standardizer(global_width)
        small, medium = width // 8, width // 2
        # A point has its offset from the centre, its normal, and its fields with their marks.
        self.per_point = nn.Sequential(
            nn.Linear(6 + 2 * field_width, small),
            nn.ReLU(inplace=True),
            nn.Linear(small, 2 * small, bias=False),
        )
        # A patch adds its position, its radius, and its fields' minimum, maximum and mean.
        self.patch_norm = nn.BatchNorm1d(2 * small + 4)
        self.per_patch = nn.Sequential(
            _layer(2 * small + 4 + 3 * field_width, medium), _layer(medium, medium)
        )
        self.patch_in_region, self.offset_in_region = (
            nn.Linear(medium, medium),
            nn.Linear(3, medium, bias=False),
        )
        self.region_norm = nn.BatchNorm1d(medium)
        self.per_region = nn.Sequential(_layer(2 * medium + 3, width), _layer(width, 2 * width))
        self.summary = nn.Sequential(nn.LayerNorm(4 * width), nn.Linear(4 * width, width))
        self.per_globals = nn.Sequential(
            nn.Linear(global_width + 1, width), nn.GELU(), nn.Linear(width, width)
        )
        self.attention = nn.Linear(medium, n_tokens * _N_HEADS)
        self.per_reading = nn.Linear(medium + 3 * _N_HEADS, width)
        self.per_token = nn.Sequential(
            nn.GELU(), nn.Linear(width, n_tokens * width), nn.Unflatten(1, (n_tokens, width))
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
            summary, readings = self._encode(points, normals, fields, missing, counts)
            values = self.standard_globals(points.new_zeros(len(counts), 0) if globals is None else globals)
            known = torch.cat([values, (counts == 0)[:, None]], dim=1).to(summary.dtype)
            tokens: Tensor = self.per_token(summary + self.per_globals(known))
            return tokens + readings

    def _encode(
        self, points: Tensor, normals: Tensor, fields: Tensor, missing: Tensor | None, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each mesh's summary, and what each token reads from its patches."""
        marks = torch.zeros_like(fields) if missing is None else missing
        values = torch.cat([points, normals, self.standard_fields(fields, missing), marks], dim=1)
        if (sizes := counts.clamp(min=1).tolist()) != counts.tolist():
            # An empty mesh is one point of zeros, so that every weight takes part in every step.
            starts = torch.repeat_interleave((counts == 0).cumsum(0), counts, output_size=len(points))
            places = starts + torch.arange(len(points), device=points.device)
            values = values.new_zeros(sum(sizes), values.shape[1]).index_copy(0, places, values)
        layout = self._layouts(values[:, :3], sizes)
        values = values.to(self.attention.weight.dtype)
        patches, centres = self._encode_patches(values, layout, fields.shape[1])
        regions = self._encode_regions(patches, centres, layout.regions)
        summary = self.summary(torch.cat([regions.max(1).values, regions.mean(1)], dim=1))
        return summary, self._read(*(each.unflatten(0, (len(sizes), -1)) for each in (patches, centres)))

    def _encode_patches(self, values: Tensor, layout: Layout, field_width: int) -> tuple[Tensor, Tensor]:
        members = values[layout.patches.flatten(0, 1)]
        centres = members[:, 0, :3]
        offsets = (members[..., :3] - centres[:, None]) * _PATCH_ZOOM
        shapes = self.per_point(torch.cat([offsets, members[..., 3:]], dim=2)).max(1).values
        features = [self.patch_norm(torch.cat([shapes, centres, offsets[:, -1:].norm(dim=2)], dim=1))]
        if field_width:
            # Over all points, so that a narrow peak between the patches is seen too.
            fields, at_centres = values[:, 6 : 6 + field_width], members[:, 0, 6 : 6 + field_width]
            index = layout.nearest[:, None].expand_as(fields)
            features += [at_centres.scatter_reduce(0, index, fields, op) for op in ("amin", "amax", "mean")]
        return self.per_patch(torch.cat(features, dim=1)), centres

    def _encode_regions(self, patches: Tensor, centres: Tensor, regions: Tensor) -> Tensor:
        members, middles = regions.flatten(0, 1), regions[..., 0].flatten()
        # The layer is linear, so it is applied once to each patch, and not to each of its uses.
        places = self.offset_in_region(centres * _REGION_ZOOM)
        gathered = (self.patch_in_region(patches) + places).index_select(0, members.flatten())
        pooled = gathered.unflatten(0, members.shape).max(1).values - places.index_select(0, middles)
        inputs = [self.region_norm(pooled).relu(), patches.index_select(0, middles), centres[middles]]
        features: Tensor = self.per_region(torch.cat(inputs, dim=1))
        return features.unflatten(0, regions.shape[:2])

    def _read(self, patches: Tensor, centres: Tensor) -> Tensor:
        """Average the patches and their positions, by the attention of each head of each token."""
        weights = self.attention(patches).softmax(1).unflatten(2, (_N_HEADS, -1))
        values = torch.cat(
            [patches.unflatten(2, (_N_HEADS, -1)), centres[:, :, None].expand(-1, -1, _N_HEADS, -1)], dim=3
        )
        readings: Tensor = self.per_reading(torch.einsum("mpht,mphv->mthv", weights, values).flatten(2))
        return readings


def _layer(n_in: int, n_out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_in, n_out, bias=False), nn.BatchNorm1d(n_out), nn.ReLU(inplace=True))
