"""The (query, document) pairs that a re-ranker or `tune` works on, and their labels.

`Pairs` come from one table, from a run and its queries, or from a search, and are turned back into a run.
`LabelledPairs` add labels, from the table or from qrels. A `Dataset` also remembers the user's rows, where several
of those were merged into one example, as the rows of a click log are.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fts_batch._arrays import Hits, best_of, factorize_rows, find_indices, pair_keys, ranks, row_numbers, sorted_unique
from fts_batch._queries import QueryBatch
from fts_batch._runtime import Array, check_integer, warn
from fts_batch._tables import (
    ColumnError,
    Ids,
    Queries,
    column,
    doc_ids,
    first_occurrences,
    frame_without_views,
    is_weighted,
    query_rows,
    read_queries,
    require_no_clash,
    row_label,
    run_frame,
)
from fts_batch.evaluation import (
    ColumnNames,
    Judgments,
    describe_ids,
    judgments_for,
    mostly_repeats,
    nested_to_frame,
    query_groups,
    query_numbers,
    read_labels,
    tie_break_key,
    whole_labels,
)
from fts_batch.index import IndexReader
from fts_batch.learning._clicks import (
    LogOptions,
    as_grades,
    joint_codes,
    logged_queries,
    read_clicks,
    read_non_negative,
)

# As `position`, this stands for the table's column "position", if it has one.
AUTO = "auto"


class Pairs(NamedTuple):
    """`queries`, `docs`, `texts` and `rows` have an entry for each pair."""

    qids: Ids  # The distinct queries.
    queries: Array  # Places in `qids`.
    docs: Array  # Rows of the index.
    texts: pd.Series  # The queries' text.
    rows: pd.DataFrame  # All the user's columns, including those of the table of queries.
    kept_columns: list[Any]  # The columns of `rows` that a run carries if the user asks to keep them.

    @property
    def canonical_queries(self) -> Array:
        """Each pair's query, numbered in the order of the ids, so that the order of the user's rows plays no part."""
        return query_numbers(self.qids.labels.to_series())[self.queries]

    def take(self, order: Array) -> "Pairs":
        return self._replace(
            queries=self.queries[order],
            docs=self.docs[order],
            texts=self.texts.iloc[order],
            rows=self.rows.iloc[order],
        )

    def batch(self, n_jobs: int | None) -> QueryBatch:
        return QueryBatch(self.texts, self.rows, n_jobs)

    def without_repeats(self, order: Array) -> Array:
        """`order`, keeping only the first occurrence of each query and document."""
        keys = pair_keys(self.queries[order], self.docs[order])
        return order[~pd.Index(keys).duplicated()]

    def to_run(self, scores: Array, ids: Ids, keep: bool) -> pd.DataFrame:
        """The pairs as a run, ranked by `scores`. Ties keep their order. With `keep`, it has the `kept_columns` too."""
        hits = best_of(self.queries, np.arange(len(scores)), scores, len(self.qids), len(scores))
        if not keep:
            return run_frame(hits._replace(docs=self.docs[hits.docs]), self.qids, ids)
        clashes = {self.qids.name, ids.name} & {"score", "rank"}
        if clashes:
            raise ValueError(f"A run has its own column {clashes.pop()!r}. Give the id column or the qid another name.")
        previous = {name: f"previous_{name}" for name in ("score", "rank") if name in self.kept_columns}
        require_no_clash(previous.values(), self.kept_columns, "rows")
        rows = self.rows[self.kept_columns].iloc[hits.docs].reset_index(drop=True).rename(columns=previous)
        return rows.assign(score=hits.scores, rank=ranks(hits.indptr))


def pairs_from_table(rows: pd.DataFrame, ids: Ids, names: ColumnNames, *, allow_empty: bool = False) -> Pairs:
    """The pairs of a table whose rows hold both the query's text and the document's id."""
    texts = column(rows, names.query, "rows", "query=")
    docs = ids.require(doc_ids(rows, "rows", ids, names.doc), "Drop those rows.")
    qids, queries = query_groups(rows, names.query, names.qid, allow_empty=allow_empty)
    return Pairs(
        qids=qids,
        queries=queries,
        docs=docs,
        texts=texts,
        rows=frame_without_views(rows),
        kept_columns=list(rows.columns),
    )


def pairs_from_run(queries: Queries, run: pd.DataFrame, what: str, ids: Ids, names: ColumnNames) -> Pairs:
    """The pairs of a run that names its `queries` by id. `what` is the run's name in errors."""
    qids, texts = read_queries(queries, names.query, names.qid)
    run = nested_to_frame(run, qids.name, "score", names.doc or ids.name)
    pair_queries = qids.require(column(run, qids.name, what, "qid="), "Add it there.", "among the queries")
    docs = ids.require(doc_ids(run, what, ids, names.doc), "Drop those rows.")
    query_table = query_rows(queries, texts, names.query, names.qid)
    return Pairs(
        qids=qids,
        queries=pair_queries,
        docs=docs,
        texts=texts.iloc[pair_queries],
        rows=_with_query_columns(frame_without_views(run), query_table, pair_queries),
        kept_columns=list(run.columns),
    )


