import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fts_batch as fts

EXAMINATION = np.array([1, 0.6, 0.4, 0.25, 0.2])
WORDS = [f"w{number}" for number in range(30)]


@pytest.fixture(scope="module")
def shop():
    """Each query has five documents. Those with more stars are the better, and the old system prefers the others."""
    random = np.random.default_rng(0)
    docs = pd.DataFrame({"text": np.repeat(WORDS, 5), "stars": random.random(150)}).rename_axis("docno").reset_index()
    log = docs.rename(columns={"text": "query"}).merge(pd.DataFrame({"showing": range(150)}), how="cross")
    log["position"] = (log.stars + random.normal(0, 0.2, len(log))).groupby([log["query"], log.showing]).rank()
    log["clicked"] = random.random(len(log)) < EXAMINATION[log.position.astype(int) - 1] * (0.4 + 0.4 * log.stars)
    return fts.BM25F(fts.Index.build(docs, "text", id_column="docno", store="stars")), log


def counted(log):
    groups = log.groupby(["query", "docno", "position"]).clicked
    return groups.agg(clicked="sum", shown="size").reset_index().sample(frac=1, random_state=0)


def test_a_biased_logger_does_not_bias_the_model(shop):
    model = fts.click_model(log := shop[1])
    assert_allclose(model.examination, EXAMINATION, rtol=0.1)
    assert model.examination.index.tolist() == [1, 2, 3, 4, 5]
    assert list(model.relevance) == ["query", "docno", "relevance", "clicks", "impressions"]
    by_pair = log.groupby("docno").agg(stars=("stars", "first"), clicks=("clicked", "sum"))
    assert model.relevance.clicks.tolist() == by_pair.clicks.tolist()
    assert abs(model.relevance.relevance - 0.4 - 0.4 * by_pair.stars).mean() < 0.07
    assert fts.plot.examination(model).axes[0].lines[0].get_ydata().tolist() == model.examination.tolist()


def test_examination_is_what_a_general_optimiser_finds(shop):
    rows = counted(shop[1]).assign(shown=lambda rows: rows.shown * 1000, clicked=lambda rows: rows.clicked * 1000)

    def loss(logs):
        looks = rows.shown * np.exp(np.append(0, logs))[rows.position.astype(int) - 1]
        return -(rows.clicked * np.log(looks / looks.groupby(rows.docno).transform("sum"))).sum() / 1e6

    expected = np.exp(np.append(0, optimize.minimize(loss, np.zeros(4)).x))
    assert_allclose(fts.click_model(rows, impressions="shown").examination, expected, rtol=1e-3)


def test_every_form_of_a_log_gives_one_model(shop):
    def relevance(model):
        return pd.DataFrame(model.relevance.to_dict()).sort_values("docno").relevance.to_numpy()

    expected = fts.click_model(log := shop[1], n_jobs=1)
    weighted = log.groupby(["query", "docno", "position", "clicked"]).size().reset_index(name="n")
    for model in (
        fts.click_model(counted(log), impressions="shown"),
        fts.click_model(weighted, weight="n"),
        fts.click_model(log.assign(position=log.position - 1)),
        fts.click_model(log.rename(columns={"query": "qid"})),
        fts.click_model(pl.from_pandas(log)),
        fts.click_model(log, examination=2 * expected.examination),
    ):
        assert_allclose(model.examination, expected.examination)
        assert_allclose(relevance(model), relevance(expected))
    assert fts.click_model(log, n_jobs=2).relevance.equals(expected.relevance)


