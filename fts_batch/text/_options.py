"""An analyzer's options, checked. The rules read them, and `Analyzer` puts the rules behind them."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

import Stemmer

from fts_batch._runtime import flag, one_of
from fts_batch.text._stopwords import stop_list


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    split_compounds: bool = True
    connectors: str = ""
    stopwords: str | Collection[str] | None = None
    stemmer: str | None = None
    fold_accents: bool = True
    pretokenized: bool = False

    def __post_init__(self) -> None:
        for name in ("split_compounds", "fold_accents", "pretokenized"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        if not isinstance(self.connectors, str) or any(
            unicodedata.category(connector)[0] not in "PS" for connector in self.connectors
        ):
            raise ValueError(f'connectors must be a string of punctuation, such as ":-."; got {self.connectors!r}.')
        if self.stemmer is not None:
            one_of("stemmer", self.stemmer, Stemmer.algorithms())
        object.__setattr__(self, "stopwords", stop_list(self.stopwords) or None)
        if self.pretokenized:
            object.__setattr__(self, "stopwords", None)
            object.__setattr__(self, "stemmer", None)
