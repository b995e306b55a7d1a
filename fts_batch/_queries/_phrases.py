"""From texts to the automata that accept their words in order, for phrases and proximity.

`_engine/_phrases.py` says how a phrase is checked.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    Spans,
    expand_ranges,
    intern,
    offsets_of,
    pair_keys,
    prefix_ranges,
    ranks,
    row_entries,
    row_numbers,
    sorted_unique,
    spans_of,
    split_keys,
)
from fts_batch._engine import NEVER, Phrases, Slots
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.index import WORDS_PER_BLOCK, ForwardIndex, IndexReader, key_masks, pair_hash
from fts_batch.text import (
    Analyzer,
    Lexicon,
    analyse_tokens,
    find_words,
    folded,
    phrase_units_of,
    plain_text,
    query_words,
    split_multiwords,
    thesaurus_of,
)


class _Edges(NamedTuple):
    keys: Array
    sources: Array
    targets: Array
    units: Array  # The occurrence of a word or piece that it reads, or whose synonym it reads a word of.
    is_step: Array  # False for the edge of a whole compound, and for those of a synonym of several words.

    def joined(self, other: "_Edges") -> "_Edges":
        """The edges of both, in the order of their units."""
        order = np.argsort(np.append(self.units, other.units), kind="stable")
        return _Edges(*(np.append(own, others)[order] for own, others in zip(self, other, strict=True)))


class PhraseAutomata(NamedTuple):
    """For each text, an automaton that accepts its words in order. Its states count from 0 to its size.

    There is one step for each word, or for each piece of a compound. A whole compound is an edge that jumps over its
    pieces. A document's compounds are also read both ways, so either side may be written either way. A unit with
    several keys, or with synonyms, has an edge for each. For "big RedOak"::

        0 --big--> 1 --red--> 2 --oak--> 3
                   1 ------redoak------> 3

    A synonym of several words is a path through states of its own, which follow the state where it starts.
    """

    sizes: Array
    edges: _Edges  # Their keys are as the index numbers them, or -1 if it has no such key.
    # For each occurrence of a word or piece:
    texts: Array
    words: Array  # The occurrence of its word.
    places: Array  # The number of steps before it.
    spellings: Array  # A place in `unit_texts`.
    unit_texts: pa.LargeStringArray

    @property
    def indptr(self) -> Array:
        """Text t has the edges ``indptr[t]:indptr[t + 1]``."""
        return offsets_of(np.bincount(self.texts[self.edges.units], minlength=len(self.sizes)))


def phrase_automata(texts: Texts, reader: IndexReader, ends_in_prefix: Array | None = None) -> PhraseAutomata:
    """The phrase automaton of each text, for the index's positions."""
    analyzer = reader.analyzer
    found, word_indptr = query_words(*find_words(plain_text(texts, analyzer), analyzer), analyzer)
    automata, key_texts = automata_of_words(found, word_indptr, analyzer)
    _, key_table = reader.forward_index
    edges = automata.edges._replace(keys=key_table.find(key_texts)[automata.edges.keys])
    automata = automata._replace(edges=edges)
    if ends_in_prefix is None or not ends_in_prefix.any():
        return automata
    return automata._replace(edges=edges.joined(_prefix_edges(automata, ends_in_prefix, reader)))


def automata_of_words(
    words: Spans, word_indptr: Array, analyzer: Analyzer
) -> tuple[PhraseAutomata, pa.LargeStringArray]:
    """The automaton of each row of words, and the vocabulary that its keys are numbered in."""
    codes, distinct = intern(words)
    units, key_texts, unit_texts = phrase_units_of(distinct, analyzer, is_query=True)

    # Each word takes one step, or one for each piece. At first, steps and states count through all the texts.
    n_pieces = np.diff(units.indptr)[codes] - 1
    n_steps = np.maximum(n_pieces, 1)
    steps_before = offsets_of(n_steps)

    # Each word has a unit for itself, and then one for each piece. Each unit has an edge for each of its keys.
    word_of_unit, spellings = row_entries(units.indptr, codes)
    piece = spellings - units.indptr[codes[word_of_unit]] - 1  # -1 for the word itself.
    places = steps_before[word_of_unit] + np.maximum(piece, 0)
    ends = places + np.where(piece < 0, n_steps[word_of_unit], 1)
    is_step = (piece >= 0) | (n_pieces[word_of_unit] == 0)
    unit_of_edge, entries = row_entries(units.key_indptr, spellings)
    edges = _Edges(units.keys[entries], places[unit_of_edge], ends[unit_of_edge], unit_of_edge, is_step[unit_of_edge])

    state_of_place = np.arange(steps_before[-1] + 1)
    if analyzer.synonyms:
        edges, state_of_place, key_texts = _with_synonyms(edges, len(state_of_place), key_texts, analyzer)

    text_of_unit = row_numbers(word_indptr)[word_of_unit]
    first_places = steps_before[word_indptr]
    first_states = state_of_place[first_places][text_of_unit[edges.units]]
    automata = PhraseAutomata(
        sizes=np.diff(state_of_place[first_places]),
        edges=edges._replace(sources=edges.sources - first_states, targets=edges.targets - first_states),
        texts=text_of_unit,
        words=word_of_unit,
        places=places - first_places[text_of_unit],
        spellings=spellings,
        unit_texts=unit_texts,
    )
    return automata, key_texts


