"""The order of an index's words, for phrases and proximity.

Positions are kept as a forward index, in which each field of each document is its sequence of words. That is the form
that scoring given pairs needs. A search avoids reading most of it through signatures, which are made on first use.

The signatures are a bit-sliced signature file (Faloutsos and Christodoulakis, 1984). The sequence of all words is cut
into blocks. Each pair of neighbouring keys is hashed to three of 256 rows, and sets its block's bit in them. The file
takes one byte per word. One read of those three rows then rules the pair out of most of 64 blocks. Words that need not
be neighbours use a second file, in which each key is paired with itself.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import StringTable, offsets_of, row_numbers
from fts_batch._runtime import Array, even_chunks, kernel, parallel_map, prefetch, step
from fts_batch.text import BREAK, Analyzer, PhraseUnits, WordRows, map_numbers, phrase_units_of

# The bit of a word's mask that no key sets. It marks compounds, and `BREAK`.
IRREGULAR = -(1 << 63)

WORDS_PER_BLOCK = 32
# A column of the signatures has a 64-bit integer in each row, with a bit for each of its blocks.
_BLOCKS_PER_COLUMN = 64
WORDS_PER_COLUMN = _BLOCKS_PER_COLUMN * WORDS_PER_BLOCK
_COLUMNS_PER_JOB = 256
_N_ROWS = 256
_ROW_MASK = _N_ROWS - 1
# A pair's three rows are the three highest bytes of its hash.
_ROW_SHIFTS = (56, 48, 40)
_HASH_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)


class Positions(NamedTuple):
    """Field f of document d is row ``f * n_docs + d``, which is ``codes[indptr[row]:indptr[row + 1]]``.

    A code is either `BREAK` or the number in `vocabulary` of a word as written.
    """

    vocabulary: pa.LargeStringArray
    indptr: Array
    codes: Array


def stack_positions(chunks: list[WordRows], vocabulary: pa.LargeStringArray, n_jobs: int | None = 1) -> Positions:
    """Concatenate the rows of `chunks`, with their codes renumbered into `vocabulary`."""
    row_sizes = np.concatenate([np.diff(chunk.indptr) for chunk in chunks])
    chunk_starts = offsets_of(np.array([chunk.indptr[-1] - chunk.indptr[0] for chunk in chunks]))
    codes = np.empty(chunk_starts[-1], np.int32)
    # `BREAK` is -1, so it wraps around to a table's last entry.
    tables = map_numbers(chunks, lambda numbers: np.append(numbers, BREAK).astype(np.int32))

    def copy(number: int) -> None:
        chunk = chunks[number]
        source = chunk.codes[chunk.indptr[0] : chunk.indptr[-1]]
        tables[number].take(source, out=codes[chunk_starts[number] : chunk_starts[number + 1]], mode="wrap")

    parallel_map(copy, range(len(chunks)), n_jobs)
    return Positions(vocabulary, offsets_of(row_sizes), codes)


class ForwardIndex(NamedTuple):
    """`Positions` as kernels take them, with the units and keys by which a phrase may match each word."""

    indptr: Array
    codes: Array
    units: PhraseUnits
    masks: Array  # The `key_masks` of each word. The last entry is for `BREAK`, and has every bit set.
    n_docs: int


def forward_index_of(
    positions: Positions, analyzer: Analyzer, n_docs: int, key_table: StringTable | None = None
) -> tuple[ForwardIndex, StringTable]:
    """The positions for kernels, and the table that numbers their keys. A given `key_table` makes other keys -1."""
    units, keys, _ = phrase_units_of(positions.vocabulary, analyzer, is_query=False)
    if key_table is None:
        key_table = StringTable(keys)
    else:
        units = units._replace(keys=key_table.find(keys)[units.keys].astype(units.keys.dtype))
    word_masks = key_masks(units.key_indptr[units.indptr], units.keys)
    word_masks[np.diff(units.indptr) > 1] |= IRREGULAR
    sequences = ForwardIndex(
        indptr=positions.indptr.astype(np.int64, copy=False),
        codes=positions.codes,
        units=units,
        masks=np.append(word_masks, -1),
        n_docs=n_docs,
    )
    return sequences, key_table


def key_masks(indptr: Array, keys: Array) -> Array:
    """A 64-bit mask for each row of `keys`. Rows whose masks share no bit share no key. Negative keys set no bit."""
    masks = np.zeros(len(indptr) - 1, np.int64)
    np.bitwise_or.at(masks, row_numbers(indptr), (keys >= 0) << (keys % 63))
    return masks


class Signatures(NamedTuple):
    """A pair is recorded in the block of its first word. A unit with several keys is recorded by its first key only."""

    bits: Array  # Of shape (256, n_columns).
    # For each key, whether it is the first key of every unit that has it. Only then can the bits rule it out.
    is_signed: Array


def signatures_of(sequences: ForwardIndex, of_pairs: bool, n_jobs: int | None) -> Signatures:
    """The signatures of neighbouring pairs of keys or, without `of_pairs`, of single keys."""
    unit_indptr, key_indptr, keys = sequences.units
    first_keys = np.append(keys, -1)[key_indptr[:-1]]
    is_later_key = keys != np.repeat(first_keys, np.diff(key_indptr))
    is_signed = np.ones(keys.max(initial=-1) + 1, bool)
    is_signed[keys[is_later_key]] = False
    n_columns = len(sequences.codes) // WORDS_PER_COLUMN + 1
    bits = np.empty((_N_ROWS, n_columns), np.int64)

    def fill(columns: slice) -> None:
        scratch = np.empty(_N_ROWS, np.int64)
        _fill_columns(sequences.codes, unit_indptr, first_keys, of_pairs, columns.start, columns.stop, scratch, bits)

    parallel_map(fill, even_chunks(n_columns, _COLUMNS_PER_JOB), n_jobs)
    return Signatures(bits, is_signed)


@step
def pair_hash(left: Any, right: Any) -> Any:
    """The hash of two keys, or of two arrays of keys."""
    return ((left + 1) * _HASH_MULTIPLIERS[0] ^ right) * _HASH_MULTIPLIERS[1]


@step
def blocks_with(bits: Array, pair: int, column: int) -> int:
    """A bit for each of the column's blocks that may hold the pair of keys whose hash is `pair`."""
    first, second, third = _ROW_SHIFTS
    return (
        bits[pair >> first & _ROW_MASK, column]
        & bits[pair >> second & _ROW_MASK, column]
        & bits[pair >> third & _ROW_MASK, column]
    )


