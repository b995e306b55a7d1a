"""The analyzer: the settings that decide which terms a text holds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd

from fts_batch._arrays import gather
from fts_batch._tables import texts_of
from fts_batch.text._analysis import analyse_words
from fts_batch.text._html import plain_text
from fts_batch.text._options import Options
from fts_batch.text._runs import words_in_order
from fts_batch.text._stopwords import ENGLISH
from fts_batch.text._synonyms import Synonyms
from fts_batch.text._words import find_words


@dataclass(frozen=True, kw_only=True, repr=False)
class Analyzer(Options):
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

    def tokenize(self, text: str | Sequence[str] | None) -> list[str]:
        """The terms of one text, or of a list of texts, in order."""
        found, indptr = find_words(plain_text(texts_of(pd.Series([text], name="text", dtype=object)), self), self)
        words, _ = words_in_order(found, indptr, self)
        lexicon, vocabulary = analyse_words(gather(words), self)
        return vocabulary.take(lexicon.terms).to_pylist()

    def __repr__(self) -> str:
        settings = vars(self) | ({"stopwords": "english"} if self.stopwords == ENGLISH else {})
        changed = [field.name for field in fields(self) if settings[field.name] != field.default]
        return f"Analyzer({', '.join(f'{name}={settings[name]!r}' for name in changed)})"


def for_real_words(analyzer: Analyzer) -> Analyzer:
    """The analyzer whose terms are the words that this one stems, cuts into n-grams or puts in groups."""
    # With no groups, but not None, a synonym of several words still gives those words.
    analyzer = replace(analyzer, fold_accents=bool(analyzer.fold_accents), synonyms=analyzer.synonyms and Synonyms())
    if analyzer.ngrams:
        return replace(analyzer, stemmer=None, ngrams=None, split_compounds=False, split_connectors=False)
    return replace(analyzer, stemmer=None, fold_accents=analyzer.fold_accents and not analyzer.stems_accents)


def checked_analyzer(analyzer: Any) -> Analyzer:
    """What an ``analyzer=`` argument stands for."""
    if analyzer is not None and not isinstance(analyzer, Analyzer):
        raise TypeError(
            f"analyzer must be an fts_batch.Analyzer; got {type(analyzer).__name__}. For your own "
            "tokenizer, put its lists of tokens in the frame and pass Analyzer(pretokenized=True)."
        )
    return analyzer or Analyzer()
