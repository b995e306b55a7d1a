"""Batches on their way from a command's input to its output."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import click
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import fts_batch as fts
from fts_batch._tables import is_strings
from fts_batch.io import Batch, output_format, write_batches

Item = TypeVar("Item")

_CHANGES_SHOWN = 20


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Make the next item on a thread while the caller uses this one, so that reading and writing overlap work."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, remaining, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, remaining, None)
            yield item


def counted(batches: Iterable[Batch], label: str, progress: bool | None) -> Iterator[Batch]:
    """Show how many rows have passed."""
    from tqdm import tqdm

    quiet = None if progress is None else not progress
    with tqdm(desc=label, unit=" rows", unit_scale=True, leave=False, disable=quiet, delay=int(not progress)) as bar:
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
            click.echo(table.to_pandas(ignore_metadata=True).to_string(index=False) if len(table) else "No rows.")
    else:
        write_batches(ahead(tables), out, output_format(out))


def as_text(values: pd.Series) -> pd.Series:
    """JSON may give a number where text was meant."""
    return values.astype("Int64").astype("string") if values.dtype.kind in "iu" else values


def ids_like(values: pd.Series, text: bool) -> pd.Series:
    """Ids from a file as text or as integers. Text that is no integer becomes missing."""
    if values.dtype.kind == "f" and text and (values.dropna() % 1 == 0).all():
        values = values.astype("Int64")
    if isinstance(values.dtype, pd.CategoricalDtype) and is_strings(values.cat.categories) != text:
        values = values.astype(object).infer_objects()
    if text or not is_strings(values):
        return values.astype("string") if text and values.dtype.kind in "iu" else values
    digits = pc.extract_regex(pa.array(values, pa.string()), r"^\s*\+?(?P<digits>-?\d{1,19})(?:\.0*)?\s*$")
    numbers = pc.struct_field(digits, "digits").cast(pa.int64())
    return pd.Series(pd.arrays.ArrowExtensionArray(numbers), values.index, name=values.name)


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
