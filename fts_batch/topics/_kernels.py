"""The arithmetic of EM for pLSA. With P(w|d) = sum over z of P(z|d) P(w|z), and ratio = X[d, w] / P(w|d)::

    new P(z|d)  is proportional to  P(z|d) * sum over w of  ratio * P(w|z)
    new P(w|z)  is proportional to  P(w|z) * sum over d of  ratio * P(z|d)

So the E-step's Q(z|d, w) is never stored. `doc_topic` has shape (n_docs, width) and `term_topic` has shape
(n_terms, width), where width is the number of topics padded with zeros, so each nonzero meets whole vectors.
"""

from typing import Any

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import (
    GROUP,
    Array,
    Lanes,
    at_least,
    four_sums,
    kernel,
    load_vector,
    prefetch,
    step,
    store_vector,
    vector_sum,
    zero_vector,
)

# No probability falls below this, so no product of two is a denormal number, which is slow.
FLOOR = 1e-15
# Fold-in stops once a step gains about this much log-likelihood per token.
_FOLD_IN_GAIN = 1e-6
# About a document ahead.
_LOOK_AHEAD = 24


def new_predictions(counts: Rows) -> Array:
    """One row, with a place for each entry. They are written four at a time."""
    return np.empty((1, len(counts.data) + 3), counts.data.dtype)


@step
def _predict(counts: Rows, doc: int, weights: Array, row: int, term_topic: Array, lanes: Lanes, out: Array) -> None:
    """P(w|d) for a document's entries, from that `row` of `weights`."""
    last = counts.indptr[doc + 1] - 1
    for entry in range(counts.indptr[doc], last + 1, 4):
        first = second = third = fourth = zero_vector(term_topic, lanes)
        for column in range(0, term_topic.shape[1], GROUP * len(lanes)):
            topics = load_vector(weights, row, column, lanes)
            first += topics * load_vector(term_topic, counts.indices[np.uint64(entry)], column, lanes)
            second += topics * load_vector(term_topic, counts.indices[np.uint64(min(entry + 1, last))], column, lanes)
            third += topics * load_vector(term_topic, counts.indices[np.uint64(min(entry + 2, last))], column, lanes)
            fourth += topics * load_vector(term_topic, counts.indices[np.uint64(min(entry + 3, last))], column, lanes)
        store_vector(out, 0, entry, four_sums(first, second, third, fourth))


@step
def _fetch_ahead(matrix: Array, rows: Array, entry: Any, column: int, lanes: Lanes) -> None:
    row = rows[min(entry + np.uint64(_LOOK_AHEAD), np.uint64(len(rows) - 1))]
    for group in range(len(lanes)):
        prefetch(matrix, row * matrix.shape[1] + column + GROUP * group)


@step
def _pull(counts: Rows, start: Any, end: Any, predicted: Array, term_topic: Array, column: int, lanes: Lanes) -> Any:
    """The sum of ratio * P(w|z) over a document's entries, for each of its tokens, and the topics from `column` on."""
    pull, length = zero_vector(term_topic, lanes), np.float32(0)
    for entry in range(start, end):
        _fetch_ahead(term_topic, counts.indices, entry, column, lanes)
        ratio = counts.data[entry] / predicted[0, entry]
        pull += load_vector(term_topic, counts.indices[entry], column, lanes) * ratio
        length += counts.data[entry]
    return pull * (1 / length)


@step
def _normalise(matrix: Array, row: int, mass: Any, floors: Array, lanes: Lanes) -> None:
    for column in range(0, matrix.shape[1], GROUP * len(lanes)):
        scaled = load_vector(matrix, row, column, lanes) * (np.float32(1) / mass)
        store_vector(matrix, row, column, at_least(scaled, load_vector(floors, 0, column, lanes)))


@step
def _beyond(new: Any, old: Any, reach: float) -> Any:
    """About ``new * (new / old) ** reach``, by Padé's approximant: it needs no power, and its factor is bounded."""
    low, high = 1 - reach, 1 + reach
    return new * ((old * low + new * high + FLOOR**2) / (old * high + new * low + FLOOR**2))


@kernel
def predict(counts: Rows, doc_topic: Array, term_topic: Array, lanes: Lanes, out: Array) -> None:
    for doc in range(len(doc_topic)):
        _predict(counts, doc, doc_topic, doc, term_topic, lanes, out)


@kernel
def sweep(
    counts: Rows,
    slots: Array,
    term_topic: Array,
    floors: Array,
    reach: float,
    lanes: Lanes,
    scratch_predicted: Array,
    out_doc_topic: Array,
    out_sums: Array,
    out_predicted: Array,
) -> None:
    """One fused E and M step over a block of documents. With a `reach`, each first leaps, while its rows are at hand.

    P(z|d) is updated in place, and each entry's ratio * P(z|d) is added to the row `slots[entry]` of `out_sums`.
    """
    predicted = scratch_predicted if reach else out_predicted
    for doc in range(len(out_doc_topic)):
        start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
        if start == end:
            continue
        if reach:
            _leap(counts, doc, out_doc_topic, term_topic, floors, reach, lanes, out_doc_topic, out_predicted)
        _predict(counts, doc, out_doc_topic, doc, term_topic, lanes, predicted)
        mass = zero_vector(term_topic, lanes)
        for column in range(0, term_topic.shape[1], GROUP * len(lanes)):
            topics, pull = load_vector(out_doc_topic, doc, column, lanes), zero_vector(term_topic, lanes)
            for entry in range(start, end):
                _fetch_ahead(out_sums, slots, entry, column, lanes)
                if not reach:
                    _fetch_ahead(term_topic, counts.indices, entry, column, lanes)
                ratio, slot = counts.data[entry] / predicted[0, entry], slots[entry]
                pull += load_vector(term_topic, counts.indices[entry], column, lanes) * ratio
                store_vector(out_sums, slot, column, load_vector(out_sums, slot, column, lanes) + topics * ratio)
            store_vector(out_doc_topic, doc, column, topics * pull)
            mass += topics * pull
        _normalise(out_doc_topic, doc, vector_sum(mass), floors, lanes)


