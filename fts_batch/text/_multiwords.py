"""Finding the synonyms of several words in text. Such a multiword's term is its words' terms, joined by spaces.

In a document, each multiword adds its term to those of its words, even where several overlap. In a query, the leftmost
and longest takes the place of its words, and is then analysed as a compound whose pieces they are.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    Spans,
    StringTable,
    expand_ranges,
    factorize,
    intern,
    lower_bound,
    offsets_of,
    spans_of,
)
from fts_batch._runtime import Array, kernel, parallel_map, routine, step
from fts_batch.text._merged_synonyms import merged_groups_of
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._synonyms import members_of
from fts_batch.text._token_filters import base_forms, join_words
from fts_batch.text._tokenizer import WordRows, map_numbers

_MASK_BITS = 16


class _Trie(NamedTuple):
    """The multiwords as a trie over keys. Node i is the prefix that consists of key i alone."""

    edges: Rows  # For each node, the sorted keys that may come next (`indices`), and the nodes they lead to (`data`).
    multiwords: Array  # For each node, the multiword that ends there, or -1.
    # For each key, and last for -1. A multiword's second key sets one bit in the low half of its own mask, and the same
    # bit in the high half of the first key's. So one read for each word rules out most neighbours as a start.
    bigram_masks: Array


class _WordKeys(NamedTuple):
    """For the word with the code c, entry ``c + 1`` has its key or -1, and that key's mask. Entry 0 is for `BREAK`."""

    keys: Array
    bigram_masks: Array


class Multiwords:
    """Some multiwords, numbered as their distinct `terms` are. `sizes` has each one's number of words.

    A word's key is the number of its folded and stemmed form among those of all the multiwords' words.
    """

    def __init__(self, members: pa.LargeListArray, analyzer: AnalyzerOptions) -> None:
        self._analyzer = analyzer
        indptr = offsets_of(np.diff(members.offsets))
        forms = base_forms(members.flatten(), analyzer)
        keys, distinct_forms = intern(spans_of(forms))
        numbers, self.terms = intern(spans_of(join_words(indptr, forms)))
        self.sizes = np.zeros(len(self.terms), np.int64)
        self.sizes[numbers] = np.diff(indptr)
        self._key_table = StringTable(distinct_forms)
        self._trie, self._enclosed = _build_trie(indptr, keys, numbers, len(distinct_forms))

    def find(
        self, words: pa.LargeStringArray, chunks: Sequence[WordRows], overlaps: bool, n_jobs: int | None
    ) -> list[tuple[Array, Array]]:
        """For each chunk, the positions in its codes where a multiword starts, and the longest that starts there.

        Unless it `overlaps`, the search goes on after each match's end.
        """
        keys = self._key_table.find(base_forms(words, self._analyzer), n_jobs)

        def keys_by_code(numbers: Array) -> _WordKeys:
            by_code = np.append(-1, keys[numbers]).astype(np.int32)
            return _WordKeys(by_code, self._trie.bigram_masks[by_code])

        def find_in(job: tuple[WordRows, _WordKeys]) -> tuple[Array, Array]:
            chunk, word_keys = job
            candidates, starts, found = np.empty((3, len(chunk.codes)), np.int64)
            count = _find(self._trie, chunk.indptr, chunk.codes, word_keys, overlaps, candidates, starts, found)
            return starts[:count].copy(), found[:count].copy()  # Views would keep the large buffer alive.

        return parallel_map(find_in, list(zip(chunks, map_numbers(chunks, keys_by_code), strict=True)), n_jobs)

    def with_enclosed(self, longest: Array) -> tuple[Array, Array]:
        """Each of `longest`, and the shorter multiwords that start it: the position in `longest`, and the multiword."""
        owners = [np.arange(len(longest))]
        found = [longest]
        while len(found[-1]):
            shorter = self._enclosed[found[-1]]
            owners.append(owners[-1][shorter >= 0])
            found.append(shorter[shorter >= 0])
        order = np.argsort(np.concatenate(owners), kind="stable")
        return np.concatenate(owners)[order], np.concatenate(found)[order]