def pairs_from_hits(hits: Hits, batch: QueryBatch, ids: Ids) -> Pairs:
    """The pairs that a search for `batch` found."""
    qids = batch.qids
    assert qids is not None
    queries = row_numbers(hits.indptr)
    docs = hits.docs.astype(np.int64)
    rows = pd.DataFrame({qids.name: qids.take(queries), ids.name: ids.take(docs)})
    return Pairs(
        qids=qids,
        queries=queries,
        docs=docs,
        texts=batch.cells.iloc[queries],
        rows=_with_query_columns(rows, batch.table, queries),
        kept_columns=list(rows.columns),
    )


def _with_query_columns(rows: pd.DataFrame, query_table: pd.DataFrame, queries: Array) -> pd.DataFrame:
    """`rows`, joined with the columns of `query_table` that they lack."""
    other_columns = frame_without_views(query_table.loc[:, ~query_table.columns.isin(rows.columns)])
    return pd.concat([rows, other_columns.iloc[queries].set_axis(rows.index)], axis=1)


# Pairs with labels.


class LabelledPairs(NamedTuple):
    pairs: Pairs
    labels: Array
    tie_keys: Array  # The `tie_break_key` of the pairs' documents.
    qrels: Judgments | None = None  # All the judgments, if the labels came from qrels.
    weights: Array | None = None

    @property
    def judged_queries(self) -> Array:
        """The distinct queries that have judgments."""
        return sorted_unique(self.pairs.queries if self.qrels is None else self.qrels.queries)

    def take(self, order: Array) -> "LabelledPairs":
        return self._replace(
            pairs=self.pairs.take(order),
            labels=self.labels[order],
            tie_keys=self.tie_keys[order],
            weights=None if self.weights is None else self.weights[order],
        )

    def canonical_order(self, features: pd.DataFrame | None = None, *, keep_repeats: bool) -> Array:
        """An order of the pairs that does not depend on the order of the user's rows: by query id, then document id.

        The repeats of a pair go by their weight, then by their `features`, and then lowest label first.
        """
        keys = [self.labels]  # np.lexsort takes the least significant key first.
        if features is not None:
            keys.append(pd.util.hash_pandas_object(features, index=False).to_numpy())
        if self.weights is not None:
            keys.append(self.weights)
        order = np.lexsort((*keys, self.tie_keys, self.pairs.canonical_queries))
        return order if keep_repeats else self.pairs.without_repeats(order)

    def judgments(self) -> Judgments:
        """The judgments, with places among the pairs standing for documents.

        A judged document that is not among the pairs gets a number beyond theirs.
        """
        pairs = self.pairs
        n_pairs = len(self.labels)
        if self.qrels is None:
            return Judgments(pairs.queries, np.arange(n_pairs), self.labels)
        found = find_indices(pair_keys(pairs.queries, pairs.docs), pair_keys(self.qrels.queries, self.qrels.docs))
        return self.qrels._replace(docs=np.where(found >= 0, found, n_pairs + self.qrels.docs))


def labelled_by_qrels(pairs: Pairs, qrels: pd.DataFrame, ids: Ids, names: ColumnNames) -> LabelledPairs:
    judgments = judgments_for(qrels, pairs.qids, ids, names.doc, names.label)
    labels = judgments.labels_of(pairs.queries, pairs.docs)
    return LabelledPairs(pairs, labels, tie_keys=tie_break_key(ids.take(pairs.docs)), qrels=judgments)


