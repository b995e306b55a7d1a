"""From columns of text to sparse matrices of term counts.

1. `read_words` tokenizes a column on threads. Each thread codes the words of its partition, as written, by itself.
2. `merge_words` makes one vocabulary of words for all the partitions.
3. The caller runs `analyse_words` on that vocabulary, which gives each word's terms.
4. `count_terms` replaces the words by their terms, and counts those in each row.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    Interner,
    Rows,
    RowsBuilder,
    downcast_counts,
    intern,
    merge_vocabularies,
    offsets_of,
    pooled_empty,
    ranks,
    row_sums,
    rows_of,
    spans_of,
    stack_rows,
    string_buffers,
)
from fts_batch._runtime import (
    Array,
    branchless_select,
    kernel,
    parallel_map,
    slice_offsets,
    thread_count,
    weighted_chunks,
)
from fts_batch._tables import ColumnError, Texts
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import Lexicon
from fts_batch.text._multiwords import multiwords_of, replace_multiwords
from fts_batch.text._tokenizer import BREAK, WordRows, find_words, map_numbers

_MAX_CELL_BYTES = 1 << 30
# A partition is one thread's job. It is read in chunks that are small enough for their words to stay in the cache.
_PARTITION_BYTES = 1 << 26
_CHUNK_BYTES = 1 << 20
# An estimate, for the first size of a partition's hash table.
_BYTES_PER_DISTINCT_WORD = 256

_CHUNK_WORDS = 1 << 16
_JOBS_PER_THREAD = 64
# Rows with more tokens than this repeat so many terms that it pays to remove the repeats before sorting.
_LONG_ROW_TOKENS = 256
# A token's sort key packs its row and its term. It has 32 bits if that leaves this many for the row, and otherwise 64.
_MIN_ROW_BITS = 8
# The values of `_term_shortcuts` that are not terms. Word w with several terms has ``_SEVERAL_TERMS - w``.
_NO_TERM = -1
_SEVERAL_TERMS = -2


class Partition(NamedTuple):
    """Tokenized rows with a vocabulary of their own. Each chunk has the `indptr` and `codes` of a `WordRows`."""

    words: pa.LargeStringArray
    chunks: list[tuple[Array, Array]]


def read_words(
    texts: Texts,
    name: str,
    analyzer: Analyzer,
    n_jobs: int | None,
    progress: bool | None = False,
    has_breaks: bool = False,
) -> list[Partition]:
    """Tokenize the column called `name`. With `has_breaks`, `BREAK` separates the values of a list."""
    offsets = _byte_offsets(texts)
    cell_bytes = np.diff(offsets)
    if cell_bytes.max(initial=0) > _MAX_CELL_BYTES:
        raise ColumnError(f"Column {name!r} has over 1 GiB of text at position {cell_bytes.argmax()}. Split that row.")

    n_bytes = int(offsets[-1] - offsets[0])
    n_threads = thread_count(n_jobs)
    partitions_per_thread = n_bytes // (n_threads * _PARTITION_BYTES) + 1
    partition_bytes = max(n_bytes // (n_threads * partitions_per_thread) + 1, _CHUNK_BYTES)
    partitions = weighted_chunks(offsets, partition_bytes, max_rows=len(offsets))

    def read(rows: slice) -> Partition:
        return _read_partition(plain_text(texts[rows], analyzer), analyzer, has_breaks)

    try:
        return parallel_map(read, partitions, n_jobs, progress, f"Reading {name}")
    except pa.ArrowInvalid:
        raise ColumnError(f"Column {name!r} is not valid UTF-8. Read the text in its right encoding.") from None


def _read_partition(texts: Texts, analyzer: Analyzer, has_breaks: bool) -> Partition:
    # Like a phrase, a synonym of several words must not run from one value of a list into the next.
    needs_breaks = (
        isinstance(texts, pa.LargeListArray)
        and not analyzer.pretokenized
        and bool(has_breaks or multiwords_of(analyzer, False))
    )
    offsets = _byte_offsets(texts)
    expected_words = int(offsets[-1] - offsets[0]) // _BYTES_PER_DISTINCT_WORD
    interner = None
    chunks = []
    for rows in weighted_chunks(offsets, _CHUNK_BYTES):
        cells = texts[rows]
        words, indptr = find_words(cells.flatten() if needs_breaks else cells, analyzer)
        if interner is None:
            interner = Interner(words.data, expected_words)
        codes = interner.add(words)
        chunks.append(_insert_breaks(codes, indptr, cells) if needs_breaks else (indptr, codes))
    assert interner is not None  # There is always at least one chunk.
    return Partition(interner.strings(), chunks)


def _insert_breaks(codes: Array, value_indptr: Array, lists: pa.LargeListArray) -> tuple[Array, Array]:
    """From a row of `codes` for each value, make a row for each list, with `BREAK` between its values."""
    list_indptr = offsets_of(np.diff(lists.offsets))
    follows_value = ranks(list_indptr) > 1
    indptr = value_indptr[list_indptr] + offsets_of(follows_value)[list_indptr]
    return indptr, np.insert(codes, value_indptr[:-1][follows_value], BREAK)


def _byte_offsets(texts: Texts) -> Array:
    """Where each cell's text starts in the buffer, and where the last one ends."""
    if isinstance(texts, pa.LargeListArray):
        return string_buffers(texts.values)[1][texts.offsets.to_numpy()]
    return string_buffers(texts)[1]


