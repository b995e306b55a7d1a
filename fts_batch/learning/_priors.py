"""Numbers for each document: from the index's stored columns, or from a table by id."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, type_name, warn
from fts_batch._tables import Ids, by_id_remedy, column, indexed_by_id, rows_by_id
from fts_batch.evaluation import numbers, some_ids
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
    rows = _prior_rows(priors, bm25.ids)
    columns = {}
    for name in priors.columns:
        values = numbers(column(priors, name, "priors", "priors"), f"priors[{name!r}]")
        columns[name] = np.full(len(bm25.index), np.nan, bm25.dtype)
        columns[name][rows[rows >= 0]] = values[rows >= 0]
    return columns


def _prior_rows(priors: pd.DataFrame, ids: Ids) -> Array:
    """The document of each row, or -1, with a warning wherever the index may not be the ids."""
    labels, positions = priors.index, np.arange(len(ids))
    may_be_row_numbers = labels.name is None and labels.dtype.kind in "iu" and len(labels) > 0 and len(ids) > 0
    if may_be_row_numbers and ids.is_text:
        raise TypeError(f"priors is indexed by row numbers, which are not the documents' ids. {by_id_remedy(ids)}")
    rows = rows_by_id(priors, "priors", ids)
    n_met = int((rows >= 0).sum())
    if len(ids) and not n_met:
        raise ValueError(f"priors shares no id with the index. {by_id_remedy(ids)}")
    # Row numbers are harmless if the ids are row numbers too, and labels that are just the ids are no accident.
    are_the_ids = n_met == len(rows) == len(ids) and (
        np.array_equal(rows, positions) or not np.array_equal(np.sort(labels), positions)
    )
    if may_be_row_numbers and not are_the_ids and not np.array_equal(ids.labels, positions):
        warn(
            "priors has an unnamed integer index, which is read as document ids but may be row numbers. "
            f"{by_id_remedy(ids)} If those are the ids, name them with .rename_axis({ids.labels.name!r})."
        )
    elif n_met < min(len(rows), len(ids)):
        warn(
            f"Some ids of priors are not in the index: {some_ids(labels[rows < 0])}, and {len(ids) - n_met:,} "
            f"documents get NaN. {by_id_remedy(ids)}"
        )
    return rows
