"""Which files a source names, and what each one's name says about it."""

import glob
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from fts_batch._runtime import warn
from fts_batch._storage import PathLike
from fts_batch.io._stdin import STANDARD_INPUT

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
