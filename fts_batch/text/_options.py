"""An analyzer's options, checked. The rules read them, and `Analyzer` puts the rules behind them."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

import Stemmer

from fts_batch._runtime import brief, flag, one_of, whole_number
from fts_batch.text._stopwords import stop_list
from fts_batch.text._synonyms import synonym_list, warn_of_lost_signs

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
    # Equality is of the settings, so that a loaded analyzer equals the one that its program asks for.
    rules: int = field(default=3, compare=False)

    def __post_init__(self) -> None:
        for name in _FLAGS:
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        if not (isinstance(self.fold_accents, str) and self.fold_accents == "both"):
            object.__setattr__(self, "fold_accents", flag('fold_accents, unless "both",', self.fold_accents))
        self._check_number("min_length", 1, LONGEST_WORD)
        self._check_number("rules", 1, 3)
        if self.ngrams is not None:
            self._check_number("ngrams", 2, LONGEST_WORD)
        for name in _OF_SECOND_RULES if self.pretokenized or self.rules == 1 else ():
            if getattr(self, name) != getattr(Options, name):
                other = "pretokenized=True, which applies no rules" if self.pretokenized else "rules=1"
                raise ValueError(f"{name} cannot go with {other}. Drop one of them.")
        if not isinstance(self.connectors, str) or any(
            unicodedata.category(connector)[0] not in "PS" for connector in self.connectors
        ):
            raise ValueError(f'connectors must be a string of punctuation, such as ":-."; got {self.connectors!r}.')
        if self.stemmer is not None:
            one_of("stemmer", self.stemmer, Stemmer.algorithms())
        object.__setattr__(self, "stopwords", stop_list(self.stopwords) or None)
        if (groups := synonym_list(self.synonyms)) and groups is not self.synonyms:
            warn_of_lost_signs(groups, self.connectors)
        object.__setattr__(self, "synonyms", groups)
        if self.synonyms and (self.pretokenized or self.ngrams):
            other = "pretokenized=True, which applies no rules" if self.pretokenized else "ngrams, which keeps no word"
            raise ValueError(f"synonyms cannot go with {other}. Drop one of them.")
        if self.pretokenized:
            object.__setattr__(self, "stopwords", None)
            object.__setattr__(self, "stemmer", None)
            object.__setattr__(self, "rules", Options.rules)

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
