"""The contract of every scorer, in two layers.

`Scorer` takes and gives tables. Each call makes a `QueryBatch`, and asks the scorer to `prepare` it. The result, a
`Prepared`, does the scoring and searching by row number. A model implements only that second layer.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from fts_batch._arrays import (
    Hits,
    at_least_score,
    collapsed,
    counts_by_group,
    deepened,
    join_hits,
    kth_scores,
    offsets_of,
    row_numbers,
    sum_matrices,
    upcast_counts,
)
from fts_batch._engine import PASSES, Clauses, PairTest, Search, match_pairs
from fts_batch._queries import EVERY_ROW, BatchRows, QueryBatch, Request, Searcher, WordConditions
from fts_batch._runtime import (
    Array,
    cached_property,
    check_flag,
    fits_in_memory,
    require_memory,
    type_name,
    weighted_chunks,
)
from fts_batch._storage import PathLike, StorageOptions, path_of
from fts_batch._tables import (
    Ids,
    Queries,
    accepts_tables,
    attach_to_rows,
    column,
    doc_ids,
    pair_docs,
    require_no_clash,
    run_frame,
    with_pair_columns,
)
from fts_batch.index import Index
from fts_batch.scoring._explain import absent_terms
from fts_batch.scoring._saving import save_scorer
from fts_batch.scoring._spec import SpecWriter, arguments_of, known_arguments, parameters_of

HITS_AT_ONCE = 1 << 22
_SAMPLED_QUERIES = 64
_BYTES_PER_FACET = 100


class Scorer(Searcher):
    """A subclass checks its arguments, gives them back in `params`, and implements `prepare`."""

    index: Index
    dtype: np.dtype[Any]
    n_jobs: int | None
    nesting = 1  # How many levels of scorers this one is made of.

    @accepts_tables(copy=False)
    def score(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        missing: Literal["raise", "nan"] = "raise",
        keep: bool = False,
        syntax: bool = False,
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
        syntax : bool
            Read operators, as `search` does. A pair that its query rules out gets NaN.

        Returns
        -------
        Series
            With the index and order of `pairs`. A DuckDB relation has no fixed order, so it gives its rows too.
        """
        queries = column(pairs, query, "pairs", "query=", copy=False)
        if check_flag("keep", keep):
            require_no_clash(["score"], pairs.columns, "pairs")
        docs = pair_docs(pairs, self.ids, doc, missing, self.n_jobs)
        scores = self.prepare_pairs(queries, pairs, syntax).score_matches(docs)
        if keep:
            return pairs.assign(score=scores)
        return attach_to_rows(pairs, pd.Series(scores, pairs.index, name="score", copy=False))

    @accepts_tables(copy=False)
    def score_texts(self, frame: pd.DataFrame, *, query: str = "query") -> pd.Series:
        """Score each row's query against the text in that row's field columns, by the index's statistics.

        Such text has no id, and so no boost.
        """
        batch = QueryBatch(column(frame, query, "frame", "query="), frame, self.n_jobs)
        return attach_to_rows(
            frame, pd.Series(self.prepare(batch).score_texts(), frame.index, name="score", copy=False)
        )

    @accepts_tables
    def explain(
        self,
        pairs: pd.DataFrame,
        *,
        query: str = "query",
        doc: str | None = None,
        syntax: bool = False,
        absent: bool = False,
    ) -> pd.DataFrame:
        """Show where each pair's score comes from.

        With `absent`, there is also a row for each ``term`` of the query that the document lacks, rarest first. Its
        ``tf`` and its contribution are 0.

        Returns
        -------
        DataFrame
            A row for each part of a score, labelled as its pair is. It has the query, the document id, columns that
            depend on the scorer, and ``contribution``. A pair's contributions sum to its score.
        """
        docs = pair_docs(pairs, self.ids, doc, "raise", self.n_jobs)
        queries = column(pairs, query, "pairs", "query=")
        prepared = self.prepare_pairs(queries, pairs, syntax)
        parts = prepared.explain(docs)
        if check_flag("absent", absent):
            parts = _with_rows(parts, prepared.absent_terms(docs))
        return with_pair_columns(queries, doc_ids(pairs, "pairs", self.ids, doc), parts)

    @property
    @abstractmethod
    def params(self) -> dict[str, Any]:
        """The arguments that the scores depend on, beside the index and ``dtype``."""

    @property
    def spec(self) -> dict[str, Any]:
        """The scorer as plain JSON, from which `load_scorer` makes it again on an index."""
        return SpecWriter(self).spec()

    def replace(self, **params: Any) -> Self:
        """A scorer of the same kind, with other values for some arguments. Another model loses the old `model_id`."""
        arguments = arguments_of(self)
        if "model_id" in arguments and params.get("model", arguments["model"]) is not arguments["model"]:
            del arguments["model_id"]
        return type(self)(**arguments | known_arguments(type(self), params))

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the spec to a folder, with all that was computed for it and any second index.

        The scorer's own index is not part of it. `load_scorer` opens the folder.
        """
        save_scorer(self, path_of(path, storage_options), overwrite)

    def __repr__(self) -> str:
        shown = [repr(self.index)] if "index" in parameters_of(type(self)) else []
        for name, value in self.params.items():
            is_long = hasattr(value, "shape") or (name in ("learned", "models") and value)
            shown.append(f"{name}={'...' if is_long else repr(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    # The rest is the seam for the package's other parts.

    @abstractmethod
    def prepare(self, batch: QueryBatch) -> "Prepared[Any]":
        """For the package's own parts: what scores and searches a batch of queries, by row number."""

    @property
    def ids(self) -> Ids:
        return self.index.reader.ids

    @property
    def worked_out(self) -> dict[str, Any] | None:
        """What took long to compute. `save` stores it, and the constructor gets it back as ``worked_out=``."""
        return None

    def answer(self, queries: Queries, request: Request) -> pd.DataFrame:
        reader = self.index.reader
        batch = request.batch(queries, reader, self.n_jobs)
        search = request.resolve(batch, reader)
        fetched, kept = request.extra_columns(batch.table, self.ids, reader.stored)
        prepared = self.prepare(batch)
        if request.by is not None:
            _require_room_for_facets(prepared, search, reader.stored.array(request.by))
        hits = prepared.results(search, request)

        assert batch.qids is not None
        if request.is_count:
            hits = count_rows(hits, batch.groups_of(hits.docs), request)
        values_of = reader.stored.facets if request.is_count else reader.stored.fetched
        stored_columns = [values_of(name, hits.docs) for name in fetched]
        if request.is_count:
            columns = [batch.qids.take(row_numbers(hits.indptr)), *stored_columns, pd.Series(hits.scores, name="hits")]
        else:
            columns = [run_frame(hits, batch.qids, self.ids, self.n_jobs), *stored_columns]
        columns += _repeated_for_hits(kept, hits)
        return pd.concat(columns, axis=1) if len(columns) > 1 else columns[0]

    def prepare_pairs(self, queries: pd.Series, pairs: pd.DataFrame, syntax: bool) -> "Prepared[Any]":
        conditions = WordConditions(syntax_of=self.index.reader if check_flag("syntax", syntax) else None)
        return QueryBatch(queries, pairs, self.n_jobs, conditions=conditions).prepared(self)


