"""The analyzer, which decides which terms a text holds.

Text passes through three stages: `_html.py` strips markup, `_tokenizer.py` finds the words as written, and
`analyse_words` here runs the token filters and the synonyms. That last stage runs once for each distinct word, and its
result is a `Lexicon`. The end of the file saves and restores an analyzer.
"""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._arrays import (
    Interner,
    SortedStrings,
    Spans,
    argsort_strings,
    gather_strings,
    intern,
    merge_vocabularies,
    offsets_of,
    row_entries,
    row_numbers,
    spans_of,
)
from fts_batch._runtime import Array, even_chunks, parallel_map, thread_count, warn
from fts_batch._tables import texts_of
from fts_batch.text._html import plain_text
from fts_batch.text._options import ENGLISH_STOPWORDS, WITH_PRETOKENIZED, AnalyzerOptions
from fts_batch.text._synonyms import (
    Synonyms,
    checked_synonyms,
    is_multiword,
    split_multiwords,
    thesaurus_of,
    words_in_order,
)
from fts_batch.text._token_filters import (
    PART,
    PIECE,
    WHOLE,
    folded,
    is_stopword,
    ngrams_of,
    split_bigrams,
    split_compounds,
    stems_of,
    without_connectors,
)
from fts_batch.text._tokenizer import find_words, is_unspaced


