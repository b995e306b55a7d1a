"""Spelling in context, by a noisy channel model.

The best correction has the highest log probability between its neighbours, under a bigram model of the corpus, less a
cost for each typing error that it assumes. A space too many or too few is such an error too.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Spans,
    StringTable,
    best_of,
    gather_strings,
    intern,
    offsets_of,
    row_entries,
    row_numbers,
    spans_of,
    string_buffers,
)
from fts_batch._runtime import Array
from fts_batch.spelling._words import (
    Dictionary,
    folded_forms,
    is_continuation,
    is_exempt,
    is_fragment,
    pieces_of,
    replace_words,
    take_spans,
)
from fts_batch.text import BREAK, Analyzer, find_words, is_stopword, letter_masks_of

# The costs of typing errors are in nats, and were chosen on the GCIDE dictionary.
_EDIT_COST = 8.0
_FIRST_LETTER_COST = 3.0  # Added if the first letter is wrong.
_STRAY_LETTER_COST = 4.0  # Added for each typed letter that the correction does not have at all.
_SPLIT_COST = 8.0
_JOIN_COST = 5.0
# Two words are joined only if the corpus has them as one word this many times as often as side by side.
_MIN_JOIN_RATIO = 10
_CANDIDATES_PER_WORD = 16

_DISCOUNT = 0.9
_CODES_PER_CHUNK = 1 << 20
_NO_WORD = -1  # The bigram model's number for an unknown word, and for the lack of a neighbour.


class _TypedWords(NamedTuple):
    """The words of some texts in one sequence, with each compound as its pieces."""

    spans: Spans
    numbers: Array  # In the bigram model.
    has_previous: Array  # False for the first word of a text.
    is_whole: Array  # False for a piece of a compound.

    def before(self, positions: Array) -> Array:
        """The number of the word before each of these."""
        previous = np.where(self.has_previous, np.roll(self.numbers, 1), _NO_WORD)
        return np.append(previous, _NO_WORD)[positions]

    def after(self, positions: Array) -> Array:
        """The number of the word after each of these."""
        following = np.where(self.has_previous, self.numbers, _NO_WORD)
        return np.append(following, _NO_WORD)[positions + 1]


class _Candidates(NamedTuple):
    """Possible corrections. Each is one word, which is both its first and its last, or is split into two."""

    typed: Array  # Which typed word it corrects.
    first_words: Array
    last_words: Array
    scores: Array  # The part of the score that does not depend on the neighbours.
    is_split: Array

    def take(self, chosen: Array) -> "_Candidates":
        return _Candidates(*(column[chosen] for column in self))


class ContextCorrector:
    """Corrects to the dictionary's words, and to stop words that occur at least `min_count` times."""

    def __init__(self, model: "BigramModel", dictionary: Dictionary, analyzer: Analyzer, min_count: int) -> None:
        self._model = model
        self._analyzer = analyzer
        self._min_count = min_count
        if analyzer.stopwords and not analyzer.pretokenized:
            is_stop = is_stopword(model.words, frozenset(analyzer.stopwords), analyzer)
            stop_words = np.flatnonzero(is_stop & (model.counts[:-1] >= min_count))
            words = pa.concat_arrays([dictionary.words, model.words.take(stop_words)])
            dictionary = Dictionary(words, np.append(dictionary.doc_freq, model.counts[stop_words]), analyzer)
        self._dictionary = dictionary
        self._model_numbers = model.find(dictionary.words)
        self._is_in_dictionary = np.isin(np.arange(len(model.counts)), self._model_numbers)

    def join_words(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        """The texts with those pairs of neighbours joined that the corpus clearly writes as one word."""
        if self._analyzer.pretokenized:
            return texts
        model = self._model
        words = self._typed_words(texts)
        at, joined = self._joinable_pairs(words)

        left = words.numbers[at]
        right = words.numbers[at + 1]
        before = words.before(at)
        after = words.after(at + 1)
        score_apart = model.log_between(before, left, right, after) + model.log_after(left, right)
        gains = model.log_between(before, joined, joined, after) - _JOIN_COST - score_apart
        is_joined = (gains > 0) & (model.counts[joined] >= _MIN_JOIN_RATIO * model.pair_counts(left, right))
        for half in (take_spans(words.spans, at), take_spans(words.spans, at + 1)):
            is_joined &= ~(is_exempt(gather_strings(half), self._analyzer) | is_fragment(half, texts))

        # A word that could join either neighbour takes the one with the larger gain, or in a tie the one before it.
        gain_at = np.zeros(len(words.numbers) + 1)
        gain_at[at[is_joined]] = gains[is_joined]
        is_joined &= (gains > gain_at[at - 1]) & (gains >= gain_at[at + 1])
        replacements = model.words.take(joined[is_joined])
        return replace_words(texts, _pair_spans(words.spans, at[is_joined]), replacements, self._analyzer)

    def _joinable_pairs(self, words: _TypedWords) -> tuple[Array, Array]:
        """The positions of the words that make a dictionary word with the next, and the model's number for that word.

        Both must be whole words, with one space between them.
        """
        data, starts, ends = words.spans
        are_whole_neighbours = words.has_previous[1:] & words.is_whole[1:] & words.is_whole[:-1]
        at = np.flatnonzero(are_whole_neighbours & (starts[1:] == ends[:-1] + 1))
        at = at[data[ends[at]] == ord(" ")]
        without_spaces = pc.replace_substring(gather_strings(_pair_spans(words.spans, at)), " ", "")
        joined = self._numbers_of(spans_of(without_spaces))
        is_word = self._is_in_dictionary[joined]
        return at[is_word], joined[is_word]

    def correct_words(self, texts: pa.LargeStringArray, unknown: Spans) -> pa.LargeStringArray:
        """The texts with each of the `unknown` words replaced by its best candidate, if it has any."""
        model = self._model
        words = self._typed_words(texts)
        positions = np.searchsorted(words.spans.starts, unknown.starts)
        candidates = self._candidates(unknown, can_split=words.is_whole[positions])

        def choose(before: Array, after: Array) -> _Candidates:
            """The best candidate of each unknown word that has any, between these neighbours."""
            typed = candidates.typed
            fit = model.log_between(before[typed], candidates.first_words, candidates.last_words, after[typed])
            best = best_of(typed, np.arange(len(typed)), candidates.scores + fit, len(positions), 1)
            return candidates.take(best.docs)

        # A neighbour may be misspelled too. So choose once between the words as typed, and again between those choices.
        guesses = choose(words.before(positions), words.after(positions))
        words.numbers[positions[guesses.typed]] = guesses.last_words
        before = words.before(positions)
        words.numbers[positions[guesses.typed]] = guesses.first_words
        after = words.after(positions)
        chosen = choose(before, after)

        first_words = model.words.take(chosen.first_words)
        last_words = model.words.take(chosen.last_words)
        both_words = pc.binary_join_element_wise(first_words, last_words, pa.scalar(" ", first_words.type))
        replacements = pc.if_else(chosen.is_split, both_words, first_words)
        return replace_words(texts, take_spans(unknown, chosen.typed), replacements, self._analyzer)

    def _candidates(self, unknown: Spans, can_split: Array) -> _Candidates:
        """The candidates for each of the `unknown` words. They are searched for once for each distinct word."""
        codes, distinct = intern(unknown)
        folded_words = folded_forms(distinct, self._analyzer)
        by_kind = zip(self._near_words(distinct, folded_words), self._splits(folded_words), strict=True)
        of_distinct = _Candidates(*(np.concatenate(columns) for columns in by_kind))

        order = np.argsort(of_distinct.typed, kind="stable")
        indptr = offsets_of(np.bincount(of_distinct.typed, minlength=len(distinct)))
        occurrences, entries = row_entries(indptr, codes)
        entries = order[entries]
        is_allowed = can_split[occurrences] | ~of_distinct.is_split[entries]
        return of_distinct.take(entries[is_allowed])._replace(typed=occurrences[is_allowed])

    def _near_words(self, typed: pa.LargeStringArray, folded_words: pa.LargeStringArray) -> _Candidates:
        # Only the smallest distance that has a candidate is searched. One more edit mends little, and takes far longer.
        hits = self._dictionary.nearest(typed, _CANDIDATES_PER_WORD, n_jobs=1, enough=1)
        rows = row_numbers(hits.indptr)
        misspellings = folded_words.take(rows)
        corrections = self._dictionary.words.take(hits.docs)
        scores = _EDIT_COST * hits.scores
        scores -= _FIRST_LETTER_COST * _differ_in_first_letter(misspellings, corrections)
        scores -= _STRAY_LETTER_COST * _count_stray_letters(misspellings, corrections)
        numbers = self._model_numbers[hits.docs]
        return _Candidates(
            typed=rows, first_words=numbers, last_words=numbers, scores=scores, is_split=np.zeros(len(rows), bool)
        )

    def _splits(self, folded_words: pa.LargeStringArray) -> _Candidates:
        """The ways to cut each word into two that often stand side by side. The user's own tokens are never cut."""
        model = self._model
        data, offsets = string_buffers(folded_words[:0] if self._analyzer.pretokenized else folded_words)
        cuts = offsets[0] + np.flatnonzero(~is_continuation(data[offsets[0] : offsets[-1]]))
        rows = np.searchsorted(offsets, cuts, side="right") - 1

        first_words = model.find(gather_strings(Spans(data, offsets[rows], cuts)))
        starts_with_word = self._is_in_dictionary[first_words]
        rows = rows[starts_with_word]
        cuts = cuts[starts_with_word]
        first_words = first_words[starts_with_word]

        ends = offsets[rows + 1]
        last_words = model.find(gather_strings(Spans(data, cuts, ends)))
        is_common_pair = model.pair_counts(first_words, last_words) >= self._min_count
        is_lone_s = (data[cuts] == ord("s")) & (ends - cuts == 1)  # The corpus has it only from possessives.
        is_kept = self._is_in_dictionary[last_words] & is_common_pair & ~is_lone_s
        first_words = first_words[is_kept]
        last_words = last_words[is_kept]
        return _Candidates(
            typed=rows[is_kept],
            first_words=first_words,
            last_words=last_words,
            scores=model.log_after(first_words, last_words) - _SPLIT_COST,
            is_split=np.ones(len(first_words), bool),
        )

    def _typed_words(self, texts: pa.LargeStringArray) -> _TypedWords:
        words, word_indptr = find_words(texts, self._analyzer)
        pieces, piece_indptr = pieces_of(words, self._analyzer)
        text_of_piece = row_numbers(piece_indptr[word_indptr])
        word_sizes = (words.ends - words.starts)[row_numbers(piece_indptr)]
        return _TypedWords(
            spans=pieces,
            numbers=self._numbers_of(pieces),
            has_previous=np.diff(text_of_piece, prepend=-1) == 0,
            is_whole=pieces.ends - pieces.starts == word_sizes,
        )

    def _numbers_of(self, words: Spans) -> Array:
        """The model's numbers for words as typed."""
        codes, distinct = intern(words)
        return self._model.find(folded_forms(distinct, self._analyzer))[codes]


def _pair_spans(words: Spans, at: Array) -> Spans:
    """From the start of each of these words to the end of the next."""
    return Spans(words.data, words.starts[at], words.ends[at + 1])


def _differ_in_first_letter(typed: pa.LargeStringArray, meant: pa.LargeStringArray) -> Array:
    differ = pc.not_equal(pc.utf8_slice_codeunits(typed, 0, 1), pc.utf8_slice_codeunits(meant, 0, 1))
    return differ.to_numpy(zero_copy_only=False)


def _count_stray_letters(typed: pa.LargeStringArray, meant: pa.LargeStringArray) -> Array:
    """How many distinct letters were typed that the meant word lacks. Most typos drop, double or swap its own."""
    strays = letter_masks_of(typed) & ~letter_masks_of(meant)
    return np.unpackbits(strays.view(np.uint8)).reshape(-1, 64).sum(axis=1)


class BigramModel:
    """A bigram language model of a corpus's folded words, stop words included, with absolute discounting.

    It is made from an index's positions, in which row r is ``codes[indptr[r]:indptr[r + 1]]`` and a code is a place in
    `written`. A compound counts both whole and as its pieces. The `extra_words` get numbers even if they never occur.

    Attributes
    ----------
    words : Arrow strings
    counts : array
        How often each word occurs. Like every array by word here, it has one more entry, for the number -1.
    """

    def __init__(
        self,
        written: pa.LargeStringArray,
        indptr: Array,
        codes: Array,
        extra_words: pa.LargeStringArray,
        analyzer: Analyzer,
    ) -> None:
        piece_spans, piece_indptr = pieces_of(spans_of(written), analyzer)
        folded_words = folded_forms(pa.concat_arrays([written, gather_strings(piece_spans)]), analyzer)
        numbers, self.words = intern(spans_of(pa.concat_arrays([folded_words, extra_words])))
        self._table = StringTable(self.words)
        n_words = len(self.words)
        wholes = numbers[: len(written)]
        pieces = numbers[len(written) : len(folded_words)]
        written_of_piece = row_numbers(piece_indptr)

        def readings(chosen_pieces: Array) -> sparse.csr_array:
            """Written words x the model's words, with a 1 for the whole word and for each of its chosen pieces."""
            rows = np.append(np.arange(len(wholes)), written_of_piece[chosen_pieces])
            columns = np.append(wholes, pieces[chosen_pieces])
            return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(wholes), n_words)).sign()

        written_counts, written_pairs = _count_words_and_pairs(indptr, codes, len(written))
        self.counts = np.append(written_counts @ readings(np.arange(len(pieces))), 0)

        # Within a compound, each piece follows the one before. Between two written words, the first ends whole or in
        # its last piece, and the second starts whole or in its first piece.
        is_first = np.diff(written_of_piece, prepend=-1) != 0
        is_last = np.diff(written_of_piece, append=-1) != 0
        inner_counts = written_counts[written_of_piece[~is_last]]
        within_words = sparse.csr_array((inner_counts, (pieces[~is_last], pieces[~is_first])), (n_words, n_words))
        between_words = readings(is_last).T @ written_pairs @ readings(is_first)
        pairs = within_words + between_words
        pairs.sum_duplicates()
        # A last key above all others keeps every binary search inside the array.
        self._pair_keys = np.append(_bigram_keys(row_numbers(pairs.indptr), pairs.indices), np.iinfo(np.int64).max)
        self._pair_counts = np.append(pairs.data, 0)

        self._unigram_probabilities = np.maximum(self.counts, 1) / max(self.counts.sum(), 1)
        totals = np.append(pairs @ np.ones(n_words), 0)
        n_followers = np.append(np.diff(pairs.indptr), 0)
        self._totals = np.maximum(totals, 1)
        self._backoff_weights = np.where(totals > 0, _DISCOUNT * n_followers / self._totals, 1)

    def find(self, words: pa.LargeStringArray) -> Array:
        """The number of each folded word, or -1."""
        return self._table.find(words)

    def pair_counts(self, left: Array, right: Array) -> Array:
        keys = _bigram_keys(left, right)
        places = np.searchsorted(self._pair_keys, keys)
        return np.where(self._pair_keys[places] == keys, self._pair_counts[places], 0)

    def log_after(self, left: Array, right: Array) -> Array:
        """log P(right | left). What is discounted from the seen pairs is shared among all words, by their counts."""
        discounted = np.maximum(self.pair_counts(left, right) - _DISCOUNT, 0) / self._totals[left]
        return np.log(discounted + self._backoff_weights[left] * self._unigram_probabilities[right])

    def log_between(self, before: Array, first: Array, last: Array, after: Array) -> Array:
        """log P(first | before) + log P(after | last). The second term is left out if no known word comes after."""
        return self.log_after(before, first) + np.where(after != _NO_WORD, self.log_after(last, after), 0)


