import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from corpora import scorer_of

import fts_batch as fts

BIG = 2**53 + 1


def docs_with(ids, dtype):
    return pd.DataFrame({"id": pd.Series(ids, dtype=dtype), "text": "oak"})


def build(docs):
    return fts.Index.build(docs, ["text"], id_column="id")


def arrow(values, kind):
    return pd.arrays.ArrowExtensionArray(pa.chunked_array([pa.array(part, kind) for part in (values[:1], values[1:])]))


@pytest.mark.parametrize("big", [BIG, 2**64 - 1])
@pytest.mark.parametrize("other", ["int64", "int8", "Int64", "float64", "int64[pyarrow]", "category", object])
def test_integer_ids_of_different_types_stay_exact_when_joined(big, other):
    first, second = docs_with([big], "uint64"), docs_with([5], other)
    for index in (build(first).add(second), fts.Index.concat([build(first), build(second)]), build([first, second])):
        assert index.ids.dtype.kind in "iu"
        assert index.ids.tolist() == [big, 5]
        assert fts.BM25F(index).search("oak", include=[big, None]).id.tolist() == [big]


def test_ids_that_no_one_integer_type_holds_are_refused():
    with pytest.raises(ValueError, match="astype"):
        build(docs_with([2**63], "uint64")).add(docs_with([-1], "int64"))


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", object, "category"])
def test_a_big_id_beside_a_missing_one_finds_its_own_document(dtype):
    bm25 = fts.BM25F(build(docs_with([BIG - 1, BIG], "int64").assign(text=["elm", "oak"])))
    pairs = pd.DataFrame({"query": "oak", "id": pd.Series([BIG, None], dtype="Int64").astype(dtype)})
    assert np.sign(bm25.score(pairs, missing="nan")).fillna(-1).tolist() == [1, -1]


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_views_and_dictionaries_serve_as_text_ids_and_queries(kind, tmp_path):
    columns = {
        "id": ["a", "b", "c"],
        "text": ["a red oak of over twelve bytes", None, "elm"],
        "query": ["oak", None, "oak"],
    }
    plain = pd.DataFrame(columns)
    given = pd.DataFrame({name: arrow(values, kind) for name, values in columns.items()})
    build(given).save(tmp_path)
    bm25, expected = fts.BM25F(fts.Index.load(tmp_path)), fts.BM25F(build(plain))
    for scores in (bm25.score(given), bm25.score_texts(given), fts.score_frame(given, ["text"], id_column="id")):
        assert scores.tolist() == expected.score(plain).tolist()
    assert bm25.explain(given).id.tolist() == ["a"]
    assert bm25.search(given["query"], include=given.id).id.tolist() == ["a", "a"]
    run = bm25.search(given.rename(columns={"id": "qid"}))
    assert run.qid.tolist() == ["a", "c"]
    assert fts.features(given, bm25).bm25f.tolist() == expected.score(plain).tolist()


@pytest.mark.parametrize("kind", [pa.list_view, pa.large_list_view, pa.list_, pa.large_list])
@pytest.mark.parametrize("item", [pa.string(), pa.string_view()])
def test_every_kind_of_list_keeps_all_its_values(kind, item):
    docs = pd.DataFrame({"text": arrow([["oak"], ["elm", "x"], None, ["ash", None]], kind(item))})
    index = fts.Index.build(docs, ["text"])
    assert [list(index.terms[row > 0]) for row in index.counts().toarray()] == [["oak"], ["elm", "x"], [], ["ash"]]


@pytest.mark.parametrize("bad", ["\ud800", "x" * 10**6], ids=["surrogate", "huge"])
def test_a_strange_id_gets_a_short_error_that_names_its_row(bm25, bad):
    ids = pd.Series(["d1", bad, bad], dtype=object)
    for job in (
        lambda: build(docs_with(ids, object)),
        lambda: bm25.score(pd.DataFrame({"query": "w1", "docno": ids})),
        lambda: bm25.index.drop(["d1", bad]),
    ):
        with pytest.raises(ValueError, match=r"^(?=.*row [12]).{,400}$"):
            job()


def test_ids_saved_under_pandas_2s_name_for_text_load():
    settings = {"name": "id", "dtype": "string[pyarrow_numpy]", "is_arrow": False}
    assert fts._tables.labels_from_saved(settings, pa.array(["a"], pa.large_string())).tolist() == ["a"]


@pytest.mark.parametrize("name", ["include", "exclude"])
def test_a_filter_whose_ids_meet_nothing_warns(name, recwarn):
    scorer = scorer_of("oak", "oak elm")
    for given in ([], [1, 9], pd.DataFrame({"qid": [0, 5], "docno": [1, 9]})):
        scorer.search("oak", **{name: given})
    assert not recwarn
    for given, where in [
        ([8, 9], "in the index"),
        (pd.DataFrame({"qid": [0], "docno": [9]}), "in the index"),
        (pd.DataFrame({"qid": [5], "docno": [1]}), "among the queries"),
    ]:
        with pytest.warns(UserWarning, match=f"No id of {name} is {where}"):
            scorer.search("oak", **{name: given})
