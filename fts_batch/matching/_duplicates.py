"""Grouping the rows of one table that nearly match."""

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import row_numbers
from fts_batch._runtime import Array, even_chunks
from fts_batch._tables import Columns, accepts_tables, for_rows
from fts_batch.matching._join import PAIRS_AT_ONCE, Join, On
from fts_batch.text import Analyzer

_FIRST_DEPTH = 8


@accepts_tables
def duplicates(
    frame: pd.DataFrame,
    on: On,
    *,
    min_score: float = 0.8,
    within: Columns = None,
    pooled: bool = True,
    analyzer: Analyzer | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.Series:
    """A group number for each row. Rows share one if a chain of pairs at or above `min_score` links them.

    Groups count from 0, in order of their first rows. A row with no text is alone. The arguments are as for `match`.

    Examples
    --------
    >>> duplicates(pd.DataFrame({"name": ["Acme Ltd.", "Zenith", "ACME Ltd", None]}), "name").tolist()
    [0, 1, 0, 2]
    """
    join = Join({"frame": frame}, on, min_score, within, analyzer, n_jobs, progress, pooled)
    groups, depth = np.arange(join.shape[0]), _FIRST_DEPTH
    pending = groups.copy()  # The kinds of row that may have links not yet seen.
    while len(np.unique(groups[pending])) > 1:
        # A link that leaves a group is also found from its other end, so the largest group's rows can wait.
        waits = groups[pending] == np.bincount(groups[pending]).argmax()
        asked, unfinished = pending[~waits], [pending[waits]]
        for chunk in even_chunks(len(asked), max(PAIRS_AT_ONCE // depth, 1)):
            hits = join.best(rows := asked[chunk], depth)
            groups = _linked(groups, rows[row_numbers(hits.indptr)], hits.docs)
            unfinished.append(rows[np.diff(hits.indptr) == depth])
        pending, depth = np.concatenate(unfinished), 8 * depth
    groups = np.where(join.can_match[join.left.codes], groups[join.left.codes], -1 - np.arange(len(frame)))
    return for_rows(frame, pd.Series(pd.factorize(groups)[0], frame.index, name="group"))


def _linked(groups: Array, lefts: Array, rights: Array) -> Array:
    from scipy.sparse.csgraph import connected_components

    links = sparse.coo_array((np.ones(len(lefts), bool), (groups[lefts], groups[rights])), (len(groups),) * 2)
    return connected_components(links, directed=False)[1][groups]
