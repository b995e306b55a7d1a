"""Streaming a user's table from one or more files, with the wanted columns found by name."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import warn
from fts_batch._storage import PathLike
from fts_batch.io._columnar import feather_batches, is_encoded, parquet_batches
from fts_batch.io._delimited import delimited_batches
from fts_batch.io._folders import files_of, folder_columns
from fts_batch.io._json import json_batches
from fts_batch.io._names import ReadOptions, Wanted, find_columns, is_unnamed_index
from fts_batch.io._sources import STANDARD_INPUT, compression_of, format_of, on_disk
from fts_batch.io._xlsx import TYPED_AS_TEXT, xlsx_batches

BATCH_ROWS = 1 << 18
_TYPED_FORMATS = ("parquet", "feather", "json", "jsonl")


class Batch(NamedTuple):
    """Some rows of a file. `rows` numbers them from 1 below the header, and `found` names the wanted columns."""

    path: Path
    table: pa.RecordBatch
    rows: pd.Index
    found: dict[str, str]
    untyped: frozenset[str]  # The columns that are text only because their format has no types.

    def frame(self) -> pd.DataFrame:
        """The wanted columns, under the keys that they were asked for by."""
        fields = [self.table.field(name).with_name(key) for key, name in self.found.items()]
        columns = [self.table[name] for name in self.found.values()]
        return exact_frame(pa.table(columns, schema=pa.schema(fields))).set_axis(self.rows)

    def with_all(self) -> "Batch":
        """With every other column found too, under its own name, and all in the file's order."""
        names = self.table.schema.names
        others = [name for name in names if name not in self.found.values() and not is_unnamed_index(name)]
        for name in set(others) & set(self.found):
            raise ValueError(f"{self.path} has a column {name!r}, which {self.found[name]!r} is read as. Rename it.")
        found = self.found | dict(zip(others, others, strict=True))
        return self._replace(found=dict(sorted(found.items(), key=lambda item: names.index(item[1]))))


