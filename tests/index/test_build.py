import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import reference
from corpora import all_scores, analyzers, frames, random_docs
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fts_batch as fts
from fts_batch import BM25F, Analyzer, Index


def bags(index, field):
    return [{t: n for t, n in zip(index.terms, row, strict=True) if n} for row in index.counts(field).toarray()]


def build(values, **options):
    return Index.build(pd.DataFrame({"text": values}), ["text"], **options)


@given(frames, analyzers)
def test_counts_and_lengths_follow_the_plain_rules(docs, analyzer):
    index = Index.build(docs, ["title", "body"], analyzer=analyzer)
    for field in docs:
        assert bags(index, field) == [Counter(reference.terms(text, analyzer)) for text in docs[field]]
        assert index.lengths(field).tolist() == [len(reference.words(text, analyzer)) for text in docs[field]]
    held = Counter(term for text in docs.title + " " + docs.body for term in set(reference.terms(text, analyzer)))
    assert list(index.stats.doc_freq.items()) == sorted(held.items())


def test_many_chunks_threads_and_frames_give_one_result():
    docs = random_docs(50_000, n_words=60_000)
    whole = Index.build(docs, ["title", "body"], id_column="docno", n_jobs=3)
    parts = (docs.iloc[start:end] for start, end in [(0, 0), (0, 7), (7, 50_000)])
    streamed = Index.build(parts, ["title", "body"], id_column="docno", n_jobs=1)
    assert whole.terms.equals(streamed.terms)
    assert whole.ids.equals(streamed.ids)
    assert (whole.counts() != streamed.counts()).nnz == 0
    totals = dict(zip(whole.terms, whole.counts("body").sum(axis=0), strict=True))
    assert Counter(totals) == Counter(" ".join(docs.body).split())


def _null_that_spans_bytes():
    _, offsets, data = pa.array(["red oak", "hidden", "elm"]).buffers()
    return pa.Array.from_buffers(pa.string(), 3, [pa.py_buffer(b"\x05"), offsets, data])


@pytest.mark.parametrize(
    "values",
    [
        *(pd.Series(["red oak", missing, "elm"], dtype=object) for missing in (None, np.nan, pd.NA)),
        *(pd.Series(["red oak", None, "elm"], dtype=kind) for kind in ("string", "string[pyarrow]", "category")),
        pd.Series([["Red Oak"], None, ("elm", None)]),
        pd.Series([["red", "oak"], [], "elm"]),
        pd.arrays.ArrowExtensionArray(pa.chunked_array([pa.array(["x", "red oak"])[1:], pa.array([None, "elm"])])),
        pd.arrays.ArrowExtensionArray(pa.array([["x"], ["red", "oak"], None, ["elm", None]])[1:]),
        pd.arrays.ArrowExtensionArray(pa.array(["red oak", None, "elm"]).dictionary_encode()),
        pd.arrays.ArrowExtensionArray(_null_that_spans_bytes()),
    ],
)  # fmt: skip
def test_every_kind_of_text_column_reads_alike(values):
    assert bags(build(values), "text") == [{"red": 1, "oak": 1}, {}, {"elm": 1}]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "Int64", "object", "category", "string[pyarrow]"])
def test_ids_keep_their_name_and_type(dtype):
    docs = pd.DataFrame({"key": pd.Series([7, 3]).astype(dtype), "text": ["oak", "elm"]})
    run = BM25F(Index.build(docs, ["text"], id_column="key")).search("elm")
    assert run.key.dtype == docs.key.dtype
    assert run.merge(docs).text.tolist() == ["elm"]


def test_the_frames_index_gives_default_ids():
    docs = pd.DataFrame({"text": ["oak"]}, index=["a"])
    assert Index.build(docs, "text").ids.name == "docno"
    assert Index.build(docs.rename_axis("sku"), "text").ids.name == "sku"


def test_tables_that_are_cached_for_one_text_do_not_spoil_the_next():
    """ASCII text fills in only part of the table of characters, and each set of connectors has its own."""
    for connectors, text, terms in [("~", "a~b", ["a~b"]), ("~", "é~б", ["e~б"]), ("^", "é~б", ["e", "б"])]:
        assert list(build([text], analyzer=Analyzer(connectors=connectors, fold_accents=True)).terms) == terms


