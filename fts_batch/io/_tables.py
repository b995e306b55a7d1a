"""Streaming a user's table from one or more files, with the wanted columns found by name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fts_batch._storage import PathLike
from fts_batch.io._formats import files_of, folder_columns, format_of
from fts_batch.io._text_files import TextOptions, blank_rows, delimited_batches, find_header, json_batches

BATCH_ROWS = 1 << 18


class Wanted(NamedTuple):
    """A column that must be there, under the first of `names` that is. `option` is how a user names another."""

    names: Sequence[str]
    option: str = ""


class Batch(NamedTuple):
    """Some rows of a file. `rows` numbers them from 1 below the header, and `found` names the wanted columns."""

    path: Path
    table: pa.RecordBatch
    rows: pd.Index
    found: dict[str, str]

    def frame(self) -> pd.DataFrame:
        """The wanted columns, under the keys that they were asked for by."""
        return pa.table({key: self.table[name] for key, name in self.found.items()}).to_pandas().set_axis(self.rows)


def read_batches(
    source: PathLike, wanted: Mapping[str, Wanted], options: TextOptions, size: int = BATCH_ROWS
) -> Iterator[Batch]:
    """At least one batch for each file, without empty rows."""
    for path in files_of(source):
        done = 0
        for table in _file_batches(path, wanted, options, size):
            rows = pd.RangeIndex(done + 1, done + 1 + len(table))
            done += len(table)
            if format_of(path) != "parquet" and (blank := blank_rows(table)).true_count:
                kept = ~blank.to_numpy(zero_copy_only=False)
                table, rows = table.filter(kept), rows[kept]
            table = _named(table, path)
            for name, value in folder_columns(path, source).items():
                if name not in table.schema.names:
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            yield Batch(path, table, rows, find_columns(table.schema.names, wanted, path))


def read_frame(source: PathLike, wanted: Mapping[str, Wanted], options: TextOptions) -> pd.DataFrame:
    """A whole table, indexed by row number, with the wanted columns first and under their keys."""
    frames = []
    for batch in read_batches(source, wanted, options):
        others = [name for name in batch.table.schema.names if name not in (*batch.found.values(), *wanted)]
        rest = batch.table.select(others).to_pandas(ignore_metadata=True).set_axis(batch.rows) if others else None
        frames.append(pd.concat([batch.frame(), rest], axis=1))
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1])


def find_columns(names: list[str], wanted: Mapping[str, Wanted], path: Path) -> dict[str, str]:
    """Each wanted column's name in the file: as given, or else in any letter case and spacing."""
    found = {}
    for key, column in wanted.items():
        matches = next(filter(None, (_matches(names, name) for name in column.names)), [])
        if len(matches) != 1:
            problem = f"has {len(matches)} columns named" if matches else "has no column"
            remedy = f"Name another with {column.option}." if column.option and not matches else "Rename one."
            raise ValueError(f"{path} {problem} {column.names[0]!r}; its columns are {names!r:.300}. {remedy}")
        found[key] = matches[0]
    return found


def count_found(names: list[str], wanted: Mapping[str, Wanted]) -> int:
    return sum(any(_matches(names, name) for name in column.names) for column in wanted.values())


def _matches(names: list[str], name: str) -> list[str]:
    exact = [own for own in names if own == name]
    return exact or [own for own in names if _plain(own) == _plain(name)]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _named(table: pa.RecordBatch, path: Path) -> pa.RecordBatch:
    """A column with no name, as pandas and spreadsheets leave, is called by its number."""
    names = [name.strip() or f"column{place + 1}" for place, name in enumerate(table.schema.names)]
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}. Rename one.")
    return table if names == table.schema.names else table.rename_columns(names)


def _file_batches(
    path: Path, wanted: Mapping[str, Wanted], options: TextOptions, size: int
) -> Iterator[pa.RecordBatch]:
    if format_of(path) == "parquet":
        return _parquet_batches(path, size)
    if format_of(path) == "jsonl":
        return json_batches(path, options, lambda name: count_found([name], wanted) > 0, size)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".pkl", ".feather", ".arrow"):
        raise ValueError(f"{path} is in a format that is not read. Save it as Parquet, CSV, TSV or JSON Lines.")
    header = find_header(path, options, lambda cells: count_found(cells, wanted))
    find_columns(header[2], wanted, path)
    return delimited_batches(path, options, header, size)


def _parquet_batches(path: Path, size: int) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            # pandas keeps an evenly spaced index only in the metadata.
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            ranges, done = [own for own in indexes if isinstance(own, dict) and own["name"]], 0
            empty = [] if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
            for batch in empty or file.iter_batches(size, use_threads=False):
                for own in ranges:
                    if own["name"] not in batch.schema.names:
                        values = own["start"] + own["step"] * np.arange(done, done + len(batch))
                        batch = batch.append_column(own["name"], pa.array(values)).replace_schema_metadata()
                done += len(batch)
                yield batch
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a whole Parquet file: {error}") from error


def as_numbers(values: pd.Series, path: Path) -> pd.Series:
    converted = pd.to_numeric(values, errors="coerce")
    if converted.hasnans:
        row = converted.isna().idxmax()
        raise ValueError(f"{path}, row {row}: the {values.name} {values[row]!r} is not a number such as 1 or 0.5.")
    # pandas's own parser is off by a bit now and then.
    return values.astype(float) if converted.dtype.kind == "f" else converted
