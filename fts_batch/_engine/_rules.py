"""What a search applies to a document once its terms are summed: its offset, the filters and `min_match`."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import DocLists, Filters, Rows, doc_lists, position_of
from fts_batch._engine._batch import QueryWords, Vectors
from fts_batch._engine._matching import Matching, essential_terms, matches
from fts_batch._engine._selection import Buffer
from fts_batch._runtime import Array, step
from fts_batch.text import plain_lexicon


class Rules(NamedTuple):
    """An empty array rules nothing out, and adds nothing."""

    allowed: Array
    excluded: DocLists
    matching: Matching
    matrix: Rows
    doc_offsets: Array
    scales: Array
    # For each query: how many of its leading terms a hit must hold one of, and what no hit's score is below.
    essential: Array
    floors: Array


_NO_WORDS = QueryWords(np.zeros(1, np.int64), np.empty(0, np.int32), plain_lexicon(0))


def rules_for(
    vectors: Vectors, matrix: Rows, doc_offsets: Array | None, filters: Filters, matching: Matching | None
) -> Rules | None:
    """None for a plain search, which then compiles without them."""
    if doc_offsets is None and matching is None and filters.allowed is None and filters.excluded is None:
        return None
    nothing, doc_offsets = np.empty(0, np.int64), matrix.data[:0] if doc_offsets is None else doc_offsets
    return Rules(
        np.empty(0, bool) if filters.allowed is None else filters.allowed,
        filters.excluded or doc_lists(nothing, nothing, len(vectors.scales)),
        matching or Matching(nothing, _NO_WORDS),
        matrix,
        doc_offsets,
        vectors.scales,
        np.diff(vectors.terms.indptr) if matching is None else essential_terms(vectors.terms, matching),
        (vectors.scales * doc_offsets.min(initial=0)).astype(np.float64),
    )


@step
def spoils_bounds(rules: Rules) -> bool:
    """Whether any number of a term's best documents may be ruled out or marked down."""
    return len(rules.allowed) + len(rules.matching.needed) + len(rules.doc_offsets) > 0


@step
def add_doc_offsets(rules: Rules, query: int, buffer: Buffer, start: int, end: int) -> None:
    if len(rules.doc_offsets):
        for at in range(start, end):
            buffer.scores[at] += rules.scales[query] * rules.doc_offsets[buffer.docs[at]]


@step
def keep_permitted(rules: Rules, query: int, buffer: Buffer, start: int, end: int) -> int:
    """Drop the documents from `start` on that a filter or `min_match` rules out. Returns the new end."""
    first, last = rules.excluded.indptr[query], rules.excluded.indptr[query + 1]
    for at in range(start, end):
        doc = buffer.docs[at]
        buffer.docs[start], buffer.scores[start] = doc, buffer.scores[at]
        start += (
            (len(rules.allowed) == 0 or rules.allowed[doc])
            and position_of(rules.excluded.docs, first, last, doc) < 0
            and (len(rules.matching.needed) == 0 or matches(rules.matching, query, rules.matrix, doc))
        )
    return start
