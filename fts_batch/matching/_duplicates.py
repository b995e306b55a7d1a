"""`duplicates` groups the rows of one table, by leader clustering of the records of a `Join` with itself.

Its result is used to delete rows, so a high cosine is not enough to link two records. Their columns must also agree
one by one, and their numbers and codes must not conflict.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import row_numbers
from fts_batch._runtime import Array, kernel
from fts_batch._tables import ColumnSelection, accepts_tables, attach_to_rows, column
from fts_batch.matching._join import Join, On
from fts_batch.matching._names import TRIGRAMS, Codes, flat_texts
from fts_batch.text import Analyzer

# Two cells agree if their cosine is this share of `min_score`. One slip costs a short cell more than it costs the row.
_COLUMN_LENIENCY = 0.75
# A record is first searched for this many hits, and then for this many times more in each round.
_DEPTH = 8
_PAIRS_AT_ONCE = 1 << 20
# A record's search goes no deeper once it has this many hits that are near it but not linked. Otherwise, rows that
# fill in one template with different numbers would list all their pairs.
_MAX_REFUSED_HITS = 256


@accepts_tables
def duplicates(
    frame: pd.DataFrame,
    on: On,
    *,
    min_score: float = 0.8,
    within: ColumnSelection = None,
    pooled: bool = True,
    analyzer: Analyzer | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.Series:
    """A group number for each row. Every row of a group has a cosine of `min_score` or more with the group's first.

    Their columns must also agree one by one, apart from empty cells, and neither may have a number or a code where
    the other has a different one. Groups count from 0, in order of their first rows. A row with no text is alone. The
    arguments are as for `match`.

    Examples
    --------
    >>> duplicates(pd.DataFrame({"name": ["Acme Ltd.", "Zenith", "ACME Ltd", None]}), "name").tolist()
    [0, 1, 0, 2]
    """
    analyzer = Analyzer(**TRIGRAMS) if analyzer is None else analyzer
    join = Join(
        {"frame": frame},
        on,
        min_score=min_score,
        within=within,
        pooled=pooled,
        analyzer=analyzer,
        refines_score=False,
        tell_apart=lambda rows, fields: [_codes(frame, field, rows, analyzer).sequences for field in fields],
        n_jobs=n_jobs,
        progress=progress,
    )
    checks = _Checks(frame, join, analyzer, _COLUMN_LENIENCY * min_score)
    leaders = np.arange(join.n_left)
    ungrouped = np.flatnonzero(join.can_match)
    while len(ungrouped):
        leaders[ungrouped] = _choose_leaders(join, checks, ungrouped)[ungrouped]
        ungrouped = checks.misfits(ungrouped, leaders)

    record_of_row = join.left.codes
    # Rows that can match nothing may share a record, so each gets a negative number of its own.
    groups = np.where(join.can_match[record_of_row], leaders[record_of_row], -1 - np.arange(len(frame)))
    group_numbers, _ = pd.factorize(groups)
    return attach_to_rows(frame, pd.Series(group_numbers, frame.index, name="group"))


def _codes(frame: pd.DataFrame, field: str, rows: Array, analyzer: Analyzer) -> Codes:
    if analyzer.pretokenized:  # The user's own tokens may all be numbers, and no rule applies to them.
        return Codes(pa.repeat(pa.scalar("", pa.large_string()), len(rows)), analyzer)
    return Codes(flat_texts(column(frame, field, "frame", "on").iloc[rows]), analyzer)


class _Checks:
    """What records must meet besides their cosine. Codes are read only for the few records that are near another."""

    def __init__(self, frame: pd.DataFrame, join: Join, analyzer: Analyzer, min_column_cosine: float) -> None:
        self._frame = frame
        self._join = join
        self._analyzer = analyzer
        self._min_column_cosine = min_column_cosine

    def are_linked(self, lefts: Array, rights: Array) -> Array:
        """Whether each pair of near records passes."""
        is_linked = np.ones(len(lefts), bool)
        places, records = pd.factorize(np.append(lefts, rights))
        for field in self._join.fields:
            is_linked &= self._cells_agree(field, lefts, rights)
            is_linked &= ~self._codes(field, records).conflict(*np.split(places, 2))
        return is_linked

    def misfits(self, records: Array, leaders: Array) -> Array:
        """Those of the sorted `records` that disagree with another member of their group, and so must leave it.

        A leader with an empty cell, or with no number, is linked to rows that differ there. So each member is also
        checked against its group's first filled cell, and against the cell that has the most codes.
        """
        members = records[np.bincount(leaders[records])[leaders[records]] > 2]
        if not len(members):
            return members
        fits = np.ones(len(members), bool)
        for field in self._join.fields:
            first_filled = _best_in_group(leaders[members], self._join.is_filled(field)[members])
            fits &= self._cells_agree(field, members, members[first_filled])
            codes = self._codes(field, members)
            fits &= ~codes.conflict(np.arange(len(members)), _best_in_group(leaders[members], codes.sizes))
        return members[~fits & (leaders[members] != members)]

    def _cells_agree(self, field: str, lefts: Array, rights: Array) -> Array:
        if len(self._join.fields) == 1:
            return np.ones(len(lefts), bool)
        is_filled = self._join.is_filled(field)
        is_near = self._join.column_cosines(field, lefts, rights) >= self._min_column_cosine
        return is_near | ~is_filled[lefts] | ~is_filled[rights]

    def _codes(self, field: str, records: Array) -> Codes:
        return _codes(self._frame, field, self._join.left.firsts[records], self._analyzer)


def _best_in_group(groups: Array, values: Array) -> Array:
    """For each item, the position of the first item that has its group's highest value."""
    return pd.Series(values.astype(np.int64)).groupby(groups).transform("idxmax").to_numpy()