Kind = TypeVar("Kind", bound=Scorer)


class Prepared(ABC, Generic[Kind]):
    """One scorer's work on one batch of queries. A subclass gives `score`, `top` and `score_texts`."""

    # Whether `top` always finds the best documents of the whole index. A scorer that re-ranks candidates may miss some.
    finds_true_top = False

    def __init__(self, scorer: Kind, batch: QueryBatch) -> None:
        self.scorer = scorer
        self.batch = batch

    @abstractmethod
    def score(self, rows: BatchRows, docs: Array) -> Array:
        """The score of each of the batch's `rows` and its document, or NaN where that is -1."""

    @abstractmethod
    def top(self, search: Search) -> Hits:
        """The best documents for each of the search's rows."""

    @abstractmethod
    def score_texts(self) -> Array:
        """The score of each row of the batch's table, which holds a document's fields."""

    # These have a general form here, which a subclass may replace by a better one.

    def explain(self, docs: Array) -> pd.DataFrame:
        """The parts of the score of each row and its document, indexed by the row's position."""
        return pd.DataFrame({"scorer": type(self.scorer).__name__, "contribution": self.score(EVERY_ROW, docs)})

    def absent_terms(self, docs: Array) -> pd.DataFrame:
        """More rows for `explain`: the terms of each row's query that its document lacks."""
        reader = self.scorer.index.reader
        distinct, docs = np.unique(docs, return_inverse=True)
        counts = sum_matrices(upcast_counts(matrix[distinct]) for matrix in reader.counts.values())
        return absent_terms(self.batch.terms(reader), counts, self.batch.codes, docs).drop(columns="entry")

    @cached_property
    def clauses(self) -> Clauses | None:
        """What `min_match`, phrases and operators ask of a document."""
        return self.batch.clauses(self.scorer.index.reader, self.scorer.index.fields)

    def verdicts(self, rows: BatchRows, docs: Array) -> Array:
        """Each pair's verdict under its query's clauses: `LACKING`, `PASSES` or `FORBIDDEN`."""
        if self.clauses is None:
            return np.full(len(docs), PASSES)
        return match_pairs(self.clauses, self.batch.codes[rows], docs)

    def collapsed(self, search: Search, max_per_group: int) -> Hits:
        """`top` with at most `max_per_group` hits from each of the batch's groups, by ever deeper searches."""
        groups = self.batch.groups
        k = min(search.k, self.scorer.index.stats.n_docs if groups is None else groups.n_collapsed(max_per_group))

        def attempt(queries: Array, depth: int) -> tuple[Hits, Array]:
            hits = self.top(search.part(queries)._replace(k=depth))
            return collapsed(hits, self.batch.groups_of(hits.docs), max_per_group, k), kth_scores(hits, depth)

        return deepened(attempt, len(search.rows), k, 2 * k + 8, search.min_score, HITS_AT_ONCE)

    def count(self, search: Search) -> Hits:
        """The number of hits in each of the batch's groups, as the score of one of its documents."""
        search = search._replace(k=max(self.scorer.index.stats.n_docs, 1))

        def count_chunk(queries: slice) -> Hits:
            hits = at_least_score(self.top(search.part(queries)), search.min_score)
            groups = self.batch.groups_of(hits.docs)
            ones = np.ones(len(hits.docs), np.int64)
            return counts_by_group(row_numbers(hits.indptr), hits.docs, groups, ones, len(hits.indptr) - 1)

        # Only lists bound the work: under any other filter, a scorer may rank all the documents first.
        max_hits = Search(search.rows, search.k, included=search.included).max_hits(search.k)
        return join_hits([count_chunk(chunk) for chunk in weighted_chunks(offsets_of(max_hits), HITS_AT_ONCE)])

    # The rest is the same for every scorer.

    def results(self, search: Search, request: Request) -> Hits:
        """The hits or the counts that the request asks for."""
        if request.is_count:
            return self.count(search)
        hits = self.collapsed(search, request.collapse[1]) if request.collapse else self.top(search)
        return at_least_score(hits, search.min_score)

    def score_matches(self, docs: Array) -> Array:
        """The score of each row and its document, or NaN where the query's operators rule the document out."""
        return self.score(EVERY_ROW, self.matches(docs))

    def matches(self, docs: Array) -> Array:
        """Each row's document, or -1 where the query's operators rule it out."""
        if self.batch.syntax is not None:
            known = np.flatnonzero(docs >= 0)
            ruled_out = known[self.verdicts(known, docs[known]) != PASSES]
            docs = docs.copy()
            docs[ruled_out] = -1
        return docs

    def word_test(self, search: Search) -> PairTest | None:
        """For scorers without postings: a function that masks the pairs which meet their query's clauses."""
        if not search.checks_words:
            return None
        return lambda queries, docs: self.verdicts(search.rows[queries], docs) == PASSES


