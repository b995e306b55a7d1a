import numpy as np
import pandas as pd
import pytest

import fts_batch as fts
from fts_batch import BM25F, RM3, Index, QueryLikelihood, Reranker, negatives

QUERIES = pd.DataFrame({"qid": ["b", "a", "c"], "query": ["w1 w2", "w3 w4 w5", "w30"]})


def judgments(scorer):
    """Positives at the top, deep down, and one that is judged not relevant."""
    run = scorer.search(QUERIES, 1000)
    return run[run["rank"].isin([1, 2, 3, 60])].assign(label=lambda rows: (rows["rank"] != 2) * 1)[
        ["qid", "docno", "label"]
    ]


def by_hand(scorer, qrels, n, skip=0, margin=None, groups=None):
    result, positives = {}, qrels[qrels.label > 0].merge(QUERIES)
    for row in positives.assign(score=scorer.score(positives)).itertuples():
        run = scorer.search(row.query, 1000)
        run = run[~run.docno.isin(positives.docno[positives.qid == row.qid])]
        run = (run if groups is None else run[run.docno.map(groups) == groups[row.docno]])[skip:]
        if margin is not None:
            run = run[run.score <= row.score - (1 - margin) * abs(row.score)]
        if len(run):
            result[row.qid, row.docno] = run.docno[:n].tolist()
    return result


def as_lists(mined):
    return {key: rows.negative.tolist() for key, rows in mined.groupby(["qid", "positive"])}


@pytest.mark.parametrize("options", [{}, {"skip": 4}, {"margin": 0.8}, {"margin": 0.5, "skip": 2}, {"margin": 0}])
@pytest.mark.parametrize("make", [BM25F, QueryLikelihood, lambda index: RM3(BM25F(index))])
def test_negatives_equal_those_of_a_whole_ranking(index, make, options):
    scorer = make(index)
    mined = negatives(scorer, QUERIES, qrels := judgments(scorer), 3, **options)
    assert as_lists(mined) == by_hand(scorer, qrels, 3, **options)
    assert list(mined.columns) == ["qid", "query", "positive", "negative", "positive_score", "negative_score"]
    for side in ("positive", "negative"):
        assert mined[f"{side}_score"].tolist() == scorer.score(mined, doc=side).tolist()


def test_a_margin_is_below_a_negative_score_too(index):
    scorer = QueryLikelihood(index, mu=5)
    qrels = scorer.search(QUERIES, 1000).query("score < -0.5").groupby("qid").head(1).assign(label=1)
    mined = negatives(scorer, QUERIES[QUERIES.qid.isin(qrels.qid)], qrels, 2, margin=0.9)
    assert len(mined) >= 2
    assert (mined.negative_score <= mined.positive_score * 1.1).all()


@pytest.mark.parametrize("make", [BM25F, lambda index: Reranker(BM25F(index), depth=1000)])
def test_negatives_come_with_text_from_the_positives_group(docs, make):
    docs = docs.assign(guide=np.array(["x", "y", None, "z"])[np.arange(len(docs)) % 4])
    scorer = make(Index.build(docs, ["title", "body"], id_column="docno", store=["guide", "body"]))
    qrels, docs = judgments(scorer), docs.set_index("docno")
    mined = negatives(scorer, QUERIES, qrels, 3, margin=0.9, within="guide", fetch="body")
    assert as_lists(mined) == by_hand(scorer, qrels, 3, margin=0.9, groups=docs.guide.fillna(np.nan))
    assert mined.negative_body.tolist() == docs.body[mined.negative].tolist()
    assert mined.positive_body.tolist() == docs.body[mined.positive].tolist()
    assert set(docs.guide[negatives(scorer, QUERIES.assign(guide="y"), qrels, within="guide").negative]) == {"y"}


def test_a_copy_of_a_positive_or_one_of_the_same_query_is_no_negative():
    docs = pd.DataFrame({"text": ["oil the oak table", "Oil the oak table.", "oak shelf", "oak table top"]})
    bm25, queries = fts.BM25F(fts.Index.build(docs, "text")), pd.Series({"a": "oak table", "b": "oak table"})
    qrels = pd.DataFrame({"qid": ["a", "b"], "docno": [0, 3], "label": 1})
    assert fts.negatives(bm25, queries, qrels).negative.tolist() == [2, 2]
    with pytest.warns(UserWarning, match="1 positives score 0"):
        fts.negatives(bm25, pd.Series({"a": "shelf"}), {"a": {0: 1}}, margin=0.95)


@pytest.mark.parametrize(
    "texts", [["oak table", "Oak table "], [{"oak": 1.0, "table": 2.0}, {"table": 2.0, "oak": 1.0}]]
)
def test_the_same_terms_are_the_same_query_and_an_unscored_field_hides_no_copy(texts):
    docs = pd.DataFrame({"text": ["oak table", "oak table", "oak shelf", "oak table top"], "sku": list("abcd")})
    bm25 = fts.BM25F(fts.Index.build(docs, ["text", "sku"]), weights={"sku": 0})
    assert fts.negatives(bm25, texts, {0: {0: 1}, 1: {3: 1}}).negative.tolist() == [2, 2]
