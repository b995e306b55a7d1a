"""Looking a query's terms up in a document's fields.

An index has any number of fields, each with its own types of arrays. A tuple of them would compile a kernel anew for
every index. So kernels get a table with each field's addresses and types, and one compiled kernel serves all indexes.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import Rows, binary_search, lower_bound
from fts_batch._runtime import (
    SHORT_SEARCH_LIMIT,
    Array,
    array_at,
    as_float64,
    index_in_16,
    index_in_64,
    load_uint64,
    prefetch,
    routine,
    search_short,
    step,
)

_RECORD = np.dtype(
    [
        *[(address, np.uint64) for address in ("indptr", "terms", "counts", "lengths")],
        *[(number, np.int64) for number in ("n_docs", "n_entries", "count_bytes", "count_mask")],
        *[(number, np.float64) for number in ("weight", "b", "average_length")],
        *[(flag, np.bool_) for flag in ("is_wide", "has_float_counts", "has_float_lengths", "has_long_rows")],
    ],
    align=True,
)
# SIMD loads and loads of eight bytes reach up to this many entries past a row's end.
_MARGIN = 16
_TERMS_PER_CACHE_LINE = 16


class Field(NamedTuple):
    """One field's counts. In a document, each adds ``weight / length_norm(length, average_length, b)`` to its tf."""

    counts: Rows
    lengths: Array
    weight: float = 1.0
    b: float = 0.0
    average_length: float = 1.0


class TermGroups(NamedTuple):
    """Terms that count as one, such as a prefix's variants or a word's synonyms. Their tf is summed.

    A group is one entry of a query's vector, with -1 for its term.
    """

    members: Rows  # Each group's sorted terms, with what an occurrence of each counts for, up to 1.
    of_entries: Array  # For each entry of the vectors, its group, or -1.
    statistics: Array  # For each entry, the statistic of its term, or of its group's commonest.


@step
def length_norm(length: Any, average_length: float, b: float) -> Any:
    """Pivoted length normalisation, as in BM25. With a `b` of 0, it is 1."""
    return 1 - b + b * length / average_length


class FieldTable:
    """`records` describes some fields to a kernel. This object keeps their arrays alive, so it must outlive a call."""

    def __init__(self, fields: list[Field]) -> None:
        self._arrays: list[Array] = []
        self.records = np.array([self._record_of(field) for field in fields], _RECORD)

    def _record_of(self, field: Field) -> tuple[Any, ...]:
        indptr, terms, counts = field.counts
        is_wide = indptr.dtype != np.int32 or terms.dtype != np.int32
        has_float_counts = counts.dtype.kind == "f"
        has_float_lengths = field.lengths.dtype.kind == "f"
        # An index's arrays have these types already, so nothing is copied.
        arrays = [
            np.ascontiguousarray(indptr, np.int64 if is_wide else np.int32),
            np.ascontiguousarray(terms, np.int64 if is_wide else np.int32),
            np.ascontiguousarray(counts, np.float64 if has_float_counts else counts.dtype),
            np.ascontiguousarray(field.lengths, np.float64 if has_float_lengths else np.int64),
        ]
        self._arrays += arrays
        count_bytes = arrays[2].itemsize
        count_mask = (1 << 8 * count_bytes) - 1 if count_bytes < 8 else -1
        addresses = [array.ctypes.data for array in arrays]
        sizes = len(field.lengths), len(terms), count_bytes, count_mask
        flags = is_wide, has_float_counts, has_float_lengths, len(terms) > 8 * len(field.lengths)
        return *addresses, *sizes, field.weight, field.b, field.average_length, *flags


@step
def add_counts(field: Any, doc: int, terms: Array, scale: float, out: Array) -> None:
    """Add `scale` times the document's count of ``terms[i]`` to ``out[i]``. `field` is one of `FieldTable.records`.

    A row of up to 64 terms is loaded into SIMD registers once, and each query term is compared with all of it at once,
    with no branch. The loads read past the row's end, so the last rows of a field take the plain way.
    """
    start, end = _row_bounds(field, doc)
    size = end - start
    if size == 0:  # The scale of an empty field may be infinite.
        return
    if field.is_wide or end + _MARGIN > field.n_entries:
        _add_counts_plainly(field, start, end, terms, scale, out)
        return
    doc_terms = array_at(field.terms, field.n_entries, np.int32)
    counts = array_at(field.counts, field.n_entries * field.count_bytes, np.uint8)
    layout = field.count_bytes, field.count_mask, field.has_float_counts
    if size <= 16 and not field.has_long_rows:  # Testing the field too keeps this branch predictable.
        for term in range(np.uint64(len(terms))):
            at = index_in_16(doc_terms, start, size, terms[term])
            out[term] += scale * _count_if(at < size, counts, layout, start + min(at, size))
    elif size <= 64:
        for term in range(np.uint64(len(terms))):
            at = index_in_64(doc_terms, start, size, terms[term])
            out[term] += scale * _count_if(at < size, counts, layout, start + min(at, size))
    else:
        for term in range(np.uint64(len(terms))):
            if size <= SHORT_SEARCH_LIMIT:
                entry = search_short(doc_terms, start, end, terms[term])
            else:
                entry = binary_search(doc_terms, start, end, terms[term])
            out[term] += scale * _count_if(entry >= 0, counts, layout, max(entry, start))


