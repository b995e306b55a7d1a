"""From columns of text to sparse counts: first of words as written, and from those, of terms."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Interner, Rows, buffers, csr, offsets_of, pooled, ranks, renumber, rows_of, unify
from fts_batch._runtime import Array, fenceposts, in_threads, kernel, thread_count, weighted_chunks
from fts_batch._tables import Texts
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import Lexicon
from fts_batch.text._words import find_words

# A stripe is one thread's job. It is read in chunks, whose words stay in the cache.
_STRIPE_BYTES, _CHUNK_BYTES = 1 << 25, 1 << 20
_BYTES_PER_NEW_WORD = 256
_CHUNK_ENTRIES = 1 << 17
_LARGEST_CELL = 1 << 30
# Stands between the values of a list, so that no phrase runs from one into the next.
BREAK = -1


class Bags(NamedTuple):
    """How often each of `words` stands in each row of some blocks. A row's words come in no set order."""

    words: pa.LargeStringArray
    blocks: list[Rows]
    in_order: list[tuple[Array, Array]]  # If asked for: each block's offsets, and its words' codes as they stand.


def count_words(
    texts: Texts,
    name: str,
    analyzer: Analyzer,
    n_jobs: int | None,
    progress: bool | None = False,
    keeps_order: bool = False,
) -> list[Bags]:
    """The words of the column `name`, in stripes of rows that each have a vocabulary of their own."""
    offsets = _byte_offsets(texts)
    if len(texts) and (sizes := np.diff(offsets)).max() > _LARGEST_CELL:
        raise ValueError(f"Column {name!r} has over 1 GiB of text at position {sizes.argmax()}. Split that row.")

    def count(stripe: slice) -> Bags:
        own, blocks, words = plain_text(texts[stripe], analyzer), [], None
        bounds, in_order = _byte_offsets(own), []
        for rows in weighted_chunks(bounds, _CHUNK_BYTES):
            has_values = keeps_order and isinstance(own, pa.LargeListArray) and not analyzer.pretokenized
            spans, indptr = find_words(own[rows].flatten() if has_values else own[rows], analyzer)
            words = words or Interner(spans.data, int(bounds[-1] - bounds[0]) // _BYTES_PER_NEW_WORD)
            codes = words.add(spans)
            if has_values:
                values = offsets_of(np.diff(own[rows].offsets))
                in_order.append(_with_breaks(codes, indptr, values))
                indptr = indptr[values]
            elif keeps_order:
                in_order.append((indptr, codes))
            bags = Rows(np.zeros_like(indptr), pooled(len(codes), np.int32), pooled(len(codes), np.int32))
            blocks.append(_compact(bags, _bag(indptr, codes, np.full(words.size, -1, np.int32), bags)))
        assert words is not None
        return Bags(words.strings(), blocks, in_order)

    n_bytes, n_threads = int(offsets[-1] - offsets[0]), thread_count(n_jobs)
    n_stripes = n_threads * (n_bytes // (n_threads * _STRIPE_BYTES) + 1)
    stripes = weighted_chunks(offsets, max(n_bytes // n_stripes + 1, _CHUNK_BYTES), max_rows=len(offsets))
    try:
        return in_threads(count, stripes, n_jobs, progress, f"Reading {name}")
    except pa.ArrowInvalid:
        raise ValueError(f"Column {name!r} is not valid UTF-8. Read the text in its right encoding.") from None


def merge_bags(
    columns: Sequence[list[Bags]], n_jobs: int | None
) -> tuple[pa.LargeStringArray, list[list[Rows]], list[Array]]:
    """One vocabulary of words for all the stripes, and each column's blocks of rows, renumbered in place.

    Also gives each stripe's new numbers.
    """
    stripes = [stripe for column in columns for stripe in column]
    renumberings, words = unify([stripe.words for stripe in stripes])
    later = [(rows.indices, new) for own, new in zip(stripes[1:], renumberings[1:], strict=True) for rows in own.blocks]
    in_threads(lambda job: renumber(*job, job[0]), later, n_jobs)
    return words, [[rows for stripe in column for rows in stripe.blocks] for column in columns], renumberings


def count_terms(
    bags: Sequence[Rows], lexicon: Lexicon, n_terms: int, n_jobs: int | None
) -> tuple[sparse.csr_array, Array]:
    """The product of blocks of word counts and the lexicon, with sorted rows, and each row's length in words.

    Row, term and count are packed into one integer per token, so that NumPy's SIMD sort does the grouping.
    """
    count_bits = int(max(in_threads(lambda block: block.data.max(initial=0), bags, n_jobs))).bit_length()
    term_bits = n_terms.bit_length()
    chunks = [
        block._replace(indptr=fenceposts(block.indptr, rows).astype(np.int64, copy=False))
        for block in bags
        for rows in weighted_chunks(block.indptr, _CHUNK_ENTRIES, max_rows=1 << (63 - term_bits - count_bits))
    ]
    n_tokens = np.diff(lexicon.indptr).astype(np.int32)
    words = [chunk.indices[chunk.indptr[0] : chunk.indptr[-1]] for chunk in chunks]
    starts = offsets_of(np.array(in_threads(lambda own: n_tokens.take(own, mode="clip").sum(), words, n_jobs)))
    indices, data = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32)

    def count(number: int) -> tuple[Array, Array]:
        """Touching new memory is slow, so a chunk writes straight to the result, where it has room for every token."""
        chunk, room = chunks[number], slice(starts[number], starts[number + 1])
        keys, lengths = pooled(room.stop - room.start, np.int64), np.empty(len(chunk.indptr) - 1, np.int64)
        _pack(chunk, lexicon, term_bits, count_bits, keys, lengths)
        keys.sort()
        indptr = np.zeros(len(chunk.indptr), np.int64)
        _unpack(keys, term_bits, count_bits, Rows(indptr, indices[room], data[room]))
        return np.diff(indptr), lengths

    sizes, lengths = zip(*in_threads(count, range(len(chunks)), n_jobs), strict=True)
    new_starts = offsets_of(np.array([own.sum() for own in sizes]))
    in_threads(lambda entries: _close_gaps(entries, starts, new_starts), (indices, data), n_jobs)
    return csr(Rows(offsets_of(np.concatenate(sizes)), indices, data), n_terms), np.concatenate(lengths)


def discount_pieces(
    counts: sparse.csr_array, bags: sparse.csr_array, pieces: Lexicon, piece_weight: float, n_jobs: int | None
) -> sparse.csr_array:
    """What `count_terms` gave, with the `pieces` of compounds counting `piece_weight` each. The pattern stays."""
    return counts - (1 - piece_weight) * count_terms([rows_of(bags)], pieces, counts.shape[1], n_jobs)[0]


def _with_breaks(codes: Array, starts: Array, values: Array) -> tuple[Array, Array]:
    """Row i has the values ``values[i]:values[i + 1]``, whose codes begin at `starts`. Put `BREAK` between them."""
    follows = ranks(values) > 1
    return starts[values] + offsets_of(follows)[values], np.insert(codes, starts[:-1][follows], BREAK)


def _byte_offsets(texts: Texts) -> Array:
    if isinstance(texts, pa.LargeListArray):
        return buffers(texts.values)[1][texts.offsets.to_numpy()]
    return buffers(texts)[1]


def _close_gaps(entries: Array, starts: Array, new_starts: Array) -> None:
    """Move each chunk down to its new start, and give back the memory after the last. `entries` has no views."""
    for start, (first, last) in zip(starts, pairwise(new_starts), strict=False):
        if first < start:
            entries[first:last] = entries[start : start + last - first]
    entries.resize(new_starts[-1], refcheck=False)


def _compact(rows: Rows, size: int) -> Rows:
    """A copy of the first `size` entries."""
    indices, data = pooled(2 * size, np.int32).reshape(2, size)
    indices[:], data[:] = rows.indices[:size], rows.data[:size]
    return Rows(rows.indptr, indices, data)


@kernel
def _bag(indptr: Array, codes: Array, scratch_place: Array, out: Rows) -> int:
    """Count each row's codes. `scratch_place` holds where each code was last written, in this row or before."""
    size = 0
    for row in range(len(indptr) - 1):
        row_start = size
        for code in codes[indptr[row] : indptr[row + 1]]:
            place = scratch_place[np.uint64(code)]
            is_new = place < row_start
            place = np.uint64(size if is_new else place)
            out.indices[np.uint64(size)], out.data[np.uint64(size)] = code, 0
            out.data[place] += 1
            scratch_place[np.uint64(code)] = place
            size += is_new
        out.indptr[row + 1] = size
    return size


@kernel
def _pack(bags: Rows, lexicon: Lexicon, term_bits: int, count_bits: int, out: Array, out_lengths: Array) -> None:
    """Also notes each row's number of words that have a term."""
    size = 0
    for row in range(len(out_lengths)):
        length = 0
        for entry in range(np.uint64(bags.indptr[row]), np.uint64(bags.indptr[row + 1])):
            word, count = bags.indices[entry], bags.data[entry]
            token, end = lexicon.indptr[np.uint64(word)], lexicon.indptr[np.uint64(word + 1)]
            length += count * (token < end)
            while token < end:
                out[np.uint64(size)] = (row << term_bits | lexicon.terms[np.uint64(token)]) << count_bits | count
                size += 1
                token += 1
        out_lengths[row] = length


@kernel
def _unpack(keys: Array, term_bits: int, count_bits: int, out: Rows) -> None:
    """Sum the counts of sorted keys that share a row and a term."""
    size, total, previous = 0, 0, -1
    for key in keys:
        cell, count = key >> count_bits, key & ((1 << count_bits) - 1)
        size += cell != previous
        total = count + total * (cell == previous)
        out.indices[np.uint64(size - 1)], out.data[np.uint64(size - 1)] = cell & ((1 << term_bits) - 1), total
        out.indptr[np.uint64((cell >> term_bits) + 1)] = size
        previous = cell
    for row in range(1, len(out.indptr)):
        out.indptr[row] = max(out.indptr[row], out.indptr[row - 1])
