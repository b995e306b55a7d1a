"""What a search applies to a document once its terms are summed: its offset, the filters and `min_match`."""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import DocLists, Filters, Rows, doc_lists, position_of
from fts_batch._engine._batch import QueryWords, Vectors
from fts_batch._engine._matching import Matching, essential_terms, matches
from fts_batch._engine._phrase_scan import prefetch_signatures
from fts_batch._engine._postings import Postings
from fts_batch._engine._selection import Buffer
from fts_batch._engine._tiles import seek
from fts_batch._runtime import Array, float_bits, step
from fts_batch.text import plain_lexicon


class Rules(NamedTuple):
    """An empty array rules nothing out, and adds nothing."""

    allowed: Array
    excluded: DocLists
    matching: Matching
    matrix: Rows
    doc_offsets: Array
    scales: Array
    to_beat: Array
    order: Array  # For postings that number the documents by group, each one's own number.
    ranges: Array  # (n_queries, 2): the documents that each query meets, as the postings number them.
    # For each query: how many of its leading terms a hit must hold one of, and what no hit's score is below.
    essential: Array
    floors: Array
    required: Array  # For each entry of the vectors, whether a hit must hold its term.


_ANY_DOC = 2**32
_NO_WORDS = QueryWords(np.zeros(1, np.int64), np.empty(0, np.int32), plain_lexicon(0))


def rules_for(
    vectors: Vectors,
    doc_offsets: Array | None,
    filters: Filters,
    matching: Matching | None,
    matrix: Rows | None,
    to_beat: Array | None,
) -> Rules | None:
    """None for a plain search, which then compiles without them. `matrix` is needed for `matching`."""
    if all(own is None for own in (doc_offsets, matching, to_beat, *filters)):
        return None
    nothing, no_terms, no_weights = np.empty(0, np.int64), np.empty(0, np.int32), vectors.scales[:0]
    doc_offsets = no_weights if doc_offsets is None else doc_offsets
    essential, required = np.diff(vectors.terms.indptr), np.zeros(len(vectors.terms.indices), bool)
    if matching is not None:
        essential, required = essential_terms(vectors.terms, matching)
    return Rules(
        np.empty(0, bool) if filters.allowed is None else filters.allowed,
        filters.excluded or doc_lists(nothing, nothing, len(vectors.scales)),
        matching or Matching(nothing, _NO_WORDS),
        matrix or Rows(no_terms, no_terms, no_weights),
        doc_offsets,
        vectors.scales,
        no_weights if to_beat is None else to_beat,
        nothing if filters.within is None else filters.within.groups.order,
        np.tile([0, _ANY_DOC], (len(vectors.scales), 1)) if filters.within is None else filters.within.ranges(),
        essential,
        (vectors.scales * doc_offsets.min(initial=0)).astype(np.float64),
        required,
    )


@step
def spoils_bounds(rules: Rules) -> bool:
    """Whether any number of a term's best documents may be ruled out or marked down."""
    return (
        len(rules.allowed) + len(rules.matching.needed) + len(rules.doc_offsets) + len(rules.order) + len(rules.to_beat)
        > 0
    )


@step
def finish_scores(rules: Rules, query: int, buffer: Buffer, start: int, end: int) -> None:
    """Give the documents from `start` on their own numbers, and their offsets."""
    if len(rules.order):
        for at in range(start, end):
            buffer.docs[at] = rules.order[buffer.docs[at]]
    if len(rules.doc_offsets):
        for at in range(start, end):
            buffer.scores[at] += rules.scales[query] * rules.doc_offsets[buffer.docs[at]]


@step
def keep_likely_matches(
    matching: Matching,
    query: int,
    postings: Postings,
    first: int,
    stop: int,
    tile: Array,
    buffer: Buffer,
    start: int,
    end: int,
) -> int:
    """Drop the documents that hold too few of the words' terms, counted in the empty `tile`. Returns the new end.

    This reads all those terms' postings from `first` to `stop`, which for many candidates beats checking each.
    """
    words = matching.words
    for word in words.words[words.indptr[query] : words.indptr[query + 1]]:
        for term in words.lexicon.terms[words.lexicon.indptr[word] : words.lexicon.indptr[word + 1]]:
            if term >= 0 and postings.dense_row[term] >= 0:
                row = postings.dense[postings.dense_row[term], first:stop]
                for at in range(len(row)):
                    tile[at] += np.float32(float_bits(row[at]) != 0)
            elif term >= 0:
                cursor = seek(postings, term, postings.indptr[term], first)
                for doc in postings.docs[cursor : seek(postings, term, cursor, stop)]:
                    tile[np.uint64(doc - first)] += 1
    for at in range(start, end):
        buffer.docs[start], buffer.scores[start] = buffer.docs[at], buffer.scores[at]
        start += tile[buffer.docs[at] - first] >= min(matching.needed[query], 2**24)
    for at in range(stop - first):
        tile[at] = 0
    return start


@step
def keep_permitted(rules: Rules, query: int, costs: Array, buffer: Buffer, start: int, end: int, last: int) -> int:
    """Drop the documents from `start` on that are ruled out. Returns the new end, which stops at `last`."""
    excluded = rules.excluded.indptr[query], rules.excluded.indptr[query + 1]
    for at in range(start, end):
        prefetch_signatures(rules.matching.phrases, query, buffer.docs[min(at + 4, end - 1)])
        doc = buffer.docs[at]
        buffer.docs[start], buffer.scores[start] = doc, buffer.scores[at]
        start += (
            (len(rules.allowed) == 0 or rules.allowed[doc])
            and (len(rules.to_beat) == 0 or buffer.scores[start] > rules.to_beat[doc])
            and position_of(rules.excluded.docs, excluded[0], excluded[1], doc) < 0
            and (len(rules.matching.needed) == 0 or matches(rules.matching, query, rules.matrix, doc, costs))
        )
        if start == last:
            break
    return start
