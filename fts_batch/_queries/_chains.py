"""Queries as sequences of words, for phrases and nearness.

A text is a chain of nodes, with a step for each word or piece and a leap over each whole compound. A document's
compounds can also be taken whole or by pieces, so either side may be written either way.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, entries_of, intern, offsets_of, pair_keys, row_numbers
from fts_batch._engine import NEVER, Phrases, Slots
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.index import WORDS_PER_BLOCK, IndexReader, key_masks, pair_hash
from fts_batch.text import Lexicon, analyse_tokens, find_words, plain_text, units_of, words_in_order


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
    found, word_indptr = words_in_order(
        *find_words(plain_text(texts, reader.analyzer), reader.analyzer), reader.analyzer
    )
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


def phrases_from(chains: Chains, slop: int, fields: Array, reader: IndexReader) -> Phrases:
    (keys, starts, ends), owners = chains.edges.T, row_numbers(chains.indptr)
    first_leap = np.zeros(len(chains.sizes), np.int64)
    np.maximum.at(first_leap, owners[starts == 0], ends[starts == 0])
    is_second = np.where(starts == 0, ends == chains.sizes[owners], starts <= first_leap[owners])
    first, second = (key_masks(chains.indptr, np.where(is_chosen, keys, -1)) for is_chosen in (starts == 0, is_second))
    unsigned = np.empty((0, 0), np.int64), Rows(np.zeros_like(chains.indptr), owners[:0], owners[:0])
    text, slop = reader.sequences[0], min(slop, NEVER - 1)
    return Phrases(chains.indptr, chains.edges, chains.sizes, first, second, slop, fields, text, *unsigned)


def signed(phrases: Phrases, chains: Chains, reader: IndexReader) -> Phrases:
    """The phrases with what signatures can rule out: pairs of neighbours or, with slop, single words."""
    if phrases.slop > WORDS_PER_BLOCK or not len(chains.edges):
        return phrases
    (keys, starts, ends), (bits, is_signed) = (
        chains.edges.T,
        reader.word_signatures if phrases.slop else reader.signatures,
    )
    is_needed = chains.is_only_way & np.append(is_signed, True)[keys]
    if phrases.slop:
        hashes = pair_hash(keys, keys)
    else:
        hashes = pair_hash(keys, np.roll(keys, -1))
        is_needed &= np.append(is_needed[1:] & (ends[:-1] == starts[1:]), False)
    is_needed &= starts + phrases.slop <= WORDS_PER_BLOCK
    return phrases._replace(
        signatures=bits, pairs=Rows(offsets_of(is_needed)[chains.indptr], hashes[is_needed], starts[is_needed])
    )


def slots_of(chains: Chains, reader: IndexReader) -> tuple[Slots, Lexicon, pa.LargeStringArray]:
    """Also gives each slot's terms, and their vocabulary."""
    lexicon, terms = analyse_tokens(chains.written, reader.analyzer)
    kept = np.flatnonzero(chains.is_step & (np.diff(lexicon.indptr)[chains.spans] > 0))
    queries, (keys, nodes, _) = row_numbers(chains.indptr)[kept], chains.edges[kept].T
    firsts = np.flatnonzero(np.diff(pair_keys(queries, nodes), prepend=-1))
    indptr, key_indptr = (
        offsets_of(np.bincount(queries[firsts], minlength=len(chains.sizes))),
        np.append(firsts, len(kept)),
    )
    keys, gaps = np.ascontiguousarray(keys), np.diff(nodes[firsts], prepend=0)
    slots = Slots(indptr, Rows(key_indptr, keys, keys[:0]), gaps, key_masks(key_indptr[indptr], keys))
    spans = chains.spans[kept][firsts]
    tokens = entries_of(lexicon.indptr, spans)[1]
    return (
        slots,
        Lexicon(offsets_of(np.diff(lexicon.indptr)[spans]), lexicon.terms[tokens], lexicon.roles[tokens]),
        terms,
    )
