"""Which files a folder or a glob stands for. It is read whole, or refused."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fts_batch._storage import PathLike, is_saved_folder, local_path
from fts_batch.io._sources import STANDARD_INPUT, compression_of, format_of

_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# What Spark, Hadoop, Dask, Excel and file managers leave beside the data.
_BOOKKEEPING = re.compile(
    r"_(SUCCESS|metadata|common_metadata|spark_metadata|temporary|committed_\w+|started_\w+|_MACOSX|_pycache__)"
    r"|~\$.*|\._.*|Thumbs\.db|desktop\.ini|.*\.(crc|md5|sha256)"
)
_NOTES = re.compile(r"(?i)(readme|licen[cs]e|notice|changelog)(\.(md|markdown|txt|rst))?")
_SITE_SETTINGS = re.compile(r"(\..*|package(-lock)?|[jt]sconfig|_category_|sidebars)\.json|(requirements|robots)\.txt")
_PAGES = (".md", ".markdown")
_OTHER_DATA = (".mdx", ".rst", ".adoc", ".txt", ".xls", ".ods", ".orc", ".avro", ".xz", ".zip")
# Each of these keeps old versions of its rows beside the current ones, and only its log tells them apart.
_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


def files_of(source: PathLike) -> list[Path]:
    """A file, the tables in a folder, or the matches of a glob, in order of name. ``-`` is standard input."""
    if source == "-" or source is STANDARD_INPUT:
        return [STANDARD_INPUT]
    path = local_path(source)
    if path.exists() and not path.is_dir():
        return [path]
    files = [file for file in files_in(path) if not _NOTES.fullmatch(file.name)]
    if not files:
        raise FileNotFoundError(f"{source}: no such file, or no Parquet, Feather, CSV, TSV, JSON or xlsx file there.")
    for folder in {folder for parent in {file.parent for file in files} for folder in _up_to_root(parent)}:
        _refuse_logged_table(folder)
    named = set() if path.is_dir() else set(_matches(path))
    for file in files:
        if file not in named and (format_of(file) in (None, "trec") or file.name.startswith(".")):
            raise ValueError(f"{file} may hold data, but is not named as a table is. {_choose(source, 'csv')}")
    _refuse_copies(files, source)
    return files


def markdown_files(source: PathLike) -> list[Path]:
    return [file for file in files_in(local_path(source)) if file.suffix.lower() in _PAGES]


def is_markdown(source: PathLike) -> bool:
    """Whether a folder or a glob holds Markdown pages. A README beside tables only describes them."""
    files = [] if source == "-" else files_in(local_path(source))
    pages = [file for file in files if file.suffix.lower() in _PAGES]
    files = [file for file in files if not (_NOTES.fullmatch(file.name) or _SITE_SETTINGS.fullmatch(file.name))]
    others = [file for file in files if format_of(file) or file.suffix.lower() in _OTHER_DATA]
    if others and (page := next((file for file in files if file.suffix.lower() in _PAGES), None)):
        raise ValueError(f"{source} has both pages, such as {page}, and {others[0]}. {_choose(source, 'md')}")
    return bool(pages) and not others


def files_in(path: Path) -> list[Path]:
    """Every file that a folder or a glob holds, through any links, but for bookkeeping and hidden folders."""
    found = set[Path]()
    for match in [path] if path.exists() else _matches(path):
        found.update(_walk(match, (match.resolve(),)) if match.is_dir() else [match])
    return sorted(found)


def root_of(path: Path) -> Path:
    """A folder itself, or the part of a glob before its first wildcard."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def folder_columns(path: Path, source: PathLike) -> dict[str, str | None]:
    """The columns that a partitioned table keeps in its folders' names, such as ``day=2024-01-31``."""
    parts = (part.partition("=") for part in path.parent.parts if part not in Path(source).parts)
    return {name: None if text == _MISSING_PARTITION else unquote(text) for name, sign, text in parts if name and sign}


def _matches(pattern: Path) -> Iterator[Path]:
    for match in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207
        if not any(_BOOKKEEPING.fullmatch(name) for name in match.parts if name not in pattern.parts):
            yield match


def _walk(folder: Path, inside: tuple[Path, ...]) -> Iterator[Path]:
    """`inside` has the real paths of the folder and of those that led to it."""
    for entry in folder.iterdir():
        is_hidden = entry.name.startswith(".") and not format_of(entry)
        if is_hidden or _BOOKKEEPING.fullmatch(entry.name):
            continue
        if not entry.exists():
            raise FileNotFoundError(f"{entry} is a link to something that is missing. Mend or remove it.")
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in inside and not is_saved_folder(entry):
            yield from _walk(entry, (*inside, entry.resolve()))


def _up_to_root(folder: Path) -> list[Path]:
    return [folder.resolve(), *folder.resolve().parents]


def _refuse_logged_table(folder: Path) -> None:
    for name, log in _TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise ValueError(
                f"{folder} is a table in {name}'s format, whose files also hold rows that were deleted. "
                f"Export it to plain Parquet with a {name} reader."
            )


def _refuse_copies(files: list[Path], source: PathLike) -> None:
    """A file that is reached by two ways, or is saved in two formats, would give each of its rows twice."""
    seen: dict[Path, Path] = {}
    for file in files:
        plain = file.with_suffix("") if compression_of(file) else file
        table = plain.with_suffix(".*") if format_of(file) else plain
        for key in (file.resolve(), table):
            if (other := seen.setdefault(key, file)) != file:
                raise ValueError(f"{other} and {file} seem to be one table twice. {_choose(source, 'csv')}")


def _choose(source: PathLike, suffix: str) -> str:
    example = root_of(local_path(source)) / "**" / f"*.{suffix}"
    return f"Choose the files with a quoted glob, such as '{example}'."
