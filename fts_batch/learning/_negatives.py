"""Mining hard negatives: documents that score well for a query, and are not among its positives."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import (
    DuplicateRows,
    Hits,
    factorize_rows,
    find_indices,
    offsets_of,
    pair_keys,
    ranks,
    row_numbers,
    rows_of,
    sorted_unique,
    split_keys,
    take_rows,
)
from fts_batch._queries import Request
from fts_batch._runtime import Array, check_integer, check_number, even_chunks, type_name, warn
from fts_batch._tables import ColumnSelection, Queries, accepts_tables, first_occurrences
from fts_batch.evaluation import ColumnNames, judgments_for
from fts_batch.index import IndexReader
from fts_batch.learning._pairs import Pairs, pairs_from_hits
from fts_batch.scoring import LexicalScorer

_HITS_PER_CHUNK = 1 << 20
_DEPTH_GROWTH = 4


@accepts_tables
def negatives(
    scorer: Any,
    queries: Queries,
    qrels: pd.DataFrame,
    n: int = 5,
    *,
    skip: int = 0,
    margin: float | None = None,
    fetch: ColumnSelection = None,
    within: ColumnSelection = None,
    label: str = "label",
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
) -> pd.DataFrame:
    """For each query and each of its positives, the `n` best documents that are not positives of that query.

    Nor is a negative ever a positive of another query with the same terms, or a copy of a positive.

    Parameters
    ----------
    scorer
        Anything with ``index``, ``score`` and ``search``. Only what its search returns can be a negative.
    queries, qrels
        A positive has a `label` above 0.
    skip : int
        Leave out this many of the best other documents, which are often relevant but not judged.
    margin : float, optional
        Leave out any that score above this share of the positive's score. At 0.9, a negative is at least a tenth of
        the positive's size below it, also where scores are negative.
    fetch : str or list of str, optional
        Stored columns to add, as ``positive_<name>`` and ``negative_<name>``.
    within : str or list of str, optional
        Stored columns in which a negative equals the query or, if the queries lack the column, the positive.

    Returns
    -------
    DataFrame
        Query id, query, ``positive``, ``negative``, ``positive_score`` and ``negative_score``, best negative first.
    """
    if not all(hasattr(scorer, name) for name in ("index", "score", "search")):
        raise TypeError(f"scorer must be a scorer that can search, such as BM25F(index); got {type_name(scorer)}.")
    n = check_integer("n", n)
    skip = check_integer("skip", skip, 0)
    margin = None if margin is None else check_number("margin", margin)
    reader = scorer.index.reader
    fetch = reader.stored.resolve_names(fetch, "fetch")
    within = reader.stored.resolve_names(within, "within")
    fetched_columns = [f"{side}_{name}" for name in fetch for side in ("positive", "negative")]
    columns = [qid, query, "positive", "negative", "positive_score", "negative_score", *fetched_columns]
    if len(set(columns)) < len(columns):
        raise ValueError(f"The result would have the columns {columns}. Rename the one that stands twice.")

    positives = _positives(queries, qrels, reader, ColumnNames(query=query, qid=qid, doc=doc, label=label))
    fetched_positives = {name: reader.stored.fetched(name, positives.docs).array for name in fetch}
    positive_scores = np.asarray(scorer.score(_query_table(positives)))
    max_scores = _max_scores(positive_scores, margin)
    mined = _NegativeMiner(scorer, positives, max_scores=max_scores, within=within, skip=skip, n=n).mine()

    result = {
        qid: positives.qids.take(positives.queries[mined.positives]).array,
        query: positives.texts.array.take(mined.positives),
        "positive": reader.ids.take(positives.docs[mined.positives]).array,
        "negative": reader.ids.take(mined.docs).array,
        "positive_score": positive_scores[mined.positives],
        "negative_score": mined.scores,
    }
    for name in fetch:
        result[f"positive_{name}"] = fetched_positives[name].take(mined.positives)
        result[f"negative_{name}"] = reader.stored.fetched(name, mined.docs).array
    table = pd.DataFrame(result)
    n_gaps = int(table[fetched_columns].isna().any(axis=1).sum())
    if n_gaps:
        warn(f"{n_gaps:,} rows have a missing value in a fetched column. Drop or fill those before you train on them.")
    return table


def _positives(queries: Queries, qrels: pd.DataFrame, reader: IndexReader, names: ColumnNames) -> Pairs:
    """The relevant pairs whose documents are indexed, in the order of the queries and then of the index."""
    batch = Request(1, names.query, names.qid).batch(queries, reader, 1)
    qids = batch.qids
    assert qids is not None
    judged = judgments_for(qrels, qids, reader.ids, names.doc, names.label)
    kept = (judged.labels > 0) & (judged.docs < len(reader.ids))
    pair_queries, docs = split_keys(np.sort(pair_keys(judged.queries[kept], judged.docs[kept])))
    indptr = offsets_of(np.bincount(pair_queries, minlength=len(qids)))
    return pairs_from_hits(Hits(indptr, docs, np.zeros(len(docs))), batch, reader.ids)


def _query_table(positives: Pairs) -> pd.DataFrame:
    """A row for each positive, with the query under the name that a scorer expects."""
    return positives.rows.assign(query=positives.texts.array)


def _max_scores(positive_scores: Array, margin: float | None) -> Array:
    """For each positive, the highest score that its negatives may have."""
    if margin is None:
        return np.full(len(positive_scores), np.inf)
    n_zeros = int((positive_scores == 0).sum())
    if n_zeros:
        warn(f"{n_zeros:,} positives score 0, so margin may leave them no negative. Drop margin to keep them.")
    return positive_scores * np.where(positive_scores < 0, 2 - margin, margin)


class _Negatives(NamedTuple):
    """For each negative: the place of its positive among the positives, its document and its score."""

    positives: Array
    docs: Array
    scores: Array


class _NegativeMiner:
    """Searches ever deeper, until each positive has `n` negatives or its query has no more hits."""

    def __init__(
        self, scorer: Any, positives: Pairs, *, max_scores: Array, within: list[str], skip: int, n: int
    ) -> None:
        self._scorer = scorer
        self._reader: IndexReader = scorer.index.reader
        self._within = within
        self._skip = skip
        self._n = n

        # The rest has an entry for each positive.
        self._positive_docs = positives.docs
        self._max_scores = max_scores
        table = _query_table(positives)
        stored = self._reader.stored
        of_documents = {name: stored.column(name, positives.docs).array for name in within if name not in table.columns}
        self._query_table = table.assign(**of_documents)
        # The positives of one query share a search, if they agree in the `within` columns.
        keys = [positives.queries, *of_documents]
        groups = pd.DataFrame(of_documents, table.index).groupby(keys, dropna=False, observed=True)
        self._search_codes = groups.ngroup().to_numpy()
        # Queries with the same terms have the same code here.
        batch = positives.batch(1)
        self._query_codes = factorize_rows(batch.terms(self._reader).counts)[batch.codes]

    def mine(self) -> _Negatives:
        """The negatives of all the positives, in the order of the positives, and best first."""
        pending = np.arange(len(self._positive_docs))
        k = 2 * (self._skip + self._n)
        parts = []
        while len(pending):
            still_pending = []
            for chunk in even_chunks(len(pending), max(_HITS_PER_CHUNK // k, 1)):
                found, unfinished = self._mine_to_depth(pending[chunk], k)
                parts.append(found)
                still_pending.append(unfinished)
            pending = np.concatenate(still_pending)
            k *= _DEPTH_GROWTH
        positives, docs, scores = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(positives, kind="stable")
        return _Negatives(positives=positives[order], docs=docs[order], scores=scores[order])

    def _mine_to_depth(self, positives: Array, k: int) -> tuple[_Negatives, Array]:
        """The negatives of the `positives` for which the top `k` hits are enough, and the other positives."""
        n_docs = len(self._reader.ids)
        search_of_positive, _ = pd.factorize(self._search_codes[positives])
        hits, has_more = self._search(positives[first_occurrences(search_of_positive)], k)

        # A search's scores descend, so a positive's negatives are the next n from the first hit that scores low enough.
        first_allowed = _first_at_most(hits, search_of_positive, self._max_scores[positives])
        starts = np.maximum(first_allowed, hits.indptr[search_of_positive] + min(self._skip, n_docs))
        sizes = np.clip(hits.indptr[search_of_positive + 1] - starts, 0, min(self._n, n_docs))
        is_unfinished = (sizes < self._n) & has_more[search_of_positive]

        indptr = offsets_of(np.where(is_unfinished, 0, sizes))
        owners = row_numbers(indptr)
        chosen = starts[owners] + ranks(indptr) - 1
        found = _Negatives(positives=positives[owners], docs=hits.docs[chosen], scores=hits.scores[chosen])
        return found, positives[is_unfinished]

    def _search(self, positives: Array, k: int) -> tuple[Hits, Array]:
        """For each positive's query, the top `k` hits less the positives, and whether a deeper search may find more."""
        ids = self._reader.ids
        n_searches = len(positives)
        queries = self._query_table.iloc[positives].drop(columns=ids.name).assign(qid=np.arange(n_searches))
        options = {"within": self._within} if self._within else {}
        run = self._scorer.search(queries, k, **options)
        searches = run["qid"].to_numpy()
        docs = ids.find(run[ids.name])
        has_more = (np.bincount(searches, minlength=n_searches) >= k) & (k < len(ids))

        kept = ~self._is_copy_of_a_positive(self._query_codes[positives[searches]], docs)
        indptr = offsets_of(np.bincount(searches[kept], minlength=n_searches))
        return Hits(indptr, docs[kept], run["score"].to_numpy()[kept]), has_more

    def _is_copy_of_a_positive(self, hit_queries: Array, hit_docs: Array) -> Array:
        """Whether each hit has the same term counts as a positive of its query. `hit_queries` are query codes."""
        # The queries' positives and the hits form one list, with the positives first.
        is_searched = np.isin(self._query_codes, hit_queries)
        n_positives = int(is_searched.sum())
        queries = np.append(self._query_codes[is_searched], hit_queries)
        docs = np.append(self._positive_docs[is_searched], hit_docs)

        def equal_to_a_positive(entries: Array, codes: Array) -> Array:
            """The `entries` of the list that share query and code with a positive. They include all the positives."""
            keys = pair_keys(queries[entries], codes)
            return entries[find_indices(sorted_unique(keys[:n_positives]), keys) >= 0]

        # Comparing the numbers of distinct terms first spares reading most documents.
        fields = self._scored_fields()
        n_terms = sum(counts.indptr[docs + 1] - counts.indptr[docs] for counts in fields)
        candidates = equal_to_a_positive(np.arange(len(docs)), np.asarray(n_terms))
        copies = equal_to_a_positive(candidates, _content_codes(fields, docs[candidates]))
        is_copy = np.zeros(len(docs), bool)
        is_copy[copies] = True
        return is_copy[n_positives:]

    def _scored_fields(self) -> list[sparse.csr_array]:
        """The counts of each field, but for those that the scorer gives the weight 0."""
        weights = self._scorer.params["weights"] if isinstance(self._scorer, LexicalScorer) else {}
        return [self._reader.counts[name] for name in self._reader.counts if weights.get(name, 1)]


def _first_at_most(hits: Hits, searches: Array, max_scores: Array) -> Array:
    """For each of `searches`, the place in `hits` of its first hit that scores no more than its `max_scores`."""
    # With each score replaced by its rank among all the scores, (search, score) is one ascending integer key.
    n_hits = len(hits.scores)
    _, score_ranks = np.unique(-np.append(hits.scores, max_scores), return_inverse=True)
    hit_keys = pair_keys(row_numbers(hits.indptr), score_ranks[:n_hits])
    return np.searchsorted(hit_keys, pair_keys(searches, score_ranks[n_hits:]))


def _content_codes(fields: list[sparse.csr_array], docs: Array) -> Array:
    """A code for each of `docs`, which documents share if they have the same counts in all the `fields`."""
    places, distinct = pd.factorize(docs)
    contents = [take_rows(rows_of(counts), distinct) for counts in fields]
    # Nothing shows that a document without terms is a copy, so each such document gets a code of its own.
    is_empty = sum(np.diff(rows.indptr) for rows in contents) == 0
    empty_codes = np.where(is_empty, distinct + 1, 0)
    return DuplicateRows(empty_codes, *map(factorize_rows, contents)).codes[places]
