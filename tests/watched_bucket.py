"""Stores in the mock bucket, behind a server that counts and spoils its answers."""

import json
import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from mmdata.store.format import archives
from mmdata.store.format.bucket import locate


def upload(store, url, options, as_archives=True):
    """Copy a local store to a URL, as `prepare` lays it out or else file by file."""
    bucket = locate(url, options)
    for file in store.rglob("*") if not as_archives else [store / "manifest.json"]:
        if file.is_file():
            bucket.write(file.relative_to(store).as_posix(), file.read_bytes())
    for shard in json.loads((store / "manifest.json").read_text())["shards"] if as_archives else ():
        bucket.write(f"shards/{shard['name']}.tar", archives.archive(store / "shards" / shard["name"]))
    return url


def bytes_in(cache):
    """The size of the shards' files in a cache, which may be changing."""
    total = 0
    for folder, _, names in os.walk(cache / "fetched"):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(folder, name).stat().st_size
    return total


class Watcher:
    """Attributes:
    downloads: How often each archive was sent whole.
    faults: Functions that each change one answer's status and body, for the next archives that are asked for.
    """

    def __init__(self, app):
        self.app, self.downloads, self.faults = app, Counter(), []

    def __call__(self, environ, start_response):
        from werkzeug.wrappers import Response

        response = Response.from_app(self.app, environ, buffered=True)
        if environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"].endswith(".tar"):
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if not total or int(total) == len(response.data):
                self.downloads[Path(environ["PATH_INFO"]).stem] += 1
            if self.faults:
                response.status, response.data = self.faults.pop(0)(response.status, response.data)
        return response(environ, start_response)


@pytest.fixture(scope="session")
def _watcher(s3_endpoint):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    watcher = Watcher(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, watcher, threaded=True)
    watcher.endpoint = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield watcher
    server.shutdown()


@pytest.fixture
def watched(_watcher, storage_options):
    """A second way into the buckets of the `s3` fixture, by its `options`."""
    _watcher.options = storage_options | {"endpoint_url": _watcher.endpoint}
    _watcher.downloads.clear()
    _watcher.faults.clear()
    return _watcher
