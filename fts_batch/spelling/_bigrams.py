"""How likely a word is after another: a bigram model of the corpus, with absolute discounting."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import StringTable, gather, intern, row_numbers, spans_of
from fts_batch._runtime import Array
from fts_batch.spelling._words import pieces_of, plain_forms
from fts_batch.text import BREAK, Analyzer

_CODES_PER_CHUNK = 1 << 20
_DISCOUNT = 0.9


class Bigrams:
    """Counts of the folded words of some positions, stop words included, and of their pairs.

    A compound counts both whole and as its pieces. The `others` get numbers too, even if they never count.
    The number -1 is no word, or an unknown one.
    """

    def __init__(
        self, written: pa.LargeStringArray, indptr: Array, codes: Array, others: pa.LargeStringArray, analyzer: Analyzer
    ) -> None:
        spans, ends = pieces_of(spans_of(written), analyzer)
        plain = plain_forms(pa.concat_arrays([written, gather(spans)]), analyzer)
        numbers, self.words = intern(spans_of(pa.concat_arrays([plain, others])))
        wholes, pieces, owners = numbers[: len(written)], numbers[len(written) : len(plain)], row_numbers(ends)
        n_words, (uses, written_pairs) = len(self.words), _count(indptr, codes, len(written))

        def forms(places: Array) -> sparse.csr_array:
            """Written words x words: each one whole, and its pieces at `places`."""
            rows, columns = np.append(np.arange(len(wholes)), owners[places]), np.append(wholes, pieces[places])
            return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(wholes), n_words)).sign()

        is_last, is_first = np.diff(owners, append=-1) != 0, np.diff(owners, prepend=-1) != 0
        inner = (uses[owners[~is_last]], (pieces[~is_last], pieces[~is_first]))
        pairs = sparse.csr_array(inner, (n_words, n_words)) + forms(is_last).T @ written_pairs @ forms(is_first)
        pairs.sum_duplicates()
        self._table = StringTable(self.words)
        self._keys = np.append(row_numbers(pairs.indptr) << 32 | pairs.indices, np.iinfo(np.int64).max)
        self._pair_counts = np.append(pairs.data, 0)
        # Each of these has a last entry for -1.
        self.counts = np.append(uses @ forms(np.arange(len(pieces))), 0)
        self._shares = np.maximum(self.counts, 1) / max(self.counts.sum(), 1)
        totals = np.append(pairs @ np.ones(n_words), 0)
        self._totals = np.maximum(totals, 1)
        self._unseen = np.where(totals > 0, _DISCOUNT * np.append(np.diff(pairs.indptr), 0) / self._totals, 1)

    def find(self, words: pa.LargeStringArray) -> Array:
        """The number of each folded word."""
        return self._table.find(words)

    def pair_counts(self, left: Array, right: Array) -> Array:
        keys = left << 32 | right
        places = np.searchsorted(self._keys, keys)
        return np.where(self._keys[places] == keys, self._pair_counts[places], 0)

    def log_after(self, left: Array, right: Array) -> Array:
        """log P(right | left). What is taken off each seen pair is shared among all words by their counts."""
        seen = np.maximum(self.pair_counts(left, right) - _DISCOUNT, 0) / self._totals[left]
        return np.log(seen + self._unseen[left] * self._shares[right])

    def log_between(self, before: Array, first: Array, last: Array, after: Array) -> Array:
        """How well words from `first` to `last` fit between two others."""
        return self.log_after(before, first) + np.where(after >= 0, self.log_after(last, after), 0)


def _count(indptr: Array, codes: Array, n_words: int) -> tuple[Array, sparse.csr_array]:
    """How often each code occurs, and how often each follows another within a value of a field."""
    uses, pairs, start = np.zeros(n_words), sparse.csr_array((n_words, n_words)), 0
    while start < len(codes):
        # Chunks grow with the table, so that adding them to it takes linear time in all.
        stop = min(start + max(_CODES_PER_CHUNK, pairs.nnz // 4), len(codes))
        left, right = codes[start:stop], np.append(codes[start + 1 : stop + 1], np.int32(BREAK))[: stop - start]
        right[indptr[slice(*np.searchsorted(indptr, [start, stop], side="right"))] - start - 1] = BREAK
        kept = (left != BREAK) & (right != BREAK)
        uses += np.bincount(left[left != BREAK], minlength=n_words)
        pairs = pairs + sparse.csr_array((np.ones(kept.sum()), (left[kept], right[kept])), pairs.shape)
        start = stop
    return uses, pairs