def test_a_logger_that_never_varies_needs_the_examination(shop):
    log = shop[1].assign(position=shop[1].docno % 5 + 1)
    with pytest.raises(ValueError, match="Pass examination="):
        fts.click_model(log)
    for first in (0, 1):
        given = fts.click_model(log.assign(position=log.position - 1 + first), examination=EXAMINATION.tolist())
        assert given.examination.to_dict() == dict(enumerate(EXAMINATION, first))
    with pytest.warns(UserWarning, match="Too few .* position 3"):
        fts.click_model(log.assign(position=log.position.mask(log.position < 3, (log.docno + log.showing) % 2 + 1)))
    with pytest.raises(ValueError, match="no value above 0 for position 3"):
        fts.click_model(log, examination=[1, 0.5])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": [1, None]}, "'position', row 1: nan is not a number"),
        ({"position": [1, 1]}, "never varies"),
        ({"position": [1, -1]}, "'position', row 1: -1 is negative"),
        ({"position": [1, 1e300]}, "row 1: .* is not a position"),
        ({"query": ["w0", ""]}, "no query in row 1"),
        ({"query": ["w0", " \t"]}, "no query in row 1"),
        ({"query": ["w0", None]}, "no query in row 1"),
        ({"clicked": [0, 2]}, "row 1: 2 is more clicks than the row has impressions"),
        ({"clicked": [0, 0]}, "no result was clicked"),
        ({"clicked": [1, 1]}, "every result was clicked"),
        ({"docno": [0, None]}, "'docno'"),
    ],
)
def test_a_bad_log_is_named(shop, changes, message):
    log = pd.DataFrame({"query": "w0", "docno": 0, "position": [1, 2], "clicked": [1, 0]} | changes)
    for call in (fts.click_model, fts.Reranker(shop[0]).fit):
        with pytest.raises(ValueError, match=message):
            call(log, label="clicked", position="position")


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_a_reranker_learns_the_relevance_and_not_the_old_order(shop, model):
    bm25, log = shop[0], shop[1].assign(qid=shop[1]["query"] + "/" + shop[1].showing.astype(str))
    reranker, pairs = fts.Reranker(bm25, priors="stars", model=model), log.drop_duplicates("docno")
    assert reranker.fit(log, label="clicked", position=None).score(pairs).corr(pairs.stars) < -0.7
    scores = reranker.fit(log, label="clicked", position="position").score(pairs)
    assert scores.corr(pairs.stars) > 0.7
    assert reranker.fit(log, label="clicked").score(pairs).equals(scores)
    reranker.fit(counted(log), label="clicked", position="position", impressions="shown")
    assert_allclose(reranker.score(pairs), scores, rtol=1e-4)

    run = reranker.cross_validate(log, label="clicked", position="position")
    assert len(run) == len(log)
    assert run.groupby("qid")["rank"].max().eq(5).all()
    assert run.groupby("docno").score.nunique().eq(1).all()
    assert run.score.corr(run.stars) > 0.6


def test_tune_measures_the_relevance(shop):
    tuned = fts.tune(shop[0], log := shop[1], label="clicked", n_trials=2)
    pairs = fts.click_model(log).relevance
    pairs["label"] = (pairs.relevance / pairs.relevance.max() * 20).round()
    assert tuned.cv_score == pytest.approx(fts.evaluate(pairs.assign(score=shop[0].score(pairs))).iloc[0])
    assert len(tuned.cv_run) == len(log)


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
def test_weights_say_which_rows_are_believed(shop, model):
    bm25, pairs = shop[0], shop[1].drop_duplicates("docno").drop(columns="position")
    is_odd = pairs.docno // 5 % 2 == 1
    pairs = pairs.assign(label=(pairs.stars > 0.5) == is_odd, odd=is_odd * 1.0)
    reranker = fts.Reranker(bm25, priors="stars", model=model)
    for weights, sign in ((1 + 30 * pairs.odd, 1), (31 - 30 * pairs.odd, -1)):
        assert sign * reranker.fit(pairs.assign(w=weights), weight="w").score(pairs).corr(pairs.stars) > 0.6
    assert_allclose(reranker.fit(pairs, weight="odd").score(pairs), reranker.fit(pairs[is_odd]).score(pairs), rtol=1e-5)
    of_odd = fts.evaluate(pairs[is_odd].assign(score=0.0)).iloc[0]
    assert fts.tune(bm25, pairs, weight="odd", n_trials=1).cv_score == pytest.approx(of_odd)


