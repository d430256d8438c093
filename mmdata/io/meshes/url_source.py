"""A reader's input that is downloaded, with the files beside its URL."""

from functools import cache
from pathlib import PureWindowsPath

from mmdata.io.meshes.source import Source
from mmdata.io.url_paths import Url, UrlPath, protocol_of
from mmdata.io.urls import read_url, read_url_if_present


class UrlSource(Source):
    def __init__(self, url: Url, losses: list[str]) -> None:
        super().__init__(read_url(url), None, losses)
        self._beside = None if protocol_of(url) == "data" else UrlPath(url).parent
        self._read = cache(read_url_if_present)

    def read_beside(self, name: str) -> bytes | None:
        """Look where a local file's would be, in the exact case. A network fault is an error, not a loss."""
        if self._beside is None:
            return None
        named = PureWindowsPath(name.strip().strip('"'))
        places = [named.name] if named.anchor or "://" in name else [named.as_posix(), named.name]
        found = (self._read((self._beside / place).url) for place in places if named.name)
        return next((data for data in found if data is not None), None)
