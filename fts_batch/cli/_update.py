"""``fts-batch update``."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._kinds import KINDS
from fts_batch._runtime import brief, warn
from fts_batch._storage import kind_of
from fts_batch._tables import Ids, cell_types, column, given_cells, joined_ids, row_label
from fts_batch.cli import _options
from fts_batch.cli._guards import INPUT
from fts_batch.cli._help import command, option, under
from fts_batch.cli._index import documents
from fts_batch.cli._streams import naming
from fts_batch.cli._values import as_stored, as_type, ids_for
from fts_batch.index import ScorerMaker, stored_scorers, update_saved
from fts_batch.io import ReadOptions, Wanted, read_batches, stacked
from fts_batch.scoring import node

_SAMPLE = 1000


@command("index --add changed.csv --replace --drop withdrawn.csv")
@click.argument("index")
@option(
    "--add", "docs", type=INPUT, metavar="FILE", multiple=True, help="Documents, with the id, text and stored columns."
)
@option("--replace", is_flag=True, help="Let an added document replace the one that has its id.")
@option(
    "--drop",
    "rows",
    type=INPUT,
    metavar="FILE",
    multiple=True,
    help="A table whose id column lists the documents to take out.",
)
@option("--missing-ok", is_flag=True, help="Pass over the ids to drop that are not in the index.")
@under("Columns")("--id", "id_column", help="The files' column of document ids. By default, named as in the index.")
@_options.reading
@_options.running
def update(
    index: str,
    docs: tuple[str, ...],
    replace: bool,
    rows: tuple[str, ...],
    missing_ok: bool,
    id_column: str | None,
    reading: ReadOptions,
    n_jobs: int | None,
    progress: bool | None,
) -> None:
    """Add documents to a saved INDEX, or drop some, and store its scorers' postings again.

    Both options can be repeated, but no id may be in both. With neither, an older index gets the newest format.
    """
    _options.refuse([] if docs else ["replace"], "has no effect without --add.")
    _options.refuse([] if rows else ["missing_ok"], "has no effect without --drop.")
    _options.refuse([] if docs or rows else ["id_column"], "has no effect without --add or --drop.")
    if kind_of(index) == "ShardedIndex":
        raise click.UsageError(f"{index} is in shards, which cannot be updated. Index all the documents again.")

    sizes: Counter[str] = Counter()

    def read(old: fts.Index, key: str) -> Iterator[pd.DataFrame]:
        for source in docs:
            for frame in _added(source, key, old, reading, progress):
                sizes["read"] += len(frame)
                yield frame

    def changes(old: fts.Index) -> tuple[Any, pd.Series | None, list[ScorerMaker]]:
        ids = old.reader.ids
        key = id_column or str(ids.name)
        gone = joined_ids([_ids_to_drop(source, key, ids, reading, missing_ok) for source in rows]) if rows else None
        sizes["dropped"] = 0 if gone is None else gone.nunique()
        return read(old, key) if docs else None, gone, _stored_scorers(old, n_jobs)

    with naming(" or ".join(docs or rows) or index):
        n_before, new = update_saved(index, changes, replace, n_jobs)
    n_added = len(new) - n_before + sizes["dropped"]
    n_words = np.sum([new.lengths(field)[len(new) - sizes["read"] :] for field in new.fields], axis=0)
    click.echo(
        f"{index} had {n_before:,} documents, and now has {len(new):,}: {n_added:,} added, "
        f"{sizes['read'] - n_added:,} replaced and {sizes['dropped']:,} dropped, "
        f"with {(n_words == 0).sum():,} left empty.",
        err=True,
    )


def _ids_to_drop(source: str, key: str, ids: Ids, reading: ReadOptions, missing_ok: bool) -> pd.Series:
    wanted = {key: Wanted([key, "_id"] if key == "docno" else [key], "--id")}
    with naming(source):
        gone = _like(ids, stacked([batch.frame() for batch in read_batches(source, wanted, reading)])[key])
        gone = gone[ids.find(gone) >= 0] if missing_ok else gone
        ids.require(gone, "Leave it out, or pass --missing-ok.")
    return gone


def _added(
    source: str, key: str, old: fts.Index, reading: ReadOptions, progress: bool | None
) -> Iterator[pd.DataFrame]:
    """A file's cells are often all text, so they are given the types that the index has."""
    ids, stored = old.reader.ids, old.reader.stored
    columns = {name: stored.array(name) for name in old.stored if name not in old.fields}
    columns = {name: array for name, array in columns.items() if array.null_count < len(array)}
    untyped = columns if old.reader.contents.has_untyped_columns else {}
    numerals = {name: kind for name, array in untyped.items() if (kind := _type_of_texts(array))}
    for frame in documents(source, old.fields, key, old.stored, reading, progress, known=columns)[0]:
        with naming(source):
            for name, kind in numerals.items():
                as_stored(column(frame, name, source, None), kind)
            typed = {name: _to_store(column(frame, name, source, None), columns[name].type, source) for name in columns}
            labels = _like(ids, frame[key]).rename(ids.name)
        frame = frame.assign(**typed).rename_axis(None)
        frame[ids.name] = labels
        yield frame


def _type_of_texts(array: pa.Array) -> pa.DataType | None:
    """Filters read a column of text as numbers or dates if all its cells are such, so new cells must be too."""
    if array.type != pa.large_string() or not cell_types(array[:_SAMPLE]) or not len(given_cells(array).drop_null()):
        return None
    return next(iter(cell_types(array)), None)


def _to_store(values: pd.Series, kind: pa.DataType, source: str) -> pd.Series:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_number or pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return as_stored(values, kind)
    return as_type(values, kind, source)


def _like(ids: Ids, given: pd.Series) -> pd.Series:
    labels = ids_for(given, ids) if len(ids) else given
    if (is_lost := (labels.isna() & given.notna()).to_numpy()).any():
        place = int(is_lost.argmax())
        raise ValueError(
            f"Column {given.name!r} has the id {brief(given.iloc[place])} in {row_label(given, place)}, but the "
            "index's ids are integers. Correct it, or index all the documents again with text ids."
        )
    return labels


def _stored_scorers(old: Any, n_jobs: int | None) -> list[ScorerMaker]:
    makers = list[ScorerMaker]()
    for label in stored_scorers(old.reader.contents.saved):
        kind, params, is_boosted = label["kind"], label["params"], bool(label["boost_digest"])
        if kind in KINDS and is_boosted and "boost" not in params:
            params = params | _boost_column(old, label)
        if kind in KINDS and is_boosted == ("boost" in params):
            makers.append(partial(fts.load_scorer, node(kind, **params), n_jobs=n_jobs, progress=False))
        else:
            warn(
                f"The postings of {'the boosted ' * is_boosted}{kind} {params} are not stored again, since its "
                "boost or its class came from Python. Pass it to Index.save(scorers=...) there."
            )
    return makers


def _boost_column(old: fts.Index, label: dict[str, Any]) -> dict[str, str]:
    """A boost that was saved with no name may still equal a stored column."""
    for name in set(old.stored) - set(old.fields):
        with contextlib.suppress(ValueError, TypeError):  # It holds no boosts.
            scorer = fts.load_scorer(node(label["kind"], **label["params"], boost=name), old)
            if scorer.postings_label["boost_digest"] == label["boost_digest"]:
                return {"boost": name}
    return {}
