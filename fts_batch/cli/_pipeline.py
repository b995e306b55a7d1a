"""The loop that the commands share: read a batch, apply a function to it, and write the result.

The three steps overlap. `read_input` reads the next batch on one thread, the function runs on the main thread (or on a
Dask cluster), and the writer writes the previous result on a third. Files are always read and written by this process.
The output path has been checked by then: see `_options`.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import click
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import Array
from fts_batch._tables import ColumnError, ColumnTypeError, Ids, as_floats, require_no_clash, unknown_ids_error
from fts_batch.cli._columns import as_comparable, as_index_ids, as_text, as_text_ids
from fts_batch.cli._options import OptionValues
from fts_batch.io import (
    BATCH_ROWS,
    QID_NAMES,
    STANDARD_INPUT,
    FileBatch,
    ReadOptions,
    WantedColumn,
    beir_table,
    concat_frames,
    declared_schema,
    find_columns,
    is_unnamed_index,
    lossless_frame,
    output_format,
    read_batches,
    write_batches,
)


class _HasPath(Protocol):
    @property
    def path(self) -> Any:
        """The file that a batch came from."""


_Batch = TypeVar("_Batch", bound=_HasPath)


def run_pipeline(batches: Iterable[_Batch], apply: Callable[[_Batch], pa.Table], out: str | None) -> None:
    """Write the result of `apply` for each batch. An error about a batch's values gets the name of its file."""

    def results() -> Iterator[pa.Table]:
        for batch in batches:
            with locate_errors(batch.path):
                result = apply(batch)
            yield result

    write_output(results(), out)


class Annotation(NamedTuple):
    """What a command changes in a batch whose rows it writes out again."""

    added: Mapping[str, pa.Array]  # New columns by name, which follow the user's.
    replaced: Mapping[str, pa.Array] = {}  # New values for wanted columns, by key.
    source_rows: Array | None = None  # For each output row, its position in the batch. By default, each row once.


def annotate_rows(
    batches: Iterable[FileBatch],
    annotate: Callable[[FileBatch], Annotation],
    out: str | None,
    *,
    clash_remedy: str = "Rename it.",
    keep_metadata: bool = False,
) -> None:
    """`run_pipeline` for a command that writes the user's rows again. An added column may replace none of theirs.

    The output has the first file's columns. With `keep_metadata`, it also has that file's schema metadata.
    """
    first_schema = None
    first_found: dict[str, str] = {}

    def apply(batch: FileBatch) -> pa.Table:
        nonlocal first_schema, first_found
        if first_schema is None:
            first_schema = batch.table.schema
            first_found = batch.found
        annotation = annotate(batch)
        require_new_columns(batch, annotation.added, clash_remedy)

        replaced = {first_found[key]: values for key, values in annotation.replaced.items()}
        rows = _with_schema(batch, first_schema)
        columns = []
        for name, values in zip(first_schema.names, rows.columns, strict=True):
            if name in replaced:
                values = replaced[name]
            elif annotation.source_rows is not None:
                values = values.take(annotation.source_rows)
            columns.append(values)
        table = pa.table(columns, schema=rows.schema) if keep_metadata else pa.table(columns, first_schema.names)
        for name, values in annotation.added.items():
            table = table.append_column(name, values)
        return table

    run_pipeline(batches, apply, out)


def require_new_columns(batch: FileBatch, names: Iterable[str], remedy: str) -> None:
    require_no_clash(names, batch.table.schema.names, batch.path, remedy)


@contextlib.contextmanager
def locate_errors(source: Any) -> Iterator[None]:
    """Put the source's name before an error about a column's values. The row is named by the frame's index."""
    try:
        yield
    except (ColumnError, ColumnTypeError) as error:
        if source is None:  # The values were given on the command line.
            raise
        name = STANDARD_INPUT if source == "-" else source
        raise ValueError(f"{name}: {error}") from error


# Reading


def read_input(
    source: Any,
    wanted: Mapping[str, WantedColumn],
    reading: ReadOptions,
    label: str,
    progress: bool | None,
    batch_rows: int = BATCH_ROWS,
) -> Iterator[FileBatch]:
    """The source's batches, read ahead and counted on a progress bar."""
    return prefetch_with_progress(read_batches(source, wanted, reading, batch_rows), label, progress)


def prefetch_with_progress(batches: Iterable[FileBatch], label: str, progress: bool | None) -> Iterator[FileBatch]:
    """Unless the user asked for the bar, it is shown only on a terminal, and only after a second."""
    is_shown = sys.stderr.isatty() if progress is None else progress
    if not is_shown:
        yield from _prefetch(batches)
        return
    from tqdm import tqdm

    with tqdm(desc=label, unit=" rows", unit_scale=True, leave=False, delay=0 if progress else 1) as bar:
        for batch in _prefetch(batches):
            yield batch
            bar.update(len(batch.row_numbers))


def _prefetch(batches: Iterable[FileBatch]) -> Iterator[FileBatch]:
    """Read the next batch on another thread while the caller uses this one."""
    remaining = iter(batches)
    pool = ThreadPoolExecutor(1)
    try:
        # The first batch may take a pass over the whole file, so it is read on this thread, where Ctrl-C can stop it.
        batch = next(remaining, None)
        while batch is not None:
            next_batch = pool.submit(next, remaining, None)
            yield batch
            batch = next_batch.result()
    finally:
        pool.shutdown(wait=False)  # As in `thread_pool`, a generator that is abandoned must not join a thread.


