"""`Reranker`: the scorer that re-orders a retriever's candidates by their features, and learns how to."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, row_numbers
from fts_batch._engine import Search
from fts_batch._kinds import KINDS
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Request
from fts_batch._runtime import (
    Array,
    cached_property,
    check_choice,
    check_flag,
    check_integer,
    even_chunks,
    require_memory,
    thread_count,
)
from fts_batch._storage import PathLike, StorageOptions, path_of
from fts_batch._tables import ColumnSelection, Queries, accepts_tables
from fts_batch.evaluation import ColumnNames
from fts_batch.index import Index
from fts_batch.learning._clicks import LogOptions
from fts_batch.learning._features import FeatureExtractor, FeatureSet, Priors, nested_scorers
from fts_batch.learning._models import TrainingSet
from fts_batch.learning._pairs import (
    AUTO,
    Dataset,
    assign_folds,
    dataset_from_candidates,
    dataset_from_table,
    fold_groups,
    labelled_by_qrels,
    labelled_table,
    pairs_from_hits,
    pairs_from_run,
    pairs_from_table,
    require_no_log_options,
)
from fts_batch.learning._ranker import BASE_SCORE, RETRIEVER, Ranker, has_model
from fts_batch.scoring import (
    BM25F,
    MAPPING,
    Hybrid,
    LiveWriter,
    Neighbours,
    Prepared,
    Scorer,
    checked_bm25f,
    checked_scorer,
    is_registered,
    load_scorer,
    nesting_depth,
    nodes_in,
    save_scorer,
    source_of,
    with_settings,
)

_PAIRS_PER_CHUNK = 1 << 18
_BYTES_PER_CONTRIBUTION = 100
# In the description of a scorer, this stands for a value that cannot be compared, such as a Python function.
_UNKNOWN = "..."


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
        Further features to learn from, as for `features`. ``scorers="auto"`` is a set that suits most corpora.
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
        columns: ColumnSelection = None,
        positional: bool | None = None,
        retriever: Scorer | None = None,
        title: str | None = None,
        model: Literal["linear", "lambdamart"] = "linear",
        learned: dict[str, Any] | None = None,
    ) -> None:
        checked_bm25f(bm25)
        self._retriever = checked_scorer("retriever", bm25 if retriever is None else retriever, bm25)
        self._feature_set = FeatureSet(
            bm25, scorers=scorers, priors=priors, columns=columns, positional=positional, retriever=self._retriever
        )
        self.nesting = nesting_depth([self._retriever, *self._feature_set.scorers.values()])
        self.index = bm25.index
        self.dtype = bm25.dtype
        self.n_jobs = bm25.n_jobs
        self._depth = check_integer("depth", depth)

        lengths = self.index.stats.avg_length
        default_title = min(lengths, key=lambda field: (field.lower() != "title", lengths[field] or np.inf))
        self._unfitted = Ranker(
            title=check_choice("title", title or default_title, lengths),
            kind=check_choice("model", model, ("linear", "lambdamart")),
            fields=self.index.fields,
            features=self._feature_set.names,
            is_positional=self._feature_set.positional,
            base="bm25f" if self._retriever is bm25 else RETRIEVER,
        )
        self._ranker = self._unfitted
        if learned is not None:
            self._ranker = self._unfitted.with_learned(learned, thread_count(self.n_jobs))

    @property
    def params(self) -> dict[str, Any]:
        feature_set = self._feature_set
        priors: Priors = None
        if feature_set.stored_priors:
            priors = list(feature_set.stored_priors)
        elif feature_set.priors:
            priors = pd.DataFrame(feature_set.priors, self.ids.labels)
        return {
            "bm25": feature_set.bm25,
            "depth": self._depth,
            "scorers": dict(feature_set.scorers),
            "priors": priors,
            "columns": list(feature_set.columns),
            "positional": feature_set.positional,
            "retriever": None if self._retriever is feature_set.bm25 else self._retriever,
            "title": self._ranker.title,
            "model": self._ranker.kind,
            "learned": self._ranker.learned,
        }

    @property
    def importances_(self) -> pd.Series:
        """Each feature's share in how the scores differed within the training queries, largest first."""
        if self._ranker.importances is None:
            raise AttributeError("This re-ranker is not fitted, or was saved with no importances. Call fit.")
        shares = pd.Series(self._ranker.importances, pd.Index(self._ranker.contributors[:-1], name="feature"))
        return shares.rename("importance").sort_values(ascending=False, kind="stable")

    @accepts_tables
    def fit(
        self,
        queries: Queries,
        qrels: pd.DataFrame | None = None,
        *,
        candidates: pd.DataFrame | None = None,
        label: str = "label",
        position: str | None = AUTO,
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

        A table with a column ``position``, or the one that `position` names, is a click log. Each query text and
        document is then one example, with the relevance that `click_model` gives it, and `impressions`, `weight` and
        `examination` are as there. With ``position=None``, or no such column, the labels are taken as they are. Then
        `weight` names a column that scales a row's share in its query, and a query counts by its rows' mean weight.

        With `qrels`, a candidate that was not judged counts as not relevant. `candidates` is a frame of query ids and
        document ids, such as a log, to learn on in place of a search.
        """
        names = ColumnNames(query=query, qid=qid, doc=doc, label=label)
        log_options = LogOptions(position=position, impressions=impressions, weight=weight, examination=examination)
        _, training_set, _ = self._training_data(queries, qrels, candidates, names, log_options)
        ranker = self._unfitted.fitted(training_set, thread_count(self.n_jobs))
        if ranker.model is None:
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
        position: str | None = AUTO,
        impressions: str | None = None,
        weight: str | None = None,
        examination: Any = None,
        query: str = "query",
        qid: str = "qid",
        doc: str | None = None,
    ) -> pd.DataFrame:
        """A run in which each query is ranked by a model that never saw it. This re-ranker is left as it is.

        It takes what `fit` takes. One table keeps all its rows and columns, as in `rerank`. Queries with the same
        terms are held out together, whatever their ids.
        Equal scores go by id, as in `evaluate`, so that an index built in the order of the labels gives nothing away.
        """
        if qrels is None:
            self._require_no_run_columns()
        names = ColumnNames(query=query, qid=qid, doc=doc, label=label)
        log_options = LogOptions(position=position, impressions=impressions, weight=weight, examination=examination)
        dataset, training_set, groups = self._training_data(queries, qrels, candidates, names, log_options)
        examples = dataset.examples
        fold_of_example = assign_folds(groups, examples.judged_queries, folds, random_state)[examples.pairs.queries]
        if not training_set.labels.any():
            raise ValueError(
                "No candidate is judged relevant, so nothing can be learned. Check the ids, or raise depth."
            )
        scores = training_set.inputs[:, 0].copy()  # A fold for which nothing can be learned keeps the base score.
        for fold in range(folds):
            is_held_out = fold_of_example == fold
            model = self._unfitted.fitted(training_set.take(~is_held_out), thread_count(self.n_jobs)).model
            if model is not None:
                scores[is_held_out] = model.predict(training_set.inputs[is_held_out])
        return dataset.to_run(scores.astype(self.dtype), self.ids)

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
        if check_flag("keep", keep):
            self._require_no_run_columns()
        names = ColumnNames(query=query, qid=qid, doc=doc)
        if queries is None:
            pairs = pairs_from_table(run, self.ids, names, allow_empty=True)
        else:
            pairs = pairs_from_run(queries, run, "run", self.ids, names)
        scores = self.prepare(pairs.batch(self.n_jobs)).score(EVERY_ROW, pairs.docs)
        order = np.lexsort((-scores, pairs.docs))  # Equal scores will go in the index's order, as they do in a search.
        if queries is not None and not keep and not self._feature_set.columns:
            order = pairs.without_repeats(order)  # Nothing in the result could tell a pair's repeats apart.
        return pairs.take(order).to_run(scores[order], self.ids, keep)

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the spec, with what was learned, to a folder. A model outlasts its index, so it stores no postings."""
        save_scorer(self, path_of(path, storage_options), overwrite, with_postings=False)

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
        source = source_of(path, "Reranker", options.pop("storage_options", None))
        _replace_saved_params(source.spec["params"], scorers=scorers, priors=priors, retriever=retriever)
        return load_scorer(source, index, **options)

    def prepare(self, batch: QueryBatch) -> "_PreparedReranker":
        return self._prepare(batch, self._ranker, needs_inputs=self._ranker.model is not None)

    def _prepare(self, batch: QueryBatch, ranker: Ranker, needs_inputs: bool) -> "_PreparedReranker":
        return _PreparedReranker(
            self,
            batch,
            feature_set=self._feature_set,
            ranker=ranker,
            retriever=self._retriever,
            depth=self._depth,
            needs_inputs=needs_inputs,
        )

    def _require_no_run_columns(self) -> None:
        for name in self._feature_set.columns:
            if name in ("score", "rank"):
                raise ValueError(f"The result's own {name!r} would replace the column that is learned from. Rename it.")

    def _training_data(
        self, queries: Queries, qrels: Any, candidates: Any, names: ColumnNames, log_options: LogOptions
    ) -> tuple[Dataset, TrainingSet, Array]:
        """The examples, their inputs and each query's fold group. None depends on the order of the user's rows."""
        columns = self._feature_set.columns
        if names.label in columns:
            raise ValueError(f"{names.label!r} is the label, and cannot be learned from too. Take it out of columns=.")
        if qrels is not None:
            require_no_log_options(log_options)

        if qrels is None:
            dataset = dataset_from_table(
                labelled_table(queries, candidates),
                self.ids,
                names,
                log_options,
                needs_grades=self._unfitted.kind != "linear",
                feature_columns=columns,
            )
            table = self._training_features(dataset)
        elif candidates is not None:
            dataset = dataset_from_candidates(queries, qrels, candidates, self.ids, names)
            table = self._training_features(dataset)
        else:
            dataset, table = self._search_for_examples(queries, qrels, names)

        order = dataset.examples.canonical_order(table, keep_repeats=qrels is None or bool(columns))
        dataset = dataset.take(order)
        examples = dataset.examples
        pairs = examples.pairs
        groups = fold_groups(pairs.qids, pairs.batch(self.n_jobs), pairs.queries, self.index.reader)
        training_set = TrainingSet(
            inputs=self._unfitted.inputs(table.iloc[order]),
            labels=examples.labels.clip(0),
            queries=pairs.canonical_queries,
            fold_groups=groups[pairs.queries],
            weights=np.ones(len(order)) if examples.weights is None else examples.weights,
        )
        return dataset, training_set, groups

    def _training_features(self, dataset: Dataset) -> pd.DataFrame:
        pairs = dataset.examples.pairs
        prepared = self._prepare(pairs.batch(self.n_jobs), self._unfitted, needs_inputs=True)
        return prepared.feature_table(EVERY_ROW, pairs.docs)

    def _search_for_examples(self, queries: Queries, qrels: Any, names: ColumnNames) -> tuple[Dataset, pd.DataFrame]:
        """The retriever's candidates with their labels, and their features. Both steps share one batch of queries."""
        batch = Request(self._depth, names.query, names.qid).batch(queries, self.index.reader, self.n_jobs)
        prepared = self._prepare(batch, self._unfitted, needs_inputs=True)
        hits = prepared.candidates(batch.unfiltered_search(self._depth))
        pairs = pairs_from_hits(hits, batch, self.ids)
        dataset = Dataset(labelled_by_qrels(pairs, qrels, self.ids, names))
        return dataset, prepared.feature_table(pairs.queries, pairs.docs)


class _PreparedReranker(Prepared[Reranker]):
    """A re-ranker's work on one batch of queries.

    With `needs_inputs`, feature tables have all that a model's inputs are made from. Otherwise they have just the
    lexical features, which are enough for the title rule.
    """

    def __init__(
        self,
        scorer: Reranker,
        batch: QueryBatch,
        *,
        feature_set: FeatureSet,
        ranker: Ranker,
        retriever: Scorer,
        depth: int,
        needs_inputs: bool,
    ) -> None:
        super().__init__(scorer, batch)
        self._feature_set = feature_set
        self._ranker = ranker
        self._retriever = retriever
        self._depth = depth
        self._needs_inputs = needs_inputs
        self._extractor = FeatureExtractor(feature_set, batch, lexical_only=not needs_inputs)
        # A Hybrid of one scorer normalises its scores, which puts all queries on one scale.
        self._base_scorer = Hybrid([retriever]) if needs_inputs and ranker.base else None

    def feature_table(self, rows: BatchRows, docs: Array) -> pd.DataFrame:
        """The features of some pairs, and their base score if the model has one."""
        table = self._extractor.for_pairs(rows, docs)
        if self._base_scorer is None:
            return table
        return table.assign(**{BASE_SCORE: self._prepared_base.score(rows, docs)})

    def score(self, rows: BatchRows, docs: Array) -> Array:
        rows = self.batch.numbers(rows)
        scores = np.full(len(docs), np.nan, self.scorer.dtype)
        for chunk in even_chunks(len(docs), _PAIRS_PER_CHUNK):
            known = chunk.start + np.flatnonzero(docs[chunk] >= 0)
            scores[known] = self._ranker.scores(self.feature_table(rows[known], docs[known]))
        return scores

    def top(self, search: Search) -> Hits:
        hits = self.candidates(search)
        queries = row_numbers(hits.indptr)
        docs = hits.docs.astype(np.int64)
        return best_of(queries, docs, self.score(search.rows[queries], docs), len(search.rows), search.k)

    def candidates(self, search: Search) -> Hits:
        for name in self._feature_set.columns:
            if name not in self.batch.table.columns:
                raise ValueError(
                    f"This re-ranker reads the column {name!r}, which a search cannot supply. Use rerank or fit on "
                    "rows that have it, or add it to the queries."
                )
        return self._first_pass.top(search._replace(k=max(self._depth, search.k), min_score=None))

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        return self._first_pass.verdicts(rows, docs)

    def count(self, search: Search) -> Hits:
        return self._first_pass.count(search) if search.min_score is None else super().count(search)

    def score_texts(self) -> Array:
        batch = self.batch
        scores = []
        for chunk in even_chunks(len(batch), _PAIRS_PER_CHUNK):
            chunk_batch = QueryBatch(batch.cells.iloc[chunk], batch.table.iloc[chunk], batch.n_jobs)
            table = FeatureExtractor(self._feature_set, chunk_batch, lexical_only=not self._needs_inputs).for_texts()
            if self._base_scorer is not None:
                table[BASE_SCORE] = self._base_scorer_for_texts().prepare(chunk_batch).score_texts()
            scores.append(self._ranker.scores(table))
        return np.concatenate(scores, dtype=self.scorer.dtype)

    def explain(self, docs: Array) -> pd.DataFrame:
        n_bytes = len(docs) * len(self._ranker.contributors) * _BYTES_PER_CONTRIBUTION
        require_memory(n_bytes, "This explanation", "Pass fewer pairs.")
        return self._ranker.explain(self.feature_table(EVERY_ROW, docs))

    @cached_property
    def _first_pass(self) -> Prepared[Any]:
        return self.batch.prepared(self._retriever)

    @cached_property
    def _prepared_base(self) -> Prepared[Any]:
        return self.batch.prepared(self._base_scorer)

    def _base_scorer_for_texts(self) -> Hybrid:
        """Unindexed text has no neighbours. So an outer `Neighbours` is unwrapped, and BM25F replaces any other."""
        retriever = self._retriever
        while isinstance(retriever, Neighbours):
            retriever = retriever.scorer
        if any(isinstance(part, Neighbours) for part in nested_scorers(retriever)):
            retriever = self._feature_set.bm25
        return Hybrid([retriever])


# Replacing parts of a saved re-ranker.


def _replace_saved_params(
    params: dict[str, Any], *, scorers: Mapping[str, Any] | None, priors: Priors, retriever: Scorer | None
) -> None:
    """Put the given objects into the `params` of a saved spec, where `load_scorer` takes them as they are."""
    is_fitted = has_model(params["learned"])
    if scorers is not None:
        saved = params["scorers"]
        if saved.get("kind") == MAPPING:  # A spec writes a dict in this form if some key is not a string.
            saved = dict(saved["params"]["items"])
        scorers = {name: _as_saved(scorer, saved.get(name, params["bm25"])) for name, scorer in scorers.items()}
        for name, scorer in scorers.items():
            if is_fitted and name in saved:
                _require_same_scorer(scorer, saved[name], f"scorers[{name!r}]")
        params["scorers"] = saved | dict(scorers)
    if retriever is not None:
        retriever = _as_saved(retriever, params["retriever"] or params["bm25"])
        if is_fitted and params["learned"]["start"]:  # Without a base score, the model never sees the retriever's.
            _require_same_scorer(retriever, params["retriever"] or params["bm25"], "retriever")
        params["retriever"] = retriever
    if priors is not None:
        params["priors"] = priors


def _as_saved(given: Any, saved_spec: Any) -> Any:
    """The given scorer with the settings that the saved one's parts agree on, whose defaults were once different."""
    all_params = [part.get("params", {}) for part in nodes_in(saved_spec)]
    settings = {}
    for name in ("query_unit", "prompts", "similarity", "truncate"):
        values = [params[name] for params in all_params if name in params]
        if values and values.count(values[0]) == len(values):
            settings[name] = values[0]
    return with_settings(given, settings)


def _require_same_scorer(given: Any, saved_spec: Any, what: str) -> None:
    """A model that was fitted on one scorer's scores would misread another's. Only our own scorers can be compared."""
    saved = _description(saved_spec)
    if saved != _UNKNOWN and is_registered(given) and saved != _description(LiveWriter(given).spec()):
        raise ValueError(f"The re-ranker was fitted with another {what}: {saved}. Pass that, or fit it again.")


def _description(value: Any) -> str:
    """A spec, or a value in one, as text such as ``RM3(bm25=BM25F(...), ...)``. Scorers that are alike get one text."""
    if isinstance(value, list):
        return f"[{', '.join(map(_description, value))}]"
    if isinstance(value, dict) and isinstance(value.get("kind"), str):
        return _scorer_description(value["kind"], value["params"]) if value["kind"] in KINDS else _UNKNOWN
    return repr(value) if isinstance(value, str | int | float | dict | None) else _UNKNOWN


def _scorer_description(kind: str, params: dict[str, Any]) -> str:
    compared = {name: value for name, value in params.items() if name not in ("worked_out", "index", "dtype")}
    if kind == "Hybrid":  # Its depth limits a search, and changes none of its own scores.
        compared.pop("depth", None)
    # A neural scorer records the identity of its model, which says more than the argument that named the model.
    if "model" in params.get("worked_out", {}):
        compared["model"] = params["worked_out"]["model"]
    arguments = ", ".join(f"{name}={_description(compared[name])}" for name in sorted(compared))
    return f"{kind}({arguments})"
