"""Streaming a user's table from files of any format, with its rows numbered and the wanted columns found by name."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import warn
from fts_batch._storage import AnyPath, PathLike
from fts_batch.io._arrow import feather_batches, is_encoded, parquet_batches
from fts_batch.io._csv import csv_batches
from fts_batch.io._files import (
    BINARY_FORMATS,
    STANDARD_INPUT,
    ReadOptions,
    WantedColumns,
    compression_of,
    find_columns,
    format_of,
    is_unnamed_index,
    on_disk,
    partition_columns,
    table_files,
)
from fts_batch.io._json import json_batches
from fts_batch.io._xlsx import TEXT_COLUMNS_KEY, xlsx_batches

BATCH_ROWS = 1 << 18
_ROWS_TO_FIND_UNITS = 20
# These formats name their columns and give their cells types. The others give only text.
_TYPED_FORMATS = ("parquet", "feather", "json", "jsonl")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".zip", ".xz", ".pkl", ".orc", ".avro")


class FileBatch(NamedTuple):
    """Consecutive rows of one file, with all their columns."""

    path: AnyPath
    table: pa.RecordBatch
    row_numbers: pd.Index  # They count from 1 below the header, and error messages show them.
    found: dict[str, str]  # The name in the file of each wanted column, by its key.
    untyped: frozenset[str]  # The columns that are text only because their format has no types.

    def frame(self) -> pd.DataFrame:
        """The wanted columns under their keys, indexed by row number."""
        fields = [self.table.field(name).with_name(key) for key, name in self.found.items()]
        columns = [self.table[name] for name in self.found.values()]
        return lossless_frame(pa.table(columns, schema=pa.schema(fields))).set_axis(self.row_numbers)

    def with_all_columns(self) -> "FileBatch":
        """This batch with every other column wanted too, under its own name, and all in the file's order."""
        names = self.table.schema.names
        found = dict(self.found)
        for name in names:
            if name in self.found.values() or is_unnamed_index(name):
                continue
            if name in self.found:
                raise ValueError(
                    f"{self.path} has a column {name!r}, which {self.found[name]!r} is read as. Rename it."
                )
            found[name] = name
        keys_in_file_order = sorted(found, key=lambda key: names.index(found[key]))
        return self._replace(found={key: found[key] for key in keys_in_file_order})


def read_batches(
    source: PathLike, wanted: WantedColumns, options: ReadOptions, batch_rows: int = BATCH_ROWS
) -> Iterator[FileBatch]:
    """The rows of a source, without blank ones. Each file gives at least one batch, so that its columns are known.

    A batch has at most `batch_rows` rows, unless it has a column that is kept encoded.
    """
    for path in table_files(source):
        yield from _read_file(path, partition_columns(path, source), wanted, options, batch_rows)


def read_frame(source: PathLike, wanted: WantedColumns, options: ReadOptions) -> pd.DataFrame:
    """A whole table, indexed by row number, with the wanted columns first and under their keys."""
    frames = []
    for batch in read_batches(source, wanted, options):
        frame = batch.frame()
        taken = {*batch.found.values(), *wanted}
        others = [name for name in batch.table.schema.names if name not in taken and not is_unnamed_index(name)]
        if others:
            other_columns = lossless_frame(batch.table.select(others)).set_axis(batch.row_numbers)
            frame = pd.concat([frame, other_columns], axis=1)
        frames.append(frame)
    return concat_frames(frames)


def has_untyped_columns(source: PathLike, options: ReadOptions) -> bool:
    """Whether any batch of the source would have `untyped` columns."""
    return any(
        _input_format(path, options) not in _TYPED_FORMATS or partition_columns(path, source)
        for path in table_files(source)
    )


def lossless_frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """`to_pandas`, except that integers with missing values, encoded text and UUIDs keep their Arrow types."""
    arrow_types = {array.type for array in table.columns if array.null_count and pa.types.is_integer(array.type)}
    arrow_types |= {field.type for field in table.schema if is_encoded(field) or field.type == pa.uuid()}
    dtypes = {arrow_type: pd.ArrowDtype(arrow_type) for arrow_type in arrow_types}
    return table.to_pandas(ignore_metadata=True, integer_object_nulls=True, types_mapper=dtypes.get)


