"""Which parts of a query are phrases, for ``phrases=``. No text is a syntax error."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import offsets_of, ranks, row_numbers
from fts_batch._queries._syntax import PHRASE, QUOTES, Syntax
from fts_batch._runtime import Array
from fts_batch._tables import WEIGHTED_TERMS, Texts


class QueryPhrases(NamedTuple):
    """Query q's phrases are ``texts[indptr[q]:indptr[q + 1]]``."""

    texts: Texts
    indptr: Array


def with_order(queries: Texts, what: str) -> Texts:
    if queries.type == WEIGHTED_TERMS:
        raise ValueError(f"{what} cannot work on weighted terms, which have no order. Pass the queries as text.")
    return queries


def read_phrases(queries: Texts, kind: str) -> tuple[Texts, QueryPhrases]:
    """The queries as they are to be scored, and their phrases."""
    with_order(queries, "A phrase search")
    if kind == "whole":
        return queries, QueryPhrases(queries, np.arange(len(queries) + 1))
    space = pa.scalar(" ", pa.large_string())
    texts = pc.binary_join(queries, space) if isinstance(queries, pa.LargeListArray) else queries
    parts = pc.split_pattern(pc.replace_substring_regex(texts, f"[{QUOTES}]", '"'), '"').cast(pa.large_list(space.type))
    indptr = parts.offsets.to_numpy()
    # Every second part lies between quotes, unless it is the last, whose quote is unpaired.
    is_phrase = (ranks(indptr) % 2 == 0) & (np.arange(indptr[-1]) + 1 < indptr[1:][row_numbers(indptr)])
    phrases = pa.LargeListArray.from_arrays(offsets_of(is_phrase)[indptr], parts.values.filter(is_phrase))
    asked = QueryPhrases(phrases.values, phrases.offsets.to_numpy())
    return pc.binary_join(parts, space) if texts is queries else queries, asked


def wanted_phrases(syntax: Syntax) -> QueryPhrases:
    is_wanted = (syntax.kinds == PHRASE) & ~syntax.is_forbidden
    return QueryPhrases(syntax.texts.filter(is_wanted), offsets_of(is_wanted)[syntax.indptr])
