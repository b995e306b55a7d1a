"""Named ranking features for pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, require_memory, type_name, warn
from fts_batch._tables import Ids, by_id_remedy, column, pair_docs, rows_by_id
from fts_batch.ranking._frames import some_ids
from fts_batch.ranking._lexical import OF_EACH_FIELD, lexical_features
from fts_batch.scoring import BM25F, checked_bm25f


def features(
    pairs: pd.DataFrame,
    bm25: BM25F,
    *,
    scorers: Mapping[str, Any] | None = None,
    priors: pd.DataFrame | pd.Series | None = None,
    query: str = "query",
    doc: str | None = None,
) -> pd.DataFrame:
    """A float column for each feature of each pair. Every value depends on its row alone.

    Parameters
    ----------
    pairs : DataFrame
    bm25 : BM25F
    scorers : dict, optional
        Names for anything with ``score(pairs)``. It gets the pairs with ``query`` and the index's id column.
    priors : DataFrame, optional
        Numbers for each document, indexed by id. A document that it lacks gets NaN.
    query, doc : str
        As for `BM25F.score`.

    Returns
    -------
    DataFrame
        ``bm25f``; for each field, ``<field>_bm25``, ``_length``, ``_query_coverage`` (the share of the query's
        words that it holds), ``_field_coverage`` (the share of its words that the query holds) and
        ``_same_words`` (1 if both are whole); ``query_length`` and ``query_idf``; then the scorers and priors.
    """
    extractor = Extractor(bm25, scorers, priors)
    docs = pair_docs(pairs, bm25.ids, doc, "raise", bm25.n_jobs)
    return extractor.frame(extractor.named(pairs, column(pairs, query, "pairs", "query="), docs), docs)


class Extractor:
    """A checked set of features."""

    def __init__(self, bm25: BM25F, scorers: Any, priors: Any) -> None:
        self.bm25 = checked_bm25f(bm25)
        self._scorers = {} if scorers is None else scorers
        if not isinstance(self._scorers, Mapping) or not all(hasattr(own, "score") for own in self._scorers.values()):
            raise TypeError('scorers must map names to objects with score(pairs), as in {"rm3": fts.RM3(bm25)}.')
        self._priors = {} if priors is None else _by_document(priors, bm25)
        by_field = (f"{field}_{feature}" for field in bm25.index.fields for feature in OF_EACH_FIELD)
        self.names = ["bm25f", *by_field, "query_length", "query_idf", *self._scorers, *self._priors]
        if repeated := [name for place, name in enumerate(self.names) if name in self.names[:place]]:
            raise ValueError(f"Two features would be named {repeated[0]!r}. Rename the scorer, prior or field.")

    def named(self, pairs: pd.DataFrame, queries: pd.Series, docs: Array) -> pd.DataFrame:
        """`pairs` with the usual column names, which other scorers expect."""
        named = pairs.copy(deep=False)
        named["query"] = queries.array
        if self._scorers:
            named[self.bm25.ids.labels.name] = self.bm25.ids.take(docs).array
        return named

    def frame(self, pairs: pd.DataFrame, docs: Array, with_extras: bool = True) -> pd.DataFrame:
        """The features of `pairs`, which has the usual column names, and whose documents are at the rows `docs`."""
        bm25, dtype = self.bm25, self.bm25.dtype
        size = len(docs) * len(self.names) * dtype.itemsize
        require_memory(size, f"The features of {len(docs):,} pairs", "Pass the pairs in chunks.")
        codes, batch = bm25.batch_of_rows(column(pairs, "query", "pairs", "query="))
        columns = lexical_features(bm25, batch, codes, docs)
        for name, scorer in self._scorers.items() if with_extras else ():
            scores = scorer.score(pairs.reset_index(drop=True)) if len(docs) else ()
            columns[name] = np.asarray(scores.sort_index() if isinstance(scores, pd.Series) else scores, dtype)
            if columns[name].shape != docs.shape:
                raise ValueError(f"scorers[{name!r}] gave shape {columns[name].shape} for {len(docs):,} pairs.")
        columns |= {name: values[docs] for name, values in self._priors.items() if with_extras}
        return pd.DataFrame(columns, pairs.index, copy=False)


def _by_document(priors: Any, bm25: BM25F) -> dict[Any, Array]:
    if isinstance(priors, pd.Series):
        priors = priors.to_frame("prior" if priors.name is None else priors.name)
    if not isinstance(priors, pd.DataFrame):
        raise TypeError(f"priors must be a DataFrame of numbers, indexed by document id; got {type_name(priors)}.")
    if (id_name := bm25.ids.labels.name) in priors.columns:
        raise ValueError(f"priors must be indexed by id, but has a column {id_name!r}. Use .set_index({id_name!r}).")
    rows = _prior_rows(priors, bm25.ids)
    columns = {}
    for name in priors.columns:
        if not pd.api.types.is_numeric_dtype(values := column(priors, name, "priors", "priors")):
            raise TypeError(f"priors[{name!r}] is {values.dtype}. Turn it into numbers, such as an age or a 0/1 flag.")
        columns[name] = np.full(len(bm25.index), np.nan, bm25.dtype)
        columns[name][rows[rows >= 0]] = values.to_numpy(np.float64, na_value=np.nan)[rows >= 0]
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