def concat_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat`, except that integers do not become floats, as they would if only some frames had them unsigned."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    result = pd.concat(frames)
    for name in result.columns:
        parts = [frame[name] if name in frame else pd.Series(pd.NA, frame.index, "Int64") for frame in frames]
        if result[name].dtype.kind == "f" and all(part.dtype.kind in "iu" for part in parts):
            result[name] = pd.concat([part.astype(object) for part in parts]).infer_objects().array
    return result


def _read_file(
    path: AnyPath, partition: dict[str, str | None], wanted: WantedColumns, options: ReadOptions, batch_rows: int
) -> Iterator[FileBatch]:
    file_format = _input_format(path, options)
    is_typed = file_format in _TYPED_FORMATS
    n_read = 0
    n_kept = 0
    last_row = None
    for table in _sliced(_record_batches(path, file_format, wanted, options, batch_rows), batch_rows):
        row_numbers = pd.RangeIndex(n_read + 1, n_read + 1 + len(table))
        n_read += len(table)

        text_columns = set[str]()
        if file_format == "xlsx" and table.schema.metadata:
            text_columns = {name.strip() for name in json.loads(table.schema.metadata[TEXT_COLUMNS_KEY])}
            table = table.replace_schema_metadata()
        if file_format not in ("parquet", "feather"):
            table, row_numbers = _without_blank_rows(table, row_numbers)
        table = _with_clean_names(table, path)
        if not n_kept and not is_typed and _starts_with_units(table):
            raise ValueError(f"{path} has a row of units under its header. Delete it or, if it is data, move it down.")
        n_kept += len(table)
        if len(table):
            last_row = table[-1:]

        untyped = set() if is_typed else set(table.schema.names) - text_columns
        for name, value in partition.items():
            if name not in table.schema.names:
                untyped.add(name)
                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        found = find_columns(table.schema.names, wanted, path)
        yield FileBatch(path=path, table=table, row_numbers=row_numbers, found=found, untyped=frozenset(untyped))

    if not n_kept:
        warn(f"{path} has no rows.")
    if n_kept > 2 and not is_typed and _is_row_of_totals(last_row):
        raise ValueError(f"{path} ends in a row of totals. Delete that row or, if it is data, move it up.")


def _input_format(path: AnyPath, options: ReadOptions) -> str | None:
    return options.stdin_format if path is STANDARD_INPUT else format_of(path)


def _record_batches(
    path: AnyPath, file_format: str | None, wanted: WantedColumns, options: ReadOptions, batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """What the format's own reader gives. A file of no known format is read as CSV."""
    if options.columns and file_format in _TYPED_FORMATS:
        raise ValueError(f"{path} names its own columns. --names is for CSV, TSV and xlsx files with no header.")
    is_compressed_binary = compression_of(path) and file_format in BINARY_FORMATS
    if is_compressed_binary or path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path} is in a format that is not read. Save it as Parquet, CSV, JSON Lines or xlsx.")

    if file_format == "parquet":
        with on_disk(path, file_format) as file:
            yield from parquet_batches(file, batch_rows, options.keep_encoded)
    elif file_format == "feather":
        with on_disk(path, file_format) as file:
            yield from feather_batches(file)
    elif file_format in ("json", "jsonl"):
        yield from json_batches(path, wanted, options.encoding, batch_rows)
    elif file_format == "xlsx":
        yield from xlsx_batches(path, wanted, options, batch_rows)
    else:
        yield from csv_batches(path, wanted, options)


def _sliced(batches: Iterable[pa.RecordBatch], max_rows: int) -> Iterator[pa.RecordBatch]:
    """Slices of at most `max_rows`. An empty batch is kept only if there is no other, to give the file its columns."""
    last_batch = None
    has_rows = False
    for batch in batches:
        last_batch = batch
        if not len(batch):
            continue
        has_rows = True
        if any(map(is_encoded, batch.schema)):  # Each slice would carry the whole dictionary.
            yield batch
        else:
            yield from (batch.slice(start, max_rows) for start in range(0, len(batch), max_rows))
    if not has_rows and last_batch is not None:
        yield last_batch


def _without_blank_rows(table: pa.RecordBatch, row_numbers: pd.Index) -> tuple[pa.RecordBatch, pd.Index]:
    """A row is blank if it has nothing but missing cells and white space."""
    is_blank = pa.repeat(True, len(table))
    for cells in table.columns:
        is_empty = cells.is_null()
        if cells.type in (pa.string(), pa.large_string()):
            is_empty = pc.or_kleene(is_empty, pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))
        is_blank = pc.and_(is_blank, is_empty)
        if not is_blank.true_count:
            break
    if not is_blank.true_count:
        return table, row_numbers
    is_kept = ~is_blank.to_numpy(zero_copy_only=False)
    return table.filter(is_kept), row_numbers[is_kept]


def _with_clean_names(table: pa.RecordBatch, path: AnyPath) -> pa.RecordBatch:
    """Names are stripped. A column with no name, as pandas and spreadsheets leave, is named by its number."""
    names = [name.strip() or f"column{number}" for number, name in enumerate(table.schema.names, 1)]
    for position, name in enumerate(names):
        if name in names[:position]:
            raise ValueError(f"{path} has more than one column named {name!r}. Rename one.")
    return table if names == table.schema.names else table.rename_columns(names)


def _starts_with_units(table: pa.RecordBatch) -> bool:
    """Whether the first row has labels such as kg above columns of numbers, and is blank above all the others."""
    if len(table) < 3:
        return False
    n_units = 0
    for values in table[:_ROWS_TO_FIND_UNITS].columns:
        first, *others = [(cell or "").strip() for cell in values.to_pylist()]
        if not first:
            continue
        if re.search(r"(?i)\d|^(n/?a|nan|null|none)$", first) or not all(map(_is_number_or_blank, others)):
            return False
        n_units += any(others)
    return 0 < n_units < table.num_columns


def _is_number_or_blank(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+$€£%.,\d ]*", cell))


def _is_row_of_totals(row: pa.RecordBatch) -> bool:
    """Whether the row is a spreadsheet's summary: a label such as Total, and then only numbers and blanks."""
    label, *others = [(cell or "").strip() for cell in row.to_pylist()[0].values()]
    if not re.fullmatch(r"(?i)(grand )?(totals?|sum):?", label):
        return False
    return "" in others and all(map(_is_number_or_blank, others))
