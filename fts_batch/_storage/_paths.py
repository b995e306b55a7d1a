"""The paths that users give."""

import os
import re
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

# pathlib leaves one of a URL's two slashes. One letter before the colon is a drive of Windows.
_URL = re.compile(r"([A-Za-z]\w+::)*[A-Za-z][A-Za-z0-9+.-]+:[/\\]")


def local_path(path: PathLike) -> Path:
    """The path with ``~`` expanded. A URL is refused, since it would be taken for a folder named ``s3:``."""
    if scheme := _URL.match(os.fspath(path)):
        raise ValueError(
            f"The path that starts with {scheme[0]!r} is a URL, and only local paths are read and written. "
            "Use a local path or a mounted folder, and copy the files with the store's own tool."
        )
    return Path(path).expanduser()


class Location(str):
    """An absolute path that remembers how it was `given`. A spec is shared, so it shows only that."""

    given: str


def location_of(path: PathLike) -> Location:
    location = Location(local_path(path).absolute())
    location.given = path.given if isinstance(path, Location) else os.fspath(path)
    return location
