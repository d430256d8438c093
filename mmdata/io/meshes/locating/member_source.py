"""A reader's input that is a member of a zip or a tar, with the members beside it."""

import fnmatch
import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from mmdata.io.archives import Archive, member_key
from mmdata.io.members import read_and_keep
from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.source import Source, scratch_folder
from mmdata.io.meshes.vtk.companions import digit_pattern, names_in


class MemberSource(Source):
    def __init__(self, archive: Archive, member: str, options: ReadOptions) -> None:
        self._archive, self._member = archive, member_key(member)
        self._folder, name = posixpath.split(self._member)
        super().__init__(b"", name, options)

    @contextmanager
    def on_disk(self, *, alone: bool = False) -> Iterator[Path]:
        with scratch_folder() as top:
            path = Path(top, self._folder, self.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.data)
            if not alone:
                self._unpack_companions(path, top)
            yield path

    def _unpack_companions(self, path: Path, top: Path) -> None:
        """Unpack the members that a solver's file names, and those that they name in turn."""
        keys, unread = set[str](), [path]
        while unread:
            file = unread.pop()
            if (names := names_in(file, is_main=file == path)) is None:
                self._archive.unpack(keys := keys | set(self._archive.files_below(self._folder)), top)
                continue
            folder = file.parent.relative_to(top)
            new = {key for name in names for key in self._matching(member_key(str(folder / name)))} - keys
            if new:
                self._archive.unpack(keys := keys | new, top)
                unread += [top / key for key in new]

    def _matching(self, key: str) -> list[str]:
        if "*" not in key:
            return [key] if self._archive.is_file(key) else []
        folder = posixpath.dirname(key.partition("*")[0])
        return fnmatch.filter(self._archive.files_below(folder), digit_pattern(key))

    @cached_property
    def _content(self) -> bytes:
        # Other rows will ask for the other shapes of a stack.
        is_stack = self.options.index is not None
        return read_and_keep(self._archive, self._member) if is_stack else self._archive.read(self._member)

    def _open_stored(self) -> IO[bytes]:
        return io.BytesIO(self._content)

    def _read_at(self, place: str) -> bytes | None:
        found = self._archive.find_in_any_case(posixpath.join(self._folder, place))
        return None if found is None else self._archive.read(found)