class _Links(NamedTuple):
    """Pairs of records, with their cosines."""

    lefts: Array
    rights: Array
    scores: Array

    def take(self, selection: Array | slice) -> "_Links":
        return _Links(*(values[selection] for values in self))


def _choose_leaders(join: Join, checks: _Checks, records: Array) -> Array:
    """In order, each of `records` follows the nearest earlier leader that it is linked to, or else is a leader.

    Only leaders need all their links. So the earliest record that is still in doubt decides how deep the next search
    goes, and once a large group's leader has its links, no other member is searched again.
    """
    leaders = np.arange(join.n_left)
    best_scores = np.zeros(join.n_left, np.float32)
    thresholds = None
    if len(records) < join.can_match.sum():
        thresholds = np.full(join.n_right, np.inf, np.float32)
        thresholds[records] = 0
    depths = np.full(join.n_left, _DEPTH)
    waiting = _Links(lefts=np.empty(0, np.int64), rights=np.empty(0, np.int64), scores=np.empty(0, np.float32))
    pending = records
    while len(pending):
        depth = int(depths[pending[0]])
        batch = pending[depths[pending] == depth][: max(_PAIRS_AT_ONCE // depth, 1)]
        found, is_finished = _search(join, checks, batch, depth, thresholds)
        depths[batch] = np.where(is_finished, 0, depth * _DEPTH)
        pending = pending[depths[pending] > 0]

        # A record's links can be followed once all the records before it have theirs.
        waiting = _Links(*map(np.append, waiting, found))
        waiting = waiting.take(np.argsort(waiting.lefts, kind="stable"))
        n_ready = np.searchsorted(waiting.lefts, pending[0] if len(pending) else join.n_left)
        _follow(waiting.take(slice(n_ready)), leaders, best_scores)
        waiting = waiting.take(slice(n_ready, None))
        pending = pending[leaders[pending] == pending]
    _follow(waiting, leaders, best_scores)
    return leaders


def _search(join: Join, checks: _Checks, records: Array, depth: int, thresholds: Array | None) -> tuple[_Links, Array]:
    """The links to later records from those of `records` that need no deeper search, and a mask of those."""
    hits = join.top(records, depth, thresholds)
    owners = row_numbers(hits.indptr)
    lefts = records[owners]
    is_finished = np.diff(hits.indptr) < depth
    is_checked = hits.docs != lefts if depth > _MAX_REFUSED_HITS else is_finished[owners] & (hits.docs > lefts)
    owners = owners[is_checked]
    pairs = _Links(
        lefts=lefts[is_checked], rights=hits.docs[is_checked].astype(np.int64), scores=hits.scores[is_checked]
    )
    is_linked = checks.are_linked(pairs.lefts, pairs.rights)
    is_finished |= np.bincount(owners[~is_linked], minlength=len(records)) >= _MAX_REFUSED_HITS
    return pairs.take(is_linked & is_finished[owners] & (pairs.rights > pairs.lefts)), is_finished


@kernel
def _follow(links: _Links, out_leaders: Array, out_scores: Array) -> None:
    """Let each right record follow its best left record, among those that follow no other.

    The links are sorted by their left record, which is the earlier one. `out_leaders` and `out_scores` have shape
    (n_records,). Whether a record leads depends on the links before it, so this one pass cannot be written with NumPy.
    """
    for link in range(len(links.lefts)):
        left = links.lefts[link]
        right = links.rights[link]
        if out_leaders[left] == left and links.scores[link] > out_scores[right]:
            out_leaders[right] = left
            out_scores[right] = links.scores[link]
