"""The words that are fewest edits from another."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import OSA
from rapidfuzz.process import cpdist

from fts_batch._arrays import Hits, best_of, join_hits, row_numbers
from fts_batch._runtime import Array, even_chunks, in_threads
from fts_batch.spelling._words import plain_forms
from fts_batch.text import Analyzer, Trigrams

# A word of at least this many characters may be one, two and three edits from its correction.
_LENGTH_FOR_EDITS = (3, 5, 8)
_WORDS_PER_CHUNK = 2048
# With all its accents. A word with more than this for each letter of the longest known one is near nothing.
_MOST_BYTES_A_LETTER = 16


class Nearest:
    """An index of `words`, which it numbers by falling `doc_freq` and then in the order given."""

    def __init__(self, words: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer) -> None:
        order, self._analyzer = np.argsort(-doc_freq, kind="stable"), analyzer
        self.words, self.doc_freq = words.take(order), doc_freq[order]
        self._strings = self.words.to_numpy(zero_copy_only=False)
        self._by_length = np.argsort(pc.utf8_length(self.words).to_numpy(), kind="stable")
        self._trigrams = Trigrams(self._strings[self._by_length])
        self._most_bytes = _MOST_BYTES_A_LETTER * (max(map(len, self._strings[self._by_length[-1:]]), default=0) + 3)

    def find(self, words: pa.LargeStringArray, n: int, n_jobs: int, enough: int | None = None) -> Hits:
        """Each word's `n` nearest, but no further edit once it has `enough`. The scores are minus the distances."""
        is_short = pc.less_equal(pc.binary_length(words), self._most_bytes)
        plain = plain_forms(pc.if_else(is_short, words, pa.scalar("", words.type)), self._analyzer)
        limits = np.searchsorted(_LENGTH_FOR_EDITS, pc.utf8_length(plain).to_numpy(), side="right")
        limits[~is_short.to_numpy(zero_copy_only=False)] = -1
        strings = plain.to_numpy(zero_copy_only=False)
        chunks = even_chunks(len(words), _WORDS_PER_CHUNK)
        return join_hits(
            in_threads(lambda rows: self._search(strings[rows], limits[rows], n, enough or n), chunks, n_jobs)
        )

    def _search(self, words: Array, limits: Array, n: int, enough: int) -> Hits:
        """Widen the search an edit at a time, since most words need only the first and narrowest."""
        parts, counts = [np.empty((3, 0), np.int64)], np.zeros(len(words), np.int64)
        for edits in range(1, len(_LENGTH_FOR_EDITS) + 1):
            waiting = np.flatnonzero((counts < enough) & (limits >= (edits if edits > 1 else 0)))
            reach = np.minimum(limits[waiting], edits)
            for asked, found in self._trigrams.candidates(words[waiting], reach):
                found = self._by_length[found]
                distances = cpdist(words[waiting[asked]], self._strings[found], scorer=OSA.distance).astype(np.int64)
                new = (distances <= reach[asked]) & ((distances == edits) | (edits == 1))
                best = best_of(waiting[asked[new]], found[new], -distances[new], len(words), n)
                parts.append(np.array([row_numbers(best.indptr), best.docs, best.scores]))
                counts += np.diff(best.indptr)
        asked, found, scores = np.hstack(parts)
        return best_of(asked, found, scores, len(words), n)
