"""Bringing the ways of writing a token to one form."""

import functools
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._arrays import buffers
from fts_batch._runtime import import_late
from fts_batch.text._characters import APOSTROPHES, INVISIBLES
from fts_batch.text._options import Options

# Unicode gives these letters no decomposition, but users type them without the stroke or sign.
_STROKED = str.maketrans("øłđħŧ\N{LATIN SMALL LETTER DOTLESS I}", "oldhti")
_BARE = _STROKED | str.maketrans("\N{ARABIC LETTER ALEF WASLA}", "\N{ARABIC LETTER ALEF}")
_ONE_APOSTROPHE = dict.fromkeys(map(ord, APOSTROPHES + "\N{MODIFIER LETTER APOSTROPHE}"), "'")
_CONTRACTED = re.compile(r"(?<=.)'(?:d|m|ll|re|ve)\b")

# In decomposed text, the first group and then marks that its writers often leave out.
_OPTIONAL_MARKS = r"""(?V1x)
    ([\p{Latin}\p{Greek}]) \P{ccc=0}+
    # The dots of Cyrillic io. And stress, except that an acute makes other letters of ghe and ka.
  | (\u0435) \u0308 [\u0300\u0301]*
  | ([\p{Cyrillic}--[\u0433\u043a]] [\u0304\u0306\u0308]?) [\u0300\u0301\u030f\u0311]+
"""
# The vowels and chant signs of scripts that write consonants. Hamza and madda make other letters, except of alef.
_POINTED = r"(?V1)([\p{Hebrew}\p{Arabic}\p{Syriac}\p{Samaritan}\p{Mandaic}&&\p{L}])(\p{Mn}+)"
_HAMZAS = "\N{ARABIC MADDAH ABOVE}\N{ARABIC HAMZA ABOVE}\N{ARABIC HAMZA BELOW}"


def fold(token: str, analyzer: Options, keep_accents: bool = False) -> str:
    """NFKC and case folding, without invisibles, contracted verbs and, if the analyzer folds them, accents."""
    accents = bool(analyzer.fold_accents) and not keep_accents
    if analyzer.rules == 1:
        return _fold_by_first_rules(token, accents)
    if token.isascii():
        token = token.lower()
    else:
        plain = unicodedata.normalize("NFKC", _pattern(INVISIBLES).sub("", token.translate(_ONE_APOSTROPHE)))
        # Case folding leaves the dot of a Turkish capital I, and NFKC puts a space under a lone mark.
        plain = plain.casefold().replace("i\N{COMBINING DOT ABOVE}", "i").replace(" ", "")
        token = unicodedata.normalize("NFC", _without_accents(plain) if accents else plain) or token
    return _CONTRACTED.sub("", token) if "'" in token else token


def folded(tokens: pa.LargeStringArray, analyzer: Options, keep_accents: bool = False) -> pa.LargeStringArray:
    """`fold` for an array. Most ASCII only needs lower-casing, which Arrow does."""
    lowered, (data, offsets) = pc.ascii_lower(tokens), buffers(tokens)
    data = data[offsets[0] : offsets[-1]]
    if not len(odd_bytes := np.flatnonzero((data >= 0xC0) | (data == ord("'")))):
        return lowered
    others = np.zeros(len(tokens), bool)
    others[np.searchsorted(offsets, odd_bytes + offsets[0], side="right") - 1] = True
    changed = [fold(token, analyzer, keep_accents) for token in tokens.filter(others).to_pylist()]
    return pc.replace_with_mask(lowered, pa.array(others), pa.array(changed, tokens.type))


def _without_accents(token: str) -> str:
    token = unicodedata.normalize("NFD", token).translate(_BARE)
    token = _pattern(_OPTIONAL_MARKS).sub(lambda found: found[found.lastindex], token)
    return str(_pattern(_POINTED).sub(_unpointed, token))


def _unpointed(found: re.Match[str]) -> str:
    letter, marks = found.groups()
    return letter if letter == "\N{ARABIC LETTER ALEF}" else letter + "".join(mark for mark in marks if mark in _HAMZAS)


@functools.cache
def _pattern(source: str) -> Any:
    regex = import_late("regex")

    return regex.compile(source)


def _fold_by_first_rules(token: str, accents: bool) -> str:
    """Only Latin letters lose their accents."""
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


def stems_of(words: pa.LargeStringArray, analyzer: Options) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Each word's stem, and its stem when it is typed without accents."""
    stem = Stemmer.Stemmer(analyzer.stemmer, 0).stemWords
    stems = pa.array(stem(words.to_pylist()), words.type)
    if not analyzer.stems_accents:
        return stems, stems
    stems, bare = folded(stems, analyzer), folded(words, analyzer)
    accented = pc.not_equal(bare, words)
    seconds = folded(pa.array(stem(bare.filter(accented).to_pylist()), words.type), analyzer)
    return stems, pc.replace_with_mask(stems, accented, seconds) if len(seconds) else stems
