"""Batches on their way from a command's input to its output."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import fts_batch as fts
from fts_batch._tables import decoded, is_strings
from fts_batch.io import Batch, exact_frame, is_unnamed_index, output_format, write_batches

Item = TypeVar("Item")

_CHANGES_SHOWN = 20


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
            raise ValueError(f"{source}: {error}") from error
        raise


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


def as_text(values: pd.Series) -> pd.Series:
    """JSON may give a number where text was meant."""
    return _like(values, _decoded(values).cast(pa.large_string())) if _kind(values) in "iu" else values


def ids_like(values: pd.Series, text: bool, unsigned: bool = False) -> pd.Series:
    """Ids from a file as text or as integers, never by way of floats. Text that is no such integer becomes missing."""
    if text:
        if (
            _kind(values) == "f"
            and ((given := values.dropna().astype(float)) % 1 == 0).all()
            and (given.abs() < 2**53).all()
        ):
            values = _like(values, _decoded(values).cast(pa.int64()))
        return as_text(values)
    values = decoded(values)
    if not is_strings(values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values):
        return values
    digits = pc.extract_regex(_decoded(values).cast(pa.large_string()), r"^\s*\+?(?P<digits>-?\d{1,20})(?:\.0*)?\s*$")
    digits, kind = pc.struct_field(digits, "digits"), pa.uint64() if unsigned else pa.int64()
    try:
        return _like(values, digits.cast(kind))
    except pa.ArrowInvalid:  # Some are out of range, so they are no document's.
        limits, wide = np.iinfo(kind.to_pandas_dtype()), digits.cast(pa.decimal128(21))
        low, high = (pa.scalar(limit, wide.type) for limit in (limits.min, limits.max))
        fits = pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high))
        return _like(values, pc.if_else(fits, wide, None).cast(kind))


def _kind(values: pd.Series) -> str:
    return (values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values).dtype.kind


def _decoded(values: pd.Series) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _like(values: pd.Series, array: pa.Array) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(array), values.index, name=values.name)


class Corrections:
    """Corrects batches of queries, and reports on standard error what it changed."""

    def __init__(self, index: Any, n_jobs: int | None) -> None:
        self._speller, self._shown = fts.Speller(index, n_jobs=n_jobs), set[str]()
        self._n_changed = 0

    def apply(self, queries: pd.Series) -> pd.Series:
        corrected = self._speller.correct(queries)
        changes = pd.DataFrame({"typed": queries.astype("string"), "meant": corrected.astype("string")})
        changes = changes[(changes.typed != changes.meant).fillna(False)]
        self._n_changed += len(changes)
        for typed, meant in changes.drop_duplicates().head(_CHANGES_SHOWN).itertuples(index=False):
            if typed not in self._shown and len(self._shown) < _CHANGES_SHOWN:
                self._shown.add(typed)
                click.echo(f"Spelling: {typed!r} -> {meant!r}", err=True)
        return corrected

    def report(self) -> None:
        click.echo(f"Spelling changed {self._n_changed:,} rows.", err=True)
