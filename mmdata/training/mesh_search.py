"""Whether a dataset may hold meshes, told without building its samples."""

import warnings
from dataclasses import replace
from typing import Any

from PIL import Image

from mmdata.datasets.sft import SFTDataset
from mmdata.datasets.stages import ImageStage, MeshStage
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.datasets.wrappers import overrides_samples, replaced_leaves
from mmdata.io.images import ImageSource
from mmdata.io.media import MediaLoader
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh
from mmdata.messages.message import meshes_of
from mmdata.store.reading.dataset import PreparedDataset

# Without a store, more rows than this are not worth a pass at each start.
_MAX_ROWS = 20_000


class _Blanks(MediaLoader):
    def image(self, source: ImageSource) -> Image.Image:
        return Image.new("RGB", (1, 1))

    def mesh(self, source: object, file_type: str | None) -> AnyMesh:
        return Mesh([[0, 0, 0]])


def may_hold_meshes(dataset: Any) -> bool:
    return any(map(_leaf_may_hold_meshes, replaced_leaves(dataset)))


def _leaf_may_hold_meshes(leaf: Any) -> bool:
    if isinstance(leaf, PreparedDataset):
        # A mesh with no points has placeholders too.
        starts = (leaf.read(index, lambda key: key == "mesh_starts") for index in range(len(leaf)))
        return bool(leaf.sizes["mesh_points"].any()) or any(
            len(each.get("mesh_starts", ())) for each in starts
        )
    if type(leaf) is TextCompletionDataset:
        return False
    if not isinstance(leaf, SFTDataset) or overrides_samples(leaf, SFTDataset) or len(leaf) > _MAX_ROWS:
        return True
    # A user's own transform may add a mesh at random, or need the real pixels.
    if leaf.pipeline.messages.random is not False or leaf.pipeline.tokens.random is not False:
        return True
    blank = leaf.with_pipeline(
        replace(leaf.pipeline, meshes=MeshStage(None), images=ImageStage(None), loader=_Blanks())
    )
    with warnings.catch_warnings(action="ignore"):
        return any(meshes_of(blank.messages(index)) for index in range(len(blank)))
