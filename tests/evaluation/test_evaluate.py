import math

import pandas as pd
import pytest

import fts_batch as fts
from fts_batch import compare, evaluate, fuse, io

QRELS = pd.DataFrame({"qid": ["q1", "q1", "q2"], "docno": ["a", "b", "a"], "label": [2, 1, 1]})
RUN = pd.DataFrame({"qid": ["q1", "q1", "q2"], "docno": ["b", "a", "a"], "score": 1.0, "rank": [1, 2, 1]})


def test_equal_scores_go_by_id_whatever_their_rank():
    ndcg = (1 + 2 / math.log2(3)) / (2 + 1 / math.log2(3))
    values = evaluate(RUN.assign(rank=[2, 1, 1])[::-1], QRELS, ["nDCG@10", "P@2"], per_query=True)
    assert values.to_dict() == {"nDCG@10": pytest.approx({"q1": ndcg, "q2": 1}), "P@2": {"q1": 1, "q2": 0.5}}
    assert evaluate(RUN.rename(columns={"docno": "sku"}), QRELS)["nDCG@10"] == pytest.approx((ndcg + 1) / 2)


def test_a_judged_query_without_results_counts_as_zero():
    with pytest.warns(UserWarning, match=r"1 judged queries have no results.*; 1 queries have no judgments"):
        assert evaluate(RUN.replace("q2", "q3"), QRELS, "RR@10")["RR@10"] == 0.5
    with pytest.warns(UserWarning, match="2 judged queries"):
        assert evaluate(RUN[:0], QRELS, "AP")["AP"] == 0


def test_no_shared_document_warns():
    with pytest.warns(UserWarning, match="share no document id"):
        evaluate(RUN.assign(docno=["x", "y", "z"]), QRELS)


@pytest.mark.parametrize(
    ("qrels", "measure", "message"),
    [
        (QRELS, "ndcg10", "unknown"),
        (QRELS, "P@0", "unknown"),
        (QRELS, f"P@{10**30}", "cutoff"),
        (QRELS, "nDCG(gains={1:2000000000})", "gains"),
        (QRELS.assign(label=5), "nDCG(dcg='exp-log2')@5", "up to 4"),
        (QRELS.assign(label=0.5), "AP", "whole numbers"),
        (QRELS.assign(label=10**9), "AP", "whole numbers"),
        (QRELS.assign(docno="a"), "AP", "again in row 1"),
        (QRELS.assign(docno=[1, 2, 3]), "AP", "integer ids"),
        (QRELS[:0], "AP", "empty"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(qrels, measure, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(RUN, qrels, [measure])


@pytest.mark.parametrize(("n_wins", "p_value"), [(1, 1), (3, 2 / 2**3), (8, 2 / 2**8), (300, 0)])
def test_few_wins_are_not_significant(n_wins, p_value):
    qrels = pd.DataFrame({"qid": range(n_wins + 2), "docno": "a", "label": 1})
    new = qrels.drop(columns="label").assign(score=1)
    table = compare({"old": new.assign(docno=["x"] * n_wins + ["a"] * 2), "new": new}, qrels)
    assert table.loc["new", ["mean", "wins", "ties", "losses"]].tolist() == [1, n_wins, 2, 0]
    assert table.p_value.tolist() == pytest.approx([1, p_value], abs=1e-9)
    assert sorted(table.won["new"]) == list(range(n_wins))


def test_the_new_scores_of_a_rescored_run_decide():
    run = pd.DataFrame({"qid": 1, "docno": ["a", "b"], "score": [1.0, 2.0], "rank": [1, 2]})
    qrels = pd.DataFrame({"qid": [1], "docno": ["b"], "label": 1})
    assert evaluate(run, qrels, "RR").RR == 1
    assert evaluate(run.assign(score=[2.0, 1.0]), qrels, "RR").RR == 0.5
    assert fuse([run]).docno.tolist() == ["b", "a"]


def test_ranks_count_only_in_a_run_without_scores():
    run = pd.DataFrame({"qid": 1, "docno": ["a", "b"], "rank": [1, 2]})
    qrels = pd.DataFrame({"qid": [1], "docno": ["a"], "label": 1})
    assert evaluate(run, qrels, "RR").RR == 1
    assert evaluate(run.assign(score=2.0), qrels, "RR").RR == 0.5
    with pytest.raises(ValueError, match="nan in row 1"):
        evaluate(run.assign(score=[2.0, None]), qrels)


def test_the_shops_baseline_does_not_depend_on_the_indexs_order():
    products, queries, qrels, _ = fts.datasets.shop()
    for docs in (products, products[::-1]):
        run = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno")).search(queries, 100)
        assert evaluate(run, qrels).iloc[0] == pytest.approx(0.666, abs=5e-4)


def test_a_column_is_not_taken_for_ids_that_are_the_index(tmp_path):
    run = RUN.assign(title=["x", "y", "z"]).set_index("docno")
    for indexed in (run, run.rename_axis(None)):
        with pytest.raises(ValueError, match="its index may hold the document ids"):
            io.write_run(indexed, tmp_path / "run.trec")
        with pytest.raises(ValueError, match="its index may hold the document ids"):
            evaluate(indexed, QRELS)


def test_one_table_groups_its_queries_however_they_are_spaced():
    rows = pd.DataFrame({"query": ["oak table", " oak  table"], "score": [2, 1], "label": [0, 1]})
    assert evaluate(rows, measures="RR", per_query=True).RR.to_dict() == {"oak table": 0.5}
    with pytest.raises(ValueError, match="no query in row 1"):
        evaluate(rows.assign(query=["oak", " "]))


def test_an_extra_column_is_not_taken_for_the_ids(tmp_path):
    wide, as_sku = RUN.assign(title="x"), {"docno": "sku"}
    expected, skus = evaluate(RUN, QRELS), wide.rename(columns=as_sku)
    assert evaluate(wide, QRELS.assign(title="y")).equals(expected)
    assert evaluate(wide, QRELS.rename(columns=as_sku)).equals(expected)
    assert evaluate(skus.assign(docno="z"), QRELS.rename(columns=as_sku)).equals(expected)
    assert compare({"run": skus}, QRELS.rename(columns=as_sku).assign(judge="me"))["mean"].tolist() == expected.tolist()
    assert fuse([wide, wide]).equals(fuse([RUN, RUN]))
    assert fuse([skus, skus.drop(columns="title")]).sku.tolist() == RUN.docno.tolist()
    io.write_run(wide, tmp_path / "run.trec")
    assert io.read_run(tmp_path / "run.trec").docno.tolist() == RUN.docno.tolist()


def test_a_repeated_pair_with_one_score_counts_once():
    run = pd.DataFrame({"qid": 1, "docno": ["a", "a", "b"], "score": [2, 2, 1], "rank": [1, 2, 3]})
    assert fts.evaluate(run, pd.DataFrame({"qid": [1], "docno": "b", "label": 1}), "RR").RR == 0.5


def test_nested_dicts_are_runs_and_judgments():
    run, qrels = {"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}}
    assert fts.evaluate(run, qrels, "RR").RR == fts.compare({"run": run}, qrels, "RR")["mean"].item() == 0.5
    assert fts.fuse([run, run]).docno.tolist() == ["a", "b"]
