import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fts_batch import (
    BM25F,
    RM3,
    Index,
    QueryLikelihood,
    Reranker,
    TfIdf,
    compare,
    evaluate,
    features,
    fuse,
    negatives,
    tune,
)

MODELS = ["linear", "lambdamart"]


@pytest.fixture(scope="module")
def log(bm25):
    """No qid, each pair twice with another ctr and label, and gaps. A click follows the ctr."""
    asked = pd.DataFrame({"qid": range(30), "query": [f"w{n} w{n + 1} unseen" for n in range(30)]})
    pairs, random = bm25.search(asked, 8).merge(asked)[["query", "docno"]], np.random.default_rng(0)
    rows = pd.concat([pairs, pairs], ignore_index=True).assign(ctr=lambda own: random.random(len(own)))
    return rows.assign(clicks=(rows.ctr > 0.7).astype(int), ctr=rows.ctr.mask(rows.index % 29 == 0), note="kept")


def ndcg(rows, **options):
    return evaluate(rows, label="clicks", **options)["nDCG@10"]


def in_arrow(rows):
    return pa.Table.from_pandas(rows, preserve_index=False).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("model", MODELS)
def test_an_own_column_is_learned_whatever_the_order_and_types(bm25, log, model):
    reranker = Reranker(bm25, columns=["ctr"], model=model)
    other = in_arrow(log.sample(frac=1, random_state=1).astype({"clicks": bool}))
    first, second = (reranker.cross_validate(rows, label="clicks", folds=2) for rows in (log, other))
    assert ndcg(first) == ndcg(second) > 0.9 > ndcg(reranker.rerank(log, keep=True))
    assert sorted(first.score) == sorted(second.score)
    run = reranker.fit(other, label="clicks").rerank(log, keep=True)
    assert list(run.columns) == [*log.columns, "score", "rank"]
    assert len(run) == len(log)
    assert run.score.equals(reranker.score(run))
    assert run["rank"].tolist() == run.groupby("query").score.rank(method="first", ascending=False).tolist()
    assert reranker.importances_.index[0] == "ctr"
    assert reranker.importances_.sum() == pytest.approx(1)
    assert reranker.rerank(log[:0], keep=True).dtypes.equals(run.dtypes)


def test_only_the_linear_model_takes_labels_that_are_not_whole(bm25, log):
    rows = log.assign(label=log.clicks * 0.3)
    assert ndcg(Reranker(bm25, columns="ctr").fit(rows).rerank(rows, keep=True)) > 0.9
    with pytest.raises(ValueError, match="whole numbers"):
        Reranker(bm25, model="lambdamart").fit(rows)


@pytest.mark.parametrize("model", [None, *MODELS])
def test_contributions_sum_to_the_score_and_text_scores_as_if_indexed(bm25, docs, log, model):
    reranker = Reranker(bm25, columns=["ctr"], scorers={"rm3": RM3(bm25)}, model=model or "linear")
    if model:
        reranker.fit(log, label="clicks")
    rows = log.join(docs.set_index("docno"), on="docno")[3:200:40]
    parts, scores = reranker.explain(rows), reranker.score(rows)
    np.testing.assert_allclose(parts.groupby(level=0).contribution.sum(), scores, rtol=1e-5)
    if model:
        np.testing.assert_allclose(parts[parts.feature == "ctr"].value, rows.ctr, rtol=1e-6)
    np.testing.assert_allclose(reranker.score_texts(rows.drop(columns="docno")), scores, rtol=1e-5)
    np.testing.assert_allclose(reranker.score_texts(in_arrow(rows[:1])), scores[:1], rtol=1e-5)
    assert reranker.explain(rows[:0]).empty


def test_a_custom_scorer_sees_the_whole_row(bm25, log):
    class Rate:
        def score(self, pairs):
            return pairs.ctr

    own, custom = Reranker(bm25, columns=["ctr"]), Reranker(bm25, scorers={"rate": Rate()})
    assert (
        custom.fit(log, label="clicks")
        .rerank(in_arrow(log))
        .score.equals(own.fit(log, label="clicks").rerank(log).score)
    )
    np.testing.assert_allclose(features(in_arrow(log), bm25, columns=["ctr"]).ctr, log.ctr, rtol=1e-6)


def test_search_needs_the_columns_on_the_queries(bm25, log):
    reranker = Reranker(bm25, columns=["ctr"]).fit(log, label="clicks")
    with pytest.raises(ValueError, match=r"'ctr'.*rerank"):
        reranker.search(["w1"])
    asked = pd.DataFrame({"qid": [7, 3], "query": ["w1", "w2"], "ctr": [0.1, 0.9]})
    run = reranker.search(asked)
    assert run.score.equals(reranker.score(run.merge(asked)))
    assert reranker.rerank(run, asked).equals(run)


