"""Finding synonyms among words.

A member of several words is treated as a compound. Where it stands in a text, its words become one word with spaces in
it, whose whole term is the group's and whose pieces are its own words.
"""

import functools
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    StringTable,
    buffers,
    gather,
    lower_bound,
    offsets_of,
    row_numbers,
)
from fts_batch._runtime import Array, import_late, kernel, routine, step
from fts_batch.text._folding import folded, stems_of
from fts_batch.text._options import Options
from fts_batch.text._synonyms import Synonyms
from fts_batch.text._words import find_words

_SPACE = pa.scalar(" ", pa.large_string())
_LINK_BITS = 16


class _Trie(NamedTuple):
    """Node i is reached by the member word i alone. From any node, `edges` lead by sorted words to other nodes."""

    edges: Rows
    is_member: Array
    # The second word of each member has a low bit, and its first word has that bit in the high half. Two words that
    # share no such bit start no member, which rules out most places with one read a word.
    links: Array


class MemberWords(NamedTuple):
    """Each word's number among the words of the members, or -1, and its links. `BREAK` has the first entry."""

    numbers: Array
    links: Array


class Thesaurus:
    """Synonyms as an analyzer folds and stems them. Groups that share a member are one."""

    def __init__(self, synonyms: Synonyms, analyzer: Options) -> None:
        connected_components = import_late("scipy.sparse.csgraph").connected_components

        self._analyzer = analyzer
        members = pa.array(list(chain.from_iterable(synonyms)), pa.large_string())
        found, indptr = find_words(members, analyzer)
        words, sizes = gather(found), np.diff(indptr)
        keys = self._keys(words).dictionary_encode()
        self._words = StringTable(keys.dictionary)
        self._trie = _trie(Rows(indptr, keys.indices.to_numpy(), sizes), len(keys.dictionary))
        self.has_sequences = bool(self._trie.is_member.any())
        self.single_words = folded(words.take(indptr[:-1][sizes == 1]), analyzer, analyzer.stems_accents)

        groups = row_numbers(offsets_of(np.fromiter(map(len, synonyms), np.int64, len(synonyms))))[sizes > 0]
        spelled = _joined(indptr, keys.cast(words.type)).filter(sizes > 0).dictionary_encode()
        self._spellings, codes = spelled.dictionary, spelled.indices.to_numpy()
        self._members = StringTable(self._spellings)
        links = codes, codes[np.searchsorted(groups, groups)]
        _, merged = connected_components(
            sparse.coo_array((np.ones(len(codes)), links), (len(self._spellings),) * 2), False
        )
        # A group's term is its first member of one word, if it has any.
        order = np.lexsort((is_joined(self._spellings), merged))
        self._heads = order[np.searchsorted(merged[order], merged)]

    def grouped(self, terms: pa.LargeStringArray, joined: pa.LargeListArray) -> tuple[Array, pa.LargeStringArray]:
        """A number for each of the distinct `terms` and then of the `joined` members, and the terms of those numbers.

        The members of a group share its term.
        """
        terms = pa.concat_arrays([terms, _joined(joined.offsets.to_numpy(), self._keys(joined.values))])
        is_alone = (members := self._members.find(terms)) < 0
        groups, places = np.unique(self._heads[members[~is_alone]], return_inverse=True)
        numbers = is_alone.cumsum(dtype=np.int32) - 1
        numbers[~is_alone] = np.count_nonzero(is_alone) + places
        return numbers, pa.concat_arrays([terms.filter(is_alone), self._spellings.take(groups)])

    def find(self, words: pa.LargeStringArray, n_jobs: int | None = 1) -> Array:
        """For each word as written, its number among the words of the members, or -1."""
        return self._words.find(self._keys(words), n_jobs)

    def member_words(self, found: Array) -> MemberWords:
        """`found` has what `find` gave for each code's word."""
        return MemberWords(numbers := np.append(-1, found).astype(np.int32), self._trie.links[numbers])

    def sequences_in(self, indptr: Array, codes: Array, words: MemberWords) -> tuple[Array, Array]:
        """Where members of several words start and end in rows of `codes`: from the left, and the longest."""
        found = np.empty((3, len(codes)), np.int64)
        starts, ends = found[:2, : _find(self._trie, indptr, codes, words, found)].copy()
        return starts, ends

    def _keys(self, words: pa.LargeStringArray) -> pa.LargeStringArray:
        keys = folded(words, self._analyzer, self._analyzer.stems_accents)
        return stems_of(keys, self._analyzer)[0] if self._analyzer.stemmer else keys


