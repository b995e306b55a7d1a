"""Pairs of numbers packed into one integer each, so that NumPy can sort, search and compare them."""

import numpy as np

from fts_batch._runtime import Array

_LOW_BITS = 32


def pair_keys(rows: Array, columns: Array) -> Array:
    """Keys that sort by row and then by column. Rows are below 2^31, and columns from 0 to below 2^32."""
    return rows.astype(np.int64, copy=False) << _LOW_BITS | columns.astype(np.int64, copy=False)


def split_keys(keys: Array) -> tuple[Array, Array]:
    """The rows and columns that `pair_keys` packed."""
    return keys >> _LOW_BITS, keys & ((1 << _LOW_BITS) - 1)


def sorted_distinct(values: Array) -> Array:
    """`np.unique`, which from NumPy 2.3 on hashes integers and is then many times slower than this sort."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def places_in(known: Array, wanted: Array) -> Array:
    """Where each of `wanted` stands in `known`, which has no repeats, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    places = order[np.minimum(np.searchsorted(known[order], wanted), len(known) - 1)]
    return np.where(known[places] == wanted, places, -1)
