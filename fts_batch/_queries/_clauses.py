"""From ``min_match``, operators and phrases to the engine's clauses and phrase automata.

`_engine/_clauses.py` says what clauses and options are, and `_engine/_phrases.py` how a phrase is checked.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, Spans, intern, offsets_of, pair_keys, row_entries, row_numbers
from fts_batch._engine import (
    BY_POSITIONS,
    BY_POSTINGS,
    BY_ROWS,
    MANY_TERMS,
    NEVER,
    NO_ROWS,
    Clauses,
    Phrases,
    Slots,
    clause_table,
    edge_table,
    option_table,
)
from fts_batch._queries._syntax import PHRASE, Syntax, parse_quotes
from fts_batch._queries._terms import QueryTerms, QueryWords
from fts_batch._runtime import Array, short_repr
from fts_batch._tables import Texts
from fts_batch.index import WORDS_PER_BLOCK, ForwardIndex, IndexReader, key_masks, pair_hash
from fts_batch.text import Analyzer, Lexicon, analyse_tokens, find_words, phrase_units_of, plain_text, words_in_order

_MORE_THAN_ANY_QUERY = 2**31


class _ClauseOptions(NamedTuple):
    """Options of clauses. Each has a row of `words`, and an entry of each array. A scalar holds for all the options."""

    words: QueryWords
    queries: Array
    needed: Array  # How many of its words a document must hold.
    clauses: Array | int = 0  # The options of a query that have the same number make one clause.
    is_forbidden: Array | bool = False
    fields: Array | int = -1
    phrases: Array | int = -1


def build_clauses(
    texts: Texts,
    terms: QueryTerms,
    reader: IndexReader,
    fields: Iterable[str],
    *,
    min_match: int | str,
    phrases: str | None,
    slop: int,
    n_jobs: int | None,
) -> Clauses | None:
    """The clauses that the queries' hits must pass, or None if there are none.

    `texts` are the queries without any operators. `terms` are the same queries analysed, with their syntax if that was
    parsed. `fields` are those that the scorer's postings are made of. The other arguments are those of `search`.
    """
    searched_fields = np.flatnonzero(np.isin(reader.fields, list(fields)))
    sources = []
    if min_match != 1:
        sources.append(_min_match_options(terms, min_match))

    # One list has all the phrases: first those of the syntax, and then those that the argument `phrases` asks for.
    phrase_texts = _syntax_phrases(terms.syntax, reader)
    if phrases is not None:
        reader.require_positions("A phrase search")
        if phrases == "whole":
            added = texts
            queries = np.arange(len(texts))
            words = terms.words
        else:
            added, indptr = parse_quotes(texts).phrases()
            queries = row_numbers(indptr)
            words = QueryTerms(added, "phrase", reader, 1, n_jobs).words
        sources.append(_phrase_options(words, queries, first_phrase=len(phrase_texts)))
        phrase_texts = pa.concat_arrays([phrase_texts, added]) if len(phrase_texts) else added

    all_phrases = None
    if len(phrase_texts):
        automata = phrase_automata(phrase_texts, reader)
        all_phrases = _with_signatures(
            compile_phrases(automata, slop, searched_fields, reader.forward_index[0]), automata, reader
        )

    if terms.syntax is not None:
        sources.append(_operator_options(terms, terms.syntax, all_phrases, reader))
    if not any(len(options.queries) for options in sources):
        return None
    return _as_clauses(sources, len(texts), searched_fields, all_phrases, reader)


def _syntax_phrases(syntax: Syntax | None, reader: IndexReader) -> pa.LargeStringArray:
    """The text of every phrase in the syntax, whether required or forbidden."""
    if syntax is None:
        return pa.array([], pa.large_string())
    texts = syntax.texts.filter(syntax.kinds == PHRASE)
    if len(texts):
        reader.require_positions(f"The phrase {short_repr(texts[0].as_py())}")
    return texts


def _min_match_options(terms: QueryTerms, min_match: int | str) -> _ClauseOptions:
    """One clause for each query, which needs `min_match` of its words."""
    queries = np.arange(len(terms))
    if not isinstance(min_match, str):
        return _ClauseOptions(terms.words, queries, needed=np.full(len(terms), min(min_match, _MORE_THAN_ANY_QUERY)))
    syntax = terms.syntax
    if syntax is None:
        words = terms.words
    else:
        # "all" leaves out the words of a choice, such as +(oak elm), so that it stays a choice.
        _, clause_of_item, clause_sizes = np.unique(syntax.clauses, return_inverse=True, return_counts=True)
        is_required_alone = (clause_sizes[clause_of_item] == 1) & ~syntax.is_forbidden
        words = terms.words_of((syntax.clauses < 0) | is_required_alone)
    return _ClauseOptions(words, queries, needed=np.diff(words.indptr))


def _phrase_options(words: QueryWords, queries: Array, first_phrase: int) -> _ClauseOptions:
    """One clause for each phrase. It also needs all the phrase's words, so that postings rule most documents out."""
    numbers = np.arange(len(queries))
    return _ClauseOptions(words, queries, needed=np.diff(words.indptr), clauses=numbers, phrases=first_phrase + numbers)


