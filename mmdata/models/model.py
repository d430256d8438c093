"""A language model that reads images and meshes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mmdata.datasets.sample import MESH_FEATURES
from mmdata.errors import DataError
from mmdata.families.features import Tower, as_encoder_outputs, join_features
from mmdata.families.joining import FEATURE_KEYS, FEATURES, PIXEL_KEYS
from mmdata.families.parts import VISION_PARTS, ModelParts
from mmdata.messages.masks import IGNORE_INDEX
from mmdata.models.encoders.building import EncoderSizes
from mmdata.models.encoders.calling import encode
from mmdata.models.encoders.projector import parts_of_encoder, projector_of
from mmdata.models.image_features import FeatureCache
from mmdata.models.tied_weights import copy_tied_weights

# A batch of packs has positions in place of a mask: they are what keeps its samples apart.
_TEXT_KEYS = frozenset({"input_ids", "attention_mask", "position_ids"})


class MeshLanguageModel(nn.Module):
    """Takes `Collator`'s batches, and puts mesh embeddings in the places of their placeholders.

    A call gives `{"loss": ...}`, the mean over the trained tokens. With `by_row=True`, it gives
    `{"log_probs": ...}`, the sum of the log-probabilities of each row's trained tokens. With `embed_ids`, it
    skips the language model and gives `{"meshes": ..., "tokens": ...}`: the embeddings of the batch's mesh
    tokens, and the embeddings of those ids.

    Args:
        language_model: A text or vision model of transformers, with or without a peft adapter.
        mesh_encoder: A `MeshEncoder`, or a module that is called like one. None refuses meshes.
        cache_image_features: In eval mode, run a frozen vision tower only once for each distinct image.
            A call with `cache_features=False` bypasses the cache.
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
        self.encoder_sizes = EncoderSizes(0, 0, 0, 0)
        self.untrained_encoder_digest: str | None = None
        self._parts = ModelParts(language_model)
        self._tower = Tower(self._parts)
        self._cache = FeatureCache(self._tower) if cache_image_features and self._tower.is_tested else None
        self.register_state_dict_post_hook(copy_tied_weights)  # type: ignore[no-untyped-call]
        # FSDP wraps only the decoder's layers. A rank without images would never gather a tower's layer.
        layers = {type(module).__name__ for module in language_model.get_decoder().modules()}
        self._no_split_modules = sorted(layers.intersection(language_model._no_split_modules or ()))

    def forward(
        self,
        labels: Tensor,
        num_items_in_batch: Tensor | None = None,
        by_row: bool = False,
        smoothing: float = 0.0,  # Trainer takes any argument with "label" in its name for a batch's labels.
        embed_ids: Tensor | None = None,
        **batch: Any,
    ) -> dict[str, Tensor]:
        # All ranks need gradients for the same weights, so this zero depends on those that may go unused.
        zero = sum(weights.flatten()[:0].sum() for weights in self._maybe_unused_weights(batch))
        if embed_ids is not None:
            tokens = self.language_model.get_input_embeddings()(embed_ids).float()
            meshes = self._embed_meshes(batch)
            return {"meshes": (tokens[:0] if meshes is None else meshes.float()) + zero, "tokens": tokens}
        targets = labels[:, 1:]
        places = (targets != IGNORE_INDEX).nonzero(as_tuple=True)
        logits = self._logits(batch, places).float()
        losses = nn.functional.cross_entropy(
            logits, targets[places], reduction="none" if by_row else "sum", label_smoothing=smoothing
        )
        if by_row:
            return {"log_probs": zero - losses.new_zeros(targets.shape).index_put(places, losses).sum(dim=1)}
        n_trained = len(places[0]) if num_items_in_batch is None else num_items_in_batch
        return {"loss": (losses + zero) / torch.as_tensor(n_trained).clamp(min=1)}

    def _logits(self, batch: Mapping[str, Any], places: tuple[Tensor, ...]) -> Tensor:
        """Compute logits only at `places`, through the model's own forward, which may scale or cap them."""
        head = self.language_model.get_output_embeddings()
        with (
            self._with_meshes(batch),
            head.register_forward_pre_hook(lambda _, inputs: inputs[0][places][None]),
        ):
            logits: Tensor = self.language_model(**self._inputs(batch), use_cache=False).logits
        # A model that reads its head's weights without calling it gives logits for all places.
        return logits[places] if logits.shape[:2] == batch["input_ids"].shape else logits[0]

    def _maybe_unused_weights(self, batch: Mapping[str, Any]) -> list[Tensor]:
        # The tower's weights count even if the batch has images, since its last layers may never run.
        weights = [each for _, each in self._parts.named_parameters(*VISION_PARTS)]
        if self.mesh_encoder is not None and not _has_meshes(batch):
            weights += self.mesh_encoder.parameters()
        return [each for each in weights if each.requires_grad]

    @torch.no_grad()
    def generate(self, batch: Mapping[str, Any], **settings: Any) -> Tensor:
        """Return the new tokens after each prompt of a batch that is padded on the left."""
        with self._with_meshes(batch):
            tokens: Any = self.language_model.generate(
                **self._inputs(batch, by_row=True), use_cache=True, **settings
            )
        n_old = batch["input_ids"].shape[1]
        if not torch.is_tensor(tokens):
            tokens.sequences = tokens.sequences[:, n_old:]
            return tokens  # type: ignore[no-any-return]
        return tokens[:, n_old:]

    def _inputs(self, batch: Mapping[str, Any], by_row: bool = False) -> dict[str, Any]:
        """Pick what the model takes. It sees the token ids, so its positions and masks stay its own."""
        takes = self._parts.takes | _TEXT_KEYS if self._parts.takes_images else _TEXT_KEYS
        inputs = {key: batch[key] for key in takes - {"labels"} if torch.is_tensor(batch.get(key))}
        is_image = batch["input_ids"] == (getattr(self.language_model.config, "image_token_id", None) or -1)
        if "pixel_values" not in batch and FEATURES not in batch:
            if self._parts.takes_images and is_image.any():
                raise DataError("the batch has image tokens, but the model transform gave no 'pixel_values'")
            return inputs
        if not self._parts.takes_images:
            raise DataError("the batch has images, but the model reads only text")
        if (features := self._image_features(batch)) is None:
            return inputs
        outputs = as_encoder_outputs(features, is_image.sum(dim=1).tolist() if by_row else None)
        without_pixels = {key: each for key, each in inputs.items() if key not in PIXEL_KEYS}
        return without_pixels | {"mm_encoder_outputs": outputs}

    def _image_features(self, batch: Mapping[str, Any]) -> dict[str, Tensor] | None:
        """Return the batch's own features or the cache's, or None if the model is to run its tower."""
        if FEATURES in batch:
            return {key: batch[key] for key in FEATURE_KEYS if key in batch}
        if (pixels := batch["pixel_values"]).dtype == torch.uint8:
            raise DataError("the batch has uint8 pixels: finish it with the store's normalize(batch)")
        may_cache = not self.training and batch.get("cache_features", True)
        if self._cache is not None and may_cache and not self._parts.trains(*VISION_PARTS):
            features = join_features(self._cache(self._tower.units(batch), pixels.device))
            return {key: each.to(pixels.device) for key, each in features.items()}
        return None

    @contextmanager
    def _with_meshes(self, batch: Mapping[str, Any]) -> Iterator[None]:
        """Within the block, the model's first lookup of the batch's tokens also embeds the meshes."""
        rows, where = self._embed_meshes(batch), batch.get("mesh_token_mask")
        n_rows, n_tokens = batch["input_ids"].shape
        is_done = False

        def replace(module: nn.Module, inputs: object, embeddings: Tensor) -> Tensor:
            nonlocal is_done
            if is_done or embeddings.ndim != 3 or embeddings.shape[1] != n_tokens:
                return embeddings
            is_done = True
            if rows is not None and where is not None:
                # Beam search repeats each row.
                repeats = len(embeddings) // n_rows
                first = embeddings[::repeats].masked_scatter(where[..., None], rows.to(embeddings.dtype))
                embeddings = first.repeat_interleave(repeats, dim=0)
            # FSDP reduces a layer's gradients later if its input needs none, as on a rank without meshes.
            return embeddings.requires_grad_() if torch.is_grad_enabled() else embeddings

        with self.language_model.get_input_embeddings().register_forward_hook(replace):
            yield
        if rows is not None and not is_done:
            raise DataError("the model did not embed the whole prompt at once, so it has not seen the meshes")

    def _embed_meshes(self, batch: Mapping[str, Any]) -> Tensor | None:
        if not _has_meshes(batch):
            return None
        if self.mesh_encoder is None:
            raise DataError("the batch has meshes, but the config turns mesh_encoder off")
        features = batch.get(MESH_FEATURES)
        if features is None:
            rows = encode(self.mesh_encoder, batch).flatten(0, 1)
        else:
            projector = projector_of(self.mesh_encoder)
            rows = (features if projector is None else projector(features)).flatten(0, 1)
        # masked_scatter would drop surplus rows silently.
        n_places = int(batch["mesh_token_mask"].sum()) if "mesh_token_mask" in batch else 0
        if n_places != len(rows):
            raise DataError(f"the batch has {n_places} mesh placeholders for {len(rows)} mesh embeddings")
        return rows

    def train(self, mode: bool = True) -> "MeshLanguageModel":
        """Set the mode. A frozen tower or encoder stays in eval mode: no dropout, and fixed statistics."""
        super().train(mode)
        if not mode:
            return self
        trained = self._parts.trained()
        for name, module in self._parts.vision_modules().items():
            if self._parts.part_of(name) not in trained:
                module.eval()
        for part in parts_of_encoder(self.mesh_encoder).values():
            if not trains(part):
                part.eval()
        return self

    def activation_checkpointing_enable(self, **settings: Any) -> None:
        """Enable checkpointing for Trainer, but not on a frozen tower, which would then compute gradients."""
        whole = self._parts.trains("vision_tower")
        part = self.language_model if whole else self.language_model.get_decoder()
        part.activation_checkpointing_enable(**settings)


def _has_meshes(batch: Mapping[str, Any]) -> bool:
    return "mesh_points" in batch or MESH_FEATURES in batch


def trains(module: Any) -> bool:
    return module is not None and any(parameter.requires_grad for parameter in module.parameters())
