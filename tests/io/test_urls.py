import base64
import io
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from PIL import Image

from mmdata import DataError, load_image
from mmdata.io.media import images_in_cell, meshes_in_cell
from tests.samples import RED

Image.new("RGB", (2, 1), RED).save(stream := io.BytesIO(), "PNG")
PNG = stream.getvalue()
OBJ = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        own_ftp = f"ftp://127.0.0.1:{self.server.server_port}/a.png"
        status, headers, body = {
            "/red%20%C3%A9.png": (200, {"Content-Length": len(PNG)}, PNG),
            "/a.OBJ": (200, {}, OBJ),
            "/moved": (302, {"Location": "/red%20%C3%A9.png"}, b""),
            "/to-ftp": (302, {"Location": own_ftp}, b""),
            "/page": (200, {}, b"<html>"),
            "/cut": (200, {"Content-Length": 900}, PNG),
            "/claims-much": (200, {"Content-Length": 10**12}, b""),
            "/sends-much": (200, {}, bytes(5000)),
            "/stalls": (200, {}, b""),
            "/drips": (200, {}, b""),
        }.get(self.path.partition("?")[0], (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
            for _ in range(200 if self.path.startswith(("/stalls", "/drips")) else 0):
                if self.server.closing.wait(0.05):
                    break
                self.wfile.write(b"x" if self.path.startswith("/drips") else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.closing.set()
        server.shutdown()


def test_media_over_http(site):
    images = images_in_cell([f"{site}/red é.png", f" {site}/moved"], [])
    assert [image.getpixel((0, 0)) for image in images] == [RED, RED]
    assert [mesh.cells.tolist() for mesh in meshes_in_cell(f"{site}/a.OBJ?v=1.2", [])] == [[[0, 1, 2]]]


def test_media_in_data_urls():
    for encoded in (
        base64.b64encode(PNG),
        base64.encodebytes(PNG),
        base64.urlsafe_b64encode(PNG).rstrip(b"="),
    ):
        assert load_image(f"data:image/png;base64,{encoded.decode()}").getpixel((0, 0)) == RED
    assert [mesh.n_points for mesh in meshes_in_cell(f"data:model/obj,{quote(OBJ)}", [])] == [3]
    with pytest.raises(DataError, match="file 'data:image/png;base64': the data URL is not valid base64"):
        load_image("data:image/png;base64,no*pe")


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/gone", "404"),
        ("/page", "not an image"),
        ("/cut", f"stopped {900 - len(PNG)} bytes short"),
        ("/to-ftp", "redirects to ftp"),
        ("/claims-much", "larger than 1,000 bytes. Set MMDATA_MAX_DOWNLOAD_BYTES"),
        ("/sends-much", "larger than 1,000 bytes"),
        ("/stalls", "more than 0.3 seconds. Set MMDATA_MAX_DOWNLOAD_SECONDS"),
        ("/drips", "more than 0.3 seconds"),
    ],
)
def test_failed_download_names_the_url_without_its_query(site, monkeypatch, path, reason):
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_BYTES", "1000")
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_RETRIES", "1")
    if "seconds" in reason:
        monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_SECONDS", "0.3")
    with pytest.raises(DataError, match=reason) as caught:
        load_image(f"{site}{path}?signature=secret")
    assert caught.value.file == site + path
    assert "secret" not in str(caught.value)
