"""What every kind of scorer in the registry must do. A new one needs no line here, if its defaults will do."""

import functools
import inspect
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs
from effort import mostly_thorough
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from toy_models import encoder, judge

import fts_batch as fts
from fts_batch._kinds import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N_DOCS = 300
DOCS = random_docs(N_DOCS, n_words=120).assign(shop=np.arange(N_DOCS) % 3, stars=np.arange(N_DOCS) % 5 + 0.5)
INDEX = fts.Index.build(DOCS, ["title", "body"], id_column="docno", store=True, positions=True)
TEXTS = ["w1 w2", "w90", "w3 w40 w7", "nothing", "", "w1 w2", "w0 w1"]
QUERIES = pd.DataFrame({"qid": range(7), "query": TEXTS, "shop": [0, 1, 2, 0, 1, 2, 0]})
PAIRS = QUERIES.merge(DOCS.rename(columns={"shop": "its_shop"}), how="cross")
MODELS = {"Embeddings": encoder(), "CrossEncoder": judge()}


def fitted(model):
    bm25 = fts.BM25F(INDEX, weights={"title": 2})
    rows = PAIRS.assign(label=(PAIRS.stars > 3) & (bm25.score(PAIRS) > 0))
    options = {"scorers": {"rm3": fts.RM3(bm25)}, "priors": ["stars"], "retriever": fts.Proximity(bm25)}
    return fts.Reranker(bm25, depth=N_DOCS, model=model, **options).fit(rows)


EXAMPLES = {
    "Hybrid": lambda: fts.Hybrid([bm25 := fts.BM25F(INDEX), fts.RM3(bm25)], weights=[1, 2.5]),
    "TopicScorer": lambda: fts.TopicScorer(INDEX, [3, 5], beta=1, max_iter=10),
    "Embeddings": lambda: fts.Embeddings(INDEX, MODELS["Embeddings"]),
    "CrossEncoder": lambda: fts.CrossEncoder(INDEX, MODELS["CrossEncoder"]),
    "Reranker": lambda: fitted("linear"),
    "BM25F, float64": lambda: fts.BM25F(INDEX, dtype="float64", variant="bm25l"),
    "QueryLikelihood, boosted": lambda: fts.QueryLikelihood(INDEX, mu=20, boost="stars"),
    "TfIdf, boosted by id": lambda: fts.TfIdf(INDEX, boost=DOCS.set_index("docno").stars),
    "RM3, on likelihood": lambda: fts.RM3(fts.QueryLikelihood(INDEX, mu=20)),
    "TopicScorer, q": lambda: example("TopicScorer").replace(method="q"),
    "Embeddings, feedback": lambda: example("Embeddings").replace(feedback=3),
    "Reranker, trees": lambda: fitted("lambdamart"),
    "Neighbours, nested": lambda: fts.Neighbours(fts.Hybrid([example("Proximity"), example("TfIdf")])),
}
NAMES = list(dict.fromkeys([*KINDS, *EXAMPLES]))


@functools.cache
def example(name):
    if name in EXAMPLES:
        return EXAMPLES[name]()
    kind = getattr(fts, name)
    return kind(INDEX if "index" in inspect.signature(kind).parameters else fts.BM25F(INDEX))


@pytest.fixture(params=NAMES, scope="module")
def scorer(request):
    return example(request.param)


@pytest.fixture(scope="module")
def scored(scorer):
    return PAIRS.assign(score=scorer.score(PAIRS))


def given(scorer):
    return {"model": MODELS.get(type(scorer).__name__)}


def assert_same(other, scorer):
    assert_array_equal(other.score(PAIRS), scorer.score(PAIRS))
    assert_frame_equal(other.search(QUERIES), scorer.search(QUERIES), check_exact=True)
    assert other.spec == scorer.spec


