"""The analyzer, which decides which terms a text holds.

Text passes through three stages: `_html.py` strips markup, `_tokenizer.py` finds the words as written, and
`_lexicon.py` runs the token filters. Synonyms apply to a query's terms, through `_thesaurus.py`.
"""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from fts_batch._arrays import (
    gather_strings,
)
from fts_batch._runtime import warn
from fts_batch._storage import AnyPath
from fts_batch._tables import texts_of
from fts_batch.text._html import plain_text
from fts_batch.text._lexicon import analyse_words
from fts_batch.text._multiwords import query_words
from fts_batch.text._options import ENGLISH_STOPWORDS, WITH_PRETOKENIZED, AnalyzerOptions
from fts_batch.text._synonyms import Synonyms, checked_synonyms
from fts_batch.text._tokenizer import find_words


@dataclass(frozen=True, kw_only=True, repr=False)
class Analyzer(AnalyzerOptions):
    """Turns text into terms. Documents and queries go through the same analyzer.

    Parameters
    ----------
    split_compounds : bool
        After a word such as ``RunInstances`` or ``max_items``, also emit its pieces.
    connectors : str
        Punctuation that stays inside a word, such as ``":-./@"`` for technical text.
    stopwords : "english", a collection of str or a path, optional
        Words to leave out. A file may have comments after ``#``, ``//`` or ``|``.
    stemmer : str, optional
        A Snowball language, such as ``"english"``.
    fold_accents : bool or "both"
        Take off the marks that writers often leave out, such as Latin accents and Arabic vowels. ``"both"``, the
        default, also keeps a word with its marks, so that the same marks score higher.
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
    synonyms : list, dict or path, optional
        Rules by which a query's word also finds others: groups such as ``["tv", "television"]``, lines such as
        ``"fruit => apple, pear"``, a dict from a word to those that it finds, or a file in Solr's format.
    exact_accents : bool
        A word with accents is a word of its own: the stop word ``à`` leaves ``a`` in, and ``piece_weight`` spares it.
    long_words : bool
        Keep words of more than 255 characters.
    merged_synonyms, rules
        How an older index was analysed: the groups that it holds as one term, and the version of the rules.

    Examples
    --------
    >>> Analyzer().tokenize("getXMLData at the Café")
    ['getxmldata', 'get', 'xml', 'data', 'at', 'the', 'cafe', 'café']
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("synonyms", checked_synonyms(self.synonyms, self.connectors))
        self._set("merged_synonyms", checked_synonyms(self.merged_synonyms, self.connectors))
        if self.pretokenized:
            self._require_defaults(["synonyms", "merged_synonyms"], WITH_PRETOKENIZED)
        if self.ngrams:
            self._require_defaults(["synonyms", "merged_synonyms"], "ngrams, which keeps no word")

    def tokenize(self, text: str | Sequence[str] | None) -> list[str]:
        """The terms of one text, or of a list of texts, in order. A synonym of several words is a term too."""
        texts = texts_of(pd.Series([text], name="text", dtype=object))
        words, indptr = find_words(plain_text(texts, self), self)
        words, _ = query_words(words, indptr, self)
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
    """A variant of `analyzer` that stops before stems, n-grams and merged synonyms, so its terms are readable words."""
    analyzer = replace(analyzer, fold_accents=bool(analyzer.fold_accents), merged_synonyms=None)
    if analyzer.ngrams:
        return replace(analyzer, stemmer=None, ngrams=None, split_compounds=False, split_connectors=False)
    return replace(analyzer, stemmer=None, fold_accents=analyzer.fold_accents and not analyzer.stems_accents)


# Saving an analyzer

# The attribute in which a loaded analyzer remembers the versions of another stemmer that made its index's terms.
_STEMMED_BY = "stemmed_by"
_RULE_LISTS = ("synonyms", "merged_synonyms")


def analyzer_to_save(analyzer: Analyzer) -> dict[str, Any]:
    """The analyzer as JSON. Stop words and synonyms are listed in full, so that no later list changes an index."""
    settings = asdict(analyzer)
    settings["stopwords"] = sorted(analyzer.stopwords or ())
    for name in _RULE_LISTS:
        settings[name] = list(map(list, settings[name] or ())) or None
    versions = vars(analyzer).get(_STEMMED_BY) or _stemmer_versions(analyzer)
    return {"settings": settings} | versions


def analyzer_from_saved(
    saved: dict[str, Any],
    path: AnyPath,
    words: pa.LargeStringArray | None = None,
    terms: pa.LargeStringArray | None = None,
) -> Analyzer:
    """Restore an analyzer, and warn if the installed stemmer is not the one that it was saved with.

    `words` and `terms` are the folder's words as written and its vocabulary, if the caller has them at hand.
    """
    settings = dict(saved["settings"])
    for name in _RULE_LISTS:  # They were checked before they were saved.
        settings[name] = Synonyms(map(tuple, settings[name] or ())) or None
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
