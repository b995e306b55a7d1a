"""Where bytes come from: a file or standard input, its format and compression, and its text as UTF-8."""

import codecs
import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

# It is told from a file by identity, and reads well in a message.
STANDARD_INPUT = Path("<standard input>")
_SUFFIXES = {
    "parquet": ".parquet .pq",
    "feather": ".feather .arrow .ipc",
    "xlsx": ".xlsx .xlsm",
    "csv": ".csv",
    "tsv": ".tsv .tab",
    "jsonl": ".jsonl .ndjson",
    "json": ".json",
    "trec": ".trec .run .txt",
}
_FORMATS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def opened(path: Path) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else path.open("rb")


@contextlib.contextmanager
def on_disk(path: Path, kind: str) -> Iterator[Path]:
    """A file for a reader that must seek, or read twice."""
    if path is not STANDARD_INPUT and not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # On Windows, a reader may still hold it.
        copy = Path(folder, path.name if format_of(path) else f"piped.{kind}")
        with opened(path) as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(path))) from error


def format_of(path: Path) -> str | None:
    plain = path.with_suffix("") if compression_of(path) else path
    return _FORMATS.get(plain.suffix.lower())


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


@contextlib.contextmanager
def utf8_blocks(path: Path, encoding: str, size: int = 1 << 20) -> Iterator[Iterator[bytes]]:
    """The file in one pass, so that it may be a pipe, and without its byte-order mark."""
    with decoding(path, encoding), opened(path) as file:
        plain = pa.input_stream(file, compression_of(path)) if compression_of(path) else file
        blocks = iter(partial(plain.read, size), b"")
        if codecs.lookup(encoding).name != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, encoding))
        yield itertools.chain([next(blocks, b"").removeprefix(codecs.BOM_UTF8)], blocks)


@contextlib.contextmanager
def decoding(path: Path, encoding: str) -> Iterator[None]:
    """Say which file could not be decoded, and what to do."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"The encoding {encoding!r} is unknown. Try utf-8, cp1252, latin-1 or utf-16.") from None
    try:
        yield
    except UnicodeError as error:
        other = " For Parquet, give --format parquet." * (path is STANDARD_INPUT)
        raise ValueError(
            f"{path} is not {encoding} text. Give its encoding with --encoding (encoding= in Python), "
            f"such as cp1252 or utf-16.{other}"
        ) from error
    except OSError as error:
        if error.errno or not compression_of(path):
            raise
        raise ValueError(f"{path} is cut short or damaged ({error}). Copy or compress it again.") from error