def _labelled_by_column(rows: pd.DataFrame, ids: Ids, names: ColumnNames, needs_grades: bool) -> LabelledPairs:
    read = whole_labels if needs_grades else read_labels
    labels = read(rows, names.label, "rows")
    pairs = pairs_from_table(rows, ids, names)
    return LabelledPairs(pairs, labels, tie_keys=tie_break_key(ids.take(pairs.docs)))


# Datasets.


class Dataset(NamedTuple):
    """The `examples` to learn from or to measure on.

    If the user's rows were merged to make them, `rows` has those rows and `example_of_row` says where each went.
    """

    examples: LabelledPairs
    rows: LabelledPairs | None = None
    example_of_row: Array | None = None

    def take(self, order: Array) -> "Dataset":
        """The dataset with its examples in another order. If rows were merged, `order` must keep every example."""
        example_of_row = None if self.example_of_row is None else np.argsort(order)[self.example_of_row]
        return self._replace(examples=self.examples.take(order), example_of_row=example_of_row)

    def with_repeats_merged(self) -> "Dataset":
        """If most rows repeat a query and document, one example for each such pair, graded by its mean label."""
        rows = self.examples
        if self.rows is not None or not mostly_repeats(rows.pairs.queries, rows.pairs.docs):
            return self
        example_of_row = joint_codes(rows.pairs.queries, rows.pairs.docs)
        mean_labels = np.bincount(example_of_row, rows.labels.clip(0)) / np.bincount(example_of_row)
        examples = rows.take(first_occurrences(example_of_row))._replace(labels=as_grades(mean_labels))
        return Dataset(examples, rows=rows, example_of_row=example_of_row)

    def to_run(self, scores: Array, ids: Ids) -> pd.DataFrame:
        """The user's rows as a run, given a score for each example. A table that held the labels keeps its columns."""
        pairs = self.examples.pairs
        if self.rows is not None and self.example_of_row is not None:
            order = self.rows.canonical_order(keep_repeats=True)
            pairs = self.rows.pairs.take(order)
            scores = scores[self.example_of_row[order]]
        return pairs.to_run(scores, ids, keep=self.examples.qrels is None)


def dataset_from_candidates(
    queries: Queries, qrels: pd.DataFrame, candidates: pd.DataFrame, ids: Ids, names: ColumnNames
) -> Dataset:
    """The `candidates` of `queries`, labelled by `qrels`. The candidates of other queries are left out."""
    qids, _ = read_queries(queries, names.query, names.qid)
    candidates = nested_to_frame(candidates, qids.name, "score", names.doc or ids.name)
    candidate_qids = column(candidates, qids.name, "candidates", "qid=")
    if candidate_qids.hasnans:
        row = row_label(candidate_qids, int(candidate_qids.isna().argmax()))
        raise ColumnError(f"Column {qids.name!r} of candidates has no id in {row}. Fill it in, or drop the row.")
    pairs = pairs_from_run(queries, candidates[qids.find(candidate_qids) >= 0], "candidates", ids, names)
    without_candidates = np.flatnonzero(np.bincount(pairs.queries, minlength=len(qids)) == 0)
    if len(without_candidates):
        warn(f"Some queries have no row in candidates: {describe_ids(qids.take(without_candidates))}.")
    return Dataset(labelled_by_qrels(pairs, qrels, ids, names))


def dataset_from_table(
    table: pd.DataFrame,
    ids: Ids,
    names: ColumnNames,
    log_options: LogOptions,
    *,
    needs_grades: bool,
    feature_columns: list[Any],
) -> Dataset:
    """The examples in one table of queries, documents and labels. With `needs_grades`, the labels are whole numbers."""
    if log_options.position == AUTO:
        used = [*names, ids.name, log_options.impressions, log_options.weight, *feature_columns]
        position = next((name for name in table if str(name).lower() == "position" and name not in used), None)
        log_options = log_options._replace(position=position)
    if log_options.position is not None:
        return _dataset_from_click_log(table, ids, names, log_options, needs_grades, feature_columns)
    if log_options.impressions is not None or log_options.examination is not None:
        raise ValueError("impressions and examination describe a click log. Name its positions too, in position=.")
    examples = _labelled_by_column(table, ids, names, needs_grades)
    if log_options.weight is None:
        return Dataset(examples)
    weights = read_non_negative(table, log_options.weight, "weight=")
    if not weights.any():
        raise ColumnError(f"Column {log_options.weight!r} gives every row the weight 0. Give some more.")
    return Dataset(examples._replace(weights=weights))


