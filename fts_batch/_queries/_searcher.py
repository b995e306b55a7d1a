"""The two calls that take queries, and their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import pandas as pd

from fts_batch._queries._batch import MinMatch
from fts_batch._queries._request import Request
from fts_batch._runtime import Immutable
from fts_batch._tables import Columns, Queries, accepts_tables

Selection: TypeAlias = pd.DataFrame | Iterable[Any] | None
Ranges: TypeAlias = Mapping[str, tuple[Any, Any]] | None


class Searcher(Immutable, ABC):
    """Gives every scorer, on one machine or on Dask, the same `search` and `count`."""

    @accepts_tables
    def search(
        self,
        queries: Queries,
        k: int = 10,
        *,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: MinMatch = 1,
        include: Selection = None,
        exclude: Selection = None,
        within: Columns = None,
        min_score: float | None = None,
        fetch: Columns = None,
        keep: Columns = False,
        phrases: Literal["quoted", "whole"] | None = None,
        slop: int = 0,
        syntax: bool = False,
        between: Ranges = None,
        collapse: str | Mapping[str, int] | None = None,
    ) -> Any:
        """Find each query's best `k` documents.

        Parameters
        ----------
        queries : DataFrame, Series, list or str
            A Series's index, or a list's positions, give the query ids. A frame of query id, ``term`` and
            ``weight`` gives terms that are not analysed, with weights in place of their counts.
        query, qid, doc : str
            The columns of query text, query ids and, in `include` and `exclude`, document ids.
        min_match : int or "all"
            How many distinct query words a document must hold. At 1, any match will do, even of one piece.
        include, exclude : collection of ids, or DataFrame of query ids and document ids
            The only documents to return, or those never to return: for all queries, or for each.
        within : str or list of str
            Stored columns that the queries also have. A query meets only documents with its values, and a
            missing value meets none.
        min_score : float, optional
            The lowest score to return.
        fetch, keep : str, list of str or True
            Stored columns, and columns of `queries`, to add to the run.
        phrases : {"quoted", "whole"}, optional
            Return only documents that hold each quoted part of the query, or the whole of it, as a phrase. The index
            needs ``positions=True``. By default, quotes are plain text.
        slop : int
            How many other words may stand inside a phrase, in all.
        syntax : bool
            Read operators: ``+oak -elm "oak table" +(oak elm) title:oak head* headphnes~ oak^2``. What does not parse
            is plain text.
        between : dict, optional
            For stored columns of numbers or dates, the lowest and the highest value to keep, as in
            ``{"price": (None, "max_price")}``. A bound is a value, the name of a column of `queries`, or None.
        collapse : str or dict, optional
            A stored column, for each value of which only the best hit is kept, or as in ``{"brand": 2}``, the best few.

        Returns
        -------
        DataFrame
            Query id, document id, ``score`` and ``rank``. Equal scores come in index order.
        """
        filters = min_match, include, exclude, within, min_score, fetch, keep, phrases, slop, syntax, between, collapse
        return self._answer(queries, Request(k, query, qid, doc, *filters).checked())

    @accepts_tables
    def count(
        self,
        queries: Queries,
        *,
        by: str | None = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
        min_match: MinMatch = 1,
        include: Selection = None,
        exclude: Selection = None,
        within: Columns = None,
        min_score: float | None = None,
        keep: Columns = False,
        phrases: Literal["quoted", "whole"] | None = None,
        slop: int = 0,
        syntax: bool = False,
        between: Ranges = None,
        collapse: str | Mapping[str, int] | None = None,
    ) -> Any:
        """Count the documents that `search` would find with no limit. The other arguments are as there.

        Parameters
        ----------
        by : str, optional
            A stored column, for each value of which the hits are counted.

        Returns
        -------
        DataFrame
            Query id and ``hits``, for every query. With `by`, that column too, and a row for each value that a query
            has hits in, the commonest first.
        """
        filters = min_match, include, exclude, within, min_score, None, keep, phrases, slop, syntax, between, collapse
        return self._answer(queries, Request(1, query, qid, doc, *filters, True, by).checked())

    @abstractmethod
    def _answer(self, queries: Queries, request: Request) -> Any:
        """`search` or `count`, with its arguments checked."""