def _bigram_keys(left: Array, right: Array) -> Array:
    """Keys that sort by left and then right word. If either is -1, the key is negative and so matches no pair."""
    return left << 32 | right


def _count_words_and_pairs(indptr: Array, codes: Array, n_words: int) -> tuple[Array, sparse.csr_array]:
    """How often each code occurs, and how often each follows another within one value of a field."""
    counts = np.zeros(n_words)
    pairs = sparse.csr_array((n_words, n_words))
    start = 0
    while start < len(codes):
        # Chunks grow with the table of pairs, so that adding them to it takes linear time in all.
        stop = min(start + max(_CODES_PER_CHUNK, pairs.nnz // 4), len(codes))
        left = codes[start:stop]
        right = np.append(codes[start + 1 : stop + 1], np.int32(BREAK))[: stop - start]
        # Nothing follows the last word of a row.
        first_row, end_row = np.searchsorted(indptr, [start, stop], side="right")
        right[indptr[first_row:end_row] - start - 1] = BREAK

        is_word = left != BREAK
        is_pair = is_word & (right != BREAK)
        counts += np.bincount(left[is_word], minlength=n_words)
        pairs = pairs + sparse.csr_array((np.ones(is_pair.sum()), (left[is_pair], right[is_pair])), pairs.shape)
        start = stop
    return counts, pairs