def filters():
    """The options of a search, and the mask of the pairs that they let through."""
    words = [(set(row.query.split()), {*row.title.split(), *row.body.split()}) for row in PAIRS.itertuples()]
    n_held, n_asked = np.array([(len(asked & held), len(asked)) for asked, held in words]).T
    has_phrase = [any(f" {row.query} " in f" {text} " for text in (row.title, row.body)) for row in PAIRS.itertuples()]
    some, ids = PAIRS.sample(500, random_state=1), DOCS.docno
    is_some, is_within = PAIRS.index.isin(some.index), PAIRS.shop == PAIRS.its_shop
    is_blank = PAIRS["query"] == ""
    return {
        "none": ({}, PAIRS.qid >= 0),
        "include": ({"include": ids[::2]}, PAIRS.docno.isin(ids[::2])),
        "few": ({"include": ids[:2]}, PAIRS.docno.isin(ids[:2])),
        "listed": ({"include": some}, is_some),
        "exclude": ({"exclude": ids[::2]}, ~PAIRS.docno.isin(ids[::2])),
        "exclude each": ({"exclude": some}, ~is_some),
        "within": ({"within": "shop"}, is_within),
        "min_match": ({"min_match": 2}, n_held >= 2),
        "all words": ({"min_match": "all"}, n_held == n_asked),
        "phrase": ({"phrases": "whole"}, np.array(has_phrase) | is_blank),
        "between": ({"between": {"stars": ("shop", 3)}}, PAIRS.stars.between(PAIRS.shop, 3)),
        "together": ({"within": "shop", "exclude": some, "min_match": 2}, is_within & ~is_some & (n_held >= 2)),
    }, n_held > 0


FILTERS, HOLDS_A_WORD = filters()


