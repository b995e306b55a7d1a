"""The kernels of `highlight`: choosing each pair's stretch of words, and writing it as HTML."""

import html
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Rows, Spans, pooled, spans_of
from fts_batch._runtime import Array, kernel, step
from fts_batch.text import Lexicon, Places

_OPEN, _CLOSE = 256, 257
_SPACE = ord(" ")
_LONGEST_PHRASE = 32  # So many words tell where a phrase is, and more could take quadratic time.


class _Pairs(NamedTuple):
    """Pair i has the row ``queries[i]`` of `weights`, and the row ``rows[i]`` of the text."""

    weights: Rows
    queries: Array
    rows: Array


class QuotedWords(NamedTuple):
    """Query q's phrase has a term for each of its words and pieces, in ``terms[indptr[q]:indptr[q + 1]]``."""

    indptr: Array
    terms: Array


def spellings(tags: Sequence[str]) -> Spans:
    """What is written for each of the 256 bytes, and then for the two tags."""
    written = [html.escape(chr(byte)).encode("latin-1") for byte in range(256)] + [tag.encode() for tag in tags]
    return spans_of(pa.array(written, pa.large_binary()))


def best_stretches(
    text: Places,
    weights: Rows,
    phrases: QuotedWords,
    n_terms: int,
    queries: Array,
    rows: Array,
    width: int,
    spelled: Spans,
) -> pa.LargeStringArray:
    """Each pair's highlight. `weights` are integers, so that ties are exact. No query has the term `n_terms`."""
    pairs, firsts, offsets = _Pairs(weights, queries, rows), np.empty_like(rows), np.zeros(len(rows) + 1, np.int64)
    by_term, counts = np.zeros((2, n_terms + 1), np.int64)
    _choose(text, pairs, width, by_term, counts, firsts)
    if len(phrases.terms):
        _move_to_phrases(text, pairs, phrases, width, firsts)
    _write(text, pairs, width, firsts, spelled, by_term, offsets, np.empty(0, np.uint8))
    _write(text, pairs, width, firsts, spelled, by_term, offsets, data := pooled(offsets[-1], np.uint8))
    return pa.LargeStringArray.from_buffers(len(rows), pa.py_buffer(offsets), pa.py_buffer(data))


def all_matches(text: Places, weights: Rows, n_terms: int, queries: Array, rows: Array) -> Array:
    """For each match in each pair's whole text, a row of the pair and of the bytes where it starts and ends."""
    pairs, by_term = _Pairs(weights, queries, rows), np.zeros(n_terms + 1, np.int64)
    out = np.empty((_list(text, pairs, by_term, np.empty((0, 3), np.int64)), 3), np.int64)
    _list(text, pairs, by_term, out)
    return out


@kernel
def _list(text: Places, pairs: _Pairs, scratch_weights: Array, out: Array) -> int:
    """With an empty `out`, this only counts. Matches that overlap or touch become one, as marks do."""
    count = 0
    for pair in range(len(pairs.rows)):
        _spread(pairs, pair, 1, scratch_weights)
        end = -1
        for word in range(text.indptr[pairs.rows[pair]], text.indptr[pairs.rows[pair] + 1]):
            code, origin = text.codes[word], text.words.starts[word]
            for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
                if _is_match(text.lexicon, token, scratch_weights):
                    start = origin + text.token_starts[token]
                    if start > end and len(out):
                        out[count, 0], out[count, 1] = pair, start
                    count, end = count + (start > end), max(end, origin + text.token_ends[token])
                    if len(out):
                        out[count - 1, 2] = end
        _spread(pairs, pair, 0, scratch_weights)
    return count


@kernel
def _choose(text: Places, pairs: _Pairs, width: int, scratch_weights: Array, scratch_counts: Array, out: Array) -> None:
    """Note each stretch's first word. A window slides over the row, so time is linear in its length."""
    for pair in range(len(out)):
        _spread(pairs, pair, 1, scratch_weights)
        start, end = text.indptr[pairs.rows[pair]], text.indptr[pairs.rows[pair] + 1]
        size = min(width, end - start)
        weight = matches = best_weight = best_matches = 0
        last = start
        for word in range(start, end + size):  # Past the end, so that the counts go back to 0.
            if word - size >= start:
                lost, is_match = _tally(text, word - size, -1, scratch_weights, scratch_counts)
                weight, matches = weight - lost, matches - is_match
            if word < end:
                gained, is_match = _tally(text, word, 1, scratch_weights, scratch_counts)
                weight, matches = weight + gained, matches + is_match
                if weight > best_weight or (weight == best_weight and matches > best_matches):
                    best_weight, best_matches, last = weight, matches, word
        first = max(start, last - size + 1)
        while first < last and not _tally(text, first, 0, scratch_weights, scratch_counts)[1]:
            first += 1
        context = (size - (last - first + 1) + 2) // 3
        out[pair] = max(start, min(first - context, end - size))
        _spread(pairs, pair, 0, scratch_weights)