def _with_synonyms(
    edges: _Edges, n_places: int, key_texts: pa.LargeStringArray, analyzer: Analyzer
) -> tuple[_Edges, Array, pa.LargeStringArray]:
    """Add a path beside each edge for each synonym of its key. Also returns each place's state, and all the keys."""
    sources, targets, _ = thesaurus_of(analyzer).expand(key_texts)
    target_words = split_multiwords(targets)
    word_indptr = offsets_of(np.diff(target_words.offsets))
    codes, all_keys = intern(spans_of(pa.concat_arrays([key_texts, target_words.flatten()])))

    beside, synonyms = row_entries(np.searchsorted(sources, np.arange(len(key_texts) + 1)), edges.keys)
    starts = edges.sources[beside]  # They ascend.
    n_words = np.diff(word_indptr)[synonyms]
    state_of_place = np.arange(n_places) + offsets_of(np.bincount(starts, n_words - 1, n_places).astype(int))[:-1]
    first_inner_states = starts + offsets_of(n_words - 1)[:-1] + 1

    paths, words = row_entries(word_indptr, synonyms)
    n_read = ranks(offsets_of(n_words))
    inner_states = first_inner_states[paths] + n_read - 1
    added = _Edges(
        keys=codes[len(key_texts) + words],
        sources=np.where(n_read == 1, state_of_place[starts[paths]], inner_states - 1),
        targets=np.where(n_read == n_words[paths], state_of_place[edges.targets[beside[paths]]], inner_states),
        units=edges.units[beside[paths]],
        is_step=edges.is_step[beside[paths]] & (n_words[paths] == 1),
    )
    moved = edges._replace(sources=state_of_place[edges.sources], targets=state_of_place[edges.targets])
    return moved.joined(added), state_of_place, all_keys


def _prefix_edges(automata: PhraseAutomata, ends_in_prefix: Array, reader: IndexReader) -> _Edges:
    """Beside the last unit of each such text, an edge for every unit of the index that starts as it does."""
    edges = automata.edges
    units, firsts = np.unique(edges.units, return_index=True)
    texts = automata.texts[units]
    lasts = firsts[ends_in_prefix[texts] & (edges.targets[firsts] == automata.sizes[texts])]
    typed = automata.unit_texts.take(automata.spellings[edges.units[lasts]])
    spellings, keys = reader.cached(_sorted_units, lambda: _sorted_units(reader))
    owners, found = expand_ranges(*prefix_ranges(spellings, _as_compared(typed, reader.analyzer)))
    owners, found_keys = split_keys(sorted_unique(pair_keys(owners, keys[found])))
    return _Edges(*(column[lasts[owners]] for column in edges))._replace(keys=found_keys)


def _sorted_units(reader: IndexReader) -> tuple[pa.LargeStringArray, Array]:
    """The folded words and pieces of the index's positions, in order, and the first key of each."""
    positions = reader.contents.positions
    assert positions is not None
    units, _, texts = phrase_units_of(positions.vocabulary, reader.analyzer, is_query=False)
    spellings = _as_compared(texts, reader.analyzer)
    order = pc.sort_indices(spellings).to_numpy()
    return spellings.take(order), units.keys[units.key_indptr[:-1]][order]


def _as_compared(words: pa.LargeStringArray, analyzer: Analyzer) -> pa.LargeStringArray:
    return words if analyzer.pretokenized else folded(words, analyzer)