def _operator_options(
    terms: QueryTerms, syntax: Syntax, phrases: Phrases | None, reader: IndexReader
) -> _ClauseOptions:
    """An option for each item of the syntax that belongs to a clause. `phrases` start with the syntax's, in order."""
    words, needed = terms.words_of_items()
    has_words = needed > 0  # An item without any, such as +the, asks for nothing.
    phrase_of_item = np.full(len(syntax.kinds), -1)
    if phrases is not None:
        phrase_items = np.flatnonzero(syntax.kinds == PHRASE)
        phrase_of_item[phrase_items] = np.arange(len(phrase_items))
        has_words[phrase_items] = phrases.sizes[: len(phrase_items)] > 0  # In a phrase, stop words count.
    items = np.flatnonzero(has_words & (syntax.clauses >= 0))

    # The syntax may name a field of another index of the same documents. If this index lacks it, any field will do.
    indexed = reader.fields
    field_numbers = [indexed.index(name) if name in indexed else -1 for name in syntax.field_names]
    field_of_item = np.array([*field_numbers, -1])[syntax.fields]
    return _ClauseOptions(
        words=words.take(items),
        queries=row_numbers(syntax.indptr)[items],
        needed=needed[items],
        clauses=syntax.clauses[items],
        is_forbidden=syntax.is_forbidden[items],
        fields=field_of_item[items],
        phrases=phrase_of_item[items],
    )


def _as_clauses(
    sources: list[_ClauseOptions], n_queries: int, searched_fields: Array, phrases: Phrases | None, reader: IndexReader
) -> Clauses:
    """Group the options by query and clause, and decide how a search is to check each clause."""
    sizes = [len(options.queries) for options in sources]

    def column(name: str) -> Array:
        parts = [np.broadcast_to(getattr(options, name), len(options.queries)) for options in sources]
        return np.concatenate(parts)

    words = _concatenate_words([options.words for options in sources])
    queries = column("queries")
    fields = column("fields")
    phrase_numbers = column("phrases")

    # Each source numbers its own clauses, so the source is a part of the key.
    source_of_option = np.repeat(np.arange(len(sources)), sizes)
    keys = pair_keys(queries, column("clauses") * len(sources) + source_of_option)
    order = np.argsort(keys, kind="stable")
    option_indptr = _run_offsets(keys[order])
    first_options = order[option_indptr[:-1]]

    is_forbidden = column("is_forbidden")[first_options]
    lacks_postings = _has_word_of_many_terms(words) | ((fields >= 0) & ~np.isin(fields, searched_fields))
    checks = _choose_checks(
        option_indptr,
        is_forbidden,
        lacks_postings=lacks_postings[order],
        has_field=fields[order] >= 0,
        has_phrase=phrase_numbers[order] >= 0,
    )

    clause_indptr = offsets_of(np.bincount(queries[first_options], minlength=n_queries))
    options = option_table(word_indptr=words.indptr, needed=column("needed"), fields=fields, phrases=phrase_numbers)
    named_fields = tuple(reader.fields[number] for number in np.unique(fields[fields >= 0]))
    # With no named field, the rows still have the types that `some_fields` gives, so that kernels compile only once.
    by_field = reader.some_fields(named_fields) if named_fields else NO_ROWS._replace(indptr=np.empty(0, np.int64))
    return Clauses(
        of_queries=np.column_stack([clause_indptr[:-1], clause_indptr[1:]]),
        clauses=clause_table(option_indptr=option_indptr, is_forbidden=is_forbidden, checks=checks),
        options=options[order],
        words=words.words,
        lexicon=words.lexicon,
        plan_terms=words.lexicon.terms,
        by_field=by_field,
        any_field=NO_ROWS,
        n_docs=len(reader.ids),
        phrases=phrases,
    )


