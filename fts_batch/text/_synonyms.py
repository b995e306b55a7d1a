"""Synonyms: reading a user's groups, and finding their members in text.

All the members of a group give one term. A member of several words is treated as a compound: where it stands in a text,
its words are replaced by one multiword, which is a word with spaces in it. The multiword's whole term is the group's,
and its pieces are its own words.
"""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    Spans,
    StringTable,
    expand_ranges,
    factorize,
    gather_strings,
    intern,
    lower_bound,
    offsets_of,
    row_numbers,
    spans_of,
    string_buffers,
)
from fts_batch._runtime import Array, cached_property, kernel, lazy_import, parallel_map, routine, short_repr, step
from fts_batch._storage import local_path
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._token_filters import folded, stems_of
from fts_batch.text._tokenizer import WordRows, find_words, map_numbers

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_SOLR_SYNTAX = re.compile(r"(\\.|=>|,)")
# Semicolons or tabs in place of commas, or a comment after the members.
_LIKELY_MISTAKE = re.compile(r"\w\s*[;\t]\s*\w|\s#\s")
_SPACE = pa.scalar(" ", pa.large_string())
_MASK_BITS = 16


# Reading groups, from Python or from a file in Solr's format


class Synonyms(tuple[tuple[str, ...], ...]):
    """Groups that have been checked. Every search copies and hashes its analyzer, so the hash is cached."""

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The hashes of strings differ between processes, so the cached one is left out.
        return Synonyms, (tuple(self),)

    def __repr__(self) -> str:
        return repr(list(map(list, self))) if len(self) <= 3 else f"<{len(self):,} groups>"

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


def checked_synonyms(given: Any, connectors: str) -> Synonyms | None:
    """The groups that an analyzer's ``synonyms=`` argument stands for."""
    if given is None or isinstance(given, Synonyms):
        return given
    if isinstance(given, str | os.PathLike):
        groups = _read_solr_file(local_path(given))
    elif isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise TypeError(
            f'synonyms must be a file or a list of groups, as in [["tv", "television"]]; got {short_repr(given)}.'
        )
    else:
        groups = list(given)
        if not _are_all_valid(groups):
            groups = [_checked_group(group, f"synonyms[{number}]") for number, group in enumerate(groups)]
    _refuse_lost_signs(groups, connectors)
    return Synonyms(map(tuple, groups)) or None


def _are_all_valid(groups: list[Any]) -> bool:
    """Whether `_checked_group` would accept every group unchanged. This is far quicker than calling it for each."""
    return (
        set(map(type, groups)) <= {list, tuple}
        and min(map(len, groups), default=0) > 1
        and set(map(type, chain.from_iterable(groups))) == {str}
        and all(map(_LETTER_OR_DIGIT.search, chain.from_iterable(groups)))
    )


def _checked_group(group: Any, where: str) -> tuple[str, ...]:
    members = tuple(group) if hasattr(group, "__iter__") and not isinstance(group, str | dict) else ()
    if len(members) < 2 or not all(isinstance(member, str) for member in members):
        raise ValueError(f'{where} must list two or more texts, as in ["tv", "television"]; got {short_repr(group)}.')
    for member in members:
        if not _LETTER_OR_DIGIT.search(member):
            raise ValueError(f"{where} has the synonym {short_repr(member)}, which holds no word. Take it out.")
    # The first member names the group, so a set needs an order that is the same in every process.
    return tuple(map(str, sorted(members) if isinstance(group, set | frozenset) else members))


def _refuse_lost_signs(groups: Iterable[Iterable[str]], connectors: str) -> None:
    """Without its connector, the member ``C++`` would make a synonym of every ``C``."""
    lost_signs = tuple(sign for sign in "+#" if sign not in connectors)
    member = next(filter(methodcaller("endswith", lost_signs), chain.from_iterable(groups)), None)
    if member:
        raise ValueError(f'The synonym {short_repr(member)} would lose its last sign. Pass connectors="+#" to keep it.')