def test_the_retriever_finds_the_candidates(bm25):
    found = set(RM3(bm25).search("w40", 300).docno)
    assert (
        set(Reranker(bm25, retriever=RM3(bm25)).search("w40", 300).docno) == found > set(bm25.search("w40", 300).docno)
    )


def test_mistakes_are_named(bm25, docs, log):
    with pytest.raises(ValueError, match="no column 'ctr'"):
        Reranker(bm25, columns=["ctr"]).fit(log.drop(columns="ctr"), label="clicks")
    with pytest.raises(TypeError, match="'note'"):
        features(log, bm25, columns=["note"])
    with pytest.raises(ValueError, match="is the label"):
        Reranker(bm25, columns=["clicks"]).fit(log, label="clicks")
    with pytest.raises(ValueError, match="'rank' would replace"):
        Reranker(bm25, columns=["rank"]).rerank(log.assign(rank=1), keep=True)
    with pytest.raises(ValueError, match="one index"):
        Reranker(bm25, retriever=BM25F(Index.build(docs[::-1], ["body"], id_column="docno")))


def test_the_index_is_enough_to_load(index, log, tmp_path):
    bm25 = BM25F(index, weights={"title": 3}, k1=0.9, dtype="float64")
    scorers = {
        "rm3": RM3(BM25F(index, b=0.2), n_docs=3),
        "cos": TfIdf(index, sublinear=True),
        "ql": QueryLikelihood(index, mu=9),
    }
    reranker = Reranker(bm25, scorers=scorers, columns=["ctr"], retriever=RM3(bm25)).fit(log, label="clicks")
    reranker.save(tmp_path)
    loaded, asked = Reranker.load(tmp_path, index), pd.DataFrame({"qid": [1], "query": "w40", "ctr": 0.5})
    assert loaded.score(log).equals(reranker.score(log))
    assert loaded.search(asked, 99).equals(reranker.search(asked, 99))
    assert loaded.importances_.equals(reranker.importances_)


def test_boosts_that_were_passed_in_are_saved_wherever_they_stand(index, bm25, log, tmp_path):
    boosted = BM25F(index, boost=pd.Series(range(len(index)), index.ids))
    for options in ({"bm25": boosted}, {"retriever": boosted}, {"scorers": {"own": RM3(boosted)}}):
        reranker = Reranker(**{"bm25": bm25} | options, depth=5).fit(log, label="clicks")
        reranker.save(tmp_path, overwrite=True)
        assert Reranker.load(tmp_path, index).search("w1 w40").equals(reranker.search("w1 w40"))


def test_stored_columns_are_priors_that_load_again(docs, log, tmp_path):
    docs = docs.assign(stars=np.arange(len(docs)) % 5)
    bm25 = BM25F(Index.build(docs, ["title", "body"], id_column="docno", store=["stars"]))
    rows = log.merge(docs).assign(label=lambda own: own.stars)
    assert features(log, bm25, priors="stars").stars.tolist() == log.merge(docs, "left").stars.tolist()
    reranker = Reranker(bm25, priors=["stars"]).fit(rows)
    reranker.save(tmp_path)
    assert reranker.importances_.index[0] == "stars"
    assert Reranker.load(tmp_path, index=bm25.index).score(log).equals(reranker.score(log))
    np.testing.assert_allclose(reranker.score_texts(rows), reranker.score(rows), rtol=1e-5)


def test_one_table_measures_as_a_run_and_its_judgments(log):
    rows = log.drop_duplicates(["query", "docno"]).assign(own=lambda own: np.arange(len(own)) % 3, rank=1)
    run, qrels = rows[["query", "docno", "own"]].rename(columns={"own": "score"}), rows[["query", "docno", "clicks"]]
    expected = evaluate(run, qrels.rename(columns={"clicks": "label"}), ["AP", "nDCG@3"], qid="query", per_query=True)
    assert evaluate(rows, measures=["AP", "nDCG@3"], score="own", label="clicks", per_query=True).equals(expected)
    assert ndcg(rows, qrels=qrels, score="own", qid="query") == ndcg(rows, score="own")


@pytest.mark.parametrize("labels", [[1, 0], [0, 1]])
def test_a_tie_that_ids_cannot_break_never_flatters(labels):
    rows = pd.DataFrame({"qid": 1, "score": 0, "label": labels})
    assert evaluate(rows, measures="RR").RR == evaluate(rows.assign(docno="a"), measures="RR").RR == 0.5


