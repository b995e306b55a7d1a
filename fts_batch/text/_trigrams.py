"""Finding the words that may lie within a few edits of another, through a sparse trigram matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import lower_bound, offsets_of, row_numbers
from fts_batch._runtime import Array, kernel, step

# Swapping two letters spoils four trigrams, and any other edit three or fewer.
_SPOILED_BY_AN_EDIT = 4
_BUFFER = 1 << 16


class _Profiles(NamedTuple):
    """Word i has the trigrams ``indptr[i]:indptr[i + 1]``, two more than it has letters, and a bit for each letter."""

    indptr: Array
    trigrams: Array
    letters: Array


class _Matrix(NamedTuple):
    """Trigrams x words. Words are numbered shortest first, so a range of lengths is a stretch of each row."""

    indptr: Array
    words: Array
    sizes: Array
    letters: Array


class Trigrams:
    """An index of `words`, an array of strings that is sorted by length."""

    def __init__(self, words: Array) -> None:
        profiles = _profiles(words)
        codes, distinct = pd.factorize(profiles.trigrams)
        owners = row_numbers(profiles.indptr)[np.argsort(codes, kind="stable")].astype(np.int32)
        self._known = pd.Index(distinct)
        self._matrix = _Matrix(offsets_of(np.bincount(codes)), owners, np.diff(profiles.indptr), profiles.letters)

    def candidates(self, words: Array, edits: Array) -> Iterator[tuple[Array, Array]]:
        """Pairs of a word and an indexed one, in batches of bounded size that each have all of a word's pairs.

        They include all that share a trigram and are within its `edits`.
        """
        profiles = _profiles(words)
        profiles = profiles._replace(trigrams=self._known.get_indexer(profiles.trigrams))
        n_indexed, done = len(self._matrix.sizes), 0
        shared, (asked, found) = np.zeros(n_indexed, np.int32), np.empty((2, n_indexed + _BUFFER), np.int32)
        while done < len(words):
            done, size = _candidates(self._matrix, profiles, edits, done, shared, asked, found)
            yield asked[:size], found[:size]


def _profiles(words: Array) -> _Profiles:
    # Two zeros between words pad both of them.
    points = np.frombuffer("\0\0".join(["", *words, ""]).encode("utf-32-le"), np.uint32).astype(np.int64)
    indptr = offsets_of(np.fromiter(map(len, words), np.int64, len(words)) + 2)
    letters = np.bitwise_or.reduceat(1 << points % 63, indptr[:-1])
    return _Profiles(indptr, (points[:-2] << 42 | points[1:-1] << 21 | points[2:])[: indptr[-1]], letters)


@kernel
def _candidates(
    matrix: _Matrix,
    asked: _Profiles,
    edits: Array,
    word: int,
    scratch_shared: Array,
    out_asked: Array,
    out_found: Array,
) -> tuple[int, int]:
    """Go on from `word` until the output may be full. Returns the next word and the number of pairs."""
    size, n_indexed = 0, len(matrix.sizes)
    while word < len(edits) and size + n_indexed < len(out_found):
        trigrams, limit, end = asked.trigrams[asked.indptr[word] : asked.indptr[word + 1]], edits[word], size
        first = lower_bound(matrix.sizes, 0, n_indexed, len(trigrams) - limit)
        last = lower_bound(matrix.sizes, 0, n_indexed, len(trigrams) + limit + 1)
        for trigram in trigrams:
            if trigram >= 0:
                row = matrix.words[matrix.indptr[trigram] : matrix.indptr[trigram + 1]]
                for other in row[lower_bound(row, 0, len(row), first) : lower_bound(row, 0, len(row), last)]:
                    out_found[np.uint64(end)] = other
                    end += scratch_shared[np.uint64(other)] == 0
                    scratch_shared[np.uint64(other)] += 1
        for other in out_found[size:end]:
            at = np.uint64(other)
            unshared = max(len(trigrams), matrix.sizes[at]) - scratch_shared[at]
            scratch_shared[at] = 0
            if unshared <= _SPOILED_BY_AN_EDIT * limit and _letters_near(
                asked.letters[word], matrix.letters[at], limit
            ):
                out_asked[size], out_found[size] = word, other
                size += 1
        word += 1
    return word, size


@step
def _letters_near(left: int, right: int, edits: int) -> bool:
    """An edit removes at most one letter and adds at most one."""
    removed, added = left & ~right, right & ~left
    for _ in range(edits):
        removed, added = removed & (removed - 1), added & (added - 1)
    return removed | added == 0


def letters_of(words: pa.LargeStringArray) -> Array:
    """For each word, a bit for each of its letters."""
    return _profiles(words.to_numpy(zero_copy_only=False)).letters