def test_large_matrices_get_wide_offsets(monkeypatch, docs, bm25, queries):
    expected = bm25.search(queries)
    monkeypatch.setattr("fts_batch._arrays._sparse._INT32_LIMIT", 100)
    index = Index.build(docs, ["title", "body"], id_column="docno")
    assert index.counts().indptr.dtype == index.counts("title").indptr.dtype == np.int64
    pd.testing.assert_frame_equal(BM25F(index, **bm25.params).search(queries), expected)


def test_an_index_cannot_be_changed_through_its_arrays(index):
    with pytest.raises(ValueError, match="read-only"):
        index.counts("title").data[0] = 9


def test_a_scorer_survives_pickling(bm25, queries):
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(bm25)).search(queries), bm25.search(queries))


@pytest.mark.parametrize(
    ("docs", "message"),
    [
        (pd.DataFrame({"id": [1], "body": ["x"]}), "no column 'text'"),
        (pd.DataFrame({"text": ["x"]}), "no column 'id'"),
        (pd.DataFrame({"id": ["a", "b", "a"], "text": "x"}), "duplicate ids: 'a'.*row 2"),
        (pd.DataFrame({"id": [1, None], "text": "x"}), "no id in row 1"),
        (pd.DataFrame({"id": [1, "b"], "text": "x"}), "all text or all exact integers"),
        (pd.DataFrame({"id": [1, 2.5], "text": "x"}), "2.5.*row 1"),
        (pd.DataFrame({"id": [1, 2], "text": ["x", 5]}), "'text', row 1: 5 is int"),
        (pd.DataFrame({"id": [1], "text": [b"x"]}), "bytes.*decode"),
        (pd.DataFrame({"id": [1], "text": pd.Series(["\ud800"], dtype=object)}), "row 0.*not valid Unicode"),
        ("red oak", "DataFrame"),
        (["red oak"], "DataFrame"),
        (iter([]), "no frames"),
    ],
)
def test_bad_documents_get_an_error_that_names_the_cause(docs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Index.build(docs, ["text"], id_column="id")


def test_ready_made_counts_score_as_their_text_does(index, bm25):
    order = np.random.default_rng(0).permutation(len(index.terms))
    counts = {field: sparse.hstack([index.counts(field)[:, order], np.zeros((400, 1))]) for field in index.fields}
    copy = Index.from_counts(counts, [*index.terms[order], "unused"], ids=index.ids)
    assert copy.terms.equals(index.terms)
    assert (all_scores(BM25F(copy, **bm25.params), "w1 w7") == all_scores(bm25, "w1 w7")).all()


def test_repeated_narrow_counts_do_not_wrap():
    matrix = sparse.coo_array((np.array([200, 200], np.uint8), ([0, 0], [0, 0])))
    assert Index.from_counts({"text": matrix}, ["a"]).counts().toarray().tolist() == [[400]]


@pytest.mark.parametrize(
    ("matrix", "terms", "message"),
    [
        ([[1, -1]], "ab", "-1.0 in row 0, column 1"),
        ([[np.nan, 1]], "ab", "nan"),
        ([[1, 1]], "abc", "shape"),
        ([[1, 1]], "aa", "'a' twice"),
        ([1, 1], "ab", "two-dimensional"),
        (sparse.csr_array(([1], [9], [0, 1]), shape=(1, 2)), "ab", "well-formed"),
    ],
)
def test_bad_counts_get_an_error_that_names_the_cause(matrix, terms, message):
    with pytest.raises(ValueError, match=message):
        Index.from_counts({"text": matrix}, list(terms))


def test_terms_that_no_query_can_reach_are_refused():
    with pytest.raises(ValueError, match="pretokenized"):
        Index.from_counts({"text": [[1]]}, ["Oak"])


@pytest.mark.parametrize("dtype", ["string[pyarrow]", pd.ArrowDtype(pa.string()), "int32[pyarrow]"])
def test_ids_in_chunks_are_joined_once(dtype):
    """Or else every search would copy them all."""
    docs = pd.concat([pd.DataFrame({"id": pd.array([number]).astype(dtype), "text": "oak"}) for number in (1, 2)])
    ids = Index.build(docs, ["text"], id_column="id").ids
    assert ids.dtype == docs.id.dtype
    assert ids.tolist() == docs.id.tolist()
    assert ids.array.__arrow_array__().num_chunks == 1


@pytest.mark.parametrize("count", [255, 256, 65_535, 65_536])
def test_a_count_at_the_edge_of_a_narrow_type_stays_right(count, tmp_path):
    docs = pd.DataFrame({"title": ["elm", "oak " * count], "body": ["oak", "oak " * count]})
    Index.build(docs[:1], ["title", "body"]).add(docs[1:]).save(tmp_path)
    for index in (Index.build(docs, ["title", "body"]), Index.load(tmp_path)):
        assert index.counts().toarray().tolist() == [[1, 1], [0, 2 * count]]
        assert index.counts("title").dtype == np.int32
        score = BM25F(index, k1=1e5, b=0).search("oak").score[0]
        assert score == pytest.approx(np.log(1.2) * 2 * count * (1e5 + 1) / (2 * count + 1e5))


@given(st.lists(st.lists(st.sampled_from(["a", "b", "RedOak", "red"]), max_size=9), min_size=1, max_size=4))
def test_long_rows_are_counted_as_short_ones_are(rows):
    docs = pd.DataFrame({"text": [" ".join(words * 100) for words in rows]})
    index = Index.build(docs, "text")
    tokens = [index.analyzer.tokenize(text) for text in docs.text]
    assert index.counts().toarray().tolist() == [[row.count(term) for term in index.terms] for row in tokens]


def test_a_column_named_docno_holds_the_ids():
    docs = pd.DataFrame({"docno": [1, 2, 3], "text": ["oak", "elm", "ash"]})
    index = Index.build(docs, "text")
    assert index.ids.tolist() == Index.build(iter([docs[:1], docs[1:]]), "text").ids.tolist() == [1, 2, 3]
    assert Index.build(docs[:1].set_index("docno"), "text").add(docs[1:]).ids.tolist() == [1, 2, 3]
    assert Index.build(docs.set_axis(pd.Index(list("abc"), name="sku")), "text").ids.tolist() == list("abc")


def test_a_column_that_only_a_later_frame_has_is_not_lost():
    docs = pd.DataFrame({"docno": [1, 2], "text": "oak", "price": 5})
    with pytest.raises(ValueError, match="'price' is only in a later part"):
        Index.build([docs[:1].drop(columns="price"), docs[1:]], "text", store=True)


def test_weights_in_place_of_fields_are_refused(docs):
    with pytest.raises(TypeError, match=r"BM25F\(index, weights="):
        Index.build(docs, {"title": 5, "body": 1})


def test_a_dict_of_columns_to_store_is_refused(docs):
    with pytest.raises(TypeError, match="store must be"):
        Index.build(docs, "title", store={"title": True, "body": False})


def test_a_build_in_many_waves_and_on_many_threads_equals_one_in_one_go(monkeypatch):
    docs = pd.DataFrame({"text": [f"Café{n}Bar w{n % 7} don't" for n in range(300)] + ["oak " * 300, "a_b_c_d_e " * 9]})
    analyzer = fts.Analyzer(stemmer="english")
    whole = fts.Index.build(docs, "text", analyzer=analyzer, n_jobs=1)
    monkeypatch.setattr("fts_batch.text._lexicon._MIN_WORDS_PER_THREAD", 10)
    monkeypatch.setattr("fts_batch.text._counting._JOBS_PER_THREAD", 1)
    monkeypatch.setattr("fts_batch.text._counting._CHUNK_WORDS", 50)
    in_parts = fts.Index.build(docs, "text", analyzer=analyzer, n_jobs=3)
    assert list(in_parts.terms) == list(whole.terms)
    assert np.array_equal(in_parts.counts().toarray(), whole.counts().toarray())
    assert in_parts.counts()[300, in_parts.terms.get_loc("oak")] == 300
