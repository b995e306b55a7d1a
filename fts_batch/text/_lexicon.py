"""From words to terms: the chain of token filters, which runs once for each distinct word and gives a `Lexicon`."""

import functools
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Interner,
    SortedStrings,
    Spans,
    argsort_strings,
    gather_strings,
    intern,
    lower_bounds,
    merge_vocabularies,
    offsets_of,
    row_entries,
    row_numbers,
    spans_of,
    string_buffers,
)
from fts_batch._runtime import Array, even_chunks, parallel_map, thread_count
from fts_batch.text._merged_synonyms import merged_groups_of
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._synonyms import members_of
from fts_batch.text._token_filters import (
    ACCENTED,
    PART,
    PIECE,
    SECOND_STEM,
    WHOLE,
    base_forms,
    folded,
    is_multiword,
    is_stopword,
    join_words,
    ngrams_of,
    split_bigrams,
    split_compounds,
    split_multiwords,
    stems_of,
    without_connectors,
)
from fts_batch.text._tokenizer import is_unspaced


class Lexicon(NamedTuple):
    """The tokens of each word. Those of word i are ``indptr[i]:indptr[i + 1]`` of `terms` and `roles`.

    `terms` has each token's number in a vocabulary, and `roles` has its role, such as WHOLE. A stop word has no tokens.
    """

    indptr: Array
    terms: Array
    roles: Array

    def has_pieces(self, analyzer: AnalyzerOptions) -> Array:
        """Whether each word has any token but itself. With `exact_accents`, its accented form is itself too."""
        is_itself = np.isin(self.roles, (WHOLE, ACCENTED)) if analyzer.exact_accents else self.roles == WHOLE
        return np.diff(offsets_of(~is_itself)[self.indptr]) > 0

    def is_piece(self, analyzer: AnalyzerOptions) -> Array:
        """Whether `piece_weight` applies to each token."""
        return np.isin(self.roles, (PART, PIECE)) if analyzer.exact_accents else self.roles != WHOLE

    @property
    def identities(self) -> Array:
        """A number for each word, which is equal for words that count as the same word.

        Those are words with the same whole term or, if they have no whole term, with the same sequence of terms.
        """
        starts, ends = self.indptr[:-1], self.indptr[1:]
        if not len(self.terms):
            return starts
        has_whole = (self.roles.take(starts, mode="clip") == WHOLE) & (starts < ends)
        if (has_whole | (starts == ends)).all():
            return self.terms.take(starts, mode="clip")
        # Sequences of terms are numbered by interning their bytes, as if they were strings.
        terms = self.terms.astype(np.int32)
        data = terms.view(np.uint8)
        ends = np.where(has_whole, starts + 1, ends)
        return Interner(data, len(starts)).add(Spans(data, terms.itemsize * starts, terms.itemsize * ends))

    def where(self, kept: Array) -> "Lexicon":
        """Only the tokens in the mask `kept`."""
        return Lexicon(offsets_of(kept)[self.indptr], self.terms[kept], self.roles[kept])

    def renumbered(self, numbers: Array) -> "Lexicon":
        """With term t replaced by ``numbers[t]``."""
        return self._replace(terms=numbers[self.terms].astype(np.int32))


_MIN_WORDS_PER_THREAD = 1 << 15
_STEMMERS_THAT_ADD_NO_ACCENT = (None, "english", "porter")

# A lexicon, and the vocabulary that its terms are numbered in.
_Analysed: TypeAlias = tuple[Lexicon, pa.LargeStringArray]


def plain_lexicon(n_words: int) -> Lexicon:
    """The lexicon in which word i has just the term i."""
    return Lexicon(
        indptr=np.arange(n_words + 1), terms=np.arange(n_words, dtype=np.int32), roles=np.full(n_words, WHOLE, np.uint8)
    )