class UnknownIds:
    """Refuses the ids of pairs that are not in the index, or counts them. `missing` is the command's option, if any."""

    def __init__(self, missing: str | None) -> None:
        self._missing = missing
        self._count = 0
        self._example = None

    def add(self, ids: pd.Series) -> None:
        if not len(ids):
            return
        if self._missing != "nan":
            raise unknown_ids_error(ids, "Drop them, or pass --missing nan." if self._missing else "Drop those rows.")
        self._count += len(ids)
        self._example = ids.iloc[:1].tolist()[0]

    def report(self, what: str) -> None:
        if self._count:
            click.echo(f"{self._count:,} rows have no {what}, for unknown ids such as {self._example!r}.", err=True)


class PairReader:
    """Reads rows of a query and a document that must be in the index.

    `features` are columns of numbers that may have missing values. `required` has the columns of numbers that may not,
    each under the option that names it. Under ``--missing nan``, unknown documents are counted and let through.
    """

    def __init__(
        self, ids: Ids, options: OptionValues, features: Sequence[str] = (), required: Mapping[str, str] | None = None
    ) -> None:
        self._ids = ids
        self._options = options
        self.unknown_ids = UnknownIds(options.get("missing"))
        self._required = {name: WantedColumn([name], flag) for flag, name in (required or {}).items()}
        self._numeric = {name: WantedColumn([name], "--columns") for name in features} | self._required

    def batches(self, source: str) -> Iterator[FileBatch]:
        options = self._options
        wanted = dict(self._numeric)
        wanted["query"] = WantedColumn([options["query"] or "query"], "--query")
        wanted[self._ids.name] = WantedColumn([options["doc"] or self._ids.name], "--doc")
        if options.get("qid"):
            wanted["qid"] = WantedColumn([options["qid"]], "--qid")
        elif "qid" in options:
            wanted["qid"] = WantedColumn(QID_NAMES, "--qid", required=False)
        return read_input(source, wanted, options["reading"], "Reading", options["progress"])

    def frame(self, batch: FileBatch) -> pd.DataFrame:
        """The batch's query, document id, numbers and any query id, with the names and types that the library needs."""
        doc = self._ids.name
        with locate_errors(batch.path):
            frame = batch.frame()
            doc_ids = as_index_ids(frame[doc], self._ids)
            self.unknown_ids.add(frame[doc][self._ids.find(doc_ids) < 0].rename(batch.found[doc]))
        columns = {name: as_floats(frame[name], batch.path, gaps=name not in self._required) for name in self._numeric}
        columns["query"] = as_text(frame["query"])
        columns[doc] = doc_ids
        return frame.assign(**columns)


def read_query_table(source: str, options: OptionValues, within_types: Mapping[str, pa.DataType] = {}) -> pd.DataFrame:
    """Queries with text ids, and with any of the columns in `within_types` that they have."""
    wanted = {name: WantedColumn([name], required=False) for name in within_types}
    wanted["qid"] = WantedColumn([options["qid"]] if options["qid"] else [*QID_NAMES, "_id"], "--qid")
    wanted["query"] = WantedColumn([options["query"]] if options["query"] else ["query", "text"], "--query")
    batches = read_batches(beir_table(source, "queries") or source, wanted, options["reading"])
    queries = concat_frames([batch.frame() for batch in batches])
    within = {
        name: as_comparable(queries[name], arrow_type, source)
        for name, arrow_type in within_types.items()
        if name in queries
    }
    return queries.assign(**within, qid=as_text_ids(queries.qid), query=as_text(queries["query"]))


def concat_batches(batches: Sequence[FileBatch]) -> pa.Table:
    """All the rows as one table, for a command that needs them at once.

    Text gets 64-bit offsets, without which more than 2 GiB of it could not be reordered.
    """
    schema = batches[0].table.schema
    table = pa.Table.from_batches([_with_schema(batch, schema) for batch in batches])
    fields = [field.with_type(pa.large_string()) if field.type == pa.string() else field for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def _with_schema(batch: FileBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A later file's rows, with the names, order and types of the first file's columns."""
    if batch.table.schema == schema:
        return batch.table
    own_names = batch.table.schema.names
    wanted = {name: WantedColumn([name], required=not is_unnamed_index(name)) for name in schema.names}
    found = find_columns(own_names, wanted, batch.path)
    if any(name not in found.values() and not is_unnamed_index(name) for name in own_names):
        raise ValueError(f"{batch.path} has more columns than the first file, {schema.names}. Pass it on its own.")
    try:
        columns = [batch.table[found[name]] if name in found else pa.nulls(len(batch.table)) for name in schema.names]
        return pa.record_batch(columns, schema.names).cast(declared_schema(schema)).cast(schema)
    except pa.ArrowException as error:
        raise ValueError(f"{batch.path} has other types than the first file ({error}). Pass it on its own.") from None


# Writing


def write_output(tables: Iterable[pa.Table], out: str | None) -> None:
    """Write to `out`, or else to standard output: aligned for a terminal, and as CSV for a pipe."""
    if not is_terminal(out):
        write_batches(tables, out, output_format(out))
        return
    for table in tables:
        if len(table):
            names = [name for name in table.schema.names if not is_unnamed_index(name)]
            click.echo(lossless_frame(table.select(names)).to_string(index=False))
        else:
            click.echo("No rows.")


def write_frame(frame: pd.DataFrame, out: str | None) -> None:
    write_output([pa.Table.from_pandas(frame)], out)


def is_terminal(out: str | None) -> bool:
    return out is None and sys.stdout.isatty()