def count_rows(counts: Hits, groups: Array, request: Request) -> Hits:
    """The rows of `count`'s result, from numbers of hits in `groups`, in any order and with any repeats."""
    n_queries = len(counts.indptr) - 1
    positions = np.arange(len(groups))
    sums = counts_by_group(row_numbers(counts.indptr), positions, groups, counts.scores, n_queries)
    if request.by is not None:
        return sums._replace(docs=counts.docs[sums.docs])
    n_hits = sums.scores
    if request.collapse:
        n_hits = np.where(groups[sums.docs] < 0, n_hits, np.minimum(n_hits, request.collapse[1]))
    return Hits(np.arange(n_queries + 1), positions[:0], np.diff(offsets_of(n_hits)[sums.indptr]))


def _repeated_for_hits(kept: pd.DataFrame, hits: Hits) -> list[pd.Series]:
    """Columns with a row for each query, as columns with a row for each hit."""
    if kept.columns.empty:
        return []
    bytes_per_row = kept.memory_usage(index=False).sum() / max(len(kept), 1)
    remedy = "Keep fewer, and merge the others in for the rows that need them."
    require_memory(bytes_per_row * hits.indptr[-1], "The kept columns", remedy)
    return [kept[name].iloc[row_numbers(hits.indptr)].reset_index(drop=True) for name in kept]


def _require_room_for_facets(prepared: Prepared[Any], search: Search, values: Any) -> None:
    """If a row for every query and every one of `values` would not fit, count a sample to see how many there are."""
    batch = prepared.batch
    assert batch.groups is not None
    bytes_per_row = _BYTES_PER_FACET + values.nbytes / max(len(values), 1)
    if len(batch) <= _SAMPLED_QUERIES or fits_in_memory(len(batch) * len(batch.groups.bounds) * bytes_per_row):
        return
    sample = np.arange(_SAMPLED_QUERIES) * len(batch) // _SAMPLED_QUERIES
    n_rows = len(prepared.count(search.part(sample)).docs) * len(batch) // _SAMPLED_QUERIES
    remedy = "Count by a column with fewer values, or count the queries in chunks."
    require_memory(n_rows * bytes_per_row, f"A count of about {n_rows:,} rows", remedy)


def checked_scorer(name: str, scorer: Any, like: Scorer | None = None) -> Scorer:
    """One of this package's scorers, on the same documents as `like`."""
    if not isinstance(scorer, Scorer):
        raise TypeError(
            f"{name} must be one of this package's scorers; got {type_name(scorer)}. A run from elsewhere can go to "
            "Reranker.rerank or fuse."
        )
    if like is not None and not scorer.ids.equals(like.ids):
        raise ValueError(f"{name} and the other scorers have different documents, or another order. Use one index.")
    return scorer


def _with_rows(parts: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """An explanation with more rows, each after its pair's own."""
    names = [*parts.columns.union(added.columns, sort=False).drop("contribution"), "contribution"]
    filled = [table for table in (parts, added) if len(table)] or [added]
    return pd.concat(filled).reindex(columns=names).sort_index(kind="stable")


def explanation_of(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """An explanation with a row for each pair and part. Each of `parts` has that part's columns for all the pairs."""
    return pd.concat(map(pd.DataFrame, parts)).sort_index(kind="stable")
