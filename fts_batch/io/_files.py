"""The steps that the readers of all formats share: listing a source's files, decoding them, and finding their columns.

A source is a file, a folder, a glob, or ``-`` for standard input. The first three may be URLs.
A folder or a glob is read whole, or refused.
"""

import codecs
import contextlib
import glob
import itertools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from fts_batch._storage import (
    LOCK,
    REQUESTS_AT_ONCE,
    STORE_ERRORS,
    AnyPath,
    PathLike,
    Url,
    is_saved_folder,
    path_of,
)

# This path is told from a real one by identity. Its text is what error messages show.
STANDARD_INPUT = Path("<standard input>")
MAX_ROW_BYTES = 1 << 24
# A header is looked for in this many rows, since a title may stand above it.
HEADER_SEARCH_ROWS = 50

_SUFFIXES_BY_FORMAT = {
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow", ".ipc"),
    "xlsx": (".xlsx", ".xlsm"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "trec": (".trec", ".run", ".txt"),
}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes}
_COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
BINARY_FORMATS = ("parquet", "feather", "xlsx")
_MARKDOWN_SUFFIXES = (".md", ".markdown")
# Files with these suffixes may hold documents, so a folder of Markdown may not silently leave them out.
_OTHER_DATA_SUFFIXES = (".mdx", ".rst", ".adoc", ".txt", ".xls", ".ods", ".orc", ".avro", ".xz", ".zip")

# What Spark, Hadoop, Dask, Excel and file managers leave beside the data.
_BOOKKEEPING = re.compile(
    r"_(SUCCESS|metadata|common_metadata|spark_metadata|temporary|committed_\w+|started_\w+|_MACOSX|_pycache__)"
    r"|~\$.*|\._.*|Thumbs\.db|desktop\.ini|.*\.(crc|md5|sha256)"
)
_README_FILES = re.compile(r"(?i)(readme|licen[cs]e|notice|changelog)(\.(md|markdown|txt|rst))?")
_SITE_SETTINGS = re.compile(r"(\..*|package(-lock)?|[jt]sconfig|_category_|sidebars)\.json|(requirements|robots)\.txt")
# These table formats keep old versions of rows beside the current ones, and only their logs tell the two apart.
_TRANSACTION_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ReadOptions(NamedTuple):
    """What a user can say about how files are read."""

    encoding: str = "utf-8"
    # Whether quotation marks enclose cells. With None they do, but a TSV cell that could be several rows is refused.
    quotes: bool | None = None
    columns: Sequence[str] | None = None  # The column names of a file that has no header.
    sheet: str | None = None
    # Whether text that Parquet holds dictionary-encoded stays encoded. The writers give it its declared type again.
    keep_encoded: bool = False
    stdin_format: str | None = None


class WantedColumn(NamedTuple):
    """A column for a reader to find, under the first of `names` that the file has."""

    names: Sequence[str]
    option: str = ""  # The command-line option with which a user can name another column.
    required: bool = True
    is_text: bool = True  # If False, JSON's numbers stay numbers.


# The wanted columns, by the key under which the caller will use each.
WantedColumns = Mapping[str, WantedColumn]


def format_of(path: AnyPath) -> str | None:
    """The format that the file's suffix names, behind any suffix of compression."""
    return _FORMAT_BY_SUFFIX.get(_without_compression(path).suffix.lower())


def compression_of(path: AnyPath) -> str | None:
    return _COMPRESSION_BY_SUFFIX.get(path.suffix.lower())


def _without_compression(path: AnyPath) -> AnyPath:
    return path.with_suffix("") if compression_of(path) else path


# Listing a source's files


def table_files(source: PathLike) -> list[AnyPath]:
    """The files of a source, in order of name. One that may hold data but cannot be read with the rest is an error."""
    if source == "-" or source is STANDARD_INPUT:
        return [STANDARD_INPUT]
    path = path_of(source)
    if path.exists() and not path.is_dir():
        return [path]

    files = [file for file in all_files(path) if not _README_FILES.fullmatch(file.name)]
    if not files:
        raise FileNotFoundError(f"{source}: no such file, or no Parquet, Feather, CSV, TSV, JSON or xlsx file there.")
    _refuse_transactional_tables(files)

    # A file that the glob itself matches was chosen by the user, whatever its name.
    chosen = set() if path.is_dir() else set(_glob_matches(path))
    for file in files:
        is_named_as_table = format_of(file) not in (None, "trec") and not file.name.startswith(".")
        if not is_named_as_table and file not in chosen:
            raise ValueError(f"{file} may hold data, but is not named as a table is. {_glob_remedy(source, 'csv')}")
    _refuse_copies(files, source)
    return files


def markdown_files(source: PathLike) -> list[AnyPath]:
    return [file for file in all_files(path_of(source)) if _is_page(file)]