def exact_frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Integers with missing values stay integers, where Arrow would make floats of them."""
    gapped = {array.type for array in table.columns if array.null_count and pa.types.is_integer(array.type)}
    kept = gapped | {field.type for field in table.schema if is_encoded(field) or field.type == pa.uuid()}
    return table.to_pandas(
        ignore_metadata=True, integer_object_nulls=True, types_mapper={kind: pd.ArrowDtype(kind) for kind in kept}.get
    )


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat`, but for integer columns that it would make floats, as when only some are unsigned."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    whole = pd.concat(frames)
    for name in whole.columns:
        parts = [frame[name] if name in frame else pd.Series(pd.NA, frame.index, "Int64") for frame in frames]
        if whole[name].dtype.kind == "f" and all(part.dtype.kind in "iu" for part in parts):
            whole[name] = pd.concat([part.astype(object) for part in parts]).infer_objects().array
    return whole


def read_batches(
    source: PathLike, wanted: Mapping[str, Wanted], options: ReadOptions, size: int = BATCH_ROWS
) -> Iterator[Batch]:
    """At least one batch for each file, of at most `size` rows unless it is kept encoded, without empty rows."""
    for path in files_of(source):
        kind = _format(path, options)
        done, n_kept, last = 0, 0, None
        for table in _sized(_file_batches(path, kind, wanted, options, size), size):
            rows = pd.RangeIndex(done + 1, done + 1 + len(table))
            done += len(table)
            codes: list[str] = []
            if kind == "xlsx" and table.schema.metadata:
                codes = json.loads(table.schema.metadata[TYPED_AS_TEXT])
                table = table.replace_schema_metadata()
            if kind not in ("parquet", "feather") and (blank := _blank_rows(table)).true_count:
                kept = ~blank.to_numpy(zero_copy_only=False)
                table, rows = table.filter(kept), rows[kept]
            table = _named(table, path)
            last = table[-1:] if len(table) else last
            untyped = set() if kind in _TYPED_FORMATS else set(table.schema.names) - set(map(str.strip, codes))
            for name, value in folder_columns(path, source).items():
                if name not in table.schema.names:
                    untyped.add(name)
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            n_kept += len(table)
            yield Batch(path, table, rows, find_columns(table.schema.names, wanted, path), frozenset(untyped))
        if not n_kept:
            warn(f"{path} has no rows.")
        if n_kept > 2 and kind not in _TYPED_FORMATS and _is_total(last):
            raise ValueError(f"{path} ends in a row of totals. Delete that row or, if it is data, move it up.")


def has_untyped(source: PathLike, options: ReadOptions) -> bool:
    """Whether any batch of the source would have `untyped` columns."""
    return any(
        _format(path, options) not in _TYPED_FORMATS or folder_columns(path, source) for path in files_of(source)
    )


def _format(path: Path, options: ReadOptions) -> str | None:
    return options.stdin_format if path is STANDARD_INPUT else format_of(path)


def read_frame(source: PathLike, wanted: Mapping[str, Wanted], options: ReadOptions) -> pd.DataFrame:
    """A whole table, indexed by row number, with the wanted columns first and under their keys."""
    frames = []
    for batch in read_batches(source, wanted, options):
        taken = (*batch.found.values(), *wanted)
        others = [name for name in batch.table.schema.names if name not in taken and not is_unnamed_index(name)]
        rest = exact_frame(batch.table.select(others)).set_axis(batch.rows) if others else None
        frames.append(pd.concat([batch.frame(), rest], axis=1))
    return stacked(frames)


def _file_batches(
    path: Path, kind: str | None, wanted: Mapping[str, Wanted], options: ReadOptions, size: int
) -> Iterator[pa.RecordBatch]:
    if options.columns and kind in _TYPED_FORMATS:
        raise ValueError(f"{path} names its own columns. --names is for CSV, TSV and xlsx files with no header.")
    is_packed = compression_of(path) and kind in ("parquet", "feather", "xlsx")
    if is_packed or path.suffix.lower() in (".xls", ".ods", ".zip", ".xz", ".pkl", ".orc", ".avro"):
        raise ValueError(f"{path} is in a format that is not read. Save it as Parquet, CSV, JSON Lines or xlsx.")
    if kind in ("parquet", "feather"):
        with on_disk(path, kind) as file:
            yield from parquet_batches(file, size, options.keep_encoded) if kind == "parquet" else feather_batches(file)
    elif kind in ("json", "jsonl"):
        yield from json_batches(path, wanted, options.encoding, size)
    elif kind == "xlsx":
        yield from xlsx_batches(path, wanted, options, size)
    else:
        yield from delimited_batches(path, wanted, options)


def _sized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """A reader's empty batch is kept only if it has no other, so that a file without rows still has columns."""
    empty, has_rows = [], False
    for batch in batches:
        empty, has_rows = [batch.slice(0, 0)], has_rows or len(batch) > 0
        step = max(len(batch), 1) if any(map(is_encoded, batch.schema)) else size
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))
    if not has_rows:
        yield from empty


def _blank_rows(batch: pa.RecordBatch) -> pa.BooleanArray:
    """Rows with nothing but missing cells and white space."""
    blank = pa.repeat(True, len(batch))
    for cells in batch.columns:
        empty = cells.is_null()
        if cells.type in (pa.string(), pa.large_string()):
            empty = pc.or_kleene(empty, pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))
        if not (blank := pc.and_(blank, empty)).true_count:
            break
    return blank


def _is_total(row: pa.RecordBatch) -> bool:
    """Whether it is a spreadsheet's summary: a label, then only numbers and blanks."""
    label, *others = ((cell or "").strip() for cell in row.to_pylist()[0].values())
    is_labelled = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", label)
    return bool(is_labelled) and "" in others and all(re.fullmatch(r"[-+$€£%.,\d ]*", cell) for cell in others)


def _named(table: pa.RecordBatch, path: Path) -> pa.RecordBatch:
    """A column with no name, as pandas and spreadsheets leave, is called by its number."""
    names = [name.strip() or f"column{place + 1}" for place, name in enumerate(table.schema.names)]
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}. Rename one.")
    return table if names == table.schema.names else table.rename_columns(names)
