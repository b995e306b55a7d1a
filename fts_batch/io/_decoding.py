"""A text file, perhaps compressed, as UTF-8."""

import codecs
import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from fts_batch.io._formats import compression_of
from fts_batch.io._stdin import STANDARD_INPUT, opened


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
