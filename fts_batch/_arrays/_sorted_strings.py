"""Finding strings in a sorted vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays._strings import StringTable
from fts_batch._runtime import Array, cached_property

# Finding one string by halving costs as much as hashing this many, and a call as much as finding this many.
_HASHED_PER_HALVING, _HALVINGS_PER_CALL = 40, 2000


class SortedStrings:
    """It halves until that has cost as much as a hash table would. So a few queries need no table of all the terms."""

    def __init__(self, strings: pa.LargeStringArray) -> None:
        self._strings, self._halvings_left = strings, len(strings) // _HASHED_PER_HALVING

    def find(self, wanted: pa.LargeStringArray) -> Array:
        """The place of each string, or -1."""
        self._halvings_left -= len(wanted) + _HALVINGS_PER_CALL
        if self._halvings_left < 0:
            return self._table.find(wanted)
        places, size = np.zeros(len(wanted), np.int64), len(self._strings)
        while half := size // 2:
            places += half * pc.less_equal(self._strings.take(places + half), wanted).to_numpy(zero_copy_only=False)
            size -= half
        return np.where(pc.equal(self._strings.take(places), wanted).to_numpy(zero_copy_only=False), places, -1)

    @cached_property
    def _table(self) -> StringTable:
        return StringTable(self._strings)
