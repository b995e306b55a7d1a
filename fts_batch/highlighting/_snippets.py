"""Choosing each pair's snippet, which is a window of its text's words, and writing it as HTML."""

import html
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, pooled_empty, spans_of
from fts_batch._engine import Phrases, new_phrase_costs, phrase_end
from fts_batch._runtime import Array, kernel, step
from fts_batch.highlighting._matches import TextPairs, clear_term_weights, is_match, new_term_weights, set_term_weights
from fts_batch.text import TokenOffsets

# The symbols of `html_symbols` that come after the 256 bytes.
_OPENING_TAG = 256
_CLOSING_TAG = 257
_SPACE = ord(" ")
# How `_update_window` changes the counts of a word's terms.
_ENTER = 1
_LEAVE = -1
_STAY = 0


def html_symbols(tags: Sequence[str]) -> Spans:
    """The HTML to write for each of the 256 bytes, and then for the two tags."""
    escaped_bytes = [html.escape(chr(byte)).encode("latin-1") for byte in range(256)]
    return spans_of(pa.array(escaped_bytes + [tag.encode() for tag in tags], pa.large_binary()))


def best_snippets(
    text: TokenOffsets, pairs: TextPairs, phrases: Phrases | None, width: int, symbols: Spans
) -> pa.LargeStringArray:
    """Each pair's best window of `width` words, as HTML."""
    n_pairs = len(pairs.rows)
    term_weights = new_term_weights(pairs)
    first_words = np.empty_like(pairs.rows)
    _choose_windows(text, pairs, width, term_weights, np.zeros_like(term_weights), first_words)
    if phrases is not None:
        _move_to_phrases(pairs, phrases, width, new_phrase_costs(phrases), first_words)

    # A kernel cannot allocate, so the first pass only measures.
    offsets = np.zeros(n_pairs + 1, np.int64)
    _write_html(text, pairs, width, first_words, symbols, term_weights, offsets, np.empty(0, np.uint8))
    data = pooled_empty(offsets[-1], np.uint8)
    _write_html(text, pairs, width, first_words, symbols, term_weights, offsets, data)
    return pa.LargeStringArray.from_buffers(n_pairs, pa.py_buffer(offsets), pa.py_buffer(data))


@kernel
def _choose_windows(
    text: TokenOffsets, pairs: TextPairs, width: int, scratch_weights: Array, scratch_counts: Array, out: Array
) -> None:
    """Write the first word of each pair's best window to `out`, of shape (n_pairs,).

    The scratch arrays have an entry for each term. A window slides over the text and updates its score as words enter
    and leave, so the time is linear in the text's length.
    """
    for pair in range(len(out)):
        set_term_weights(pairs, pair, scratch_weights)
        start = text.indptr[pairs.rows[pair]]
        end = text.indptr[pairs.rows[pair] + 1]
        size = min(width, end - start)

        weight = n_matches = 0
        best_weight = best_n_matches = 0
        last_match = start
        for word in range(start, end + size):  # The window slides past the end, so that the counts go back to 0.
            if word - size >= start:
                lost, has_match = _update_window(text, word - size, _LEAVE, scratch_weights, scratch_counts)
                weight -= lost
                n_matches -= has_match
            if word < end:
                gained, has_match = _update_window(text, word, _ENTER, scratch_weights, scratch_counts)
                weight += gained
                n_matches += has_match
                if weight > best_weight or (weight == best_weight and n_matches > best_n_matches):
                    best_weight = weight
                    best_n_matches = n_matches
                    last_match = word

        # The best window ends in a match. Find its first match, and put context on both sides.
        first_match = max(start, last_match - size + 1)
        while first_match < last_match:
            _, has_match = _update_window(text, first_match, _STAY, scratch_weights, scratch_counts)
            if has_match:
                break
            first_match += 1
        out[pair] = _window_around(first_match, last_match + 1, size, start, end)
        clear_term_weights(pairs, pair, scratch_weights)


@step
def _update_window(
    text: TokenOffsets, word: int, change: int, term_weights: Array, out_counts: Array
) -> tuple[int, int]:
    """Add `change` to the window's count of each term of the word's matching tokens.

    Returns the weight of the terms that no other word of the window has, and 1 if the word has a match or else 0.
    """
    code = text.codes[word]
    weight = 0
    has_match = 0
    for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
        if is_match(text.lexicon, token, term_weights):
            has_match = 1
            for term in text.lexicon.terms[text.lexicon.indptr[token] : text.lexicon.indptr[token + 1]]:
                is_only_occurrence = min(out_counts[term], out_counts[term] + change) == 0
                weight += term_weights[term] * is_only_occurrence
                out_counts[term] += change
    return weight, has_match


