"""The media of one row, decoded through a cache that all rows share."""

import io
from collections.abc import Hashable, Mapping
from functools import cached_property
from pathlib import Path

import torch
import xxhash
from PIL.Image import Image

from mmdata.errors import Code, located
from mmdata.io.images import ImageSource, load_image
from mmdata.io.lru_cache import LRUCache
from mmdata.io.media import MediaLoader
from mmdata.io.meshes.formats import FORMATS, extension_of
from mmdata.io.meshes.options import split_options
from mmdata.io.meshes.vtk.foam_cases import is_foam_case
from mmdata.io.url_paths import split_member, url_name
from mmdata.io.urls import read_url
from mmdata.memmap.layout import META_FILE
from mmdata.mesh.domain import AnyMesh
from mmdata.store.building.changes.watching import reading_media, unwatched
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.mesh_leaves import copy_of, mesh_bytes
from mmdata.store.format.references import MeshReference

# A smaller mesh is copied, which keeps the store whole by itself.
HUGE_MESH_BYTES = 16 << 20
# A new version of these may decode, transform or resize in another way.
MEDIA_LIBRARIES = ("numpy", "pillow", "torch", "torchvision")
# By how the extensions of their formats start.
MESH_LIBRARIES = {
    **dict.fromkeys(("vt", "pv", "foam", "cgns", "e", "cas", "dat", "xdmf", "xmf", "tec", "plt"), "vtk"),
    **dict.fromkeys(("msh", "inp", "bdf", "nas", "fem"), "meshio"),
    **dict.fromkeys(("step", "stp", "ig"), "cascadio"),
    "hdf": "vtk",
    "3mf": "lib3mf",
    "dae": "pycollada",
    "la": "laspy",
    "pcd": "pypcd4",
    "e57": "pye57",
}


def image_digest(image: Image) -> Hashable:
    return image.mode, image.size, xxhash.xxh3_128_digest(image.tobytes())


class _ImageFile:
    def __init__(self, source: Path | str | bytes) -> None:
        if isinstance(source, Path):
            # Decoded by its path, for the errors that name the file.
            self.image, self.data = load_image(source), source.read_bytes()
            return
        with located(file=url_name(source) if isinstance(source, str) else None, code=Code.BAD_IMAGE):
            self.data = read_url(source) if isinstance(source, str) else source
            self.image = load_image(self.data)

    @cached_property
    def digest(self) -> Hashable:
        return image_digest(self.image)

    def n_bytes(self) -> int:
        return len(self.data) + 4 * self.image.width * self.image.height


class RowMedia(MediaLoader):
    """Loads one row's media through the shared cache. It gives copies, since a transform may edit them."""

    def __init__(self, decoded: LRUCache, *, copies_meshes: bool = False) -> None:
        self._decoded, self._copies_meshes = decoded, copies_meshes
        self._image_files: list[_ImageFile] = []
        self._references: list[MeshReference] = []

    def image(self, source: ImageSource) -> Image:
        with reading_media(source, MEDIA_LIBRARIES):
            if not isinstance(source, Path | str | bytes):
                return super().image(source)
            file = self._decoded.get(("image", _key(source)), lambda: _ImageFile(source), _ImageFile.n_bytes)
        self._image_files.append(file)
        return file.image.copy()

    def mesh(self, source: object, file_type: str | None) -> AnyMesh:
        load = super().mesh
        with reading_media(source, (*MEDIA_LIBRARIES, *_readers_of(source, file_type))):
            if isinstance(source, Path) and _is_saved_mesh(source):
                return self._saved_mesh(source)
            if not isinstance(source, Path | str | bytes):
                return load(source, file_type)
            key = ("mesh", _key(source), file_type)
            return copy_of(self._decoded.get(key, lambda: load(source, file_type), mesh_bytes))

    def _saved_mesh(self, folder: Path) -> AnyMesh:
        with unwatched() as watcher:
            is_referred_to = False
            try:
                reference = MeshReference(folder)
                # Any other folder, such as a zarr store, would be read whole for each sample.
                is_mapped = (folder / META_FILE).is_file()
                is_huge = mesh_bytes(reference.mesh) >= HUGE_MESH_BYTES
                if is_referred_to := is_mapped and is_huge and not self._copies_meshes:
                    self._references.append(reference)
                return reference.mesh
            finally:  # The row of a damaged folder must come back once that is mended.
                if watcher is not None:
                    watcher.note_folder(folder, by_reference=is_referred_to)

    def with_globals(self, mesh: AnyMesh, values: Mapping[str, torch.Tensor]) -> AnyMesh:
        if (reference := self.reference_to(mesh)) is None:
            return super().with_globals(mesh, values)
        self._references.append(reference := reference.with_globals(values))
        return reference.mesh

    def file_bytes(self, image: Image, digest: Hashable) -> bytes:
        """Return the bytes of the row's file with these pixels, or a PNG of a rendered or edited image."""
        for file in self._image_files:
            if file.digest == digest:
                return file.data
        bare = image.copy()
        bare.info = {}
        bare.save(png := io.BytesIO(), "PNG", compress_level=1)
        return png.getvalue()

    def reference_to(self, mesh: AnyMesh) -> MeshReference | None:
        return next((each for each in self._references if each.matches(mesh)), None)

    def deferred(self, mesh: AnyMesh) -> Deferred | None:
        """Return a `Deferred` that names the mesh's folder, if the mesh is huge and unchanged."""
        return reference.deferred() if (reference := self.reference_to(mesh)) else None

    @property
    def has_references(self) -> bool:
        return bool(self._references)


def _is_saved_mesh(path: Path) -> bool:
    # An OpenFOAM case is parsed like a file, and only the files of one time are its inputs.
    return path.is_dir() and not is_foam_case(path)


def _readers_of(source: object, file_type: str | None) -> list[str]:
    if not isinstance(source, Path | str | bytes):
        return []
    name = url_name(source) if isinstance(source, str) else "" if isinstance(source, bytes) else str(source)
    name = member.name if (member := split_member(name)) else name
    extension = file_type or extension_of(split_options(name)[0])
    # Bytes and archives may hold any format.
    is_open = extension not in FORMATS and not (isinstance(source, Path) and _is_saved_mesh(source))
    return [library for start, library in MESH_LIBRARIES.items() if is_open or extension.startswith(start)]


def _key(source: Path | str | bytes) -> Hashable:
    return xxhash.xxh3_128_digest(source) if isinstance(source, bytes) else source
