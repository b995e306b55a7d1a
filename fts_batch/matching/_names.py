"""How names are cut for matching: which punctuation counts, and which ways of typing are one."""

import re
import string
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._tables import arrow_series, texts_of
from fts_batch.text import Analyzer

# A comma ends a word, so between digits this stands in for it.
_COMMA, _MINUS = "\N{ARABIC DECIMAL SEPARATOR}", "\N{MINUS SIGN}"
_INSIDE_WORDS = (
    re.sub("[,;]", "", string.punctuation)
    + "\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}"
    + _COMMA
)
TRIGRAMS: dict[str, Any] = {"ngrams": 3, "connectors": _INSIDE_WORDS}

_INITIALS = {r"(^|[^\pL\pN])(\pL\.)\pZ(\pL(?:[.,]|$|\pZ))": r"\1\2\3"}
# Without these, 2,5 would equal 5,2, and .5 and -5 would equal 5.
_NUMBERS = {
    r"(\p{Nd})[,\x{FF0C}](\p{Nd})": rf"\1{_COMMA}\2",
    r"(\p{Nd})[\x{B7}\x{FF0E}](\p{Nd})": r"\1.\2",
    r"(\p{Nd})[\x{2044}\x{FF0F}](\p{Nd})": r"\1/\2",
    r"(\p{Nd})\x{D7}(\p{Nd})": r"\1x\2",
    r"(\p{Nd})([\x{B2}\x{B3}\x{B9}\x{2070}\x{2074}-\x{2079}])": r"\1^\2",
    rf"(^|[\pZ(])([-{_MINUS}]?)\.(\p{{Nd}})": r"\1\20.\3",
    rf"(^|[\pZ(])[-{_MINUS}](\p{{Nd}})": r"\10~\2",
}
_MAY_HOLD_THOSE = r"[0-9],[0-9]|(^|[ (])[-.]+[0-9]"


def as_names(cells: pd.Series, analyzer: Analyzer) -> pd.Series:
    """``K. R. Holt`` as ``K.R. Holt``, whose initials are one word, as those of ``KR Holt`` are.

    And ``555-1234`` as ``5551234 5-1``: codes are often typed without their hyphens, so it is near that, but not equal.
    """
    if (texts := texts_of(cells, lists_hold_tokens=False)).type != pa.large_string():
        return cells
    texts = _rewritten(texts, r"\.\pZ\pL([.,\pZ]|$)", _INITIALS)
    if _COMMA in analyzer.connectors and analyzer.rules > 2:
        texts = _rewritten(texts, _MAY_HOLD_THOSE + r"|[^\x00-\x7F]", _NUMBERS)
    if "-" in analyzer.connectors and analyzer.rules > 2:
        codes = texts.filter(is_code := pc.match_substring_regex(texts, r"\d-\d"))
        joints = pc.replace_substring_regex(codes, r"(?s).*?((?:\d-)+\d)|.+", r"\1 ")
        closed = _rewritten(codes, "-", {r"(\d)-(\d)": r"\1\2"})
        texts = pc.replace_with_mask(
            texts, is_code, pc.binary_join_element_wise(closed, joints, pa.scalar(" ", texts.type))
        )
    return arrow_series(texts, cells)


def _rewritten(texts: pa.LargeStringArray, sign: str, rules: dict[str, str]) -> pa.LargeStringArray:
    """Only the texts that show the `sign` are gone through."""
    some = texts.filter(is_chosen := pc.match_substring_regex(texts, sign))
    for pattern, replacement in rules.items():
        for _ in range(2):  # Matches cannot overlap, so one pass leaves every other.
            some = pc.replace_substring_regex(some, pattern, replacement)
    return pc.replace_with_mask(texts, is_chosen, some) if len(some) else texts