def _read_solr_file(path: Path) -> list[tuple[str, ...]]:
    """The lines ``a, b`` and ``b => a`` both give the group ``(a, b)``, whose term is ``a``."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise ValueError(f"The synonym file {path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    groups = []
    one_to_many_lines = []
    first_targets: dict[str, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip(", \t") or line.lstrip().startswith("#"):
            continue
        sides = _parse_solr_line(line)
        members = [member for side in reversed(sides) for member in side]
        if len(sides) > 2 or not all(sides) or len(members) < 2 or _LIKELY_MISTAKE.search(line):
            raise ValueError(
                f"{path}, line {number}: {short_repr(line)} is not a group of synonyms. "
                "Write it with commas, as in 'tv, television' or 'telly, television => tv', "
                "and give a comment its own line."
            )
        if len(sides) == 2:
            sources, targets = sides
            if len(targets) > 1 or first_targets.setdefault(sources[0], targets) != targets:
                one_to_many_lines.append(number)
        groups.append(_checked_group(members, f"{path}, line {number},"))
    if one_to_many_lines:
        raise ValueError(
            f"{path}, line {one_to_many_lines[0]} maps to several words ({len(one_to_many_lines):,} such lines in "
            "all), but a group is one term and has no direction. Write the line with commas if all its words are "
            "equal, or take it out."
        )
    return groups


def _parse_solr_line(line: str) -> list[list[str]]:
    """The members on each side of the line's arrows. A backslash escapes the next character."""
    sides = [[""]]
    for part in _SOLR_SYNTAX.split(line):
        if part == "=>":
            sides.append([""])
        elif part == ",":
            sides[-1].append("")
        else:
            sides[-1][-1] += part.removeprefix("\\")
    return [[member.strip() for member in side if member.strip()] for side in sides]


# The thesaurus: the groups in the form in which an analyzer looks them up


class _Trie(NamedTuple):
    """The members of several words, as a trie over keys. Node i is the prefix that consists of key i alone."""

    edges: Rows  # For each node, the sorted keys that may come next (`indices`), and the nodes they lead to (`data`).
    ends_member: Array  # For each node.
    # For each key, and last for -1. A member's second key sets one bit in the low half of its own mask, and the same
    # bit in the high half of the first key's. So one read for each word rules out most neighbours as a member's start.
    bigram_masks: Array


class WordKeys(NamedTuple):
    """For the word with the code c, entry ``c + 1`` has its key or -1, and that key's mask. Entry 0 is for `BREAK`."""

    keys: Array
    bigram_masks: Array


class Thesaurus:
    """Synonyms as an analyzer folds and stems them. Groups that share a member are merged.

    A word's key is the number of its folded and stemmed form among those of all the members' words.
    """

    def __init__(self, synonyms: Synonyms, analyzer: AnalyzerOptions) -> None:
        self._analyzer = analyzer
        members = pa.array(list(chain.from_iterable(synonyms)), pa.large_string())
        spans, indptr = find_words(members, analyzer)
        words = gather_strings(spans)
        n_words = np.diff(indptr)

        forms = self._normalized(words).dictionary_encode()
        self._key_table = StringTable(forms.dictionary)
        self._trie = _build_trie(indptr, forms.indices.to_numpy(), len(forms.dictionary))
        self.has_multiwords = bool(self._trie.ends_member.any())
        self.single_words = folded(words.take(indptr[:-1][n_words == 1]), analyzer, analyzer.stems_accents)

        group_sizes = np.fromiter(map(len, synonyms), np.int64, len(synonyms))
        groups = row_numbers(offsets_of(group_sizes))[n_words > 0]
        distinct = join_words(indptr, forms.cast(words.type)).filter(n_words > 0).dictionary_encode()
        self._members = distinct.dictionary
        self._member_table = StringTable(self._members)
        self._representatives = _representatives(self._members, distinct.indices.to_numpy(), groups)

    def conflate(self, terms: pa.LargeStringArray, multiwords: pa.LargeListArray) -> tuple[Array, pa.LargeStringArray]:
        """Give the members of each group one term.

        `terms` are distinct and already analysed. `multiwords` lists the words of each multiword as written. Returns a
        code for each term and then for each multiword, and the vocabulary that the codes refer to.
        """
        multiword_terms = join_words(multiwords.offsets.to_numpy(), self._normalized(multiwords.values))
        terms = pa.concat_arrays([terms, multiword_terms])
        members = self._member_table.find(terms)
        is_ungrouped = members < 0
        representatives, group_codes = np.unique(self._representatives[members[~is_ungrouped]], return_inverse=True)
        codes = is_ungrouped.cumsum(dtype=np.int32) - 1
        codes[~is_ungrouped] = np.count_nonzero(is_ungrouped) + group_codes
        return codes, pa.concat_arrays([terms.filter(is_ungrouped), self._members.take(representatives)])

    def keys_of(self, words: pa.LargeStringArray, n_jobs: int | None = 1) -> Array:
        """The key of each word as written, or -1 if it is in no member."""
        return self._key_table.find(self._normalized(words), n_jobs)

    def word_keys(self, keys: Array) -> WordKeys:
        """The table that `find_multiwords` takes, from the key of each word code."""
        keys = np.append(-1, keys).astype(np.int32)
        return WordKeys(keys, self._trie.bigram_masks[keys])

    def find_multiwords(self, indptr: Array, codes: Array, words: WordKeys) -> tuple[Array, Array]:
        """Where members of several words start and end in rows of word `codes`. The leftmost, longest match wins."""
        candidates, starts, ends = np.empty((3, len(codes)), np.int64)
        count = _find_multiwords(self._trie, indptr, codes, words, candidates, starts, ends)
        return starts[:count].copy(), ends[:count].copy()  # Views would keep the large buffer alive.

    def _normalized(self, words: pa.LargeStringArray) -> pa.LargeStringArray:
        forms = folded(words, self._analyzer, self._analyzer.stems_accents)
        return stems_of(forms, self._analyzer)[0] if self._analyzer.stemmer else forms


