"""Whether a dataset may hold meshes, told without building its samples."""

import warnings
from dataclasses import replace
from typing import Any

from PIL import Image

from mmdata.config.requirements import ModelRequirements, SampleChecks
from mmdata.datasets.sample import with_prefixes
from mmdata.datasets.sft import SFTDataset
from mmdata.datasets.stages import ImageStage, MeshStage
from mmdata.datasets.text_completion import TextCompletionDataset
from mmdata.datasets.wrappers import overrides_samples, replaced_leaves
from mmdata.errors import located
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


def check_first_meshes(dataset: Any, requirements: ModelRequirements) -> None:
    """Check the first sample whose row names a mesh, in each part of the dataset that can be searched."""
    for leaf in filter(_can_be_searched, replaced_leaves(dataset)):
        if (index := _first_row_with_mesh(leaf)) is not None:
            with located(row=index):
                SampleChecks(None).check_meshes(leaf[index], requirements)


def _leaf_may_hold_meshes(leaf: Any) -> bool:
    if isinstance(leaf, PreparedDataset):
        # A mesh with no points has placeholders too.
        starts = (
            leaf.read(index, lambda key: key in with_prefixes("mesh_starts")) for index in range(len(leaf))
        )
        return bool(leaf.sizes["mesh_points"].any()) or any(
            len(values) for each in starts for values in each.values()
        )
    if type(leaf) is TextCompletionDataset:
        return False
    return not _can_be_searched(leaf) or _first_row_with_mesh(leaf) is not None


def _can_be_searched(leaf: Any) -> bool:
    if not isinstance(leaf, SFTDataset) or overrides_samples(leaf, SFTDataset) or len(leaf) > _MAX_ROWS:
        return False
    # A user's own transform may add a mesh at random, or need the real pixels.
    return leaf.pipeline.messages.random is False and leaf.pipeline.tokens.random is False


def _first_row_with_mesh(leaf: SFTDataset) -> int | None:
    blank = leaf.with_pipeline(
        replace(leaf.pipeline, meshes=MeshStage(None), images=ImageStage(None), loader=_Blanks())
    )
    with warnings.catch_warnings(action="ignore"):
        return next((index for index in range(len(blank)) if meshes_of(blank.messages(index))), None)