@dataclass(frozen=True, kw_only=True, repr=False)
class Analyzer(AnalyzerOptions):
    """Turns text into terms. Documents and queries go through the same analyzer.

    Parameters
    ----------
    split_compounds : bool
        After a word such as ``RunInstances`` or ``max_items``, also emit its pieces.
    connectors : str
        Punctuation that stays inside a word, such as ``":-./@"`` for technical text.
    stopwords : "english" or a collection of str, optional
        Words to leave out.
    stemmer : str, optional
        A Snowball language, such as ``"english"``.
    fold_accents : bool or "both"
        Take off the marks that writers often leave out, such as Latin accents and Arabic vowels. ``"both"`` also
        keeps a word with its marks, so that the same marks score higher.
    pretokenized : bool
        Apply no rules: a list holds the tokens, and a string is split on white space.
    split_connectors : bool
        After a word such as ``server-side``, also emit the parts between its connectors.
    ngrams : int, optional
        Emit each word's runs of this many characters, with ``_`` at its ends, in place of the word.
    strip_html : bool
        Drop tags, comments, scripts and styles, and decode entities.
    min_length : int
        Leave out tokens of fewer characters.
    numbers : bool
        Keep tokens that have no letter.
    synonyms : list of lists of str, or path, optional
        Groups whose members count as one term, or a file of them in Solr's format. A member may have several words.
    rules : int
        The version of the rules. An index keeps the one that it was built with.

    Examples
    --------
    >>> Analyzer().tokenize("getXMLData at the Café")
    ['getxmldata', 'get', 'xml', 'data', 'at', 'the', 'cafe']
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("synonyms", checked_synonyms(self.synonyms, self.connectors))
        if self.pretokenized:
            self._require_defaults(["synonyms"], WITH_PRETOKENIZED)
        if self.ngrams:
            self._require_defaults(["synonyms"], "ngrams, which keeps no word")

    def tokenize(self, text: str | Sequence[str] | None) -> list[str]:
        """The terms of one text, or of a list of texts, in order."""
        texts = texts_of(pd.Series([text], name="text", dtype=object))
        words, indptr = find_words(plain_text(texts, self), self)
        words, _ = words_in_order(words, indptr, self)
        lexicon, vocabulary = analyse_words(gather_strings(words), self)
        return vocabulary.take(lexicon.terms).to_pylist()

    def __repr__(self) -> str:
        settings = dict(vars(self))
        if self.stopwords == ENGLISH_STOPWORDS:
            settings["stopwords"] = "english"
        changed = [field.name for field in fields(self) if settings[field.name] != field.default]
        return f"Analyzer({', '.join(f'{name}={settings[name]!r}' for name in changed)})"


def checked_analyzer(analyzer: Any) -> Analyzer:
    """The analyzer that an ``analyzer=`` argument stands for."""
    if analyzer is not None and not isinstance(analyzer, Analyzer):
        raise TypeError(
            f"analyzer must be an fts_batch.Analyzer; got {type(analyzer).__name__}. For your own "
            "tokenizer, put its lists of tokens in the frame and pass Analyzer(pretokenized=True)."
        )
    return analyzer or Analyzer()


def surface_analyzer(analyzer: Analyzer) -> Analyzer:
    """A variant of `analyzer` that stops before stems, n-grams and synonym groups, so its terms are readable words."""
    # An empty list of groups, unlike None, still splits a multiword into its words.
    no_groups = Synonyms() if analyzer.synonyms else analyzer.synonyms
    analyzer = replace(analyzer, fold_accents=bool(analyzer.fold_accents), synonyms=no_groups)
    if analyzer.ngrams:
        return replace(analyzer, stemmer=None, ngrams=None, split_compounds=False, split_connectors=False)
    return replace(analyzer, stemmer=None, fold_accents=analyzer.fold_accents and not analyzer.stems_accents)


# From words to terms


class Lexicon(NamedTuple):
    """The tokens of each word. Those of word i are ``indptr[i]:indptr[i + 1]`` of `terms` and `roles`.

    `terms` has each token's number in a vocabulary, and `roles` has WHOLE, PART or PIECE. A stop word has no tokens.
    """

    indptr: Array
    terms: Array
    roles: Array

    @property
    def pieces(self) -> "Lexicon":
        """The parts and pieces, without the whole words."""
        return self.where(self.roles != WHOLE)

    @property
    def has_pieces(self) -> Array:
        return np.diff(self.pieces.indptr) > 0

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


def analyse_words(words: pa.LargeStringArray, analyzer: AnalyzerOptions, n_jobs: int | None = 1) -> _Analysed:
    """The lexicon of words as written, and the sorted vocabulary that its terms are numbered in."""
    if analyzer.synonyms is None:
        lexicon, terms = _apply_filters_on_threads(words, analyzer, n_jobs)
    else:
        lexicon, terms = _apply_filters_and_synonyms(words, analyzer)
    numbers, vocabulary = sort_vocabulary(terms)
    return lexicon._replace(terms=numbers[lexicon.terms]), vocabulary


def analyse_tokens(tokens: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """Like `analyse_words`, but no compound or multiword is split. It is for callers that have split them already."""
    unsplit = replace(analyzer, split_compounds=False, split_connectors=False)
    lexicon, vocabulary = analyse_words(tokens, unsplit)
    if analyzer.synonyms:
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
    kept = _is_indexed(terms, unspaced, analyzer)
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


def _is_indexed(terms: pa.LargeStringArray, unspaced: Array, analyzer: AnalyzerOptions) -> Array:
    """Whether each folded token passes `min_length`, `numbers` and `stopwords`. Only the last applies to bigrams."""
    kept = np.ones(len(terms), bool)
    if analyzer.min_length > 1:
        kept &= pc.utf8_length(terms).to_numpy() >= analyzer.min_length
    if not analyzer.numbers:
        kept &= pc.match_substring_regex(terms, r"\pL").to_numpy(zero_copy_only=False)
    kept |= unspaced
    if analyzer.stopwords:
        kept &= ~is_stopword(terms, frozenset(analyzer.stopwords), analyzer)
    return kept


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
    # A word is matched by all its pieces together. So the second stem can stand for the word only as its one piece.
    n_tokens = np.diff(lexicon.indptr)
    is_only_token = np.repeat(n_tokens == 1, n_tokens)[has_second]
    roles[seconds] = np.where(is_only_token & (roles[seconds] == WHOLE), PIECE, PART)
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

    The accented terms have the role PART, so they add to a score but do not decide whether a word matches.
    """
    folding = replace(analyzer, fold_accents=True)
    bare, bare_terms = analyse_words(words, folding)
    accented, accented_terms = analyse_words(words, replace(analyzer, fold_accents=False))
    has_accents = np.asarray(pc.not_equal(folded(accented_terms, folding), accented_terms))[accented.terms]
    is_of_indexed_word = (np.diff(bare.indptr) > 0)[row_numbers(accented.indptr)]
    accented = accented.where(has_accents & is_of_indexed_word)
    codes, accented_terms = intern(spans_of(accented_terms.take(accented.terms)))

    by_word = np.argsort(np.append(row_numbers(bare.indptr), row_numbers(accented.indptr)), kind="stable")
    lexicon = Lexicon(
        indptr=bare.indptr + accented.indptr,
        terms=np.append(bare.terms, codes + len(bare_terms))[by_word],
        roles=np.append(bare.roles, np.full(len(codes), PART, np.uint8))[by_word],
    )
    return _with_distinct_terms(lexicon, spans_of(pa.concat_arrays([bare_terms, accented_terms])))


def _with_distinct_terms(lexicon: Lexicon, terms: Spans) -> _Analysed:
    """Renumber the lexicon so that equal `terms` have one number."""
    codes, distinct = intern(terms, len(lexicon.indptr))
    return lexicon._replace(terms=codes[lexicon.terms]), distinct


