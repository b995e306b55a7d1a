"""Which tokens of a stored text match a query, and where they stand, in bytes and in characters."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, Spans, gather_strings, offsets_of, string_buffers
from fts_batch._runtime import Array, kernel, step
from fts_batch._tables import Texts
from fts_batch.text import Analyzer, Lexicon, TokenOffsets, plain_text, source_offsets

# The columns of a table of matches.
_PAIR, _START, _END = range(3)


class TextPairs(NamedTuple):
    """Pair i is of the query ``queries[i]``, which is a row of `weights`, and of the text in row ``rows[i]``."""

    queries: Array
    rows: Array
    weights: Rows  # Queries x terms. They are positive integers, so that ties between their sums are exact.
    n_terms: int  # Also the number that a text gives to every term that no query has.


def new_term_weights(pairs: TextPairs) -> Array:
    """Scratch space for one query's weights, as a dense vector. Looking up a term of the text is then one read."""
    return np.zeros(pairs.n_terms + 1, np.int64)


@step
def set_term_weights(pairs: TextPairs, pair: int, out: Array) -> None:
    weights = pairs.weights
    query = pairs.queries[pair]
    for entry in range(weights.indptr[query], weights.indptr[query + 1]):
        out[weights.indices[entry]] = weights.data[entry]


@step
def clear_term_weights(pairs: TextPairs, pair: int, out: Array) -> None:
    weights = pairs.weights
    query = pairs.queries[pair]
    for entry in range(weights.indptr[query], weights.indptr[query + 1]):
        out[weights.indices[entry]] = 0


@step
def is_match(lexicon: Lexicon, token: int, term_weights: Array) -> bool:
    """Whether the query has half of the token's terms or more: one of its stems, or many of its n-grams."""
    first = lexicon.indptr[token]
    end = lexicon.indptr[token + 1]
    n_found = 0
    for entry in range(first, end):
        n_found += term_weights[lexicon.terms[entry]] > 0
    return n_found > 0 and 2 * n_found >= end - first


def all_matches(text: TokenOffsets, pairs: TextPairs) -> tuple[Array, Array, Array]:
    """For each match in each pair's whole text: the pair, and the bytes of `text` where it starts and ends."""
    term_weights = new_term_weights(pairs)
    n_matches = _list_matches(text, pairs, term_weights, np.empty((0, 3), np.int64))
    matches = np.empty((n_matches, 3), np.int64)
    _list_matches(text, pairs, term_weights, matches)
    return matches[:, _PAIR], matches[:, _START], matches[:, _END]


@kernel
def _list_matches(text: TokenOffsets, pairs: TextPairs, scratch_weights: Array, out: Array) -> int:
    """Fill `out`, of shape (n_matches, 3), and return the number of matches. With an empty `out`, only count them.

    Matches that overlap or touch become one, as they do in a snippet.
    """
    is_writing = len(out) > 0
    n_matches = 0
    for pair in range(len(pairs.rows)):
        set_term_weights(pairs, pair, scratch_weights)
        row = pairs.rows[pair]
        end = -1
        for word in range(text.indptr[row], text.indptr[row + 1]):
            code = text.codes[word]
            word_start = text.words.starts[word]
            for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
                if not is_match(text.lexicon, token, scratch_weights):
                    continue
                start = word_start + text.token_starts[token]
                if start > end:
                    if is_writing:
                        out[n_matches, _PAIR] = pair
                        out[n_matches, _START] = start
                    n_matches += 1
                end = max(end, word_start + text.token_ends[token])
                if is_writing:
                    out[n_matches - 1, _END] = end
        clear_term_weights(pairs, pair, scratch_weights)
    return n_matches


def in_characters(
    stored: Texts, text: TokenOffsets, analyzer: Analyzer, rows: Array, starts: Array, ends: Array
) -> dict[str, Array | pa.Array]:
    """The columns that locate matches in the `stored` texts. In a list, a match is located within its item.

    `starts` and `ends` are bytes of `text`, which was made from `stored` by removing any HTML and joining each list.
    """
    is_list = isinstance(stored, pa.LargeListArray)
    if is_list:
        item_texts = stored.flatten()
        first_items = offsets_of(np.diff(stored.offsets))[rows]
    else:
        item_texts = stored
        first_items = rows

    # Count from the start of the first item, as if one byte stood after every item. In `text`, one does within a list.
    _, plain_offsets = string_buffers(plain_text(item_texts, analyzer))
    plain_offsets = offsets_of(np.diff(plain_offsets))
    joined_offsets = plain_offsets + np.arange(len(plain_offsets))
    shifts = joined_offsets[first_items] - text.offsets[rows]
    starts = starts + shifts
    ends = ends + shifts
    items = np.searchsorted(joined_offsets, starts, "right") - 1

    # Take those bytes out again, and put the HTML back.
    starts = starts - items
    ends = np.minimum(ends - items, plain_offsets[items + 1])
    starts, ends = source_offsets(item_texts, analyzer, starts, ends)

    data, offsets = string_buffers(item_texts)
    data = data[offsets[0] : offsets[-1]]
    continuation_bytes = np.flatnonzero(data >> 6 == 0b10)

    def characters_before(byte_offsets: Array) -> Array:
        return byte_offsets - np.searchsorted(continuation_bytes, byte_offsets)

    item_starts = characters_before(offsets[items] - offsets[0])
    columns = {
        "start": characters_before(starts) - item_starts,
        "end": characters_before(ends) - item_starts,
        "match": gather_strings(Spans(data, starts, ends)),
    }
    return {"item": items - first_items} | columns if is_list else columns
