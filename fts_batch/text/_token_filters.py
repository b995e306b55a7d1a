"""The token filters, which turn the tokenizer's words into terms. `_analyzer.py` chains them.

They come here in the order in which they apply: splitting compounds and bigrams, folding, stop words, stemming, and
character n-grams.
"""

import functools
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._arrays import Spans, gather_strings, intern, offsets_of, ranks, row_numbers, spans_of, string_buffers
from fts_batch._runtime import MASK_LANES, Array, kernel, lazy_import, mask_between, step
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._tokenizer import (
    APOSTROPHES,
    CONNECTOR,
    DIGIT,
    IDEOGRAPH,
    INVISIBLE,
    INVISIBLE_PATTERN,
    LOWER,
    LOWER_A,
    LOWER_Z,
    MARK,
    SIGN,
    UNDERSCORE,
    UNSPACED,
    UPPER,
    all_connectors,
    compound_classes,
    is_sign,
    read_character,
    read_grapheme,
    script_classes,
    word_classes,
)

# The role of a token in its word. In get_XMLData, the pieces are get, XML and Data, and XMLData is a part.
WHOLE = 0  # The word itself.
PART = 1  # A token that adds to a score, but is not one of those that make up the word.
PIECE = 2  # One of the smallest tokens that together make up the word.
ACCENTED = 3  # The word itself with its accents, beside its folded form.
SECOND_STEM = 4  # The word's stem when it is typed without accents. It matches as the whole word does.

_PLURAL_S = ord("s")
_SPACE = pa.scalar(" ", pa.large_string())


# Splitting compounds and bigrams


class _Tokens(NamedTuple):
    starts: Array
    ends: Array
    roles: Array


def split_compounds(words: Spans, analyzer: AnalyzerOptions) -> tuple[Spans, Array, Array]:
    """Split words at underscores, CamelCase boundaries and connectors, as far as the analyzer asks.

    Returns the tokens, in which each word is followed by its parts and pieces; the role of each token; and the offsets
    of each word's tokens.
    """
    max_tokens = len(words.starts) + 2 * int((words.ends - words.starts).sum())
    tokens = _Tokens(
        starts=np.empty(max_tokens, np.int64), ends=np.empty(max_tokens, np.int64), roles=np.empty(max_tokens, np.uint8)
    )
    indptr = np.zeros(len(words.starts) + 1, np.int64)
    inner_sign_class = None  # With None, numba leaves out the code for signs.
    if any(map(is_sign, analyzer.connectors)):
        inner_sign_class = UNDERSCORE if analyzer.split_connectors else CONNECTOR
    count = _split_compounds(words, compound_classes(analyzer, words.data), inner_sign_class, tokens, indptr)
    return Spans(words.data, tokens.starts[:count], tokens.ends[:count]), tokens.roles[:count], indptr


@kernel
def _split_compounds(
    words: Spans, classes: Array, inner_sign_class: int | None, out: _Tokens, out_indptr: Array
) -> int:
    """Write each word's tokens and their offsets, of shape (n_words + 1,), and return the number of tokens.

    A word is cut into parts at underscores, and a part into pieces at CamelCase boundaries. Most words are lower-case
    ASCII, and one SIMD comparison shows that they have no boundary.
    """
    count = 0
    for word in range(len(words.starts)):
        at, end = words.starts[word], words.ends[word]
        count = _add_token(out, count, at, end, WHOLE)
        if _is_lower_ascii(words.data, at, end):
            at = end
        while at < end:
            start, stop, at = _read_until(words.data, at, end, classes, inner_sign_class, UNDERSCORE)
            is_proper_part = start < stop and stop - start < end - words.starts[word]
            if is_proper_part:
                count = _add_token(out, count, start, stop, PIECE)
            first_piece = count
            # A connector is no CamelCase boundary, so the text between connectors is split separately.
            while start < stop:
                run_start, run_end, start = _read_until(words.data, start, stop, classes, inner_sign_class, CONNECTOR)
                count = _add_camel_pieces(words.data, run_start, run_end, classes, out, count)
            if is_proper_part and count > first_piece:
                out.roles[first_piece - 1] = PART
        out_indptr[word + 1] = count
    return count


@step
def _is_lower_ascii(data: Array, start: int, end: int) -> bool:
    """Whether all bytes after the first are lower-case ASCII letters. False also where one SIMD load cannot tell."""
    if not end - start < MASK_LANES <= len(data) - start:
        return False
    others = ~mask_between(data, start, LOWER_A, LOWER_Z) >> np.uint64(1)
    in_word = np.uint64((1 << end - start - 1) - 1)
    return others & in_word == 0