def thesaurus_of(analyzer: AnalyzerOptions) -> Thesaurus:
    """Analyzers that differ only in options that the thesaurus does not read share one."""
    return _thesaurus(analyzer.synonyms, analyzer.connectors, analyzer.stemmer, analyzer.fold_accents, analyzer.rules)


@functools.lru_cache(maxsize=8)
def _thesaurus(synonyms: Synonyms, connectors: str, stemmer: str | None, fold_accents: bool, rules: int) -> Thesaurus:
    options = AnalyzerOptions(connectors=connectors, stemmer=stemmer, fold_accents=fold_accents, rules=rules)
    return Thesaurus(synonyms, options)


def _representatives(members: pa.LargeStringArray, codes: Array, groups: Array) -> Array:
    """For each of the distinct `members`, the member that is the term of its merged group.

    That is the group's first member of one word, if it has any. Member ``codes[i]`` is listed in group ``groups[i]``.
    """
    connected_components = lazy_import("scipy.sparse.csgraph").connected_components

    first_in_group = codes[np.searchsorted(groups, groups)]
    graph = sparse.coo_array((np.ones(len(codes)), (codes, first_in_group)), shape=(len(members), len(members)))
    _, components = connected_components(graph, directed=False)
    order = np.lexsort((is_multiword(members), components))
    return order[np.searchsorted(components[order], components)]


def _build_trie(indptr: Array, keys: Array, n_keys: int) -> _Trie:
    """Member i has the keys ``keys[indptr[i]:indptr[i + 1]]``. The trie is grown a level at a time, for all at once."""
    sizes = np.diff(indptr)
    members = np.flatnonzero(sizes > 1)
    nodes = keys[indptr[members]].astype(np.int64)  # The node that each unfinished member has reached.
    n_nodes = n_keys
    depth = 1
    edges = [np.empty(0, np.int64)]  # Each is packed as source * n_keys + key. Edge i leads to node n_keys + i.
    final_nodes = [np.empty(0, np.int64)]
    while len(members):
        new_edges, edge_of_member = np.unique(nodes * n_keys + keys[indptr[members] + depth], return_inverse=True)
        edges.append(new_edges)
        nodes = n_nodes + edge_of_member
        n_nodes += len(new_edges)
        depth += 1
        is_finished = sizes[members] == depth
        final_nodes.append(nodes[is_finished])
        members = members[~is_finished]
        nodes = nodes[~is_finished]
    sources, edge_keys = np.divmod(np.concatenate(edges), max(n_keys, 1))
    edge_indptr = offsets_of(np.bincount(sources, minlength=n_nodes))

    first_level = slice(edge_indptr[n_keys])
    first_keys, second_keys = sources[first_level], edge_keys[first_level]
    bits = (1 << second_keys % _MASK_BITS).astype(np.int32)
    masks = np.zeros(n_keys + 1, np.int32)
    np.bitwise_or.at(masks, second_keys, bits)
    np.bitwise_or.at(masks, first_keys, bits << _MASK_BITS)
    return _Trie(
        edges=Rows(edge_indptr, edge_keys, n_keys + np.arange(len(edge_keys))),
        ends_member=np.bincount(np.concatenate(final_nodes), minlength=n_nodes) > 0,
        bigram_masks=masks.view(np.uint32),
    )


@kernel
def _find_multiwords(
    trie: _Trie,
    indptr: Array,
    codes: Array,
    words: WordKeys,
    scratch_candidates: Array,
    out_starts: Array,
    out_ends: Array,
) -> int:
    """Write the ranges of `codes` that are members, and return their number. The last three arrays are as long as it.

    One tight pass over the masks lists the candidates for a member's second word. The trie is walked only from those.
    """
    count = 0
    row = 0
    matched_until = 0
    for candidate in range(_list_candidates(codes, words.bigram_masks, scratch_candidates)):
        second = scratch_candidates[candidate]
        row = lower_bound(indptr, row, len(indptr), second + 1) - 1
        if second > max(matched_until, indptr[row]):
            first_key = words.keys[codes[second - 1] + 1]
            end = _longest_match(trie, first_key, codes, words.keys, second, indptr[row + 1])
            if end > second:
                out_starts[count] = second - 1
                out_ends[count] = end
                count += 1
                matched_until = end
    return count


