"""Sending a saved folder from the client's disk to the workers that cannot see it.

To such a worker, the client is one more store. The worker asks for a file by logging an event, and the client answers
by running a function on that worker. Loading then works as from any URL: each machine fetches only the folders that it
needs, once, checks them and keeps them in its cache. A worker that joins later does the same.
"""

import contextlib
import queue
import secrets
import socket
import threading
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from fts_batch._runtime import import_extra
from fts_batch._storage import AnyPath, HiddenOptions, Url
from fts_batch.distributed._cluster import current_client

_CHUNK_BYTES = 1 << 25
_PATIENCE_SECONDS = 120

# The fingerprints that each client has offered, and where their folders were last seen. A folder may have been moved,
# so all the clients of a process share the latter.
_OFFERED = WeakKeyDictionary[Any, set[str]]()
_FOLDERS: dict[str, Path] = {}
# On a worker, the requests that await an answer.
_WAITING: dict[str, queue.SimpleQueue[bytes | OSError]] = {}


def offer(path: AnyPath, fingerprint: str) -> None:
    """On the client: let the workers ask for one save of a local folder, for as long as the client lives."""
    client = current_client()
    if client is None or isinstance(path, Url):
        return
    _FOLDERS[fingerprint] = path
    offered = _OFFERED.setdefault(client, set())
    if fingerprint not in offered:
        offered.add(fingerprint)
        client.subscribe_topic(_topic(fingerprint), partial(_on_request, client.run, fingerprint))


def reachable(path: AnyPath, fingerprint: str) -> AnyPath:
    """On a worker: the folder itself if its save is to be seen there, or else as the client offers it."""
    if isinstance(path, Url) or (path / fingerprint).is_dir():
        return path
    with contextlib.suppress(ValueError):  # Under a local scheduler there is no worker, and the folder is simply gone.
        import_extra("distributed", "dask").get_worker()
        return _OnClient(f"client://{fingerprint}", HiddenOptions())
    return path


def _topic(fingerprint: str) -> str:
    return f"fts-batch-{fingerprint}"


class _OnClient(Url):
    """A path below an offered folder. It can only be read, and only from a task's own thread."""

    def read_bytes(self) -> bytes:
        return self._ask(start=0, size=-1)

    def download(self, path: Path) -> None:
        with path.open("wb") as file:
            while file.write(self._ask(start=file.tell(), size=_CHUNK_BYTES)) == _CHUNK_BYTES:
                pass

    def require_bucket(self) -> None:
        """This is asked when a folder's manifest is missing."""
        raise FileNotFoundError(
            f"A worker on {socket.gethostname()} cannot see a saved folder, which is gone from the client's disk too. "
            "Do not move it or save over it while it is in use."
        )

    def _ask(self, start: int, size: int) -> bytes:
        fingerprint, *names = self.parts
        worker = import_extra("distributed", "dask").get_worker()
        token = secrets.token_hex(8)
        answers = _WAITING[token] = queue.SimpleQueue()
        request = {"token": token, "address": worker.address, "names": names, "start": start, "size": size}
        try:
            worker.log_event(_topic(fingerprint), request)
            answer = answers.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            raise ConnectionError(
                f"A worker on {socket.gethostname()} cannot see a saved folder, and the client did not send it. "
                "Make the Client before you call fts_batch and keep it open, or save the folder to a URL."
            ) from None
        finally:
            del _WAITING[token]
        if isinstance(answer, OSError):
            raise answer
        return answer


def _on_request(run: Any, fingerprint: str, event: tuple[float, dict[str, Any]]) -> None:
    """This is called in the client's event loop, which must not wait."""
    _, request = event
    threading.Thread(target=_answer, args=(run, _FOLDERS[fingerprint], request), daemon=True).start()


def _answer(run: Any, folder: Path, request: dict[str, Any]) -> None:
    answer: bytes | OSError
    try:
        path = folder.joinpath(*request["names"])
        if ".." in path.parts[len(folder.parts) :] or not path.is_relative_to(folder):
            raise PermissionError(f"{path} is outside {folder}.")
        with path.open("rb") as file:
            file.seek(request["start"])
            answer = file.read(request["size"])
    except OSError as error:
        answer = error
    run(_deliver, request["token"], answer, workers=[request["address"]], on_error="ignore")


def _deliver(token: str, answer: bytes | OSError) -> None:
    with contextlib.suppress(KeyError):  # Another client has answered first.
        _WAITING[token].put(answer)