@step
def _add_token(out: _Tokens, count: int, start: int, end: int, role: int) -> int:
    out.starts[count] = start
    out.ends[count] = end
    out.roles[count] = role
    return count + 1


@step
def _read_until(
    data: Array, at: int, end: int, classes: Array, inner_sign_class: int | None, divider: int
) -> tuple[int, int, int]:
    """Read up to the next character of the class `divider`.

    Returns the start and end of that text without the connectors at its ends, and where to read on. Signs between
    letters count as `inner_sign_class`. Other signs, such as those of ``C++``, belong to the text.
    """
    start = stop = at
    while at < end:
        char_class, at = read_grapheme(data, at, end, classes)
        if inner_sign_class is not None and char_class == SIGN:
            next_class, after = read_grapheme(data, at, end, classes)
            while next_class == SIGN:
                at = after
                next_class, after = read_grapheme(data, at, end, classes)
            char_class = inner_sign_class if start < stop and next_class >= LOWER else SIGN
        if char_class == divider:
            break
        if char_class != CONNECTOR:
            stop = at
        elif start == stop:
            start = stop = at
    return start, stop, at


@step
def _add_camel_pieces(data: Array, start: int, end: int, classes: Array, out: _Tokens, count: int) -> int:
    """Add the CamelCase pieces of the bytes ``start:end``, or nothing if they hold no boundary."""
    piece_start = start
    previous, at = read_grapheme(data, start, end, classes)
    while at < end:
        char_class, after = read_grapheme(data, at, end, classes)
        # A capital starts a piece after a small letter (getData), or where it ends an acronym (XMLData).
        if char_class == UPPER and (
            previous in (LOWER, DIGIT) or (previous == UPPER and _lower_case_follows(data, after, end, classes))
        ):
            count = _add_token(out, count, piece_start, at, PIECE)
            piece_start = at
        previous = char_class
        at = after
    return _add_token(out, count, piece_start, end, PIECE) if piece_start > start else count


@step
def _lower_case_follows(data: Array, at: int, end: int, classes: Array) -> bool:
    """Whether lower-case letters start at `at`, other than the lone "s" of a plural such as ``ARNs``."""
    char_class, after = read_grapheme(data, at, end, classes)
    if char_class != LOWER:
        return False
    return data[at] != _PLURAL_S or after > at + 1 or read_grapheme(data, after, end, classes)[0] == LOWER


def split_bigrams(tokens: Spans, analyzer: AnalyzerOptions) -> tuple[Spans, Array]:
    """Follow each bigram with those of its two characters that could be words alone.

    Any ideograph could. In an alphabet such as Thai, a word takes at least a letter and a mark. Returns the old and new
    tokens together, and the offsets of those that each old token gave.
    """
    scripts = script_classes(tokens, analyzer)
    middles = tokens.ends.copy()
    has_mark = np.zeros((len(middles), 2), bool)
    _find_middles(tokens, scripts, word_classes(analyzer, tokens.data), middles, has_mark)

    # The three columns are the token, its first character and its second.
    starts = np.column_stack([tokens.starts, tokens.starts, middles])
    ends = np.column_stack([tokens.ends, middles, tokens.ends])
    is_bigram = middles < tokens.ends
    kept = np.ones(starts.shape, bool)
    kept[:, 1:] = is_bigram[:, None] & ((scripts == IDEOGRAPH)[:, None] | has_mark)
    return Spans(tokens.data, starts[kept], ends[kept]), offsets_of(kept.sum(axis=1))


@kernel
def _find_middles(tokens: Spans, scripts: Array, classes: Array, out_middles: Array, out_has_mark: Array) -> None:
    """Write where each bigram's second letter starts, of shape (n_tokens,), and which letters have marks (n_tokens, 2).

    Tokens of other scripts are skipped without being read.
    """
    for token in range(len(scripts)):
        at = tokens.starts[token]
        letter = -1
        while IDEOGRAPH <= scripts[token] <= UNSPACED and at < tokens.ends[token]:
            char_class, after = read_character(tokens.data, at, classes)
            if char_class == MARK:
                out_has_mark[token, letter] = True
            elif char_class != INVISIBLE and letter < 1:
                letter += 1
                out_middles[token] = at if letter else tokens.ends[token]
            at = after


# Folding: bringing all the ways of writing a token to one form

