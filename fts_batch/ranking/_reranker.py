"""Re-ordering BM25F's candidates by their features."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, pair_keys, row_numbers, sorted_distinct, split_keys
from fts_batch._runtime import Array, even_chunks, one_of, thread_count, warn, whole_number
from fts_batch._storage import PathLike, Saved, load, save
from fts_batch._tables import Ids, Queries, Scorer, Search, column, doc_ids, read_queries, run_frame
from fts_batch.ranking._features import Extractor
from fts_batch.ranking._frames import some_ids
from fts_batch.ranking._judgments import assign_folds, judgments_for
from fts_batch.ranking._linear import Linear, fit_linear
from fts_batch.ranking._order import query_numbers, tie_order
from fts_batch.ranking._trees import Trees, fit_trees
from fts_batch.scoring import BM25F
from fts_batch.text import analyzer_from_saved, analyzer_to_save

_PAIRS_PER_CHUNK = 1 << 18


class _Candidates(NamedTuple):
    """Distinct pairs, grouped by query: the rows of their queries in `qids` and `texts`, and of their documents."""

    qids: Ids
    texts: pd.Series
    queries: Array
    docs: Array


class _Lessons(NamedTuple):
    """What a model learns from, sorted by `queries`, which are numbered in the order of their ids."""

    inputs: Array
    labels: Array
    queries: Array


class Reranker(Scorer):
    """A scorer that re-orders BM25F's top candidates by their `features`.

    Until `fit`, it lifts the page whose title the query covers, by a fixed rule::

        score = bm25f * (1 + (title_query_coverage * title_field_coverage) ** 4)

    Parameters
    ----------
    bm25 : BM25F
    depth : int
        How many candidates to take for each query. `search` takes `k` if that is more.
    scorers, priors
        Further features to learn from, as for `features`.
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
        priors: pd.DataFrame | pd.Series | None = None,
        title: str | None = None,
        model: Literal["linear", "lambdamart"] = "linear",
    ) -> None:
        self._extractor, self._bm25, self.index = Extractor(bm25, scorers, priors), bm25, bm25.index
        self.n_jobs, lengths = bm25.n_jobs, self.index.stats.avg_length
        default = min(lengths, key=lambda field: (field.lower() != "title", lengths[field] or np.inf))
        self._depth, self._title = whole_number("depth", depth), one_of("title", title or default, lengths)
        self._kind = one_of("model", model, ("linear", "lambdamart"))
        self._model: Linear | Trees | None = None

    def fit(
        self,
        queries: Queries,
        qrels: pd.DataFrame,
        *,
        candidates: pd.DataFrame | None = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> "Reranker":
        """Learn from judgments. A candidate that was not judged counts as not relevant.

        `candidates` is a frame of query ids and document ids, such as a log, to learn on in place of a search.
        """
        _, lessons, _ = self._lessons(*read_queries(queries, query, qid), qrels, candidates, doc)
        if (model := self._fitted(*lessons)) is None:
            raise ValueError("Too few candidates of one query have different labels. Raise depth, or judge more.")
        self._model = model
        return self

    def cross_validate(
        self,
        queries: Queries,
        qrels: pd.DataFrame,
        *,
        folds: int = 5,
        candidates: pd.DataFrame | None = None,
        random_state: int | None = 42,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> pd.DataFrame:
        """A run in which each query is ranked by a model that never saw it. This re-ranker is left as it is.

        Equal scores go by id, as in `evaluate`, so that an index built in the order of the labels gives nothing away.
        """
        pairs, lessons, judged = self._lessons(*read_queries(queries, query, qid), qrels, candidates, doc)
        fold_of = assign_folds(pairs.qids, judged, folds, random_state)[pairs.queries]
        if not lessons.labels.any():
            warn("No candidate is judged relevant, so nothing is learned. Check the ids, or raise depth.")
        scores = lessons.inputs[:, 0].copy()
        for held_out in (fold_of == fold for fold in range(folds)):
            if model := self._fitted(*(values[~held_out] for values in lessons)):
                scores[held_out] = model.predict(lessons.inputs[held_out])
        return self._run(pairs, scores.astype(self._bm25.dtype))

    def rerank(
        self, run: pd.DataFrame, queries: Queries, *, query: str = "query", qid: str = "qid", doc: str | None = None
    ) -> pd.DataFrame:
        """Score and order all the rows of a run, from any source."""
        pairs = self._listed(*read_queries(queries, query, qid), run, "run", doc)
        return self._run(pairs, self._predicted(self._frame(pairs), pairs.docs))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write what was learned to a folder. The index, scorers and priors are not part of it."""
        settings = {"depth": self._depth, "title": self._title, "model": self._kind, "bm25": _plain(self._bm25)}
        settings |= {"features": self._extractor.names, "analyzer": analyzer_to_save(self.index.analyzer)}
        save(path, "Reranker", settings, self._model.to_save() if self._model else {}, overwrite)

    @classmethod
    def load(
        cls,
        path: PathLike,
        bm25: BM25F,
        *,
        scorers: Mapping[str, Any] | None = None,
        priors: pd.DataFrame | pd.Series | None = None,
    ) -> "Reranker":
        """Open a saved re-ranker. It needs the fields, scorers and priors that it was saved with."""
        saved = load(path, "Reranker", lambda saved: saved, mmap=False)
        settings, names = saved.settings, Extractor(bm25, scorers, priors).names
        if differing := set(settings["features"]) ^ set(names):
            raise ValueError(
                f"{path} was saved with other features: {sorted(map(str, differing))} differ. Pass the same fields, "
                "scorers and priors."
            )
        reranker = cls(
            bm25, scorers=scorers, priors=priors, **{name: settings[name] for name in ("depth", "title", "model")}
        )
        if saved.arrays and settings["bm25"] != _plain(bm25):
            warn(f"{path} was fitted on a BM25F with other parameters: {settings['bm25']}.")
        # Format 1 does not record the analyzer.
        if "analyzer" in settings and analyzer_from_saved(settings["analyzer"], saved.path) != bm25.index.analyzer:
            warn(f"{path} was saved on an index with another analyzer, so its scores will differ. Fit it again.")
        return cls._restore(reranker, saved)

    def _restore(self, saved: Saved) -> Self:
        self._extractor.names = saved.settings["features"]
        if "trees" in saved.arrays:
            self._model = Trees(saved.arrays["trees"][0].as_py(), thread_count(self.n_jobs))
        elif saved.arrays:
            self._model = Linear(*map(saved.numbers, Linear._fields))
        return self

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        scores, known = np.full(len(docs), np.nan, self._bm25.dtype), docs >= 0
        scores[known] = self._predicted(self._extractor.named(pairs[known], queries[known], docs[known]), docs[known])
        return scores

    def top_rows(self, search: Search) -> Hits:
        pairs = self._searched(search._replace(k=max(self._depth, search.k)))
        scores = self._predicted(self._frame(pairs), pairs.docs)
        return best_of(pairs.queries, pairs.docs, scores, len(search.qids), search.k)

    def _fitted(self, inputs: Array, labels: Array, queries: Array) -> Linear | Trees | None:
        if self._kind == "linear":
            return fit_linear(inputs, labels, queries)
        return fit_trees(inputs, labels, queries, thread_count(self.n_jobs))

    def _lessons(
        self, qids: Ids, texts: pd.Series, qrels: pd.DataFrame, listed: pd.DataFrame | None, doc: str | None
    ) -> tuple[_Candidates, _Lessons, Array]:
        """The candidates in the order of their ids, which no table's order can change, and the judged queries."""
        judgments, pairs = judgments_for(qrels, qids, self.ids, doc), self._candidates(qids, texts, listed, doc)
        numbers = query_numbers(qids.labels.to_series())[pairs.queries]
        order = np.lexsort((tie_order(self.ids.take(pairs.docs)), numbers))
        pairs = pairs._replace(queries=pairs.queries[order], docs=pairs.docs[order])
        inputs, labels = self._inputs(self._frame(pairs), pairs.docs), judgments.labels_of(pairs.queries, pairs.docs)
        return pairs, _Lessons(inputs, labels, numbers[order]), sorted_distinct(judgments.queries)

    def _candidates(self, qids: Ids, texts: pd.Series, listed: pd.DataFrame | None, doc: str | None) -> _Candidates:
        if listed is None:
            return self._searched(Search(qids, texts, self._depth))
        owners = column(listed, qids.labels.name, "candidates", "qid=")
        if owners.hasnans:
            warn(f"Some candidates have no query id, and are left out: {owners.isna().sum():,} in all.")
        pairs = self._listed(qids, texts, listed[qids.find(owners) >= 0], "candidates", doc)
        if len(lacking := np.flatnonzero(np.bincount(pairs.queries, minlength=len(qids)) == 0)):
            warn(f"Some queries have no row in candidates: {some_ids(qids.take(lacking))}.")
        return pairs

    def _searched(self, search: Search) -> _Candidates:
        hits = self._bm25.top_rows(search)
        return _Candidates(search.qids, search.queries, row_numbers(hits.indptr), hits.docs.astype(np.int64))

    def _listed(self, qids: Ids, texts: pd.Series, frame: pd.DataFrame, what: str, doc: str | None) -> _Candidates:
        ids = self.ids
        queries = qids.require(column(frame, qids.labels.name, what, "qid="), "Add it there.", "among the queries")
        docs = ids.require(doc_ids(frame, what, ids, doc), "Drop those rows.")
        return _Candidates(qids, texts, *split_keys(sorted_distinct(pair_keys(queries, docs))))

    def _frame(self, pairs: _Candidates) -> pd.DataFrame:
        docs = self.ids.take(pairs.docs)
        columns = {pairs.qids.labels.name: pairs.qids.take(pairs.queries), docs.name: docs}
        return pd.DataFrame(columns | {"query": pairs.texts.iloc[pairs.queries].reset_index(drop=True)})

    def _run(self, pairs: _Candidates, scores: Array) -> pd.DataFrame:
        """Equal scores keep the order of `pairs`."""
        hits = best_of(pairs.queries, np.arange(len(scores)), scores, len(pairs.qids), len(scores))
        return run_frame(hits._replace(docs=pairs.docs[hits.docs]), pairs.qids, self.ids, self.n_jobs)

    def _predicted(self, pairs: pd.DataFrame, docs: Array) -> Array:
        def scored(rows: slice) -> Array:
            if self._model is None:
                return self._rule(self._extractor.frame(pairs.iloc[rows], docs[rows], with_extras=False))
            return self._model.predict(self._inputs(pairs.iloc[rows], docs[rows]))

        return np.concatenate(list(map(scored, even_chunks(len(docs), _PAIRS_PER_CHUNK))), dtype=self._bm25.dtype)

    def _rule(self, table: pd.DataFrame) -> Array:
        covered = table[f"{self._title}_query_coverage"] * table[f"{self._title}_field_coverage"]
        return table["bm25f"].to_numpy() * (1 + np.square(np.square(covered.to_numpy())))

    def _inputs(self, pairs: pd.DataFrame, docs: Array) -> Array:
        """The model's inputs: the rule's score, and each feature alone and weighted by how name-like the query is.

        BM25 scores are divided by the query's idf, which puts all queries on one scale. Saved models rely on this.
        """
        table = self._extractor.frame(pairs, docs)[self._extractor.names].astype(np.float64)
        scale, fields = table["query_idf"].mask(table["query_idf"] == 0, 1), self.index.fields
        for name in ("bm25f", *(f"{field}_bm25" for field in fields)):
            table[name] /= scale
        for name in (f"{field}_length" for field in fields):
            table[name] = np.log1p(table[name])
        if self._kind == "lambdamart":
            return np.column_stack([self._rule(table), table])  # Trees find such interactions by themselves.
        shortness = 1 / np.maximum(table["query_length"].to_numpy(), 1)
        values = table.drop(columns=["query_length", "query_idf"]).to_numpy()
        return np.column_stack([self._rule(table), values, values * shortness[:, None]])


def _plain(bm25: BM25F) -> dict[str, Any]:
    """The parameters as they are saved. Of a boost, that is only that there was one."""
    return {name: True if isinstance(value, pd.Series) else value for name, value in bm25.params.items()}
