"""From columns of text to sparse counts: first to sequences of words as written, and from those, to terms."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    Interner,
    Rows,
    buffers,
    intern,
    narrowed,
    offsets_of,
    pooled,
    ranks,
    row_sums,
    rows_of,
    spans_of,
    stack,
    unify,
)
from fts_batch._runtime import Array, choose, fenceposts, in_threads, kernel, thread_count, weighted_chunks
from fts_batch._tables import ColumnError, Texts
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import Lexicon
from fts_batch.text._runs import BREAK, Run, with_members_joined
from fts_batch.text._thesaurus import has_sequences
from fts_batch.text._words import find_words

# A stripe is one thread's job. It is read in chunks, whose words stay in the cache.
_STRIPE_BYTES, _CHUNK_BYTES = 1 << 26, 1 << 20
_BYTES_PER_NEW_WORD = 256
_CHUNK_WORDS = 1 << 16
# Rows of more tokens than this repeat so many that it pays to count those before they are sorted.
_LONG_ROW = 256
_LARGEST_CELL = 1 << 30
# A row and a term share a key, which has 32 bits if that leaves this many for the row.
_LEAST_ROW_BITS = 8


class Stripe(NamedTuple):
    """Rows with a vocabulary of their own, as offsets and codes for each chunk of them."""

    words: pa.LargeStringArray
    chunks: list[tuple[Array, Array]]


def read_words(
    texts: Texts,
    name: str,
    analyzer: Analyzer,
    n_jobs: int | None,
    progress: bool | None = False,
    has_breaks: bool = False,
) -> list[Stripe]:
    """The words of the column `name`."""
    offsets = _byte_offsets(texts)
    if len(texts) and (sizes := np.diff(offsets)).max() > _LARGEST_CELL:
        raise ColumnError(f"Column {name!r} has over 1 GiB of text at position {sizes.argmax()}. Split that row.")

    def read(stripe: slice) -> Stripe:
        plain, chunks, words = plain_text(texts[stripe], analyzer), [], None
        has_values = (
            isinstance(plain, pa.LargeListArray)
            and not analyzer.pretokenized
            and (has_breaks or has_sequences(analyzer))
        )
        for rows in weighted_chunks(bounds := _byte_offsets(plain), _CHUNK_BYTES):
            spans, indptr = find_words(plain[rows].flatten() if has_values else plain[rows], analyzer)
            words = words or Interner(spans.data, int(bounds[-1] - bounds[0]) // _BYTES_PER_NEW_WORD)
            codes = words.add(spans)
            chunks.append(_with_breaks(codes, indptr, plain[rows]) if has_values else (indptr, codes))
        assert words is not None
        return Stripe(words.strings(), chunks)

    n_bytes, n_threads = int(offsets[-1] - offsets[0]), thread_count(n_jobs)
    n_stripes = n_threads * (n_bytes // (n_threads * _STRIPE_BYTES) + 1)
    stripes = weighted_chunks(offsets, max(n_bytes // n_stripes + 1, _CHUNK_BYTES), max_rows=len(offsets))
    try:
        return in_threads(read, stripes, n_jobs, progress, f"Reading {name}")
    except pa.ArrowInvalid:
        raise ColumnError(f"Column {name!r} is not valid UTF-8. Read the text in its right encoding.") from None


def read_weighted(cells: pa.LargeListArray, name: str, analyzer: Analyzer, positions: bool) -> tuple[Stripe, Array]:
    """A column of weighted terms as a stripe of one chunk, and the weight of each of its words."""
    if positions or not analyzer.pretokenized:
        raise ColumnError(
            f"Column {name!r} holds weighted terms, which are not analysed and have no order. "
            "Index it with analyzer=Analyzer(pretokenized=True) (--pretokenized), and without positions."
        )
    terms, weights = cells.flatten().flatten()
    is_kept = weights.to_numpy() > 0
    codes, words = intern(spans_of(terms.filter(is_kept)))
    return Stripe(words, [(offsets_of(is_kept)[offsets_of(np.diff(cells.offsets))], codes)]), weights.to_numpy()[
        is_kept
    ]


def merge_words(
    columns: Sequence[list[Stripe]], analyzer: Analyzer, n_jobs: int | None
) -> tuple[pa.LargeStringArray, list[list[Run]]]:
    """One vocabulary for all the stripes, and each column's rows as numbers in it."""
    stripes = [stripe for column in columns for stripe in column]
    renumberings, words = unify([stripe.words for stripe in stripes])
    runs = [
        Run(*chunk, numbers) for stripe, numbers in zip(stripes, renumberings, strict=True) for chunk in stripe.chunks
    ]
    if has_sequences(analyzer):
        words, runs = with_members_joined(words, runs, analyzer, n_jobs)
    bounds = offsets_of(np.array([sum(len(stripe.chunks) for stripe in column) for column in columns]))
    return words, [runs[start:end] for start, end in pairwise(bounds)]


