"""Re-ordering candidates by their features."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, row_numbers
from fts_batch._engine import Search
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Request
from fts_batch._runtime import (
    Array,
    cached_property,
    even_chunks,
    flag,
    one_of,
    require_memory,
    thread_count,
    whole_number,
)
from fts_batch._storage import PathLike
from fts_batch._tables import Columns, Queries, accepts_tables
from fts_batch.evaluation import ColumnNames
from fts_batch.index import Index
from fts_batch.learning._clicks import LogColumns
from fts_batch.learning._features import Extractor, Features
from fts_batch.learning._loading import require_alike
from fts_batch.learning._logs import Log, read_log, refuse_beside_qrels
from fts_batch.learning._pairs import (
    assign_folds,
    found_pairs,
    judged_by,
    judged_candidates,
    listed_pairs,
    one_table,
    row_pairs,
)
from fts_batch.learning._priors import Priors
from fts_batch.learning._ranker import RETRIEVER, START, Ranker, TrainingSet
from fts_batch.learning._recipe import recipe, start_for_texts
from fts_batch.scoring import (
    BM25F,
    MAPPING,
    Hybrid,
    Prepared,
    Scorer,
    checked_bm25f,
    checked_scorer,
    load_scorer,
    nesting_depth,
    save_scorer,
    source_of,
)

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
        Further features to learn from, as for `features`. ``scorers="auto"`` is a recipe that suits most corpora.
    positional : bool, optional
        Whether to learn from the positional features too. By default, if the index has positions.
    retriever : scorer, optional
        What finds the candidates, on the same index. By default, `bm25`. A fitted model starts from its score.
    title : str, optional
        The field for the rule. By default ``"title"``, or else the shortest field.
    model : {"linear", "lambdamart"}
        What `fit` learns. The linear ranker is safe on a few dozen queries. LambdaMART needs the ``rank`` extra
        and hundreds of queries; `cross_validate` shows which is better on yours.
    learned : dict, optional
        What `fit` learned, as `params` gives it. ``replace(learned=None)`` is a re-ranker that is not fitted.
    """

    def __init__(
        self,
        bm25: BM25F,
        *,
        depth: int = 50,
        scorers: Mapping[str, Any] | Literal["auto"] | None = None,
        priors: Priors = None,
        columns: Columns = None,
        positional: bool | None = None,
        retriever: Scorer | None = None,
        title: str | None = None,
        model: Literal["linear", "lambdamart"] = "linear",
        learned: dict[str, Any] | None = None,
    ) -> None:
        self._retriever = checked_scorer(
            "retriever", checked_bm25f(bm25) if retriever is None else retriever, checked_bm25f(bm25)
        )
        if isinstance(scorers, str) and one_of("scorers, unless a dict,", scorers, ["auto"]):
            scorers = recipe(bm25, self._retriever)
        self._extractor = Extractor(bm25, scorers, priors, columns, positional)
        self.nesting = nesting_depth([self._retriever, *self._extractor.scorers.values()])
        self.index, self.dtype = bm25.index, bm25.dtype
        self.n_jobs, lengths = bm25.n_jobs, self.index.stats.avg_length
        default = min(lengths, key=lambda field: (field.lower() != "title", lengths[field] or np.inf))
        self._depth = whole_number("depth", depth)
        title, kind = one_of("title", title or default, lengths), one_of("model", model, ("linear", "lambdamart"))
        inputs = self._extractor.names, self._extractor.positional, "bm25f" if self._retriever is bm25 else RETRIEVER
        self._ranker = self._unfitted = Ranker(kind, title, self.index.fields, *inputs)
        if learned is not None:
            self._ranker = self._ranker.with_learned(learned, thread_count(self.n_jobs))

    @property
    def params(self) -> dict[str, Any]:
        extractor, ranker = self._extractor, self._ranker
        by_id = pd.DataFrame(extractor.priors, self.ids.labels) if extractor.priors else None
        return {
            "bm25": extractor.bm25,
            "depth": self._depth,
            "scorers": dict(extractor.scorers),
            "priors": list(extractor.stored_priors) or by_id,
            "columns": list(extractor.columns),
            "positional": extractor.positional,
            "retriever": None if self._retriever is extractor.bm25 else self._retriever,
            "title": ranker.title,
            "model": ranker.kind,
            "learned": ranker.learned,
        }

    @property
    def importances_(self) -> pd.Series:
        """Each feature's share in how the scores differed within the training queries, largest first."""
        if self._ranker.importances is None:
            raise AttributeError("This re-ranker is not fitted, or was saved with no importances. Call fit.")
        shares = pd.Series(self._ranker.importances, pd.Index(self._ranker.parts[:-1], name="feature"))
        return shares.rename("importance").sort_values(ascending=False, kind="stable")

    @accepts_tables
    def fit(
        self,
        queries: Queries,
        qrels: pd.DataFrame | None = None,
        *,
        candidates: pd.DataFrame | None = None,
        label: str = "label",
        position: str | None = None,
        impressions: str | None = None,
        weight: str | None = None,
        examination: Any = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> "Reranker":
        """Learn from one table of queries, document ids and labels, or from queries and their judgments.

        In one table every row counts, repeated or not, and with no ``qid`` column a query is its text. The linear
        model takes labels that are not whole.

        For a click log, name its `position`. Each query text and document is then one lesson, with the relevance that
        `click_model` gives it, and `impressions`, `weight` and `examination` are as there. Otherwise, `weight` names a
        column that scales a row's share in its query, and a query counts by the mean weight of its rows.

        With `qrels`, a candidate that was not judged counts as not relevant. `candidates` is a frame of query ids and
        document ids, such as a log, to learn on in place of a search.
        """
        names = ColumnNames(query, qid, doc, label), LogColumns(position, impressions, weight, examination)
        _, training_set = self._training_set(queries, qrels, candidates, *names)
        if (ranker := self._unfitted.fitted(training_set, thread_count(self.n_jobs))).model is None:
            raise ValueError("Too few candidates of one query have different labels. Raise depth, or judge more.")
        self._ranker = ranker.with_importances(training_set)
        return self

    @accepts_tables
    def cross_validate(
        self,
        queries: Queries,
        qrels: pd.DataFrame | None = None,
        *,
        folds: int = 5,
        candidates: pd.DataFrame | None = None,
        random_state: int | None = 42,
        label: str = "label",
        position: str | None = None,
        impressions: str | None = None,
        weight: str | None = None,
        examination: Any = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> pd.DataFrame:
        """A run in which each query is ranked by a model that never saw it. This re-ranker is left as it is.

        It takes what `fit` takes. One table keeps all its rows and columns, as in `rerank`.
        Equal scores go by id, as in `evaluate`, so that an index built in the order of the labels gives nothing away.
        """
        if qrels is None:
            self._require_no_clash()
        names = ColumnNames(query, qid, doc, label), LogColumns(position, impressions, weight, examination)
        log, training_set = self._training_set(queries, qrels, candidates, *names)
        fold_of = assign_folds(log.judged.pairs.qids, log.judged.queries, folds, random_state)[log.judged.pairs.queries]
        if not training_set.labels.any():
            raise ValueError(
                "No candidate is judged relevant, so nothing can be learned. Check the ids, or raise depth."
            )
        scores = training_set.inputs[:, 0].copy()
        for held_out in (fold_of == fold for fold in range(folds)):
            if model := self._unfitted.fitted(training_set.take(~held_out), thread_count(self.n_jobs)).model:
                scores[held_out] = model.predict(training_set.inputs[held_out])
        return log.run(scores.astype(self.dtype), self.ids)

    @accepts_tables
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

        `keep` carries the rows' other columns; their own ``score`` and ``rank`` become ``previous_score`` and
        ``previous_rank``.
        """
        if flag("keep", keep):
            self._require_no_clash()
        names = ColumnNames(query, qid, doc)
        pairs = (
            row_pairs(run, self.ids, names) if queries is None else listed_pairs(queries, run, "run", self.ids, names)
        )
        scores = self.prepare(pairs.batch(self.n_jobs)).score(EVERY_ROW, pairs.docs)
        order = np.lexsort((-scores, pairs.docs))
        if queries is not None and not keep and not self._extractor.columns:
            order = order[pairs.take(order).firsts()]
        pairs = pairs.take(order)
        return pairs.run(pairs.ranked(scores[order]), self.ids, keep)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the spec, with what was learned, to a folder. A model outlasts its index, so it stores no postings."""
        save_scorer(self, path, overwrite, with_postings=False)

    @classmethod
    def load(
        cls,
        path: PathLike,
        index: Index,
        *,
        scorers: Mapping[str, Any] | None = None,
        priors: Priors = None,
        retriever: Scorer | None = None,
        **options: Any,
    ) -> "Reranker":
        """`load_scorer`, with its `options`, for a folder that holds a re-ranker.

        `scorers`, `priors` and `retriever` take the place of the saved ones. If the model is fitted, a scorer must have
        the parameters of the one that it replaces.
        """
        source = source_of(path, "Reranker")
        params = source.spec["params"]
        if scorers is not None:
            saved = params["scorers"]
            saved = dict(saved["params"]["items"]) if saved.get("kind") == MAPPING else saved
            for name in scorers.keys() & saved.keys():
                require_alike(scorers[name], saved[name], params, f"scorers[{name!r}]")
            params["scorers"] = saved | dict(scorers)
        if retriever is not None:
            if (params.get("learned") or {}).get("start"):
                require_alike(retriever, params["retriever"] or params["bm25"], params, "retriever")
            params["retriever"] = retriever
        if priors is not None:
            params["priors"] = priors
        return load_scorer(source, index, **options)

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch, self._extractor, self._ranker, self._retriever, self._depth)

    def _require_no_clash(self) -> None:
        if clash := [name for name in self._extractor.columns if name in ("score", "rank")]:
            raise ValueError(f"The result's own {clash[0]!r} would replace the column that is learned from. Rename it.")

    def _training_set(
        self, queries: Queries, qrels: Any, candidates: Any, names: ColumnNames, of_log: LogColumns
    ) -> tuple[Log, TrainingSet]:
        """The pairs and what is learned from them, in an order that no table's order can change."""
        ranker, columns = self._unfitted, self._extractor.columns
        if names.label in columns:
            raise ValueError(f"{names.label!r} is the label, and cannot be learned from too. Take it out of columns=.")
        if qrels is not None:
            refuse_beside_qrels(of_log)
        if is_search := qrels is not None and candidates is None:
            batch = Request(self._depth, names.query, names.qid).batch(queries, self.index.reader, self.n_jobs)
        else:
            if qrels is None:
                log = read_log(
                    one_table(queries, candidates), self.ids, names, of_log, ranker.kind != "linear", columns
                )
            else:
                log = Log(judged_candidates(queries, qrels, candidates, self.ids, names))
            batch = log.judged.pairs.batch(self.n_jobs)
        prepared = _Prepared(self, batch, self._extractor, ranker, self._retriever, self._depth, is_learning=True)
        if is_search:
            hits = prepared.candidates(batch.search(self._depth))
            log = Log(judged_by(found_pairs(hits, batch, self.ids), qrels, self.ids, names))
        table = prepared.table(log.judged.pairs.queries if is_search else EVERY_ROW, log.judged.pairs.docs)
        order = log.judged.order(table, repeats=qrels is None or bool(columns))
        judged = (log := log.take(order)).judged
        weights = np.ones(len(order)) if judged.weights is None else judged.weights
        return log, TrainingSet(ranker.inputs(table.iloc[order]), judged.labels.clip(0), judged.pairs.numbers, weights)


class _Prepared(Prepared[Reranker]):
    def __init__(
        self,
        scorer: Reranker,
        batch: QueryBatch,
        extractor: Extractor,
        ranker: Ranker,
        retriever: Scorer,
        depth: int,
        is_learning: bool = False,
    ) -> None:
        super().__init__(scorer, batch)
        self._extractor, self._ranker, self._retriever, self._depth = extractor, ranker, retriever, depth
        has_model = is_learning or ranker.model is not None
        self._features = Features(extractor, batch, has_extras=has_model)
        self._start = Hybrid([retriever]) if has_model and ranker.start else None

    def table(self, rows: BatchRows, docs: Array) -> pd.DataFrame:
        """The features, and any score to start from."""
        table = self._features.frame(rows, docs)
        return table if self._start is None else table.assign(**{START: self._scaled_first_pass.score(rows, docs)})

    def score(self, rows: BatchRows, docs: Array) -> Array:
        scores, rows = np.full(len(docs), np.nan, self.scorer.dtype), self.batch.numbers(rows)
        for chunk in even_chunks(len(docs), _PAIRS_PER_CHUNK):
            known = chunk.start + np.flatnonzero(docs[chunk] >= 0)
            scores[known] = self._ranker.scores(self.table(rows[known], docs[known]))
        return scores

    def top(self, search: Search) -> Hits:
        hits = self.candidates(search)
        queries, docs = row_numbers(hits.indptr), hits.docs.astype(np.int64)
        return best_of(queries, docs, self.score(search.rows[queries], docs), len(search.rows), search.k)

    def candidates(self, search: Search) -> Hits:
        if lacking := [name for name in self._extractor.columns if name not in self.batch.table.columns]:
            raise ValueError(
                f"This re-ranker reads the column {lacking[0]!r}, which a search cannot supply. Use rerank or fit on "
                "rows that have it, or add it to the queries."
            )
        return self._first_pass.top(search._replace(k=max(self._depth, search.k), min_score=None))

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._first_pass.verdicts(rows, docs)

    def count(self, search: Search) -> Hits:
        return self._first_pass.count(search) if search.min_score is None else super().count(search)

    def score_texts(self) -> Array:
        batch, scores = self.batch, []
        for chunk in even_chunks(len(batch), _PAIRS_PER_CHUNK):
            some = QueryBatch(batch.cells.iloc[chunk], batch.table.iloc[chunk], batch.n_jobs)
            table = Features(self._extractor, some, self._ranker.model is not None).of_texts()
            if self._start is not None:
                table[START] = start_for_texts(self._extractor.bm25, self._retriever).prepare(some).score_texts()
            scores.append(self._ranker.scores(table))
        return np.concatenate(scores, dtype=self.scorer.dtype)

    def explain(self, docs: Array) -> pd.DataFrame:
        require_memory(len(docs) * len(self._ranker.parts) * 100, "This explanation", "Pass fewer pairs.")
        return self._ranker.explained(self.table(EVERY_ROW, docs))

    @cached_property
    def _first_pass(self) -> Prepared[Any]:
        return self.batch.prepared(self._retriever)

    @cached_property
    def _scaled_first_pass(self) -> Prepared[Any]:
        return self.batch.prepared(self._start)