def read_weighted_terms(
    cells: pa.LargeListArray, name: str, analyzer: Analyzer, positions: bool
) -> tuple[Partition, Array]:
    """A column of weighted terms as a partition of one chunk, and the weight that goes with each of its codes."""
    if positions or not analyzer.pretokenized:
        raise ColumnError(
            f"Column {name!r} holds weighted terms, which are not analysed and have no order. "
            "Index it with analyzer=Analyzer(pretokenized=True) (--pretokenized), and without positions."
        )
    terms, weights = cells.flatten().flatten()
    weights = weights.to_numpy()
    is_kept = weights > 0
    codes, words = intern(spans_of(terms.filter(is_kept)))
    indptr = offsets_of(is_kept)[offsets_of(np.diff(cells.offsets))]
    return Partition(words, [(indptr, codes)]), weights[is_kept]


def merge_words(
    columns: Sequence[list[Partition]], analyzer: Analyzer, n_jobs: int | None, is_query: bool = False
) -> tuple[pa.LargeStringArray, list[list[WordRows]]]:
    """One vocabulary of words for all the partitions, and each column's chunks of rows.

    In queries, and wherever synonyms are merged, the multiwords take the place of their words.
    """
    partitions = [partition for column in columns for partition in column]
    renumberings, words = merge_vocabularies([partition.words for partition in partitions])
    chunks = [
        WordRows(indptr, codes, numbers)
        for partition, numbers in zip(partitions, renumberings, strict=True)
        for indptr, codes in partition.chunks
    ]
    multiwords = multiwords_of(analyzer, is_query)
    if multiwords and (is_query or analyzer.merged_synonyms):
        words, chunks = replace_multiwords(words, chunks, multiwords, n_jobs)
    chunks_per_column = [sum(len(partition.chunks) for partition in column) for column in columns]
    return words, [chunks[start:end] for start, end in pairwise(offsets_of(np.array(chunks_per_column)))]


def expand_counts(counts: sparse.csr_array) -> WordRows:
    """Turn a matrix of word counts into rows in which each word is repeated as often as it was counted."""
    return WordRows(
        indptr=offsets_of(counts.data)[counts.indptr],
        codes=np.repeat(counts.indices.astype(np.int32, copy=False), counts.data),
        numbers=np.arange(counts.shape[1]),
    )


class _CountingJob(NamedTuple):
    """Some rows of word codes. The word with the code c has its shortcut at ``c + 1``, so that `BREAK` has one too."""

    indptr: Array
    codes: Array
    shortcuts: Array


