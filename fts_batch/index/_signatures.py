"""Where two words may stand side by side: a bit-sliced signature file (Faloutsos and Christodoulakis, 1984).

The sequence of all words is cut into blocks. A pair of neighbouring keys sets its block's bit in three of 256 rows,
which takes a byte a word. One read of those rows then rules the pair out of most of 64 blocks. Words that need
not be neighbours have signatures of their own, in which each key is paired with itself.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._runtime import Array, even_chunks, in_threads, kernel, prefetch, step
from fts_batch.index._positions import Sequences
from fts_batch.text import BREAK

WORDS_PER_BLOCK = 32
WORDS_PER_COLUMN = 64 * WORDS_PER_BLOCK
_COLUMNS_PER_CHUNK = 256
_ROWS = 256
_MIXERS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


class Signatures(NamedTuple):
    """A pair counts in the block of its first word. A span counts by its first key alone."""

    bits: Array  # (_ROWS, n_columns), with a bit for each of a column's blocks.
    is_signed: Array  # For each key, whether it is the first key of every span that has it.


def signatures_of(text: Sequences, of_pairs: bool, n_jobs: int | None) -> Signatures:
    starts, keys = text.units.key_indptr, text.units.keys
    first_keys, is_signed = np.append(keys, -1)[starts[:-1]], np.ones(keys.max(initial=-1) + 1, bool)
    is_signed[keys[keys != np.repeat(first_keys, np.diff(starts))]] = False
    bits = np.empty((_ROWS, len(text.codes) // WORDS_PER_COLUMN + 1), np.int64)

    def sign(columns: slice) -> None:
        column = np.empty(_ROWS, np.int64)
        _sign(text.codes, text.units.indptr, first_keys, of_pairs, columns.start, columns.stop, column, bits)

    in_threads(sign, even_chunks(bits.shape[1], _COLUMNS_PER_CHUNK), n_jobs)
    return Signatures(bits, is_signed)


@step
def pair_hash(left: Any, right: Any) -> Any:
    """Of two keys, or two arrays of them. Its three highest bytes are the pair's rows."""
    return ((left + 1) * _MIXERS[0] ^ right) * _MIXERS[1]


@step
def blocks_with(bits: Array, pair: int, column: int) -> int:
    """A bit for each of the column's blocks that may hold the pair with this hash."""
    return bits[pair >> 56 & 255, column] & bits[pair >> 48 & 255, column] & bits[pair >> 40 & 255, column]


@step
def prefetch_blocks(bits: Array, pair: int, column: int) -> None:
    for shift in (56, 48, 40):
        prefetch(bits, (pair >> shift & 255) * bits.shape[1] + column)


@kernel
def _sign(
    codes: Array, spans: Array, keys: Array, of_pairs: bool, start: int, stop: int, scratch_column: Array, out: Array
) -> None:
    """A column is gathered where it lies side by side, and then written to its rows."""
    for column in range(start, stop):
        for row in range(_ROWS):
            scratch_column[row] = 0
        for at in range(column * WORDS_PER_COLUMN, min((column + 1) * WORDS_PER_COLUMN, len(codes))):
            word, following = codes[np.uint64(at)], codes[np.uint64(at + 1)] if at + 1 < len(codes) else BREAK
            block = 1 << (at // WORDS_PER_BLOCK & 63)
            if word != BREAK and of_pairs:
                _sign_word(word, following, spans, keys, block, scratch_column)
            elif word != BREAK:
                for span in range(spans[np.uint64(word)], spans[np.uint64(word + 1)]):
                    _mark(keys, span, span, block, scratch_column)
        for row in range(_ROWS):
            out[row, column] = scratch_column[row]


@step
def _sign_word(word: int, following: int, spans: Array, keys: Array, block: int, column: Array) -> None:
    """A word's pieces follow each other. It ends whole or in its last piece, and begins whole or in its first."""
    whole, last = spans[np.uint64(word)], spans[np.uint64(word + 1)] - 1
    for piece in range(whole + 1, last):
        _mark(keys, piece, piece + 1, block, column)
    if following != BREAK:
        first, end = spans[np.uint64(following)], spans[np.uint64(following + 1)]
        for right in range(first, min(first + 2, end)):
            _mark(keys, whole, right, block, column)
            if last > whole:
                _mark(keys, last, right, block, column)


@step
def _mark(keys: Array, left: int, right: int, block: int, column: Array) -> None:
    pair = pair_hash(keys[np.uint64(left)], keys[np.uint64(right)])
    for shift in (56, 48, 40):
        column[pair >> shift & 255] |= block