def as_run(counts: sparse.csr_array) -> Run:
    """Counts of words, as each word that many times."""
    codes = np.repeat(counts.indices.astype(np.int32, copy=False), counts.data)
    return Run(offsets_of(counts.data)[counts.indptr], codes, np.arange(counts.shape[1]))


def count_terms(
    runs: Sequence[Run], lexicon: Lexicon, n_terms: int, n_jobs: int | None
) -> tuple[sparse.csr_array, Array]:
    """How often each row has each term, sorted and in the narrowest type; and its number of words that have any.

    Row and term are packed into one integer per token, so that NumPy's SIMD sort does the grouping.
    """
    term_bits, sizes = n_terms.bit_length(), np.diff(lexicon.indptr)
    key_type = np.dtype(np.uint32 if term_bits + _LEAST_ROW_BITS <= 32 else np.uint64)
    indptr, terms = lexicon.indptr.astype(np.int64, copy=False), lexicon.terms.astype(np.int32, copy=False)
    # Most words have one term, which is then one read away. Others have -1 for none, or below that, their number.
    lone = np.where(sizes == 1, np.append(terms, 0)[indptr[:-1]], np.where(sizes, -2 - np.arange(len(sizes)), -1))
    tables = {id(run.numbers): run.numbers for run in runs}
    tables = {key: np.append(-1, lone[numbers]).astype(np.int32) for key, numbers in tables.items()}
    # A chunk's keys should fill the cache, so it is longer where few words have any term.
    n_words = _CHUNK_WORDS * int(np.clip(len(sizes) // (len(terms) + 1), 1, 8))
    chunks = [
        (fenceposts(run.indptr, rows), run.codes, tables[id(run.numbers)])
        for run in runs
        for rows in weighted_chunks(run.indptr, n_words, max_rows=1 << (8 * key_type.itemsize - term_bits))
    ]
    terms_a_word = len(terms) // max(len(sizes), 1) + 1

    def count(chunk: tuple[Array, Array, Array]) -> tuple[Rows, Array]:
        offsets, lengths = chunk[0], np.empty(len(chunk[0]) - 1, np.int64)
        keys = np.empty((offsets[-1] - offsets[0]) * terms_a_word, key_type)
        while (size := _pack(*chunk, indptr, terms, term_bits, keys, lengths)) < 0:
            keys = np.empty(2 * len(keys), key_type)
        if is_bagged := size > _LONG_ROW * len(lengths):
            by_term, counts = pooled(n_terms, np.uint32), np.empty(size, np.int32)
            size = _bag(keys[:size], term_bits, by_term, counts, keys)
        out = Rows(np.zeros(len(offsets), np.int64), pooled(size, np.int32), np.empty(size, np.int32))
        size = _unpack(np.sort(keys[:size]), term_bits, out)
        if is_bagged:
            _recount(keys, counts, term_bits, by_term, out)
        return Rows(out.indptr, out.indices[:size], narrowed(out.data[:size])), lengths

    parts, lengths = zip(*in_threads(count, chunks, n_jobs), strict=True)
    return stack(parts, n_terms, n_jobs), np.concatenate(lengths)


def sum_weights(
    runs: Sequence[Run], weights: dict[int, Array], lexicon: Lexicon, n_terms: int
) -> tuple[sparse.csr_array, Array]:
    """`count_terms` where each word is one term, and those of some runs have `weights` in place of 1."""
    parts = [
        Rows(indptr, lexicon.terms[numbers][codes], weights.get(place, np.ones(len(codes))))
        for place, (indptr, codes, numbers) in enumerate(runs)
    ]
    (counts := stack(parts, n_terms)).sum_duplicates()
    return counts, row_sums(rows_of(counts))


def discount_pieces(
    counts: sparse.csr_array, runs: Sequence[Run], pieces: Lexicon, piece_weight: float, n_jobs: int | None
) -> sparse.csr_array:
    """What `count_terms` gave, with the `pieces` of compounds counting `piece_weight` each. The pattern stays."""
    return counts - (1 - piece_weight) * count_terms(runs, pieces, counts.shape[1], n_jobs)[0]


def _with_breaks(codes: Array, starts: Array, lists: pa.LargeListArray) -> tuple[Array, Array]:
    """The codes of each of the lists' values begin at `starts`. Put `BREAK` between the values of one list."""
    values = offsets_of(np.diff(lists.offsets))
    follows = ranks(values) > 1
    return starts[values] + offsets_of(follows)[values], np.insert(codes, starts[:-1][follows], BREAK)


def _byte_offsets(texts: Texts) -> Array:
    if isinstance(texts, pa.LargeListArray):
        return buffers(texts.values)[1][texts.offsets.to_numpy()]
    return buffers(texts)[1]


@kernel
def _pack(
    offsets: Array, codes: Array, lone: Array, indptr: Array, terms: Array, bits: int, out: Array, out_lengths: Array
) -> Any:
    """Write a key for each token, and return their number, or -1 if `out` has no room."""
    size, one = np.uint64(0), np.uint64(1)
    for row in range(len(out_lengths)):
        length = offsets[row + 1] - offsets[row]
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            term = lone[np.uint64(codes[at] + 1)]
            if term >= 0:
                out[size], size = row << bits | term, size + one
            elif term == -1:
                length -= 1
            else:
                start, end = indptr[-2 - term], indptr[-1 - term]
                if np.int64(size - at) + end - start + offsets[-1] - 1 > len(out):
                    return -1
                for token in range(np.uint64(start), np.uint64(end)):
                    out[size], size = row << bits | terms[token], size + one
        out_lengths[row] = length
    return np.int64(size)


@kernel
def _bag(keys: Array, bits: int, scratch_places: Array, out_counts: Array, out: Array) -> Any:
    """Keep the first of equal keys, with their number. A term's noted place is trusted only if its key stands there."""
    size = np.uint64(0)
    for key in keys:
        term = np.uint64(key & ((1 << bits) - 1))
        out[size], out_counts[size], place = key, 0, min(np.uint64(scratch_places[term]), size)
        place = np.uint64(choose(out[place] == key, np.int64(place), np.int64(size)))
        scratch_places[term], size = place, size + np.uint64(place == size)
        out_counts[place] += 1
    return np.int64(size)


@kernel
def _recount(keys: Array, counts: Array, bits: int, scratch_counts: Array, out: Rows) -> None:
    """Give the sorted rows the counts that `_bag` noted."""
    for row in range(len(out.indptr) - 1):
        for at in range(np.uint64(out.indptr[row]), np.uint64(out.indptr[row + 1])):
            scratch_counts[np.uint64(keys[at] & ((1 << bits) - 1))] = counts[at]
        for at in range(np.uint64(out.indptr[row]), np.uint64(out.indptr[row + 1])):
            out.data[at] = scratch_counts[np.uint64(out.indices[at])]


@kernel
def _unpack(keys: Array, bits: int, out: Rows) -> int:
    """Count the sorted keys that are equal, and return how many differ."""
    size, count, previous = 0, 0, np.int64(-1)
    for at in range(len(keys)):
        key = np.int64(keys[at])
        size, count, previous = size + (key != previous), 1 + count * (key == previous), key
        out.indices[np.uint64(size - 1)], out.data[np.uint64(size - 1)] = key & ((1 << bits) - 1), count
        out.indptr[np.uint64((key >> bits) + 1)] = size
    for row in range(1, len(out.indptr)):
        out.indptr[row] = max(out.indptr[row], out.indptr[row - 1])
    return size