# Unicode gives these letters no decomposition, but users type them without the stroke or sign.
_WITHOUT_STROKE = str.maketrans("øłđħŧ\N{LATIN SMALL LETTER DOTLESS I}", "oldhti")
_TO_BASE_LETTER = _WITHOUT_STROKE | str.maketrans("\N{ARABIC LETTER ALEF WASLA}", "\N{ARABIC LETTER ALEF}")
_TO_ASCII_APOSTROPHE = dict.fromkeys(map(ord, APOSTROPHES + "\N{MODIFIER LETTER APOSTROPHE}"), "'")
_CONTRACTED_VERB = re.compile(r"(?<=.)'(?:d|m|ll|re|ve)\b")
_MAY_BE_CONTRACTED = "'(?:d|m|ll|re|ve)(?:$|[^a-z])"
# Marks, the spaces that folding removes, and the vowels and final consonants that compose in Hangul and Kirat Rai.
_JOINS_PREVIOUS = r"[\p{M}\p{Z}\u1160-\u11ff\U00016d67]"

# For decomposed text. Each alternative captures a letter, and then matches marks that writers often leave off it.
_OPTIONAL_MARKS = r"""(?V1x)
    ([\p{Latin}\p{Greek}]) \P{ccc=0}+
    # The dots of Cyrillic io. Then stress marks, except on ghe and ka, where an acute makes another letter.
  | (\u0435) \u0308 [\u0300\u0301]*
  | ([\p{Cyrillic}--[\u0433\u043a]] [\u0304\u0306\u0308]?) [\u0300\u0301\u030f\u0311]+
"""
# A letter with its vowel points and chant signs, in the scripts that write mainly consonants.
_POINTED_LETTER = r"(?V1)([\p{Hebrew}\p{Arabic}\p{Syriac}\p{Samaritan}\p{Mandaic}&&\p{L}])(\p{Mn}+)"
_HAMZAS = "\N{ARABIC MADDAH ABOVE}\N{ARABIC HAMZA ABOVE}\N{ARABIC HAMZA BELOW}"


def folded(tokens: pa.LargeStringArray, analyzer: AnalyzerOptions, keep_accents: bool = False) -> pa.LargeStringArray:
    """`fold` for an array, without a Python call for each token. ASCII only needs lower-casing, which Arrow does."""
    terms = pc.ascii_lower(tokens)
    is_not_ascii = pc.invert(pc.string_is_ascii(tokens))
    if is_not_ascii.true_count:
        drops_accents = bool(analyzer.fold_accents) and not keep_accents
        replacements = _fold_by_clusters(tokens.filter(is_not_ascii), analyzer.rules, drops_accents)
        terms = pc.replace_with_mask(terms, is_not_ascii, replacements)
    if analyzer.rules > 1 and (string_buffers(terms)[0] == ord("'")).any():
        may_be_contracted = pc.match_substring_regex(terms, _MAY_BE_CONTRACTED)
        shortened = [_CONTRACTED_VERB.sub("", term) for term in terms.filter(may_be_contracted).to_pylist()]
        terms = pc.replace_with_mask(terms, may_be_contracted, pa.array(shortened, terms.type))
    return terms


def _fold_by_clusters(tokens: pa.LargeStringArray, rules: int, drops_accents: bool) -> pa.LargeStringArray:
    """Fold each distinct cluster once, and put the tokens together again.

    A cluster is a character with any marks that follow it. Folding never looks past a cluster's end, and a script has
    far fewer clusters than words.
    """
    data, offsets = string_buffers(tokens)
    text = data[offsets[0] : offsets[-1]]
    bounds = np.append(np.flatnonzero(text >> 6 != 0b10) + offsets[0], offsets[-1])
    codes, clusters = intern(Spans(data, bounds[:-1], bounds[1:]))
    starts_cluster = np.array([_starts_cluster(character) for character in clusters.to_pylist()])
    if not starts_cluster.all():
        is_bound = np.append(starts_cluster[codes], True)
        is_bound[np.searchsorted(bounds, offsets)] = True
        bounds = bounds[is_bound]
        codes, clusters = intern(Spans(data, bounds[:-1], bounds[1:]))

    fold_cluster = _fold_by_rules_1 if rules == 1 else _fold_non_ascii
    distinct = pa.array([fold_cluster(cluster, drops_accents) for cluster in clusters.to_pylist()], tokens.type)
    new_data, cluster_offsets = string_buffers(gather_strings(spans_of(distinct), codes))
    new_offsets = cluster_offsets[np.searchsorted(bounds, offsets)]
    terms = pa.LargeStringArray.from_buffers(len(tokens), pa.py_buffer(new_offsets), pa.py_buffer(new_data))
    return pc.if_else(pa.array(np.diff(new_offsets) == 0), tokens, terms)  # A term must not be empty.


