"""One attempt to download an http(s) URL."""

import gzip
import http.client
import io
import math
import ssl
import time
import urllib.request
import zlib
from email.message import Message
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from mmdata.errors import DataError
from mmdata.io.retries import MAX_SECONDS, AbsentError, TooLargeError, TransientError
from mmdata.io.url_paths import Url

_CHUNK = 1 << 20
_COMPRESSIONS = ("gzip", "x-gzip", "deflate", "br", "zstd", "compress")


def download(url: Url, max_bytes: float, deadline: float) -> bytes:
    try:
        data, headers = _get(url, max_bytes, deadline)
    except DataError:
        raise
    except HTTPError as error:
        error.close()
        raise _error_for_status(error) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) if isinstance(error, urllib.error.URLError) else error
        reason = url.hide_secrets(str(cause))
        if isinstance(cause, str | ValueError | http.client.InvalidURL | ssl.SSLCertVerificationError):
            raise DataError(f"cannot download it: {reason}") from None
        raise TransientError(reason) from None
    encodings = ",".join(headers.get_all("Content-Encoding", [])).lower().split(",")
    # Servers also put a character set there, which changes no byte.
    for encoding in reversed([each.strip() for each in encodings if each.strip() in _COMPRESSIONS]):
        data = _decompress(data, encoding, max_bytes)
    return data


class _HttpRedirectsOnly(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **options: Any) -> urllib.request.Request | None:
        request = super().redirect_request(*arguments, **options)
        if request is not None and request.type not in ("http", "https"):
            raise DataError(f"the URL redirects to {request.type}, which is not http or https")
        if request is not None and "@" in request.host:
            raise DataError("the URL redirects to one with a login, which is not supported")
        return request


def _get(url: str, max_bytes: float, deadline: float) -> tuple[bytes, Message]:
    if urlsplit(url).username is not None:
        raise DataError("a login in the URL is not supported: download the file first")
    # Spaces and accents are escaped as a browser would. Some hosts refuse urllib's own agent name.
    request = urllib.request.Request(
        quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "mmdata"}
    )
    timeout = MAX_SECONDS.read()
    opener = urllib.request.build_opener(_HttpRedirectsOnly)
    with opener.open(request, timeout=None if math.isinf(timeout) else timeout) as response:
        if (response.length or 0) > max_bytes:
            raise TooLargeError
        data = bytearray()
        while chunk := response.read1(_CHUNK):
            data += chunk
            if len(data) > max_bytes:
                raise TooLargeError
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise TransientError(f"the download stopped {response.length} bytes short")
        return bytes(data), response.headers


def _error_for_status(error: HTTPError) -> Exception:
    # Not the error's own text, which may quote the URL of a redirect.
    reason = f"HTTP Error {error.code}: {http.client.responses.get(error.code, 'Unknown')}"
    if error.code in (408, 429) or error.code >= 500:
        from urllib3 import Retry, exceptions

        try:
            return TransientError(reason, Retry().parse_retry_after(error.headers.get("Retry-After", "0")))
        except (exceptions.InvalidHeader, ValueError, OverflowError):
            return TransientError(reason)
    return (AbsentError if error.code >= 400 else DataError)(f"cannot download it: {reason}")


def _decompress(data: bytes, encoding: str, max_bytes: float) -> bytes:
    from urllib3 import HTTPResponse, exceptions

    if encoding not in HTTPResponse.CONTENT_DECODERS:
        raise DataError(f"no decoder of its Content-Encoding {encoding!r} is installed: see urllib3's extras")
    decoded = bytearray()
    try:
        # urllib3 would take a cut gzip or deflate stream for a whole one.
        if encoding == "deflate":
            stream: io.BytesIO | gzip.GzipFile | HTTPResponse = io.BytesIO(_inflate(data, max_bytes))
        elif encoding.endswith("gzip"):
            stream = gzip.GzipFile(fileobj=io.BytesIO(data))
        else:
            stream = HTTPResponse(io.BytesIO(data), {"Content-Encoding": encoding}, preload_content=False)
        while chunk := stream.read(_CHUNK):
            decoded += chunk
            if len(decoded) > max_bytes:
                raise TooLargeError
    except EOFError:
        raise TransientError("the compressed download stopped short") from None
    except (OSError, zlib.error, exceptions.DecodeError):
        raise DataError(f"it is not valid {encoding}, which is its Content-Encoding") from None
    return bytes(decoded)


def _inflate(data: bytes, max_bytes: float) -> bytes:
    limit = int(min(max_bytes, 1 << 62)) + 1
    try:
        decoded = (inflater := zlib.decompressobj()).decompress(data, limit)
    except zlib.error:  # Some servers leave out zlib's header.
        decoded = (inflater := zlib.decompressobj(-zlib.MAX_WBITS)).decompress(data, limit)
    if not inflater.eof and len(decoded) < limit:
        raise EOFError
    return decoded
