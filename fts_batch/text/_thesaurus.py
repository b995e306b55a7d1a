"""Synonyms by their terms: what a query's term also stands for, and what an index must hold for that."""

import functools
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import (
    Rows,
    StringTable,
    intern,
    offsets_of,
    pair_keys,
    row_entries,
    row_numbers,
    spans_of,
    split_keys,
)
from fts_batch._runtime import Array
from fts_batch.text._lexicon import Lexicon, analyse_tokens, insert_terms
from fts_batch.text._multiwords import multiwords_of
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._synonyms import members_of
from fts_batch.text._token_filters import PART, WHOLE, join_words
from fts_batch.text._tokenizer import WordRows, map_numbers


class Thesaurus:
    """An analyzer's rules. Each member is numbered, and has the term that the analyzer gives it as a whole."""

    def __init__(self, analyzer: AnalyzerOptions) -> None:
        members = members_of(analyzer)
        written = join_words(offsets_of(np.diff(members.words.offsets)), members.words.flatten())
        lexicon, self._terms = analyse_tokens(written, analyzer)
        self._table = StringTable(self._terms)
        self._rules = members.rules
        member_of_token = row_numbers(lexicon.indptr)
        is_whole = lexicon.roles == WHOLE
        self._term_of_member = np.full(len(written), -1)
        self._term_of_member[member_of_token[is_whole]] = lexicon.terms[is_whole]

        # A source is known by all its forms, such as the one with accents, but a bigram not by its characters.
        is_form = members.is_source[member_of_token] & (lexicon.roles != PART)
        by_term = np.argsort(lexicon.terms[is_form], kind="stable")
        self._sources = member_of_token[is_form][by_term]
        self._source_indptr = offsets_of(np.bincount(lexicon.terms[is_form], minlength=len(self._terms) + 1))

        is_target = members.is_target & (self._term_of_member >= 0) & (members.weights > 0)
        self._targets = Rows(
            indptr=offsets_of(np.bincount(members.rules[is_target], minlength=members.rules.max(initial=0) + 1)),
            indices=self._term_of_member[is_target],
            data=members.weights[is_target],
        )

    def expand(self, terms: pa.LargeStringArray) -> "Expansions":
        """The other terms that each of `terms` stands for, by its own rules. Rules do not chain."""
        found = self._table.find(terms)
        rows, entries = row_entries(self._source_indptr, np.where(found < 0, len(self._terms), found))
        sources = self._sources[entries]
        owners, entries = row_entries(self._targets.indptr, self._rules[sources])
        rows = rows[owners]
        targets = self._targets.indices[entries]
        weights = self._targets.data[entries]

        # Where several rules give one target, the largest weight counts.
        is_other = (targets != self._term_of_member[sources[owners]]) & (targets != found[rows])
        heaviest_first = np.flatnonzero(is_other)[np.argsort(-weights[is_other], kind="stable")]
        _, firsts = np.unique(pair_keys(rows, targets)[heaviest_first], return_index=True)
        kept = heaviest_first[firsts]
        return Expansions(rows[kept], self._terms.take(targets[kept]), weights[kept])


class Expansions(NamedTuple):
    """Term number ``sources[i]`` also stands for ``targets[i]``, at ``weights[i]``. The sources ascend."""

    sources: Array
    targets: pa.LargeStringArray
    weights: Array


@functools.lru_cache(maxsize=8)
def thesaurus_of(analyzer: AnalyzerOptions) -> Thesaurus:
    return Thesaurus(analyzer)


def add_multiword_terms(
    words: pa.LargeStringArray,
    fields: dict[str, list[WordRows]],
    lexicon: Lexicon,
    vocabulary: pa.LargeStringArray,
    analyzer: AnalyzerOptions,
    n_jobs: int | None,
) -> tuple[Lexicon, pa.LargeStringArray, dict[str, Array]]:
    """Give each word that starts multiwords a new code, whose terms are theirs and its own. `fields` changes in place.

    Returns the extended lexicon and vocabulary, and each field's number of stop words in each row that thereby got a
    term. Those must not add to the row's length.
    """
    multiwords = None if analyzer.merged_synonyms else multiwords_of(analyzer, False)
    if multiwords is None:
        return lexicon, vocabulary, {}
    chunks = [chunk for of_field in fields.values() for chunk in of_field]
    matches = multiwords.find(words, chunks, overlaps=True, n_jobs=n_jobs)
    keys = [
        pair_keys(chunk.numbers[chunk.codes[starts]], longest)
        for chunk, (starts, longest) in zip(chunks, matches, strict=True)
    ]
    distinct, new_word_of_match = np.unique(np.concatenate(keys), return_inverse=True)
    first_words, longest = split_keys(distinct)

    owners, found = multiwords.with_enclosed(longest)
    codes, added_terms = intern(spans_of(multiwords.terms.take(found)))
    old_numbers, added_numbers, vocabulary = insert_terms(vocabulary, added_terms)
    lexicon = lexicon.renumbered(old_numbers)
    own_owners, own_tokens = row_entries(lexicon.indptr, first_words)
    by_word = np.argsort(np.append(own_owners, owners), kind="stable")
    n_own_tokens = np.diff(lexicon.indptr)[first_words]
    extended = Lexicon(
        indptr=np.append(lexicon.indptr, lexicon.indptr[-1] + np.cumsum(n_own_tokens + np.bincount(owners))),
        terms=np.append(lexicon.terms, np.append(lexicon.terms[own_tokens], added_numbers[codes])[by_word]),
        roles=np.append(lexicon.roles, np.append(lexicon.roles[own_tokens], np.full(len(found), PART))[by_word]),
    )

    numbers = map_numbers(chunks, lambda own: np.append(own, len(words) + np.arange(len(distinct))))
    new_words = np.split(new_word_of_match, np.cumsum([len(each) for each in keys[:-1]], dtype=np.int64))
    n_stop_words = []
    for chunk, (starts, _), new in zip(chunks, matches, new_words, strict=True):
        chunk.codes[starts] = len(chunk.numbers) + new
        n_stop_words.append(np.diff(np.searchsorted(starts[n_own_tokens[new] == 0], chunk.indptr)))
    renumbered = (chunk._replace(numbers=own) for chunk, own in zip(chunks, numbers, strict=True))
    for of_field in fields.values():
        of_field[:] = islice(renumbered, len(of_field))
    return extended, vocabulary, dict(zip(fields, np.split(np.concatenate(n_stop_words), len(fields)), strict=True))