def _choose_checks(
    option_indptr: Array, is_forbidden: Array, *, lacks_postings: Array, has_field: Array, has_phrase: Array
) -> Array:
    """What a search must read to check each clause. The keyword arguments have an entry for each option.

    The postings know neither fields nor order. They can show that a document lacks an option with a field or a phrase,
    which helps with a required clause. They cannot show that it has one, which is what a forbidden clause asks.
    """
    by_positions = _any_in_row(option_indptr, has_phrase)
    is_beyond_postings = is_forbidden & _any_in_row(option_indptr, has_phrase | has_field)
    by_postings = ~_any_in_row(option_indptr, lacks_postings) & ~is_beyond_postings

    # Checking a phrase checks its field too. Among several options, only the rows tell whose words were found.
    has_words_in_field = _any_in_row(option_indptr, has_field & ~has_phrase)
    is_choice_with_phrase = by_positions & (np.diff(option_indptr) > 1)
    by_rows = ~by_postings | has_words_in_field | is_choice_with_phrase
    return BY_POSTINGS * by_postings + BY_ROWS * by_rows + BY_POSITIONS * by_positions


def _has_word_of_many_terms(words: QueryWords) -> Array:
    n_terms = np.diff(words.lexicon.indptr)[words.words]
    return _any_in_row(words.indptr, n_terms > MANY_TERMS)


def _any_in_row(indptr: Array, flags: Array) -> Array:
    return np.diff(offsets_of(flags)[indptr]) > 0


