"""What all scorers share: frames in, and frames out."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import pandas as pd

from fts_batch._arrays import Hits, at_least_score, row_numbers
from fts_batch._runtime import Array, flag, type_name
from fts_batch._tables._columns import column, require_no_clash
from fts_batch._tables._edge import takes_tables
from fts_batch._tables._ids import Ids, doc_ids, pair_docs
from fts_batch._tables._queries import Queries
from fts_batch._tables._request import Request, Search, Searcher
from fts_batch._tables._runs import run_frame


class Scorer(Searcher):
    """A subclass works on row numbers, in `score_rows` and `top_rows`, and leaves the tables to this."""

    index: Any
    n_jobs: int | None
    is_exact = False  # Whether `top_rows` is known to give the best documents of all, however few are asked for.

    @takes_tables
    def score(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
    ) -> Any:
        """Score each row's query against its document.

        Parameters
        ----------
        pairs : DataFrame
            In any order, with any repeats.
        query, doc : str
            The columns of query text and document ids. `doc` defaults to the index's id column.
        missing : {"raise", "nan"}
            What an id that is not in the index gives.
        keep : bool
            Give the pairs themselves, with a new column ``score``.

        Returns
        -------
        Series
            With the index and order of `pairs`.
        """
        return self._scored(pairs, column(pairs, query, "pairs", "query="), doc, missing, keep)

    def _scored(self, pairs: pd.DataFrame, queries: pd.Series, doc: str | None, missing: str, keep: bool) -> Any:
        if flag("keep", keep):
            require_no_clash(["score"], pairs.columns, "pairs")
        scores = self.score_rows(queries, pair_docs(pairs, self.ids, doc, missing, self.n_jobs), pairs)
        return pairs.assign(score=scores) if keep else pd.Series(scores, pairs.index, name="score", copy=False)

    def _beside_pairs(self, parts: pd.DataFrame, pairs: pd.DataFrame, queries: pd.Series, doc: str | None) -> Any:
        """An explanation, indexed by its pairs' positions, with their labels, queries and ids."""
        named = pd.concat([queries, doc_ids(pairs, "pairs", self.ids, doc)], axis=1).iloc[parts.index]
        if clash := set(named.columns) & set(parts.columns):
            raise ValueError(f"An explanation has its own column {clash.pop()!r}. Rename that column of pairs.")
        return pd.concat([named, parts.set_axis(named.index)], axis=1)

    @property
    def ids(self) -> Ids:
        return self.index.reader.ids

    @property
    def params(self) -> dict[str, Any]:
        """What the scores depend on, beside the index."""
        return {}

    @abstractmethod
    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        """The score of each query and document, or NaN where that is -1. `pairs` is the frame that they came from."""

    def prepared(self, queries: pd.Series, rows: pd.DataFrame) -> Callable[[Array, Array], Array]:
        """`score_rows` as a function of places in `queries`, and documents, for callers that repeat each query."""
        return lambda places, docs: self.score_rows(queries.iloc[places], docs, rows.iloc[places])

    @abstractmethod
    def top_rows(self, search: Search) -> Hits:
        """Each query's best documents."""

    def answer(self, queries: Queries, request: Request) -> pd.DataFrame:
        search = request.resolved(queries, self.ids, stored := self.index.reader.stored)
        fetched, kept = request.extra_columns(search, self.ids, stored)
        hits = at_least_score(self.top_rows(search), search.min_score)
        extras = [stored.column(name, hits.docs) for name in fetched]
        extras += [kept[name].iloc[row_numbers(hits.indptr)].reset_index(drop=True) for name in kept]
        run = run_frame(hits, search.qids, self.ids, self.n_jobs)
        return pd.concat([run, *extras], axis=1) if extras else run


def checked_scorer(name: str, scorer: Any, like: Scorer | None = None) -> Scorer:
    """One of this package's scorers, on the same documents as `like`."""
    if not isinstance(scorer, Scorer):
        raise TypeError(
            f"{name} must be one of this package's scorers; got {type_name(scorer)}. A run from elsewhere can go to "
            "Reranker.rerank or fuse."
        )
    if like is not None and scorer.ids is not like.ids and not scorer.ids.labels.equals(like.ids.labels):
        raise ValueError(f"{name} and the other scorers have different documents, or another order. Use one index.")
    return scorer
