"""The variants of a prefix or a fuzzy word: the corpus's words that ``head*`` or ``headphnes~`` stands for.

Spell correction finds its candidates with the same `EditDistanceIndex`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    SortedLists,
    Spans,
    doc_lists,
    expand_ranges,
    gather_strings,
    intern,
    pair_keys,
    prefix_ranges,
    ranks,
    row_entries,
    row_numbers,
    sorted_unique,
    spans_of,
    split_keys,
    string_buffers,
)
from fts_batch._queries._syntax import ONE_EDIT, PREFIX, Syntax
from fts_batch._runtime import Array, cached_property, even_chunks, lazy_import, parallel_map
from fts_batch.index import IndexReader
from fts_batch.text import WHOLE, Analyzer, Trigrams, analyse_tokens, find_words, folded, is_unspaced, sort_vocabulary

# A fuzzy word may take one edit from 3 characters on, and two from 6. That is stricter than spell correction, which
# takes only the best candidate. Here every variant matches, so a wider reach would bring in unrelated words.
_MIN_LENGTHS_FOR_EDITS = (3, 6)
_WORDS_PER_CHUNK = 512
_NONE = np.empty(0, np.int64)


class Variants(NamedTuple):
    """The variants of the items of a `Syntax`, as sets of the corpus's terms. Equal words share a set."""

    texts: pa.LargeStringArray  # Each item's text, without the word that its sets stand for.
    sets: SortedLists
    typed_terms: Array  # For each set, the term of its fuzzy word as typed, or -1.
    # Item ``items[i]`` has the set ``item_sets[i]``.
    items: Array
    item_sets: Array
    # No one n-gram shows that a word is there. So with n-grams, a prefix has a set for each of its own, and a fuzzy
    # word is scored as typed. Its item ``near_items[i]`` is met by the word ``near_words[i]``.
    near_items: Array
    near_words: pa.LargeStringArray


def variants_of(syntax: Syntax, reader: IndexReader, n_jobs: int | None) -> Variants:
    items, leading_texts, last_words = _split_off_last_words(syntax, reader.analyzer)
    no_variants = Variants(syntax.texts, doc_lists(_NONE, _NONE, 0), _NONE, _NONE, _NONE, _NONE, last_words[:0])
    if not len(items):
        return no_variants
    corpus = reader.cached(_CorpusWords, lambda: _CorpusWords(reader, n_jobs))

    # There is a set for each distinct kind and word, in an order that does not depend on the batch. Prefixes are first.
    codes, distinct = intern(spans_of(last_words))
    numbers, distinct = sort_vocabulary(distinct)
    keys, set_of_item = np.unique(pair_keys(syntax.kinds[items], numbers[codes]), return_inverse=True)
    kinds, codes = split_keys(keys)
    typed = distinct.take(codes)
    n_prefixes = np.count_nonzero(kinds == PREFIX)
    fuzzy_sets, near = corpus.within_edits(typed[n_prefixes:], np.where(kinds[n_prefixes:] == ONE_EDIT, 1, 2), n_jobs)
    fuzzy_sets += n_prefixes

    def without_last_words(is_cut: Array) -> pa.LargeStringArray:
        mask = np.bincount(items[is_cut], minlength=len(syntax.kinds)) > 0
        return pc.replace_with_mask(syntax.texts, pa.array(mask), leading_texts.filter(is_cut))

    if reader.analyzer.ngrams:
        prefix_indptr, sets = _ngram_sets(typed[:n_prefixes], reader)
        is_prefix = set_of_item < n_prefixes
        owners, item_sets = row_entries(prefix_indptr, set_of_item[is_prefix])
        near_owners, entries = row_entries(np.searchsorted(fuzzy_sets, np.arange(len(typed) + 1)), set_of_item)
        return Variants(
            texts=without_last_words(is_prefix),
            sets=sets,
            typed_terms=np.full(len(sets.indptr) - 1, -1),
            items=items[is_prefix][owners],
            item_sets=item_sets,
            near_items=items[near_owners],
            near_words=corpus.words.take(near[entries]),
        )

    prefix_sets, starting = expand_ranges(*prefix_ranges(corpus.folded, typed[:n_prefixes]))
    set_of_word = np.append(prefix_sets, fuzzy_sets)
    terms = corpus.terms_of(np.append(starting, near))
    is_as_typed = np.asarray(pc.equal(corpus.folded.take(near), typed.take(fuzzy_sets)))
    typed_terms = np.full(len(typed), -1)
    typed_terms[fuzzy_sets[is_as_typed]] = terms[len(starting) :][is_as_typed]
    return no_variants._replace(
        texts=without_last_words(np.ones(len(items), bool)),
        sets=doc_lists(set_of_word[terms >= 0], terms[terms >= 0], len(typed)),
        typed_terms=typed_terms,
        items=items,
        item_sets=set_of_item,
    )


