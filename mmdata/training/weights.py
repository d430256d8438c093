"""The weights that train, on disk."""

import json
from pathlib import Path

from safetensors.torch import save_file

from mmdata.training.model import MeshLanguageModel


def save_weights(model: MeshLanguageModel, folder: Path) -> None:
    """Write the adapter (or, without LoRA, the whole model) and the mesh encoder."""
    model.language_model.save_pretrained(folder)
    if model.mesh_encoder is not None:
        settings = {"settings": json.dumps(model.mesh_encoder.settings)}
        save_file(model.mesh_encoder.state_dict(), folder / "mesh_encoder.safetensors", metadata=settings)