@functools.cache
def _starts_cluster(character: str) -> bool:
    """Whether folding leaves this character apart from the one before it."""
    first = unicodedata.normalize("NFKD", character)[0]
    return not (_regex(_JOINS_PREVIOUS).match(first) or _regex(INVISIBLE_PATTERN).match(character))


def fold(token: str, analyzer: AnalyzerOptions, keep_accents: bool = False) -> str:
    """Apply NFKC and case folding. Drop invisibles, contracted verbs and, if the analyzer folds them, accents."""
    drops_accents = bool(analyzer.fold_accents) and not keep_accents
    if analyzer.rules == 1:
        return _fold_by_rules_1(token, drops_accents)
    token = token.lower() if token.isascii() else _fold_non_ascii(token, drops_accents) or token
    return _CONTRACTED_VERB.sub("", token) if "'" in token else token


def _fold_non_ascii(token: str, drops_accents: bool) -> str:
    visible = _regex(INVISIBLE_PATTERN).sub("", token.translate(_TO_ASCII_APOSTROPHE))
    result = unicodedata.normalize("NFKC", visible).casefold()
    # Case folding leaves the dot of a Turkish capital I, and NFKC puts a space under a lone mark.
    result = result.replace("i\N{COMBINING DOT ABOVE}", "i").replace(" ", "")
    if drops_accents:
        result = _without_accents(result)
    return unicodedata.normalize("NFC", result)


def _without_accents(token: str) -> str:
    token = unicodedata.normalize("NFD", token).translate(_TO_BASE_LETTER)
    token = _regex(_OPTIONAL_MARKS).sub(lambda match: match[match.lastindex], token)
    return str(_regex(_POINTED_LETTER).sub(_without_points, token))


def _without_points(match: re.Match[str]) -> str:
    """Hamza and madda stay, because they make another letter. On alef, writers often leave them out."""
    letter, marks = match.groups()
    if letter == "\N{ARABIC LETTER ALEF}":
        return letter
    return letter + "".join(mark for mark in marks if mark in _HAMZAS)


def _fold_by_rules_1(token: str, drops_accents: bool) -> str:
    """Under version 1 of the rules, only Latin letters lose their accents."""
    token = unicodedata.normalize("NFKC", token).casefold()
    if drops_accents and not token.isascii():
        kept = []
        follows_latin = False
        for character in unicodedata.normalize("NFD", token):
            if not unicodedata.combining(character):
                follows_latin = unicodedata.name(character, "").startswith("LATIN")
            elif follows_latin:
                continue
            kept.append(character)
        token = "".join(kept).translate(_WITHOUT_STROKE)
    return unicodedata.normalize("NFC", token)


@functools.cache
def _regex(pattern: str) -> Any:
    """Compile with the `regex` package, which knows Unicode properties. ASCII text never needs to import it."""
    return lazy_import("regex").compile(pattern)


# Stop words and stemming

_IRREGULAR_NEGATIVES = {"can": "can't", "will": "won't", "shall": "shan't", "am": "ain't"}


def is_stopword(
    terms: pa.LargeStringArray, stopwords: frozenset[str], analyzer: AnalyzerOptions, keep_accents: bool = False
) -> Array:
    """Whether each folded term is a stop word. ``don't`` is one if ``do`` and ``not`` are, or ``don`` and ``t``."""
    listed = _folded_stopwords(stopwords, bool(analyzer.fold_accents) and not keep_accents, analyzer.rules)
    return pc.is_in(terms, listed).to_numpy(zero_copy_only=False)


@functools.lru_cache(maxsize=8)
def _folded_stopwords(stopwords: frozenset[str], fold_accents: bool, rules: int) -> pa.LargeStringArray:
    options = AnalyzerOptions(fold_accents=fold_accents, rules=rules)
    words = {fold(word, options) for word in stopwords}
    if rules > 1:
        words |= _negative_contractions(words)
    return pa.array(list(words), pa.large_string())


def _negative_contractions(words: set[str]) -> set[str]:
    """The contractions in n't that consist only of `words`."""
    contractions = set()
    if "t" in words:
        contractions |= {f"{word}'t" for word in words}
    if "not" in words:
        contractions |= {_IRREGULAR_NEGATIVES.get(word, f"{word}n't") for word in words}
    return contractions


