"""An encoder in two parts: a backbone, and the projector from its features to the language model."""

import torch
from torch import Tensor, nn


class ProjectedEncoder(nn.Module):
    """A mesh encoder whose backbone and projector can each be frozen, and each have their own learning rate.

    Args:
        backbone: Takes what a mesh encoder takes, and gives a tensor with a row for each mesh.
        projector: Turns that tensor into `[n_meshes, n_tokens, hidden_size]`.
    """

    def __init__(self, backbone: nn.Module, projector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.projector = backbone, projector

    def __init_subclass__(cls) -> None:
        if "forward" in vars(cls):
            raise TypeError(
                f"{cls.__name__} must not override forward, since cached features go straight to the "
                "projector: put that work into the backbone or the projector"
            )

    def forward(
        self, points: Tensor, normals: Tensor, fields: Tensor, offsets: Tensor, **optional: Tensor
    ) -> Tensor:
        embeddings: Tensor = self.projector(self.backbone(points, normals, fields, offsets, **optional))
        return embeddings


def backbone_of(encoder: nn.Module) -> nn.Module:
    """Return the part that reads the mesh. For an encoder without a projector, that is all of it."""
    return encoder.backbone if isinstance(encoder, ProjectedEncoder) else encoder


def projector_of(encoder: nn.Module | None) -> nn.Module | None:
    return encoder.projector if isinstance(encoder, ProjectedEncoder) else None


def parts_of_encoder(encoder: nn.Module | None) -> dict[str, nn.Module]:
    """Return the parts by their names in a config's `freeze`."""
    if isinstance(encoder, ProjectedEncoder):
        return {"mesh_encoder": encoder.backbone, "mesh_projector": encoder.projector}
    return {} if encoder is None else {"mesh_encoder": encoder}


class MeshProjector(nn.Module):
    """Turns a mesh's `n_features` vectors into `n_tokens` embeddings, by a network with one hidden layer.

    If the two numbers differ, each token learns its own mix of the vectors.
    """

    def __init__(self, *, n_features: int, feature_width: int, n_tokens: int, hidden_size: int) -> None:
        super().__init__()
        self.sizes = {
            "n_features": n_features,
            "feature_width": feature_width,
            "n_tokens": n_tokens,
            "hidden_size": hidden_size,
        }
        width = 2 * min(feature_width, hidden_size)
        self.mix = nn.Identity() if n_features == n_tokens else nn.Linear(n_features, n_tokens, bias=False)
        self.norm = nn.LayerNorm(feature_width)
        self.hidden = nn.Linear(feature_width, width, bias=False)
        # Each token has its own bias, so that tokens differ even if they have the same features.
        self.bias = nn.Parameter(torch.randn(n_tokens, width) / 2)
        self.output = nn.Linear(width, hidden_size)

    def forward(self, features: Tensor) -> Tensor:
        vectors = features.reshape(len(features), -1, features.shape[-1]).to(self.bias.dtype)
        mixed = self.mix(self.norm(vectors).mT).mT
        embeddings: Tensor = self.output(nn.functional.gelu(self.hidden(mixed) + self.bias))
        return embeddings
