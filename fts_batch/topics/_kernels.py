"""The arithmetic of EM for pLSA. With P(w|d) = sum over z of P(z|d) P(w|z), and ratio = X[d, w] / P(w|d)::

    new P(z|d)  is proportional to  P(z|d) * sum over w of  ratio * P(w|z)
    new P(w|z)  is proportional to  P(w|z) * sum over d of  ratio * P(z|d)

So the E-step's Q(z|d, w) is never stored. `doc_topic` has shape (n_docs, width) and `term_topic` has shape
(n_terms, width), where width is the number of topics padded with zeros, so each nonzero meets whole vectors.
"""

from typing import Any

import numpy as np

from fts_batch._jit import Array, kernel, step
from fts_batch._sparse import Rows
from fts_batch._vectors import GROUP, Lanes, at_least, load, store, total, zeros

# No probability falls below this, so no product of two is a denormal number, which is slow.
FLOOR = 1e-15
# Fold-in stops once a step gains about this much log-likelihood per token.
_FOLD_IN_GAIN = 1e-6


@step
def dot(left: Array, left_row: int, right: Array, right_row: int, lanes: Lanes) -> Any:
    """The dot product of two rows."""
    size = GROUP * len(lanes)
    products = load(left, left_row, 0, lanes) * load(right, right_row, 0, lanes)
    for column in range(size, left.shape[1], size):
        products += load(left, left_row, column, lanes) * load(right, right_row, column, lanes)
    return total(products)


@step
def _predict(counts: Rows, doc: int, doc_topic: Array, term_topic: Array, lanes: Lanes, out: Array) -> None:
    """P(w|d) for a document's entries. No sum waits for another, so the processor overlaps them."""
    for entry in range(np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])):
        out[entry] = dot(doc_topic, doc, term_topic, counts.indices[entry], lanes)


@step
def _normalise(matrix: Array, row: int, mass: Any, floors: Array, lanes: Lanes) -> None:
    for column in range(0, matrix.shape[1], GROUP * len(lanes)):
        scaled = load(matrix, row, column, lanes) * (np.float32(1) / mass)
        store(matrix, row, column, at_least(scaled, load(floors, 0, column, lanes)))


@kernel
def predict(counts: Rows, doc_topic: Array, term_topic: Array, lanes: Lanes, out: Array) -> None:
    for doc in range(len(doc_topic)):
        _predict(counts, doc, doc_topic, term_topic, lanes, out)


@kernel
def sweep(
    counts: Rows,
    slots: Array,
    term_topic: Array,
    floors: Array,
    lanes: Lanes,
    out_doc_topic: Array,
    out_sums: Array,
    out_predicted: Array,
) -> None:
    """One fused E and M step over a block of documents.

    P(z|d) is updated in place, and each entry's ratio * P(z|d) is added to the row `slots[entry]` of `out_sums`.
    """
    for doc in range(len(out_doc_topic)):
        start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
        if start == end:
            continue
        _predict(counts, doc, out_doc_topic, term_topic, lanes, out_predicted)
        mass = zeros(term_topic, lanes)
        for column in range(0, term_topic.shape[1], GROUP * len(lanes)):
            topics, pull = load(out_doc_topic, doc, column, lanes), zeros(term_topic, lanes)
            for entry in range(start, end):
                ratio, slot = counts.data[entry] / out_predicted[entry], slots[entry]
                pull += load(term_topic, counts.indices[entry], column, lanes) * ratio
                store(out_sums, slot, column, load(out_sums, slot, column, lanes) + topics * ratio)
            store(out_doc_topic, doc, column, topics * pull)
            mass += topics * pull
        _normalise(out_doc_topic, doc, total(mass), floors, lanes)


@kernel
def drain(terms: Array, starts: Array, ends: Array, lanes: Lanes, scratch_sums: Array, out: Array) -> None:
    """Move the rows ``starts[i]:ends[i]`` of the blocks' sums, in order, onto their `terms` in `out`."""
    for block in range(len(starts)):
        for slot in range(starts[block], ends[block]):
            for column in range(0, out.shape[1], GROUP * len(lanes)):
                summed = load(out, terms[slot], column, lanes) + load(scratch_sums, slot, column, lanes)
                store(out, terms[slot], column, summed)
                store(scratch_sums, slot, column, zeros(out, lanes))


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
        length = counts.data[start:end].sum()
        weights, row = (out, doc) if beta == 1 else (scratch_tempered, 0)
        for _ in range(max_iter if start < end else 0):
            for topic in range(0 if beta == 1 else out.shape[1]):
                weights[row, topic] = out[doc, topic] ** beta
            for entry in range(start, end):
                scratch_predicted[entry] = dot(weights, row, term_topic, counts.indices[entry], lanes)
            mass, movement = zeros(out, lanes), zeros(out, lanes)
            for column in range(0, out.shape[1], GROUP * len(lanes)):
                pull = zeros(out, lanes)
                for entry in range(start, end):
                    ratio = counts.data[entry] / scratch_predicted[entry]
                    pull += load(term_topic, counts.indices[entry], column, lanes) * ratio
                old, new = load(out, doc, column, lanes), load(weights, row, column, lanes) * pull * (1 / length)
                store(out, doc, column, new)
                mass += new
                movement += (new - old) * (new - old) / (old + FLOOR)
            _normalise(out, doc, total(mass), floors, lanes)
            if total(movement) < _FOLD_IN_GAIN:
                break
