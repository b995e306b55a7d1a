import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fts_batch._arrays import best_of


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.integers(0, 2**16), st.sampled_from([0, 5, 300, 9000]), st.sampled_from([1, 7, 10**30]))
def test_the_best_pairs_are_those_of_a_plain_sort(dtype, seed, size, k):
    random = np.random.default_rng(seed)
    choices = np.array([0.0, -0.0, np.nan, np.inf, 1, 1 + 1e-7, -1e30, *random.normal(size=seed % 50)], dtype)
    queries, docs, scores = random.integers(2, size=size), random.permutation(size), random.choice(choices, size)
    rows = sorted(
        zip(queries.tolist(), [math.inf if math.isnan(s) else -s for s in scores.tolist()], docs.tolist(), strict=True)
    )
    expected = [[doc for query, _, doc in rows if query == number][:k] for number in range(3)]
    hits = best_of(queries, docs, scores, 3, k)
    assert [part.tolist() for part in np.split(hits.docs, hits.indptr[1:-1])] == expected
    np.testing.assert_array_equal(hits.scores, scores[np.argsort(docs)[hits.docs]])
