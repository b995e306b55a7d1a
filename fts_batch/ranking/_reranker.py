"""Re-ordering candidates by their features."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of
from fts_batch._runtime import Array, even_chunks, flag, one_of, require_memory, thread_count, warn, whole_number
from fts_batch._storage import PathLike, Saved, load
from fts_batch._tables import (
    Columns,
    Queries,
    Scorer,
    Search,
    checked_scorer,
    column,
    pair_docs,
    query_rows,
    read_queries,
    takes_tables,
)
from fts_batch.index import Index
from fts_batch.ranking._features import Extractor
from fts_batch.ranking._files import save_reranker, saved_arguments, saved_ranker
from fts_batch.ranking._judged import Judged, judged_by, judged_candidates, judged_rows, one_table
from fts_batch.ranking._judgments import assign_folds
from fts_batch.ranking._pairs import ColumnNames, Pairs, found_pairs, listed_pairs, row_pairs
from fts_batch.ranking._priors import Priors
from fts_batch.ranking._ranker import Lessons, Ranker
from fts_batch.scoring import BM25F

_PAIRS_PER_CHUNK = 1 << 18


class Reranker(Scorer):
    """A scorer that re-orders the top candidates by their `features`.

    Until `fit`, it lifts the page whose title the query covers, by a fixed rule::

        score = bm25f * (1 + (title_query_coverage * title_field_coverage) ** 4)

    Parameters
    ----------
    bm25 : BM25F
    depth : int
        How many candidates to take for each query. `search` takes `k` if that is more.
    scorers, priors, columns
        Further features to learn from, as for `features`.
    positional : bool, optional
        Whether to learn from the positional features too. By default, if the index has positions.
    retriever : scorer, optional
        What finds the candidates, on the same index. By default, `bm25`.
    title : str, optional
        The field for the rule. By default ``"title"``, or else the shortest field.
    model : {"linear", "lambdamart"}
        What `fit` learns. The linear ranker is safe on a few dozen queries. LambdaMART needs the ``rank`` extra
        and hundreds of queries; `cross_validate` shows which is better on yours.
    """

    def __init__(
        self,
        bm25: BM25F,
        *,
        depth: int = 50,
        scorers: Mapping[str, Any] | None = None,
        priors: Priors = None,
        columns: Columns = None,
        positional: bool | None = None,
        retriever: Scorer | None = None,
        title: str | None = None,
        model: Literal["linear", "lambdamart"] = "linear",
    ) -> None:
        self._extractor, self._bm25, self.index = (
            Extractor(bm25, scorers, priors, columns, positional),
            bm25,
            bm25.index,
        )
        self.n_jobs, lengths = bm25.n_jobs, self.index.stats.avg_length
        default = min(lengths, key=lambda field: (field.lower() != "title", lengths[field] or np.inf))
        self._depth = whole_number("depth", depth)
        self._retriever = bm25 if retriever is None else checked_scorer("retriever", retriever, bm25)
        title, kind = one_of("title", title or default, lengths), one_of("model", model, ("linear", "lambdamart"))
        self._ranker = Ranker(kind, title, self.index.fields, self._extractor.names, self._extractor.positional)

    @property
    def importances_(self) -> pd.Series:
        """Each feature's share in how the scores differed within the training queries, largest first."""
        if self._ranker.importances is None:
            raise AttributeError("This re-ranker is not fitted, or was saved by 0.1, with no importances. Call fit.")
        shares = pd.Series(self._ranker.importances, pd.Index(self._ranker.parts[:-1], name="feature"))
        return shares.rename("importance").sort_values(ascending=False, kind="stable")

    @takes_tables
    def fit(
        self,
        queries: Queries,
        qrels: pd.DataFrame | None = None,
        *,
        candidates: pd.DataFrame | None = None,
        label: str = "label",
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> "Reranker":
        """Learn from one table of queries, document ids and labels, or from queries and their judgments.

        In one table every row counts, repeated or not, and with no ``qid`` column a query is its text. The linear
        model takes labels that are not whole.

        With `qrels`, a candidate that was not judged counts as not relevant. `candidates` is a frame of query ids and
        document ids, such as a log, to learn on in place of a search.
        """
        _, lessons = self._lessons(queries, qrels, candidates, ColumnNames(query, qid, doc, label))
        if (ranker := self._ranker.fitted(lessons, thread_count(self.n_jobs))).model is None:
            raise ValueError("Too few candidates of one query have different labels. Raise depth, or judge more.")
        self._ranker = ranker.with_importances(lessons)
        return self

    @takes_tables
    def cross_validate(
        self,
        queries: Queries,
        qrels: pd.DataFrame | None = None,
        *,
        folds: int = 5,
        candidates: pd.DataFrame | None = None,
        random_state: int | None = 42,
        label: str = "label",
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> pd.DataFrame:
        """A run in which each query is ranked by a model that never saw it. This re-ranker is left as it is.

        It takes what `fit` takes. One table keeps its columns, and so can go straight to `evaluate`.
        Equal scores go by id, as in `evaluate`, so that an index built in the order of the labels gives nothing away.
        """
        if qrels is None:
            self._require_no_clash()
        judged, lessons = self._lessons(queries, qrels, candidates, ColumnNames(query, qid, doc, label))
        pairs = judged.pairs
        fold_of = assign_folds(pairs.qids, judged.queries, folds, random_state)[pairs.queries]
        if not lessons.labels.any():
            warn("No candidate is judged relevant, so nothing is learned. Check the ids, or raise depth.")
        scores = lessons.inputs[:, 0].copy()
        for held_out in (fold_of == fold for fold in range(folds)):
            if model := self._ranker.fitted(lessons.take(~held_out), thread_count(self.n_jobs)).model:
                scores[held_out] = model.predict(lessons.inputs[held_out])
        return pairs.run(pairs.ranked(scores.astype(self._bm25.dtype)), self.ids, keep=qrels is None)

    @takes_tables
    def rerank(
        self,
        run: pd.DataFrame,
        queries: Queries | None = None,
        *,
        keep: bool = False,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> pd.DataFrame:
        """Score and order all the rows of a run, from any source. Without `queries`, the rows hold their query.

        `keep` carries the rows' other columns; a ``score`` and a ``rank`` among them are replaced.
        """
        if flag("keep", keep):
            self._require_no_clash()
        names = ColumnNames(query, qid, doc)
        pairs = (
            row_pairs(run, self.ids, names) if queries is None else listed_pairs(queries, run, "run", self.ids, names)
        )
        scores = self._predicted(pairs.rows, pairs.texts, pairs.docs)
        order = np.lexsort((-scores, pairs.docs))
        if queries is not None and not keep and not self._extractor.columns:
            order = order[pairs.take(order).firsts()]
        pairs = pairs.take(order)
        return pairs.run(pairs.ranked(scores[order]), self.ids, keep)

    @takes_tables
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """Score each row's query against the text in that row's field columns. Any priors are columns there too."""
        rows = self._extractor.named(frame, column(frame, query, "frame", "query="), None)
        scores = self._in_chunks(len(rows), lambda part: self._extractor.of_texts(rows.iloc[part], self._is_fitted))
        return pd.Series(scores, frame.index, name="score", copy=False)

    @takes_tables
    def explain(self, pairs: pd.DataFrame, *, query: str = "query", doc: str | None = None) -> pd.DataFrame:
        """Show where each pair's score comes from.

        Returns
        -------
        DataFrame
            A row for each feature, labelled as its pair is: query, document id, ``feature``, ``value`` and
            ``contribution``. ``title_rule`` is the fixed rule's part, and ``baseline`` LambdaMART's mean score.
            A pair's contributions sum to its score.
        """
        docs = pair_docs(pairs, self.ids, doc, "raise", self.n_jobs)
        queries = column(pairs, query, "pairs", "query=")
        require_memory(len(docs) * len(self._ranker.parts) * 100, "This explanation", "Pass fewer pairs.")
        table = self._extractor.frame(self._extractor.named(pairs, queries, docs), docs, self._is_fitted)
        return self._beside_pairs(self._ranker.explained(table), pairs, queries, doc)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write what was learned, and how to make the scorers again, to a folder. The index is not part of it."""
        save_reranker(path, self._extractor, self._retriever, self._depth, self._ranker, overwrite)

    @classmethod
    def load(
        cls,
        path: PathLike,
        bm25: Index | BM25F | None = None,
        *,
        index: Index | None = None,
        scorers: Mapping[str, Any] | None = None,
        priors: Priors = None,
        retriever: Scorer | None = None,
    ) -> "Reranker":
        """Open a saved re-ranker on an index, or on a BM25F in place of the one that it was saved with.

        Priors that are stored columns, and the scorers that need only an index, are made again from the index.
        Pass any others as they were. The index may stand second, or be named.
        """
        saved = load(path, "Reranker", lambda saved: saved, mmap=False)
        reranker = cls(**saved_arguments(saved, index if bm25 is None else bm25, scorers, priors, retriever))
        return cls._restore(reranker, saved)

    def _restore(self, saved: Saved) -> Self:
        self._ranker = saved_ranker(saved, self._ranker, thread_count(self.n_jobs))
        return self

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        scores, known = np.full(len(docs), np.nan, self._bm25.dtype), docs >= 0
        scores[known] = self._predicted(pairs[known], queries[known], docs[known])
        return scores

    def top_rows(self, search: Search) -> Hits:
        pairs = self._retrieved(search._replace(k=max(self._depth, search.k), min_score=None))
        scores = self._predicted(pairs.rows, pairs.texts, pairs.docs)
        return best_of(pairs.queries, pairs.docs, scores, len(search.qids), search.k)

    @property
    def _is_fitted(self) -> bool:
        return self._ranker.model is not None

    def _require_no_clash(self) -> None:
        if clash := [name for name in self._extractor.columns if name in ("score", "rank")]:
            raise ValueError(f"The result's own {clash[0]!r} would replace the column that is learned from. Rename it.")

    def _retrieved(self, search: Search) -> Pairs:
        if lacking := [name for name in self._extractor.columns if name not in getattr(search.rows, "columns", ())]:
            raise ValueError(
                f"This re-ranker reads the column {lacking[0]!r}, which a search cannot supply. Use rerank or fit on "
                "rows that have it, or add it to the queries."
            )
        return found_pairs(self._retriever.top_rows(search), search, self.ids)

    def _lessons(
        self, queries: Queries, qrels: pd.DataFrame | None, candidates: pd.DataFrame | None, names: ColumnNames
    ) -> tuple[Judged, Lessons]:
        """The pairs and what is learned from them, in an order that no table's order can change."""
        if names.label in self._extractor.columns:
            raise ValueError(f"{names.label!r} is the label, and cannot be learned from too. Take it out of columns=.")
        if qrels is None:
            judged = judged_rows(one_table(queries, candidates), self.ids, names, whole=self._ranker.kind != "linear")
        elif candidates is None:
            qids, texts = read_queries(queries, names.query, names.qid)
            rows = query_rows(queries, texts, names.query, names.qid)
            pairs = self._retrieved(Search(qids, texts, self._depth, rows=rows))
            judged = judged_by(pairs, qrels, self.ids, names)
        else:
            judged = judged_candidates(queries, qrels, candidates, self.ids, names)
        pairs = judged.pairs
        table = self._extractor.frame(self._extractor.named(pairs.rows, pairs.texts, pairs.docs), pairs.docs)
        order = judged.order(table, repeats=qrels is None or bool(self._extractor.columns))
        judged = judged.take(order)
        return judged, Lessons(self._ranker.inputs(table.iloc[order]), judged.labels.clip(0), judged.pairs.numbers)

    def _predicted(self, rows: pd.DataFrame, texts: pd.Series, docs: Array) -> Array:
        rows = self._extractor.named(rows, texts, docs)
        return self._in_chunks(
            len(docs), lambda part: self._extractor.frame(rows.iloc[part], docs[part], self._is_fitted)
        )

    def _in_chunks(self, n_pairs: int, features_of: Callable[[slice], pd.DataFrame]) -> Array:
        scores = [self._ranker.scores(features_of(part)) for part in even_chunks(n_pairs, _PAIRS_PER_CHUNK)]
        return np.concatenate(scores, dtype=self._bm25.dtype)
