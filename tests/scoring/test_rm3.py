from collections import Counter

import numpy as np
import pandas as pd
import reference
from corpora import all_scores, scorer_of
from numpy.testing import assert_allclose

from fts_batch import RM3


def test_rm3_equals_a_plain_expansion(docs):
    bm25, query = scorer_of(*docs.body, dtype="float64"), "w7 w30"
    hits, model = bm25.search(query, 5), Counter()
    for doc, score in zip(hits.docno, hits.score, strict=True):
        for word in (words := docs.body[doc].split()):
            model[word] += score / len(words)
    df = bm25.index.stats.doc_freq
    best = sorted(model, key=lambda word: -model[word] * np.log(1 + (400.5 - df[word]) / (df[word] + 0.5)))[:6]
    added = sum(model[word] * all_scores(bm25, word) for word in best) / sum(model[word] for word in best)
    rm3 = RM3(bm25, n_docs=5, n_terms=6, query_weight=0.3)
    scores = all_scores(rm3, query)
    assert_allclose(scores, 0.3 * all_scores(bm25, query) / 2 + 0.7 * added)
    run = rm3.search(["", query, "zzz"], 20)
    assert run.docno.tolist() == reference.ranking(scores, 20)
    assert run.score.tolist() == scores[run.docno].tolist()
    assert rm3.search([]).empty


def test_an_expansion_searches_as_rm3_does(bm25, queries):
    rm3 = RM3(bm25, n_terms=4)
    terms = rm3.expand(queries)
    assert list(terms) == ["qid", "term", "weight"]
    assert_allclose(terms.groupby("qid").weight.sum(), 1, rtol=1e-6)
    assert terms.groupby("qid").weight.is_monotonic_decreasing.all()
    pd.testing.assert_frame_equal(bm25.search(terms), rm3.search(queries), check_exact=True)