def test_arguments_that_would_be_ignored_are_refused(shop):
    bm25, log = shop
    with pytest.raises(ValueError, match="position= describes one table"):
        fts.Reranker(bm25).fit(["w0"], {0: {0: 1}}, position="position")
    with pytest.raises(ValueError, match="Name its positions"):
        fts.tune(bm25, log.drop(columns="position"), label="clicked", impressions="showing")
    with pytest.raises(ValueError, match="cannot be learned from too"):
        fts.Reranker(bm25, columns=["position"]).fit(log, label="clicked", position="position")


def test_what_would_be_misread_is_named(shop):
    bm25, log = shop
    for zeros in (log.index == 5, ~log.clicked):
        with pytest.raises(ValueError, match="If 0 means unknown"):
            fts.click_model(log.assign(position=log.position.mask(zeros, 0)))
    with pytest.raises(ValueError, match="holds rates"):
        fts.click_model(counted(log).eval("clicked = clicked / shown"), impressions="shown")
    keyed = fts.click_model(log, examination=dict(enumerate([2, *EXAMINATION])))
    assert keyed.examination.tolist() == EXAMINATION.tolist()
    with pytest.raises(ValueError, match="repeat a query and document"):
        fts.evaluate(log.assign(score=log.stars), label="clicked")
    rates = log.groupby(["query", "docno"], as_index=False).clicked.mean()
    rates["clicked"] = (20 * rates.clicked / rates.clicked.max()).round()
    tuned = [fts.tune(bm25, rows, label="clicked", position=None, n_trials=1).cv_score for rows in (log, rates)]
    assert tuned[0] == pytest.approx(tuned[1])


def test_a_logs_own_rank_and_score_are_kept():
    products, _, _, log = fts.datasets.shop()
    log = log.rename(columns={"position": "rank"}).assign(score=0.25, row=range(len(log)))
    before, reranker = log.copy(), fts.Reranker(fts.BM25F(fts.Index.build(products, "title")))
    for run in (reranker.cross_validate(log, label="clicked", position="rank"), reranker.rerank(log, keep=True)):
        run = run.sort_values("row")
        assert (run.previous_rank.tolist(), set(run.previous_score)) == (log["rank"].tolist(), {0.25})
    expected = fts.click_model(log.rename(columns={"rank": "position"})).relevance
    assert fts.click_model(log, position="rank").relevance.equals(expected)
    assert fts.click_model(log.assign(position=log["rank"], rank=1)).relevance.equals(expected)
    assert log.equals(before)


def test_judgments_beside_a_position_get_the_way_to_pass_over_it(shop):
    bm25, judged = shop[0], shop[1].drop_duplicates("docno").eval("label = stars * 4 // 1")
    with pytest.raises(ValueError, match="position=None"):
        fts.Reranker(bm25).fit(judged)
    assert fts.Reranker(bm25, priors="stars", columns="position").fit(judged).importances_.index[0] == "stars"


def test_another_column_is_not_taken_for_the_ids(shop):
    log = shop[1][["query", "docno", "position", "clicked"]]
    assert len(fts.click_model(log.rename(columns={"docno": "sku"})).relevance) == 150
    devices, users = log.assign(device=log.index % 2), log.assign(user=log.index % 99)
    for without_ids in (
        devices.set_index("docno"),
        devices.drop(columns="docno"),
        users.set_index("docno").rename_axis(None),
        users.astype({"docno": str}).set_index("docno").rename_axis(None),
    ):
        with pytest.raises(ValueError, match="name it in doc="):
            fts.click_model(without_ids)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_query_is_the_same_however_it_is_spaced(shop, dtype):
    bm25, log = shop[0], shop[1].assign(query=shop[1]["query"] + " sale")
    spellings = [" " + log["query"] + "\n", log["query"].str.replace(" ", "\xa0 ")]
    spaced = log.assign(query=np.choose(log.showing % 2, spellings)).astype({"query": dtype})
    assert fts.click_model(spaced).relevance.to_dict() == fts.click_model(log).relevance.to_dict()
    first, second = (fts.Reranker(bm25, priors="stars").fit(rows, label="clicked").score(log) for rows in (log, spaced))
    assert first.equals(second)


