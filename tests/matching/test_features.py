from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fts_batch.matching._features import TEXT, margins, similarities


@given(*[st.lists(st.text("ab1 ", max_size=8), min_size=1, max_size=5)] * 2)
def test_coverage_is_the_shared_idf_over_the_smaller_cells(ours, theirs):
    cells = [set(text.split()) for text in ours + theirs]
    doc_freq = Counter(word for cell in cells for word in cell)

    def mass(words):
        return sum(np.log(1 + (len(cells) - doc_freq[word] + 0.5) / (doc_freq[word] + 0.5)) for word in words)

    lefts, rights = np.indices((len(ours), len(theirs))).reshape(2, -1)
    tables = {"left": pd.DataFrame({"name": ours}), "right": pd.DataFrame({"name": theirs})}
    found = dict(similarities(tables, "name", TEXT, lefts, rights, True, 1))
    for name, needed in (("word coverage", ""), ("digit word coverage", "1")):
        kept = [{word for word in cell if needed in word} for cell in cells]
        pairs = [(kept[left], kept[len(ours) + right]) for left, right in zip(lefts, rights, strict=True)]
        expected = [mass(a & b) / min(mass(a), mass(b)) if a and b else np.nan for a, b in pairs]
        assert_allclose(found[name], expected, rtol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), max_size=8))
def test_a_margin_is_over_the_best_other_pair_of_the_row(pairs):
    rows, scores = np.array(pairs, int).reshape(-1, 2).T
    rivals = [
        [other for at, (same, other) in enumerate(pairs) if same == row and at != place]
        for place, row in enumerate(rows)
    ]
    assert margins(rows, scores).tolist() == [
        score - max(others, default=0) for score, others in zip(scores, rivals, strict=True)
    ]