@functools.lru_cache(maxsize=16)
def multiwords_of(analyzer: AnalyzerOptions, is_query: bool) -> Multiwords | None:
    """The multiwords to look for in queries or in documents, or None if there are none."""
    if analyzer.merged_synonyms:
        members = merged_groups_of(analyzer).members
    elif analyzer.synonyms:
        listed = members_of(analyzer)
        members = listed.words.filter(listed.is_source) if is_query else listed.words
    else:
        return None
    members = members.filter(pc.greater(pc.list_value_length(members), 1))
    return Multiwords(members, analyzer) if len(members) else None


def _build_trie(indptr: Array, keys: Array, numbers: Array, n_keys: int) -> tuple[_Trie, Array]:
    """Multiword ``numbers[i]`` has the keys ``keys[indptr[i]:indptr[i + 1]]``. The trie grows a level at a time.

    Also returns, for each multiword, the longest other one that it starts with, or -1.
    """
    sizes = np.diff(indptr)
    multiwords = np.full(n_keys + indptr[-1], -1)
    enclosed = np.full(numbers.max() + 1, -1)
    growing = np.arange(len(sizes))
    nodes = keys[indptr[:-1]].astype(np.int64)  # The node that each growing multiword has reached.
    n_nodes = n_keys
    depth = 1
    edges = []  # Each is packed as source * n_keys + key. Edge i leads to node n_keys + i.
    while len(growing):
        passes_another = multiwords[nodes] >= 0
        enclosed[numbers[growing[passes_another]]] = multiwords[nodes[passes_another]]
        new_edges, edge_taken = np.unique(nodes * n_keys + keys[indptr[growing] + depth], return_inverse=True)
        edges.append(new_edges)
        nodes = n_nodes + edge_taken
        n_nodes += len(new_edges)
        depth += 1
        is_finished = sizes[growing] == depth
        multiwords[nodes[is_finished]] = numbers[growing[is_finished]]
        growing = growing[~is_finished]
        nodes = nodes[~is_finished]
    sources, edge_keys = np.divmod(np.concatenate(edges), n_keys)

    first_keys, second_keys = np.divmod(edges[0], n_keys)
    bits = (1 << second_keys % _MASK_BITS).astype(np.int32)
    masks = np.zeros(n_keys + 1, np.int32)
    np.bitwise_or.at(masks, second_keys, bits)
    np.bitwise_or.at(masks, first_keys, bits << _MASK_BITS)
    trie = _Trie(
        edges=Rows(offsets_of(np.bincount(sources, minlength=n_nodes)), edge_keys, n_keys + np.arange(len(edge_keys))),
        multiwords=multiwords[:n_nodes],
        bigram_masks=masks.view(np.uint32),
    )
    return trie, enclosed


@kernel
def _find(
    trie: _Trie,
    indptr: Array,
    codes: Array,
    words: _WordKeys,
    overlaps: bool,
    scratch_candidates: Array,
    out_starts: Array,
    out_multiwords: Array,
) -> int:
    """Write the matches, and return their number. The last three arrays are as long as `codes`.

    One tight pass over the masks lists the candidates for a second word. The trie is walked only from those.
    """
    count = 0
    row = 0
    matched_until = 0
    for candidate in range(_list_candidates(codes, words.bigram_masks, scratch_candidates)):
        second = scratch_candidates[candidate]
        while indptr[row + 1] <= second:
            row += 1
        if second > max(matched_until, indptr[row]):
            first_key = words.keys[codes[second - 1] + 1]
            multiword, end = _longest_match(trie, first_key, codes, words.keys, second, indptr[row + 1])
            if multiword >= 0:
                out_starts[count] = second - 1
                out_multiwords[count] = multiword
                count += 1
                matched_until = 0 if overlaps else end
    return count