def _dataset_from_click_log(
    log: pd.DataFrame, ids: Ids, names: ColumnNames, options: LogOptions, needs_grades: bool, feature_columns: list[Any]
) -> Dataset:
    """Rows that share their query's text, document and `feature_columns` are one example, labelled by its relevance."""
    if options.position in feature_columns:
        raise ValueError(
            f"{options.position!r} is corrected for, and cannot be learned from too. Take it out of columns=."
        )
    rows = _labelled_by_column(log, ids, names, needs_grades=False)
    text_codes, _ = logged_queries(rows.pairs.texts, None)
    pair_codes = joint_codes(text_codes, rows.pairs.docs)
    try:
        clicks = read_clicks(log, pair_codes, names.label, options)
    except ValueError as error:  # The user may not have named the position, so the error says how to pass over it.
        remedy = f"If {names.label!r} holds judgments and not clicks, pass position=None (--no-position)."
        error.args = (f"{error} {remedy}",)
        raise

    value_codes = [pd.factorize(log[name], use_na_sentinel=False)[0] for name in feature_columns if name in log.columns]
    example_of_row = joint_codes(pair_codes, *value_codes)
    totals = clicks.by_group(example_of_row)
    firsts = first_occurrences(example_of_row)
    examples = rows.take(firsts)

    # A log's qid may name a single impression of a query. All the impressions of a query belong in one ranked list and
    # one fold, so the examples are grouped by their text.
    texts = examples.pairs.texts
    keys = text_codes[firsts].astype(str) if is_weighted(texts) else texts.array
    qids, queries = query_groups(pd.DataFrame({"query": keys}), "query", "qid")
    was_shown = totals["impressions"] > 0
    examples = examples._replace(
        pairs=examples.pairs._replace(qids=qids, queries=queries),
        labels=as_grades(totals["relevance"]) if needs_grades else totals["relevance"],
        weights=None if was_shown.all() else was_shown.astype(float),
    )
    return Dataset(examples, rows=rows, example_of_row=example_of_row)


def labelled_table(queries: Any, candidates: pd.DataFrame | None) -> pd.DataFrame:
    """Without qrels, the one table that holds the queries and labels. It may be passed as either argument."""
    table = candidates if queries is None else queries
    if not isinstance(table, pd.DataFrame) or (candidates is not None and candidates is not table):
        raise TypeError("Pass queries and qrels, or one table alone with queries, document ids and labels.")
    return table


def require_no_log_options(log_options: LogOptions) -> None:
    """Beside qrels, these options would have no effect."""
    for name, value in log_options._asdict().items():
        if value is not None and not (name == "position" and value == AUTO):
            raise ValueError(
                f"{name}= describes one table that holds the labels. Drop it, or pass that table and no qrels."
            )


# Folds.


def fold_groups(qids: Ids, batch: QueryBatch, queries: Array, reader: IndexReader) -> Array:
    """A group for each of `qids`, which no fold may split. `queries` has the query of each row of `batch`.

    A model that has seen a query knows it under any other id, such as that of a later visit, and in any spelling that
    gives the same terms. So queries with the same set of terms are joined. Groups go in the order of their lowest ids.
    """
    counts = batch.terms(reader).counts
    term_sets = factorize_rows(counts._replace(data=np.ones(len(counts.indices), np.int32)))[batch.codes]
    n_nodes = len(qids) + int(term_sets.max(initial=0)) + 1
    links = sparse.coo_array((np.ones(len(queries), bool), (queries, len(qids) + term_sets)), (n_nodes, n_nodes))
    _, components = connected_components(links, directed=False)
    places = query_numbers(qids.labels.to_series())
    return pd.factorize(components[np.argsort(places)])[0][places]


def assign_folds(groups: Array, judged: Array, folds: int, random_state: Any) -> Array:
    """A fold for each query, given its group. The groups of the `judged` queries are spread evenly, by a draw."""
    judged_groups = sorted_unique(groups[judged])
    if check_integer("folds", folds, 2) > len(judged_groups):
        raise ValueError(
            f"folds={folds} needs that many judged queries with different words, but there are {len(judged_groups)}. "
            "Lower it, or judge more queries."
        )
    fold_of_group = np.zeros(len(groups), np.int64)
    fold_of_group[judged_groups] = np.random.default_rng(random_state).permutation(len(judged_groups)) % folds
    return fold_of_group[groups]