def sort_vocabulary(terms: pa.LargeStringArray) -> tuple[Array, pa.LargeStringArray]:
    """The rank of each of the distinct `terms` in code point order, and the terms in that order."""
    order = argsort_strings(terms)
    numbers = np.empty(len(terms), np.int32)
    numbers[order] = np.arange(len(terms))
    return numbers, gather_strings(spans_of(terms), order)


def insert_terms(
    vocabulary: pa.LargeStringArray, terms: pa.LargeStringArray
) -> tuple[Array, Array, pa.LargeStringArray]:
    """The sorted union of a sorted `vocabulary` and distinct `terms`, after the new numbers of each of the two."""
    order = argsort_strings(terms)
    in_order = terms.take(order)
    places = lower_bounds(vocabulary, in_order)
    is_new = np.ones(len(terms), bool)
    is_inside = places < len(vocabulary)
    is_new[is_inside] = pc.not_equal(vocabulary.take(places[is_inside]), in_order.filter(is_inside))
    old_numbers = np.arange(len(vocabulary)) + np.bincount(places[is_new], minlength=len(vocabulary) + 1).cumsum()[:-1]
    numbers = np.empty(len(terms), np.int64)
    numbers[order] = places + offsets_of(is_new)[:-1]
    sources = np.insert(np.arange(len(vocabulary)), places[is_new], len(vocabulary) + order[is_new])
    return old_numbers, numbers, gather_strings(spans_of(pa.concat_arrays([vocabulary, terms])), sources)


def analyse_words(words: pa.LargeStringArray, analyzer: AnalyzerOptions, n_jobs: int | None = 1) -> _Analysed:
    """The lexicon of words as written, and the sorted vocabulary that its terms are numbered in."""
    if analyzer.merged_synonyms or (not analyzer.pretokenized and ord(" ") in string_buffers(words)[0]):
        lexicon, terms = _apply_filters_to_multiwords(words, analyzer)
    else:
        lexicon, terms = _apply_filters_on_threads(words, analyzer, n_jobs)
    numbers, vocabulary = sort_vocabulary(terms)
    return lexicon._replace(terms=numbers[lexicon.terms]), vocabulary


