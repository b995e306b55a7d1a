"""From distinct words to their terms. The analyzer's rules run here, once for each word."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import SortedStrings, Spans, entries_of, gather, intern, offsets_of, row_numbers, spans_of
from fts_batch._runtime import Array
from fts_batch.text._characters import IDEOGRAPH, UNSPACED, first_kinds
from fts_batch.text._compounds import PART, PIECE, WHOLE, split_compounds
from fts_batch.text._folding import fold, folded, stems_of
from fts_batch.text._grams import closed_up, ngrams_of, with_characters
from fts_batch.text._lexicon import Lexicon, plain_lexicon, sort_vocabulary
from fts_batch.text._options import Options
from fts_batch.text._stopwords import negatives
from fts_batch.text._thesaurus import is_joined, own_words, thesaurus_of


def analyse_words(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """The words' lexicon, and the sorted vocabulary that its terms are numbered in."""
    lexicon, terms = (_terms if analyzer.synonyms is None else _with_synonyms)(words, analyzer)
    numbers, vocabulary = sort_vocabulary(terms)
    return lexicon._replace(terms=numbers[lexicon.terms]), vocabulary


def analyse_tokens(tokens: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """`analyse_words` where a compound's pieces are tokens of their own, so that none is split."""
    whole = dataclasses.replace(analyzer, split_compounds=False, split_connectors=False)
    lexicon, vocabulary = analyse_words(tokens, whole)
    if analyzer.synonyms:
        lexicon = lexicon.where((lexicon.roles == WHOLE) | ~is_joined(tokens)[row_numbers(lexicon.indptr)])
    return lexicon, vocabulary


def with_synonyms_of(
    words: pa.LargeStringArray, doc_freq: Array, terms: SortedStrings, term_freq: Array, analyzer: Options
) -> tuple[pa.LargeStringArray, Array]:
    """Sorted `words` without joined ones, and with each synonym whose group is among `terms`, as common as that is."""
    members = thesaurus_of(analyzer).single_words
    lexicon, vocabulary = analyse_tokens(members, analyzer)
    lexicon = lexicon.where(lexicon.roles == WHOLE).renumbered(terms.find(vocabulary))
    lexicon, kept = lexicon.where(lexicon.terms >= 0), ~is_joined(words)
    codes, words = intern(spans_of(pa.concat_arrays([words.filter(kept), members.take(row_numbers(lexicon.indptr))])))
    (numbers, words), counts = sort_vocabulary(words), np.zeros(len(words), doc_freq.dtype)
    np.maximum.at(counts, numbers[codes], np.append(doc_freq[kept], term_freq[lexicon.terms]))
    return words, counts


def _terms(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    if analyzer.pretokenized:
        return _numbered(plain_lexicon(len(words)), spans_of(words))
    if analyzer.fold_accents == "both":
        return _with_marked_terms(words, analyzer)
    lexicon, tokens, unspaced = _tokens(words, analyzer)
    terms = folded(tokens, analyzer)
    kept = _is_wanted(terms, unspaced, analyzer)
    if analyzer.stems_accents:
        terms = folded(tokens, analyzer, keep_accents=True)
    if not kept.all():
        lexicon, terms, unspaced = lexicon.where(kept), terms.filter(kept), unspaced[kept]
    codes, terms = intern(spans_of(terms), len(words))
    lexicon = lexicon._replace(terms=codes)
    if analyzer.stemmer:
        lexicon, terms = _stemmed(lexicon, terms, analyzer)
    return _cut(lexicon, terms, unspaced, analyzer.ngrams) if analyzer.ngrams else (lexicon, terms)


def _with_synonyms(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """A synonym gives its group's term. After that, one of several words gives those words, as its pieces."""
    thesaurus, joined = thesaurus_of(analyzer), is_joined(words)
    parts, n_single = own_words(words.filter(joined)), np.count_nonzero(~joined)
    plain = dataclasses.replace(analyzer, synonyms=None)
    lexicon, terms = _terms(pa.concat_arrays([words.filter(~joined), parts.values]), plain)
    codes, groups = thesaurus.grouped(terms, parts)

    sources, wholes, places = row_numbers(lexicon.indptr), codes[len(terms) :], np.flatnonzero(joined)
    owners = np.append(np.flatnonzero(~joined), places[row_numbers(parts.offsets.to_numpy())])[sources]
    roles = np.where(sources < n_single, lexicon.roles, np.where(lexicon.roles == WHOLE, PIECE, PART)).astype(np.uint8)
    whole_of = np.full(len(words), -1)
    whole_of[places] = wholes
    kept = (tokens := codes[lexicon.terms]) != whole_of[owners]  # Or "tv set" would count twice as "tv".
    order = np.argsort(owners := np.append(places, owners[kept]), kind="stable")
    roles = np.append(np.full(len(places), WHOLE, np.uint8), roles[kept])
    indptr = offsets_of(np.bincount(owners, minlength=len(words)))
    return Lexicon(indptr, np.append(wholes, tokens[kept])[order], roles[order]), groups


def is_unspaced(words: Spans, analyzer: Options) -> Array:
    """Whether each word is a bigram or a lone character, of a script without spaces."""
    kinds = first_kinds(words, analyzer)
    return (kinds == IDEOGRAPH) | (kinds == UNSPACED)


def is_stopword(terms: pa.LargeStringArray, stopwords: frozenset[str], analyzer: Options) -> Array:
    """Whether each folded term is in the list. ``don't`` is if ``do`` and ``not`` are, or ``don`` and ``t``."""
    listed = _folded_stopwords(stopwords, bool(analyzer.fold_accents), analyzer.rules)
    return pc.is_in(terms, listed).to_numpy(zero_copy_only=False)


def _with_marked_terms(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """A word's folded terms, and then those that have its marks. As parts, those add to a score but match nothing."""
    folding = dataclasses.replace(analyzer, fold_accents=True)
    bare, bare_terms = analyse_words(words, folding)
    marked, marked_terms = analyse_words(words, dataclasses.replace(analyzer, fold_accents=False))
    has_marks = np.asarray(pc.not_equal(folded(marked_terms, folding), marked_terms))[marked.terms]
    marked = marked.where(has_marks & (np.diff(bare.indptr) > 0)[row_numbers(marked.indptr)])
    order = np.argsort(np.append(row_numbers(bare.indptr), row_numbers(marked.indptr)), kind="stable")
    codes, used = intern(spans_of(marked_terms.take(marked.terms)))
    terms = np.append(bare.terms, codes + len(bare_terms))[order]
    roles = np.append(bare.roles, np.full(len(codes), PART, np.uint8))[order]
    return _numbered(Lexicon(bare.indptr + marked.indptr, terms, roles), spans_of(pa.concat_arrays([bare_terms, used])))


def _tokens(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray, Array]:
    """The words and their pieces as written, and which of them are of scripts without spaces."""
    lexicon = plain_lexicon(len(words))
    tokens = spans_of(closed_up(words, analyzer) if analyzer.ngrams else words)
    has_bigrams = analyzer.rules > 1 and is_unspaced(tokens, analyzer).any()
    if not analyzer.ngrams and (analyzer.split_compounds or analyzer.split_connectors):
        tokens, roles, indptr = split_compounds(tokens, analyzer)
        lexicon = Lexicon(indptr, np.arange(len(roles)), roles)
    if not has_bigrams:
        return lexicon, gather(tokens), np.zeros(len(tokens.starts), bool)
    kept = (lexicon.roles == WHOLE) | ~is_unspaced(tokens, analyzer)  # A zero-width space does not split a bigram.
    lexicon, tokens = lexicon.where(kept), Spans(tokens.data, tokens.starts[kept], tokens.ends[kept])
    tokens, indptr = with_characters(tokens, first_kinds(tokens, analyzer), analyzer)
    roles = np.full(indptr[-1], PART, np.uint8)
    roles[indptr[:-1]] = lexicon.roles
    return Lexicon(indptr[lexicon.indptr], np.arange(len(roles)), roles), gather(tokens), is_unspaced(tokens, analyzer)


def _is_wanted(terms: pa.LargeStringArray, unspaced: Array, analyzer: Options) -> Array:
    kept = np.ones(len(terms), bool)
    if analyzer.min_length > 1:
        kept &= pc.utf8_length(terms).to_numpy() >= analyzer.min_length
    if not analyzer.numbers:
        kept &= pc.match_substring_regex(terms, r"\pL").to_numpy(zero_copy_only=False)
    kept |= unspaced
    if analyzer.stopwords:
        kept &= ~is_stopword(terms, frozenset(analyzer.stopwords), analyzer)
    return kept


@functools.lru_cache(maxsize=8)
def _folded_stopwords(stopwords: frozenset[str], fold_accents: bool, rules: int) -> pa.LargeStringArray:
    analyzer = Options(fold_accents=fold_accents, rules=rules)
    words = {fold(word, analyzer) for word in stopwords}
    return pa.array(list(words | negatives(words) if rules > 1 else words), pa.large_string())


def _stemmed(lexicon: Lexicon, terms: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """A second stem follows the first. Only as a word's one piece can it stand for the word."""
    firsts, seconds = stems_of(terms, analyzer)
    has_second = pc.not_equal(firsts, seconds).to_numpy(zero_copy_only=False)[lexicon.terms]
    if not has_second.any():
        return _numbered(lexicon, spans_of(firsts))
    indptr, sizes = offsets_of(1 + has_second), np.diff(lexicon.indptr)
    codes, roles = np.repeat(lexicon.terms, 1 + has_second), np.repeat(lexicon.roles, 1 + has_second)
    added = indptr[:-1][has_second] + 1
    codes[added] += len(terms)
    roles[added] = np.where(np.repeat(sizes == 1, sizes)[has_second] & (roles[added] == WHOLE), PIECE, PART)
    return _numbered(Lexicon(indptr[lexicon.indptr], codes, roles), spans_of(pa.concat_arrays([firsts, seconds])))


def _cut(lexicon: Lexicon, terms: pa.LargeStringArray, unspaced: Array, n: int) -> tuple[Lexicon, pa.LargeStringArray]:
    """N-grams are the pieces of a word that has no whole term."""
    uncut = np.zeros(len(terms), bool)
    uncut[lexicon.terms[unspaced]] = True
    grams, indptr = ngrams_of(terms, n, uncut)
    tokens, codes = entries_of(indptr, lexicon.terms)
    roles = np.where(unspaced, lexicon.roles, np.uint8(PIECE))[tokens]
    return _numbered(Lexicon(offsets_of(np.diff(indptr)[lexicon.terms])[lexicon.indptr], codes, roles), grams)


def _numbered(lexicon: Lexicon, terms: Spans) -> tuple[Lexicon, pa.LargeStringArray]:
    """With one number for equal `terms`."""
    codes, distinct = intern(terms, len(lexicon.indptr))
    return lexicon._replace(terms=codes[lexicon.terms]), distinct
