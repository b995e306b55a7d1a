"""Stores for the tests: fsspec's own in memory, and a real S3 server on loopback."""

import contextlib
import secrets
import subprocess
import sys
import threading
import urllib.request

import fsspec


@contextlib.contextmanager
def s3_server(log):
    """Gives the endpoint. The server writes a line to `log` for each request."""
    command = [sys.executable, __file__]
    with log.open("w") as file, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            assert port, log.read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _serve():
    """moto can fail if it lists a bucket while another thread deletes from it, so requests take turns."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)
    turn = threading.Lock()

    def in_turn(environment, start_response):
        with turn:
            return moto(environment, start_response)

    server = make_server("127.0.0.1", 0, in_turn, threaded=True)
    print(server.port, flush=True)
    with contextlib.redirect_stdout(sys.stderr):  # Nobody reads the pipe after the port.
        server.serve_forever()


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


if __name__ == "__main__":
    _serve()