@pytest.mark.parametrize("name", mostly_thorough(FILTERS, ["none", "listed", "within", "between"]))
def test_search_is_the_sorted_scores_under_every_filter(scorer, scored, name):
    everything = scorer.search(QUERIES, N_DOCS)
    is_found = (scored.merge(everything[["qid", "docno", "rank"]], "left")["rank"].notna()).to_numpy()
    assert is_found[HOLDS_A_WORD].all()
    options, is_allowed = FILTERS[name]
    ranked = scored[is_found & is_allowed].sort_values(["qid", "score"], ascending=[True, False], kind="stable")
    columns, lowest = ["qid", "docno", "score"], float(ranked.score.iloc[len(ranked) // 3])
    for k, min_score in ((3, None), (N_DOCS, None), (40, lowest)):
        expected = (ranked if min_score is None else ranked[ranked.score >= min_score]).groupby("qid").head(k)
        run = scorer.search(QUERIES, k, min_score=min_score, **options)
        assert run[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist() != []


OPERATORS = ["+w1 w2 -w3", "w9*", "+(w3 w40) w7^2", "title:w0 w5", '"w0 w1" w4', '-"w0 w0" w0 w11~', "-w1"]


@pytest.mark.parametrize(
    "name", mostly_thorough(["none", "include", "few", "listed", "exclude each", "within", "between"], ["between"])
)
def test_operators_collapsing_and_counts_go_with_every_filter(scorer, name):
    queries, (options, is_allowed) = QUERIES.assign(query=OPERATORS), FILTERS[name]
    pairs = PAIRS.assign(query=np.repeat(OPERATORS, N_DOCS))
    pairs["score"] = scorer.score(pairs, syntax=True)
    words = " " + pairs.title + " " + pairs.body + " "
    is_ruled_out = ~words.str.contains(" w1 ") | words.str.contains(" w3 ")
    assert pairs.score.isna()[pairs.qid == 0].tolist() == is_ruled_out[pairs.qid == 0].tolist()
    everything = scorer.search(queries, N_DOCS, syntax=True)
    is_found = pairs.merge(everything[["qid", "docno", "rank"]], "left")["rank"].notna()
    hits = pairs[is_found & is_allowed].sort_values(["qid", "score"], ascending=[True, False], kind="stable")
    assert not hits.score.hasnans
    for k, most in ((4, None), (4, 1), (7, 2)):
        run = scorer.search(queries, k, syntax=True, collapse=most and {"stars": most}, **options)
        expected = hits.groupby(["qid", "stars"]).head(most or N_DOCS).groupby("qid").head(k)
        assert run.iloc[:, :3].to_numpy().tolist() == expected[["qid", "docno", "score"]].to_numpy().tolist() != []
    lowest = float(hits.score.median())
    assert scorer.count(queries, syntax=True, **options).hits.tolist() == np.bincount(hits.qid, minlength=7).tolist()
    facets = scorer.count(queries, by="stars", syntax=True, min_score=lowest, **options).set_index(["qid", "stars"])
    assert facets.hits.to_dict() == hits[hits.score >= lowest].groupby(["qid", "stars"]).size().to_dict()


def test_a_pair_has_one_score_in_any_batch(scorer, scored):
    for size in (1, 7, 900):
        some = scored.sample(size, replace=True, random_state=size)
        assert scorer.score(some).equals(some.score)
    assert scored.score.dtype == scorer.dtype


def test_unknown_ids_and_empty_tables(scorer):
    pairs = pd.DataFrame({"query": "w1", "docno": ["absent", "d1"]})
    assert scorer.score(pairs, missing="nan").isna().tolist() == [True, False]
    with pytest.raises(ValueError, match="'absent'"):
        scorer.score(pairs)
    assert scorer.score(pairs[:0]).empty
    assert list(scorer.explain(pairs[:0])) == list(scorer.explain(pairs[1:]))
    assert scorer.search([]).empty
    assert_frame_equal(scorer.search(QUERIES[:0]), scorer.search(QUERIES)[:0])


def test_an_explanation_sums_to_the_score(scorer, scored):
    some = scored.sample(200, random_state=2)
    sums = scorer.explain(some).contribution.groupby(level=0).sum().reindex(some.index, fill_value=0)
    assert_allclose(sums, some.score, rtol=1e-4, atol=1e-5)


def test_a_documents_text_scores_as_the_document_does(scorer, scored):
    some = scored.sample(200, random_state=3)
    if isinstance(scorer, fts.Neighbours):
        with pytest.raises(TypeError, match="only indexed documents"):
            scorer.score_texts(some)
    elif isinstance(scorer, fts.TopicScorer):  # Text is folded in, which a fit that was cut short only comes near to.
        assert np.corrcoef(scorer.score_texts(some), some.score)[0, 1] > 0.8
    else:
        expected = some.score / (some.stars ** np.sign(some.score) if "boost" in scorer.params else 1)
        assert_allclose(scorer.score_texts(some), expected, rtol=1e-5, atol=1e-6)
        assert scorer.score_texts(some[:0]).empty


def test_a_spec_is_json_that_gives_the_scorer_again(scorer):
    text = json.dumps(scorer.spec, allow_nan=False)
    assert json.loads(text) == scorer.spec
    assert scorer.spec["kind"] == type(scorer).__name__
    assert_same(fts.load_scorer(text, INDEX, given=given(scorer)), scorer)


def test_a_saved_scorer_equals_the_original_on_its_documents_alone(scorer, tmp_path):
    scorer.save(tmp_path)
    rebuilt = fts.Index.build(DOCS, ["title", "body"], id_column="docno", store=True, positions=True)
    assert_same(fts.load_scorer(tmp_path, rebuilt, given=given(scorer), n_jobs=1), scorer)
    smaller = INDEX.drop(["d3"])
    with pytest.raises(ValueError, match=f"{tmp_path.name} was saved for another index"):
        fts.load_scorer(tmp_path, smaller, given=given(scorer))
    refreshed = fts.load_scorer(tmp_path, smaller, given=given(scorer), refresh=True)
    assert_frame_equal(
        refreshed.search(QUERIES), fts.load_scorer(scorer.spec, smaller, given=given(scorer)).search(QUERIES)
    )


def test_replace_makes_a_copy_and_names_an_unknown_parameter(scorer):
    copy = scorer.replace(**scorer.params)
    assert copy is not scorer
    assert_same(copy, scorer)
    with pytest.raises(TypeError, match="no parameter 'k9'"):
        scorer.replace(k9=1)


def test_it_prints_briefly_and_pickles(scorer):
    assert repr(scorer).startswith(f"{type(scorer).__name__}(")
    assert len(repr(scorer)) < 1500
    if type(scorer).__name__ not in MODELS:
        assert_same(pickle.loads(pickle.dumps(scorer)), scorer)
