"""Where bytes come from: a file or standard input, its format and compression, and its text as UTF-8."""

import codecs
import contextlib
import glob
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fts_batch._runtime import warn
from fts_batch._storage import PathLike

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
_MISSING_PART = "__HIVE_DEFAULT_PARTITION__"


def opened(path: Path) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else path.open("rb")


@contextlib.contextmanager
def on_disk(path: Path, kind: str) -> Iterator[Path]:
    """A file for a reader that must seek, or read twice."""
    if path is not STANDARD_INPUT:
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # On Windows, a reader may still hold it.
        with (copy := Path(folder, f"standard-input.{kind}")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        try:
            yield copy
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(path))) from error


def format_of(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def compression_of(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def files_of(source: PathLike) -> list[Path]:
    """A file, the tables in a folder, or the matches of a glob, in order of name. ``-`` is standard input."""
    if source == "-":
        return [STANDARD_INPUT]
    path = Path(source).expanduser()
    if path.is_dir():
        files = _parts_in(path)
    elif path.exists():
        files = [path]
    else:
        matches = filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        files = [file for file in matches if not _is_work(file.parent.parts if format_of(file) else file.parts, path)]
    if not files:
        raise FileNotFoundError(f"{source}: no such file, or no Parquet, Feather, CSV, TSV, JSON or xlsx file there.")
    return sorted(files)


def _parts_in(folder: Path) -> list[Path]:
    names = (file for file in folder.rglob("*") if not _is_work(file.relative_to(folder).parts, Path()))
    tables = [file for file in names if format_of(file) not in (None, "trec") and file.is_file()]
    # Beside parts in another format, a workbook or a Feather file is most often a copy of them.
    parts = [file for file in tables if format_of(file) not in ("xlsx", "feather")] or tables
    if others := set(tables) - set(parts):
        warn(f"{min(others)} is passed over. To read it with the rest, use a glob.")
    return parts


def _is_work(names: Sequence[str], asked: Path) -> bool:
    """Whether a name is hidden or a writer's own, as ``_temporary`` is, and the user did not spell it out."""
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in names if name not in asked.parts)


def folder_columns(path: Path, source: PathLike) -> dict[str, str | None]:
    """The columns that a partitioned table keeps in its folders' names, such as ``day=2024-01-31``."""
    parts = (part.partition("=") for part in path.parent.parts if part not in Path(source).parts)
    return {name: None if value == _MISSING_PART else unquote(value) for name, sign, value in parts if name and sign}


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