@kernel
def _move_to_phrases(text: Places, pairs: _Pairs, phrases: QuotedWords, width: int, out: Array) -> None:
    """Keep a stretch that holds the phrase. Otherwise, take its first place in the text, if it has one."""
    for pair in range(len(out)):
        first, last = phrases.indptr[pairs.queries[pair]], phrases.indptr[pairs.queries[pair] + 1]
        start, end = text.indptr[pairs.rows[pair]], text.indptr[pairs.rows[pair] + 1]
        size, found, length = min(width, end - start), -1, 0
        for place in range(start, end if last > first else start):
            stop = _phrase_end(text, place, end, phrases, first, min(last, first + _LONGEST_PHRASE))
            if stop > place >= out[pair] and stop <= out[pair] + size:
                found = -1
                break
            if stop > place and found < 0:
                found, length = place, stop - place
        if found >= 0:
            out[pair] = max(start, min(found - max(size - length + 2, 0) // 3, end - size))


@step
def _phrase_end(text: Places, place: int, end: int, phrases: QuotedWords, word: int, last: int) -> int:
    """Where the phrase that starts at `place` ends, or 0. Stop words are passed over, and a compound is its pieces."""
    first = word
    while word < last and place < end:
        token, token_end = text.token_indptr[text.codes[place]], text.token_indptr[text.codes[place] + 1]
        terms, before = text.lexicon.terms[text.lexicon.indptr[token] : text.lexicon.indptr[token_end]], word
        while word < min(last, before + max(token_end - token - 1, 1)) and _holds(terms, phrases.terms[word]):
            word += 1
        if word == before and (len(terms) or word == first):
            return 0
        place += 1
    return place if word == last else 0


@step
def _holds(terms: Array, term: int) -> bool:
    is_held = False
    for other in terms:
        is_held |= other == term
    return is_held


@kernel
def _write(
    text: Places,
    pairs: _Pairs,
    width: int,
    firsts: Array,
    spelled: Spans,
    scratch_weights: Array,
    out_offsets: Array,
    out: Array,
) -> None:
    """With an empty `out`, this only measures. Marks that overlap or touch become one."""
    size, data = 0, text.words.data
    for pair in range(len(firsts)):
        _spread(pairs, pair, 1, scratch_weights)
        first, row = firsts[pair], pairs.rows[pair]
        stop = min(first + width, text.indptr[row + 1])
        at, end = _bounds(text, row, first, stop)
        is_open = False
        for word in range(first, stop):
            code, origin = text.codes[word], text.words.starts[word]
            for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
                if _is_match(text.lexicon, token, scratch_weights):
                    mark, mark_end = origin + text.token_starts[token], origin + text.token_ends[token]
                    if mark > at or not is_open:
                        size = _put(spelled, _CLOSE, size, out) if is_open else size
                        size = _put(spelled, _OPEN, _escape(data, at, mark, spelled, size, out), out)
                        at, is_open = max(at, mark), True
                    size, at = _escape(data, at, mark_end, spelled, size, out), max(at, mark_end)
        size = _put(spelled, _CLOSE, size, out) if is_open else size
        size = _escape(data, at, end, spelled, size, out)
        out_offsets[pair + 1] = size
        _spread(pairs, pair, 0, scratch_weights)


@step
def _spread(pairs: _Pairs, pair: int, factor: int, out: Array) -> None:
    weights, query = pairs.weights, pairs.queries[pair]
    for entry in range(weights.indptr[query], weights.indptr[query + 1]):
        out[weights.indices[entry]] = factor * weights.data[entry]


@step
def _is_match(lexicon: Lexicon, token: int, weights: Array) -> bool:
    """Whether the query has half of the token's terms or more: one of its stems, or many of its n-grams."""
    found = 0
    for entry in range(lexicon.indptr[token], lexicon.indptr[token + 1]):
        found += weights[lexicon.terms[entry]] > 0
    return found > 0 and 2 * found >= lexicon.indptr[token + 1] - lexicon.indptr[token]


@step
def _tally(text: Places, word: int, change: int, weights: Array, out_counts: Array) -> tuple[int, int]:
    """Let a word into the window or out. Gives the weight of the terms that only it has there, and 1 if it matches."""
    code, weight, is_match = text.codes[word], 0, 0
    for token in range(text.token_indptr[code], text.token_indptr[code + 1]):
        if _is_match(text.lexicon, token, weights):
            is_match = 1
            for term in text.lexicon.terms[text.lexicon.indptr[token] : text.lexicon.indptr[token + 1]]:
                weight += weights[term] * (min(out_counts[term], out_counts[term] + change) == 0)
                out_counts[term] += change
    return weight, is_match


@step
def _bounds(text: Places, row: int, first: int, stop: int) -> tuple[int, int]:
    """The bytes of some words. At either end of the text they take in its punctuation, but not its white space."""
    at, end = text.offsets[row], text.offsets[row + 1]
    inner_start, inner_end = (text.words.starts[first], text.words.ends[stop - 1]) if first < stop else (end, at)
    at = inner_start if first > text.indptr[row] else at
    end = inner_end if stop < text.indptr[row + 1] else end
    while at < inner_start and text.words.data[at] <= _SPACE:
        at += 1
    while end > max(at, inner_end) and text.words.data[end - 1] <= _SPACE:
        end -= 1
    return at, end


@step
def _escape(data: Array, start: int, end: int, spelled: Spans, size: int, out: Array) -> int:
    for at in range(start, end):
        size = _put(spelled, data[at], size, out)
    return size


@step
def _put(spelled: Spans, which: int, size: int, out: Array) -> int:
    for at in range(spelled.starts[which], spelled.ends[which]):
        if size < len(out):
            out[size] = spelled.data[at]
        size += 1
    return size
