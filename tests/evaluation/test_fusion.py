import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch import fuse

FIRST = pd.DataFrame({"qid": ["q2", "q2", "q2", "q1"], "sku": [7, 8, 9, 7], "score": [5.0, 3, 1, 2]})
SECOND = pd.DataFrame({"qid": "q2", "sku": [6, 8], "score": [0.1, 0.9], "rank": [2, 1]})


def rows(run):
    return [(qid, sku, pytest.approx(score), rank) for qid, sku, score, rank in run.itertuples(index=False)]


def test_reciprocal_ranks_add_up():
    expected = [("q2", 8, 1 / 62 + 1 / 61, 1), ("q2", 7, 1 / 61, 2), ("q2", 6, 1 / 62, 3), ("q1", 7, 1 / 61, 1)]
    assert rows(fuse([FIRST, SECOND], k=3)) == expected


def test_given_ranks_count_but_never_from_zero():
    assert fuse([SECOND[:1]]).score.tolist() == [1 / 62]
    assert fuse([SECOND.assign(rank=[1, 0])]).score.tolist() == [1 / 61, 1 / 62]


def test_scaled_scores_add_up_and_ties_go_by_the_earlier_run():
    fused = fuse({"a": FIRST, "b": SECOND}, weights={"b": 2}, method="linear")
    assert rows(fused) == [("q2", 8, 2.5, 1), ("q2", 7, 1, 2), ("q2", 9, 0, 3), ("q2", 6, 0, 4), ("q1", 7, 1, 1)]


def test_empty_runs_keep_their_columns():
    assert fuse([FIRST[:0], FIRST[:0]]).dtypes.equals(fuse([FIRST]).dtypes)


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "one or more"),
        ([FIRST], {"weights": [1, 2]}, "each of the 1 runs"),
        ([FIRST.assign(extra=1), SECOND.assign(extra=1)], {}, "doc="),
        ([FIRST, SECOND.astype({"sku": str})], {}, "integer ids.*text ids"),
        ([FIRST.assign(sku=1)], {}, "again in row 1"),
        ([FIRST.assign(score=float("nan"))], {}, "nan in row 0"),
    ],
)
def test_bad_runs_get_an_error_that_names_the_cause(runs, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fuse(runs, **options)


@pytest.mark.parametrize("ids", [["a#1", "a"], ["7", "7:1"], ["", "x\ny#"], [-7, 2**53 + 1], [1, 2**64 - 1]])
@pytest.mark.parametrize("id_column", ["id", None])
def test_ids_come_back_as_they_were(ids, id_column):
    docs = pd.DataFrame({"id": ids, "text": ["oak elm oak ash", "fir yew oak oak"]})
    cut = fts.passages(docs if id_column else docs.set_index("id"), "text", words=2, overlap=0, id_column=id_column)
    bm25 = fts.BM25F(fts.Index.build(cut, ["text"], id_column=id_column, store=["text"]))
    best = fts.best_passage(bm25.search("oak", fetch="text"))
    assert best.iloc[:, 1].tolist() == ids[::-1]
    assert best.text.tolist() == ["oak oak", "oak elm "]
    assert fts.best_passage(bm25.search("nothing", fetch="text")).columns.equals(best.columns)


@given(st.dictionaries(st.tuples(*[st.integers(0, 3)] * 3), st.integers(0, 3), min_size=1), st.integers(1, 4))
def test_a_document_stands_where_its_best_passage_does(scores, k):
    rows, expected = [], {}
    for rank, ((qid, doc, passage), score) in enumerate(sorted(scores.items(), key=lambda item: -item[1])):
        rows.append((qid, f"{doc}:{passage}", score, rank))
        expected.setdefault(qid, {}).setdefault(doc, score)
    best = fts.best_passage(pd.DataFrame(rows[::-1], columns=["qid", "docno", "score", "rank"]), k=k)
    assert sorted(best.to_numpy().tolist()) == sorted(
        [qid, doc, score, rank]
        for qid, own in expected.items()
        for rank, (doc, score) in enumerate(own.items(), 1)
        if rank <= k
    )


@pytest.mark.parametrize(
    ("ids", "message"), [(["a#1", "b"], "'b' in row 1"), ([1, 2], "not the id of a passage"), (["a#1", "7:1"], "both")]
)
def test_other_ids_are_refused(ids, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fts.best_passage(pd.DataFrame({"qid": 1, "docno": ids, "score": [2, 1]}))
