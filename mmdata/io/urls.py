"""The bytes behind a data URL or an http(s) URL."""

import base64
import binascii
import http.client
import os
import time
import urllib.request
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from mmdata.errors import Code, DataError, located

# Limits are environment variables so that they reach loader workers, however those are started.
_MAX_BYTES = ("MMDATA_MAX_DOWNLOAD_BYTES", 256 << 20)
_MAX_SECONDS = ("MMDATA_MAX_DOWNLOAD_SECONDS", 60)


def is_url(text: object) -> bool:
    return isinstance(text, str) and text.lstrip()[:8].lower().startswith(("http://", "https://", "data:"))


def url_name(url: str) -> str:
    """Return the URL as errors show it: without data, and without a query or login, which may be secret."""
    start = url.strip().partition("?")[0].partition("#")[0]
    if start.lower().startswith("data:"):
        return start.partition(",")[0][:80]
    scheme, _, rest = start.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def read_url(url: str) -> bytes:
    url = url.strip()
    with located(file=url_name(url), code=Code.BAD_URL):
        if url[:5].lower() == "data:":
            return _decode_data_url(url)
        max_bytes, max_seconds = _read_limit(*_MAX_BYTES), _read_limit(*_MAX_SECONDS)
        try:
            return _download(url, max_bytes, max_seconds)
        except DataError:
            raise
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(getattr(error, "reason", error), TimeoutError):
                raise _over_limit(f"took more than {max_seconds:g} seconds", _MAX_SECONDS[0]) from None
            raise DataError(f"cannot download it: {error}") from None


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


def _read_limit(variable: str, default: int) -> float:
    try:
        return float(os.environ.get(variable, default))
    except ValueError:
        raise DataError(f"{variable} must be a number, not {os.environ[variable]!r}") from None


def _over_limit(what: str, variable: str) -> DataError:
    return DataError(f"the download {what}. Set {variable} to allow more")


class _HttpRedirectsOnly(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **options: Any) -> urllib.request.Request | None:
        request = super().redirect_request(*arguments, **options)
        if request is not None and request.type not in ("http", "https"):
            raise DataError(f"the URL redirects to {request.type}, which is not http or https")
        return request


def _download(url: str, max_bytes: float, max_seconds: float) -> bytes:
    if urlsplit(url).username is not None:
        raise DataError("a login in the URL is not supported: download the file first")
    deadline = time.monotonic() + max_seconds
    too_large = _over_limit(f"is larger than {max_bytes:,.0f} bytes", _MAX_BYTES[0])
    # Spaces and accents are escaped as a browser would. Some hosts refuse urllib's own agent name.
    request = urllib.request.Request(
        quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "mmdata"}
    )
    with urllib.request.build_opener(_HttpRedirectsOnly).open(request, timeout=max_seconds) as response:
        if (response.length or 0) > max_bytes:
            raise too_large
        data = bytearray()
        while chunk := response.read1(1 << 20):
            data += chunk
            if len(data) > max_bytes:
                raise too_large
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise DataError(f"the download stopped {response.length} bytes short")
    return bytes(data)