def analyse_tokens(tokens: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """Like `analyse_words`, but no compound or multiword is split. It is for callers that have split them already."""
    unsplit = replace(analyzer, split_compounds=False, split_connectors=False)
    lexicon, vocabulary = analyse_words(tokens, unsplit)
    if analyzer.synonyms or analyzer.merged_synonyms:
        is_of_multiword = is_multiword(tokens)[row_numbers(lexicon.indptr)]
        lexicon = lexicon.where((lexicon.roles == WHOLE) | ~is_of_multiword)
    return lexicon, vocabulary


def _apply_filters_on_threads(words: pa.LargeStringArray, analyzer: AnalyzerOptions, n_jobs: int | None) -> _Analysed:
    chunks = even_chunks(len(words), max(len(words) // thread_count(n_jobs) + 1, _MIN_WORDS_PER_THREAD))
    if len(chunks) == 1:
        return _apply_filters(words, analyzer)
    parts = parallel_map(lambda chunk: _apply_filters(words[chunk], analyzer), chunks, n_jobs)
    numbers, terms = merge_vocabularies([terms for _, terms in parts])
    lexicons = [lexicon.renumbered(each) for (lexicon, _), each in zip(parts, numbers, strict=True)]
    lexicon = Lexicon(
        indptr=offsets_of(np.concatenate([np.diff(each.indptr) for each in lexicons])),
        terms=np.concatenate([each.terms for each in lexicons]),
        roles=np.concatenate([each.roles for each in lexicons]),
    )
    return lexicon, terms


def _apply_filters(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """The chain of token filters: split, fold, drop stop words, stem, and cut into n-grams."""
    if analyzer.pretokenized:
        return _with_distinct_terms(plain_lexicon(len(words)), spans_of(words))
    if analyzer.fold_accents == "both":
        return _with_and_without_accents(words, analyzer)

    lexicon, tokens, unspaced = _split_words(words, analyzer)
    terms = folded(tokens, analyzer)
    kept = _is_indexed(tokens, terms, unspaced, analyzer)
    if analyzer.synonyms and not kept.all():
        kept |= np.asarray(pc.is_in(tokens, kept_stop_words(analyzer))) & (lexicon.roles == WHOLE)
    if analyzer.stems_accents:
        terms = folded(tokens, analyzer, keep_accents=True)
    if not kept.all():
        lexicon = lexicon.where(kept)
        terms = terms.filter(kept)
        unspaced = unspaced[kept]
    codes, terms = intern(spans_of(terms), len(words))
    lexicon = lexicon._replace(terms=codes)
    if analyzer.stemmer:
        lexicon, terms = _stem(lexicon, terms, analyzer)
    if analyzer.ngrams:
        lexicon, terms = _cut_into_ngrams(lexicon, terms, unspaced, analyzer.ngrams)
    return lexicon, terms


def _split_words(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> tuple[Lexicon, pa.LargeStringArray, Array]:
    """A lexicon whose term i is token i; the tokens as written; and which of them are from scripts without spaces."""
    lexicon = plain_lexicon(len(words))
    tokens = spans_of(without_connectors(words, analyzer) if analyzer.ngrams else words)
    has_bigrams = analyzer.rules > 1 and is_unspaced(tokens, analyzer).any()
    if not analyzer.ngrams and (analyzer.split_compounds or analyzer.split_connectors):
        tokens, roles, indptr = split_compounds(tokens, analyzer)
        lexicon = Lexicon(indptr, np.arange(len(roles)), roles)
    if not has_bigrams:
        return lexicon, gather_strings(tokens), np.zeros(len(tokens.starts), bool)

    # A zero-width space splits a compound, but it must not split a bigram.
    kept = (lexicon.roles == WHOLE) | ~is_unspaced(tokens, analyzer)
    lexicon = lexicon.where(kept)
    tokens, indptr = split_bigrams(Spans(tokens.data, tokens.starts[kept], tokens.ends[kept]), analyzer)
    roles = np.full(indptr[-1], PART, np.uint8)
    roles[indptr[:-1]] = lexicon.roles
    lexicon = Lexicon(indptr[lexicon.indptr], np.arange(len(roles)), roles)
    return lexicon, gather_strings(tokens), is_unspaced(tokens, analyzer)


def _is_indexed(
    tokens: pa.LargeStringArray, terms: pa.LargeStringArray, unspaced: Array, analyzer: AnalyzerOptions
) -> Array:
    """Whether each token passes `min_length`, `numbers` and `stopwords`. Only the last applies to bigrams.

    `terms` are the tokens folded.
    """
    kept = np.ones(len(terms), bool)
    if analyzer.min_length > 1:
        kept &= pc.utf8_length(terms).to_numpy() >= analyzer.min_length
    if not analyzer.numbers:
        kept &= pc.match_substring_regex(terms, r"\pL").to_numpy(zero_copy_only=False)
    kept |= unspaced
    if analyzer.stopwords:
        compared = folded(tokens, analyzer, keep_accents=True) if analyzer.exact_accents else terms
        kept &= ~is_stopword(compared, frozenset(analyzer.stopwords), analyzer, analyzer.exact_accents)
    return kept


@functools.lru_cache(maxsize=16)
def kept_stop_words(analyzer: AnalyzerOptions) -> pa.LargeStringArray:
    """The spellings of the synonyms that the filters would drop. One in capitals, such as IT, is kept only so."""
    members = members_of(analyzer).words
    words = members.filter(pc.equal(pc.list_value_length(members), 1)).flatten()
    is_dropped = ~_is_indexed(words, folded(words, analyzer), is_unspaced(spans_of(words), analyzer), analyzer)
    dropped = words.filter(is_dropped)
    lower_case = dropped.filter(pc.invert(pc.utf8_is_upper(dropped)))
    spellings = [change(lower_case) for change in (pc.utf8_lower, pc.utf8_upper, pc.utf8_capitalize)]
    return pc.unique(pa.concat_arrays([dropped, *spellings]))


def _stem(lexicon: Lexicon, terms: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """Replace each term by its stem. If it has another stem when typed without accents, that follows as a token."""
    stems, unaccented_stems = stems_of(terms, analyzer)
    has_second = pc.not_equal(stems, unaccented_stems).to_numpy(zero_copy_only=False)[lexicon.terms]
    if not has_second.any():
        return _with_distinct_terms(lexicon, spans_of(stems))

    n_stems = 1 + has_second
    indptr = offsets_of(n_stems)
    codes = np.repeat(lexicon.terms, n_stems)
    roles = np.repeat(lexicon.roles, n_stems)
    seconds = indptr[:-1][has_second] + 1
    codes[seconds] += len(terms)
    n_tokens = np.diff(lexicon.indptr)
    is_only_token = np.repeat(n_tokens == 1, n_tokens)[has_second]
    roles[seconds] = np.where(is_only_token & (roles[seconds] == WHOLE), SECOND_STEM, PART)
    all_stems = pa.concat_arrays([stems, unaccented_stems])
    return _with_distinct_terms(Lexicon(indptr[lexicon.indptr], codes, roles), spans_of(all_stems))


def _cut_into_ngrams(lexicon: Lexicon, terms: pa.LargeStringArray, unspaced: Array, n: int) -> _Analysed:
    """Replace each token by its n-grams, as the pieces of a word that has no whole term. Bigrams stay as they are."""
    stays_whole = np.zeros(len(terms), bool)
    stays_whole[lexicon.terms[unspaced]] = True
    ngrams, ngram_indptr = ngrams_of(terms, n, stays_whole)
    token_of_ngram, codes = row_entries(ngram_indptr, lexicon.terms)
    roles = np.where(unspaced, lexicon.roles, np.uint8(PIECE))[token_of_ngram]
    indptr = offsets_of(np.diff(ngram_indptr)[lexicon.terms])[lexicon.indptr]
    return _with_distinct_terms(Lexicon(indptr, codes, roles), ngrams)


def _with_and_without_accents(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """For ``fold_accents="both"``: each word's folded terms, and then those of its unfolded terms that have accents.

    The accented terms add to a score, but do not decide whether a word matches.
    """
    folding = replace(analyzer, fold_accents=True)
    bare, bare_terms = _apply_filters(words, folding)
    if analyzer.stemmer in _STEMMERS_THAT_ADD_NO_ACCENT:
        rows = np.flatnonzero(pc.invert(pc.string_is_ascii(words)))
    else:
        rows = np.arange(len(words))
    rows = rows[np.diff(bare.indptr)[rows] > 0]
    if not len(rows):
        return bare, bare_terms

    accented, accented_terms = _apply_filters(words.take(rows), replace(analyzer, fold_accents=False))
    has_accents = np.asarray(pc.not_equal(folded(accented_terms, folding), accented_terms))
    accented = accented.where(has_accents[accented.terms])
    accented = accented.renumbered(len(bare_terms) + has_accents.cumsum() - 1)
    word_of_token = rows[row_numbers(accented.indptr)]
    ends = bare.indptr[word_of_token + 1]
    lexicon = Lexicon(
        indptr=bare.indptr + offsets_of(np.bincount(word_of_token, minlength=len(words))),
        terms=np.insert(bare.terms, ends, accented.terms),
        roles=np.insert(bare.roles, ends, np.where(accented.roles == WHOLE, ACCENTED, PART)),
    )
    # A folded term has no accents, so the two vocabularies have no term in common.
    return lexicon, pa.concat_arrays([bare_terms, accented_terms.filter(has_accents)])


def _with_distinct_terms(lexicon: Lexicon, terms: Spans) -> _Analysed:
    """Renumber the lexicon so that equal `terms` have one number."""
    codes, distinct = intern(terms, len(lexicon.indptr))
    return lexicon._replace(terms=codes[lexicon.terms]), distinct


def _apply_filters_to_multiwords(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """A multiword gives its own term, and then the terms of its words, as its pieces. Merged synonyms apply too."""
    # Analyse the single words, and after them the words inside the multiwords.
    is_multi = is_multiword(words)
    singles, multiwords = np.flatnonzero(~is_multi), np.flatnonzero(is_multi)
    inner_words = split_multiwords(words.filter(is_multi))
    inputs = pa.concat_arrays([words.filter(~is_multi), inner_words.values])
    lexicon, terms = _apply_filters(inputs, analyzer)
    joined = join_words(inner_words.offsets.to_numpy(), base_forms(inner_words.values, analyzer))
    all_terms = pa.concat_arrays([terms, joined])
    if analyzer.merged_synonyms:
        all_terms = merged_groups_of(analyzer).conflate(all_terms)
    codes, vocabulary = intern(spans_of(all_terms), len(all_terms))
    token_terms = codes[lexicon.terms]
    multiword_terms = codes[len(terms) :]

    # Give the tokens of an inner word to its multiword, in a role that is one step lower.
    input_of_token = row_numbers(lexicon.indptr)
    word_of_input = np.append(singles, multiwords[row_numbers(inner_words.offsets.to_numpy())])
    word_of_token = word_of_input[input_of_token]
    inner_roles = np.where(lexicon.roles == WHOLE, PIECE, PART)
    roles = np.where(input_of_token < len(singles), lexicon.roles, inner_roles).astype(np.uint8)

    # Drop a piece that equals its multiword's term. Otherwise "tv set", merged with "tv", would count twice.
    group_term = np.full(len(words), -1)
    group_term[multiwords] = multiword_terms
    kept = token_terms != group_term[word_of_token]

    # Put each multiword's own term before its pieces.
    word_of_token = np.append(multiwords, word_of_token[kept])
    by_word = np.argsort(word_of_token, kind="stable")
    lexicon = Lexicon(
        indptr=offsets_of(np.bincount(word_of_token, minlength=len(words))),
        terms=np.append(multiword_terms, token_terms[kept])[by_word],
        roles=np.append(np.full(len(multiwords), WHOLE, np.uint8), roles[kept])[by_word],
    )
    return lexicon, vocabulary


def add_merged_words(
    words: pa.LargeStringArray, doc_freq: Array, terms: SortedStrings, term_doc_freq: Array, analyzer: AnalyzerOptions
) -> tuple[pa.LargeStringArray, Array]:
    """Extend a corpus's `words` by the merged synonyms of one word that would find something in it.

    Those are the synonyms whose group is among the corpus's `terms`, and each gets its group's document frequency.
    Returns the sorted words and their document frequencies.
    """
    synonyms = merged_groups_of(analyzer).single_words
    lexicon, vocabulary = analyse_tokens(synonyms, analyzer)
    lexicon = lexicon.where(lexicon.roles == WHOLE).renumbered(terms.find(vocabulary))
    lexicon = lexicon.where(lexicon.terms >= 0)
    all_words = pa.concat_arrays([words, synonyms.take(row_numbers(lexicon.indptr))])
    all_doc_freq = np.append(doc_freq, term_doc_freq[lexicon.terms])

    codes, distinct = intern(spans_of(all_words))
    numbers, distinct = sort_vocabulary(distinct)
    distinct_doc_freq = np.zeros(len(distinct), doc_freq.dtype)
    np.maximum.at(distinct_doc_freq, numbers[codes], all_doc_freq)
    return distinct, distinct_doc_freq
