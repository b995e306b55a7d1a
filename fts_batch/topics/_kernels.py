"""The arithmetic of EM for pLSA with a fixed background (Zhai, Velivelli and Yu, 2004), whose share is b::

    P(w|d) = b P(w)  +  (1 - b) * sum over z of P(z|d) P(w|z)

Here P(w|d) is always divided by 1 - b, which changes no update. With ratio = X[d, w] / P(w|d)::

    new P(z|d)  is proportional to  P(z|d) * sum over w of  ratio * P(w|z)
    new P(w|z)  is proportional to  P(w|z) * sum over d of  ratio * P(z|d)

So the E-step's Q(z|d, w) is never stored. The two sums are the gradients of the log-likelihood, and each update
multiplies a parameter by its gradient.

The kernels share these arguments, where `width` is the number of topics, padded with zeros to whole SIMD vectors:

    counts       X, with a row for each document of a block. An "entry" is one of its nonzeros.
    doc_topic    (n_docs, width)     P(z|d)
    term_topic   (n_terms, width)    P(w|z), already raised to the power beta under tempering
    background   (n_terms,)          P(w) * b / (1 - b), tempered likewise. It is empty if b is 0.
    predicted    (1, n_entries + 3)  P(w|d) for each entry, from `new_predictions`
    floors       (1, width)          `FLOOR` for each topic, and 0 for the padding
    lanes        Its length is the number of SIMD groups in one vector.

They are fast because a term's topics lie side by side, so that each entry meets whole vectors.
"""

from typing import Any

import numpy as np

from fts_batch._arrays import Rows
from fts_batch._runtime import (
    VECTOR_WIDTH,
    Array,
    VectorSize,
    kernel,
    load_vector,
    prefetch,
    step,
    store_vector,
    vector_max,
    vector_sum,
    vector_sum4,
    zero_vector,
)

# No probability falls below this, so no product of two is a denormal number, which is slow.
FLOOR = 1e-15
# Fold-in stops once a step's chi-squared distance is below this. That is about its gain in log-likelihood per token.
_FOLD_IN_TOLERANCE = 1e-6
# In entries, which makes it about one document.
_PREFETCH_DISTANCE = 24


def new_predictions(counts: Rows) -> Array:
    """Room for each entry's P(w|d). They are written four at a time, so there are three spare places."""
    return np.empty((1, len(counts.data) + 3), counts.data.dtype)


# Kernels over a block of documents.


@kernel
def predict(
    counts: Rows, doc_topic: Array, term_topic: Array, background: Array, lanes: VectorSize, out_predicted: Array
) -> None:
    """P(w|d) for every entry."""
    for doc in range(len(doc_topic)):
        _predict_document(counts, doc, doc_topic, doc, term_topic, background, lanes, out_predicted)


@kernel
def sweep(
    counts: Rows,
    sum_rows: Array,
    term_topic: Array,
    background: Array,
    floors: Array,
    extrapolation: float,
    lanes: VectorSize,
    scratch_predicted: Array,
    out_doc_topic: Array,
    out_sums: Array,
    out_predicted: Array,
) -> None:
    """One fused E-step and M-step, which updates P(z|d) in place and sums up the gradient of P(w|z).

    Each entry's ratio * P(z|d) is added to row `sum_rows[entry]` of `out_sums`, of shape (n_block_terms, width).
    `out_predicted` gets P(w|d) as it was before any update. With an `extrapolation`, each document first takes an
    over-relaxed step. That is cheap here, since it loads the same rows of `term_topic` that EM's step needs next.
    """
    predicted = scratch_predicted if extrapolation else out_predicted
    for doc in range(len(out_doc_topic)):
        start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
        if start == end:
            continue
        if extrapolation:
            _over_relax_document(
                counts,
                doc,
                out_doc_topic,
                term_topic,
                background,
                floors,
                extrapolation,
                lanes,
                out_doc_topic,
                out_predicted,
            )
        _predict_document(counts, doc, out_doc_topic, doc, term_topic, background, lanes, predicted)
        total = zero_vector(term_topic, lanes)
        for column in range(0, term_topic.shape[1], VECTOR_WIDTH * len(lanes)):
            mixture = load_vector(out_doc_topic, doc, column, lanes)
            gradient = zero_vector(term_topic, lanes)
            for entry in range(start, end):
                _prefetch_later_row(out_sums, sum_rows, entry, column, lanes)
                if not extrapolation:  # Otherwise the over-relaxed step has prefetched these rows.
                    _prefetch_later_row(term_topic, counts.indices, entry, column, lanes)
                ratio = counts.data[entry] / predicted[0, entry]
                row = sum_rows[entry]
                gradient += load_vector(term_topic, counts.indices[entry], column, lanes) * ratio
                store_vector(out_sums, row, column, load_vector(out_sums, row, column, lanes) + mixture * ratio)
            store_vector(out_doc_topic, doc, column, mixture * gradient)
            total += mixture * gradient
        _normalise_row(out_doc_topic, doc, vector_sum(total), floors, lanes)