@kernel
def leap(
    counts: Rows,
    weights: Array,
    term_topic: Array,
    floors: Array,
    reach: float,
    lanes: Lanes,
    out_doc_topic: Array,
    out_predicted: Array,
) -> None:
    """Under tempering, NumPy takes powers between the leap and the step. `weights` are P(z|d), tempered."""
    for doc in range(len(out_doc_topic)):
        if counts.indptr[doc] < counts.indptr[doc + 1]:
            _leap(counts, doc, weights, term_topic, floors, reach, lanes, out_doc_topic, out_predicted)


@step
def _leap(
    counts: Rows,
    doc: int,
    weights: Array,
    term_topic: Array,
    floors: Array,
    reach: float,
    lanes: Lanes,
    doc_topic: Array,
    predicted: Array,
) -> None:
    """A step on P(z|d) alone that goes beyond EM's."""
    start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
    _predict(counts, doc, weights, doc, term_topic, lanes, predicted)
    mass = zero_vector(term_topic, lanes)
    for column in range(0, term_topic.shape[1], GROUP * len(lanes)):
        pull = _pull(counts, start, end, predicted, term_topic, column, lanes)
        new = _beyond(
            load_vector(weights, doc, column, lanes) * pull, load_vector(doc_topic, doc, column, lanes), reach
        )
        store_vector(doc_topic, doc, column, new)
        mass += new
    _normalise(doc_topic, doc, vector_sum(mass), floors, lanes)


@kernel
def carry_on(weights: Array, reach: float, lanes: Lanes, out_sums: Array, out_earlier: Array) -> None:
    """Make `out_sums` the expected counts, and replace the last step's, `out_earlier`, by a point beyond them."""
    for term in range(len(weights)):
        for column in range(0, weights.shape[1], GROUP * len(lanes)):
            expected = load_vector(out_sums, term, column, lanes) * load_vector(weights, term, column, lanes)
            store_vector(out_sums, term, column, expected)
            ahead = _beyond(expected, load_vector(out_earlier, term, column, lanes), reach)
            store_vector(out_earlier, term, column, ahead)


@kernel
def rescale(scales: Array, out: Array) -> None:
    """Multiply the leading columns by `scales`, and keep them at the floor or above."""
    floor = out.dtype.type(FLOOR)
    for term in range(len(out)):
        for topic in range(len(scales)):
            out[term, topic] = max(out[term, topic] * scales[topic], floor)


@kernel
def drain(terms: Array, starts: Array, ends: Array, lanes: Lanes, scratch_sums: Array, out: Array) -> None:
    """Move the rows ``starts[i]:ends[i]`` of the blocks' sums, in order, onto their `terms` in `out`."""
    for block in range(len(starts)):
        for slot in range(starts[block], ends[block]):
            for column in range(0, out.shape[1], GROUP * len(lanes)):
                summed = load_vector(out, terms[slot], column, lanes) + load_vector(scratch_sums, slot, column, lanes)
                store_vector(out, terms[slot], column, summed)
                store_vector(scratch_sums, slot, column, zero_vector(out, lanes))


@kernel
def fold_in(
    counts: Rows,
    term_topic: Array,
    floors: Array,
    beta: float,
    max_iter: int,
    lanes: Lanes,
    scratch_tempered: Array,
    scratch_predicted: Array,
    out: Array,
) -> None:
    """EM on P(z|d) alone. Each document runs to its own end while its terms' rows are in the cache."""
    for doc in range(len(out)):
        start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
        weights, row = (out, doc) if beta == 1 else (scratch_tempered, 0)
        for _ in range(max_iter if start < end else 0):
            for topic in range(0 if beta == 1 else out.shape[1]):
                weights[row, topic] = out[doc, topic] ** beta
            _predict(counts, doc, weights, row, term_topic, lanes, scratch_predicted)
            mass, movement = zero_vector(out, lanes), zero_vector(out, lanes)
            for column in range(0, out.shape[1], GROUP * len(lanes)):
                pull = _pull(counts, start, end, scratch_predicted, term_topic, column, lanes)
                old, new = (
                    load_vector(out, doc, column, lanes),
                    load_vector(weights, row, column, lanes) * pull,
                )
                store_vector(out, doc, column, new)
                mass += new
                movement += (new - old) * (new - old) / (old + FLOOR)
            _normalise(out, doc, vector_sum(mass), floors, lanes)
            if vector_sum(movement) < _FOLD_IN_GAIN:
                break
