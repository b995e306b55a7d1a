"""Named ranking features for pairs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._runtime import Array, cached_property, flag, require_memory
from fts_batch._tables import (
    Columns,
    accepts_tables,
    arrow_series,
    column,
    column_names,
    for_rows,
    pair_docs,
    takable,
    without_views,
)
from fts_batch.evaluation import numbers
from fts_batch.learning._lexical import OF_EACH_FIELD, lexical_features, query_idf
from fts_batch.learning._positional import positional_features, positional_names
from fts_batch.learning._priors import Priors, priors_by_document, stored_names
from fts_batch.scoring import BM25F, Prepared, checked_bm25f, is_registered, on_texts


@accepts_tables
def features(
    pairs: pd.DataFrame,
    bm25: BM25F,
    *,
    scorers: Mapping[str, Any] | None = None,
    priors: Priors = None,
    columns: Columns = None,
    positional: bool = False,
    query: str = "query",
    doc: str | None = None,
) -> pd.DataFrame:
    """A float column for each feature of each pair. Every value depends on its row alone.

    Parameters
    ----------
    pairs : DataFrame
    bm25 : BM25F
    scorers : dict, optional
        Names for anything with ``score(pairs)``. It gets all the pairs' columns, ``query`` and the index's id column.
    priors : DataFrame, str or list of str, optional
        Numbers for each document: indexed by id, or stored columns by name. A document that has none gets NaN.
    columns : list of str, optional
        Columns of numbers in `pairs`, such as a click-through rate. They may have missing values.
    positional : bool
        Also give each field's ``_phrase``, ``_ordered_pairs``, ``_window_pairs``, ``_shortest_span`` and
        ``_first_match``. The index needs ``positions=True``.
    query, doc : str
        As for `BM25F.score`.

    Returns
    -------
    DataFrame
        ``bm25f``; for each field, ``<field>_bm25``, ``_length``, ``_query_coverage`` (the share of the query's
        words that it holds), ``_field_coverage`` (the share of its words that the query holds) and
        ``_same_words`` (1 if both are whole); ``query_length`` and ``query_idf``; then the scorers, priors and
        columns.
    """
    extractor = Extractor(bm25, scorers, priors, columns, flag("positional", positional))
    docs = pair_docs(pairs, bm25.ids, doc, "raise", bm25.n_jobs)
    batch = QueryBatch(column(pairs, query, "pairs", "query="), pairs, bm25.n_jobs)
    table = Features(extractor, batch).frame(EVERY_ROW, docs).set_axis(pairs.index)
    return for_rows(pairs, table, copied=extractor.columns)


class Extractor:
    """A checked set of features, and their `names` in order."""

    def __init__(self, bm25: BM25F, scorers: Any, priors: Any, columns: Columns, positional: bool | None) -> None:
        self.bm25 = checked_bm25f(bm25)
        self.positional = bm25.index.has_positions if positional is None else flag("positional", positional)
        if self.positional:
            bm25.index.reader.require_positions("positional=True")
        self.scorers = {} if scorers is None else scorers
        if not isinstance(self.scorers, Mapping) or not all(hasattr(each, "score") for each in self.scorers.values()):
            raise TypeError('scorers must map names to objects with score(pairs), as in {"rm3": fts.RM3(bm25)}.')
        self.priors, self.stored_priors = priors_by_document(priors, bm25), stored_names(priors)
        if columns is True:
            raise TypeError('columns must name the columns to learn from, as in ["ctr"].')
        self.columns = column_names(columns, (), "columns")
        by_field = (f"{field}_{feature}" for field in bm25.index.fields for feature in OF_EACH_FIELD)
        placed = positional_names(bm25.index.fields) if self.positional else []
        self.names = [
            "bm25f",
            *by_field,
            "query_length",
            "query_idf",
            *placed,
            *self.scorers,
            *self.priors,
            *self.columns,
        ]
        if repeated := [name for place, name in enumerate(self.names) if name in self.names[:place]]:
            raise ValueError(f"Two features would be named {repeated[0]!r}. Rename the scorer, prior, column or field.")


class Features:
    """An extractor's features for a batch of queries. Without `has_extras`, only the lexical ones."""

    def __init__(self, extractor: Extractor, batch: QueryBatch, has_extras: bool = True) -> None:
        self._extractor, self._batch, self._bm25, self._has_extras = extractor, batch, extractor.bm25, has_extras
        self._scorers = extractor.scorers if has_extras else {}

    def frame(self, rows: BatchRows, docs: Array) -> pd.DataFrame:
        """For some of the batch's rows, and their documents."""
        values = self._of_words(self._sources, rows, docs)
        if self._has_extras:
            values |= {name: given[rows] for name, given in self._columns.items()}
            values |= {name: prior[docs] for name, prior in self._extractor.priors.items()}
        for name, scorer in self._scorers.items():
            if name in self._prepared:
                values[name] = self._prepared[name].score(rows, docs)
            else:
                (pairs := self._pairs(rows))[self._bm25.ids.name] = self._bm25.ids.take(docs).array
                values[name] = _scores(name, scorer.score, pairs)
        return self._table(values)

    def of_texts(self) -> pd.DataFrame:
        """For all the batch's rows, which hold their document's text and priors. The statistics are the index's."""
        extractor, batch = self._extractor, self._batch
        docs, bm25 = on_texts(self._bm25, batch.table, extractor.positional and self._has_extras)
        values = self._of_words(self._sources_on(bm25), EVERY_ROW, docs)
        # Which of a query's terms count is up to the corpus, and not to the texts that happen to be in the batch.
        values["query_idf"] = query_idf(self._bm25, batch)[batch.codes]
        if self._has_extras:
            values |= self._read(
                [*extractor.priors, *extractor.columns], "Unindexed text brings its priors and columns."
            )
        for name, scorer in self._scorers.items():
            if name in self._prepared:
                values[name] = self._prepared[name].score_texts()
            else:
                values[name] = _scores(name, getattr(scorer, "score_texts", scorer.score), self._pairs(EVERY_ROW))
        return self._table(values)

    @cached_property
    def _sources(self) -> list[Callable[[BatchRows, Array], dict[str, Array]]]:
        return self._sources_on(self._bm25)

    @cached_property
    def _columns(self) -> dict[Any, Array]:
        return self._read(self._extractor.columns, "The re-ranker's columns= are read from each row.")

    @cached_property
    def _prepared(self) -> dict[Any, Prepared[Any]]:
        """The scorers that can work on this batch and these row numbers. Any other is given a frame."""
        return {
            name: self._batch.prepared(scorer)
            for name, scorer in self._scorers.items()
            if is_registered(scorer) and scorer.ids.equals(self._bm25.ids)
        }

    def _sources_on(self, bm25: BM25F) -> list[Callable[[BatchRows, Array], dict[str, Array]]]:
        is_positional = self._extractor.positional and self._has_extras
        return [source(bm25, self._batch) for source in (lexical_features, positional_features)[: 1 + is_positional]]

    def _of_words(self, sources: list[Any], rows: BatchRows, docs: Array) -> dict[Any, Array]:
        size = len(docs) * len(self._extractor.names) * self._bm25.dtype.itemsize
        require_memory(size, f"The features of {len(docs):,} pairs", "Pass the pairs in chunks.")
        return {name: values for source in sources for name, values in source(rows, docs).items()}

    def _pairs(self, rows: BatchRows) -> pd.DataFrame:
        """The user's columns, with the usual names for the query and its id, which other scorers expect."""
        batch = self._batch
        cells = without_views(batch.cells) if batch.syntax is None else arrow_series(batch.texts.take(batch.codes))
        pairs = takable(batch.table).iloc[rows].reset_index(drop=True).assign(query=cells.array[rows])
        if batch.qids is not None:
            pairs[batch.qids.name] = batch.qids.take(batch.numbers(rows)).array
        return pairs

    def _read(self, names: list[Any], why: str) -> dict[Any, Array]:
        if lacking := [name for name in names if name not in self._batch.table.columns]:
            raise ValueError(f"The rows have no column {lacking[0]!r}. {why} Add it, with NaN where it is unknown.")
        return {name: numbers(column(self._batch.table, name, "rows", None), f"Column {name!r}") for name in names}

    def _table(self, values: dict[Any, Array]) -> pd.DataFrame:
        names = (name for name in self._extractor.names if name in values)
        return pd.DataFrame({name: values[name].astype(self._bm25.dtype, copy=False) for name in names}, copy=False)


def _scores(name: str, score: Callable[[pd.DataFrame], Any], pairs: pd.DataFrame) -> Array:
    scores = score(pairs) if len(pairs) else ()
    if isinstance(scores, pd.Series):
        scores = scores.sort_index().to_numpy(np.float64, na_value=np.nan)
    if (scores := np.asarray(scores, np.float64)).shape != (len(pairs),):
        raise ValueError(f"scorers[{name!r}] gave shape {scores.shape} for {len(pairs):,} pairs.")
    return scores
