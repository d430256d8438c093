"""The bytes behind a data URL, an http(s) URL, or any other URL that fsspec reads."""

import base64
import binascii
from functools import partial
from urllib.parse import unquote_to_bytes

from mmdata.errors import Code, DataError, located
from mmdata.io import file_systems, http_files
from mmdata.io.retries import MAX_BYTES, MAX_SECONDS, AbsentError, TooLargeError, with_retries
from mmdata.io.url_paths import Url, is_http, protocol_of, url_name


def read_url(url: str) -> bytes:
    """Download the URL. A `Url` brings its storage options. A fault that may pass has its own error code."""
    with located(file=url_name(url), code=Code.BAD_URL):
        if protocol_of(url) == "data":
            return _decode_data_url(url.strip())
        try:
            return _read(Url(url))
        except AbsentError as error:
            raise DataError(error.reason, code=error.code) from None


def read_url_if_present(url: Url) -> bytes | None:
    with located(file=url_name(url), code=Code.BAD_URL):
        try:
            return _read(url)
        except AbsentError:
            return None


def url_exists(url: Url) -> bool:
    with located(file=url_name(url), code=Code.BAD_URL):
        try:
            _download(url, max_bytes=0)
        except (AbsentError, TooLargeError) as error:
            return isinstance(error, TooLargeError)
    return True


def _read(url: Url) -> bytes:
    try:
        return _download(url, max_bytes := MAX_BYTES.read())
    except TooLargeError:
        raise DataError(
            f"the download is larger than {max_bytes:,.0f} bytes. Set {MAX_BYTES.variable} to allow more"
        ) from None


def _download(url: Url, max_bytes: float) -> bytes:
    download = http_files.download if is_http(url) else file_systems.download
    return with_retries(partial(download, url, max_bytes), MAX_SECONDS.read())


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
