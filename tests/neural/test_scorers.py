import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from toy_models import WordModel, encoder, judge, unit

import fts_batch as fts

QUERIES = pd.DataFrame({"qid": [7, 8, 9], "query": ["w1 w2", "w3 w0", "w1 w2"], "shelf": [0, 1, 2]})


@pytest.fixture(params=["plain", "feedback", "cross"])
def case(request, stored, table):
    """A scorer, and every pair with the score that it should get."""
    pairs = QUERIES.merge(table, how="cross", suffixes=("", "_doc"))
    if request.param == "cross":
        scores = judge()(list(zip(pairs["query"], pairs.text, strict=True)))
        return fts.CrossEncoder(stored, judge()), pairs.assign(score=scores)
    queries, docs = unit(encoder()(QUERIES["query"])), unit(encoder()(table.text))
    if n := 4 * (request.param == "feedback"):
        queries = unit(queries + docs[np.argsort(-queries @ docs.T)[:, :n]].mean(axis=1))
    scores = (queries[:, None] * docs).sum(axis=2).ravel()
    return fts.Embeddings(stored, encoder()).replace(feedback=n), pairs.assign(score=scores)


def test_pairs_get_the_models_scores(case):
    scorer, pairs = case
    pairs = pairs.sample(600, replace=True, random_state=0)
    np.testing.assert_allclose(scorer.score(pairs), pairs.score, atol=1e-6)


def test_a_reranker_learns_from_the_scorer(case, stored):
    scorer, pairs = case
    rows = pairs[["qid", "query", "docno"]]
    bm25 = fts.BM25F(stored)
    np.testing.assert_allclose(fts.features(rows, bm25, scorers={"model": scorer})["model"], pairs.score, atol=1e-6)
    # Three queries teach too little, and copies of them teach no more.
    rows = pd.concat([rows.assign(qid=rows.qid + 10 * n, query=rows["query"] + f" w{20 + n}") for n in range(10)])
    rows = rows.reset_index(drop=True)
    scores = scorer.score(rows)
    rows["label"] = (scores > scores.quantile(0.8)).astype(int)
    run = fts.Reranker(bm25, scorers={"model": scorer}).fit(rows).rerank(rows, keep=True)
    assert run[run["rank"] <= 5].label.all()


def test_weighted_terms_are_refused(case):
    with pytest.raises(TypeError, match="not weighted terms"):
        case[0].search(pd.DataFrame({"qid": [1], "term": "w1", "weight": 1.0}))


@pytest.mark.parametrize("kind", [fts.Embeddings, fts.CrossEncoder])
def test_text_that_is_not_stored_is_refused_with_the_remedy(index, kind):
    with pytest.raises(ValueError, match="Build it with store="):
        kind(index, encoder())


def test_a_cross_encoder_searches_many_documents_only_if_they_are_listed():
    index = fts.Index.build(pd.DataFrame({"text": ["a"] * 1001}), ["text"], store=True)
    with pytest.raises(ValueError, match="include="):
        fts.CrossEncoder(index, judge()).search("a")


def test_lists_missing_cells_and_zero_vectors_are_read():
    docs, log = pd.DataFrame({"a": [["x y", "z"], None, None], "b": ["p", "q", None]}), []
    index = fts.Index.build(docs, ["b"], store=True)
    fts.Embeddings(index, encoder(log=log), fields=["a", "b"])
    assert sorted(log) == ["", "q", "x y z p"]
    run = fts.Embeddings(index, lambda texts: [[1, 0]], vectors=[[-3, 0], [0, 0], [3, 4]]).search("x")
    assert run.score.tolist() == pytest.approx([0.6, 0, -1])


def test_an_empty_index_finds_nothing(table):
    index = fts.Index.build(table[:0], ["title"], store=True)
    assert fts.Embeddings(index, encoder(), feedback=2).search("a").empty
    assert fts.CrossEncoder(index, judge()).search("a").empty


