import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts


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