def is_markdown(source: PathLike) -> bool:
    """Whether a source holds Markdown pages and no other data. A README beside tables only describes them."""
    if source == "-":
        return False
    files = all_files(path_of(source))
    content = [
        file for file in files if not (_README_FILES.fullmatch(file.name) or _SITE_SETTINGS.fullmatch(file.name))
    ]
    other_data = [file for file in content if format_of(file) or file.suffix.lower() in _OTHER_DATA_SUFFIXES]
    if not other_data:
        return any(map(_is_page, files))
    pages = [file for file in content if _is_page(file)]
    if pages:
        remedy = _glob_remedy(source, "md")
        raise ValueError(f"{source} has both pages, such as {pages[0]}, and {other_data[0]}. {remedy}")
    return False


def all_files(path: AnyPath) -> list[AnyPath]:
    """Every file that a folder or a glob holds, through any links, except bookkeeping and hidden folders."""
    if isinstance(path, Url):
        return _files_in_store(path)
    matches = [path] if path.exists() else _glob_matches(path)
    files = set[Path]()
    for match in matches:
        if match.is_dir():
            files.update(_walk(match, ancestors=(match.resolve(),)))
        else:
            files.add(match)
    return [*sorted(files)]


def root_folder(path: AnyPath) -> AnyPath:
    """A folder itself, or the part of a glob before its first wildcard."""
    if isinstance(path, Url):
        return path.parent if path.is_file() else path if path.exists() else path.glob_root
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def partition_columns(path: AnyPath, source: PathLike) -> dict[str, str | None]:
    """The columns that a Hive-partitioned table keeps in its folders' names, such as ``day=2024-01-31``."""
    columns = {}
    for folder in path.parent.parts:
        name, equals_sign, value = folder.partition("=")
        if name and equals_sign and folder not in path_of(source).parts:
            columns[name] = None if value == _NULL_PARTITION else unquote(value)
    return columns


def _is_page(file: AnyPath) -> bool:
    return file.suffix.lower() in _MARKDOWN_SUFFIXES


def _glob_matches(pattern: AnyPath) -> list[Any]:
    matches = pattern.matches() if isinstance(pattern, Url) else map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [match for match in matches if _is_wanted_match(match, pattern)]


def _is_wanted_match(match: AnyPath, pattern: AnyPath) -> bool:
    """As in a shell, a wildcard matches a hidden name only if the pattern has one."""
    matched_by_wildcard = [name for name in match.parts if name not in pattern.parts]
    is_hidden = any(name.startswith(".") for name in matched_by_wildcard) and "/." not in f"/{pattern}"
    return not is_hidden and not any(map(_BOOKKEEPING.fullmatch, matched_by_wildcard))


def _is_passed_over(name: str) -> bool:
    is_hidden = name.startswith(".") and not format_of(Path(name))
    return is_hidden or bool(_BOOKKEEPING.fullmatch(name))


def _files_in_store(path: Url) -> list[AnyPath]:
    """`all_files`, with one listing for each folder that is matched, since every question costs a request."""
    matches = {path: path.is_file()} if path.exists() else path.matches()
    files = set()
    for match, is_file in matches.items():
        if not _is_wanted_match(match, path):
            continue
        if is_file:
            files.add(match)
        elif match.parent not in matches:  # Under ``**``, the folder above has been listed.
            listed = match.files()
            saved = {file.parent for file in listed if file.name == LOCK} - {match}
            files |= {
                file
                for file in listed
                if saved.isdisjoint(file.parents) and not any(map(_is_passed_over, file.relative_to(match).parts))
            }
    if not files:
        path.require_bucket()
    return [*sorted(files)]


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """`ancestors` has the real paths of this folder and of those that led to it, so that a cycle of links ends."""
    for entry in folder.iterdir():
        if _is_passed_over(entry.name):
            continue
        if not entry.exists():
            raise FileNotFoundError(f"{entry} is a link to something that is missing. Mend or remove it.")
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in ancestors and not is_saved_folder(entry):
            yield from _walk(entry, (*ancestors, entry.resolve()))


def _refuse_transactional_tables(files: list[AnyPath]) -> None:
    """A table's log may lie in any folder above its files."""
    folders = set[AnyPath]()
    for parent in {file.parent for file in files}:
        real_parent = parent.resolve()
        folders.update([real_parent, *real_parent.parents])
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for folder, name in zip(folders, pool.map(_table_format, folders), strict=True):
            if name:
                raise ValueError(
                    f"{folder} is a table in {name}'s format, whose files also hold rows that were deleted. "
                    f"Export it to plain Parquet with a {name} reader."
                )


def _table_format(folder: AnyPath) -> str | None:
    with contextlib.suppress(PermissionError):  # A user's keys need not open the folders above the table.
        for name, log in _TRANSACTION_LOGS.items():
            found = (folder / log).matches() if isinstance(folder, Url) else list(folder.glob(log))
            if found:
                return name
    return None


def _refuse_copies(files: list[AnyPath], source: PathLike) -> None:
    """A file that is reached by two paths, or is saved in two formats, would give each of its rows twice."""
    first_file_by_key: dict[AnyPath, AnyPath] = {}
    for file in files:
        table_name = _without_compression(file)
        if format_of(file):
            table_name = table_name.with_suffix(".*")
        for key in (file.resolve(), table_name):
            first = first_file_by_key.setdefault(key, file)
            if first != file:
                raise ValueError(f"{first} and {file} seem to be one table twice. {_glob_remedy(source, 'csv')}")


