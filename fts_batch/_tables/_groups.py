"""Documents that share their values in some columns, for ``within``, ``collapse`` and facets."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Groups, Within, pair_keys, places_in, sorted_distinct
from fts_batch._runtime import Array
from fts_batch._tables._arrow import to_arrow
from fts_batch._tables._errors import ColumnTypeError


class StoredGroups:
    """`groups` are numbered in the order of their values."""

    def __init__(self, columns: dict[str, pa.Array], parameter: str) -> None:
        self._distinct, self._combinations = {}, []
        codes = np.zeros(len(next(iter(columns.values()))), np.int64)
        for name, array in columns.items():
            if pa.types.is_nested((plain := _plain(array)).type):
                raise TypeError(
                    f"{parameter} cannot use {name!r}, which holds {array.type}. It needs one value a document."
                )
            distinct = pc.unique(plain.filter(pc.invert(pc.is_null(plain, nan_is_null=True))))
            self._distinct[name] = (distinct.sort() if len(distinct) else distinct).cast(array.type)
            keys = _keys(codes, _places(array, self._distinct[name], name))
            self._combinations.append(sorted_distinct(keys[keys >= 0]))
            codes = places_in(self._combinations[-1], keys)
        self.groups = Groups(codes, len(self._combinations[-1]))

    def within(self, table: pa.Table) -> Within:
        """Each query's group, by its own columns of the same names."""
        codes = np.zeros(len(table), np.int64)
        for (name, distinct), combinations in zip(self._distinct.items(), self._combinations, strict=True):
            codes = places_in(combinations, _keys(codes, _places(table[name], distinct, name)))
        return Within(self.groups, codes)


def group_codes(values: pd.Series) -> Array:
    """A code for each value, in their order, or -1 if it is missing."""
    return StoredGroups({"values": to_arrow(values)}, "A group").groups.codes


def _plain(values: Any) -> Any:
    """Arrow compares an extension type, such as a period or a UUID, only as what it is stored as.

    It compares floats by their bits, so -0.0 becomes 0.0 here.
    """
    if values.type in (pa.float32(), pa.float64()):
        return pc.add(values, pa.scalar(0, values.type))
    return values.cast(getattr(values.type, "storage_type", values.type))


def _keys(codes: Array, places: Array) -> Array:
    return np.where((codes < 0) | (places < 0), -1, pair_keys(codes, places))


def _places(values: Any, distinct: pa.Array, name: str) -> Array:
    """Where each value stands among `distinct`, or -1."""
    if values.null_count == len(values) or not len(distinct):
        return np.full(len(values), -1)
    try:
        kinds = [pa.schema({name: array.type}) for array in (values, distinct)]
        kind = pa.unify_schemas(kinds, promote_options="permissive").types[0]
        if pa.types.is_floating(values.type) and pa.types.is_floating(distinct.type):
            kind = min(values.type, distinct.type, key=lambda each: each.bit_width)  # 0.1 is 0.1 in the coarser one.
        return pc.index_in(_plain(values.cast(kind)), _plain(distinct.cast(kind))).fill_null(-1).to_numpy()
    except pa.ArrowException:
        raise ColumnTypeError(
            f"Column {name!r} holds {values.type} in the queries but {distinct.type} in the index, so within cannot "
            "match them. Convert the queries' column to that type."
        ) from None
