"""Adding a row's values to the global data of its mesh."""

from collections.abc import Mapping

import torch

from mmdata.errors import Code, DataError
from mmdata.mesh.any_mesh import fields_of
from mmdata.mesh.domain import AnyMesh


def with_globals(mesh: AnyMesh, values: Mapping[str, torch.Tensor]) -> AnyMesh:
    """Return a new mesh, since other rows may share this one. A value that the mesh has must be the same."""
    for field in fields_of(mesh):
        for name, value in values.items():
            if f"{field.name}.".startswith(f"global_data.{name}.") and not _is_same(field.value, value):
                own = field.value.tolist() if torch.is_tensor(field.value) else field.value
                raise DataError(
                    f"the mesh has its own {field.name}, {own!r:.80}, and the row gives {value.numpy()}. "
                    "To keep both, name the row's differently, as in mesh_globals={NAME: COLUMN}",
                    code=Code.BAD_FIELD,
                )
    return mesh.replace(global_data={**dict(mesh.global_data.items()), **values})


def _is_same(own: object, value: torch.Tensor) -> bool:
    # VTK keeps a single number as a list of one.
    return isinstance(own, torch.Tensor) and torch.equal(own.cpu().float().flatten(), value.flatten())