def _apply_filters_and_synonyms(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> _Analysed:
    """A synonym gives its group's term. A multiword then also gives the terms of its own words, as its pieces."""
    # Analyse the single words, and after them the words inside the multiwords.
    is_multi = is_multiword(words)
    singles, multiwords = np.flatnonzero(~is_multi), np.flatnonzero(is_multi)
    inner_words = split_multiwords(words.filter(is_multi))
    inputs = pa.concat_arrays([words.filter(~is_multi), inner_words.values])
    lexicon, terms = _apply_filters(inputs, replace(analyzer, synonyms=None))
    codes, vocabulary = thesaurus_of(analyzer).conflate(terms, inner_words)
    token_terms = codes[lexicon.terms]
    multiword_terms = codes[len(terms) :]

    # Give the tokens of an inner word to its multiword, in a role that is one step lower.
    input_of_token = row_numbers(lexicon.indptr)
    word_of_input = np.append(singles, multiwords[row_numbers(inner_words.offsets.to_numpy())])
    word_of_token = word_of_input[input_of_token]
    inner_roles = np.where(lexicon.roles == WHOLE, PIECE, PART)
    roles = np.where(input_of_token < len(singles), lexicon.roles, inner_roles).astype(np.uint8)

    # Drop a piece that equals its multiword's term. Otherwise "tv set" would count twice as "tv".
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


def add_synonym_words(
    words: pa.LargeStringArray, doc_freq: Array, terms: SortedStrings, term_doc_freq: Array, analyzer: AnalyzerOptions
) -> tuple[pa.LargeStringArray, Array]:
    """Extend a corpus's `words` by the one-word synonyms that would find something in it, and drop its multiwords.

    Those are the synonyms whose group is among the corpus's `terms`, and each gets its group's document frequency.
    Returns the sorted words and their document frequencies.
    """
    synonyms = thesaurus_of(analyzer).single_words
    lexicon, vocabulary = analyse_tokens(synonyms, analyzer)
    lexicon = lexicon.where(lexicon.roles == WHOLE).renumbered(terms.find(vocabulary))
    lexicon = lexicon.where(lexicon.terms >= 0)
    is_single = ~is_multiword(words)
    all_words = pa.concat_arrays([words.filter(is_single), synonyms.take(row_numbers(lexicon.indptr))])
    all_doc_freq = np.append(doc_freq[is_single], term_doc_freq[lexicon.terms])

    codes, distinct = intern(spans_of(all_words))
    numbers, distinct = sort_vocabulary(distinct)
    distinct_doc_freq = np.zeros(len(distinct), doc_freq.dtype)
    np.maximum.at(distinct_doc_freq, numbers[codes], all_doc_freq)
    return distinct, distinct_doc_freq


# Saving an analyzer

# The attribute in which a loaded analyzer remembers the versions of another stemmer that made its index's terms.
_STEMMED_BY = "stemmed_by"


def analyzer_to_save(analyzer: Analyzer) -> dict[str, Any]:
    """The analyzer as JSON. Stop words and synonyms are listed in full, so that no later list changes an index."""
    settings = asdict(analyzer)
    settings["stopwords"] = sorted(analyzer.stopwords or ())
    if analyzer.synonyms:
        settings["synonyms"] = list(map(list, analyzer.synonyms))
    versions = vars(analyzer).get(_STEMMED_BY) or _stemmer_versions(analyzer)
    return {"settings": settings} | versions


def analyzer_from_saved(
    saved: dict[str, Any],
    path: Path,
    words: pa.LargeStringArray | None = None,
    terms: pa.LargeStringArray | None = None,
) -> Analyzer:
    """Restore an analyzer, and warn if the installed stemmer is not the one that it was saved with.

    `words` and `terms` are the folder's words as written and its vocabulary, if the caller has them at hand.
    """
    settings = dict(saved["settings"])
    if settings["synonyms"]:
        settings["synonyms"] = Synonyms(map(tuple, settings["synonyms"]))  # They were checked before they were saved.
    analyzer = Analyzer(**settings)

    installed = _stemmer_versions(analyzer)
    recorded = {name: saved[name] for name in installed}
    if recorded == installed:
        return analyzer
    # Format 1 did not record the package's version, and its migration writes None. PyStemmer 2.2 and 3.0 report the
    # same stemmer version, so only stemming the saved words again can tell them apart.
    may_be_same = recorded["stemmer_package"] is None and recorded["stemmer_version"] == installed["stemmer_version"]
    if may_be_same and (words is None or _gives_known_terms(analyzer, words, terms)):
        return analyzer
    warn(
        f"{path} was stemmed by another PyStemmer ({recorded['stemmer_package'] or 'version unknown'}) than this one "
        f"({installed['stemmer_package']}), so a few query words may miss their terms. Install that, or index the text "
        "again."
    )
    vars(analyzer)[_STEMMED_BY] = recorded  # Saving again must not credit the old stems to the installed stemmer.
    return analyzer


def _stemmer_versions(analyzer: Analyzer) -> dict[str, str | None]:
    if not analyzer.stemmer:
        return {"stemmer_version": None, "stemmer_package": None}
    return {"stemmer_version": Stemmer.version(), "stemmer_package": importlib.metadata.version("PyStemmer")}


def _gives_known_terms(analyzer: Analyzer, words: pa.LargeStringArray, terms: pa.LargeStringArray | None) -> bool:
    _, vocabulary = analyse_words(words, analyzer)
    return pc.all(pc.is_in(vocabulary, terms), min_count=0).as_py()
