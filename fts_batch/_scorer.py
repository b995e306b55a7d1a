"""What all scorers share: frames in, and frames out."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import pandas as pd

from fts_batch._checks import whole_number
from fts_batch._columns import column
from fts_batch._ids import Ids
from fts_batch._jit import Array
from fts_batch._runs import Filters, Hits, Queries, Selection, pair_docs, read_filters, read_queries, run_frame


class Scorer(ABC):
    """A subclass works on row numbers, and leaves the ids to this."""

    index: Any
    _n_jobs: int | None

    def score(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
    ) -> pd.Series:
        """Score each row's query against its document.

        Parameters
        ----------
        pairs : DataFrame
            In any order, with any repeats.
        query, doc : str
            The columns of query text and document ids. `doc` defaults to the index's id column.
        missing : {"raise", "nan"}
            What an id that is not in the index gives.

        Returns
        -------
        Series
            With the index and order of `pairs`.
        """
        docs = pair_docs(pairs, self._ids, doc, missing, self._n_jobs)
        scores = self._scores(column(pairs, query, "pairs", "query="), docs, pairs)
        return pd.Series(scores, pairs.index, name="score", copy=False)

    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        include: Selection = None,
        exclude: Selection = None,
    ) -> pd.DataFrame:
        """Find each query's best `k` documents. The arguments and the result are as for `BM25F.search`."""
        (qids, texts), k = read_queries(queries, query, qid), whole_number("k", k)
        hits = self._best(qids, texts, k, read_filters(include, exclude, qids, self._ids, doc))
        return run_frame(hits, qids, self._ids, self._n_jobs)

    @property
    def _ids(self) -> Ids:
        return self.index._contents.ids

    @abstractmethod
    def _scores(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        """The score of each query and document, or NaN where that is -1. `pairs` is the frame that they came from."""

    @abstractmethod
    def _best(self, qids: Ids, texts: pd.Series, k: int, filters: Filters) -> Hits: ...
