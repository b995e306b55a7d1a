import re

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts


def reference(text, width, overlap):
    words = re.findall(r"\s*\S[^\s东京แม]*\s*", text) or [text]
    starts = range(0, max(len(words) - overlap, 1), width - overlap)
    return ["".join(words[start : start + width]) for start in starts]


@given(st.lists(st.text("ab.é \n\u3000东京แม่😀", max_size=30), max_size=4), st.integers(1, 4), st.integers(0, 3))
def test_passages_are_those_of_a_plain_split(texts, stride, overlap):
    cut = fts.passages(pd.DataFrame({"text": texts}, dtype=object), "text", words=stride + overlap, overlap=overlap)
    expected = [reference(text, stride + overlap, overlap) for text in texts]
    assert cut.text.tolist() == [passage for of_doc in expected for passage in of_doc]
    assert cut.docno.tolist() == [f"{doc}:{n + 1}" for doc, of_doc in enumerate(expected) for n in range(len(of_doc))]
    assert overlap or "".join(cut.text) == "".join(texts)


def test_other_columns_and_empty_documents_are_kept():
    docs = pd.DataFrame({"text": [["a b", "c"], None, []], "id": ["x", "y", "z"], "stars": [1, 2, 3]})
    for given_docs in (docs, pl.DataFrame(docs.to_dict("list"))):
        cut = fts.passages(given_docs, "text", words=2, overlap=0, id_column="id")
        rows = (cut if given_docs is docs else cut.to_pandas()).fillna("?").to_numpy().tolist()
        assert rows == [["a b\n", "x#1", 1], ["c", "x#2", 1], ["?", "y#1", 2], ["", "z#1", 3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"words": 30}, "overlap must be less"), ({}, "duplicate ids"), ({"id_column": "text"}, "both the text and")],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fts.passages(pd.DataFrame({"docno": [1, 1], "text": ["a", "b"]}), "text", **options)
