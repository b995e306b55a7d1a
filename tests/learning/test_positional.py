import numpy as np
import pandas as pd
import phrases
import pytest
from corpora import analyzers, random_docs
from effort import examples
from hypothesis import given, settings

import fts_batch as fts

NAMES = ["phrase", "ordered_pairs", "window_pairs", "shortest_span", "first_match"]


@settings(max_examples=examples(200))
@given(phrases.frames, phrases.queries, analyzers)
def test_positional_features_equal_a_plain_scan(docs, query, analyzer):
    bm25 = fts.BM25F(fts.Index.build(docs, ["tags", "body"], analyzer=analyzer, positions=True))
    pairs = pd.DataFrame({"query": query, "docno": docs.index})
    table = fts.features(pairs, bm25, positional=True)
    assert table.iloc[:, :13].equals(fts.features(pairs, bm25))
    for field in docs:
        for cell, row in zip(docs[field], table[[f"{field}_{name}" for name in NAMES]].to_numpy(), strict=True):
            ordered, unordered, *places = phrases.nearness(cell, query, analyzer)
            assert row.tolist() == [phrases.holds_phrase(cell, query, analyzer), sum(ordered), sum(unordered), *places]


def test_the_reranker_learns_from_positions_and_keeps_them_when_saved(tmp_path):
    docs = random_docs(600, n_words=12)
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", positions=True)
    queries = pd.DataFrame({"qid": range(10), "query": [f"w{n} w{n + 1}" for n in range(10)]})
    bm25 = fts.BM25F(index)
    rows = bm25.search(queries, 60, keep=True).drop(columns=["score", "rank"]).merge(docs)
    rows["label"] = [int(f" {query} " in f" {body} ") for query, body in zip(rows["query"], rows.body, strict=True)]
    with_them, without = (
        fts.evaluate(fts.Reranker(bm25, positional=asked).cross_validate(rows)).item() for asked in (None, False)
    )
    assert with_them > 0.99 > without
    for positional in (None, False):
        reranker = fts.Reranker(bm25, scorers={"near": fts.Proximity(bm25)}, positional=positional).fit(rows)
        reranker.save(tmp_path, overwrite=True)
        assert fts.Reranker.load(tmp_path, index).score(rows).equals(reranker.score(rows))
        assert np.array_equal(reranker.score_texts(rows), reranker.score(rows))


def test_positional_features_say_how_to_get_positions(bm25):
    with pytest.raises(ValueError, match="positions=True"):
        fts.features(pd.DataFrame({"query": ["w1"], "docno": ["d1"]}), bm25, positional=True)
