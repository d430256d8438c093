"""A reader's input that is downloaded, with the files beside its URL."""

from functools import cache

from mmdata.io.meshes.options import ReadOptions
from mmdata.io.meshes.source import Source
from mmdata.io.url_paths import Url, UrlPath, protocol_of
from mmdata.io.urls import read_url, read_url_if_present


class UrlSource(Source):
    def __init__(self, url: Url, options: ReadOptions) -> None:
        is_data = protocol_of(url) == "data"
        super().__init__(read_url(url), "" if is_data else UrlPath(url).name, options)
        self._beside = None if is_data else UrlPath(url).parent
        self._read = cache(read_url_if_present)

    def _read_at(self, place: str) -> bytes | None:
        """Look where a local file's would be, in the exact case. A network fault is an error, not a loss."""
        return None if self._beside is None else self._read((self._beside / place).url)