def test_mean_positions_are_fitted():
    """Each row is the total of a day, on which its document moved between two neighbouring positions."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"query": "oak", "docno": np.repeat(range(200), 10), "shown": 1000})
    rows["position"] = random.uniform(1, 5, len(rows)).round(1)
    truth = random.uniform(0.1, 0.6, 200)
    rows["clicked"] = random.binomial(1000, truth[rows.docno] * np.interp(rows.position, range(1, 6), EXAMINATION))
    for examination in (None, EXAMINATION):
        model = fts.click_model(rows, impressions="shown", examination=examination)
        assert model.examination.to_dict() == pytest.approx(dict(enumerate(EXAMINATION, 1)), rel=0.04)
        assert_allclose(model.relevance.relevance, truth, atol=0.04)


def relevance_of(clicks, shown):
    rows = pd.DataFrame({"query": "oak", "docno": range(len(clicks)), "position": 1, "clicked": clicks, "shown": shown})
    return fts.click_model(rows, impressions="shown", examination=[1]).relevance.relevance.tolist()


def test_a_pair_that_was_seldom_shown_stays_near_the_mean():
    *known, lucky = relevance_of([4000, 400, 400, 1], [20_000, 20_000, 20_000, 1])
    assert known == pytest.approx([0.2, 0.02, 0.02], abs=1e-3)
    assert 0.08 < lucky < 0.15
    assert 0.005 < relevance_of([60, 140, 220, 0], [20_000, 20_000, 20_000, 24])[-1] < 0.007
    assert 0.02 < relevance_of([4000, 400, 400, 0], [20_000, 20_000, 20_000, 0])[-1] < 0.1


@pytest.mark.parametrize("mean", [0.01, 0.2])
@pytest.mark.parametrize("lead_of_common_queries", [0, 0.1])
@pytest.mark.parametrize("logger_noise", [1, 100])
def test_relevance_is_calibrated_in_every_band_of_showings(mean, lead_of_common_queries, logger_noise):
    random = np.random.default_rng(0)
    shown = np.repeat(random.zipf(1.5, 60_000).clip(max=10_000), 5)
    pairs = pd.DataFrame({"qid": np.arange(len(shown)) // 5, "docno": range(len(shown)), "shown": shown})
    pairs["truth"] = random.beta(1.5, 1.5 / (mean * shown**lead_of_common_queries) - 1.5)
    liking = np.log(pairs.truth) + random.normal(0, logger_noise, len(pairs))
    pairs["position"] = liking.groupby(pairs.qid).rank(ascending=False).astype(int)
    pairs["clicked"] = random.binomial(shown, pairs.truth * EXAMINATION[pairs.position - 1])
    pairs["estimate"] = fts.click_model(pairs, impressions="shown", examination=EXAMINATION).relevance.relevance
    bands = np.digitize(shown, [2, 5, 20, 100, 1000])
    means = pairs.groupby(bands)[["estimate", "truth"]].mean()
    assert_allclose(means.estimate, means.truth, rtol=0.1)
    of_clicked = pairs.groupby([bands, pairs.clicked > 0])[["estimate", "truth"]].mean().xs(True, level=1)
    assert_allclose(of_clicked.estimate, of_clicked.truth, rtol=0.25)


def test_the_correction_helps_on_the_shop():
    products, queries, qrels, log = fts.datasets.shop()
    bm25 = fts.BM25F(fts.Index.build(products, ["title", "body"], store=True))
    reranker = fts.Reranker(bm25, priors=["stars", "price"])
    raw, corrected = (
        fts.evaluate(reranker.fit(log, label="clicked", **options).search(queries), qrels).iloc[0]
        for options in ({"position": None}, {})
    )
    assert corrected > raw + 0.1
