"""Joining two tables on text that nearly matches."""

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, Repeats, best_of, join_hits, offsets_of, ranks, row_numbers, sorted_distinct
from fts_batch._runtime import Array, even_chunks, flag, kernel, require_memory, whole_number
from fts_batch._tables import Columns, accepts_tables
from fts_batch.matching._join import PAIRS_AT_ONCE, Join, On, as_cosines
from fts_batch.text import Analyzer

_FIRST_DEPTH = 4


@accepts_tables
def match(
    left: pd.DataFrame,
    right: pd.DataFrame,
    on: On,
    *,
    k: int = 1,
    min_score: float = 0,
    one_to_one: bool = False,
    within: Columns = None,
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
        Whether the columns of `on` are read as one text. Otherwise each is compared with its like, and the score is
        the weighted mean of those cosines. An empty cell has the cosine 0.
    analyzer : Analyzer, optional
        By default, the trigrams of words without the punctuation inside them.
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
    k = whole_number("k", k)
    if flag("one_to_one", one_to_one) and k > 1:
        raise ValueError(f"one_to_one gives each row one match at most, so k cannot be {k}. Leave k out.")
    join = Join({"left": left, "right": right}, on, min_score, within, analyzer, n_jobs, progress, pooled)
    hits = _one_to_one(join) if one_to_one else best_matches(join, k)
    return as_table(left, right, hits._replace(scores=as_cosines(hits.scores)))


def best_matches(join: Join, k: int) -> Hits:
    """For each left row."""
    chunks = even_chunks(join.shape[0], max(16 * PAIRS_AT_ONCE // max(min(k, len(join.right.codes)), 1), 1))
    hits = join_hits([_held(join.right.expanded(join.best(np.arange(rows.start, rows.stop), k), k)) for rows in chunks])
    require_memory(64 * int(np.diff(hits.indptr) @ join.left.sizes), "The matches", "Lower k, or raise min_score.")
    return hits.part(join.left.codes)


def as_table(left: pd.DataFrame, right: pd.DataFrame, hits: Hits) -> pd.DataFrame:
    labels = {"left": left.index.take(row_numbers(hits.indptr)), "right": right.index.take(hits.docs)}
    columns = {name: label.to_flat_index() for name, label in labels.items()}
    return pd.DataFrame(columns | {"score": hits.scores, "rank": ranks(hits.indptr)})


def taken_once(lefts: Array, rights: Array, scores: Array) -> Array:
    """Those of some pairs that are taken when they go best first, and no row is used twice."""
    order, taken = np.argsort(-scores, kind="stable"), np.empty(len(scores), np.int64)
    left_room, right_room = (np.ones(rows.max(initial=0) + 1, np.int64) for rows in (lefts, rights))
    _accept(lefts[order], rights[order], np.zeros_like(taken), left_room, right_room, taken)
    return order[taken > 0]


def _held(hits: Hits) -> Hits:
    require_memory(64 * len(hits.docs), "The matches", "Lower k, or raise min_score.")
    return hits


def _one_to_one(join: Join) -> Hits:
    """Deferred acceptance (Gale and Shapley, 1962), which ends where taking all pairs best first would.

    Each left kind with free rows asks for its best few among the right kinds that have a free row, or would give up
    their worst partner for it. What a right kind asks only rises, so a left kind that finds none is done.
    """
    none: list[Array] = [np.empty(0, kind) for kind in (np.int64, np.int64, np.float32, np.int64)]
    lefts, rights, scores, counts = none
    free, depth, to_beat = np.arange(join.shape[0]), _FIRST_DEPTH, np.zeros(join.shape[1], np.float32)
    while len(free):
        n_asked = depth + int(
            np.bincount(lefts, minlength=join.shape[0])[free].max()
        )  # It may find its partners again.
        hits, n_held = join.best(free, n_asked, to_beat), len(counts)
        found = free[row_numbers(hits.indptr)], hits.docs, hits.scores, np.zeros(len(hits.docs), np.int64)
        pairs = [np.append(held, new) for held, new in zip((lefts, rights, scores, counts), found, strict=True)]
        # Among equals, the pairs that are held come first, and keep what they have.
        order = np.argsort(-pairs[2], kind="stable")
        lefts, rights, scores, before = (values[order] for values in pairs)
        left_room, right_room = join.left.sizes.copy(), join.right.sizes.copy()
        _accept(lefts, rights, before, left_room, right_room, counts := np.empty(len(order), np.int64))
        may_find_more = np.append(free[np.diff(hits.indptr) == n_asked], lefts[(order < n_held) & (counts < before)])
        free = sorted_distinct(may_find_more[left_room[may_find_more] > 0])
        lefts, rights, scores, counts = (values[counts > 0] for values in (lefts, rights, scores, counts))
        to_beat = np.where(right_room > 0, 0, np.inf).astype(np.float32)
        np.minimum.at(to_beat, rights, scores)
        depth = max(min(4 * depth, PAIRS_AT_ONCE // max(len(free), 1)), _FIRST_DEPTH)
    rows = [_dealt(repeats, np.repeat(kinds, counts)) for repeats, kinds in ((join.left, lefts), (join.right, rights))]
    return best_of(rows[0], rows[1], np.repeat(scores, counts), len(join.left.codes), 1)


def _dealt(repeats: Repeats, kinds: Array) -> Array:
    """Another row for each of `kinds`, the earliest first."""
    turns = np.empty(len(kinds), np.int64)
    turns[np.argsort(kinds, kind="stable")] = ranks(offsets_of(np.bincount(kinds))) - 1
    return repeats.groups.order[repeats.groups.bounds[kinds] + turns]


@kernel
def _accept(lefts: Array, rights: Array, held: Array, out_left_room: Array, out_right_room: Array, out: Array) -> None:
    """Go through pairs of kinds that come best first, and give each as many rows as both have left."""
    for pair in range(len(lefts)):
        room = min(out_left_room[lefts[pair]], out_right_room[rights[pair]])
        out[pair] = min(room, held[pair]) if held[pair] else room
        out_left_room[lefts[pair]] -= out[pair]
        out_right_room[rights[pair]] -= out[pair]
