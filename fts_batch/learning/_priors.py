"""Numbers for each document: from the index's stored columns, or from a table by id."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, type_name, warn
from fts_batch._tables import by_id_remedy, column, indexed_by_id, rows_by_id
from fts_batch.evaluation import numbers, some_ids
from fts_batch.index import IndexReader
from fts_batch.scoring import BM25F

Priors: TypeAlias = pd.DataFrame | pd.Series | str | Sequence[str] | None


def stored_names(priors: Any) -> list[str]:
    """The stored columns that `priors` names, if that is what it does."""
    names = [priors] if isinstance(priors, str) else priors
    return list(names) if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) else []


def priors_by_document(priors: Any, bm25: BM25F) -> dict[Any, Array]:
    if priors is None or (isinstance(priors, list | tuple) and not priors):
        return {}
    if names := stored_names(priors):
        stored = {name: bm25.index.reader.stored.numbers(name, bm25.ids.labels, "priors") for name in names}
        return {
            name: numbers(values, f"The stored column {name!r}").astype(bm25.dtype) for name, values in stored.items()
        }
    if isinstance(priors := indexed_by_id(priors, bm25.ids.name), pd.Series):
        priors = priors.to_frame("prior" if priors.name is None else priors.name)
    if not isinstance(priors, pd.DataFrame):
        raise TypeError(
            "priors must be a DataFrame of numbers, indexed by document id, or names of stored columns; "
            f"got {type_name(priors)}."
        )
    if (id_name := bm25.ids.labels.name) in priors.columns:
        raise ValueError(f"priors must be indexed by id, but has a column {id_name!r}. Use .set_index({id_name!r}).")
    rows = _prior_rows(priors, bm25.index.reader)
    columns = {}
    for name in priors.columns:
        values = numbers(column(priors, name, "priors", "priors"), f"priors[{name!r}]")
        columns[name] = np.full(len(bm25.index), np.nan, bm25.dtype)
        columns[name][rows[rows >= 0]] = values[rows >= 0]
    return columns


def _prior_rows(priors: pd.DataFrame, reader: IndexReader) -> Array:
    """The document of each row, or -1."""
    ids = reader.ids
    rows = rows_by_id(priors, "priors", ids, not reader.contents.ids_are_a_column)
    n_met = int((rows >= 0).sum())
    if len(ids) and not n_met:
        raise ValueError(f"priors shares no id with the index. {by_id_remedy(ids)}")
    if n_met < min(len(rows), len(ids)):
        warn(
            f"Some ids of priors are not in the index: {some_ids(priors.index[rows < 0])}, and {len(ids) - n_met:,} "
            f"documents get NaN. {by_id_remedy(ids)}"
        )
    return rows
