import math
from itertools import pairwise

import numpy as np
import pandas as pd
import phrases
import pytest
from corpora import all_scores, analyzers, random_docs
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fts_batch import BM25F, Index, Proximity
from fts_batch._queries import Request


@settings(max_examples=examples(150))
@given(phrases.frames, phrases.queries, analyzers, st.sampled_from([2, 4, 8]))
def test_scores_follow_the_plain_formula(docs, query, analyzer, window):
    index, weights = Index.build(docs, ["tags", "body"], analyzer=analyzer, positions=True), {"tags": 3, "body": 1}
    bm25, df = BM25F(index, weights=weights), index.stats.doc_freq

    def idf(key):
        """A bigram's characters are never rarer than it is."""
        return math.log(1 + (len(docs) - df.get(key, 0) + 0.5) / (df.get(key, 0) + 0.5))

    pair_idf = np.array([max(idf(a), idf(b)) for (a, _), (b, _) in pairwise(phrases.slots(query, analyzer))])
    expected = all_scores(bm25, query).astype(float)
    for doc in np.flatnonzero(expected):
        tf = np.zeros((2, len(pair_idf)))
        for field, weight in weights.items():
            norm = 0.25 + 0.75 * index.lengths(field)[doc] / (index.stats.avg_length[field] or 1)
            tf += weight * np.array(phrases.nearness(docs[field][doc], query, analyzer, window)[:2]) / norm
        expected[doc] += [0.3, 0.2] @ (tf * 2.5 / (tf + 1.5)) @ pair_idf
    scorer = Proximity(bm25, ordered=0.3, unordered=0.2, window=window)
    assert_allclose(scores := all_scores(scorer, query), expected, rtol=1e-5)
    assert (scorer.score_texts(docs.assign(query=query)) == scores).all()


@settings(max_examples=examples(300))
@given(
    phrases.frames,
    phrases.queries,
    analyzers,
    st.sampled_from([2, 8]),
    st.sampled_from([1, 0.3]),
    st.sampled_from([0.3, 50]),
)
def test_no_score_passes_the_ceiling_that_search_relies_on(docs, query, analyzer, window, piece_weight, k1):
    index = Index.build(docs, ["tags", "body"], analyzer=analyzer, positions=True)
    bm25 = BM25F(index, k1=k1, piece_weight=piece_weight, dtype="float64")
    scorer, batch = (
        Proximity(bm25, ordered=1, window=window),
        Request(1, "query", "qid").batch([query], index.reader, 1),
    )
    for known in (None, np.arange(len(docs))):
        ceilings = scorer.prepare(batch).upper_bounds(all_scores(bm25, query), np.zeros(len(docs), int), known)
        assert (all_scores(scorer, query) <= ceilings * (1 + 1e-9)).all()


@pytest.mark.parametrize("weight", [0.1, 5])
def test_search_is_exact_however_far_down_bm25f_has_the_best(weight):
    docs = random_docs(20_000, n_words=60).assign(
        shop=lambda docs: docs.index % 2, stars=lambda docs: 1 + docs.index % 3
    )
    bm25 = BM25F(
        Index.build(docs.drop(columns="docno"), ["title", "body"], positions=True, store=["shop", "stars"]),
        boost="stars",
    )
    scorer = Proximity(bm25, ordered=weight)
    queries = pd.DataFrame({"qid": range(5), "query": ["w50 w40", "w0 w1 w2", "w7", "", "w9 w30 w9"], "shop": 1})
    banned = scorer.search(queries, 2, within="shop")
    run = scorer.search(queries, 7, within="shop", exclude=banned)
    for qid, query in enumerate(queries["query"]):
        scores = all_scores(scorer, query) * (docs.shop == 1).to_numpy()
        best = np.argsort(-scores, kind="stable")[2 : min(9, np.count_nonzero(scores))]
        assert run.docno[run.qid == qid].tolist() == best.tolist()
        assert run.score[run.qid == qid].tolist() == scores[best].tolist()
    assert scorer.search([]).empty
    assert scorer.score(pd.DataFrame({"query": ["w1 w2"], "docno": [-5]}), missing="nan").isna().all()


@pytest.mark.parametrize("options", [{"ordered": -1}, {"unordered": np.nan}, {"window": 1}])
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Proximity(BM25F(Index.build(pd.DataFrame({"text": ["oak"]}), ["text"], positions=True)), **options)
