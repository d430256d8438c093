"""A language model that reads images and meshes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.training.image_features import ImageFeatures
from mmdata.training.mesh_encoder import MeshEncoder


class MeshLanguageModel(nn.Module):
    """Takes `Collator`'s batches, and puts image and mesh embeddings in the places of their placeholders."""

    # Tells Trainer to pass the count of trained tokens, so that the loss is a mean over accumulated batches.
    accepts_loss_kwargs = True

    def __init__(
        self, language_model: Any, mesh_encoder: MeshEncoder | None, *, cache_image_features: bool = False
    ) -> None:
        super().__init__()
        self.language_model = language_model
        self.mesh_encoder = mesh_encoder
        self._image_features = ImageFeatures(cache=cache_image_features)

    def forward(
        self, labels: Tensor, num_items_in_batch: Tensor | None = None, **batch: Any
    ) -> dict[str, Tensor]:
        targets = labels[:, 1:]
        is_trained = targets != IGNORE_INDEX
        # Logits are a large share of a small model's step, so only those that some label needs are made.
        positions = is_trained.any(dim=0).nonzero().squeeze(1)
        logits = self.language_model(
            inputs_embeds=self._embed(batch),
            # A batch of packs has positions in place of a mask: they are what keeps its samples apart.
            **{key: batch[key] for key in ("attention_mask", "position_ids") if key in batch},
            logits_to_keep=positions,
            use_cache=False,
        ).logits
        if logits.shape[1] != len(positions):  # The model ignored the request.
            logits = logits[:, positions]
        total = nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), targets[:, positions].flatten(), reduction="sum"
        )
        n_trained = is_trained.sum() if num_items_in_batch is None else num_items_in_batch
        return {"loss": total / n_trained.clamp(min=1)}

    @torch.no_grad()
    def generate(self, batch: Mapping[str, Any], **settings: Any) -> Tensor:
        """The new tokens after each prompt of a batch that is padded on the left."""
        tokens: Tensor = self.language_model.generate(
            inputs_embeds=self._embed(batch),
            attention_mask=batch["attention_mask"],
            use_cache=True,
            **settings,
        )
        return tokens

    def _embed(self, batch: Mapping[str, Any]) -> Tensor:
        embeddings: Tensor = self.language_model.get_input_embeddings()(batch["input_ids"])
        is_image = batch["input_ids"] == getattr(self.language_model.config, "image_token_id", -1)
        if "pixel_values" in batch or is_image.any():
            embeddings = _place(embeddings, is_image, self._embed_images(batch), "image")
        if "mesh_points" in batch:
            embeddings = _place(embeddings, batch.get("mesh_token_mask"), self._embed_meshes(batch), "mesh")
        return embeddings

    def _embed_images(self, batch: Mapping[str, Any]) -> Tensor:
        if "pixel_values" not in batch:
            raise DataError("the batch has image tokens, but the model transform gave no 'pixel_values'")
        return self._image_features(
            self.language_model, batch["pixel_values"], batch.get("pixel_attention_mask")
        )

    def _embed_meshes(self, batch: Mapping[str, Any]) -> Tensor:
        if self.mesh_encoder is None:
            raise DataError("the batch has meshes, but the config turns mesh_encoder off")
        inputs = (batch[f"mesh_{name}"] for name in ("points", "normals", "fields", "point_offsets"))
        embeddings: Tensor = self.mesh_encoder(*inputs)
        return embeddings.flatten(0, 1)

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        """Called by Trainer. On the whole model, it would make the frozen vision tower compute gradients."""
        self.language_model.get_decoder().activation_checkpointing_enable(**settings)


def _place(embeddings: Tensor, where: Tensor | None, rows: Tensor, medium: str) -> Tensor:
    # masked_scatter would drop surplus rows without a word.
    n_places = 0 if where is None else int(where.sum())
    if where is None or n_places != len(rows):
        raise DataError(f"the batch has {n_places} {medium} placeholders for {len(rows)} {medium} embeddings")
    return embeddings.masked_scatter(where[..., None], rows.to(embeddings.dtype))
