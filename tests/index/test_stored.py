import pickle

import numpy as np
import pandas as pd
import pytest
from corpora import all_scores, random_docs

import fts_batch as fts
from fts_batch import BM25F, Index

DOCS = pd.DataFrame(
    {
        "id": ["a", "b", "c"],
        "text": ["oak", "oak elm", None],
        "big": pd.array([2**53 + 1, None, 3], "Int64"),
        "price": [1.5, 4.0, 0.0],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", None]),
        "tags": [["x"], [], ["y", "z"]],
        "shop": pd.Categorical(["n", "s", None]),
    }
)


def build(docs=DOCS, store=True):
    return Index.build(docs, ["text"], id_column="id", store=store)


def cells(frame):
    return {name: [list(x) if np.ndim(x) else None if pd.isna(x) else x for x in frame[name]] for name in frame}


@pytest.mark.parametrize("checked_at_once", [0, 10**9])
def test_stored_columns_survive_everything(tmp_path, monkeypatch, checked_at_once):
    monkeypatch.setattr("fts_batch._storage._folders._CHECKED_AT_ONCE", checked_at_once)
    build().save(tmp_path)
    for index in (
        Index.load(tmp_path),
        pickle.loads(pickle.dumps(Index.load(tmp_path, mmap=False))),
        build([DOCS[:0], DOCS[:1], DOCS[1:]]),
        build(DOCS[:2]).add(DOCS[2:]),
        Index.load(tmp_path).drop(["c"]).add(DOCS[1:], replace=True),
        Index.concat([build(DOCS[:2]), build(DOCS[2:].assign(shop=None)[DOCS.columns[::-1]])]),
    ):
        assert cells(index.documents(["b"])) == cells(DOCS[1:2])
        assert cells(index.documents()) == cells(DOCS)
        assert cells(index.documents(["c", "a", "c"], ["price"])) == {"id": ["c", "a", "c"], "price": [0, 1.5, 0]}


def test_a_later_change_to_the_frame_does_not_reach_the_index():
    prices = np.array([1.0, 2, 3])
    index = build(pd.DataFrame({"id": range(3), "text": "oak", "price": prices}, copy=False))
    prices[0] = 9
    assert index.documents().price.tolist() == [1, 2, 3]


def test_fetch_keep_and_a_stored_boost():
    queries = pd.DataFrame({"user": [7], "qid": ["q"], "query": ["oak"]})
    scorer = BM25F(build(), boost="price")
    run = scorer.search(queries, fetch=["text", "price"], keep=True)
    assert list(run) == ["qid", "id", "score", "rank", "text", "price", "user", "query"]
    assert run.drop(columns="score").iloc[0].tolist() == ["q", "b", 1, "oak elm", 4, 7, "oak"]
    assert run.score.tolist() == pytest.approx((all_scores(BM25F(build()), "oak") * DOCS.price)[[1, 0]].tolist())
    assert scorer.search(queries.assign(query="zzz"), fetch=["text", "price"], keep=True).dtypes.equals(run.dtypes)


@pytest.fixture(scope="module")
def grouped():
    docs, random = random_docs(40_000, n_words=500), np.random.default_rng(0)
    docs["shop"] = random.choice(np.array(["n", "s", "w", None]), len(docs), p=[0.6, 0.3, 0.001, 0.099])
    docs["year"] = random.integers(2, size=len(docs))
    return Index.build(docs.drop(columns="docno"), ["title", "body"], store=["shop", "year"]), docs


@pytest.mark.filterwarnings("ignore:pLSA")
@pytest.mark.parametrize("name", ["BM25F", "QueryLikelihood", "RM3", "TopicScorer"])
def test_within_and_min_score_equal_filtering_every_score(grouped, name):
    index, docs = grouped
    arguments = {"RM3": [BM25F(index)], "TopicScorer": [index, 2]}.get(name, [index])
    scorer = getattr(fts, name)(*arguments, **{"max_iter": 20, "beta": 1} if name == "TopicScorer" else {})
    shops, texts = ["n", "s", "w", None, "nowhere", "n"], ["w0 w7", "w1 w300 w2", "w0 w1", "w1", "w1", "w400"]
    queries = pd.DataFrame({"qid": range(6), "query": texts, "shop": shops, "year": [0, 1.0, 1, 0, 0, 0.5]})
    everything = scorer.search(queries, len(docs), min_match="all").join(docs[["shop", "year"]], on="docno")
    everything = everything.merge(queries, on="qid", suffixes=("", "_asked"))
    for within in (["shop"], ["year", "shop"]):
        meeting = everything[np.all([everything[column] == everything[f"{column}_asked"] for column in within], axis=0)]
        meeting, least = meeting.dropna(subset="shop"), float(meeting.score.quantile(0.9, "nearest"))
        for options, kept in [
            ({}, meeting),
            ({"min_score": least}, meeting[meeting.score >= least]),
            ({"exclude": range(0, 40_000, 2)}, meeting[meeting.docno % 2 == 1]),
            ({"include": range(200)}, meeting[meeting.docno < 200]),
        ]:
            run = scorer.search(queries, 300, within=within, min_match="all", **options)
            columns = ["qid", "docno", "score"]
            assert run[columns].to_dict("list") == kept.groupby("qid").head(300)[columns].to_dict("list")
            assert len(run)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda queries: build(store=["nope"]), "no column 'nope'"),
        (lambda queries: build(DOCS.assign(mixed=[1, "a", None])), "'mixed'.*astype"),
        (lambda queries: build().add(DOCS[["id", "text"]].assign(id=list("xyz"))), "no column 'big'"),
        (lambda queries: build().add(DOCS.assign(id=list("xyz"), price="free")), "'price'.*Convert"),
        (lambda queries: Index.concat([build(), build(store=None)]), "store="),
        (lambda queries: BM25F(build(store=None)).search(queries, fetch="text"), r"store=\['text'\]"),
        (lambda queries: BM25F(build()).search(queries, within="price"), "queries has no column 'price'"),
        (lambda queries: BM25F(build()).search(queries.assign(shop=1), within="shop"), "int64 in the queries.*Convert"),
        (lambda queries: BM25F(build()).search(queries.assign(tags="x"), within="tags"), "one value"),
        (lambda queries: BM25F(build()).search(queries.assign(rank=1), keep=True), "'rank'.*Rename"),
        (lambda queries: BM25F(build()).search(queries.assign(text=1), keep=True, fetch="text"), "'text'.*Rename"),
        (lambda queries: BM25F(build()).search(queries, min_score=np.nan), "min_score"),
        (lambda queries: BM25F(build(), boost="big"), "nan in row 'b'|9007199254740992.0 in row 'a'"),
        (lambda queries: BM25F(build(), boost="text"), "row a: the text .* is not a number"),
        (lambda queries: BM25F(build(), boost="tags"), "must hold numbers"),
    ],
)
def test_a_bad_use_of_columns_gets_a_message_with_the_remedy(job, message):
    with pytest.raises((ValueError, TypeError), match=message):
        job(pd.DataFrame({"qid": [1], "query": ["oak"]}))


def test_within_that_meets_no_document_warns():
    with pytest.warns(UserWarning, match="within leaves nothing"):
        assert BM25F(build()).search(pd.DataFrame({"qid": [1], "query": "oak", "shop": "N"}), within="shop").empty
