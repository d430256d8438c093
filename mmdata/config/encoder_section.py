"""A config's `mesh_encoder` section."""

from dataclasses import asdict, field
from typing import Any

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from mmdata.config.component_names import resolve
from mmdata.config.components import COMPONENT, check_complete, check_components, check_names
from mmdata.config.value_types import Nullable
from mmdata.errors import DataError
from mmdata.options import takes_keyword

_DEFAULT_ENCODER = "mmdata.MeshEncoder"
_RATES = ("learning_rate", "projector_learning_rate")
_OWN_KEYS = ("fields", "globals", *_RATES)
# These follow from the data, the transform and the model.
_SIZES = ("field_width", "n_tokens", "hidden_size")


@dataclass(config=ConfigDict(strict=True))
class MeshEncoderConfig:
    fields: list[str] = field(default_factory=list)
    globals: list[str] = field(default_factory=list)
    learning_rate: float = 2e-3
    projector_learning_rate: Nullable[float] = None
    # The section's other keys. In YAML they stand beside those above.
    component: dict[str, Any] = field(default_factory=lambda: {COMPONENT: _DEFAULT_ENCODER})

    @classmethod
    def from_section(cls, section: dict[str, Any]) -> "MeshEncoderConfig":
        component: dict[str, Any] = {COMPONENT: _DEFAULT_ENCODER} | section
        own = {key: component.pop(key) for key in _OWN_KEYS if key in component}
        return cls(**own, component=component)

    def to_section(self) -> dict[str, Any]:
        values = asdict(self)
        unset = [key for key in ("globals", "projector_learning_rate") if values[key] in ([], None)]
        section: dict[str, Any] = values.pop("component")
        return section | {key: value for key, value in values.items() if key not in unset}

    @property
    def learning_rates(self) -> dict[str, float]:
        """The rate of each part, by its name in `freeze`."""
        own = self.projector_learning_rate
        return {
            "mesh_encoder": self.learning_rate,
            "mesh_projector": self.learning_rate if own is None else own,
        }

    def sizes_taken(self) -> list[str]:
        """List the sizes that the component is built with. This imports it."""
        from torch import nn

        encoder = resolve(self.component[COMPONENT])
        # torch's own constructor has a `**`, and refuses every keyword.
        if isinstance(encoder, type) and encoder.__init__ is nn.Module.__init__:  # type: ignore[misc]
            return []
        return [name for name in self._sizes() if takes_keyword(encoder, name)]

    def _sizes(self) -> tuple[str, ...]:
        return (*_SIZES, "global_width") if self.globals else _SIZES

    def takes(self, argument: str) -> bool:
        """Whether the encoder's `forward` takes this optional input: "globals" or "missing"."""
        encoder = resolve(self.component[COMPONENT])
        # A function that builds an encoder, or a `**` in `forward`, hides it. The model checks those.
        if not isinstance(encoder, type):
            return True
        return takes_keyword(encoder.forward, argument)  # type: ignore[attr-defined]

    def refuse_given_sizes(self) -> None:
        for name in self.component.keys() & self._sizes():
            reason = "it follows from the fields, transform.mesh_tokens and the model"
            raise DataError(f"mesh_encoder.{name} cannot be set: {reason}")

    def check_outline(self) -> None:
        """Refuse what is wrong whatever the encoder takes. It is not imported."""
        self.refuse_given_sizes()
        check_names(self.component, "mesh_encoder")
        for key in _RATES:
            if not (getattr(self, key) or 0) >= 0:
                raise DataError(f"mesh_encoder.{key} must be at least 0")

    def check_arguments(self) -> None:
        check_components(self.component, "mesh_encoder", beside=[*_OWN_KEYS, COMPONENT])
        check_complete(self.component | dict.fromkeys(self.sizes_taken()), "mesh_encoder")
        if self.globals and not (self.takes("globals") and "global_width" in self.sizes_taken()):
            raise DataError(
                "mesh_encoder.globals needs an encoder that is built with global_width, and whose forward "
                "takes globals, such as mmdata.PatchEncoder"
            )
        if self.component[COMPONENT] == _DEFAULT_ENCODER and self.component.get("width", 4) < 4:
            raise DataError("mesh_encoder.width must be at least 4")
