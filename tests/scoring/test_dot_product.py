"""Weighted terms as documents and queries, and the two matrices of a lexical scorer."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import fts_batch as fts

AS_THEY_ARE = fts.Analyzer(pretokenized=True)
MAP = pa.map_(pa.string(), pa.float32())
cells = st.lists(
    st.none()
    | st.dictionaries(st.sampled_from(["oak", "Oak", "##s", "new york", "é"]), st.sampled_from([0, 0.25, 1, 3.5])),
    min_size=1,
    max_size=6,
).map(lambda drawn: [*drawn, {"oak": 2.0}])
FORMS = {
    "dicts": lambda given: pd.DataFrame({"cells": given}),
    "pairs": lambda given: pd.DataFrame({"cells": [cell and list(cell.items()) for cell in given]}),
    "map": lambda given: pa.table({"cells": pa.array(given, MAP)}),
    "map in chunks": lambda given: pa.table(
        {"cells": pa.chunked_array([(whole := pa.array(given, MAP))[:1], whole[1:]])}
    ),
    "map in pandas": lambda given: pa.table({"cells": pa.array(given, MAP)}).to_pandas(),
    "map in Polars": lambda given: pl.from_arrow(pa.table({"cells": pa.array(given, MAP)})),
    "struct": lambda given: pa.table({"cells": pa.array(given)}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@given(docs=cells, queries=cells)
def test_scores_are_the_plain_sums_of_products(form, docs, queries):
    scorer = fts.DotProduct(fts.Index.build(form(docs), "cells", analyzer=AS_THEY_ARE))
    sums = [[sum(w * (doc or {}).get(t, 0) for t, w in (query or {}).items()) for doc in docs] for query in queries]
    assert scorer.score_matrix(form(queries), query="cells").toarray().tolist() == sums
    repeated = form([query for query in queries for _ in docs])
    ids = pd.Series(np.tile(np.arange(len(docs)), len(queries)))
    pairs = (
        repeated.assign(docno=ids)
        if isinstance(repeated, pd.DataFrame)
        else pa.table(repeated).append_column("docno", [ids])
    )
    assert np.asarray(scorer.score(pairs, query="cells")).tolist() == np.ravel(sums).tolist()


def test_weighted_fields_survive_every_way_to_an_index(tmp_path):
    docs = pd.DataFrame({"terms": [None, {"a": 0.1, "b": 2}, {"a": 300}], "text": ["a", "b b", ""]})
    options = {"fields": ["terms", "text"], "analyzer": AS_THEY_ARE}
    whole = fts.Index.build(docs, **options)
    assert whole.counts("terms").toarray().tolist() == [[0, 0], [0.1, 2], [300, 0]]
    assert whole.lengths("terms").tolist() == [0, 2.1, 300]
    frames = [docs[:1], docs[1:]]
    others = [fts.Index.build(frames, **options), fts.Index.build(frames, path=tmp_path, **options)]
    for index in (*others, fts.Index.build(docs[:1], **options).add(docs[1:])):
        scorer = fts.DotProduct(index, weights={"text": 10})
        assert_allclose(scorer.score_matrix(["a b"]).toarray(), [[10, 22.1, 300]])
        assert_allclose(scorer.score_texts(docs.assign(query="a b")), [10, 22.1, 300])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"a": -1}, "'a' has the weight -1"),
        ({"a": np.nan}, "nan"),
        ({"a": "x"}, "not weighted"),
        ({1: 2}, "not weighted"),
        ("a", "not weighted"),
    ],
)
def test_a_bad_cell_is_named(bm25, cell, message):
    frame = pd.DataFrame({"query": [{"a": 1}, {}, cell, {"a": 1}], "docno": "d1"}, list("wxyz"))
    for call in (bm25.score, lambda frame: fts.Index.build(frame, "query", analyzer=AS_THEY_ARE)):
        with pytest.raises((TypeError, ValueError), match=f"'query', row 'y'.*{message}"):
            call(frame)


@pytest.mark.parametrize("options", [{}, {"analyzer": AS_THEY_ARE, "positions": True}])
def test_weighted_documents_are_not_analysed_and_have_no_positions(options):
    with pytest.raises(ValueError, match="pretokenized=True"):
        fts.Index.build(pd.DataFrame({"terms": [{"a": 1}]}), "terms", **options)


@pytest.mark.parametrize(
    "kind", [fts.BM25F, fts.TfIdf, fts.DotProduct, partial(fts.QueryLikelihood, negative_scores="multiply")]
)
def test_the_two_matrices_multiply_to_the_sum_over_terms(index, queries, kind):
    boost = pd.Series(np.arange(len(index)) % 3 + 0.5, index.ids)
    scorer, pairs = (
        kind(index, weights={"title": 2}, boost=boost),
        queries.merge(index.ids.to_frame(index=False), how="cross"),
    )
    product = (scorer.query_matrix(queries) @ scorer.document_matrix().T).toarray().ravel()
    by_term = scorer.explain(pairs).dropna(subset="term").contribution.groupby(level=0).sum()
    assert_allclose(product, by_term.reindex(pairs.index, fill_value=0), rtol=1e-5)
    plain = scorer.replace(boost=None).score(pairs)
    assert_allclose(scorer.score(pairs), plain * boost[pairs.docno].to_numpy(), rtol=1e-4, atol=1e-6)


def test_dicts_that_pandas_wrote_to_parquet_keep_their_terms(tmp_path):
    pd.DataFrame({"terms": [{"oak": 1.5, "tree": 1}, {"elm": 2.0, "tree": 3}]}).to_parquet(
        path := tmp_path / "w.parquet"
    )
    scorer = fts.DotProduct(fts.Index.build(pd.read_parquet(path), "terms", analyzer=fts.Analyzer(pretokenized=True)))
    assert scorer.search([{"oak": 2, "elm": 1}]).score.tolist() == [3, 2]
    with pytest.raises(TypeError, match="in a list"):
        scorer.search({"oak": 2})


def test_a_matrix_warns_of_terms_that_are_all_unknown(bm25):
    with pytest.warns(UserWarning, match="None of the weighted terms"):
        assert bm25.score_matrix([{"W1": 1.0}]).nnz == 0


@pytest.mark.parametrize("term", [2054, np.int32(2054), 2**64 - 1])
def test_integers_are_terms_in_every_form(term):
    cells = [{term: 1.5, 7: 1}, {7: 2}, None, {}]
    maps = pa.array(cells, pa.map_(pa.uint64(), pa.float32()))
    counts = sparse.csr_array([[1.5, 1], [0, 2], [0, 0], [0, 0]])
    indexes = [
        fts.Index.build(pd.DataFrame({"text": cells}), "text", analyzer=AS_THEY_ARE),
        fts.Index.build(pa.table({"text": maps}), "text", analyzer=AS_THEY_ARE),
        fts.Index.from_counts({"text": counts}, [term, 7], analyzer=AS_THEY_ARE),
    ]
    rows = pd.DataFrame({"qid": 0, "term": [term, 7], "weight": [2, 1]})
    forms = [
        [{term: 2, 7: 1}],
        [[(term, 2), (7, 1)]],
        [{str(term): 2, "7": 1}],
        rows,
        rows.astype({"term": "category"}),
    ]
    for index in indexes:
        for queries in forms:
            assert fts.DotProduct(index).search(queries).score.tolist() == [4, 2]


@pytest.mark.parametrize("cell", [{1.5: 1}, {True: 1}, {"oak": 1}, {2**64: 1}])
def test_other_terms_among_integers_are_refused(cell):
    with pytest.raises(TypeError, match=r"row 2.*all text or all integers"):
        fts.Index.build(pd.DataFrame({"text": [{1: 1}, {2: 1}, cell, {3: 1}]}), "text", analyzer=AS_THEY_ARE)
