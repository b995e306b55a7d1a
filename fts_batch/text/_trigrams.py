"""A trigram index of words, which finds the candidates that may lie within a few edits of a given word."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import lower_bound, offsets_of, row_numbers
from fts_batch._runtime import Array, kernel, step

# Swapping two letters changes four trigrams, and any other edit changes three or fewer.
_MAX_TRIGRAMS_PER_EDIT = 4
# A batch of candidates ends once it has this many pairs.
_BUFFER = 1 << 16
_CODE_POINT_BITS = 21
_LETTER_MASK_BITS = 63


class _WordTrigrams(NamedTuple):
    """Word i has the trigrams ``indptr[i]:indptr[i + 1]``. With padding, they are two more than its letters."""

    indptr: Array
    trigrams: Array
    letter_masks: Array


class _Postings(NamedTuple):
    """The words that hold trigram t are ``words[indptr[t]:indptr[t + 1]]``.

    Words are numbered shortest first, so the words within a range of lengths lie together in each list.
    """

    indptr: Array
    words: Array
    n_trigrams: Array  # For each word.
    letter_masks: Array  # For each word.


class Trigrams:
    """An inverted index from trigrams to `words`, which is an array of strings that is sorted by length."""

    def __init__(self, words: Array) -> None:
        indexed = _word_trigrams(words)
        codes, distinct = pd.factorize(indexed.trigrams)
        self._trigrams = pd.Index(distinct)
        self._postings = _Postings(
            indptr=offsets_of(np.bincount(codes)),
            words=row_numbers(indexed.indptr)[np.argsort(codes, kind="stable")].astype(np.int32),
            n_trigrams=np.diff(indexed.indptr),
            letter_masks=indexed.letter_masks,
        )

    def candidates(self, words: Array, edits: Array) -> Iterator[tuple[Array, Array]]:
        """Yield batches of pairs, as numbers in `words` and numbers of indexed words. The next batch overwrites them.

        Word i is paired with every indexed word that shares a trigram with it and is within ``edits[i]`` edits, and
        with some that are further away. A batch has a bounded size, and holds all the pairs of its words.
        """
        queries = _word_trigrams(words)
        queries = queries._replace(trigrams=self._trigrams.get_indexer(queries.trigrams))
        n_indexed = len(self._postings.n_trigrams)
        n_shared = np.zeros(n_indexed, np.int32)
        pair_queries, pair_words = np.empty((2, n_indexed + _BUFFER), np.int32)
        next_query = 0
        while next_query < len(words):
            next_query, n_pairs = _find_candidates(
                self._postings, queries, edits, next_query, n_shared, pair_queries, pair_words
            )
            yield pair_queries[:n_pairs], pair_words[:n_pairs]


def letter_masks_of(words: pa.LargeStringArray) -> Array:
    """For each word, a 64-bit mask with a bit set for each of its letters. Different letters may share a bit."""
    return _word_trigrams(words.to_numpy(zero_copy_only=False)).letter_masks


def _word_trigrams(words: Array) -> _WordTrigrams:
    # Two zeros between neighbouring words pad both of them.
    padded = "\0\0".join(["", *words, ""])
    points = np.frombuffer(padded.encode("utf-32-le"), np.uint32).astype(np.int64)
    indptr = offsets_of(np.fromiter(map(len, words), np.int64, len(words)) + 2)
    trigrams = points[:-2] << 2 * _CODE_POINT_BITS | points[1:-1] << _CODE_POINT_BITS | points[2:]
    letter_masks = np.bitwise_or.reduceat(1 << points % _LETTER_MASK_BITS, indptr[:-1])
    return _WordTrigrams(indptr=indptr, trigrams=trigrams[: indptr[-1]], letter_masks=letter_masks)


@kernel
def _find_candidates(
    postings: _Postings,
    queries: _WordTrigrams,
    edits: Array,
    query: int,
    scratch_n_shared: Array,
    out_queries: Array,
    out_words: Array,
) -> tuple[int, int]:
    """Write pairs from `query` on, until another query's might not fit. Returns the next query and the number of pairs.

    `edits` has shape (n_queries,). `scratch_n_shared` has shape (n_indexed,), and is all zeros before and after.
    Three filters stand in for the edit distance: the words' lengths, their shared trigrams, and their sets of letters.
    """
    n_indexed = len(postings.n_trigrams)
    n_pairs = 0
    while query < len(edits) and n_pairs + n_indexed < len(out_words):
        trigrams = queries.trigrams[queries.indptr[query] : queries.indptr[query + 1]]
        max_edits = edits[query]

        # Only the words first:last have a length within reach.
        first = lower_bound(postings.n_trigrams, 0, n_indexed, len(trigrams) - max_edits)
        last = lower_bound(postings.n_trigrams, 0, n_indexed, len(trigrams) + max_edits + 1)

        # Count the trigrams that each of them shares with the query, and list each word when it is first met.
        end = n_pairs
        for trigram in trigrams:
            if trigram >= 0:
                words = postings.words[postings.indptr[trigram] : postings.indptr[trigram + 1]]
                for word in words[lower_bound(words, 0, len(words), first) : lower_bound(words, 0, len(words), last)]:
                    out_words[np.uint64(end)] = word
                    end += scratch_n_shared[np.uint64(word)] == 0
                    scratch_n_shared[np.uint64(word)] += 1

        # Keep the listed words that differ in few enough trigrams and letters.
        for word in out_words[n_pairs:end]:
            at = np.uint64(word)
            n_unshared = max(len(trigrams), postings.n_trigrams[at]) - scratch_n_shared[at]
            scratch_n_shared[at] = 0
            if n_unshared <= _MAX_TRIGRAMS_PER_EDIT * max_edits and _letters_are_near(
                queries.letter_masks[query], postings.letter_masks[at], max_edits
            ):
                out_queries[n_pairs] = query
                out_words[n_pairs] = word
                n_pairs += 1
        query += 1
    return query, n_pairs


@step
def _letters_are_near(left: int, right: int, edits: int) -> bool:
    """Whether `edits` edits could turn one letter mask into the other. Each removes and adds at most one letter."""
    removed = left & ~right
    added = right & ~left
    for _ in range(edits):  # Clear the lowest bit of each.
        removed &= removed - 1
        added &= added - 1
    return removed | added == 0
