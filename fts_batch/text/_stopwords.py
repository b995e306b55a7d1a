"""Stop lists."""

from collections.abc import Iterable
from typing import Any

from fts_batch._tables import as_pandas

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
ENGLISH = frozenset(_ENGLISH.split())
_IRREGULAR_NEGATIVES = {"can": "can't", "will": "won't", "shall": "shan't", "am": "ain't"}


def stop_list(stopwords: Any) -> frozenset[str]:
    """The words that a ``stopwords=`` argument stands for."""
    if (stopwords := as_pandas(stopwords)) is None:
        return frozenset()
    if isinstance(stopwords, str):
        if stopwords == "english":
            return ENGLISH
    elif hasattr(stopwords, "columns"):
        raise ValueError("stopwords cannot be a frame. Pass the column that holds the words.")
    elif isinstance(stopwords, Iterable):
        words = list(stopwords)
        if all(isinstance(word, str) for word in words):
            return frozenset(words)
    raise ValueError(f'stopwords must be "english", a collection of words or None; got {stopwords!r:.80}.')


def negatives(words: set[str]) -> set[str]:
    """The contractions in n't that are made of `words` alone."""
    found = {f"{word}'t" for word in words if "t" in words}
    return found | {_IRREGULAR_NEGATIVES.get(word, f"{word}n't") for word in words if "not" in words}