@step
def _window_around(first: int, stop: int, size: int, start: int, end: int) -> int:
    """Where a window of `size` words starts, within ``start:end``, if it is to show the words ``first:stop``.

    A third of the spare words, rounded up, go before them.
    """
    n_spare = max(size - (stop - first), 0)
    n_before = (n_spare + 2) // 3
    return max(start, min(first - n_before, end - size))


@kernel
def _move_to_phrases(pairs: TextPairs, phrases: Phrases, width: int, scratch_costs: Array, out: Array) -> None:
    """Move each window in `out` to the first occurrence of its query's phrase, unless it already shows one."""
    for pair in range(len(out)):
        phrase = pairs.queries[pair]
        start = phrases.text.indptr[pairs.rows[pair]]
        end = phrases.text.indptr[pairs.rows[pair] + 1]
        size = min(width, end - start)
        if phrases.sizes[phrase] == 0 or phrase_end(phrases, phrase, out[pair], out[pair] + size, scratch_costs) >= 0:
            continue
        stop = phrase_end(phrases, phrase, start, end, scratch_costs)
        if stop >= 0:  # A match has at most one word for each of the automaton's steps.
            out[pair] = _window_around(stop - phrases.sizes[phrase], stop, size, start, end)


@kernel
def _write_html(
    text: TokenOffsets,
    pairs: TextPairs,
    width: int,
    first_words: Array,
    symbols: Spans,
    scratch_weights: Array,
    out_offsets: Array,
    out: Array,
) -> None:
    """Write pair i's snippet to the bytes ``out[out_offsets[i]:out_offsets[i + 1]]``.

    With an empty `out`, only the offsets are written. Matches that overlap or touch share one pair of tags.
    """
    data = text.words.data
    size = 0
    for pair in range(len(first_words)):
        set_term_weights(pairs, pair, scratch_weights)
        row = pairs.rows[pair]
        first = first_words[pair]
        stop = min(first + width, text.indptr[row + 1])
        at, end = _byte_range(text, row, first, stop)
        is_tag_open = False
        for word in range(first, stop):
            code = text.codes[word]
            word_start = text.words.starts[word]
            for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
                if not is_match(text.lexicon, token, scratch_weights):
                    continue
                match_start = word_start + text.token_starts[token]
                match_end = word_start + text.token_ends[token]
                if match_start > at or not is_tag_open:
                    if is_tag_open:
                        size = _write_symbol(symbols, _CLOSING_TAG, size, out)
                    size = _write_escaped(data, at, match_start, symbols, size, out)
                    size = _write_symbol(symbols, _OPENING_TAG, size, out)
                    at = max(at, match_start)
                    is_tag_open = True
                size = _write_escaped(data, at, match_end, symbols, size, out)
                at = max(at, match_end)
        if is_tag_open:
            size = _write_symbol(symbols, _CLOSING_TAG, size, out)
        size = _write_escaped(data, at, end, symbols, size, out)
        out_offsets[pair + 1] = size
        clear_term_weights(pairs, pair, scratch_weights)


@step
def _byte_range(text: TokenOffsets, row: int, first: int, stop: int) -> tuple[int, int]:
    """The bytes of the words ``first:stop``. At either end of the text, they include its punctuation but no spaces."""
    start = text.offsets[row]
    end = text.offsets[row + 1]
    if first < stop:
        words_start = text.words.starts[first]
        words_end = text.words.ends[stop - 1]
    else:  # With no words, all of the text may be trimmed.
        words_start = end
        words_end = start
    if first > text.indptr[row]:
        start = words_start
    if stop < text.indptr[row + 1]:
        end = words_end
    while start < words_start and text.words.data[start] <= _SPACE:
        start += 1
    while end > max(start, words_end) and text.words.data[end - 1] <= _SPACE:
        end -= 1
    return start, end


@step
def _write_escaped(data: Array, start: int, end: int, symbols: Spans, size: int, out: Array) -> int:
    for at in range(start, end):
        size = _write_symbol(symbols, data[at], size, out)
    return size


@step
def _write_symbol(symbols: Spans, symbol: int, size: int, out: Array) -> int:
    """Append a symbol's HTML to the `size` bytes so far, if `out` has room, and return the new size."""
    for at in range(symbols.starts[symbol], symbols.ends[symbol]):
        if size < len(out):
            out[size] = symbols.data[at]
        size += 1
    return size