def count_terms(
    chunks: Sequence[WordRows], lexicon: Lexicon, n_terms: int, n_jobs: int | None
) -> tuple[sparse.csr_array, Array]:
    """The rows x terms matrix of counts, and each row's length, which is its number of words that have a term.

    The matrix has sorted rows, and the narrowest type that holds the counts. Each token's row and term are packed into
    one integer key, so that NumPy's SIMD sort does the grouping.
    """
    term_bits = n_terms.bit_length()
    key_type = np.dtype(np.uint32 if term_bits + _MIN_ROW_BITS <= 32 else np.uint64)
    word_indptr = lexicon.indptr.astype(np.int64, copy=False)
    word_terms = lexicon.terms.astype(np.int32, copy=False)
    n_words = len(word_indptr) - 1
    expected_terms_per_word = len(word_terms) // max(n_words, 1) + 1

    shortcuts = _term_shortcuts(word_indptr, word_terms)
    by_code = map_numbers(chunks, lambda numbers: np.append(_NO_TERM, shortcuts[numbers]).astype(np.int32))
    # A job's keys should fill the cache, so it takes more words where few of them have a term.
    words_per_job = _CHUNK_WORDS * int(np.clip(n_words // (len(word_terms) + 1), 1, 8))
    max_rows = 1 << (8 * key_type.itemsize - term_bits)
    jobs = [
        _CountingJob(slice_offsets(chunk.indptr, rows), chunk.codes, chunk_shortcuts)
        for chunk, chunk_shortcuts in zip(chunks, by_code, strict=True)
        for rows in weighted_chunks(chunk.indptr, words_per_job, max_rows=max_rows)
    ]

    def count(job: _CountingJob) -> tuple[Rows, Array]:
        lengths = np.empty(len(job.indptr) - 1, np.int64)
        capacity = (job.indptr[-1] - job.indptr[0]) * expected_terms_per_word
        while True:
            keys = np.empty(capacity, key_type)
            n_keys = _pack_keys(job.indptr, job.codes, job.shortcuts, word_indptr, word_terms, term_bits, keys, lengths)
            if n_keys >= 0:
                return _count_keys(keys[:n_keys], len(lengths), n_terms), lengths
            capacity *= 2

    # Each wave's codes and blocks are freed before the next, which then reuses their memory.
    n_codes = sum(int(job.indptr[-1] - job.indptr[0]) for job in jobs)
    counts = RowsBuilder(n_codes * expected_terms_per_word, n_jobs)
    lengths: list[Array] = []
    wave_size = _JOBS_PER_THREAD * thread_count(n_jobs)
    del chunks
    while jobs:
        blocks, wave_lengths = zip(*parallel_map(count, jobs[:wave_size], n_jobs), strict=True)
        del jobs[:wave_size]
        counts.add(blocks)
        lengths += wave_lengths
    return counts.finish(n_terms), np.concatenate(lengths)


def _term_shortcuts(indptr: Array, terms: Array) -> Array:
    """For each word, its term if it has just one, as most do. That saves the kernel two reads of the lexicon."""
    sizes = np.diff(indptr)
    first_terms = np.append(terms, 0)[indptr[:-1]]
    markers = np.where(sizes == 0, _NO_TERM, _SEVERAL_TERMS - np.arange(len(sizes)))
    return np.where(sizes == 1, first_terms, markers)


def _count_keys(keys: Array, n_rows: int, n_terms: int) -> Rows:
    """The sorted rows of counts, from keys that are in the order of their rows. `keys` may be overwritten."""
    term_bits = n_terms.bit_length()
    has_long_rows = len(keys) > _LONG_ROW_TOKENS * n_rows
    if has_long_rows:
        by_term = pooled_empty(n_terms, np.uint32)
        counts = np.empty(len(keys), np.int32)
        keys = keys[: _deduplicate(keys, term_bits, by_term, counts, keys)]
    rows = Rows(
        indptr=np.zeros(n_rows + 1, np.int64),
        indices=pooled_empty(len(keys), np.int32),
        data=np.empty(len(keys), np.int32),
    )
    n_entries = _run_length_encode(np.sort(keys), term_bits, rows)
    if has_long_rows:
        _restore_counts(keys, counts, term_bits, by_term, rows)
    return Rows(rows.indptr, rows.indices[:n_entries], downcast_counts(rows.data[:n_entries]))


def sum_weights(
    chunks: Sequence[WordRows], weights: dict[int, Array], lexicon: Lexicon, n_terms: int
) -> tuple[sparse.csr_array, Array]:
    """Like `count_terms` for weighted terms, where each word is one term and a row's length is its total weight.

    `weights` maps the number of a chunk to a weight for each of its codes. In the other chunks, each word weighs 1.
    """
    blocks = [
        Rows(chunk.indptr, lexicon.terms[chunk.numbers][chunk.codes], weights.get(number, np.ones(len(chunk.codes))))
        for number, chunk in enumerate(chunks)
    ]
    counts = stack_rows(blocks, n_terms)
    counts.sum_duplicates()
    return counts, row_sums(rows_of(counts))


def discount_pieces(
    counts: sparse.csr_array, chunks: Sequence[WordRows], pieces: Lexicon, piece_weight: float, n_jobs: int | None
) -> sparse.csr_array:
    """The `counts` of `chunks`, with each of the compounds' `pieces` counting `piece_weight`. No entry is added."""
    piece_counts, _ = count_terms(chunks, pieces, counts.shape[1], n_jobs)
    return counts - (1 - piece_weight) * piece_counts


@kernel
def _pack_keys(
    indptr: Array,
    codes: Array,
    shortcuts: Array,
    word_indptr: Array,
    word_terms: Array,
    term_bits: int,
    out_keys: Array,
    out_lengths: Array,
) -> Any:
    """Write the key ``row << term_bits | term`` of each token. Returns their number, or -1 if `out_keys` is too short.

    The first three arrays are a `_CountingJob`, the next two are the lexicon, and `out_lengths` has shape (n_rows,).
    `out_keys` must have room for a key per word, so that room need only be checked at a word with several terms.
    """
    one = np.uint64(1)
    size = np.uint64(0)
    for row in range(len(out_lengths)):
        length = indptr[row + 1] - indptr[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            shortcut = shortcuts[np.uint64(codes[at] + 1)]
            if shortcut >= 0:
                out_keys[size] = row << term_bits | shortcut
                size += one
            elif shortcut == _NO_TERM:
                length -= 1
            else:
                word = _SEVERAL_TERMS - shortcut
                start, end = word_indptr[word], word_indptr[word + 1]
                n_later_words = indptr[-1] - np.int64(at) - 1
                if np.int64(size) + end - start + n_later_words > len(out_keys):
                    return -1
                for token in range(np.uint64(start), np.uint64(end)):
                    out_keys[size] = row << term_bits | word_terms[token]
                    size += one
        out_lengths[row] = length
    return np.int64(size)


@kernel
def _deduplicate(keys: Array, term_bits: int, scratch_slots: Array, out_counts: Array, out_keys: Array) -> Any:
    """Write each distinct key once, with its count, and return their number. `out_keys` may be `keys`.

    `scratch_slots`, of shape (n_terms,), says where each term's latest key was written. It is never cleared, because a
    slot is trusted only if it holds the same key. The loop has no branch to mispredict.
    """
    size = np.uint64(0)
    for key in keys:
        term = np.uint64(key & ((1 << term_bits) - 1))
        slot = min(np.uint64(scratch_slots[term]), size)
        # The key is appended in any case, but `size` moves past it only if it is new.
        out_keys[size] = key
        out_counts[size] = 0
        slot = np.uint64(branchless_select(out_keys[slot] == key, np.int64(slot), np.int64(size)))
        scratch_slots[term] = slot
        size += np.uint64(slot == size)
        out_counts[slot] += 1
    return np.int64(size)


@kernel
def _run_length_encode(keys: Array, term_bits: int, out: Rows) -> int:
    """Write an entry of `out` for each run of equal sorted `keys`, and return the number of entries.

    Every key rewrites the current entry, so the loop has no branch to mispredict. `out.indptr` must start as zeros.
    """
    size = 0
    count = 0
    previous = np.int64(-1)
    for at in range(len(keys)):
        key = np.int64(keys[at])
        size += key != previous
        count = 1 + count * (key == previous)
        previous = key
        out.indices[np.uint64(size - 1)] = key & ((1 << term_bits) - 1)
        out.data[np.uint64(size - 1)] = count
        out.indptr[np.uint64((key >> term_bits) + 1)] = size
    for row in range(1, len(out.indptr)):  # An empty row ends where the row before it does.
        out.indptr[row] = max(out.indptr[row], out.indptr[row - 1])
    return size


@kernel
def _restore_counts(keys: Array, counts: Array, term_bits: int, scratch_counts: Array, out: Rows) -> None:
    """Copy the `counts` of the unsorted `keys` from `_deduplicate` to the sorted rows `out`.

    A row takes the same range in both orders, so its counts are scattered by term into `scratch_counts`, of shape
    (n_terms,), and gathered again.
    """
    for row in range(len(out.indptr) - 1):
        for at in range(np.uint64(out.indptr[row]), np.uint64(out.indptr[row + 1])):
            scratch_counts[np.uint64(keys[at] & ((1 << term_bits) - 1))] = counts[at]
        for at in range(np.uint64(out.indptr[row]), np.uint64(out.indptr[row + 1])):
            out.data[at] = scratch_counts[np.uint64(out.indices[at])]
