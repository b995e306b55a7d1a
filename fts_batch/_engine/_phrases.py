"""Checking phrases against a field's sequence of words."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import Array, choose, lowest_bit, step
from fts_batch.index import WORDS_PER_BLOCK, WORDS_PER_COLUMN, Sequences, blocks_with, prefetch_blocks
from fts_batch.text import BREAK, Units

NEVER = 1 << 40


class Phrases(NamedTuple):
    """Phrase p has the edges ``indptr[p]:indptr[p + 1]``.

    An edge is a key, and the nodes that it leads from and to.
    """

    indptr: Array
    edges: Array  # (n_edges, 3)
    sizes: Array  # Each phrase's last node.
    first_masks: Array  # Of the keys that can start each phrase.
    second_masks: Array  # Of those of which one must then be in that word or, slop aside, the next.
    slop: int
    fields: Array
    text: Sequences
    signatures: Array
    pairs: Rows  # For each phrase, the hashes of pairs that a match must hold, and how far in each starts.


def new_costs(phrases: Phrases | None) -> Array:
    """Scratch space for `holds_phrase`."""
    return np.empty((3, 1 if phrases is None else phrases.sizes.max(initial=0) + 1), np.int64)


@step
def prefetch_signatures(phrases: Phrases | None, phrase: int, doc: int) -> None:
    if phrases is not None:
        pairs, text = phrases.pairs, phrases.text
        for field in phrases.fields[: 0 if phrase < 0 else len(phrases.fields)]:
            column = text.indptr[field * text.n_docs + doc] // WORDS_PER_COLUMN
            for pair in range(pairs.indptr[phrase], pairs.indptr[phrase + 1]):
                prefetch_blocks(phrases.signatures, pairs.indices[pair], column)


@step
def holds_phrase(phrases: Phrases, phrase: int, row: int, costs: Array) -> bool:
    """One pass over the row. ``costs[0, node]`` is the least slop with which a match has come to that node here.

    While no match is under way, blocks are passed over by their signatures, and words by their masks.
    """
    text, size = phrases.text, phrases.sizes[phrase]
    edges, is_under_way = phrases.edges[phrases.indptr[phrase] : phrases.indptr[phrase + 1]], False
    at, stop = text.indptr[row], text.indptr[row + 1]
    while at < stop:
        if not is_under_way:
            at = _next_start(phrases, phrase, at, stop)
            if at == stop:
                break
        word, at = text.codes[at], at + 1
        if word == BREAK:
            is_under_way = False
            continue
        for node in range(size + 1):
            costs[1, node] = costs[0, node] if is_under_way else NEVER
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
            costs[0, node] = min(costs[0, node], costs[last, node] if end > whole + 1 else NEVER)
            is_under_way |= costs[0, node] <= phrases.slop
        if costs[0, size] <= phrases.slop:
            return True
    return False


@step
def _next_start(phrases: Phrases, phrase: int, at: int, stop: int) -> int:
    """The first place from `at` on where a match might start, or else `stop`.

    A common word would defeat the branch predictor, so the one test is for a second word soon after a first.
    """
    codes, masks, reach = phrases.text.codes, phrases.text.masks, phrases.slop + 1
    first_mask, second_mask = phrases.first_masks[phrase], phrases.second_masks[phrase]
    at = _next_block(phrases, phrase, at, stop)
    while at < stop:
        end, reached = min((at | WORDS_PER_BLOCK - 1) + 1, stop) if len(phrases.signatures) else stop, -1
        for place in range(at, min(end + reach, stop)):
            mask = masks[codes[np.uint64(place)]]
            reached = choose(mask & first_mask != 0, place + reach, reached)
            if choose(place <= reached, mask & second_mask, 0):
                at = max(at, place - reach)
                while not masks[codes[at]] & first_mask:
                    at += 1
                return at
        at = _next_block(phrases, phrase, end, stop)
    return stop


@step
def _next_block(phrases: Phrases, phrase: int, at: int, stop: int) -> int:
    """The first place from `at` on in a block that the signatures leave open, or one that is not before `stop`."""
    pairs = phrases.pairs
    while at < stop:
        column, blocks = at // WORDS_PER_COLUMN, -1 << (at // WORDS_PER_BLOCK & 63)
        for pair in range(pairs.indptr[phrase], pairs.indptr[phrase + 1]):
            holding = blocks_with(phrases.signatures, pairs.indices[pair], column)
            # A later pair may start in the next block, which for the last block is in another column.
            blocks &= (holding | holding >> 1 | -1 << 63) if pairs.data[pair] else holding
        if blocks:
            return max(at, column * WORDS_PER_COLUMN + lowest_bit(blocks) * WORDS_PER_BLOCK)
        at = (column + 1) * WORDS_PER_COLUMN
    return at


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
