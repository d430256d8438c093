"""URLs as names of files and folders, and how they are shown without their secrets."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from mmdata.errors import DataError

# One letter is a drive, fsspec chains protocols with "::", and a file URL is a local path.
_URL = re.compile(r"(?i)\s*(?:data:|(?!file:)(?:\w+::)*[a-z][\w+.-]+://)")
_FILE_URL = re.compile(r"file://(?:localhost(?=/))?")
_CHAIN = re.compile(r"::(?=[\w+.-]+://)")
_MEMBER = re.compile(r"(?is)\s*(zip|tar)://(.*?)::(.+)")
# A password may hold a slash, as those of AWS do. A colon that starts a port is no sign of one.
_LOGIN = re.compile(r"(?<=://)(?:[^/?#:\[\s]*:(?!\d*(?:[/?#]|$))[^@\s]*@)?(?:[^/?#\s]*@)?")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
# Shorter values, such as "s3" or "1", are no secrets, and would be found in any text.
_SHORTEST_SECRET = 4


def is_url(text: object) -> bool:
    """Whether the value is a text that is read as a URL. A data URL is one, and a file URL is not."""
    return isinstance(text, str) and _URL.match(text) is not None


def protocol_of(url: str) -> str:
    return url.lstrip()[:64].partition(":")[0].lower()


def is_http(url: str) -> bool:
    return protocol_of(url) in ("http", "https")


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return the path, which may be given as a file URL."""
    start = _FILE_URL.match(path) if isinstance(path, str) else None
    return Path(unquote(os.fspath(path)[start.end() :]) if start else path)


class MemberName(NamedTuple):
    """The parts of "zip://inner/a.obj::parts.zip", fsspec's name for a file or folder in an archive."""

    protocol: str
    name: str
    archive: str

    def __str__(self) -> str:
        return f"{self.protocol}://{self.name}::{self.archive}"


def split_member(url: str) -> MemberName | None:
    return MemberName(*found.groups()) if (found := _MEMBER.fullmatch(url)) else None


def url_name(url: str) -> str:
    """Return the URL as errors show it: without data, and without a query or login, which may be secret."""
    if protocol_of(url) == "data":
        return re.split(r"[,?#]", url.strip()[:80])[0]
    if member := split_member(url.strip()):
        return str(member._replace(archive=url_name(member.archive)) if "://" in member.archive else member)
    return "::".join(_split_query(_LOGIN.sub("", link))[0] for link in _CHAIN.split(url.strip()))


def _split_query(url: str) -> tuple[str, str]:
    # In an object's key, "#" is a character like any other.
    start, mark, query = (url.partition("#")[0] if is_http(url) else url).partition("?")
    return start, mark + query


class StorageOptions:
    """fsspec's options. They hold credentials, so no repr shows them and no store's key depends on them."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        if not isinstance(values, Mapping | None):
            raise DataError(f"storage_options must be a dict, not a {type(values).__name__}")
        self.values = dict(values or {})

    def __bool__(self) -> bool:
        return bool(self.values)

    def __repr__(self) -> str:
        return "StorageOptions(...)"

    def mmdata_fingerprint(self) -> None:
        return None


NO_OPTIONS = StorageOptions()


class Url(str):
    """A URL with the options that it is read with."""

    options = NO_OPTIONS

    def __new__(cls, text: str, options: StorageOptions = NO_OPTIONS) -> Self:
        url = super().__new__(cls, text.strip())
        url.options = text.options if isinstance(text, Url) and not options else options
        return url

    def __repr__(self) -> str:
        return repr(url_name(self))

    def mmdata_fingerprint(self) -> str:
        return str(self)

    def hide_secrets(self, text: str) -> str:
        """Remove this URL's login and options, and any URL's login and query, from another library's text."""
        logins = [re.split(r"[:@/?#]", login) for login in _LOGIN.findall(self)]
        text = _QUERY.sub("", _LOGIN.sub("", text))
        for secret in sorted(_texts_in([logins, _split_query(self)[1], self.options.values]), key=len)[::-1]:
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(each)


@dataclass(frozen=True)
class UrlPath:
    """A file or folder at a URL, for use where a Path names one. As a text, it is the URL without secrets."""

    url: Url

    def __truediv__(self, name: str) -> "UrlPath":
        """Join a relative path. A server would not resolve its "." and "..", so they are resolved here."""
        if member := split_member(self.url):
            inner = posixpath.normpath(posixpath.join("/", member.name, name)).lstrip("/")
            return replace(self, url=Url(str(member._replace(name=inner)), self.url.options))
        start, query = _split_query(self.url)
        protocol, _, rest = start.partition("://")
        host, _, folder = rest.partition("/")
        path = posixpath.normpath(posixpath.join("/", folder, quote(name) if is_http(start) else name))
        return replace(self, url=Url(f"{protocol}://{host}{path}{query}", self.url.options))

    @property
    def parent(self) -> "UrlPath":
        """The folder, without the query, which is the file's own."""
        protocol, _, rest = _split_query(self.url)[0].partition("://")
        return replace(self, url=Url(f"{protocol}://{rest.rpartition('/')[0]}", self.url.options))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def __str__(self) -> str:
        return url_name(self.url)

    __fspath__ = __str__