@kernel
def over_relax(
    counts: Rows,
    tempered_doc_topic: Array,
    term_topic: Array,
    background: Array,
    floors: Array,
    extrapolation: float,
    lanes: VectorSize,
    out_doc_topic: Array,
    out_predicted: Array,
) -> None:
    """The over-relaxed step of `sweep` by itself. Under tempering, NumPy must take powers between the two steps."""
    for doc in range(len(out_doc_topic)):
        if counts.indptr[doc] < counts.indptr[doc + 1]:
            _over_relax_document(
                counts,
                doc,
                tempered_doc_topic,
                term_topic,
                background,
                floors,
                extrapolation,
                lanes,
                out_doc_topic,
                out_predicted,
            )


@kernel
def fold_in(
    counts: Rows,
    term_topic: Array,
    background: Array,
    floors: Array,
    beta: float,
    max_iter: int,
    lanes: VectorSize,
    scratch_tempered: Array,
    scratch_predicted: Array,
    out_doc_topic: Array,
) -> None:
    """EM on P(z|d) alone, in place. `scratch_tempered`, of shape (1, width), holds one document's P(z|d) ** beta.

    Each document is iterated to convergence before the next, so that its terms' rows stay in the cache.
    """
    for doc in range(len(out_doc_topic)):
        start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
        if start == end:
            continue
        tempered = out_doc_topic if beta == 1 else scratch_tempered
        row = doc if beta == 1 else 0
        for _ in range(max_iter):
            if beta != 1:
                for topic in range(out_doc_topic.shape[1]):
                    tempered[row, topic] = out_doc_topic[doc, topic] ** beta
            n_tokens = _predict_document(counts, doc, tempered, row, term_topic, background, lanes, scratch_predicted)
            total = zero_vector(out_doc_topic, lanes)
            distance = zero_vector(out_doc_topic, lanes)
            for column in range(0, out_doc_topic.shape[1], VECTOR_WIDTH * len(lanes)):
                gradient = _gradient_per_token(
                    counts, start, end, n_tokens, scratch_predicted, term_topic, column, lanes
                )
                old = load_vector(out_doc_topic, doc, column, lanes)
                new = load_vector(tempered, row, column, lanes) * gradient
                store_vector(out_doc_topic, doc, column, new)
                total += new
                distance += (new - old) * (new - old) / (old + FLOOR)
            _normalise_row(out_doc_topic, doc, vector_sum(total), floors, lanes)
            if vector_sum(distance) < _FOLD_IN_TOLERANCE:
                break


# Kernels over the terms.


@kernel
def add_block_sums(
    terms: Array, starts: Array, ends: Array, lanes: VectorSize, scratch_sums: Array, out: Array
) -> None:
    """Add the rows ``starts[i]:ends[i]`` of the blocks' sums to `out`, in block order, and reset them to 0.

    Row r of `scratch_sums` belongs to row `terms[r]` of `out`, which has shape (n_terms, width).
    """
    for block in range(len(starts)):
        for row in range(starts[block], ends[block]):
            for column in range(0, out.shape[1], VECTOR_WIDTH * len(lanes)):
                summed = load_vector(out, terms[row], column, lanes) + load_vector(scratch_sums, row, column, lanes)
                store_vector(out, terms[row], column, summed)
                store_vector(scratch_sums, row, column, zero_vector(out, lanes))


@kernel
def apply_momentum(term_topic: Array, momentum: float, lanes: VectorSize, out_sums: Array, out_previous: Array) -> None:
    """The M-step for P(w|z) with momentum, in one pass over three arrays of shape (n_terms, width).

    `out_sums` goes from the sums of `sweep` to this step's expected counts. `out_previous` goes from the previous
    step's expected counts to a point extrapolated beyond this step's.
    """
    for term in range(len(term_topic)):
        for column in range(0, term_topic.shape[1], VECTOR_WIDTH * len(lanes)):
            expected = load_vector(out_sums, term, column, lanes) * load_vector(term_topic, term, column, lanes)
            store_vector(out_sums, term, column, expected)
            previous = load_vector(out_previous, term, column, lanes)
            store_vector(out_previous, term, column, _extrapolate(expected, previous, momentum))


@kernel
def scale_topics(scales: Array, out_term_topic: Array) -> None:
    """Multiply each topic's column by its entry of `scales`, keeping it at `FLOOR` or above. The padding stays 0."""
    floor = out_term_topic.dtype.type(FLOOR)
    for term in range(len(out_term_topic)):
        for topic in range(len(scales)):
            out_term_topic[term, topic] = max(out_term_topic[term, topic] * scales[topic], floor)


# Steps for one document.