def _glob_remedy(source: PathLike, suffix: str) -> str:
    example = root_folder(path_of(source)) / "**" / f"*.{suffix}"
    return f"Choose the files with a quoted glob, such as '{example}'."


# Reading a file's bytes


class EncodingError(ValueError):
    """A file is not text in the given encoding. `option` is the one with which a user can give another."""

    def __init__(self, path: AnyPath, encoding: str, option: str = "--encoding") -> None:
        super().__init__(path, encoding, option)
        self.path = path
        self.encoding = encoding
        self.option = option

    def __str__(self) -> str:
        message = (
            f"{self.path} is not {self.encoding} text. Give its encoding with {self.option} (encoding= in Python), "
            "such as cp1252 or utf-16."
        )
        if self.path is STANDARD_INPUT:
            message += " For Parquet, give --format parquet."
        return message


@contextlib.contextmanager
def utf8_blocks(path: AnyPath, encoding: str, block_bytes: int = 1 << 20) -> Iterator[Iterator[bytes]]:
    """The file's text as blocks of UTF-8, without a byte-order mark. The file is read once, so it may be a pipe."""
    with decoding_errors(path, encoding), _open_binary(path) as file:
        compression = compression_of(path)
        stream = pa.input_stream(file, compression) if compression else file
        blocks = iter(partial(stream.read, block_bytes), b"")
        if codecs.lookup(encoding).name != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, encoding))
        first_block = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        yield itertools.chain([first_block], blocks)


@contextlib.contextmanager
def decoding_errors(path: AnyPath, encoding: str) -> Iterator[None]:
    """Turn a failure to decode or decompress into an error that names the file and the remedy."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"The encoding {encoding!r} is unknown. Try utf-8, cp1252, latin-1 or utf-16.") from None
    try:
        yield
    except UnicodeError as error:
        raise EncodingError(path, encoding) from error
    except OSError as error:
        # Arrow's decompressors raise an OSError that has no error number.
        if error.errno or isinstance(error, STORE_ERRORS) or not compression_of(path):
            raise
        raise ValueError(f"{path} is cut short or damaged ({error}). Copy or compress it again.") from error


@contextlib.contextmanager
def on_disk(path: AnyPath, file_format: str) -> Iterator[AnyPath]:
    """A regular file, for a reader that must seek or read twice. A pipe is copied to a temporary one."""
    if path is not STANDARD_INPUT and not path.is_fifo():
        yield path
        return
    # On Windows, a reader may still hold the copy when the folder is removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, path.name if format_of(path) else f"piped.{file_format}")
        with _open_binary(path) as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            yield copy
        except ValueError as error:  # The user knows the pipe's name, and not the copy's.
            raise ValueError(str(error).replace(str(copy), str(path))) from error


def _open_binary(path: AnyPath) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(sys.stdin.buffer) if path is STANDARD_INPUT else path.open("rb")


# Finding columns by name


def find_columns(names: list[str], wanted: WantedColumns, path: AnyPath, hint: str = "") -> dict[str, str]:
    """The name that each wanted column has among a file's `names`. `hint` ends the error about a missing column."""
    found = {}
    for key, column in wanted.items():
        matches = _matches_of(column, names)
        if len(matches) == 1:
            found[key] = matches[0]
            continue
        if matches:
            problem = f"has {len(matches)} columns named"
            remedy = "Rename one."
        elif column.required:
            problem = "has no column"
            remedy = f"Name another with {column.option}." if column.option else "Rename one."
            remedy += hint
        else:
            continue
        raise ValueError(f"{path} {problem} {column.names[0]!r}; its columns are {names!r:.300}. {remedy}")
    return found


def require_header(names: list[str], wanted: WantedColumns, path: AnyPath) -> None:
    """Check that the row which was taken for the header has the wanted columns."""
    hint = " If the file has no header, name its columns in order with --names."
    if path is STANDARD_INPUT:
        hint += " If it is not CSV or TSV, give its --format."
    find_columns(names, wanted, path, hint)


def count_found(names: list[str], wanted: WantedColumns) -> int:
    """How many of the wanted columns are among `names`."""
    return sum(bool(_matches_of(column, names)) for column in wanted.values())


def matching_names(names: Sequence[str], name: str) -> list[str]:
    """Those of `names` that equal `name`. If none does, those that equal it in any letter case and spacing."""
    equal = [other for other in names if other == name]
    return equal or [other for other in names if _normalized(other) == _normalized(name)]


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row only repeats the column names that the user gave."""
    return list(map(_normalized, cells)) == list(map(_normalized, names))


def is_unnamed_index(name: str) -> bool:
    """Whether pandas made this column from a frame's row labels."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))


def _matches_of(column: WantedColumn, names: list[str]) -> list[str]:
    for candidate in column.names:
        if matches := matching_names(names, candidate):
            return matches
    return []


def _normalized(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