def thesaurus_of(analyzer: Options) -> Thesaurus:
    return _thesaurus(analyzer.synonyms, analyzer.connectors, analyzer.stemmer, analyzer.fold_accents, analyzer.rules)


@functools.lru_cache(maxsize=8)
def _thesaurus(synonyms: Synonyms, connectors: str, stemmer: str | None, fold_accents: bool, rules: int) -> Thesaurus:
    return Thesaurus(synonyms, Options(connectors=connectors, stemmer=stemmer, fold_accents=fold_accents, rules=rules))


def has_sequences(analyzer: Options) -> bool:
    """Whether any synonym has several words."""
    return bool(analyzer.synonyms) and thesaurus_of(analyzer).has_sequences


def is_joined(words: pa.LargeStringArray) -> Array:
    data, offsets = buffers(words)
    spaces = offsets[0] + np.flatnonzero(data[offsets[0] : offsets[-1]] == ord(" "))
    return np.bincount(np.searchsorted(offsets, spaces, "right") - 1, minlength=len(words)) > 0


def joined_words(words: pa.LargeStringArray, numbers: Array, sizes: Array) -> pa.LargeStringArray:
    """Runs of so many `words`, each as one."""
    return _joined(offsets_of(sizes), words.take(numbers))


def own_words(joined: pa.LargeStringArray) -> pa.LargeListArray:
    return pc.split_pattern(joined, " ").cast(pa.large_list(joined.type))


def _joined(indptr: Array, words: pa.LargeStringArray) -> pa.LargeStringArray:
    return pc.binary_join(pa.LargeListArray.from_arrays(indptr, words), _SPACE)


def _trie(members: Rows, n_words: int) -> _Trie:
    """`members` has each one's words, and its size. The trie is grown a level at a time."""
    rows = np.flatnonzero(members.data > 1)
    nodes, n_nodes, depth = members.indices[members.indptr[rows]].astype(np.int64), n_words, 1
    edges, finals = [np.empty(0, np.int64)], [rows[:0]]
    while len(rows):
        steps, nodes = np.unique(nodes * n_words + members.indices[members.indptr[rows] + depth], return_inverse=True)
        nodes, n_nodes, depth = nodes + n_nodes, n_nodes + len(steps), depth + 1
        edges.append(steps)
        finals.append(nodes[(is_done := members.data[rows] == depth)])
        rows, nodes = rows[~is_done], nodes[~is_done]
    sources, words = np.divmod(np.concatenate(edges), max(n_words, 1))
    indptr = offsets_of(np.bincount(sources, minlength=n_nodes))
    is_member = np.bincount(np.concatenate(finals), minlength=n_nodes) > 0
    links, firsts, seconds = np.zeros(n_words + 1, np.int32), sources[: indptr[n_words]], words[: indptr[n_words]]
    np.bitwise_or.at(links, seconds, bits := (1 << seconds % _LINK_BITS).astype(np.int32))
    np.bitwise_or.at(links, firsts, bits << _LINK_BITS)
    return _Trie(Rows(indptr, words, n_words + np.arange(len(words))), is_member, links.view(np.uint32))


@kernel
def _find(trie: _Trie, indptr: Array, codes: Array, words: MemberWords, out: Array) -> int:
    count, row, reached = 0, 0, 0
    for place in range(_linked(codes, words.links, out[2])):
        at = out[2, place]
        row = lower_bound(indptr, row, len(indptr), at + 1) - 1
        if at > max(reached, indptr[row]):
            stop = _longest(trie, words.numbers[codes[at - 1] + 1], codes, words.numbers, at, indptr[row + 1])
            if stop > at:
                out[0, count], out[1, count], count, reached = at - 1, stop, count + 1, stop
    return count


@routine
def _linked(codes: Array, links: Array, out: Array) -> int:
    """Write the places of the words that are linked to the one before, and return their number."""
    count, second = 0, np.uint32(0)
    for at in range(len(codes)):
        first, second = second, links[np.uint64(codes[at] + 1)]
        if first >> _LINK_BITS & second:
            out[count], count = at, count + 1
    return count


@step
def _longest(trie: _Trie, node: int, codes: Array, member_words: Array, start: int, end: int) -> int:
    """Where the longest member ends that goes on from `node` at `start`, or `start` if none does."""
    (edges, words, targets), stop = trie.edges, start
    for at in range(start, end):
        word = member_words[codes[at] + 1]
        edge = lower_bound(words, edges[node], edges[node + 1], word)
        if edge == edges[node + 1] or words[edge] != word:
            break
        node = targets[edge]
        stop = at + 1 if trie.is_member[node] else stop
    return stop