@routine
def _list_candidates(codes: Array, bigram_masks: Array, out: Array) -> int:
    """Write the positions of the words that may start a member with the word before them, and return their number."""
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
def _longest_match(trie: _Trie, node: int, codes: Array, keys: Array, start: int, end: int) -> int:
    """Follow the words from `start` on down from `node`. Returns where the longest member ends, or else `start`."""
    edge_indptr, edge_keys, targets = trie.edges
    match_end = start
    for at in range(start, end):
        key = keys[codes[at] + 1]
        edge = lower_bound(edge_keys, edge_indptr[node], edge_indptr[node + 1], key)
        if edge == edge_indptr[node + 1] or edge_keys[edge] != key:
            break
        node = targets[edge]
        if trie.ends_member[node]:
            match_end = at + 1
    return match_end


# Multiwords: replacing the words of a member by one word


def has_multiwords(analyzer: AnalyzerOptions) -> bool:
    """Whether any of the analyzer's synonyms has several words."""
    return bool(analyzer.synonyms) and thesaurus_of(analyzer).has_multiwords


def is_multiword(words: pa.LargeStringArray) -> Array:
    """Whether each word holds a space."""
    data, offsets = string_buffers(words)
    spaces = offsets[0] + np.flatnonzero(data[offsets[0] : offsets[-1]] == ord(" "))
    return np.bincount(np.searchsorted(offsets, spaces, "right") - 1, minlength=len(words)) > 0


def join_words(indptr: Array, words: pa.LargeStringArray) -> pa.LargeStringArray:
    """Join each row of `words` with spaces."""
    return pc.binary_join(pa.LargeListArray.from_arrays(indptr, words), _SPACE)


def split_multiwords(multiwords: pa.LargeStringArray) -> pa.LargeListArray:
    return pc.split_pattern(multiwords, " ").cast(pa.large_list(multiwords.type))


def words_in_order(found: Spans, indptr: Array, analyzer: AnalyzerOptions) -> tuple[Spans, Array]:
    """The result of `find_words`, with each synonym of several words replaced by a multiword."""
    if not has_multiwords(analyzer):
        return found, indptr
    codes, words = intern(found)
    words, (rows,) = replace_multiwords(words, [WordRows(indptr, codes, np.arange(len(words)))], analyzer, n_jobs=1)
    return spans_of(words.take(rows.codes)), rows.indptr


class _Matches(NamedTuple):
    """The ranges of a chunk's codes that are members, and the multiword for each."""

    starts: Array
    ends: Array
    multiwords: pa.LargeStringArray


def replace_multiwords(
    words: pa.LargeStringArray, chunks: Sequence[WordRows], analyzer: AnalyzerOptions, n_jobs: int | None
) -> tuple[pa.LargeStringArray, list[WordRows]]:
    """Replace each synonym of several words by a multiword. The `codes` of the chunks are overwritten.

    Returns `words` with the multiwords appended, and the new chunks. A word that occurred only inside multiwords stays
    in the vocabulary, unused.
    """
    thesaurus = thesaurus_of(analyzer)
    keys = thesaurus.keys_of(words, n_jobs)
    word_keys = map_numbers(chunks, lambda numbers: thesaurus.word_keys(keys[numbers]))

    def find(number: int) -> _Matches:
        chunk = chunks[number]
        starts, ends = thesaurus.find_multiwords(chunk.indptr, chunk.codes, word_keys[number])
        _, positions = expand_ranges(starts, ends)
        matched_words = words.take(chunk.numbers[chunk.codes[positions]])
        return _Matches(starts, ends, join_words(offsets_of(ends - starts), matched_words))

    matches = parallel_map(find, range(len(chunks)), n_jobs)
    match_codes, multiwords = factorize(pa.concat_arrays([found.multiwords for found in matches]), n_jobs)
    match_indptr = offsets_of(np.array([len(found.starts) for found in matches]))
    extended = map_numbers(chunks, lambda numbers: np.append(numbers, len(words) + np.arange(len(multiwords))))

    def replace(number: int) -> WordRows:
        chunk = chunks[number]
        starts, ends, _ = matches[number]
        new_codes = len(chunk.numbers) + match_codes[match_indptr[number] : match_indptr[number + 1]]
        size = _replace_ranges(starts, ends, new_codes, chunk.codes)
        _, removed = expand_ranges(starts + 1, ends)
        indptr = chunk.indptr - np.searchsorted(removed, chunk.indptr)
        return WordRows(indptr, chunk.codes[:size], extended[number])

    return pa.concat_arrays([words, multiwords]), parallel_map(replace, range(len(chunks)), n_jobs)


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
