"""The variants of a prefix or a fuzzy word: the corpus's words that ``head*`` or ``headphnes~`` stands for.

Spell correction finds its candidates with the same `EditDistanceIndex`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Hits,
    Rows,
    Spans,
    best_of,
    expand_ranges,
    gather_strings,
    join_hits,
    offsets_of,
    pair_keys,
    ranks,
    row_numbers,
    sorted_unique,
    split_keys,
    string_buffers,
)
from fts_batch._queries._syntax import ONE_EDIT, PREFIX, Syntax
from fts_batch._runtime import Array, cached_property, even_chunks, lazy_import, parallel_map
from fts_batch.index import IndexReader
from fts_batch.text import Analyzer, Trigrams, find_words, folded, is_unspaced

# Only this many of a word's variants are scored.
N_SCORED_VARIANTS = 50
# A fuzzy word may take one edit from 3 characters on, and two from 6. That is stricter than spell correction, which
# takes only the best candidate. Here every variant matches, so a wider reach would bring in unrelated words.
_MIN_LENGTHS_FOR_EDITS = (3, 6)
_WORDS_PER_CHUNK = 512
_ABOVE_ANY_DOC_FREQ = 2.0**40
_LAST_CHARACTER = "\U0010ffff"


class Variants(NamedTuple):
    """The variants of the items of a `Syntax`. Items that end in the same prefix or fuzzy word share one set.

    A set starts with the word as typed, if the corpus has it, and goes on by falling document frequency. It stops at
    `N_SCORED_VARIANTS`, unless a clause requires or forbids it.
    """

    texts: pa.LargeStringArray  # Each item's text, without the word that has variants.
    set_of_item: Array  # -1 if the item has no such word.
    sets: Rows  # Sets x `words`.
    words: pa.LargeStringArray


def variants_of(syntax: Syntax, reader: IndexReader, n_jobs: int | None) -> Variants:
    items, leading_texts, last_words = _split_off_last_words(syntax, reader.analyzer)
    set_of_item = np.full(len(syntax.kinds), -1)
    if not len(items):
        nothing = np.empty(0, np.int64)
        no_sets = Rows(offsets_of(nothing), nothing, nothing)
        return Variants(texts=syntax.texts, set_of_item=set_of_item, sets=no_sets, words=last_words)

    # There is a set for each distinct kind and word. They are sorted by kind, so the prefixes come first.
    encoded = last_words.dictionary_encode()
    keys, set_numbers = np.unique(pair_keys(syntax.kinds[items], encoded.indices.to_numpy()), return_inverse=True)
    set_of_item[items] = set_numbers
    kinds, codes = split_keys(keys)
    typed = encoded.dictionary.take(codes)
    n_prefixes = np.count_nonzero(kinds == PREFIX)

    corpus = reader.cached(_CorpusWords, lambda: _CorpusWords(reader, n_jobs))
    parts = [corpus.with_prefixes(typed[:n_prefixes], n_jobs)]
    if n_prefixes < len(typed):
        max_edits = np.where(kinds[n_prefixes:] == ONE_EDIT, 1, 2)
        parts.append(corpus.within_edits(typed[n_prefixes:], max_edits, n_jobs))
    found = join_hits(parts)

    is_in_clause = np.bincount(set_numbers, syntax.clauses[items] >= 0) > 0
    found = found.where((ranks(found.indptr) <= N_SCORED_VARIANTS) | is_in_clause[row_numbers(found.indptr)])
    used_words, members = np.unique(found.docs, return_inverse=True)
    return Variants(
        texts=pc.replace_with_mask(syntax.texts, pa.array(set_of_item >= 0), leading_texts),
        set_of_item=set_of_item,
        sets=Rows(found.indptr, members, members),
        words=corpus.words.take(used_words),
    )


def _split_off_last_words(syntax: Syntax, analyzer: Analyzer) -> tuple[Array, pa.LargeStringArray, pa.LargeStringArray]:
    """The items whose ``*`` or ``~`` follows a word, their texts before that word, and the word folded.

    A word of a script without spaces is left as it is, since its characters already find the longer words.
    """
    items = np.flatnonzero(syntax.kinds >= PREFIX)
    texts = syntax.texts.take(items)
    _, offsets = string_buffers(texts)
    words, indptr = find_words(texts, analyzer)
    rows = np.flatnonzero(np.diff(indptr))
    last = indptr[rows + 1] - 1
    last_words = Spans(words.data, words.starts[last], words.ends[last])

    # What stands between the word and its operator, as in "max_*", belongs to the word if it could be inside one.
    tails = gather_strings(Spans(words.data, last_words.ends, offsets[rows + 1]))
    has_variants = np.asarray(pc.equal(pc.utf8_trim(tails, "_" + analyzer.connectors), ""))
    if not analyzer.pretokenized:
        has_variants &= ~is_unspaced(last_words, analyzer)

    rows = rows[has_variants]
    cuts = last_words.starts[has_variants]
    leading_texts = gather_strings(Spans(words.data, offsets[rows], cuts))
    typed = gather_strings(Spans(words.data, cuts, offsets[rows + 1]))
    return items[rows], leading_texts, typed if analyzer.pretokenized else folded(typed, analyzer)


class _CorpusWords:
    """A corpus's words before stemming, sorted by their folded forms. Its searches give places in `words`."""

    def __init__(self, reader: IndexReader, n_jobs: int | None) -> None:
        self.words, self._doc_freq = reader.surface_words(n_jobs)
        self._folded = self.words
        if reader.analyzer.stems_accents:  # Then the words still have their accents, for the stemmer's sake.
            folded_words = folded(self.words, reader.analyzer)
            order = pc.sort_indices(folded_words).to_numpy()
            self.words = self.words.take(order)
            self._doc_freq = self._doc_freq[order]
            self._folded = folded_words.take(order)

    def with_prefixes(self, prefixes: pa.LargeStringArray, n_jobs: int | None) -> Hits:
        """For each prefix, the ranked words that start with it."""
        last_character = pa.scalar(_LAST_CHARACTER, prefixes.type)
        after_prefixes = pc.binary_join_element_wise(prefixes, last_character, pa.scalar("", prefixes.type))
        rows, found = expand_ranges(self._lower_bounds(prefixes), self._lower_bounds(after_prefixes))
        return self._ranked(prefixes, rows, found, n_jobs)

    def within_edits(self, typed: pa.LargeStringArray, max_edits: Array, n_jobs: int | None) -> Hits:
        """For each typed word, the ranked words within its `max_edits`, or within fewer if it is short."""
        max_edits = np.minimum(edits_for_length(typed, _MIN_LENGTHS_FOR_EDITS), max_edits)
        strings = typed.to_numpy(zero_copy_only=False)
        index = self._edit_distance_index

        def find(chunk: slice) -> Array:
            keys = [np.empty(0, np.int64)]
            for rows, found, _ in index.within(strings[chunk], max_edits[chunk], also_swapped=True):
                keys.append(pair_keys(chunk.start + rows, found))
            return sorted_unique(np.concatenate(keys))

        chunks = even_chunks(len(typed), _WORDS_PER_CHUNK)
        rows, found = split_keys(np.concatenate(parallel_map(find, chunks, n_jobs)))
        return self._ranked(typed, rows, found, n_jobs)

    def _ranked(self, typed: pa.LargeStringArray, rows: Array, found: Array, n_jobs: int | None) -> Hits:
        """Rank pairs of a row of `typed` and a word: the typed word itself first, and then by document frequency."""
        is_as_typed = np.asarray(pc.equal(self._folded.take(found), typed.take(rows)))
        scores = self._doc_freq[found] + is_as_typed * _ABOVE_ANY_DOC_FREQ
        return best_of(rows, found, scores, len(typed), len(found), n_jobs)

    def _lower_bounds(self, wanted: pa.LargeStringArray) -> Array:
        """How many words sort before each of `wanted`, by one binary search for all of them at once."""
        bounds = np.zeros(len(wanted), np.int64)
        size = len(self._folded) + 1
        while size > 1:
            half = size // 2
            bounds += half * np.asarray(pc.less(self._folded.take(bounds + half - 1), wanted))
            size -= half
        return bounds

    @cached_property
    def _edit_distance_index(self) -> "EditDistanceIndex":
        return EditDistanceIndex(self._folded)


