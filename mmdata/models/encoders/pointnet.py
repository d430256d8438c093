"""A small PointNet that turns each mesh into a few embeddings."""

import torch
from torch import Tensor, nn

from mmdata.errors import DataError

# Position, normal, distance from the origin, and position along the normal.
_GEOMETRY_FEATURES = 8


class MeshEncoder(nn.Module):
    """The default mesh encoder: a PointNet over each point's position, normal and chosen fields.

    Neither the order of a mesh's points nor the other meshes of its batch change its embeddings. An encoder
    of your own takes the first three arguments too, and has the same `forward`.

    Args:
        field_width: How many numbers the chosen fields have at each point.
        n_tokens: How many embeddings stand for a mesh.
        hidden_size: The size of the language model's embeddings.
        width: The size of the encoder's own layers.
        global_width: How many numbers the chosen global values have.
    """

    def __init__(
        self, *, field_width: int, n_tokens: int, hidden_size: int, width: int = 256, global_width: int = 0
    ) -> None:
        super().__init__()
        if not isinstance(width, int) or width < 4:
            raise DataError(f"a MeshEncoder's width must be an integer of at least 4, not {width!r}")
        self.per_point = nn.Sequential(
            nn.Linear(_GEOMETRY_FEATURES + field_width + global_width, width // 2),
            nn.LayerNorm(width // 2),
            nn.GELU(),
            nn.Linear(width // 2, width),
            nn.LayerNorm(width),
        )
        self.per_mesh = nn.Sequential(
            nn.LayerNorm(2 * width),
            nn.Linear(2 * width, width),
            nn.GELU(),
            nn.Linear(width, n_tokens * hidden_size),
            nn.Unflatten(1, (n_tokens, hidden_size)),
        )

    def forward(
        self,
        points: Tensor,
        normals: Tensor,
        fields: Tensor,
        offsets: Tensor,
        *,
        globals: Tensor | None = None,
    ) -> Tensor:
        """Return embeddings of shape `[n_meshes, n_tokens, hidden_size]`.

        `points`, `normals` and `fields` have a row for each point of the batch. Those of mesh `i` run from
        `offsets[i]` to `offsets[i + 1]`. `globals` has a row for each mesh.
        """
        if globals is not None:
            at_points = globals.repeat_interleave(offsets.diff(), dim=0, output_size=len(points))
            fields = torch.cat([fields, at_points], dim=1)
        # In 16 bits, pressures of 101,000 and 103,000 pascals would give the same features.
        with torch.autocast(points.device.type, enabled=False):
            return self._encode(points, normals, fields, offsets)

    def _encode(self, points: Tensor, normals: Tensor, fields: Tensor, offsets: Tensor) -> Tensor:
        # These two do not change when a mesh rotates. The network would be slow to find them itself.
        invariants = (points.norm(dim=1, keepdim=True), (points * normals).sum(dim=1, keepdim=True))
        # asinh leaves small values alone, and keeps a pressure in pascals from drowning the rest.
        inputs = torch.cat([points, normals, *invariants, fields], dim=1).asinh()
        features = self.per_point(inputs.to(next(self.parameters()).dtype))
        counts = offsets.diff()
        mesh_of_point = torch.repeat_interleave(counts, output_size=len(points))[:, None].expand_as(features)
        zeros = features.new_zeros(len(counts), features.shape[1])
        pooled = [
            zeros.scatter_reduce(0, mesh_of_point, features, op, include_self=False)
            for op in ("amax", "mean")
        ]
        embeddings: Tensor = self.per_mesh(torch.cat(pooled, dim=1))
        return embeddings
