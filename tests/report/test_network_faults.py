import socket

import pytest

from tests.samples import write_jsonl


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_rows_that_cannot_be_downloaded_now_are_listed(
    inspect, write_config, monkeypatch, tmp_path, on_error
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MMDATA_MAX_DOWNLOAD_RETRIES", "0")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/a.png"
        rows = [{"input": "q", "output": "a", "image": image} for image in (url, None, url)]
        outcome = inspect(
            write_config(write_jsonl(tmp_path / "rows.jsonl", rows), {"on_error": on_error}), "--json"
        )
    (group,) = outcome.json["problems"]
    assert (group["code"], [each["row"] for each in group["rows"]]) == ("network_fault", [0, 2])
