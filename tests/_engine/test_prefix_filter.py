"""A join under a minimum cosine, against all the pairs' scores."""

import numpy as np
import pandas as pd
from engines import resized
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts


def near_copies(seed, n_rows, length):
    """Rows from a few templates, each with some words changed, so that cosines fall on both sides of any threshold."""
    random = np.random.default_rng(seed)
    words = random.zipf(1.3, (n_rows // 8 + 1, length))[random.integers(n_rows // 8 + 1, size=n_rows)]
    is_changed = random.random(words.shape) < random.random((n_rows, 1)) ** 2 / 2
    words[is_changed] = random.zipf(1.3, is_changed.sum())
    return pd.DataFrame({"text": [" ".join(f"w{word % 5000}" for word in row) for row in words]})


def all_cosines(left, right):
    return fts.TfIdf(fts.Index.build(right, "text")).score_matrix(left.text).toarray()


@given(
    seed=st.integers(0, 99),
    length=st.sampled_from([1, 3, 20, 300]),
    min_score=st.sampled_from([0.3, 0.7, 0.8, 0.9, 0.99]),
    k=st.sampled_from([1, 3, 100]),
    spare=st.sampled_from([0, 256]),
)
def test_matches_are_the_best_pairs_at_or_over_the_minimum(seed, length, min_score, k, spare):
    rows = near_copies(seed, 120, length)
    left, right = rows[:40], rows[40:].reset_index(drop=True)
    expected = [
        (row, other)
        for row, scores in enumerate(all_cosines(left, right))
        for other in np.argsort(-scores, kind="stable")[:k]
        if scores[other] >= min_score
    ]
    with resized(spare_prefix_candidates=spare, chunk_entries=200):
        found = fts.match(left, right, "text", k=k, min_score=min_score, analyzer=fts.Analyzer())
    assert list(zip(found.left, found.right, strict=True)) == expected


@given(st.integers(0, 99), st.sampled_from([0.5, 0.8, 0.9]))
def test_a_row_is_near_its_groups_first_row_and_no_two_first_rows_are_near(seed, min_score):
    rows = near_copies(seed, 300, 20)
    rows["text"] = rows.text.str.translate(str.maketrans("0123456789", "abcdefghij"))  # Words with digits are codes.
    groups = fts.duplicates(rows, "text", min_score=min_score, analyzer=fts.Analyzer())
    firsts = np.flatnonzero(~groups.duplicated())
    is_near = all_cosines(rows, rows) >= min_score
    assert is_near[np.arange(len(rows)), firsts[groups]].all()
    assert is_near[np.ix_(firsts, firsts)].sum() == len(firsts)
