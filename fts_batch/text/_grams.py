"""Tokens that are smaller than words: n-grams, and the single characters of bigrams."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, buffers, offsets_of, ranks, row_numbers
from fts_batch._runtime import Array, kernel
from fts_batch.text._characters import (
    IDEOGRAPH,
    INVISIBLE,
    MARK,
    UNSPACED,
    connectors_of,
    is_sign,
    read_character,
    word_kinds,
)
from fts_batch.text._options import Options

# A word has lost its underscores by the time it is cut, so this cannot be taken for text.
_END = "_"


def closed_up(words: pa.LargeStringArray, analyzer: Options) -> pa.LargeStringArray:
    """The words without the underscores and connectors inside them, but for one between digits."""
    connectors = connectors_of(analyzer.connectors, analyzer.rules)
    if analyzer.rules > 2 and connectors:
        # No word holds a space, so spaces can set those connectors apart.
        for _ in range(2):
            words = pc.replace_substring_regex(words, f"(\\pN)([{re.escape(connectors)}])(\\pN)", r"\1 \2 \3")
        parts = pc.split_pattern(words, " ").cast(pa.large_list(words.type))
        is_shielded = pa.array(ranks(indptr := parts.offsets.to_numpy()) % 2 == 0)
        closed = pc.if_else(is_shielded, parts.values, _without(parts.values, connectors))
        return pc.binary_join(pa.LargeListArray.from_arrays(indptr, closed), pa.scalar("", words.type))
    return _without(words, connectors)


def _without(words: pa.LargeStringArray, connectors: str) -> pa.LargeStringArray:
    signs = re.escape("".join(filter(is_sign, connectors)))
    others = re.escape("".join(sign for sign in connectors if not is_sign(sign)))
    words = pc.replace_substring_regex(words, f"[_{others}]+", "")
    for _ in range(2 if signs else 0):  # Matches cannot overlap, so one pass leaves every other sign of a+b+c.
        words = pc.replace_substring_regex(words, f"([^{signs}])[{signs}]+([^{signs}])", r"\1\2")
    return words


def ngrams_of(terms: pa.LargeStringArray, n: int, uncut: Array) -> tuple[Spans, Array]:
    """Each term's n-grams and their offsets. One that is too short gives itself, as do, unmarked, those in `uncut`."""
    end, nothing = pa.scalar(_END, terms.type), pa.scalar("", terms.type)
    data, offsets = buffers(pc.if_else(pa.array(uncut), terms, pc.binary_join_element_wise(end, terms, end, nothing)))
    characters = np.append(np.flatnonzero(data[: offsets[-1]] >> 6 != 2), offsets[-1])
    bounds = np.searchsorted(characters, offsets)
    lengths = np.diff(bounds)
    widths = np.where(uncut, lengths, np.minimum(lengths, n))
    indptr = offsets_of(lengths - widths + 1)
    owners = row_numbers(indptr)
    firsts = np.arange(len(owners)) + (bounds - indptr)[owners]
    return Spans(data, characters[firsts], characters[firsts + widths[owners]]), indptr


def with_characters(tokens: Spans, scripts: Array, analyzer: Options) -> tuple[Spans, Array]:
    """Each token and, after a bigram, those of its characters that can be words; and the offsets of each token's.

    `scripts` has the tokens' `first_kinds`. In an alphabet such as Thai, a word takes at least a letter and a mark.
    """
    data, starts, ends = tokens
    middles, marked = ends.copy(), np.zeros((len(starts), 2), bool)
    _halve(tokens, scripts, word_kinds(analyzer, data), middles, marked)
    starts, ends = np.column_stack([starts, starts, middles]), np.column_stack([ends, middles, ends])
    kept = np.ones(starts.shape, bool)
    kept[:, 1:] = (middles < tokens.ends)[:, None] & ((scripts == IDEOGRAPH)[:, None] | marked)
    return Spans(data, starts[kept], ends[kept]), offsets_of(kept.sum(axis=1))


@kernel
def _halve(tokens: Spans, scripts: Array, kinds: Array, out_middles: Array, out_marked: Array) -> None:
    """Note where each bigram's second letter starts, and which of its two letters have marks."""
    for token in range(len(scripts)):
        at, half = tokens.starts[token], -1
        while IDEOGRAPH <= scripts[token] <= UNSPACED and at < tokens.ends[token]:
            kind, after = read_character(tokens.data, at, kinds)
            if kind == MARK:
                out_marked[token, half] = True
            elif kind != INVISIBLE and half < 1:
                half += 1
                out_middles[token] = at if half else tokens.ends[token]
            at = after