def stems_of(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Each word's stem, and the stem that the word gets when it is typed without accents."""
    stemmer = Stemmer.Stemmer(analyzer.stemmer, 0)  # The words are distinct, so its cache is turned off.

    def stem(strings: pa.LargeStringArray) -> pa.LargeStringArray:
        return pa.array(stemmer.stemWords(strings.to_pylist()), words.type)

    stems = stem(words)
    if not analyzer.stems_accents:
        return stems, stems
    stems = folded(stems, analyzer)
    unaccented = folded(words, analyzer)
    has_accents = pc.not_equal(unaccented, words)
    unaccented_stems = folded(stem(unaccented.filter(has_accents)), analyzer)
    if not len(unaccented_stems):
        return stems, stems
    return stems, pc.replace_with_mask(stems, has_accents, unaccented_stems)


def base_forms(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> pa.LargeStringArray:
    """Each word's term as a whole, folded and stemmed, even if it is a stop word."""
    forms = folded(words, analyzer, analyzer.stems_accents)
    return stems_of(forms, analyzer)[0] if analyzer.stemmer else forms


# Multiwords, which are words with spaces in them


def is_multiword(words: pa.LargeStringArray) -> Array:
    data, offsets = string_buffers(words)
    spaces = offsets[0] + np.flatnonzero(data[offsets[0] : offsets[-1]] == ord(" "))
    return np.bincount(np.searchsorted(offsets, spaces, "right") - 1, minlength=len(words)) > 0


def join_words(indptr: Array, words: pa.LargeStringArray) -> pa.LargeStringArray:
    """Join each row of `words` with spaces."""
    return pc.binary_join(pa.LargeListArray.from_arrays(indptr, words), _SPACE)


def split_multiwords(multiwords: pa.LargeStringArray) -> pa.LargeListArray:
    return pc.split_pattern(multiwords, " ").cast(pa.large_list(multiwords.type))


# Character n-grams

# Marks both ends of a word. `without_connectors` has removed the word's own underscores, so this one is unambiguous.
_BOUNDARY = "_"


def without_connectors(words: pa.LargeStringArray, analyzer: AnalyzerOptions) -> pa.LargeStringArray:
    """The words without their inner underscores and connectors.

    From version 3 of the rules, a connector between two digits stays, so that 1.5 and 15 differ.
    """
    connectors = all_connectors(analyzer.connectors, analyzer.rules)
    if analyzer.rules <= 2 or not connectors:
        return _remove_connectors(words, connectors)
    # No word holds a space, so spaces can set apart the connectors that stay. Matches cannot overlap, so 1.2.3 takes
    # two passes.
    for _ in range(2):
        words = pc.replace_substring_regex(words, f"(\\pN)([{re.escape(connectors)}])(\\pN)", r"\1 \2 \3")
    parts = pc.split_pattern(words, " ").cast(pa.large_list(words.type))
    indptr = parts.offsets.to_numpy()
    is_kept_connector = pa.array(ranks(indptr) % 2 == 0)
    cleaned = pc.if_else(is_kept_connector, parts.values, _remove_connectors(parts.values, connectors))
    return pc.binary_join(pa.LargeListArray.from_arrays(indptr, cleaned), pa.scalar("", words.type))


def _remove_connectors(words: pa.LargeStringArray, connectors: str) -> pa.LargeStringArray:
    """Signs are removed only inside a word, since those at its ends belong to it."""
    signs = re.escape("".join(filter(is_sign, connectors)))
    others = re.escape("".join(connector for connector in connectors if not is_sign(connector)))
    words = pc.replace_substring_regex(words, f"[_{others}]+", "")
    if signs:
        for _ in range(2):  # Matches cannot overlap, so one pass leaves every other sign of a+b+c.
            words = pc.replace_substring_regex(words, f"([^{signs}])[{signs}]+([^{signs}])", r"\1\2")
    return words


def ngrams_of(terms: pa.LargeStringArray, n: int, stays_whole: Array) -> tuple[Spans, Array]:
    """The character n-grams of the terms, with `_BOUNDARY` at a term's ends, and the offsets of each term's n-grams.

    A term that is too short gives one shorter n-gram. A term in the mask `stays_whole` gives just itself.
    """
    boundary = pa.scalar(_BOUNDARY, terms.type)
    padded = pc.binary_join_element_wise(boundary, terms, boundary, pa.scalar("", terms.type))
    data, offsets = string_buffers(pc.if_else(pa.array(stays_whole), terms, padded))

    starts_character = data[: offsets[-1]] >> 6 != 0b10
    character_starts = np.append(np.flatnonzero(starts_character), offsets[-1])
    character_indptr = np.searchsorted(character_starts, offsets)
    lengths = np.diff(character_indptr)
    widths = np.where(stays_whole, lengths, np.minimum(lengths, n))

    indptr = offsets_of(lengths - widths + 1)
    term_of_ngram = row_numbers(indptr)
    firsts = np.arange(len(term_of_ngram)) + (character_indptr - indptr)[term_of_ngram]
    return Spans(data, character_starts[firsts], character_starts[firsts + widths[term_of_ngram]]), indptr
