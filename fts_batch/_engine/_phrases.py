"""Phrases, and checking them against a field's sequence of words.

A phrase is a chain of nodes, with a step for each word or piece and a leap over each whole compound. A document's
compounds can also be taken whole or by pieces, so either side may be written either way.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import entries_of, intern, offsets_of, row_numbers
from fts_batch._runtime import Array, step
from fts_batch._tables import Texts
from fts_batch.index import IndexReader, Sequences, key_masks
from fts_batch.text import BREAK, Units, find_words, plain_text, units_of

_NEVER = 1 << 40


class Phrases(NamedTuple):
    """Query q has the phrases ``of_queries[q]:of_queries[q + 1]``, and phrase p the edges ``indptr[p]:indptr[p + 1]``.

    An edge is a key, and the nodes that it leads from and to.
    """

    of_queries: Array
    indptr: Array
    edges: Array  # (n_edges, 3)
    sizes: Array  # Each phrase's last node.
    first_masks: Array  # Of the keys that can start each phrase.
    second_masks: Array  # Of those of which its first two words must then hold one.
    slop: int
    fields: Array
    text: Sequences


class Chains(NamedTuple):
    """Texts as chains: the `Phrases` edges of each, and for each edge whether it is a step, and its span."""

    indptr: Array
    edges: Array
    sizes: Array
    is_step: Array
    spans: Array
    written: pa.LargeStringArray


def chains_of(texts: Texts, reader: IndexReader) -> Chains:
    found, word_indptr = find_words(plain_text(texts, reader.analyzer), reader.analyzer)
    codes, words = intern(found)
    units, keys, written = units_of(words, reader.analyzer, is_query=True)
    places, spans = entries_of(units.indptr, codes)
    n_steps = np.maximum(np.diff(units.indptr) - 1, 1)[codes]
    nodes, rows = offsets_of(n_steps), row_numbers(word_indptr)[places]

    piece = spans - units.indptr[codes[places]] - 1  # -1 for the word itself.
    starts = nodes[places] - nodes[word_indptr[rows]] + np.maximum(piece, 0)
    lengths = np.where(piece < 0, n_steps[places], 1)
    is_step = (piece >= 0) | (np.diff(units.indptr)[codes[places]] == 1)

    owners, entries = entries_of(units.key_indptr, spans)
    known = reader.sequences[1].find(keys)[units.keys[entries]]
    edges = np.column_stack([known, starts[owners], (starts + lengths)[owners]])
    indptr = offsets_of(np.bincount(rows[owners], minlength=len(texts)))
    return Chains(indptr, edges, np.diff(nodes[word_indptr]), is_step[owners], spans[owners], written)


def phrases_from(chains: Chains, of_queries: Array, slop: int, fields: Array, reader: IndexReader) -> Phrases:
    (keys, starts, ends), owners = chains.edges.T, row_numbers(chains.indptr)
    first_leap = np.zeros(len(chains.sizes), np.int64)
    np.maximum.at(first_leap, owners[starts == 0], ends[starts == 0])
    is_second = np.where(starts == 0, ends == chains.sizes[owners], starts <= first_leap[owners])
    first, second = (key_masks(chains.indptr, np.where(own, keys, -1)) for own in (starts == 0, is_second))
    masks, slop = (first, np.full_like(second, -1) if slop else second), min(slop, _NEVER - 1)
    return Phrases(of_queries, chains.indptr, chains.edges, chains.sizes, *masks, slop, fields, reader.sequences[0])


def new_costs(phrases: Phrases | None) -> Array:
    """Scratch space for `holds_phrase`."""
    return np.empty((3, 1 if phrases is None else phrases.sizes.max(initial=0) + 1), np.int64)


@step
def holds_phrases(phrases: Phrases | None, query: int, doc: int, costs: Array) -> bool:
    """Whether each of the query's phrases stands in one of the document's fields."""
    if phrases is not None:
        for phrase in range(phrases.of_queries[query], phrases.of_queries[query + 1]):
            is_held = phrases.sizes[phrase] == 0
            for field in phrases.fields:
                is_held = is_held or holds_phrase(phrases, phrase, field * phrases.text.n_docs + doc, costs)
            if not is_held:
                return False
    return True


@step
def holds_phrase(phrases: Phrases, phrase: int, row: int, costs: Array) -> bool:
    """One pass over the row. ``costs[0, node]`` is the least slop with which a match has come to that node here.

    While no match is under way, a word that cannot start one is passed over by its mask and the next word's.
    """
    text, size, first_mask = phrases.text, phrases.sizes[phrase], phrases.first_masks[phrase]
    edges, is_under_way = phrases.edges[phrases.indptr[phrase] : phrases.indptr[phrase + 1]], False
    second_mask, at, stop = phrases.second_masks[phrase], np.int64(text.indptr[row]), np.int64(text.indptr[row + 1])
    while at < stop:
        if not is_under_way:
            at = _next_start(text, at, stop, first_mask, second_mask)
        word, at = text.codes[at], at + 1
        if word == BREAK:
            is_under_way = False
            continue
        for node in range(size + 1):
            costs[1, node] = costs[0, node] if is_under_way else _NEVER
        whole, end = text.units.indptr[word], text.units.indptr[word + 1]
        _advance(text.units, whole, edges, size, costs, 1, 0)
        last = 1
        for piece in range(whole + 1, end):
            _advance(text.units, piece, edges, size, costs, last, 3 - last)
            last = 3 - last
            if costs[last, size] <= phrases.slop:
                return True
        is_under_way = False
        for node in range(1, size + 1):
            costs[0, node] = min(costs[0, node], costs[last, node] if end > whole + 1 else _NEVER)
            is_under_way |= costs[0, node] <= phrases.slop
        if costs[0, size] <= phrases.slop:
            return True
    return False


@step
def _next_start(text: Sequences, at: np.int64, stop: np.int64, first_mask: int, second_mask: int) -> np.int64:
    """The first place from `at` on where a match might start, or else the row's last."""
    mask = text.masks[text.codes[at]]
    for place in range(np.uint64(at + 1), np.uint64(stop)):
        following = text.masks[text.codes[place]]
        if min(np.uint64(mask & first_mask), np.uint64((mask | following) & second_mask)):
            return np.int64(place) - 1
        mask = following
    return stop - 1


@step
def _advance(units: Units, span: int, edges: Array, size: int, costs: Array, before: int, after: int) -> None:
    """Read one span: it takes an edge for nothing, or is passed over for one word of slop."""
    costs[before, 0] = 0
    for node in range(1, size + 1):
        costs[after, node] = costs[before, node] + 1
    for entry in range(units.key_indptr[span], units.key_indptr[span + 1]):
        for edge in range(len(edges)):
            if edges[edge, 0] == units.keys[entry]:
                costs[after, edges[edge, 2]] = min(costs[after, edges[edge, 2]], costs[before, edges[edge, 1]])
