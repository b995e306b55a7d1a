"""An analyzer's options, checked. The rules read them, and `Analyzer` puts the rules behind them."""

import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import Stemmer

from fts_batch._runtime import brief, flag, one_of, whole_number
from fts_batch.text._stopwords import stop_list
from fts_batch.text._synonyms import refuse_lost_signs, synonym_list

LONGEST_WORD = 255
_FLAGS = ("split_compounds", "split_connectors", "strip_html", "numbers", "pretokenized")
_OF_SECOND_RULES = ("split_connectors", "ngrams", "strip_html", "min_length", "numbers")


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    split_compounds: bool = True
    connectors: str = ""
    stopwords: str | Collection[str] | None = None
    stemmer: str | None = None
    fold_accents: bool | Literal["both"] = True
    pretokenized: bool = False
    split_connectors: bool = False
    ngrams: int | None = None
    strip_html: bool = False
    min_length: int = 1
    numbers: bool = True
    synonyms: Any = None
    rules: int = 3

    def __post_init__(self) -> None:
        for name in _FLAGS:
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        if not (isinstance(self.fold_accents, str) and self.fold_accents == "both"):
            object.__setattr__(self, "fold_accents", flag('fold_accents, unless "both",', self.fold_accents))
        self._check_number("min_length", 1, LONGEST_WORD)
        self._check_number("rules", 1, 3)
        if self.ngrams is not None:
            self._check_number("ngrams", 2, LONGEST_WORD)
        if not isinstance(self.connectors, str) or any(
            unicodedata.category(connector)[0] not in "PS" for connector in self.connectors
        ):
            raise ValueError(f'connectors must be a string of punctuation, such as ":-."; got {self.connectors!r}.')
        if self.stemmer is not None:
            one_of("stemmer", self.stemmer, Stemmer.algorithms())
        object.__setattr__(self, "stopwords", stop_list(self.stopwords) or None)
        groups = synonym_list(self.synonyms)
        if groups and groups is not self.synonyms:
            refuse_lost_signs(groups, self.connectors)
        object.__setattr__(self, "synonyms", groups)
        if self.pretokenized:
            rules = ["connectors", "stopwords", "stemmer", "synonyms", *_OF_SECOND_RULES]
            rules += ["fold_accents"] if self.fold_accents == "both" else []
            self._refuse(rules, "pretokenized=True, which applies no rules")
            object.__setattr__(self, "rules", Options.rules)
        if self.rules == 1:
            self._refuse(_OF_SECOND_RULES, "rules=1")
        if self.ngrams:
            self._refuse(["synonyms"], "ngrams, which keeps no word")

    def _refuse(self, names: Iterable[str], other: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(Options, name):
                raise ValueError(f"{name} cannot go with {other}. Drop one of them.")

    def _check_number(self, name: str, low: int, high: int) -> None:
        if (value := whole_number(name, getattr(self, name), low)) > high:
            raise ValueError(f"{name} must be a whole number from {low} to {high}; got {brief(value)}.")
        object.__setattr__(self, name, value)

    @property
    def hides_words(self) -> bool:
        """Whether terms are other than words, so that an index must keep the words as well."""
        return bool(self.stemmer or self.ngrams)

    @property
    def stems_accents(self) -> bool:
        """Whether the stemmer sees accents that are then taken off."""
        return bool(self.stemmer and self.fold_accents) and self.rules > 1 and not self.ngrams
