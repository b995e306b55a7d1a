"""Finding duplicate rows, so that work on them is done once, and spreading its result back over the duplicates."""

import numpy as np

from fts_batch._arrays._filters import Groups
from fts_batch._arrays._flat import Spans, concat_ranges, pair_keys
from fts_batch._arrays._hits import Hits, best_of
from fts_batch._arrays._sparse import Rows, row_numbers
from fts_batch._arrays._strings import Interner
from fts_batch._runtime import Array


def factorize_rows(rows: Rows) -> Array:
    """A code for each row of a sparse matrix, which equal rows share. Codes count from 0, in order of appearance."""
    # With its columns and values interleaved, a row is one string of bytes, which the string table can number.
    entries = np.empty(len(rows.indices), [("column", np.int32), ("value", rows.data.dtype)])
    entries["column"] = rows.indices
    entries["value"] = rows.data
    data = entries.view(np.uint8)
    offsets = rows.indptr.astype(np.int64) * entries.itemsize
    interner = Interner(data, expected=len(offsets) - 1)
    return interner.add(Spans(data, offsets[:-1], offsets[1:])).copy()


class DuplicateRows:
    """Groups the rows that are equal in every one of `columns`, which hold integer codes of 0 or more.

    The groups are numbered in order of first appearance. `codes` has each row's group, `firsts` has each group's first
    row, and `sizes` has its number of rows.
    """

    def __init__(self, *columns: Array) -> None:
        codes = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            _, firsts, codes = np.unique(pair_keys(codes, column), return_index=True, return_inverse=True)
        rank_by_first_row = np.argsort(np.argsort(firsts))
        self.codes = rank_by_first_row[codes]
        self.firsts = np.sort(firsts)
        self.groups = Groups(self.codes, len(firsts))
        self.sizes = np.diff(self.groups.bounds)

    def expanded(self, hits: Hits, k: int) -> Hits:
        """Turn each query's best `k` groups into its best `k` rows. A row has the score of its group."""
        n_rows = len(self.codes)
        if len(self.firsts) == n_rows:
            return hits
        n_taken = np.minimum(self.sizes[hits.docs], min(k, n_rows))
        rows = concat_ranges(self.groups.order, self.groups.bounds[hits.docs], n_taken)
        queries = np.repeat(row_numbers(hits.indptr), n_taken)
        scores = np.repeat(hits.scores, n_taken)
        return best_of(queries, rows, scores, len(hits.indptr) - 1, k)
