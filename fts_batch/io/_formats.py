"""What a file's name says about it, and the DuckDB connection that reads and writes text formats."""

import glob
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fts_batch._storage import PathLike

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl") | dict.fromkeys((".trec", ".run", ".txt"), "trec")
_MISSING_PART = "__HIVE_DEFAULT_PARTITION__"


def format_of(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def compression_of(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def files_of(source: PathLike) -> list[Path]:
    """A file, the tables in a folder, or the matches of a glob, in order of name."""
    path = Path(source).expanduser()
    if path.is_dir():
        names = (file for file in path.rglob("*") if not file.name.startswith((".", "_")))
        files = [file for file in names if format_of(file) not in (None, "trec") and file.is_file()]
    else:
        files = [path] if path.exists() else [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not files:
        raise FileNotFoundError(f"{source}: no such file, or no Parquet, CSV, TSV or JSON Lines file there.")
    return sorted(files)


def folder_columns(path: Path, source: PathLike) -> dict[str, str | None]:
    """The columns that a partitioned table keeps in its folders' names, such as ``day=2024-01-31``."""
    parts = (part.partition("=") for part in path.parent.parts if part not in Path(source).parts)
    return {name: None if value == _MISSING_PART else unquote(value) for name, sign, value in parts if name and sign}


def connect() -> Any:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection
