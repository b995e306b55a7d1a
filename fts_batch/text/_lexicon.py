"""From distinct words to their terms. The analyzer's rules run here, once for each word."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._arrays import gather, intern, offsets_of, sort_order, spans_of
from fts_batch._runtime import Array
from fts_batch.text._compounds import WHOLE, split_compounds
from fts_batch.text._options import Options

# Unicode gives these letters no decomposition, but users type them without the stroke.
_STROKED = str.maketrans("øłđħŧ\N{LATIN SMALL LETTER DOTLESS I}", "oldhti")


class Lexicon(NamedTuple):
    """The tokens of each word: those of word i are ``indptr[i]:indptr[i + 1]`` of `terms` and `roles`."""

    indptr: Array
    terms: Array
    roles: Array

    @property
    def pieces(self) -> "Lexicon":
        """Without the whole words."""
        return self.where(self.roles != WHOLE)

    @property
    def has_pieces(self) -> Array:
        return np.diff(self.pieces.indptr) > 0

    def where(self, kept: Array) -> "Lexicon":
        """Only the tokens in the mask `kept`."""
        return Lexicon(offsets_of(kept)[self.indptr], self.terms[kept], self.roles[kept])

    def renumbered(self, numbers: Array) -> "Lexicon":
        return self._replace(terms=numbers[self.terms].astype(np.int32))


def plain_lexicon(n_words: int) -> Lexicon:
    """Each word is its own term."""
    return Lexicon(np.arange(n_words + 1), np.arange(n_words, dtype=np.int32), np.full(n_words, WHOLE, np.uint8))


def analyse_words(words: pa.LargeStringArray, analyzer: Options) -> tuple[Lexicon, pa.LargeStringArray]:
    """The words' lexicon, and the sorted vocabulary that its terms are numbered in."""
    lexicon, terms = plain_lexicon(len(words)), words
    if not analyzer.pretokenized:
        if analyzer.split_compounds:
            tokens, roles, indptr = split_compounds(spans_of(words), analyzer.connectors)
            lexicon, terms = Lexicon(indptr, np.arange(len(roles)), roles), gather(tokens)
        terms = folded(terms, analyzer.fold_accents)
        if analyzer.stopwords:
            stopwords = [fold(word, analyzer.fold_accents) for word in analyzer.stopwords]
            kept = pc.invert(pc.is_in(terms, pa.array(stopwords, terms.type)))
            lexicon, terms = lexicon.where(kept.to_numpy(zero_copy_only=False)), terms.filter(kept)
    codes, terms = intern(spans_of(terms), len(words))
    if analyzer.stemmer:
        stems = Stemmer.Stemmer(analyzer.stemmer, 0).stemWords(terms.to_pylist())
        stem_codes, terms = intern(spans_of(pa.array(stems, terms.type)), len(stems))
        codes = stem_codes[codes]
    numbers, vocabulary = sort_vocabulary(terms)
    return lexicon._replace(terms=numbers[codes]), vocabulary


def sort_vocabulary(terms: pa.LargeStringArray) -> tuple[Array, pa.LargeStringArray]:
    """The place of each term in code point order, and the terms in that order."""
    order = sort_order(terms)
    numbers = np.empty(len(terms), np.int32)
    numbers[order] = np.arange(len(terms))
    return numbers, gather(spans_of(terms), order)


def fold(token: str, accents: bool) -> str:
    """NFKC, case folding and, if `accents`, no accents on Latin letters."""
    token = unicodedata.normalize("NFKC", token).casefold()
    if accents and not token.isascii():
        kept, latin = [], False
        for character in unicodedata.normalize("NFD", token):
            if not unicodedata.combining(character):
                latin = unicodedata.name(character, "").startswith("LATIN")
            elif latin:
                continue
            kept.append(character)
        token = "".join(kept).translate(_STROKED)
    return unicodedata.normalize("NFC", token)


def folded(tokens: pa.LargeStringArray, accents: bool) -> pa.LargeStringArray:
    """`fold` for an array. ASCII only needs lower-casing, which Arrow does."""
    others = pc.invert(pc.string_is_ascii(tokens))
    folded = [fold(token, accents) for token in tokens.filter(others).to_pylist()]
    lowered = pc.ascii_lower(tokens)
    return pc.replace_with_mask(lowered, others, pa.array(folded, tokens.type)) if folded else lowered
