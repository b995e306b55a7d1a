"""Counting a matrix's tokens, and holding some out."""

import numpy as np
from scipy import sparse

from fts_batch._arrays import csr, keep_columns, rows_of
from fts_batch._runtime import Array

HELD_OUT_SHARE = 0.1


def hold_out(
    counts: sparse.csr_array, share: float, random: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split the tokens at random into the rest and about `share` of them. A fractional count is cut evenly."""
    pieces = np.ceil(counts.data).astype(np.int64)
    held = counts.data * (random.binomial(pieces, share) / pieces)
    return _with_data(counts, counts.data - held), _with_data(counts, held)


def predictable(held: sparse.csr_array, training_totals: Array) -> sparse.csr_array:
    """Held-out counts without the terms that training never saw, which would say nothing of beta."""
    n_terms = len(training_totals)
    return keep_columns(held, np.where(training_totals > 0, np.arange(n_terms), -1), n_terms)


def _with_data(counts: sparse.csr_array, data: Array) -> sparse.csr_array:
    result = csr(rows_of(counts)._replace(data=data), counts.shape[1]).copy()
    result.eliminate_zeros()
    return result
