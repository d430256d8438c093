"""A language model that reads images and meshes."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmdata.errors import DataError
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.models.freezing import trains
from mmdata.models.image_features import TileCache, real_tiles, tower_modules, tower_trains
from mmdata.models.tied_weights import copy_tied_weights


class MeshLanguageModel(nn.Module):
    """Takes `Collator`'s batches, and puts image and mesh embeddings in the places of their placeholders.

    A call gives `{"loss": ...}`, the mean over the trained tokens.

    Args:
        language_model: A text-only or SmolVLM model of transformers, with or without a peft adapter.
        mesh_encoder: A `MeshEncoder`, or a module that is called like one. None refuses meshes.
        cache_image_features: Outside training, let a tile that comes again skip a frozen vision tower.
    """

    # These tell Trainer to count the trained tokens of a whole step, and to leave out each row's first.
    accepts_loss_kwargs = True
    loss_type = "ForCausalLM"

    def __init__(
        self, language_model: Any, mesh_encoder: nn.Module | None, *, cache_image_features: bool = False
    ) -> None:
        super().__init__()
        self.language_model = language_model
        self.mesh_encoder = mesh_encoder
        # Set by whoever builds the encoder from a config, for `save_weights` to record.
        self.encoder_field_width = 0
        self.untrained_encoder_digest: str | None = None
        self._tower = list(tower_modules(language_model).values())
        self._tile_cache = TileCache(language_model) if cache_image_features else None
        self.register_state_dict_post_hook(copy_tied_weights)  # type: ignore[no-untyped-call]
        # FSDP's units. A rank whose batch has no image would never join the gathering of a tower's layer.
        layers = {type(module).__name__ for module in language_model.get_decoder().modules()}
        self._no_split_modules = sorted(layers.intersection(language_model._no_split_modules or ()))

    def forward(
        self, labels: Tensor, num_items_in_batch: Tensor | None = None, **batch: Any
    ) -> dict[str, Tensor]:
        targets = labels[:, 1:]
        places = (targets != IGNORE_INDEX).nonzero(as_tuple=True)
        total = nn.functional.cross_entropy(
            self._logits(batch, places).float(), targets[places], reduction="sum"
        )
        # Ranks must all have gradients for the same weights, whatever media their batches hold.
        total = total + sum(weights.flatten()[:0].sum() for weights in self._unused_weights(batch))
        n_trained = len(places[0]) if num_items_in_batch is None else num_items_in_batch
        return {"loss": total / torch.as_tensor(n_trained).clamp(min=1)}

    def _logits(self, batch: Mapping[str, Any], places: tuple[Tensor, ...]) -> Tensor:
        """Compute logits only at `places`, through the model's own forward, which may scale or cap them."""
        # FSDP reduces a layer's gradients later if its input needs none, as on a rank without meshes.
        embeddings = self._embed(batch).requires_grad_()
        head = self.language_model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][places][None]):
            logits: Tensor = self.language_model(
                inputs_embeds=embeddings,
                # A batch of packs has positions in place of a mask: they are what keeps its samples apart.
                **{key: batch[key] for key in ("attention_mask", "position_ids") if key in batch},
                use_cache=False,
            ).logits
        # A model that reads its head's weights without calling it gives logits for all places.
        return logits[places] if logits.shape[:2] == batch["input_ids"].shape else logits[0]

    def _unused_weights(self, batch: Mapping[str, Any]) -> Iterator[Tensor]:
        idle = [] if "pixel_values" in batch else list(self._tower)
        if self.mesh_encoder is not None and "mesh_points" not in batch:
            idle.append(self.mesh_encoder)
        return (weights for module in idle for weights in module.parameters() if weights.requires_grad)

    @torch.no_grad()
    def generate(self, batch: Mapping[str, Any], **settings: Any) -> Tensor:
        """Return the new tokens after each prompt of a batch that is padded on the left."""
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
        if "pixel_values" in batch or "image_features" in batch or is_image.any():
            embeddings = _scatter(embeddings, is_image, self._embed_images(batch), "image")
        if "mesh_points" in batch:
            embeddings = _scatter(embeddings, batch.get("mesh_token_mask"), self._embed_meshes(batch), "mesh")
        return embeddings

    def _embed_images(self, batch: Mapping[str, Any]) -> Tensor:
        if "image_features" in batch:
            features: Tensor = batch["image_features"]
            return features
        if (pixels := batch.get("pixel_values")) is None:
            raise DataError("the batch has image tokens, but the model transform gave no 'pixel_values'")
        if not self._tower:
            raise DataError(
                "the batch has images, but the model is neither text-only nor of SmolVLM's family"
            )
        if pixels.dtype == torch.uint8:
            raise DataError("the batch has uint8 pixels: finish it with the store's normalize(batch)")
        mask = batch.get("pixel_attention_mask")
        if self._tile_cache is None or self.training or tower_trains(self.language_model):
            return torch.cat(self.language_model.get_image_features(pixels, mask).pooler_output)
        return torch.cat(self._tile_cache(real_tiles(pixels, mask), pixels.device)).to(pixels.device)

    def _embed_meshes(self, batch: Mapping[str, Any]) -> Tensor:
        if self.mesh_encoder is None:
            raise DataError("the batch has meshes, but the config turns mesh_encoder off")
        inputs = (batch[f"mesh_{name}"] for name in ("points", "normals", "fields", "point_offsets"))
        embeddings: Tensor = self.mesh_encoder(*inputs)
        return embeddings.flatten(0, 1)

    def train(self, mode: bool = True) -> "MeshLanguageModel":
        """Set the mode. A frozen tower or encoder stays in eval mode: no dropout, and fixed statistics."""
        super().train(mode)
        for module in (*self._tower, self.mesh_encoder):
            if module is not None and not trains(module):
                module.eval()
        return self

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        """Enable checkpointing for Trainer, but not on a frozen tower, which would then compute gradients."""
        whole = tower_trains(self.language_model)
        part = self.language_model if whole else self.language_model.get_decoder()
        part.activation_checkpointing_enable(**settings)


def _scatter(embeddings: Tensor, where: Tensor | None, rows: Tensor, medium: str) -> Tensor:
    # masked_scatter would drop surplus rows without a word.
    n_places = 0 if where is None else int(where.sum())
    if where is None or n_places != len(rows):
        raise DataError(f"the batch has {n_places} {medium} placeholders for {len(rows)} {medium} embeddings")
    return embeddings.masked_scatter(where[..., None], rows.to(embeddings.dtype))
