"""Batches on their way from a command's input to its output."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import click
import pyarrow as pa

from fts_batch._tables import require_no_clash
from fts_batch.io import (
    STANDARD_INPUT,
    Batch,
    Wanted,
    declared_schema,
    exact_frame,
    find_columns,
    is_unnamed_index,
    output_format,
    write_batches,
)

Item = TypeVar("Item")


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Make the next item on a thread while the caller uses this one, so that reading overlaps work."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        item = next(remaining, None)  # The first may take a pass over the file, which Ctrl-C can stop on this thread.
        while item is not None:
            coming = pool.submit(next, remaining, None)
            yield item
            item = coming.result()


def counted(batches: Iterable[Batch], label: str, progress: bool | None) -> Iterator[Batch]:
    """Show how many rows have passed."""
    if not (sys.stderr.isatty() if progress is None else progress):
        yield from batches
        return
    from tqdm import tqdm

    with tqdm(desc=label, unit=" rows", unit_scale=True, leave=False, delay=int(not progress)) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch.rows))


@contextlib.contextmanager
def naming(source: Any) -> Iterator[None]:
    """Put the file's name before an error about its rows."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if str(error).startswith("Column"):
            raise ValueError(f"{STANDARD_INPUT if source == '-' else source}: {error}") from error
        raise


def conformed(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    """A later file's rows, with the first file's columns."""
    if batch.table.schema == schema:
        return batch.table
    wanted = {name: Wanted([name], required=not is_unnamed_index(name)) for name in schema.names}
    found = find_columns(batch.table.schema.names, wanted, batch.path)
    if any(name not in found.values() and not is_unnamed_index(name) for name in batch.table.schema.names):
        raise ValueError(f"{batch.path} has more columns than the first file, {schema.names}. Pass it on its own.")
    try:
        columns = [batch.table[found[name]] if name in found else pa.nulls(len(batch.table)) for name in schema.names]
        return pa.record_batch(columns, schema.names).cast(declared_schema(schema)).cast(schema)
    except pa.ArrowException as error:
        raise ValueError(f"{batch.path} has other types than the first file ({error}). Pass it on its own.") from None


def whole(batches: Sequence[Batch]) -> pa.Table:
    """Text gets 64-bit offsets, or more than 2 GiB of it could not be put in another order."""
    table = pa.Table.from_batches([conformed(batch, batches[0].table.schema) for batch in batches])
    return table.cast(
        pa.schema(
            [field.with_type(pa.large_string()) if field.type == pa.string() else field for field in table.schema],
            table.schema.metadata,
        )
    )


def require_new(batch: Batch, names: Iterable[str], remedy: str) -> None:
    require_no_clash(names, batch.table.schema.names, batch.path, remedy)


def emit(tables: Iterable[Any], out: str | None) -> None:
    """Write to `out`, or to standard output: aligned for a terminal, and as CSV for a pipe."""
    if out is None and sys.stdout.isatty():
        for table in tables:
            click.echo(_aligned(table) if len(table) else "No rows.")
    else:
        write_batches(tables, out, output_format(out))


def _aligned(table: Any) -> str:
    names = [name for name in table.schema.names if not is_unnamed_index(name)]
    return exact_frame(table.select(names)).to_string(index=False)
