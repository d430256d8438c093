"""Downloads from a server that fails, compresses, or takes its time."""

import gzip
import io
import socket
import threading
import time
import zlib
from collections import Counter
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import datasets
import pytest
from PIL import Image

from mmdata import DataError, load_image, multimodal_instruct_dataset, prepare, read_mesh
from mmdata.errors import DataLossWarning
from tests.samples import RED, bytes_transform, write_jsonl

Image.new("RGB", (2, 1), RED).save(stream := io.BytesIO(), "PNG")
PNG = stream.getvalue()
OBJ = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
DROP, TRICKLE = b"", object()


def reply(status=200, body=b"", **headers):
    headers = {"Content_Length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.0 {status} Status\r\n{lines}\r\n".encode() + body


class Handler(BaseHTTPRequestHandler):
    """Gives a path's replies in turn and then repeats the last. Any other path is a red image."""

    def do_GET(self):
        path = urlsplit(self.path).path
        replies = self.server.replies.get(path, [reply(body=PNG)])
        answer = replies[min(self.server.asked[path], len(replies) - 1)]
        self.server.asked[path] += 1
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nSlow: " if answer is TRICKLE else answer)
            while answer is TRICKLE and not self.server.closing.wait(0.02):
                self.wfile.write(b"x")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.asked, server.closing = {}, Counter(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


def build(urls, **options):
    rows = [{"input": "q", "output": str(number), "image": url} for number, url in enumerate(urls)]
    return multimodal_instruct_dataset(bytes_transform, source=rows, **options)


def test_passing_faults_are_retried_after_ever_longer_waits(site, waits):
    cut = reply(body=PNG[:9], Content_Length=len(PNG))
    site.replies["/a"] = [reply(503), reply(429), DROP, cut, reply(500, Retry_After="soon"), reply(body=PNG)]
    assert load_image(f"{site.url}/a").getpixel((0, 0)) == RED
    for wait, longest in zip(waits, [0.25, 0.5, 1, 2, 4], strict=True):
        assert longest / 2 <= wait <= longest


def test_retry_after_is_kept_to_unless_it_passes_the_time_limit(site, waits):
    date = formatdate(time.time() + 50, usegmt=True)
    site.replies["/a"] = [reply(429, Retry_After=7), reply(503, Retry_After=date), reply(429, Retry_After=90)]
    with pytest.raises(DataError, match=r"429.*MMDATA_MAX_DOWNLOAD_SECONDS") as caught:
        load_image(f"{site.url}/a")
    assert (caught.value.code, waits) == ("network_fault", [7, pytest.approx(40, abs=10)])


def test_time_limit_holds_while_headers_trickle(site, monkeypatch):
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_SECONDS", "0.2")
    site.replies["/a"] = [TRICKLE]
    with pytest.raises(DataError, match=r"more than 0\.2 seconds") as caught:
        load_image(f"{site.url}/a")
    assert caught.value.code == "network_fault"


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("GZIP", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("deflate, gzip", lambda data: gzip.compress(zlib.compress(data))),
        ("UTF-8", bytes),
    ],
)
def test_content_is_decoded_and_then_limited(site, monkeypatch, encoding, encode):
    site.replies["/a.obj"] = [reply(body=encode(padded := OBJ + b"\n" * 5000), Content_Encoding=encoding)]
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_BYTES", str(len(padded)))
    assert read_mesh(f"{site.url}/a.obj") == read_mesh(OBJ)
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_BYTES", str(len(padded) - 1))
    with pytest.raises(DataError, match="MMDATA_MAX_DOWNLOAD_BYTES"):
        read_mesh(f"{site.url}/a.obj")


@pytest.mark.parametrize(("encoding", "encode"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_cut_compressed_stream_is_not_taken_for_the_whole(site, waits, encoding, encode):
    whole = encode(OBJ + b"f 3 2 1\n", 0)
    bodies = [whole[: whole.index(b"f 3")], whole]
    site.replies["/a.obj"] = [reply(body=body, Content_Encoding=encoding) for body in bodies]
    assert read_mesh(f"{site.url}/a.obj").n_cells == 2


def test_proxy_comes_from_the_environment(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert load_image(f"http://127.0.0.1:{unused.getsockname()[1]}/a").getpixel((0, 0)) == RED


def test_lasting_faults_are_skipped_without_a_retry(site):
    site.replies = {
        "/404": [reply(404)],
        "/403": [reply(403)],
        "/page": [reply(body=b"<html>")],
        "/not-gzip": [reply(body=PNG, Content_Encoding="gzip")],
        "/to-file": [reply(302, Location="file:///nowhere/a.png?signature=secret")],
    }
    with pytest.warns(DataLossWarning, match="skipped 5 of 6"):
        dataset = build([site.url + path for path in [*site.replies, "/good"]], on_error="skip")
    assert [error.row for error in dataset.skipped] == [0, 1, 2, 3, 4]
    assert [site.asked[path] for path in site.replies] == [1] * 5
    assert "secret" not in str(dataset.skipped)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("fault", ["busy", "dropped", "refused", "unknown host"])
def test_passing_fault_never_skips_a_row(site, waits, monkeypatch, tmp_path, fault, streaming):
    def fail_to_resolve(*arguments):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    site.replies["/a"] = [reply(503) if fault == "busy" else DROP]
    if fault == "unknown host":
        monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/a" if fault == "refused" else f"{site.url}/a"
        with pytest.raises(DataError, match="not skipped") as caught:
            prepare(build([None, f"{url}?key=secret"], on_error="skip", streaming=streaming), tmp_path / "s")
    error = caught.value
    assert (error.code, error.row, error.column, error.file) == ("network_fault", 1, "image", url)
    assert "secret" not in str(error)


def test_image_column_of_datasets_is_downloaded_by_the_same_rules(site, waits):
    site.replies = {"/a": [reply(503), reply(body=PNG)], "/b": [reply(503)]}
    rows = [{"input": "q", "output": "a", "image": site.url + path} for path in site.replies]
    source = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    with pytest.raises(DataError) as caught:
        multimodal_instruct_dataset(bytes_transform, source=source, on_error="skip")
    assert (caught.value.code, caught.value.row) == ("network_fault", 1)


def test_fault_at_a_side_file_is_an_error_and_its_absence_a_warning(site, waits):
    site.replies = {"/a.obj": [reply(body=b"mtllib a.mtl\nusemtl red\n" + OBJ)], "/a.mtl": [reply(503)]}
    with pytest.raises(DataError) as caught:
        read_mesh(f"{site.url}/a.obj")
    assert (caught.value.code, caught.value.file) == ("network_fault", f"{site.url}/a.mtl")
    site.replies["/a.mtl"] = [reply(404)]
    with pytest.warns(UserWarning, match=r"left out the materials of 'a\.mtl'"):
        assert read_mesh(f"{site.url}/a.obj").n_cells == 1


def test_rows_over_http_find_their_media_beside_them(site, waits, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"input": "q", "output": "a", "image": "../no #1.png"}])
    site.replies["/data/rows.jsonl"] = [reply(502), reply(body=rows.read_bytes())]
    source = f"{site.url}/data/rows.jsonl?signature=secret"
    dataset = multimodal_instruct_dataset(bytes_transform, source=source, cache_dir=str(tmp_path))
    assert dataset.messages(0)[0].get_media()[0].getpixel((0, 0)) == RED
    assert site.asked == {"/data/rows.jsonl": 2, "/no%20%231.png": 1}
    assert repr(dataset) == "SFTDataset(1 sample from 'rows.jsonl')"


@pytest.mark.slow
def test_a_thousand_urls_with_a_few_503s_are_prepared_in_one_run(site, tmp_path):
    site.replies = {f"/{number}": [reply(503), reply(body=PNG)] for number in range(150, 1000, 200)}
    stored = prepare(build(f"{site.url}/{number}" for number in range(1000)), tmp_path / "store")
    assert [bytes(sample["tokens"]) for sample in stored] == [b"q%d" % number for number in range(1000)]
    assert [site.asked[path] >= 2 for path in site.replies] == [True] * 5


def test_data_files_over_http_are_streamed_by_datasets(site, monkeypatch, tmp_path):
    monkeypatch.setattr(Handler, "do_HEAD", Handler.do_GET, raising=False)
    monkeypatch.setenv("MMDATA_CACHE_DIR", str(tmp_path / "ours"))
    site.replies["/rows.csv"] = [reply(body=b"input,output\nq,a\n")]
    options = {"data_files": f"{site.url}/rows.csv", "streaming": True}
    (sample,) = multimodal_instruct_dataset(bytes_transform, source="csv", **options)
    assert (bytes(sample["tokens"]), (tmp_path / "ours").exists()) == (b"qa", False)