def compile_phrases(automata: PhraseAutomata, slops: Array | int, text: ForwardIndex) -> Phrases:
    """The automata as the engine runs them on `text`, without signatures."""
    keys, sources, targets, units, _ = automata.edges
    indptr = automata.indptr
    phrase_of_edge = automata.texts[units]
    is_first = sources == 0
    first_word_end = np.zeros(len(automata.sizes), np.int64)
    np.maximum.at(first_word_end, phrase_of_edge[is_first], targets[is_first])
    # The second edge of a match starts inside the first word or at its end. A match of one edge is its own second.
    is_whole_phrase = targets == automata.sizes[phrase_of_edge]
    is_second = np.where(is_first, is_whole_phrase, sources <= first_word_end[phrase_of_edge])

    by_key = np.argsort(pair_keys(phrase_of_edge, keys + 1))
    nothing = np.empty(0, np.int64)
    return Phrases(
        indptr=indptr,
        keys=keys[by_key].astype(np.int64),
        sources=sources[by_key],
        targets=targets[by_key],
        sizes=automata.sizes,
        first_masks=key_masks(indptr, np.where(is_first, keys, -1)),
        second_masks=key_masks(indptr, np.where(is_second, keys, -1)),
        slops=np.minimum(np.full(len(automata.sizes), slops), NEVER - 1),
        text=text,
        signatures=nothing.reshape(0, 0),
        word_signatures=nothing.reshape(0, 0),
        pairs=Rows(np.zeros_like(indptr), nothing, nothing),
    )


def phrases_for_search(automata: PhraseAutomata, slops: Array, reader: IndexReader) -> Phrases:
    """Add what the signatures must show of every match: its pairs of neighbours or, with slop, its single words."""
    phrases = compile_phrases(automata, slops, reader.forward_index[0])
    keys, sources, targets, units, _ = automata.edges
    edge_slops = phrases.slops[automata.texts[units]]
    has_slop = edge_slops > 0
    # Every match takes a word's only edge. The engine looks only in the block where a match starts, and in the next.
    is_only_edge = np.bincount(automata.words[units])[automata.words[units]] == 1
    is_in_reach = sources + edge_slops <= WORDS_PER_BLOCK
    if (is_in_reach & has_slop).any():
        bits, is_signed = reader.word_signatures
        phrases = phrases._replace(word_signatures=bits)
    if (~has_slop).any():
        bits, is_signed = reader.signatures
        phrases = phrases._replace(signatures=bits)
    if not (is_in_reach | ~has_slop).any():
        return phrases

    # A key of -1 is in no document, so it is safe to ask for too.
    is_needed = is_only_edge & np.append(is_signed, True)[keys]
    leads_to_needed_edge = np.append(is_needed[1:] & (targets[:-1] == sources[1:]), False)
    is_needed &= is_in_reach & (has_slop | leads_to_needed_edge)
    hashes = pair_hash(keys, np.where(has_slop, keys, np.roll(keys, -1)))
    return phrases._replace(pairs=Rows(offsets_of(is_needed)[phrases.indptr], hashes[is_needed], sources[is_needed]))


def proximity_slots(automata: PhraseAutomata, reader: IndexReader) -> tuple[Slots, Lexicon, pa.LargeStringArray]:
    """The slots for term proximity, which are the automata's steps other than stop words.

    Also returns each slot's terms, and the vocabulary that those are numbered in.
    """
    unit_lexicon, vocabulary = analyse_tokens(automata.unit_texts, reader.analyzer)
    n_terms = np.diff(unit_lexicon.indptr)
    edges = automata.edges
    is_slot = edges.is_step & (n_terms[automata.spellings[edges.units]] > 0)
    keys = edges.keys[is_slot].astype(np.int64)

    # The edges of one unit make one slot.
    units, first_edges = np.unique(edges.units[is_slot], return_index=True)
    key_indptr = np.append(first_edges, len(keys))
    indptr = offsets_of(np.bincount(automata.texts[units], minlength=len(automata.sizes)))
    slots = Slots(
        indptr=indptr,
        keys=Rows(key_indptr, keys, keys[:0]),
        gaps=np.diff(automata.places[units], prepend=0),
        masks=key_masks(key_indptr[indptr], keys),
    )

    spellings = automata.spellings[units]
    _, tokens = row_entries(unit_lexicon.indptr, spellings)
    lexicon = Lexicon(offsets_of(n_terms[spellings]), unit_lexicon.terms[tokens], unit_lexicon.roles[tokens])
    return slots, lexicon, vocabulary