@step
def prefetch_blocks(bits: Array, pair: int, column: int) -> None:
    """Start to load what `blocks_with` will read."""
    for shift in _ROW_SHIFTS:
        prefetch(bits, (pair >> shift & _ROW_MASK) * bits.shape[1] + column)


@kernel
def _fill_columns(
    codes: Array,
    unit_indptr: Array,
    unit_keys: Array,
    of_pairs: bool,
    start: int,
    stop: int,
    scratch_column: Array,
    out: Array,
) -> None:
    """Fill the columns ``start:stop`` of `out`, of shape (256, n_columns). `unit_keys` has each unit's first key.

    A column's entries lie far apart in `out`, so it is built in the contiguous `scratch_column` and then copied.
    """
    for column in range(start, stop):
        for row in range(_N_ROWS):
            scratch_column[row] = 0
        for at in range(column * WORDS_PER_COLUMN, min((column + 1) * WORDS_PER_COLUMN, len(codes))):
            word = codes[np.uint64(at)]
            next_word = codes[np.uint64(at + 1)] if at + 1 < len(codes) else BREAK
            block_bit = 1 << (at // WORDS_PER_BLOCK & _BLOCKS_PER_COLUMN - 1)
            if word != BREAK and of_pairs:
                _record_pairs(word, next_word, unit_indptr, unit_keys, block_bit, scratch_column)
            elif word != BREAK:
                for unit in range(unit_indptr[np.uint64(word)], unit_indptr[np.uint64(word + 1)]):
                    _record_pair(unit_keys, unit, unit, block_bit, scratch_column)
        for row in range(_N_ROWS):
            out[row, column] = scratch_column[row]


@step
def _record_pairs(
    word: int, next_word: int, unit_indptr: Array, unit_keys: Array, block_bit: int, column: Array
) -> None:
    """Record the pairs of neighbouring pieces inside `word`, and the pairs that lead from it into `next_word`.

    A phrase may leave a word by its whole or its last piece, and enter the next by its whole or its first piece.
    """
    whole = unit_indptr[np.uint64(word)]
    last_piece = unit_indptr[np.uint64(word + 1)] - 1
    for piece in range(whole + 1, last_piece):
        _record_pair(unit_keys, piece, piece + 1, block_bit, column)
    if next_word != BREAK:
        next_whole = unit_indptr[np.uint64(next_word)]
        next_end = unit_indptr[np.uint64(next_word + 1)]
        for right in range(next_whole, min(next_whole + 2, next_end)):
            _record_pair(unit_keys, whole, right, block_bit, column)
            if last_piece > whole:
                _record_pair(unit_keys, last_piece, right, block_bit, column)


@step
def _record_pair(unit_keys: Array, left: int, right: int, block_bit: int, column: Array) -> None:
    pair = pair_hash(unit_keys[np.uint64(left)], unit_keys[np.uint64(right)])
    for shift in _ROW_SHIFTS:
        column[pair >> shift & _ROW_MASK] |= block_bit
