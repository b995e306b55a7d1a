"""Choosing corrections by their neighbours: the likeliest words, less a cost for each slip."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, best_of, buffers, entries_of, gather, intern, offsets_of, row_numbers, spans_of
from fts_batch._runtime import Array
from fts_batch.spelling._bigrams import Bigrams
from fts_batch.spelling._nearest import Nearest
from fts_batch.spelling._words import is_exempt, is_fragment, pieces_of, plain_forms, rewritten, some_spans
from fts_batch.text import Analyzer, find_words, is_stopword, letters_of

# Costs are in nats, and were chosen on the GCIDE dictionary.
_EDIT = 8.0
_FIRST_LETTER = 3.0
_STRAY_LETTER = 4.0
_SPLIT = 8.0
_JOIN = 5.0
# Words are joined only if the corpus has them as one this many times as often as apart.
_CLEARLY = 10
_CANDIDATES = 16


class _Line(NamedTuple):
    """The words of some texts, with compounds as their pieces; their numbers; and which have a word before them."""

    spans: Spans
    numbers: Array
    follows: Array
    is_whole: Array

    def neighbours(self, first: Array, last: Array) -> tuple[Array, Array]:
        """The numbers of the words before `first` and after `last`."""
        previous = np.append(np.where(self.follows, np.roll(self.numbers, 1), -1), -1)
        return previous[first], np.append(np.where(self.follows, self.numbers, -1), -1)[last + 1]


class _Options(NamedTuple):
    """What may stand for the typed word `owners[i]`: one word, or two. `scores` is all that needs no neighbour."""

    owners: Array
    firsts: Array
    lasts: Array
    scores: Array
    is_split: Array


class Context:
    """Corrects to the words of `nearest`, and to stop words that occur `min_count` times."""

    def __init__(self, bigrams: Bigrams, nearest: Nearest, analyzer: Analyzer, min_count: int) -> None:
        self._bigrams, self._analyzer, self._min_count = bigrams, analyzer, min_count
        if analyzer.stopwords and not analyzer.pretokenized:
            is_stop = is_stopword(bigrams.words, frozenset(analyzer.stopwords), analyzer)
            stop = np.flatnonzero(is_stop & (bigrams.counts[:-1] >= min_count))
            words = pa.concat_arrays([nearest.words, bigrams.words.take(stop)])
            nearest = Nearest(words, np.append(nearest.doc_freq, bigrams.counts[stop]), analyzer)
        self._nearest, self._numbers = nearest, bigrams.find(nearest.words)
        self._is_offered = np.isin(np.arange(len(bigrams.counts)), self._numbers)

    def joined(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        """With those pairs of words made one that the corpus clearly writes as one."""
        if self._analyzer.pretokenized:
            return texts
        model, line = self._bigrams, self._line(texts)
        data, starts, ends = line.spans
        at = np.flatnonzero(line.follows[1:] & line.is_whole[1:] & line.is_whole[:-1] & (starts[1:] == ends[:-1] + 1))
        at = at[data[ends[at]] == ord(" ")]
        typed = pc.replace_substring(gather(Spans(data, starts[at], ends[at + 1])), " ", "")
        codes, distinct = intern(spans_of(typed))
        ones = model.find(plain_forms(distinct, self._analyzer))[codes]
        at, ones = at[self._is_offered[ones]], ones[self._is_offered[ones]]
        left, right, (before, after) = line.numbers[at], line.numbers[at + 1], line.neighbours(at, at + 1)
        apart = model.log_between(before, left, right, after) + model.log_after(left, right)
        gains = model.log_between(before, ones, ones, after) - _JOIN - apart
        is_clear = (model.counts[ones] >= _CLEARLY * model.pair_counts(left, right)) & (gains > 0)
        for half in (some_spans(line.spans, at), some_spans(line.spans, at + 1)):
            is_clear &= ~(is_exempt(gather(half), self._analyzer) | is_fragment(half, buffers(texts)[1]))
        # A word that could join either neighbour takes the likelier.
        by_place = np.zeros(len(starts) + 1)
        by_place[at[is_clear]] = gains[is_clear]
        is_clear &= (gains > by_place[at - 1]) & (gains >= by_place[at + 1])
        at, words = at[is_clear], model.words.take(ones[is_clear])
        return rewritten(texts, Spans(data, starts[at], ends[at + 1]), words, self._analyzer)

    def corrected(self, texts: pa.LargeStringArray, suspects: Spans) -> pa.LargeStringArray:
        """With each of `suspects` replaced by the option that fits best."""
        model, line, (codes, typed) = self._bigrams, self._line(texts), intern(suspects)
        places, plain = np.searchsorted(line.spans.starts, suspects.starts), plain_forms(typed, self._analyzer)
        options = _Options(*map(np.concatenate, zip(self._near(typed, plain), self._splits(plain), strict=True)))
        order = np.argsort(options.owners, kind="stable")
        owners, entries = entries_of(offsets_of(np.bincount(options.owners, minlength=len(typed))), codes)
        allowed = line.is_whole[places[owners]] | ~options.is_split[order[entries]]
        owners, entries = owners[allowed], order[entries[allowed]]
        _, firsts, lasts, scores, is_split = (column[entries] for column in options)

        def best(before: Array, after: Array) -> tuple[Array, Array]:
            fits = scores + model.log_between(before[owners], firsts, lasts, after[owners])
            hits = best_of(owners, np.arange(len(owners)), fits, len(places), 1)
            return row_numbers(hits.indptr), hits.docs

        # A neighbour that is misspelled too counts as what it would become beside the known words alone.
        changed, chosen = best(*line.neighbours(places, places))
        line.numbers[places[changed]] = lasts[chosen]
        before, _ = line.neighbours(places, places)
        line.numbers[places[changed]] = firsts[chosen]
        changed, chosen = best(before, line.neighbours(places, places)[1])
        words, seconds = model.words.take(firsts[chosen]), model.words.take(lasts[chosen])
        both = pc.binary_join_element_wise(words, seconds, pa.scalar(" ", words.type))
        return rewritten(
            texts, some_spans(suspects, changed), pc.if_else(is_split[chosen], both, words), self._analyzer
        )

    def _line(self, texts: pa.LargeStringArray) -> _Line:
        words, rows = find_words(texts, self._analyzer)
        spans, indptr = pieces_of(words, self._analyzer)
        codes, distinct = intern(spans)
        numbers, owners = self._bigrams.find(plain_forms(distinct, self._analyzer))[codes], row_numbers(indptr)
        is_whole = spans.ends - spans.starts == (words.ends - words.starts)[owners]
        return _Line(spans, numbers, np.diff(row_numbers(indptr[rows]), prepend=-1) == 0, is_whole)

    def _near(self, typed: pa.LargeStringArray, plain: pa.LargeStringArray) -> _Options:
        hits = self._nearest.find(typed, _CANDIDATES, 1, enough=1)  # A further edit mends little and takes far longer.
        owners, numbers = row_numbers(hits.indptr), self._numbers[hits.docs]
        asked, found = plain.take(owners), self._nearest.words.take(hits.docs)
        initials = [pc.utf8_slice_codeunits(words, 0, 1) for words in (asked, found)]
        scores = _EDIT * hits.scores - _FIRST_LETTER * pc.not_equal(*initials).to_numpy(zero_copy_only=False)
        scores -= _STRAY_LETTER * _n_strays(asked, found)
        return _Options(owners, numbers, numbers, scores, np.zeros(len(owners), bool))

    def _splits(self, plain: pa.LargeStringArray) -> _Options:
        """The ways to cut each word into two that often stand side by side."""
        model, (data, offsets) = self._bigrams, buffers(plain[:0] if self._analyzer.pretokenized else plain)
        cuts = offsets[0] + np.flatnonzero(data[offsets[0] : offsets[-1]] >> 6 != 2)  # Where a character starts.
        owners = np.searchsorted(offsets, cuts, side="right") - 1
        firsts = model.find(gather(Spans(data, offsets[owners], cuts)))
        kept = self._is_offered[firsts]
        owners, firsts, cuts = owners[kept], firsts[kept], cuts[kept]
        lasts = model.find(gather(Spans(data, cuts, offsets[owners + 1])))
        kept = self._is_offered[lasts] & (model.pair_counts(firsts, lasts) >= self._min_count)
        kept &= (data[cuts] != ord("s")) | (offsets[owners + 1] - cuts > 1)  # A lone s is what an apostrophe left.
        owners, firsts, lasts = owners[kept], firsts[kept], lasts[kept]
        return _Options(owners, firsts, lasts, model.log_after(firsts, lasts) - _SPLIT, np.ones(len(owners), bool))


def _n_strays(typed: pa.LargeStringArray, meant: pa.LargeStringArray) -> Array:
    """How many different letters were typed that the meant word lacks. Most slips drop, double or swap its own."""
    strays = letters_of(typed) & ~letters_of(meant)
    return np.unpackbits(strays.view(np.uint8)).reshape(-1, 64).sum(axis=1)
