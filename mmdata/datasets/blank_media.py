"""Loaders that read no file, for a look at a row's messages alone."""

from PIL import Image

from mmdata.io.images import ImageSource
from mmdata.io.media import MediaLoader
from mmdata.mesh.domain import AnyMesh
from mmdata.mesh.mesh import Mesh


class BlankImages(MediaLoader):
    def image(self, source: ImageSource) -> Image.Image:
        return Image.new("RGB", (1, 1))


class BlankMedia(BlankImages):
    def mesh(self, source: object, file_type: str | None) -> AnyMesh:
        return Mesh([[0, 0, 0]])
