"""The words of the corpus that a prefix or a fuzzy word stands for."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Hits,
    Rows,
    Spans,
    best_of,
    buffers,
    entries_between,
    gather,
    join_hits,
    offsets_of,
    pair_keys,
    ranks,
    row_numbers,
    sorted_distinct,
    split_keys,
)
from fts_batch._queries._syntax import ONE_EDIT, PREFIX, Syntax
from fts_batch._runtime import Array, cached_property, even_chunks, import_late, in_threads
from fts_batch.index import IndexReader
from fts_batch.text import Analyzer, Trigrams, find_words, folded, is_unspaced

N_SCORED = 50
# A word of at least this many characters may be one and two edits from its variants.
_LENGTH_FOR_EDITS = (3, 6)
_WORDS_PER_CHUNK = 512


class Variants(NamedTuple):
    """For the items that end in such a word: that word's set, and each item's text without it. Others have the set -1.

    A set lists places in `words`, with the word as typed and then the commonest first. It stops at `N_SCORED`, unless
    it is required or forbidden.
    """

    texts: pa.LargeStringArray
    of_items: Array
    sets: Rows
    words: pa.LargeStringArray


class _Spellings:
    """A corpus's words as written, in the order of their folded forms."""

    def __init__(self, words: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer) -> None:
        self.words, self.plain, self.doc_freq = words, words, doc_freq
        if analyzer.stems_accents:
            order = pc.sort_indices(plain := folded(words, analyzer)).to_numpy()
            self.words, self.plain, self.doc_freq = words.take(order), plain.take(order), doc_freq[order]

    def starting(self, prefixes: pa.LargeStringArray) -> tuple[Array, Array]:
        """Pairs of a prefix and a word."""
        last, nothing = pa.scalar("\U0010ffff", prefixes.type), pa.scalar("", prefixes.type)
        return entries_between(
            self._places(prefixes), self._places(pc.binary_join_element_wise(prefixes, last, nothing))
        )

    def near(self, typed: pa.LargeStringArray, most: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """Pairs of a typed word and a word within its edits, where swapping two neighbours is one."""
        OSA = import_late("rapidfuzz.distance").OSA
        cpdist = import_late("rapidfuzz.process").cpdist

        edits = np.minimum(np.searchsorted(_LENGTH_FOR_EDITS, pc.utf8_length(typed).to_numpy(), "right"), most)
        words, (by_length, strings, trigrams) = typed.to_numpy(zero_copy_only=False), self._trigrams
        # Two swaps can spoil every trigram of a word, so it is also sought with the first undone.
        swapped = pc.replace_substring_regex(typed, "^(.)(.)", r"\2\1").to_numpy(zero_copy_only=False)

        def find(rows: slice) -> Array:
            keys = [np.empty(0, np.int64)]
            for sought, reach in ((words, edits), (swapped, edits // 2)):
                for asked, found in trigrams.candidates(sought[rows], reach[rows]):
                    is_near = cpdist(words[rows][asked], strings[found], scorer=OSA.distance) <= edits[rows][asked]
                    keys.append(pair_keys(rows.start + asked[is_near], by_length[found[is_near]]))
            return sorted_distinct(np.concatenate(keys))

        return split_keys(np.concatenate(in_threads(find, even_chunks(len(words), _WORDS_PER_CHUNK), n_jobs)))

    def _places(self, wanted: pa.LargeStringArray) -> Array:
        """How many words are less than each."""
        places, size = np.zeros(len(wanted), np.int64), len(self.plain) + 1
        while half := size // 2:
            places += half * np.asarray(pc.less(self.plain.take(places + half - 1), wanted))
            size -= half
        return places

    @cached_property
    def _trigrams(self) -> tuple[Array, Array, Trigrams]:
        by_length = np.argsort(pc.utf8_length(self.plain).to_numpy(), kind="stable")
        strings = self.plain.take(by_length).to_numpy(zero_copy_only=False)
        return by_length, strings, Trigrams(strings)


_SPELLINGS = WeakKeyDictionary[IndexReader, _Spellings]()


def variants_of(syntax: Syntax, reader: IndexReader, n_jobs: int | None) -> Variants:
    items, heads, typed = _last_words(syntax, reader.analyzer)
    of_items, nothing = np.full(len(syntax.kinds), -1), np.empty(0, np.int64)
    if not len(items):
        return Variants(syntax.texts, of_items, Rows(offsets_of(nothing), nothing, nothing), typed)
    if reader not in _SPELLINGS:
        _SPELLINGS[reader] = _Spellings(*reader.real_words(n_jobs), reader.analyzer)
    corpus, coded = _SPELLINGS[reader], typed.dictionary_encode()
    keys, of_items[items] = np.unique(pair_keys(syntax.kinds[items], coded.indices.to_numpy()), return_inverse=True)
    kinds, codes = split_keys(keys)
    typed, n_prefixes = coded.dictionary.take(codes), np.count_nonzero(kinds == PREFIX)

    def ranked(asked: pa.LargeStringArray, owners: Array, words: Array) -> Hits:
        is_typed = np.asarray(pc.equal(corpus.plain.take(words), asked.take(owners)))
        return best_of(owners, words, corpus.doc_freq[words] + is_typed * 2.0**40, len(asked), len(words), n_jobs)

    prefixes, fuzzy = typed[:n_prefixes], typed[n_prefixes:]
    parts = [ranked(prefixes, *corpus.starting(prefixes))]
    if len(fuzzy):
        parts.append(ranked(fuzzy, *corpus.near(fuzzy, kinds[n_prefixes:] - ONE_EDIT + 1, n_jobs)))
    hits = join_hits(parts)
    is_whole = np.bincount(of_items[items], syntax.clauses[items] >= 0) > 0
    hits = hits.where((ranks(hits.indptr) <= N_SCORED) | is_whole[row_numbers(hits.indptr)])
    used, places = np.unique(hits.docs, return_inverse=True)
    texts = pc.replace_with_mask(syntax.texts, pa.array(of_items >= 0), heads)
    return Variants(texts, of_items, Rows(hits.indptr, places, places), corpus.words.take(used))


def _last_words(syntax: Syntax, analyzer: Analyzer) -> tuple[Array, pa.LargeStringArray, pa.LargeStringArray]:
    """The items whose operator follows a word, their texts before that word, and the word folded.

    In a script without spaces, a word's letters find it as they are.
    """
    texts = syntax.texts.take(items := np.flatnonzero(syntax.kinds >= PREFIX))
    (data, starts, ends), indptr = find_words(texts, analyzer)
    filled, offsets = np.flatnonzero(np.diff(indptr)), buffers(texts)[1]
    last = Spans(data, starts[indptr[filled + 1] - 1], ends[indptr[filled + 1] - 1])
    # What stands between the word and a star, as in "max_*", is part of the prefix if it can be inside a word.
    tails = gather(Spans(data, last.ends, offsets[filled + 1]))
    kept = np.asarray(pc.equal(pc.utf8_trim(tails, "_" + analyzer.connectors), ""))
    kept &= analyzer.pretokenized or ~is_unspaced(last, analyzer)
    filled, starts = filled[kept], last.starts[kept]
    words = gather(Spans(data, starts, offsets[filled + 1]))
    return (
        items[filled],
        gather(Spans(data, offsets[filled], starts)),
        words if analyzer.pretokenized else folded(words, analyzer),
    )
