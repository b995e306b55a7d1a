"""The options of an analyzer, their checks, and the stop lists that they may name.

Every stage of the analysis reads `AnalyzerOptions`. The public `Analyzer` subclasses it and runs those stages, so the
options have a class of their own to keep the imports in one direction.
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import Stemmer

from fts_batch._runtime import check_choice, check_flag, check_integer, short_repr
from fts_batch._storage import AnyPath, path_of
from fts_batch._tables import as_pandas

# In characters. Without `long_words`, the tokenizer drops longer words.
MAX_WORD_LENGTH = 255

_FLAGS = ("split_compounds", "split_connectors", "strip_html", "numbers", "pretokenized", "exact_accents", "long_words")
_ADDED_IN_RULES_2 = ("split_connectors", "ngrams", "strip_html", "min_length", "numbers")
WITH_PRETOKENIZED = "pretokenized=True, which applies no rules"
# Solr starts a comment with #, Snowball with |, and others with //. A word may end in #, as c# does.
_STOP_LIST_COMMENT = re.compile(r"(^|\s)(#|//).*|\|.*")
# Beside white space. A quote inside a word stays, as in Hebrew abbreviations.
_STOP_LIST_SEPARATOR = re.compile(r'[,;]|\B"|"\B')

# Function words only. Nouns and verbs such as "system", "name" and "get" carry meaning in technical text.
_ENGLISH = """
    a an the this that these those each every either neither some any no such both other another same own
    i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
    herself it its itself they them their theirs themselves s
    what which who whom whose when where why how whether
    am is are was were be been being have has had having do does did doing
    can cannot could may might must shall should will would
    about above across after against along among at before below between by during for from in into of off
    on onto out over per through to toward towards under until up upon via with within without
    and but or nor so yet if then than because although though while whereas unless as since
    not also only just very too more most much many here there again however therefore thus hence
"""
ENGLISH_STOPWORDS = frozenset(_ENGLISH.split())


@dataclass(frozen=True, kw_only=True, repr=False)
class AnalyzerOptions:
    """`Analyzer` documents the options. It also checks `synonyms`, since the synonym code imports this class."""

    split_compounds: bool = True
    connectors: str = ""
    stopwords: str | Collection[str] | None = None
    stemmer: str | None = None
    fold_accents: bool | Literal["both"] = "both"
    pretokenized: bool = False
    split_connectors: bool = False
    ngrams: int | None = None
    strip_html: bool = False
    min_length: int = 1
    numbers: bool = True
    synonyms: Any = None
    exact_accents: bool = True
    long_words: bool = True
    merged_synonyms: Any = None
    rules: int = 3

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    @property
    def needs_surface_words(self) -> bool:
        """Whether terms are stems or n-grams, so that an index must keep the words as written too."""
        return bool(self.stemmer or self.ngrams)

    @property
    def drops_words(self) -> bool:
        """Whether a word may have no term."""
        return bool(self.stopwords or self.min_length > 1 or not self.numbers)

    @property
    def stems_accents(self) -> bool:
        """Whether words keep their accents for the stemmer, and lose them only afterwards."""
        return bool(self.stemmer and self.fold_accents) and self.rules > 1 and not self.ngrams

    def _check_values(self) -> None:
        """Check each option alone, and store it in its canonical type."""
        for name in _FLAGS:
            self._set(name, check_flag(name, getattr(self, name)))
        if not (isinstance(self.fold_accents, str) and self.fold_accents == "both"):
            self._set("fold_accents", check_flag('fold_accents, unless "both",', self.fold_accents))
        self._check_number("min_length", 1, MAX_WORD_LENGTH)
        self._check_number("rules", 1, 3)
        if self.ngrams is not None:
            self._check_number("ngrams", 2, MAX_WORD_LENGTH)
        if not isinstance(self.connectors, str) or not all(map(_is_punctuation_or_symbol, self.connectors)):
            raise ValueError(f'connectors must be a string of punctuation, such as ":-."; got {self.connectors!r}.')
        if self.stemmer is not None:
            check_choice("stemmer", self.stemmer, Stemmer.algorithms())
        self._set("stopwords", stop_list(self.stopwords) or None)

    def _check_combinations(self) -> None:
        if self.pretokenized:
            self._require_defaults(["connectors", "stopwords", "stemmer", *_ADDED_IN_RULES_2], WITH_PRETOKENIZED)
            # No rule applies, so analyzers that differ only in these should be equal.
            for name in ("fold_accents", "exact_accents", "long_words", "rules"):
                self._set(name, getattr(AnalyzerOptions, name))
        if self.rules == 1:
            self._require_defaults(_ADDED_IN_RULES_2, "rules=1")

    def _require_defaults(self, names: Iterable[str], conflict: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(AnalyzerOptions, name):
                raise ValueError(f"{name} cannot go with {conflict}. Drop one of them.")

    def _check_number(self, name: str, low: int, high: int) -> None:
        value = check_integer(name, getattr(self, name), low)
        if value > high:
            raise ValueError(f"{name} must be a whole number from {low} to {high}; got {short_repr(value)}.")
        self._set(name, value)

    def _set(self, name: str, value: Any) -> None:
        """Assign to a field, although the dataclass is frozen."""
        object.__setattr__(self, name, value)


def stop_list(stopwords: Any) -> frozenset[str]:
    """The words that a ``stopwords=`` argument stands for."""
    stopwords = as_pandas(stopwords)
    if stopwords is None:
        return frozenset()
    if isinstance(stopwords, str | os.PathLike):
        if stopwords == "english":
            return ENGLISH_STOPWORDS
        path = path_of(stopwords)
        if isinstance(stopwords, os.PathLike) or path.is_file():
            return read_stop_list(path)
    elif hasattr(stopwords, "columns"):
        raise ValueError("stopwords cannot be a frame. Pass the column that holds the words.")
    elif isinstance(stopwords, Iterable):
        words = list(stopwords)
        if all(isinstance(word, str) for word in words):
            return frozenset(words)
    raise ValueError(
        f'stopwords must be "english", a collection of words, a file of them or None; got {stopwords!r:.80}.'
    )


def read_stop_list(path: AnyPath) -> frozenset[str]:
    lines = (_STOP_LIST_COMMENT.sub("", line) for line in read_lines(path, "stop word"))
    return frozenset(_STOP_LIST_SEPARATOR.sub(" ", " ".join(lines)).split())


def read_lines(path: AnyPath, what: str) -> list[str]:
    try:
        return path.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise ValueError(f"The {what} file {path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _is_punctuation_or_symbol(character: str) -> bool:
    return unicodedata.category(character).startswith(("P", "S"))
