"""Stores for the tests: fsspec's own in memory, and a real S3 server on loopback."""

import contextlib
import secrets
import socket
import subprocess
import sys
import time
import urllib.request

import fsspec


@contextlib.contextmanager
def s3_server(log):
    """Gives the endpoint. The server writes a line to `log` for each request."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def new_bucket(endpoint):
    name = f"bucket-{secrets.token_hex(4)}"
    fsspec.filesystem("s3", endpoint_url=endpoint).mkdir(name)
    return f"s3://{name}"


@contextlib.contextmanager
def checking_keys(endpoint):
    """Meanwhile the server refuses every key, since it knows none."""

    def allow(n_requests):
        request = urllib.request.Request(f"{endpoint}/moto-api/reset-auth", n_requests, {"Content-Type": "text/plain"})
        urllib.request.urlopen(request).close()

    allow(b"0")
    try:
        yield
    finally:
        allow(b"inf")


def files_at(url):
    store, key = fsspec.url_to_fs(url, use_listings_cache=False)
    return sorted(name.removeprefix(f"{key}/") for name in store.find(key))


def write(url, content):
    store, key = fsspec.url_to_fs(url)
    store.pipe_file(key, content.encode() if isinstance(content, str) else content)


def read(url):
    store, key = fsspec.url_to_fs(url)
    return store.cat_file(key)
