import numpy as np
import pandas as pd
import phrases
import pytest
import reference
from corpora import all_scores, analyzers, frames, random_docs, texts
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import BM25F, Index, features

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


@settings(max_examples=examples(150))
@given(frames, texts, analyzers, st.sampled_from([1, 0.5]))
def test_lexical_features_follow_the_plain_rules(docs, query, analyzer, piece_weight):
    index = Index.build(docs, ["title", "body"], analyzer=analyzer)
    bm25 = BM25F(index, weights={"title": 3}, piece_weight=piece_weight)
    table = features(pd.DataFrame({"query": query, "docno": docs.index}), bm25)
    assert (table.bm25f == all_scores(bm25, query)).all()
    asked = set(reference.terms(query, analyzer))
    for field, other in (("title", "body"), ("body", "title")):
        alone = reference.bm25f(docs, query, analyzer, {other: 0}, piece_weight=piece_weight)
        assert_allclose(table[f"{field}_bm25"], alone, rtol=1e-5)
        for text, row in zip(docs[field], table.filter(like=field).to_numpy(), strict=True):
            words = reference.words(text, analyzer)
            covered = sum(tokens[0] in asked or (bool(pieces) and asked >= set(pieces)) for tokens, pieces in words)
            held, n_words = reference.words_held(query, text, analyzer)
            shares = [held / max(n_words, 1), covered / max(len(words), 1)]
            assert row[1:].tolist() == pytest.approx([len(words), *shares, float(shares == [1, 1])])
            assert (table.query_length == n_words).all()


def test_scorers_on_one_index_get_the_features_of_their_own_parameters():
    docs = pd.DataFrame({"title": ["oak_elm", "oak ash fir"], "body": ["oak_elm ash", "elm"]})
    pairs = pd.DataFrame({"query": "oak elm", "docno": [0, 1]})
    shared = Index.build(docs, ["title", "body"])
    for params in ({}, {"b": {"title": 0.1}}, {"piece_weight": 0.5}, {"k1": 3}):
        expected = features(pairs, BM25F(Index.build(docs, ["title", "body"]), **params))
        assert features(pairs, BM25F(shared, **params)).equals(expected)
