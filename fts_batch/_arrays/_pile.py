"""An array that is made a piece at a time."""

from typing import Any

import numpy as np

from fts_batch._runtime import Array


class ArrayBuilder:
    """This one lies in memory. Code that takes a `ArrayBuilder` can also be given one that lies on the disk."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self._pieces = np.dtype(dtype), list[Array]()

    def add(self, values: Array) -> None:
        self._pieces.append(values.astype(self.dtype, copy=False))

    def whole(self) -> Array:
        """Ends the new_builder."""
        pieces, self._pieces = self._pieces, []
        return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, self.dtype), *pieces])
