"""Rows that are the same, so that work on them can be done once."""

import numpy as np

from fts_batch._arrays._filters import Groups
from fts_batch._arrays._hits import Hits, best_of
from fts_batch._arrays._keys import pair_keys
from fts_batch._arrays._spans import Spans, stretches
from fts_batch._arrays._sparse import Rows, row_numbers
from fts_batch._arrays._strings import Interner
from fts_batch._runtime import Array


def row_codes(rows: Rows) -> Array:
    """A number that equal rows share, counting from 0 in order of first appearance."""
    entries = np.empty(len(rows.indices), [("column", np.int32), ("value", rows.data.dtype)])
    entries["column"], entries["value"] = rows.indices, rows.data
    data, bounds = entries.view(np.uint8), rows.indptr.astype(np.int64) * entries.itemsize
    return Interner(data, len(bounds) - 1).add(Spans(data, bounds[:-1], bounds[1:])).copy()


class Repeats:
    """Rows that are equal in every one of `columns`, which are codes. `firsts` has the first row of each kind."""

    def __init__(self, *columns: Array) -> None:
        codes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            _, firsts, codes = np.unique(pair_keys(codes, column), return_index=True, return_inverse=True)
        self.firsts, self.codes = np.sort(firsts), np.argsort(np.argsort(firsts))[codes]
        self.groups = Groups(self.codes, len(firsts))
        self.sizes = np.diff(self.groups.bounds)

    def expanded(self, hits: Hits, k: int) -> Hits:
        """From each query's best `k` kinds to its best `k` rows."""
        if len(self.firsts) == len(self.codes):
            return hits
        taken = np.minimum(self.sizes[hits.docs], min(k, len(self.codes)))
        rows = stretches(self.groups.order, self.groups.bounds[hits.docs], taken)
        queries, scores = (np.repeat(values, taken) for values in (row_numbers(hits.indptr), hits.scores))
        return best_of(queries, rows, scores, len(hits.indptr) - 1, k)
