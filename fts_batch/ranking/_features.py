"""Named ranking features for pairs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import Array, flag, require_memory
from fts_batch._tables import Columns, Scorer, column, column_names, pair_docs, takes_tables
from fts_batch.ranking._frames import numbers
from fts_batch.ranking._lexical import OF_EACH_FIELD, lexical_features, query_idf
from fts_batch.ranking._positional import positional_features, positional_names
from fts_batch.ranking._priors import Priors, priors_by_document, stored_names
from fts_batch.scoring import BM25F, checked_bm25f


@takes_tables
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
    return extractor.frame(extractor.named(pairs, column(pairs, query, "pairs", "query="), docs), docs)


class Extractor:
    """A checked set of features. Each source of features is named in `__init__`, and read in `frame` and `of_texts`."""

    def __init__(self, bm25: BM25F, scorers: Any, priors: Any, columns: Columns, positional: bool | None) -> None:
        self.bm25 = checked_bm25f(bm25)
        self.positional = bm25.index.has_positions if positional is None else flag("positional", positional)
        if self.positional:
            bm25.index.reader.require_positions("positional=True")
        self.scorers = {} if scorers is None else scorers
        if not isinstance(self.scorers, Mapping) or not all(hasattr(own, "score") for own in self.scorers.values()):
            raise TypeError('scorers must map names to objects with score(pairs), as in {"rm3": fts.RM3(bm25)}.')
        self._priors, self.stored_priors = priors_by_document(priors, bm25), stored_names(priors)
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
            *self._priors,
            *self.columns,
        ]
        if repeated := [name for place, name in enumerate(self.names) if name in self.names[:place]]:
            raise ValueError(f"Two features would be named {repeated[0]!r}. Rename the scorer, prior, column or field.")

    def named(self, pairs: pd.DataFrame, queries: pd.Series, docs: Array | None) -> pd.DataFrame:
        """`pairs` with the usual column names, which other scorers expect."""
        named = pairs.copy(deep=False)
        named["query"] = queries.array
        if self.scorers and docs is not None:
            named[self.bm25.ids.name] = self.bm25.ids.take(docs).array
        return named

    def frame(self, pairs: pd.DataFrame, docs: Array, with_extras: bool = True) -> pd.DataFrame:
        """The features of `pairs`, which has the usual column names, and whose documents are at the rows `docs`."""
        values = self._lexical(self.bm25, pairs, docs, with_extras)
        if with_extras:
            values |= self._own(pairs, self.columns, "The re-ranker's columns= are read from each row.")
            values |= {name: self._scores(name, scorer.score, pairs) for name, scorer in self.scorers.items()}
            values |= {name: prior[docs] for name, prior in self._priors.items()}
        return self._table(values, pairs)

    def of_texts(self, rows: pd.DataFrame, with_extras: bool = True) -> pd.DataFrame:
        """`frame` for rows that hold their document's text and priors, by the index's statistics."""
        bm25, (docs, on_texts) = self.bm25, self.bm25.on_texts(rows, self.positional and with_extras)
        values = self._lexical(on_texts, rows, docs, with_extras)
        # Which of a query's terms count is up to the corpus, and not to the texts that happen to be in the batch.
        codes, batch = bm25.batch_of_rows(rows["query"])
        values["query_idf"] = query_idf(bm25, bm25.vectors(batch).terms)[codes]
        if with_extras:
            values |= self._own(rows, [*self._priors, *self.columns], "Unindexed text brings its priors and columns.")
            values |= {name: self._scores(name, _text_method(name, own), rows) for name, own in self.scorers.items()}
        return self._table(values, rows)

    def _lexical(self, bm25: BM25F, pairs: pd.DataFrame, docs: Array, with_extras: bool) -> dict[Any, Array]:
        size = len(docs) * len(self.names) * bm25.dtype.itemsize
        require_memory(size, f"The features of {len(docs):,} pairs", "Pass the pairs in chunks.")
        codes, batch = bm25.batch_of_rows(queries := column(pairs, "query", "pairs", "query="))
        placed = positional_features(bm25, queries, docs) if self.positional and with_extras else {}
        return lexical_features(bm25, batch, codes, docs) | placed

    def _own(self, rows: pd.DataFrame, names: list[Any], why: str) -> dict[Any, Array]:
        if lacking := [name for name in names if name not in rows.columns]:
            raise ValueError(f"The rows have no column {lacking[0]!r}. {why} Add it, with NaN where it is unknown.")
        return {
            name: numbers(column(rows, name, "rows", None), f"Column {name!r}").astype(self.bm25.dtype)
            for name in names
        }

    def _scores(self, name: str, score: Callable[[pd.DataFrame], Any], pairs: pd.DataFrame) -> Array:
        scores = score(pairs.reset_index(drop=True)) if len(pairs) else ()
        if isinstance(scores, pd.Series):
            scores = scores.sort_index().to_numpy(np.float64, na_value=np.nan)
        if (scores := np.asarray(scores, self.bm25.dtype)).shape != (len(pairs),):
            raise ValueError(f"scorers[{name!r}] gave shape {scores.shape} for {len(pairs):,} pairs.")
        return scores

    def _table(self, values: dict[Any, Array], pairs: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({name: values[name] for name in self.names if name in values}, pairs.index, copy=False)


def _text_method(name: str, scorer: Any) -> Callable[[pd.DataFrame], Any]:
    if hasattr(scorer, "score_texts"):
        return scorer.score_texts
    if isinstance(scorer, Scorer):
        raise TypeError(f"scorers[{name!r}] scores only indexed documents. Add the text to the index, and use score.")
    return scorer.score
