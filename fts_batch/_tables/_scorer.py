"""What all scorers share: frames in, and frames out."""

from abc import abstractmethod
from typing import Any, Literal

import pandas as pd

from fts_batch._arrays import Hits
from fts_batch._runtime import Array
from fts_batch._tables._columns import column
from fts_batch._tables._ids import Ids, pair_docs
from fts_batch._tables._queries import Queries
from fts_batch._tables._request import Request, Search, Searcher
from fts_batch._tables._runs import run_frame


class Scorer(Searcher):
    """A subclass works on row numbers, in `score_rows` and `top_rows`, and leaves the tables to this."""

    index: Any
    n_jobs: int | None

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
        docs = pair_docs(pairs, self.ids, doc, missing, self.n_jobs)
        scores = self.score_rows(column(pairs, query, "pairs", "query="), docs, pairs)
        return pd.Series(scores, pairs.index, name="score", copy=False)

    @property
    def ids(self) -> Ids:
        return self.index.reader.ids

    @abstractmethod
    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        """The score of each query and document, or NaN where that is -1. `pairs` is the frame that they came from."""

    @abstractmethod
    def top_rows(self, search: Search) -> Hits:
        """Each query's best documents."""

    def answer(self, queries: Queries, request: Request) -> pd.DataFrame:
        search = request.resolved(queries, self.ids)
        return run_frame(self.top_rows(search), search.qids, self.ids, self.n_jobs)
