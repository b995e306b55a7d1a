"""The order of a table's rows changes no figure."""

import math

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs

from fts_batch import BM25F, Index, Reranker, compare, evaluate, fuse, io, tune

ASKED = pd.DataFrame({"qid": [f"q{n}" for n in range(30)], "query": random_docs(30, seed=3).title + " w2 w11"})


def shuffled(frame):
    return frame.sample(frac=1, random_state=1)


def by_query(run):
    return run.sort_values(["qid", "rank"], ignore_index=True)


@pytest.fixture(scope="module")
def qrels(index):
    run = BM25F(index, weights={"title": 8}).search(ASKED, 12)
    return run[["qid", "docno"]].assign(label=np.random.default_rng(0).integers(-1, 3, len(run)))


def test_a_constant_score_earns_nothing_from_a_table_sorted_by_label():
    rows = pd.DataFrame({"qid": 1, "docno": list("abc"), "label": [2, 1, 0], "score": 0})
    expected = (1 / math.log2(3) + 2 / 2) / (2 + 1 / math.log2(3))
    for run in (rows, rows[::-1], rows.assign(rank=1), rows.assign(rank=1, score=np.nan)):
        assert evaluate(run, rows).tolist() == pytest.approx([expected])


def test_equal_ranks_go_by_score(tmp_path):
    (path := tmp_path / "run.trec").write_text("1 Q0 a 0 2.0 r\n1 Q0 b 0 9.0 r\n1 Q0 c 0 1.0 r\n")
    run = io.read_run(path)
    assert evaluate(run, run[1:2].assign(label=1), "RR").tolist() == [1]


@pytest.mark.parametrize("names", [{"qid": "qid", "doc": "docno"}, {"qid": "topic", "doc": "page"}])
def test_written_and_fused_ties_go_by_id_as_text(tmp_path, names):
    run = pd.DataFrame({names["qid"]: 1, names["doc"]: [10, 9, 100], "score": 1.0})
    for rows in (run, run[::-1]):
        io.write_run(rows, tmp_path / "run.trec", **names)
        assert by_query(io.read_run(tmp_path / "run.trec")).docno.astype(int).tolist() == [9, 100, 10]
        for method in ("rrf", "linear"):
            assert fuse([rows], method=method, **names)[names["doc"]].tolist() == [9, 100, 10]


@pytest.mark.parametrize("method", ["rrf", "linear"])
def test_fusing_shuffled_runs(bm25, index, method):
    runs = [scorer.search(ASKED).drop(columns="rank").round({"score": 0}) for scorer in (bm25, BM25F(index, b=0))]
    assert by_query(fuse(runs, method=method)).equals(by_query(fuse(map(shuffled, runs), method=method)))


@pytest.mark.parametrize("measure", ["nDCG@10", "P@5"])
def test_comparing_shuffled_runs(bm25, index, qrels, measure):
    runs = {"old": bm25.search(ASKED), "new": BM25F(index, b=0).search(ASKED)}
    table = compare(runs, qrels, measure)
    assert table.wins["new"] + table.losses["new"] > 13  # Too many for an exact test.
    assert table.equals(compare({name: shuffled(run) for name, run in runs.items()}, shuffled(qrels), measure))


@pytest.mark.parametrize("measure", ["nDCG@10", "RR@3", "P(judged_only=True)@3", "NumRelRet"])
def test_tuning_on_shuffled_tables_agrees_with_evaluate(bm25, qrels, measure):
    first, second = (
        tune(bm25, *tables, measure=measure, n_trials=8) for tables in ((ASKED, qrels), map(shuffled, (ASKED, qrels)))
    )
    assert first.cv_score == second.cv_score == evaluate(first.cv_run, qrels, measure).iloc[0]
    assert first.trials.score[0] == evaluate(bm25.search(ASKED, 1000), qrels, measure).iloc[0]
    assert first.trials.equals(second.trials)
    assert by_query(first.cv_run).equals(by_query(second.cv_run))


@pytest.mark.parametrize("model", ["linear", "lambdamart"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_learning_from_shuffled_tables(index, qrels, model, is_listed):
    bm25 = BM25F(index, n_jobs=1)

    def learned(queries, judged):
        reranker, listed = Reranker(bm25, depth=12, model=model), judged if is_listed else None
        run = reranker.cross_validate(queries, judged, candidates=listed, folds=2)
        return pd.concat([by_query(run), reranker.fit(queries, judged, candidates=listed).search(ASKED)])

    assert learned(ASKED, qrels.sort_values("label")).equals(learned(shuffled(ASKED), shuffled(qrels)))


def test_an_index_sorted_by_label_gives_nothing_away():
    rows = pd.DataFrame({"qid": [1, 2] * 2, "docno": list("abcd"), "label": [1, 1, 0, 0], "body": "oak"})
    for docs in (rows, rows[::-1]):
        reranker = Reranker(BM25F(Index.build(docs, ["body"], id_column="docno")))
        run = reranker.cross_validate(pd.Series(["oak", "oak elm"], [1, 2]), rows, candidates=rows, folds=2)
        assert evaluate(run, rows, "RR").tolist() == [0.5]