def _run_offsets(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last one ends. No key is negative."""
    return np.append(np.flatnonzero(np.diff(keys, prepend=-1)), len(keys))


def _concatenate_words(parts: list[QueryWords]) -> QueryWords:
    """The rows of all the parts, over one lexicon that is theirs end to end."""
    lexicons = [part.lexicon for part in parts]
    lexicon = Lexicon(
        indptr=offsets_of(np.concatenate([np.diff(each.indptr) for each in lexicons])),
        terms=np.concatenate([each.terms for each in lexicons]),
        roles=np.concatenate([each.roles for each in lexicons]),
    )
    first_words = offsets_of(np.array([len(each.indptr) - 1 for each in lexicons]))[:-1]
    return QueryWords(
        indptr=offsets_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        words=np.concatenate([part.words + first for part, first in zip(parts, first_words, strict=True)]),
        lexicon=lexicon,
    )


# Phrase automata.


class PhraseAutomata(NamedTuple):
    """For each text, an automaton that accepts its words in order. Text t has the edges ``indptr[t]:indptr[t + 1]``.

    The states lie in a line, with one step for each word, or for each piece of a compound. A whole compound is an edge
    that jumps over its pieces. A document's compounds are also read both ways, so either side may be written either
    way. A unit with several keys has an edge for each. For "big RedOak"::

        0 --big--> 1 --red--> 2 --oak--> 3
                   1 ------redoak------> 3
    """

    indptr: Array
    sizes: Array  # Each text's accepting state.
    # For each edge:
    keys: Array  # As the index numbers them, or -1 if it has no such key.
    sources: Array
    targets: Array
    is_step: Array  # False for the edge of a whole compound.
    is_only_edge: Array  # Whether its word has no other edge.
    units: Array  # The word or piece that it reads, as a place in `unit_texts`.
    unit_texts: pa.LargeStringArray


def phrase_automata(texts: Texts, reader: IndexReader) -> PhraseAutomata:
    """The phrase automaton of each text, for the index's positions."""
    analyzer = reader.analyzer
    found, word_indptr = find_words(plain_text(texts, analyzer), analyzer)
    found, word_indptr = words_in_order(found, word_indptr, analyzer)
    automata, key_texts = automata_of_words(found, word_indptr, analyzer)
    _, key_table = reader.forward_index
    return automata._replace(keys=key_table.find(key_texts)[automata.keys].astype(np.int64))


def automata_of_words(
    words: Spans, word_indptr: Array, analyzer: Analyzer
) -> tuple[PhraseAutomata, pa.LargeStringArray]:
    """The automaton of each row of words, and the vocabulary that its keys are numbered in."""
    codes, distinct = intern(words)
    units, key_texts, unit_texts = phrase_units_of(distinct, analyzer, is_query=True)

    # Each word of the texts takes one step, or one for each piece.
    n_pieces = np.diff(units.indptr)[codes] - 1
    n_steps = np.maximum(n_pieces, 1)
    steps_before = offsets_of(n_steps)

    # Each word has a unit for itself, and then one for each piece.
    word_of_unit, unit_numbers = row_entries(units.indptr, codes)
    text_of_unit = row_numbers(word_indptr)[word_of_unit]
    piece = unit_numbers - units.indptr[codes[word_of_unit]] - 1  # -1 for the word itself.
    word_source = steps_before[word_of_unit] - steps_before[word_indptr[text_of_unit]]
    sources = word_source + np.maximum(piece, 0)
    targets = sources + np.where(piece < 0, n_steps[word_of_unit], 1)
    is_step = (piece >= 0) | (n_pieces[word_of_unit] == 0)

    # Each unit has an edge for each of its keys.
    unit_of_edge, entries = row_entries(units.key_indptr, unit_numbers)
    word_of_edge = word_of_unit[unit_of_edge]
    automata = PhraseAutomata(
        indptr=offsets_of(np.bincount(text_of_unit[unit_of_edge], minlength=len(word_indptr) - 1)),
        sizes=np.diff(steps_before[word_indptr]),
        keys=units.keys[entries].astype(np.int64),
        sources=sources[unit_of_edge],
        targets=targets[unit_of_edge],
        is_step=is_step[unit_of_edge],
        is_only_edge=np.bincount(word_of_edge)[word_of_edge] == 1,
        units=unit_numbers[unit_of_edge],
        unit_texts=unit_texts,
    )
    return automata, key_texts


def compile_phrases(automata: PhraseAutomata, slop: int, fields: Array, text: ForwardIndex) -> Phrases:
    """The automata as the engine runs them on `text`, without signatures."""
    phrase_of_edge = row_numbers(automata.indptr)
    is_first = automata.sources == 0
    first_word_end = np.zeros(len(automata.sizes), np.int64)
    np.maximum.at(first_word_end, phrase_of_edge[is_first], automata.targets[is_first])
    # The second edge of a match starts inside the first word or at its end. A match of one edge is its own second.
    is_whole_phrase = automata.targets == automata.sizes[phrase_of_edge]
    is_second = np.where(is_first, is_whole_phrase, automata.sources <= first_word_end[phrase_of_edge])

    nothing = np.empty(0, np.int64)
    return Phrases(
        indptr=automata.indptr,
        edges=edge_table(keys=automata.keys, sources=automata.sources, targets=automata.targets),
        sizes=automata.sizes,
        first_masks=key_masks(automata.indptr, np.where(is_first, automata.keys, -1)),
        second_masks=key_masks(automata.indptr, np.where(is_second, automata.keys, -1)),
        slop=min(slop, NEVER - 1),
        fields=fields,
        text=text,
        signatures=np.empty((0, 0), np.int64),
        pairs=Rows(np.zeros_like(automata.indptr), nothing, nothing),
    )


def _with_signatures(phrases: Phrases, automata: PhraseAutomata, reader: IndexReader) -> Phrases:
    """Add what the signatures must show of every match: its pairs of neighbours or, with slop, its single words."""
    keys = automata.keys
    if phrases.slop > WORDS_PER_BLOCK or not len(keys):
        return phrases
    bits, is_signed = reader.word_signatures if phrases.slop else reader.signatures
    # Every match takes a word's only edge. A key of -1 is in no document, so it is safe to ask for too.
    is_needed = automata.is_only_edge & np.append(is_signed, True)[keys]
    if phrases.slop:
        hashes = pair_hash(keys, keys)
    else:
        hashes = pair_hash(keys, np.roll(keys, -1))
        leads_to_needed_edge = is_needed[1:] & (automata.targets[:-1] == automata.sources[1:])
        is_needed &= np.append(leads_to_needed_edge, False)
    # The engine looks only in the block where a match starts, and in the next.
    is_needed &= automata.sources + phrases.slop <= WORDS_PER_BLOCK
    pairs = Rows(offsets_of(is_needed)[automata.indptr], hashes[is_needed], automata.sources[is_needed])
    return phrases._replace(signatures=bits, pairs=pairs)


def proximity_slots(automata: PhraseAutomata, reader: IndexReader) -> tuple[Slots, Lexicon, pa.LargeStringArray]:
    """The slots for term proximity, which are the automata's steps other than stop words.

    Also returns each slot's terms, and the vocabulary that those are numbered in.
    """
    unit_lexicon, vocabulary = analyse_tokens(automata.unit_texts, reader.analyzer)
    n_terms = np.diff(unit_lexicon.indptr)
    edges = np.flatnonzero(automata.is_step & (n_terms[automata.units] > 0))
    queries = row_numbers(automata.indptr)[edges]
    keys = automata.keys[edges]
    sources = automata.sources[edges]

    # The edges from one state make one slot.
    key_indptr = _run_offsets(pair_keys(queries, sources))
    first_edges = key_indptr[:-1]
    indptr = offsets_of(np.bincount(queries[first_edges], minlength=len(automata.sizes)))
    slots = Slots(
        indptr=indptr,
        keys=Rows(key_indptr, keys, keys[:0]),
        gaps=np.diff(sources[first_edges], prepend=0),
        masks=key_masks(key_indptr[indptr], keys),
    )

    units = automata.units[edges[first_edges]]
    _, tokens = row_entries(unit_lexicon.indptr, units)
    return (
        slots,
        Lexicon(offsets_of(n_terms[units]), unit_lexicon.terms[tokens], unit_lexicon.roles[tokens]),
        vocabulary,
    )
