"""Phrases as kernels take them.

A phrase is a chain of nodes, with a step for each word or piece and a leap over each whole compound. A document's
compounds can also be taken whole or by pieces, so either side may be written either way.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, entries_of, intern, offsets_of, row_numbers
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.index import WORDS_PER_BLOCK, IndexReader, Sequences, key_masks, pair_hash
from fts_batch.text import find_words, plain_text, units_of

NEVER = 1 << 40


class Phrases(NamedTuple):
    """Row q of `of_queries` is the range of query q's phrases, and phrase p has the edges ``indptr[p]:indptr[p + 1]``.

    An edge is a key, and the nodes that it leads from and to.
    """

    of_queries: Array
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


class Chains(NamedTuple):
    """Texts as chains: the `Phrases` edges of each, and for each edge its span, and what kind it is."""

    indptr: Array
    edges: Array
    sizes: Array
    is_step: Array
    is_only_way: Array  # Whether its word has no other edge.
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
    is_only_way = np.bincount(places[owners])[places[owners]] == 1
    return Chains(indptr, edges, np.diff(nodes[word_indptr]), is_step[owners], is_only_way, spans[owners], written)


def phrases_from(chains: Chains, of_queries: Array, slop: int, fields: Array, reader: IndexReader) -> Phrases:
    (keys, starts, ends), owners = chains.edges.T, row_numbers(chains.indptr)
    first_leap = np.zeros(len(chains.sizes), np.int64)
    np.maximum.at(first_leap, owners[starts == 0], ends[starts == 0])
    is_second = np.where(starts == 0, ends == chains.sizes[owners], starts <= first_leap[owners])
    first, second = (key_masks(chains.indptr, np.where(own, keys, -1)) for own in (starts == 0, is_second))
    unsigned = np.empty((0, 0), np.int64), Rows(np.zeros_like(chains.indptr), owners[:0], owners[:0])
    of_queries = np.column_stack([of_queries[:-1], of_queries[1:]])
    text, slop = reader.sequences[0], min(slop, NEVER - 1)
    return Phrases(of_queries, chains.indptr, chains.edges, chains.sizes, first, second, slop, fields, text, *unsigned)


def signed(phrases: Phrases, chains: Chains, reader: IndexReader) -> Phrases:
    """The phrases with the pairs of neighbours that signatures can rule out. With slop, there are none."""
    if phrases.slop or not len(chains.edges):
        return phrases
    (keys, starts, ends), (bits, is_signed) = chains.edges.T, reader.signatures
    is_usable = chains.is_only_way & np.append(is_signed, True)[keys]
    is_pair = is_usable[:-1] & is_usable[1:] & (ends[:-1] == starts[1:]) & (starts[:-1] <= WORDS_PER_BLOCK)
    indptr = offsets_of(np.append(is_pair, False))[chains.indptr]
    pairs = Rows(indptr, pair_hash(keys[:-1], keys[1:])[is_pair], starts[:-1][is_pair])
    return phrases._replace(signatures=bits, pairs=pairs)
