"""Matching without labels: `match` links the rows of two tables.

It searches a `Join`, and so works on its records, which are sets of equal rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import DuplicateRows, Hits, best_of, join_hits, offsets_of, ranks, row_numbers, sorted_unique
from fts_batch._runtime import Array, check_flag, check_integer, even_chunks, kernel, require_memory
from fts_batch._tables import ColumnSelection, accepts_tables
from fts_batch.matching._join import Join, On, as_cosines
from fts_batch.text import Analyzer

# The most pairs that a deepening search holds at one time, beyond a few for each row.
_PAIRS_AT_ONCE = 1 << 20
# The most pairs that a plain top-k search asks for in one call.
_MATCHES_AT_ONCE = 16 * _PAIRS_AT_ONCE
_BYTES_PER_MATCH = 64
# The deepening search first asks for this many hits, and then for this many times more in each round.
_ONE_TO_ONE_DEPTH = 4


@accepts_tables
def match(
    left: pd.DataFrame,
    right: pd.DataFrame,
    on: On,
    *,
    k: int = 1,
    min_score: float = 0,
    one_to_one: bool = False,
    within: ColumnSelection = None,
    pooled: bool = True,
    analyzer: Analyzer | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Find each left row's most similar right rows, exactly, by tf-idf cosine on character trigrams.

    Parameters
    ----------
    left, right : DataFrame
        The idf is that of `right`. A row with no text matches nothing.
    on : str, list or dict
        The text columns, which both tables have, or a map from them to weights.
    k : int
        The most matches for a left row.
    min_score : float
        The lowest cosine to return, from 0 to 1.
    one_to_one : bool
        Use each row at most once: pairs are taken best first, passing over those that have a taken row.
    within : str or list of str, optional
        Columns whose values a pair must share. A missing value meets none.
    pooled : bool
        Whether the columns of `on` are read as one text, which gives nine tenths of the score. The rest, or else all
        of it, is the weighted mean of each column's cosine with its like. Unpooled, an empty cell has the cosine 0.
    analyzer : Analyzer, optional
        By default, the trigrams of words without the punctuation inside them. Accents only break ties.
    n_jobs, progress
        As for `BM25F`.

    Returns
    -------
    DataFrame
        The index labels ``left`` and ``right``, ``score`` and ``rank``, in the order of `left`.

    Examples
    --------
    >>> ours = pd.DataFrame({"name": ["Sony PS-LX350H turntable"]})
    >>> theirs = pd.DataFrame({"name": ["Sony PSLX250 Turntable", "Turntable PSLX350H, Sony"]})
    >>> match(ours, theirs, "name")
       left  right  score  rank
    0     0      1    1.0     1
    """
    k = check_integer("k", k)
    check_one_to_one(one_to_one, k)
    join = Join(
        {"left": left, "right": right},
        on,
        min_score=min_score,
        within=within,
        pooled=pooled,
        analyzer=analyzer,
        n_jobs=n_jobs,
        progress=progress,
    )
    hits = _one_to_one_matches(join) if one_to_one else top_matches(join, k)
    return match_table(left, right, hits._replace(scores=as_cosines(hits.scores)))


def check_one_to_one(one_to_one: bool, k: int) -> None:
    if check_flag("one_to_one", one_to_one) and k > 1:
        raise ValueError(f"one_to_one gives each row one match at most, so k cannot be {k}. Leave k out.")


