"""The bytes behind a data URL, an http(s) URL, an archive's member, or any other URL that fsspec reads."""

import base64
import binascii
from urllib.parse import unquote_to_bytes

from mmdata.errors import Code, DataError, located
from mmdata.io.downloads import can_download, download
from mmdata.io.members import open_member
from mmdata.io.retries import AbsentError
from mmdata.io.url_paths import Url, protocol_of, split_member, url_name


def read_url(url: str) -> bytes:
    """Download the URL. A `Url` brings its storage options. A transient fault has its own error code."""
    if split_member(url):
        with located(file=url_name(url)):
            archive, name = open_member(Url(url))
            return archive.read(name)
    with located(file=url_name(url), code=Code.BAD_URL):
        if protocol_of(url) == "data":
            return _decode_data_url(url.strip())
        try:
            return download(Url(url))
        except AbsentError as error:
            raise DataError(error.reason, code=error.code) from None


def read_url_if_present(url: Url) -> bytes | None:
    with located(file=url_name(url), code=Code.BAD_URL):
        try:
            return download(url)
        except AbsentError:
            return None


def url_exists(url: Url) -> bool:
    with located(file=url_name(url), code=Code.BAD_URL):
        if not split_member(url):
            return can_download(url)
        archive, name = open_member(url)
        return name in archive


def _decode_data_url(url: str) -> bytes:
    header, comma, payload = url.partition(",")
    if not comma:
        raise DataError("a data URL needs a comma before its data")
    data = unquote_to_bytes(payload)
    if not header.lower().endswith(";base64"):
        return data
    try:
        data = b"".join(data.split()).rstrip(b"=")
        return base64.b64decode(data + b"=" * (-len(data) % 4), altchars=b"-_", validate=True)
    except binascii.Error as error:
        raise DataError(f"the data URL is not valid base64: {error}") from None