def _ngram_sets(prefixes: pa.LargeStringArray, reader: IndexReader) -> tuple[Array, SortedLists]:
    """The offsets of each prefix's n-grams, and for each of those, the corpus's n-grams that start with it."""
    keeping_all = replace(reader.analyzer, stopwords=None, stemmer=None, min_length=1, numbers=True, fold_accents=False)
    lexicon, ngrams = analyse_tokens(prefixes, keeping_all)
    # The last n-gram ends in the mark of a word's end. It is kept, without that, only if there is no other.
    n_ngrams = np.diff(lexicon.indptr)[row_numbers(lexicon.indptr)]
    lexicon = lexicon.where((ranks(lexicon.indptr) < n_ngrams) | (n_ngrams == 1))
    starts = pc.utf8_rtrim(ngrams.take(lexicon.terms), "_")
    sets, terms = expand_ranges(*prefix_ranges(reader.stats.terms.vocabulary, starts))
    return lexicon.indptr, doc_lists(sets, terms, len(starts))


def _split_off_last_words(syntax: Syntax, analyzer: Analyzer) -> tuple[Array, pa.LargeStringArray, pa.LargeStringArray]:
    """The items whose ``*`` or ``~`` follows a word, their texts before that word, and the word folded.

    A word of a script without spaces is left as it is, since its characters already find the longer words.
    """
    items = np.flatnonzero((syntax.kinds >= PREFIX) & syntax.is_text)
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
    """A corpus's `words` before stemming, in the order of their `folded` forms. A word is known by its place."""

    def __init__(self, reader: IndexReader, n_jobs: int | None) -> None:
        self._analyzer = reader.analyzer
        self._corpus = reader.stats.terms
        self.words, _ = reader.surface_words(n_jobs)
        self.folded = self.words
        if reader.analyzer.stems_accents:  # Then the words still have their accents, for the stemmer's sake.
            folded_words = folded(self.words, reader.analyzer)
            order = pc.sort_indices(folded_words)
            self.words = self.words.take(order)
            self.folded = folded_words.take(order)

    def terms_of(self, places: Array) -> Array:
        """The corpus's term for each of these words, or -1."""
        if not (self._analyzer.needs_surface_words or self._analyzer.merged_synonyms):
            return self._own_terms[places]
        distinct, codes = np.unique(places, return_inverse=True)
        lexicon, vocabulary = analyse_tokens(self.words.take(distinct), self._analyzer)
        lexicon = lexicon.where(lexicon.roles == WHOLE)
        terms = np.full(len(distinct), -1)
        terms[row_numbers(lexicon.indptr)] = self._corpus.table.find(vocabulary)[lexicon.terms]
        return terms[codes]

    def within_edits(self, typed: pa.LargeStringArray, max_edits: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """Sorted pairs of a row of `typed` and a word within its `max_edits`, or within fewer if it is short."""
        if not len(typed):
            return _NONE.copy(), _NONE
        max_edits = np.minimum(edits_for_length(typed, _MIN_LENGTHS_FOR_EDITS), max_edits)
        strings = typed.to_numpy(zero_copy_only=False)
        index = self._edit_distance_index

        def find(chunk: slice) -> Array:
            keys = [_NONE]
            for rows, found, _ in index.within(strings[chunk], max_edits[chunk], also_swapped=True):
                keys.append(pair_keys(chunk.start + rows, found))
            return sorted_unique(np.concatenate(keys))

        return split_keys(np.concatenate(parallel_map(find, even_chunks(len(typed), _WORDS_PER_CHUNK), n_jobs)))

    @cached_property
    def _own_terms(self) -> Array:
        return self._corpus.table.find(self.words)

    @cached_property
    def _edit_distance_index(self) -> "EditDistanceIndex":
        return EditDistanceIndex(self.folded)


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