def top_matches(join: Join, k: int) -> Hits:
    """The best `k` right rows for each left row."""
    most_per_record = max(min(k, len(join.right.codes)), 1)
    chunks = []
    for records in even_chunks(join.n_left, max(_MATCHES_AT_ONCE // most_per_record, 1)):
        record_hits = join.top(np.arange(records.start, records.stop), k)
        row_hits = join.right.expanded(record_hits, k)
        _require_room(len(row_hits.docs))
        chunks.append(row_hits)
    hits = join_hits(chunks)
    _require_room(int(np.diff(hits.indptr) @ join.left.sizes))
    return hits.part(join.left.codes)


def match_table(left: pd.DataFrame, right: pd.DataFrame, hits: Hits) -> pd.DataFrame:
    """The result of `match`, from the hits of each left row."""
    return pd.DataFrame(
        {
            "left": left.index.take(row_numbers(hits.indptr)).to_flat_index(),
            "right": right.index.take(hits.docs).to_flat_index(),
            "score": hits.scores,
            "rank": ranks(hits.indptr),
        }
    )


def _require_room(n_matches: int) -> None:
    require_memory(_BYTES_PER_MATCH * n_matches, "The matches", "Lower k, or raise min_score.")


# One-to-one matching.


def greedy_assignment(lefts: Array, rights: Array, scores: Array) -> Array:
    """The positions of the pairs of rows that are taken when they go best first, and no row is used twice."""
    order = np.argsort(-scores, kind="stable")
    left_capacity = np.ones(lefts.max(initial=0) + 1, np.int64)
    right_capacity = np.ones(rights.max(initial=0) + 1, np.int64)
    taken = np.empty(len(scores), np.int64)
    _assign(lefts[order], rights[order], np.zeros_like(taken), left_capacity, right_capacity, taken)
    return order[taken > 0]


class _Links(NamedTuple):
    """Pairs of a left and a right record."""

    lefts: Array
    rights: Array
    scores: Array
    n_rows: Array  # How many rows of each of the two records are matched by this link. A new proposal has 0.

    def take(self, selection: Array) -> "_Links":
        return _Links(*(values[selection] for values in self))

    def append(self, other: "_Links") -> "_Links":
        return _Links(*(np.append(ours, theirs) for ours, theirs in zip(self, other, strict=True)))


def _one_to_one_matches(join: Join) -> Hits:
    """Deferred acceptance (Gale and Shapley, 1962). It gives the greedy assignment without scoring all the pairs.

    In each round, each left record that has unmatched rows proposes to its best few among the right records that would
    accept it. A right record accepts if it has an unmatched row, or if the score beats that of its worst link. That
    threshold only rises, so a left record that finds nothing to propose to is finished.
    """
    no_numbers = np.empty(0, np.int64)
    links = _Links(lefts=no_numbers, rights=no_numbers, scores=np.empty(0, np.float32), n_rows=no_numbers)
    proposers = np.arange(join.n_left)
    thresholds = np.zeros(join.n_right, np.float32)
    depth = _ONE_TO_ONE_DEPTH
    while len(proposers):
        # Propose. A record may find the right records that it is already linked to, so it looks that much deeper.
        k = depth + int(np.bincount(links.lefts, minlength=join.n_left)[proposers].max())
        hits = join.top(proposers, k, thresholds)
        proposals = _Links(
            lefts=proposers[row_numbers(hits.indptr)],
            rights=hits.docs,
            scores=hits.scores,
            n_rows=np.zeros(len(hits.docs), np.int64),
        )

        # Accept, best first. The sort is stable, so on equal scores an existing link comes first and keeps its rows.
        offers = links.append(proposals)
        offers = offers.take(np.argsort(-offers.scores, kind="stable"))
        left_capacity = join.left.sizes.copy()
        right_capacity = join.right.sizes.copy()
        n_rows = np.empty(len(offers.scores), np.int64)
        _assign(offers.lefts, offers.rights, offers.n_rows, left_capacity, right_capacity, n_rows)
        links = offers._replace(n_rows=n_rows).take(n_rows > 0)

        # A record with unmatched rows proposes again if its list was cut off at k, or if it has just lost rows.
        cut_off = proposers[np.diff(hits.indptr) == k]
        displaced = offers.lefts[n_rows < offers.n_rows]
        unfinished = np.append(cut_off, displaced)
        proposers = sorted_unique(unfinished[left_capacity[unfinished] > 0])
        thresholds = np.where(right_capacity > 0, 0, np.inf).astype(np.float32)
        np.minimum.at(thresholds, links.rights, links.scores)
        affordable_depth = _PAIRS_AT_ONCE // max(len(proposers), 1)
        depth = max(min(_ONE_TO_ONE_DEPTH * depth, affordable_depth), _ONE_TO_ONE_DEPTH)

    left_rows = _distinct_rows(join.left, np.repeat(links.lefts, links.n_rows))
    right_rows = _distinct_rows(join.right, np.repeat(links.rights, links.n_rows))
    return best_of(left_rows, right_rows, np.repeat(links.scores, links.n_rows), len(join.left.codes), 1)


def _distinct_rows(repeats: DuplicateRows, records: Array) -> Array:
    """A row for each item of `records`. The n-th occurrence of a record gets that record's n-th row."""
    occurrences = np.empty(len(records), np.int64)
    occurrences[np.argsort(records, kind="stable")] = ranks(offsets_of(np.bincount(records))) - 1
    return repeats.groups.order[repeats.groups.bounds[records] + occurrences]


@kernel
def _assign(
    lefts: Array, rights: Array, limits: Array, out_left_capacity: Array, out_right_capacity: Array, out_n_rows: Array
) -> None:
    """Go through pairs of records in order, and give each pair as many rows as both of its records still have free.

    `lefts`, `rights`, `limits` and `out_n_rows` have shape (n_pairs,). A pair gets no more than its limit, where 0
    means no limit. The capacities have an entry for each record, and are counted down. Each pair depends on those
    before it, so this one pass cannot be written with NumPy.
    """
    for pair in range(len(lefts)):
        left = lefts[pair]
        right = rights[pair]
        n_rows = min(out_left_capacity[left], out_right_capacity[right])
        if limits[pair]:
            n_rows = min(n_rows, limits[pair])
        out_n_rows[pair] = n_rows
        out_left_capacity[left] -= n_rows
        out_right_capacity[right] -= n_rows
