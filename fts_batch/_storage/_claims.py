"""Deciding between saves to one URL. A store has no lock, but it can create a file only if that is absent.

To replace the save whose data folder is A, a writer uploads its own data folder B with a manifest inside, and then
creates ``claims/A``, which holds the name B. That is the commit, and only one writer can make it. The winner then
copies its manifest to the top, where a local folder has it.

A writer may be killed or delayed before that last step, so readers follow any claims from the top manifest. Claims are
never removed, or a slow writer could make one again and believe that it had won.

Once the winner has removed A, it creates ``claims/A.removed``. If A is there again and the top manifest names it, a
user has tried to restore it. A load then fails, since following the claim would silently undo that.
"""

import contextlib
import json
import re
from typing import Any

from fts_batch._storage._files import DamagedError
from fts_batch._storage._paths import AnyPath, Url

MANIFEST = "manifest.json"
LOCK = "save.lock"
CLAIMS = "claims"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_NO_SAVE = "none"


def current_save(folder: AnyPath) -> tuple[str | None, bytes | None]:
    """The name of the current data folder, and its manifest. Either may be missing."""
    return _follow_claims(folder, *_save_at_top(folder))


def manifest_to_load(folder: AnyPath) -> bytes | None:
    """The current manifest. A local folder has claims too, if it was copied from a URL."""
    top_name, top_manifest = _save_at_top(folder)
    name, manifest = _follow_claims(folder, top_name, top_manifest)
    if top_name not in (name, _NO_SAVE) and _was_put_back(folder / top_name, top_manifest or b""):
        raise ValueError(
            f"An earlier save has been put back in {folder}, but a later one has replaced it. To restore it, "
            f"delete {folder / CLAIMS} while nothing is being saved there."
        )
    return manifest


def record_removal(data_folder: Url) -> None:
    if not data_folder.files():
        _removal_record(data_folder).create(b"")


def _removal_record(data_folder: Any) -> Any:
    return data_folder.with_name(CLAIMS) / f"{data_folder.name}.removed"


def _was_put_back(data_folder: AnyPath, manifest: bytes) -> bool:
    """The record is read first, so a file that is found after it cannot be one that is about to be removed."""
    with contextlib.suppress(PermissionError):
        if _read_if_there(_removal_record(data_folder)) is not None:
            return any((data_folder / name).is_file() for name in json.loads(manifest).get("files", ()))
    return False


def _save_at_top(folder: AnyPath) -> tuple[str, bytes | None]:
    manifest = _read_if_there(folder / MANIFEST)
    with contextlib.suppress(ValueError, LookupError, TypeError):  # A damaged manifest is for the caller to report.
        return DATA_FOLDER.findall(json.loads(manifest or b"")["folder"])[0], manifest
    return _NO_SAVE, manifest


def _follow_claims(folder: AnyPath, name: str, manifest: bytes | None) -> tuple[str | None, bytes | None]:
    seen = {name}
    while successor := _successor(folder, name):
        if successor in seen or not DATA_FOLDER.fullmatch(successor):
            raise DamagedError(f"{folder / CLAIMS / name} has been altered.")
        name = successor
        seen.add(name)
        # This is read before the next claim is, so a manifest that a later save has removed is never the result.
        manifest = _read_if_there(folder / name / MANIFEST)
    return None if name == _NO_SAVE else name, manifest


def claim(folder: Url, replaced: str | None, name: str) -> bool:
    """Make the data folder `name` the current one, unless another has already taken the place of `replaced`."""
    file = folder / CLAIMS / (replaced or _NO_SAVE)
    # If the store's answer was lost, the request is retried, and then finds its own claim.
    return file.create(name.encode()) or file.read_bytes() == name.encode()


def require_claims(folder: Url, is_update: bool) -> None:
    """Check before any work that the folder can be written and, for an update, that its store honours claims."""
    folder.require_bucket()
    lock = folder / LOCK
    lock.create(b"")
    if is_update and (not folder.is_in_object_store or lock.create(b"")):
        raise FileExistsError(
            f"{folder} is left as it is. Its store cannot create a file only if that is absent, so one of two "
            "simultaneous updates could be lost. Save to a new URL."
        )


def _successor(folder: AnyPath, name: str) -> str:
    with contextlib.suppress(PermissionError):  # To one who may not list a bucket, S3 says this of any absent file.
        return (_read_if_there(folder / CLAIMS / name) or b"").decode("ascii", "replace")
    return ""


def _read_if_there(file: AnyPath) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return file.read_bytes()
    return None