def edits_for_length(words: pa.LargeStringArray, min_lengths: Sequence[int]) -> Array:
    """How many edits each word may take, if edit i + 1 is allowed from ``min_lengths[i]`` characters on."""
    return np.searchsorted(min_lengths, pc.utf8_length(words).to_numpy(), side="right")


class EditDistanceIndex:
    """Finds which of some words are within a few edits of another.

    The distance is optimal string alignment, in which swapping two neighbours is one edit. It is computed only for the
    words that share enough trigrams, so a word that shares none is never found.
    """

    def __init__(self, words: pa.LargeStringArray) -> None:
        self._by_length = np.argsort(pc.utf8_length(words).to_numpy(), kind="stable")
        self._strings = words.take(self._by_length).to_numpy(zero_copy_only=False)
        self._trigrams = Trigrams(self._strings)

    def within(
        self, words: Array, max_edits: Array, *, also_swapped: bool = False
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of matches: a row of `words`, an indexed word within that row's `max_edits`, and their distance.

        `words` is an array of Python strings. Two swaps can spoil every trigram of a word. `also_swapped` finds those
        matches too, by a second search with the word's first two letters swapped. A match may then come twice.
        """
        distance = lazy_import("rapidfuzz.distance").OSA.distance
        pairwise = lazy_import("rapidfuzz.process").cpdist
        searches = [(words, max_edits)]
        if also_swapped:
            swapped = pc.replace_substring_regex(pa.array(words, pa.large_string()), "^(.)(.)", r"\2\1")
            searches.append((swapped.to_numpy(zero_copy_only=False), max_edits // 2))
        for probes, probe_edits in searches:
            for rows, candidates in self._trigrams.candidates(probes, probe_edits):
                distances = pairwise(words[rows], self._strings[candidates], scorer=distance).astype(np.int64)
                is_near = distances <= max_edits[rows]
                yield rows[is_near], self._by_length[candidates[is_near]], distances[is_near]
