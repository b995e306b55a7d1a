"""Finding synonyms among words.

A member of several words is treated as a compound. Where it stands in a text, its words become one word with spaces in
it, whose whole term is the group's and whose pieces are its own words.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    StringTable,
    gather,
    lower_bound,
    offsets_of,
    row_numbers,
)
from fts_batch._runtime import Array, kernel, step
from fts_batch.text._folding import folded, stems_of
from fts_batch.text._options import Options
from fts_batch.text._synonyms import Synonyms
from fts_batch.text._words import find_words

_SPACE = pa.scalar(" ", pa.large_string())
_SLOTS = 1 << 18


class _Trie(NamedTuple):
    """Node i is reached by the member word i alone. From any node, `edges` lead by sorted words to other nodes."""

    edges: Rows
    is_member: Array
    may_start: Array  # By `_slot`, whether a member may start with two words. One read of it rules out most places.


class Thesaurus:
    """Synonyms as an analyzer folds and stems them. Groups that share a member are one."""

    def __init__(self, synonyms: Synonyms, analyzer: Options) -> None:
        from scipy.sparse.csgraph import connected_components

        self._analyzer = analyzer
        members = pa.array([member for group in synonyms for member in group], pa.large_string())
        found, indptr = find_words(members, analyzer)
        words, sizes = gather(found), np.diff(indptr)
        keys = self._keys(words).dictionary_encode()
        self._words = StringTable(keys.dictionary)
        self._trie = _trie(Rows(indptr, keys.indices.to_numpy(), sizes), len(keys.dictionary))
        self.has_sequences = bool(self._trie.is_member.any())
        self.single_words = folded(words.take(indptr[:-1][sizes == 1]), analyzer, analyzer.stems_accents)

        groups = row_numbers(offsets_of(np.fromiter(map(len, synonyms), np.int64, len(synonyms))))[sizes > 0]
        spelled = _joined(indptr, keys.cast(words.type)).filter(sizes > 0).dictionary_encode()
        self._members, codes = spelled.dictionary, spelled.indices.to_numpy()
        links = codes, codes[np.searchsorted(groups, groups)]
        _, merged = connected_components(
            sparse.coo_array((np.ones(len(codes)), links), (len(self._members),) * 2), False
        )
        # A group's term is its first member of one word, if it has any.
        order = np.lexsort((is_joined(self._members), merged))
        self._terms = self._members.take(order[np.searchsorted(merged[order], merged)])

    def terms_for(self, terms: pa.LargeStringArray) -> pa.LargeStringArray:
        """Each term's group's term, or itself."""
        return pc.coalesce(self._terms.take(pc.index_in(terms, self._members)), terms)

    def terms_of_joined(self, words: pa.LargeListArray) -> pa.LargeStringArray:
        return self.terms_for(_joined(words.offsets.to_numpy(), self._keys(words.values)))

    def member_words(self, words: pa.LargeStringArray) -> Array:
        """For each word as written, its number among the words of the members, or -1."""
        return self._words.find(self._keys(words)).astype(np.int32)

    def sequences_in(self, indptr: Array, codes: Array, member_words: Array) -> tuple[Array, Array]:
        """Where members of several words start and end in rows of `codes`: from the left, and the longest."""
        found = np.empty((2, len(codes) // 2 + 1), np.int64)
        starts, ends = found[:, : _find(self._trie, indptr, codes, member_words, found)].copy()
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
    return pc.match_substring(words, " ").to_numpy(zero_copy_only=False)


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
    may_start = np.bincount(_slot(sources, words)[sources < n_words], minlength=_SLOTS) > 0
    return _Trie(Rows(indptr, words, n_words + np.arange(len(words))), is_member, may_start)


@step
def _slot(first: Any, second: Any) -> Any:
    return first * 40503 + second & _SLOTS - 1


@kernel
def _find(trie: _Trie, indptr: Array, codes: Array, member_words: Array, out: Array) -> int:
    """`member_words` has a first entry for the code -1, which stands between the values of a list."""
    count = 0
    for row in range(len(indptr) - 1):
        reached, end = indptr[row], indptr[row + 1]
        second: Any = -1
        for at in range(indptr[row], end):
            first, second = second, np.int64(member_words[np.uint64(codes[np.uint64(at)] + 1)])
            if trie.may_start[np.uint64(_slot(first, second))] & (first >= 0) and at > reached:
                stop = _longest(trie, first, codes, member_words, at, end)
                if stop > at:
                    out[0, count], out[1, count], count, reached = at - 1, stop, count + 1, stop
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
