"""A mock of S3 on the loopback interface."""

import logging
import secrets

import pytest


@pytest.fixture(scope="session")
def s3_endpoint():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def storage_options(s3_endpoint, monkeypatch):
    # A client that is given no options must reach the mock too, and nothing else.
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return {"endpoint_url": s3_endpoint, "key": "made-up-key", "secret": "made-up-secret"}


@pytest.fixture
def s3(storage_options):
    return pytest.importorskip("s3fs").S3FileSystem(use_listings_cache=False, **storage_options)


@pytest.fixture
def bucket(s3):
    """The URL of a new, empty bucket."""
    s3.mkdir(name := f"test-{secrets.token_hex(4)}")
    return f"s3://{name}"
