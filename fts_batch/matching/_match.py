"""Joining two tables on text that nearly matches."""

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, best_of, join_hits, ranks, row_numbers
from fts_batch._runtime import Array, even_chunks, flag, kernel, require_memory, whole_number
from fts_batch._tables import Columns, takes_tables
from fts_batch.matching._join import PAIRS_AT_ONCE, Join, On, as_cosines
from fts_batch.text import Analyzer

_FIRST_DEPTH = 4


@takes_tables
def match(
    left: pd.DataFrame,
    right: pd.DataFrame,
    on: On,
    *,
    k: int = 1,
    min_score: float = 0,
    one_to_one: bool = False,
    within: Columns = None,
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
    join = Join({"left": left, "right": right}, on, min_score, within, analyzer, n_jobs, progress)
    if one_to_one:
        hits = _one_to_one(join)
    else:
        chunks = even_chunks(len(left), max(16 * PAIRS_AT_ONCE // max(min(k, len(right)), 1), 1))
        hits = join_hits([_held(join.best(np.arange(rows.start, rows.stop), k)) for rows in chunks])
    labels = {"left": left.index.take(row_numbers(hits.indptr)), "right": right.index.take(hits.docs)}
    columns = {name: label.to_flat_index() for name, label in labels.items()}
    return pd.DataFrame(columns | {"score": as_cosines(hits.scores), "rank": ranks(hits.indptr)})


def _held(hits: Hits) -> Hits:
    require_memory(64 * len(hits.docs), "The matches", "Lower k, or raise min_score.")
    return hits


def _one_to_one(join: Join) -> Hits:
    """Deferred acceptance (Gale and Shapley, 1962), which ends where taking all pairs best first would.

    Each free left row asks for its best few among the right rows that would leave their partners for it. A right
    row's score only rises, so a left row that finds none is done.
    """
    partners, scores = np.full(join.shape[1], -1), np.zeros(join.shape[1], np.float32)
    free, depth = np.arange(join.shape[0]), _FIRST_DEPTH
    while len(free):
        hits = join.best(free, depth, scores)
        lefts, before = free[row_numbers(hits.indptr)], partners.copy()
        order, is_placed = np.argsort(-hits.scores, kind="stable"), np.zeros(join.shape[0], bool)
        _accept(lefts[order], hits.docs[order], hits.scores[order], is_placed, partners, scores)
        refused = free[~is_placed[free] & (np.diff(hits.indptr) == depth)]
        free = np.sort(np.append(refused, before[(before != partners) & (before >= 0)]))
        depth = max(min(4 * depth, PAIRS_AT_ONCE // max(len(free), 1)), _FIRST_DEPTH)
    taken = np.flatnonzero(partners >= 0)
    return best_of(partners[taken], taken, scores[taken], join.shape[0], 1)


@kernel
def _accept(
    lefts: Array, rights: Array, scores: Array, out_placed: Array, out_partners: Array, out_scores: Array
) -> None:
    """Go through pairs that come best first."""
    for pair in range(len(lefts)):
        left, right = lefts[pair], rights[pair]
        if not out_placed[left] and scores[pair] > out_scores[right]:
            out_placed[left], out_partners[right], out_scores[right] = True, left, scores[pair]
