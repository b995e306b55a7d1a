"""Which terms each distinct word gives, and in which roles."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Interner, Spans, gather, offsets_of, sort_order, spans_of
from fts_batch._runtime import Array
from fts_batch.text._compounds import WHOLE


class Lexicon(NamedTuple):
    """The tokens of each word: those of word i are ``indptr[i]:indptr[i + 1]`` of `terms` and `roles`."""

    indptr: Array
    terms: Array
    roles: Array

    @property
    def pieces(self) -> "Lexicon":
        """Without the whole words."""
        return self.where(self.roles != WHOLE)

    @property
    def has_pieces(self) -> Array:
        return np.diff(self.pieces.indptr) > 0

    @property
    def identities(self) -> Array:
        """A number that words share if their whole term is the same or, where they have none, all their terms are."""
        starts, ends = self.indptr[:-1], self.indptr[1:]
        if not len(self.terms):
            return starts
        is_whole = (self.roles.take(starts, mode="clip") == WHOLE) & (starts < ends)
        if (is_whole | (starts == ends)).all():
            return self.terms.take(starts, mode="clip")
        data = self.terms.astype(np.int32).view(np.uint8)
        return Interner(data, len(starts)).add(Spans(data, 4 * starts, 4 * np.where(is_whole, starts + 1, ends)))

    def where(self, kept: Array) -> "Lexicon":
        """Only the tokens in the mask `kept`."""
        return Lexicon(offsets_of(kept)[self.indptr], self.terms[kept], self.roles[kept])

    def renumbered(self, numbers: Array) -> "Lexicon":
        return self._replace(terms=numbers[self.terms].astype(np.int32))


def plain_lexicon(n_words: int) -> Lexicon:
    """Each word is its own term."""
    return Lexicon(np.arange(n_words + 1), np.arange(n_words, dtype=np.int32), np.full(n_words, WHOLE, np.uint8))


def sort_vocabulary(terms: pa.LargeStringArray) -> tuple[Array, pa.LargeStringArray]:
    """The place of each term in code point order, and the terms in that order."""
    order = sort_order(terms)
    numbers = np.empty(len(terms), np.int32)
    numbers[order] = np.arange(len(terms))
    return numbers, gather(spans_of(terms), order)
