import math
from concurrent.futures import ThreadPoolExecutor

import bm25s
import numpy as np
import pandas as pd
import pytest
import reference
from corpora import all_scores, analyzers, frames, scorer_of, texts
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fts_batch import BM25F, Index, bm25_score, score_frame

RUST = ("rust rust db", "rust db lang", "python db tool")
options = st.fixed_dictionaries(
    {
        "weights": st.dictionaries(st.sampled_from(["title", "body"]), st.sampled_from([0, 0.5, 5])),
        "b": st.dictionaries(st.sampled_from(["title", "body"]), st.sampled_from([0, 0.3, 1])),
        "piece_weight": st.sampled_from([1, 0.25]),
        "k1": st.sampled_from([0, 1.2, 9]),
        "variant": st.sampled_from(["lucene", "robertson", "atire", "bm25l", "bm25+"]),
    }
)


def test_known_scores():
    scorer = scorer_of(*RUST)
    assert_allclose(all_scores(scorer, "rust"), [math.log(1.6) * 5 / 3.5, math.log(1.6), 0], rtol=1e-6)
    assert (all_scores(scorer, "rust rust") == 2 * all_scores(scorer, "rust")).all()
    assert bm25_score(["rust"], {"rust": 2}, 3, 3, {"rust": 2}, 3) == pytest.approx(math.log(1.6) * 5 / 3.5)


def test_nothing_in_common_scores_zero():
    assert not all_scores(scorer_of(*RUST), "").any()
    assert not all_scores(scorer_of(*RUST), "zzz").any()
    assert all_scores(scorer_of("", "", b=1), "oak").tolist() == [0, 0]
    assert bm25_score(["oak"], {}, 0, 0, {}, 0) == 0
    assert scorer_of().search("oak").empty


def test_frequency_length_and_term_statistic_pull_the_right_way():
    more, less, longer = all_scores(scorer_of("a a b", "a b b", "a b b b"), "a")
    assert more > less > longer
    scorer = scorer_of("rare common", *["other common"] * 999)
    assert all_scores(scorer, "rare")[0] > 5 * all_scores(scorer, "common")[0] > 0
    assert all_scores(scorer_of("oak", "elm"), "oak")[0] > 0


@given(frames, texts, analyzers, options)
def test_every_path_gives_the_plain_formulas_score(docs, query, analyzer, options):
    scorer = BM25F(Index.build(docs, ["title", "body"], analyzer=analyzer), **options)
    scores = all_scores(scorer, query)
    assert_allclose(scores, reference.bm25f(docs, query, analyzer, **options), rtol=1e-5, atol=1e-7)
    assert (scorer.score_matrix(query).toarray()[0] == scores).all()
    assert (scorer.score_texts(docs.assign(query=query)) == scores).all()
    parts = scorer.explain(pd.DataFrame({"query": query, "docno": docs.index}))
    assert_allclose(parts.groupby("docno").contribution.sum().reindex(docs.index, fill_value=0), scores, rtol=1e-5)


@given(frames, texts, st.sampled_from(["bm25l", "bm25+"]), st.sampled_from([0, 0.2, 3]))
def test_delta_enters_as_the_formula_says(docs, query, variant, delta):
    scorer = BM25F(Index.build(docs, ["title", "body"]), variant=variant, delta=delta)
    expected = reference.bm25f(docs, query, scorer.index.analyzer, variant=variant, delta=delta)
    assert_allclose(all_scores(scorer, query), expected, rtol=1e-5)


@pytest.mark.parametrize("variant", ["lucene", "robertson", "atire"])
def test_one_field_agrees_with_bm25s(docs, variant):
    peer = bm25s.BM25(method=variant, dtype="float64")
    peer.index([text.split() for text in docs.body], show_progress=False)
    expected = peer.get_scores(["w0", "w9", "w9", "w80"]) * (1 if variant == "atire" else 2.5)
    ours = scorer_of(*docs.body, variant=variant, dtype="float64")
    assert_allclose(all_scores(ours, "w0 w9 w9 w80"), expected, rtol=1e-6)


def test_explain_shows_twenty_body_hits_beating_one_title_hit():
    counts = {"title": [[1], [0]], "body": [[0], [20]]}
    index = Index.from_counts(counts, ["oak"], lengths={"title": [1, 8.6], "body": [580, 600]})
    scorer = BM25F(index, weights={"title": 5}, b={"title": 0.3})
    parts = scorer.explain(pd.DataFrame({"query": "oak", "docno": [0, 1]}))
    assert " ".join(parts) == "query docno term field tf norm_tf weight idf contribution"
    assert_allclose(parts.norm_tf, [1.3115, 19.749], rtol=1e-4)
    assert_allclose(parts.norm_tf * parts.weight, [6.557, 19.749], rtol=1e-4)
    assert parts.contribution[1] > parts.contribution[0]


