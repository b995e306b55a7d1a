"""Which parts of a query are phrases. No text is a syntax error."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import offsets_of, ranks, row_numbers
from fts_batch._runtime import Array, one_of, whole_number
from fts_batch._tables import WEIGHTED_TERMS, Texts

_OTHER_QUOTES = (
    "[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}\N{DOUBLE LOW-9 QUOTATION MARK}«»「」『』]"
)


class PhraseOptions(NamedTuple):
    kind: str
    slop: int


class QueryPhrases(NamedTuple):
    """Query q's phrases are ``texts[indptr[q]:indptr[q + 1]]``, and ``together[q]`` has all their words."""

    texts: Texts
    indptr: Array
    together: Texts


def phrase_options(phrases: Any, slop: Any) -> PhraseOptions | None:
    if phrases is not None:
        return PhraseOptions(one_of("phrases", phrases, ("quoted", "whole")), whole_number("slop", slop, 0))
    if whole_number("slop", slop, 0):
        raise ValueError('slop applies to phrases. Pass phrases="quoted" or phrases="whole" too.')
    return None


def with_order(queries: Texts, what: str) -> Texts:
    if queries.type == WEIGHTED_TERMS:
        raise ValueError(f"{what} cannot work on weighted terms, which have no order. Pass the queries as text.")
    return queries


def read_phrases(queries: Texts, kind: str) -> tuple[Texts, QueryPhrases]:
    """The queries as they are to be scored, and their phrases."""
    with_order(queries, "A phrase search")
    if kind == "whole":
        return queries, QueryPhrases(queries, np.arange(len(queries) + 1), queries)
    space = pa.scalar(" ", pa.large_string())
    texts = pc.binary_join(queries, space) if isinstance(queries, pa.LargeListArray) else queries
    parts = pc.split_pattern(pc.replace_substring_regex(texts, _OTHER_QUOTES, '"'), '"').cast(pa.large_list(space.type))
    indptr = parts.offsets.to_numpy()
    # Every second part lies between quotes, unless it is the last, whose quote is unpaired.
    is_phrase = (ranks(indptr) % 2 == 0) & (np.arange(indptr[-1]) + 1 < indptr[1:][row_numbers(indptr)])
    phrases = pa.LargeListArray.from_arrays(offsets_of(is_phrase)[indptr], parts.values.filter(is_phrase))
    asked = QueryPhrases(phrases.values, phrases.offsets.to_numpy(), pc.binary_join(phrases, space))
    return pc.binary_join(parts, space) if texts is queries else queries, asked
