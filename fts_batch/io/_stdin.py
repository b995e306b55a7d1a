"""Standard input, which ``-`` names."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# It is told from a file by identity, and reads well in a message.
STANDARD_INPUT = Path("<standard input>")


def opened(path: Path) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else path.open("rb")


@contextlib.contextmanager
def on_disk(path: Path, kind: str) -> Iterator[Path]:
    """A file for a reader that must seek, or read twice."""
    if path is not STANDARD_INPUT:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, f"standard-input.{kind}")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        try:
            yield copy
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(path))) from error
