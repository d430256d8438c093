"""Turn the blocks that a child process has read into a Mesh or a DomainMesh."""

from typing import Any

from mmdata.errors import DataError
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.geometry import check_points
from mmdata.io.meshes.source import Source
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.interop.blocks import to_domain
from mmdata.mesh.mesh import Mesh
from mmdata.mesh.splitting.ragged import Fields
from mmdata.mesh.tensors.named_fields import PLACES


def from_blocks(tree: dict[str, Any], source: Source) -> AnyMesh:
    """`tree` has the form that `to_blocks` gives."""
    if not any(len(block["points"]) for block in tree["blocks"]):
        raise DataError(". ".join(["holds no vertices", *tree["losses"][:1]]))
    tree["global_data"] = _widened(tree["global_data"])
    for block in tree["blocks"]:
        check_points(block["points"])
        block.update({place: _widened(block[place]) for place in PLACES})
    interior, boundaries, global_data = to_domain(tree, source.warn)
    if boundaries is None:
        return Mesh(*interior._replace(global_data=interior.global_data | global_data))
    return DomainMesh(Mesh(*interior), {name: Mesh(*part) for name, part in boundaries.items()}, global_data)


def _widened(fields: Fields) -> Fields:
    return {name: widen_unsigned(v) if v.dtype.kind == "u" else v for name, v in fields.items()}