@step
def _predict_document(
    counts: Rows,
    doc: int,
    mixtures: Array,
    row: int,
    term_topic: Array,
    background: Array,
    lanes: VectorSize,
    out_predicted: Array,
) -> Any:
    """P(w|d) for the entries of `doc`, whose P(z|d) is that `row` of `mixtures`.

    Returns the expected number of its tokens that come from the topics, and not from the background.
    Four entries' dot products share one horizontal sum. Past the document's end, its last entry is repeated.
    """
    last = counts.indptr[doc + 1] - 1
    for entry in range(counts.indptr[doc], last + 1, 4):
        first = second = third = fourth = zero_vector(term_topic, lanes)
        for column in range(0, term_topic.shape[1], VECTOR_WIDTH * len(lanes)):
            mixture = load_vector(mixtures, row, column, lanes)
            first += mixture * load_vector(term_topic, counts.indices[np.uint64(entry)], column, lanes)
            second += mixture * load_vector(term_topic, counts.indices[np.uint64(min(entry + 1, last))], column, lanes)
            third += mixture * load_vector(term_topic, counts.indices[np.uint64(min(entry + 2, last))], column, lanes)
            fourth += mixture * load_vector(term_topic, counts.indices[np.uint64(min(entry + 3, last))], column, lanes)
        store_vector(out_predicted, 0, entry, vector_sum4(first, second, third, fourth))

    n_tokens = np.float32(0)
    for entry in range(np.uint64(counts.indptr[doc]), np.uint64(last + 1)):
        if len(background):
            from_topics = out_predicted[0, entry]
            out_predicted[0, entry] += background[np.uint64(counts.indices[entry])]
            n_tokens += counts.data[entry] / out_predicted[0, entry] * from_topics
        else:
            n_tokens += counts.data[entry]
    return n_tokens


@step
def _over_relax_document(
    counts: Rows,
    doc: int,
    tempered_doc_topic: Array,
    term_topic: Array,
    background: Array,
    floors: Array,
    extrapolation: float,
    lanes: VectorSize,
    out_doc_topic: Array,
    out_predicted: Array,
) -> None:
    """A step on P(z|d) alone, which is longer than EM's step by the share `extrapolation`."""
    start, end = np.uint64(counts.indptr[doc]), np.uint64(counts.indptr[doc + 1])
    n_tokens = _predict_document(counts, doc, tempered_doc_topic, doc, term_topic, background, lanes, out_predicted)
    total = zero_vector(term_topic, lanes)
    for column in range(0, term_topic.shape[1], VECTOR_WIDTH * len(lanes)):
        gradient = _gradient_per_token(counts, start, end, n_tokens, out_predicted, term_topic, column, lanes)
        after_em = load_vector(tempered_doc_topic, doc, column, lanes) * gradient
        new = _extrapolate(after_em, load_vector(out_doc_topic, doc, column, lanes), extrapolation)
        store_vector(out_doc_topic, doc, column, new)
        total += new
    _normalise_row(out_doc_topic, doc, vector_sum(total), floors, lanes)


@step
def _gradient_per_token(
    counts: Rows,
    start: Any,
    end: Any,
    n_tokens: Any,
    predicted: Array,
    term_topic: Array,
    column: int,
    lanes: VectorSize,
) -> Any:
    """The sum of ratio * P(w|z) over a document's entries, divided by `n_tokens`, for one vector of topics."""
    gradient = zero_vector(term_topic, lanes)
    for entry in range(start, end):
        _prefetch_later_row(term_topic, counts.indices, entry, column, lanes)
        ratio = counts.data[entry] / predicted[0, entry]
        gradient += load_vector(term_topic, counts.indices[entry], column, lanes) * ratio
    return gradient * (1 / n_tokens)


@step
def _extrapolate(new: Any, old: Any, power: float) -> Any:
    """About ``new * (new / old) ** power``. This Padé approximant needs no power, and its factor is bounded."""
    low = 1 - power
    high = 1 + power
    return new * ((old * low + new * high + FLOOR**2) / (old * high + new * low + FLOOR**2))


@step
def _normalise_row(matrix: Array, row: int, total: Any, floors: Array, lanes: VectorSize) -> None:
    for column in range(0, matrix.shape[1], VECTOR_WIDTH * len(lanes)):
        scaled = load_vector(matrix, row, column, lanes) * (np.float32(1) / total)
        store_vector(matrix, row, column, vector_max(scaled, load_vector(floors, 0, column, lanes)))


@step
def _prefetch_later_row(matrix: Array, rows: Array, entry: Any, column: int, lanes: VectorSize) -> None:
    """Prefetch the vector at `column` of the row of `matrix` that a later entry will need."""
    row = rows[min(entry + np.uint64(_PREFETCH_DISTANCE), np.uint64(len(rows) - 1))]
    for group in range(len(lanes)):
        prefetch(matrix, row * matrix.shape[1] + column + VECTOR_WIDTH * group)
