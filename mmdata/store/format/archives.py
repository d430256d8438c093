"""A shard as one tar file, since object storage takes a request for each file."""

import io
import tarfile
from contextlib import suppress
from pathlib import Path

from mmdata.errors import StoreError

SUFFIX = ".tar"
# These come first, so that the start of an archive tells the sizes of its samples.
SIZE_FILES = ("lengths.memmap", "images.memmap", "mesh_points.memmap")


def archive(shard: Path) -> bytes:
    """Return the files of a shard's folder as a tar, which has the same bytes whenever it is made."""
    names = {file.relative_to(shard).as_posix() for file in shard.rglob("*") if file.is_file()}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        # A shard of version 1 has only the first of them.
        for name in (*filter(names.__contains__, SIZE_FILES), *sorted(names.difference(SIZE_FILES))):
            member = tarfile.TarInfo(name)
            member.size = (shard / name).stat().st_size
            with (shard / name).open("rb") as stream:
                tar.addfile(member, stream)
    return data.getvalue()


def head_bytes(n_samples: int) -> int:
    """Return how many of an archive's first bytes hold its SIZE_FILES."""
    return len(SIZE_FILES) * (2 * tarfile.BLOCKSIZE + 8 * n_samples)


def size_files(head: bytes) -> list[bytes]:
    """Return the SIZE_FILES that the start of an archive holds."""
    files = []
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(head), mode="r:") as tar:
        for name, member in zip(SIZE_FILES, tar, strict=False):
            if member.name != name:
                break
            files.append(head[member.offset_data : member.offset_data + member.size])
    return files


def extract(data: bytes, shard: Path) -> None:
    try:
        # The default of 16 KiB would wait for the GIL at each write, beside the threads that download.
        with tarfile.TarFile(fileobj=io.BytesIO(data), copybufsize=1 << 20) as tar:
            tar.extractall(shard, filter="data")
    except tarfile.TarError as error:
        raise StoreError(f"the shard's archive is damaged: {error}") from None