def test_tuning_on_candidates_ranks_only_those(index, log):
    rows = log.assign(clicks=lambda own: BM25F(index, weights={"title": 8}).score(own).round().astype(int))
    options = {"label": "clicks", "n_trials": 12}
    tuned = tune(BM25F(index), candidates=rows, **options)
    assert tuned.trials.score[0] == pytest.approx(ndcg(rows.assign(score=BM25F(index).score(rows))))
    assert tuned.cv_score == pytest.approx(ndcg(tuned.cv_run))
    assert tuned.cv_score > tuned.trials.score[0]
    assert tune(BM25F(index), in_arrow(rows[::-1]), **options).trials.equals(tuned.trials)

    rows = rows.assign(qid=pd.factorize(rows["query"])[0])
    qrels, asked = rows[["qid", "docno", "clicks"]], rows[["qid", "query"]].drop_duplicates()
    tuned = tune(BM25F(index), asked, qrels, candidates=rows[::3], **options)
    assert len(tuned.cv_run) == len(rows[::3].drop_duplicates(["qid", "docno"]))
    assert tuned.cv_score == pytest.approx(ndcg(tuned.cv_run, qrels=qrels))


def test_polars_in_gives_polars_out(bm25, log):
    rows, priors = pl.from_pandas(log), pd.DataFrame({"docno": bm25.index.ids, "age": np.arange(len(bm25.index))})
    reranker = Reranker(bm25, columns=["ctr"], priors=pl.from_pandas(priors)).fit(rows, label="clicks")
    expected = Reranker(bm25, columns=["ctr"], priors=priors.set_index("docno")).fit(log, label="clicks")
    run = reranker.rerank(rows, keep=True)
    assert run.equals(pl.from_pandas(expected.rerank(log, keep=True)))
    assert ndcg(run) == ndcg(run.to_pandas())
    assert reranker.explain(rows[:1])["contribution"].sum() == pytest.approx(reranker.score(rows[:1])[0], rel=1e-5)

    found = bm25.search(asked := pl.DataFrame({"qid": ["a"], "query": ["w1"]}), 4)
    qrels = found[:1].select("qid", "docno", label=1)
    assert negatives(bm25, asked, qrels, 3)["negative"].to_list() == found["docno"][1:].to_list()
    assert compare({"one": found, "fused": fuse([found, found])}, qrels)["mean"].to_list() == [1, 1]


@pytest.fixture(scope="module")
def noisy_visits():
    """Twenty queries have ten documents each, with noise for labels. Each query comes six times, in other spellings."""
    random = np.random.default_rng(0)
    pairs = pd.DataFrame({"word": np.repeat([f"item{letter}" for letter in "abcdefghijklmnopqrst"], 10)})
    pairs = pairs.assign(
        docno=pairs.index, label=random.permuted(np.tile([1, 1, 1] + [0] * 7, (20, 1)), axis=1).ravel()
    )
    fields = {
        f"field{number}": [f"{word} " * random.integers(4) + "pad " * random.integers(9) for word in pairs.word]
        for number in range(8)
    }
    bm25 = BM25F(Index.build(pairs.assign(**fields, field8=pairs.word), [*fields, "field8"]), n_jobs=1)
    spellings = ["{} sale", "{} sale", " {}  sale", "{} SALE", "sale {}", "{}, sale!"]
    visits = pd.concat(
        pairs.assign(qid=pairs.word + str(visit), query=pairs.word.map(spelling.format))
        for visit, spelling in enumerate(spellings)
    )
    return bm25, visits.reset_index(drop=True)


@pytest.mark.parametrize("method", [*MODELS, "tune"])
@pytest.mark.parametrize("form", ["visits", "texts", "qrels"])
def test_noise_stays_at_chance_however_queries_repeat(noisy_visits, method, form):
    bm25, visits = noisy_visits
    tables = {
        "visits": [visits],
        "texts": [visits.drop(columns="qid")],
        "qrels": [visits[["qid", "query"]].drop_duplicates(), visits[["qid", "docno", "label"]]],
    }[form]
    if method == "tune":
        run = tune(bm25, *tables, n_trials=20, folds=3).cv_run
    else:
        run = Reranker(bm25, model=method).cross_validate(*tables, folds=3)
    assert run.groupby("docno").score.nunique().max() == 1  # One model ranked all of a query's visits.
    scored = visits.merge(run[["docno", "score"]].drop_duplicates())
    by_chance = 0.3 * (1 / np.log2(np.arange(2, 12))).sum() / (1 / np.log2(np.arange(2, 5))).sum()
    assert evaluate(scored).iloc[0] == pytest.approx(by_chance, abs=0.08)


def test_visits_of_one_query_are_too_few_for_folds(noisy_visits):
    bm25, visits = noisy_visits
    with pytest.raises(ValueError, match="different words, but there are 1"):
        Reranker(bm25).cross_validate(visits[visits.word == "itema"])