@step
def _row_bounds(field: Any, doc: int) -> tuple[Any, Any]:
    row = np.uint64(doc)
    if field.is_wide:  # A field of 2^31 entries or more has 64-bit indices.
        wide_indptr = array_at(field.indptr, field.n_docs + 1, np.int64)
        return wide_indptr[row], wide_indptr[row + np.uint64(1)]
    indptr = array_at(field.indptr, field.n_docs + 1, np.int32)
    return np.int64(indptr[row]), np.int64(indptr[row + np.uint64(1)])


@step
def _count_if(is_found: bool, counts: Array, layout: tuple[int, int, bool], entry: int) -> float:
    """An entry's count, or 0. Eight bytes are read and masked, which serves counts of any width without a branch."""
    count_bytes, count_mask, is_float = layout
    bits = np.int64(load_uint64(counts, entry * count_bytes)) & count_mask & -np.int64(is_found)
    return as_float64(bits) if is_float else np.float64(bits)


@routine
def _add_counts_plainly(field: Any, start: int, end: int, terms: Array, scale: float, out: Array) -> None:
    """`add_counts` by binary search, which reads nothing outside the row."""
    for term in range(len(terms)):
        entry = _first_entry_from(field, start, end, np.int64(terms[term]))
        if entry < end and _term_at(field, entry) == terms[term]:
            out[term] += scale * _count_at(field, entry)


@routine
def count_of_any(field: Any, doc: int, terms: Array, factors: Array | None) -> float:
    """The sum of the document's counts of the sorted `terms`, each times any factor.

    Whichever is shorter, the terms or the part of the row that they span, is looked up in the other. So a prefix with
    thousands of variants costs little more than one word.
    """
    total = 0.0
    if len(terms) == 0:
        return total
    start, end = _row_bounds(field, doc)
    start = _first_entry_from(field, start, end, np.int64(terms[0]))
    if len(terms) > 1:
        end = _first_entry_from(field, start, end, np.int64(terms[-1]) + 1)
    if len(terms) <= end - start:
        for at in range(len(terms)):
            start = _first_entry_from(field, start, end, np.int64(terms[at])) if at else start
            if start < end and _term_at(field, start) == terms[at]:
                total += _count_at(field, start) * (1.0 if factors is None else factors[at])
    else:
        for entry in range(start, end):
            at = lower_bound(terms, 0, len(terms), _term_at(field, entry))
            if terms[at] == _term_at(field, entry):
                total += _count_at(field, entry) * (1.0 if factors is None else factors[at])
    return total


@step
def _first_entry_from(field: Any, start: int, end: int, term: Any) -> int:
    """The first of the entries ``start:end`` whose term is not below `term`."""
    if field.is_wide:
        return lower_bound(array_at(field.terms, field.n_entries, np.int64), start, end, term)
    return lower_bound(array_at(field.terms, field.n_entries, np.int32), start, end, term)


@step
def _count_at(field: Any, entry: int) -> float:
    counts = array_at(field.counts, field.n_entries * field.count_bytes, np.uint8)
    bits = np.int64(0)
    for byte in range(field.count_bytes):
        bits |= np.int64(counts[entry * field.count_bytes + byte]) << 8 * byte
    return as_float64(bits) if field.has_float_counts else np.float64(bits)


@step
def add_group_counts(
    groups: TermGroups | None, first: Any, end: Any, field: Any, doc: int, scale: float, out: Array
) -> None:
    """`add_counts` for those of the vectors' entries ``first:end`` that are groups of terms."""
    if groups is not None:  # numba drops this branch where there are none.
        members = groups.members
        for entry in range(first, end):
            group = groups.of_entries[entry]
            if group >= 0:
                own = slice(members.indptr[group], members.indptr[group + 1])
                count = count_of_any(field, doc, members.indices[own], members.data[own])
                if count > 0:  # The scale of an empty field may be infinite.
                    out[entry - first] += scale * count


@step
def _term_at(field: Any, entry: int) -> Any:
    if field.is_wide:
        return array_at(field.terms, field.n_entries, np.int64)[entry]
    return np.int64(array_at(field.terms, field.n_entries, np.int32)[entry])


@step
def length_of(field: Any, doc: int) -> float:
    bits = array_at(field.lengths, field.n_docs, np.int64)[np.uint64(doc)]
    return as_float64(bits) if field.has_float_lengths else np.float64(bits)


@step
def prefetch_field(field: Any, later_doc: int, soon_doc: int) -> None:
    """Start loading a row in two stages: the offset and the length of `later_doc`, and the entries of `soon_doc`."""
    prefetch(array_at(field.indptr, field.n_docs + 1, np.int32), later_doc)
    prefetch(array_at(field.lengths, field.n_docs, np.int64), later_doc)
    start, end = _row_bounds(field, soon_doc)
    doc_terms = array_at(field.terms, field.n_entries, np.int32)
    last_read = start + ((end - start - 1) | 15)
    prefetch(doc_terms, start)
    prefetch(doc_terms, last_read)
    if field.has_long_rows:
        for line in range(1, 6):
            prefetch(doc_terms, min(start + line * _TERMS_PER_CACHE_LINE, last_read))
    counts = array_at(field.counts, field.n_entries * field.count_bytes, np.uint8)
    prefetch(counts, start * field.count_bytes)
    prefetch(counts, end * field.count_bytes)