@routine
def _list_candidates(codes: Array, bigram_masks: Array, out: Array) -> int:
    """Write the positions of the words that may start a multiword with the word before, and return their number."""
    count = 0
    mask = np.uint32(0)
    for at in range(len(codes)):
        previous_mask = mask
        mask = bigram_masks[np.uint64(codes[at] + 1)]
        if previous_mask >> _MASK_BITS & mask:
            out[count] = at
            count += 1
    return count


@step
def _longest_match(trie: _Trie, node: int, codes: Array, keys: Array, start: int, end: int) -> tuple[int, int]:
    """Follow the words from `start` on down from `node`. Returns the longest multiword or -1, and where it ends."""
    edge_indptr, edge_keys, targets = trie.edges
    multiword = -1
    match_end = start
    for at in range(start, end):
        key = keys[codes[at] + 1]
        edge = lower_bound(edge_keys, edge_indptr[node], edge_indptr[node + 1], key)
        if edge == edge_indptr[node + 1] or edge_keys[edge] != key:
            break
        node = targets[edge]
        if trie.multiwords[node] >= 0:
            multiword = trie.multiwords[node]
            match_end = at + 1
    return multiword, match_end


# Replacing a multiword's words by one word with spaces in it


def query_words(found: Spans, indptr: Array, analyzer: AnalyzerOptions) -> tuple[Spans, Array]:
    """The result of `find_words`, with the multiwords in place of their words."""
    multiwords = multiwords_of(analyzer, True)
    if multiwords is None:
        return found, indptr
    codes, words = intern(found)
    words, (rows,) = replace_multiwords(words, [WordRows(indptr, codes, np.arange(len(words)))], multiwords, n_jobs=1)
    return spans_of(words.take(rows.codes)), rows.indptr


def replace_multiwords(
    words: pa.LargeStringArray, chunks: Sequence[WordRows], multiwords: Multiwords, n_jobs: int | None
) -> tuple[pa.LargeStringArray, list[WordRows]]:
    """Returns `words` with the multiwords as written appended, and new chunks. The old chunks' codes are overwritten.

    A word that occurred only inside multiwords stays in the vocabulary, unused.
    """
    matches = multiwords.find(words, chunks, overlaps=False, n_jobs=n_jobs)

    def as_written(number: int) -> pa.LargeStringArray:
        chunk = chunks[number]
        starts, found = matches[number]
        _, positions = expand_ranges(starts, starts + multiwords.sizes[found])
        return join_words(offsets_of(multiwords.sizes[found]), words.take(chunk.numbers[chunk.codes[positions]]))

    match_codes, written = factorize(pa.concat_arrays(parallel_map(as_written, range(len(chunks)), n_jobs)), n_jobs)
    match_indptr = offsets_of(np.array([len(starts) for starts, _ in matches]))
    extended = map_numbers(chunks, lambda numbers: np.append(numbers, len(words) + np.arange(len(written))))

    def replace(number: int) -> WordRows:
        chunk = chunks[number]
        starts, found = matches[number]
        ends = starts + multiwords.sizes[found]
        new_codes = len(chunk.numbers) + match_codes[match_indptr[number] : match_indptr[number + 1]]
        size = _replace_ranges(starts, ends, new_codes, chunk.codes)
        _, removed = expand_ranges(starts + 1, ends)
        indptr = chunk.indptr - np.searchsorted(removed, chunk.indptr)
        return WordRows(indptr, chunk.codes[:size], extended[number])

    return pa.concat_arrays([words, written]), parallel_map(replace, range(len(chunks)), n_jobs)


@kernel
def _replace_ranges(starts: Array, ends: Array, codes: Array, out: Array) -> Any:
    """Replace each range ``starts[i]:ends[i]`` of `out` by ``codes[i]``, in place, and return the size that is left."""
    size = np.uint64(starts[0] if len(starts) else len(out))
    for match in range(len(starts)):
        out[size] = codes[match]
        size += np.uint64(1)
        next_start = starts[match + 1] if match + 1 < len(starts) else len(out)
        for at in range(np.uint64(ends[match]), np.uint64(next_start)):
            out[size] = out[at]
            size += np.uint64(1)
    return np.int64(size)
