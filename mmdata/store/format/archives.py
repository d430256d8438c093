"""A shard as one tar file, since object storage takes a request for each file."""

import io
import tarfile
from pathlib import Path

from mmdata.errors import StoreError

SUFFIX = ".tar"
# These come first, so that the start of an archive tells the sizes of its samples.
SIZE_FILES = ("lengths.memmap", "images.memmap", "mesh_points.memmap")


def archive(shard: Path) -> bytes:
    """Return the files of a shard's folder as a tar, which has the same bytes whenever it is made."""
    names = {file.relative_to(shard).as_posix() for file in shard.rglob("*") if file.is_file()}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in (*SIZE_FILES, *sorted(names.difference(SIZE_FILES))):
            member = tarfile.TarInfo(name)
            member.size = (shard / name).stat().st_size
            with (shard / name).open("rb") as stream:
                tar.addfile(member, stream)
    return data.getvalue()


def extract(data: bytes, shard: Path) -> None:
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            tar.extractall(shard, filter="data")
    except tarfile.TarError as error:
        raise StoreError(f"the shard's archive is damaged: {error}") from None
