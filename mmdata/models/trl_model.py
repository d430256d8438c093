"""A `MeshLanguageModel` in the shape that TRL expects of a model."""

from typing import Any

from mmdata.errors import DataError
from mmdata.models.model import MeshLanguageModel


# A separate class, since Trainer and FSDP treat a model differently once it has a config and a head.
class TRLMeshModel(MeshLanguageModel):
    """A `MeshLanguageModel`, with the same arguments, for TRL's `SFTTrainer`.

    That trainer replaces a model's `forward` by its own, which calls the backbone and the head in turn.
    """

    @property
    def config(self) -> Any:
        """The language model's config."""
        return self.language_model.config

    @property
    def generation_config(self) -> Any:
        """The language model's settings for generation."""
        return self.language_model.generation_config

    @property
    def input_modalities(self) -> Any:
        """The kinds of input that the language model takes."""
        return self.language_model.input_modalities

    def base_model(self, **batch: Any) -> Any:
        """Run the model without its head, and return its output with the last hidden states."""
        with self._with_meshes(batch):
            return self._parts.model.base_model(**self._inputs(batch), use_cache=False)

    def get_output_embeddings(self) -> Any:
        """Return the language model's head. One with LoRA on it is a DataError."""
        head = self.language_model.get_output_embeddings()
        if hasattr(head, "base_layer"):
            raise DataError("TRL reads the head's weights directly, so LoRA on lm_head would never train")
        return head

    def add_model_tags(self, tags: list[str] | str) -> None:
        """Tag the language model for its model card."""
        self.language_model.add_model_tags(tags)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "peft_config":
            raise DataError(
                "peft would freeze the mesh encoder: in place of peft_config, "
                "call get_peft_model on the language model before you wrap it"
            )
        super().__setattr__(name, value)