@pytest.mark.parametrize(
    ("model", "vectors", "message"),
    [
        (encoder(), np.ones((149, 20)), r"shape \(150, dimensions\)"),
        (encoder(), np.ones(150), "shape"),
        (encoder(), np.ones((150, 0)), "shape"),
        (encoder(), np.full((150, 20), "1"), "must be numbers"),
        (encoder(), np.full((150, 20), np.nan), "NaN"),
        (encoder(), np.full((150, 20), np.inf, np.float16), "infinity"),
        (encoder(), np.ones((150, 21)), "20 dimensions"),
        (lambda texts: np.full((len(texts), 2), np.nan), None, "NaN"),
        (lambda texts: [[1.0]], None, "shape"),
        (lambda texts: [[1.0] * len(text) for text in texts], None, "shape"),
    ],
)
def test_bad_vectors_are_refused(stored, model, vectors, message):
    with pytest.raises(ValueError, match=message):
        fts.Embeddings(stored, model, vectors=vectors).search("a")


def test_a_missing_extra_or_folder_is_named(stored, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ImportError, match=r"fts-batch\[neural\]"):
        fts.Embeddings(stored)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        fts.Embeddings(stored, str(tmp_path / "none"))


@pytest.mark.slow
def test_a_function_needs_no_torch():
    code = """
import sys, pandas as pd, fts_batch as fts
index = fts.Index.build(pd.DataFrame({"text": ["a"]}), ["text"])
assert len(fts.Embeddings(index, lambda texts: [[1]], vectors=[[1]]).search("a")) == 1
assert not {"torch", "sentence_transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_blank_query_finds_nothing(stored):
    embeddings = fts.Embeddings(stored, encoder())
    for scorer in (embeddings, fts.Hybrid([fts.BM25F(stored), embeddings])):
        assert scorer.search(["", "w1", None, " "], 2).qid.tolist() == [1, 1]


def test_a_reranker_names_the_scorers_that_are_lacking_or_not_those_that_it_was_fitted_with(stored, tmp_path):
    bm25, embeddings = fts.BM25F(stored), fts.Embeddings(stored, encoder())
    neural = {"retriever": embeddings, "scorers": {"both": fts.Hybrid([bm25, embeddings.replace(feedback=3)])}}
    qrels = embeddings.search(QUERIES, 3)[["qid", "docno"]].assign(label=1)
    fts.Reranker(bm25, **neural).fit(QUERIES, qrels).save(tmp_path)
    with pytest.raises(ValueError, match=r"given={'model': "):
        fts.Reranker.load(tmp_path, stored)
    with warnings.catch_warnings(action="error"):
        fts.Reranker.load(tmp_path, stored, **neural)
    with pytest.raises(ValueError, match=r"another scorers\['both'\].*feedback=3"):
        fts.Reranker.load(tmp_path, stored, **neural | {"scorers": {"both": fts.Hybrid([bm25, embeddings])}})


@pytest.fixture(scope="module")
def oak():
    return fts.Index.build(pd.DataFrame({"text": ["oak"]}), ["text"], store=True)


@pytest.mark.parametrize(
    ("name", "declared", "prompts", "read"),
    [
        ("a/b", {}, None, ["oak", "elm"]),
        ("a/b", {"query": "q ", "document": "", "passage": "p "}, None, ["p oak", "q elm"]),
        ("a/b", {"query": "q ", "document": "d "}, {"query": ""}, ["d oak", "elm"]),
        ("a/b", {}, {"query": "q ", "passage": "p "}, ["p oak", "q elm"]),
        ("intfloat/e5-small-v2", {"query": "", "document": ""}, None, ["passage: oak", "query: elm"]),
        ("intfloat/multilingual-e5-large", {}, {"document": "query: "}, ["query: oak", "query: elm"]),
        ("intfloat/multilingual-e5-large-instruct", {}, None, ["oak", "elm"]),
        ("intfloat/e5-small-v2", {}, "declared", ["oak", "elm"]),
    ],
)
def test_texts_get_the_given_prompts_or_else_the_models_own(oak, monkeypatch, tmp_path, name, declared, prompts, read):
    model = WordModel(prompts=declared, name=name)
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *_: model)
    fts.Embeddings(oak, model, prompts=prompts).search("elm")
    fts.Embeddings(oak, name, prompts=prompts).save(tmp_path)
    fts.load_scorer(tmp_path, oak).search("elm")
    assert model.log == read * 2


def test_a_folder_of_e5_gets_its_prompts_unless_it_declares_others(oak, monkeypatch, tmp_path):
    model = WordModel()
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *_: model)
    (folder := tmp_path / "e5-base-v2").mkdir()
    fts.Embeddings(oak, folder)
    model.prompts = {"document": "text: "}
    (folder / "config_sentence_transformers.json").write_text('{"prompts": {"document": "text: "}}')
    fts.Embeddings(oak, folder)
    assert model.log == ["passage: oak", "text: oak"]


def test_a_cache_keeps_each_prompts_vectors_apart(oak, tmp_path):
    log = []
    for prompts in (None, {"document": "a "}, {"document": "b "}, {"document": "a ", "query": "q "}):
        fts.Embeddings(oak, encoder(log=log), prompts=prompts, cache=tmp_path, model_id="toy")
    assert log == ["oak", "a oak", "b oak"]


def test_the_similarity_is_the_models_own_when_it_is_loaded_named_cached_or_saved(oak, monkeypatch, tmp_path):
    model, loads = WordModel("dot"), []
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *_: loads.append(1) or model)
    query, doc = model.encode_query(["elm", "oak"], False)
    for given in (model, "a/b", "a/b"):
        embeddings = fts.Embeddings(oak, given, cache=tmp_path / "cache")
        assert embeddings.search("elm").score[0] == pytest.approx(query @ doc)
    assert len(loads) == 1
    embeddings.save(tmp_path / "saved")
    assert fts.load_scorer(tmp_path / "saved", oak).search("elm").score[0] == pytest.approx(query @ doc)
    assert embeddings.replace(feedback=1).search("elm").score[0] == pytest.approx((query + doc) @ doc)
    cosine = query @ doc / np.linalg.norm(query) / np.linalg.norm(doc)
    assert embeddings.replace(similarity="cosine").search("elm").score[0] == pytest.approx(cosine)


def test_given_vectors_keep_their_lengths_for_the_dot_product(oak):
    options = {"model": lambda texts: [[2, 0]], "vectors": [[3, 4]]}
    assert fts.Embeddings(oak, similarity="dot", **options).search("elm").score[0] == 6
    with pytest.raises(ValueError, match="Pass vectors= again"):
        fts.Embeddings(oak, **options).replace(similarity="dot")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": "query: "}, "prompts must be a dict"),
        ({"prompts": {"query": None}}, "prompts must be a dict"),
        ({"prompts": {"doc": "d "}}, r"the keys \['doc'\]"),
        ({"prompts": {"document": "d ", "passage": "p "}}, "the keys"),
        ({"similarity": "euclidean"}, "similarity must be one of"),
        ({"truncate": 256}, "truncate must be True or False"),
        ({"model": WordModel("manhattan")}, "manhattan distance.*Pass similarity="),
    ],
)
def test_bad_settings_are_refused(oak, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fts.Embeddings(oak, **{"model": encoder()} | options)


@pytest.mark.parametrize("options", [{"prompts": {"document": "d "}}, {"similarity": "dot"}, {"truncate": True}])
def test_saved_vectors_are_not_used_under_other_settings(oak, tmp_path, options):
    fts.Embeddings(oak, model := WordModel()).save(tmp_path)
    with pytest.raises(ValueError, match=f"saved with {next(iter(options))}="):
        fts.Embeddings.load(tmp_path, oak, model, **options)
    refreshed = fts.Embeddings.load(tmp_path, oak, model, refresh=True, **options)
    assert (refreshed.vectors == fts.Embeddings(oak, model, **options).vectors).all()
