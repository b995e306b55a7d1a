"""From ``min_match``, operators and phrases to the engine's clauses."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import entries_of, offsets_of, pair_keys, row_numbers
from fts_batch._engine import BY_POSITIONS, BY_POSTINGS, BY_ROWS, MANY_TERMS, NO_ROWS, Clauses, Phrases
from fts_batch._queries._syntax import PHRASE
from fts_batch._queries._terms import QueryTerms, QueryWords
from fts_batch._runtime import Array
from fts_batch.index import IndexReader
from fts_batch.text import Lexicon


class Options(NamedTuple):
    """A row of `words` and an entry of each array for each option. Those of a query with one `clause` are a clause."""

    words: QueryWords
    queries: Array
    needed: Array
    clause: Array | int = 0
    is_forbidden: Array | bool = False
    field: Array | int = -1
    phrase: Array | int = -1


def enough_words(terms: QueryTerms, min_match: int | str) -> Options:
    """``"all"`` leaves a choice among words, as in ``+(oak elm)``, a choice."""
    queries, words = np.arange(len(terms)), terms.words
    if not isinstance(min_match, str):
        return Options(words, queries, np.full(len(terms), min(min_match, 2**31)))
    if (syntax := terms.syntax) is not None:
        _, clauses, sizes = np.unique(syntax.clauses, return_inverse=True, return_counts=True)
        words = terms.words_of((syntax.clauses < 0) | ((sizes[clauses] == 1) & ~syntax.is_forbidden))
    return Options(words, queries, np.diff(words.indptr))


def operators(terms: QueryTerms, reader: IndexReader, phrases: Phrases | None) -> Options:
    """`phrases` begin with the queries' own, in order. An item that has no word, such as ``+the``, asks nothing."""
    syntax = terms.syntax
    assert syntax is not None
    (words, needed), phrase = terms.words_of_items(), np.full(len(syntax.kinds), -1)
    asks = needed > 0
    if phrases is not None:
        items = np.flatnonzero(syntax.kinds == PHRASE)
        phrase[items], asks[items] = np.arange(len(items)), phrases.sizes[: len(items)] > 0
    kept, fields = np.flatnonzero(asks & (syntax.clauses >= 0)), list(reader.lengths)
    # Another index of the same documents may lack the field. There, any will do.
    numbers = np.array([fields.index(name) if name in fields else -1 for name in syntax.names] + [-1])
    words = QueryWords(
        offsets_of(np.diff(words.indptr)[kept]), words.words[entries_of(words.indptr, kept)[1]], words.lexicon
    )
    columns = row_numbers(syntax.indptr), needed, syntax.clauses, syntax.is_forbidden, numbers[syntax.fields], phrase
    return Options(words, *(values[kept] for values in columns))


def as_matching(
    parts: list[Options], n_queries: int, listed: Array, phrases: Phrases | None, reader: IndexReader
) -> Clauses | None:
    """`listed` are the numbers of the fields that the postings are made of."""
    if not any(len(part.queries) for part in parts):
        return None
    words = _joined([part.words for part in parts])
    queries, needed, clause, is_forbidden, field, phrase = (
        np.concatenate([np.broadcast_to(part[column], len(part.queries)) for part in parts]) for column in range(1, 7)
    )
    is_large = np.diff(offsets_of(np.diff(words.lexicon.indptr)[words.words] > MANY_TERMS)[words.indptr]) > 0
    is_unlisted = is_large | ((field >= 0) & ~np.isin(field, listed))
    sources = np.repeat(np.arange(len(parts)), [len(part.queries) for part in parts])
    keys = pair_keys(queries, clause * len(parts) + sources)
    order = np.argsort(keys, kind="stable")
    bounds = np.append(np.flatnonzero(np.diff(keys[order], prepend=-1)), len(order))

    def in_any_option(is_so: Array) -> Array:
        return np.diff(offsets_of(is_so[order])[bounds]) > 0

    # The postings know no field and no order. So they can show that a document lacks these, but not that it has them.
    is_forbidden, has_phrase = is_forbidden[order[bounds[:-1]]], in_any_option(phrase >= 0)
    by_postings = ~in_any_option(is_unlisted) & ~(is_forbidden & (has_phrase | in_any_option(field >= 0)))
    by_rows = ~by_postings | in_any_option((field >= 0) & (phrase < 0)) | (has_phrase & (np.diff(bounds) > 1))
    checks = BY_POSTINGS * by_postings + BY_ROWS * by_rows + BY_POSITIONS * has_phrase
    of_queries = offsets_of(np.bincount(queries[order[bounds[:-1]]], minlength=n_queries))
    named = tuple(list(reader.lengths)[number] for number in np.unique(field[field >= 0]))
    return Clauses(
        np.column_stack([of_queries[:-1], of_queries[1:]]),
        np.column_stack([bounds[:-1], bounds[1:], is_forbidden, checks]),
        np.column_stack([words.indptr[:-1], words.indptr[1:], needed, field, phrase])[order],
        words.words,
        words.lexicon,
        words.lexicon.terms,
        reader.some_fields(named) if named else NO_ROWS._replace(indptr=np.empty(0, np.int64)),
        NO_ROWS,
        len(reader.ids),
        phrases,
    )


def _joined(parts: list[QueryWords]) -> QueryWords:
    lexicons = [part.lexicon for part in parts]
    firsts = offsets_of(np.array([len(lexicon.indptr) - 1 for lexicon in lexicons]))
    sizes, terms, roles = zip(*((np.diff(indptr), *others) for indptr, *others in lexicons), strict=True)
    return QueryWords(
        offsets_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.words + first for part, first in zip(parts, firsts, strict=False)]),
        Lexicon(offsets_of(np.concatenate(sizes)), np.concatenate(terms), np.concatenate(roles)),
    )