def test_a_million_shuffled_pairs_keep_their_order(bm25, queries):
    random = np.random.default_rng(0)
    asked, rows = random.integers(len(queries), size=10**6), random.integers(400, size=10**6)
    pairs = pd.DataFrame({"query": queries["query"].array.take(asked), "docno": bm25.index.ids[rows]})
    pairs.index = pairs.index[::-1]
    scores = bm25.score(pairs)
    assert scores.index.equals(pairs.index)
    assert (scores == bm25.score_matrix(queries).toarray()[asked, rows]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pairs_that_are_sorted_by_document_get_the_bits_of_those_taken_one_by_one(index, queries, dtype):
    scorer = BM25F(index, weights={"body": 0.7}, dtype=dtype, n_jobs=1)
    few = queries.merge(pd.DataFrame({"docno": [*index.ids[::2], "nope"]}), how="cross")
    many = few.sample(70_000, replace=True, random_state=0)
    assert scorer.score(many, missing="nan").equals(scorer.score(few, missing="nan")[many.index])


@pytest.mark.parametrize("dtype", ["object", "category", "string[pyarrow]"])
def test_pairs_of_any_column_type_score_alike(bm25, dtype):
    pairs = pd.DataFrame({"q": ["w1", None, "w2 w1", "w1"], "d": ["d3", "d1", "d3", "d9"]}, dtype=dtype)
    expected = [all_scores(bm25, "w1")[3], 0, all_scores(bm25, "w1 w2")[3], all_scores(bm25, "w1")[9]]
    assert bm25.score(pairs, query="q", doc="d").tolist() == expected
    assert bm25.score(pairs[:0], query="q", doc="d").dtype == np.float32


def test_a_categorical_with_only_missing_queries_scores_0(bm25):
    queries = pd.Categorical([None, None], pd.Index(["w1"], dtype=object))
    assert bm25.score(pd.DataFrame({"query": queries, "docno": ["d3", "d1"]})).tolist() == [0, 0]


def test_whole_floats_match_integer_ids():
    scores = scorer_of("oak", "elm").score(pd.DataFrame({"query": "elm", "docno": [1.0, None, 7]}), missing="nan")
    assert_allclose(scores, [math.log(2), np.nan, np.nan], rtol=1e-6)


def test_unseen_terms_count_in_new_text():
    score = scorer_of("oak", "elm").score_texts(pd.DataFrame({"query": ["ash"], "text": ["ash"]}))
    assert score[0] == pytest.approx(math.log(1 + 2.5 / 0.5))


def test_score_frame_counts_each_document_once():
    clicks = pd.DataFrame({"query": "rust", "text": [*RUST, RUST[0]], "id": [1, 2, 3, 1]}, index=list("wxyz"))
    expected = pd.Series(all_scores(scorer_of(*RUST), "rust")[[0, 1, 2, 0]], clicks.index, name="score")
    pd.testing.assert_series_equal(score_frame(clicks, ["text"]), expected)
    pd.testing.assert_series_equal(score_frame(clicks, {"text": 1}, id_column="id"), expected)
    with pytest.raises(ValueError, match="different text"):
        score_frame(clicks.assign(id=1), ["text"], id_column="id")


def test_concurrent_callers_agree_and_nothing_is_printed(bm25, queries, capsys):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(bm25.search, [queries] * 8))
    assert all(run.equals(runs[0]) for run in runs)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"tilte": 2}}, "unknown field 'tilte'"),
        ({"weights": {"title": -1}}, r"weights\['title'\]"),
        ({"b": 1.5}, "b must be a number from 0 to 1"),
        ({"b": {"body": np.nan}}, r"b\['body'\]"),
        ({"k1": -1}, "k1"),
        ({"k1": np.nan}, "k1"),
        ({"variant": "okapi"}, "variant"),
        ({"delta": 1}, "delta"),
        ({"dtype": "int32"}, "dtype"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_a_bad_parameter_is_named(index, options, message):
    with pytest.raises(ValueError, match=message):
        BM25F(index, **options)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"query": "w1", "docno": ["d1", "nope"]}, "'nope' in row 1.*missing="),
        ({"query": "w1", "docno": [1]}, "integer ids.*text"),
        ({"docno": ["d1"]}, "no column 'query'"),
        ({"query": [3], "docno": ["d1"]}, "'query', row 0"),
    ],
)
def test_bad_pairs_get_an_error_that_names_the_cause(bm25, pairs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bm25.score(pd.DataFrame(pairs))


def test_a_result_too_large_for_memory_is_refused():
    scorer = BM25F(Index.from_counts({"text": np.ones((10**6, 1))}, ["oak"]))
    with pytest.raises(MemoryError, match="chunks"):
        scorer.score_matrix(["oak"] * 10**6)
    with pytest.raises(MemoryError, match="chunks"):
        scorer.search(["oak"] * 10**6, k=10**6)
