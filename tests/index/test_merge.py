import pandas as pd
import pytest
from corpora import all_scores, analyzers, frames
from hypothesis import given
from hypothesis import strategies as st

from fts_batch import BM25F, Analyzer, Index, Speller

FIELDS = ["title", "body"]


def assert_same(index, rebuilt):
    assert index.ids.equals(rebuilt.ids)
    assert index.stats.doc_freq.equals(rebuilt.stats.doc_freq)
    query = "RedOak elm trees the ash"
    assert (all_scores(BM25F(index), query) == all_scores(BM25F(rebuilt), query)).all()
    assert Speller(index, min_df=1).suggest(["tress"]).equals(Speller(rebuilt, min_df=1).suggest(["tress"]))


@given(frames, frames, frames, st.sets(st.integers(0, 35)), analyzers)
def test_add_add_drop_scores_as_a_rebuild(first, second, third, dropped, analyzer):
    docs = pd.concat([first, second, third], ignore_index=True)
    middle, end, dropped = len(first), len(first) + len(second), sorted(dropped & set(docs.index))
    index = Index.build(docs[:middle], FIELDS, analyzer=analyzer).add(docs[middle:end]).add(docs[end:]).drop(dropped)
    assert_same(index, Index.build(docs.drop(dropped), FIELDS, analyzer=analyzer))


def test_concat_scores_as_one_build(docs, index, queries):
    parts = [Index.build(part, FIELDS, id_column="docno") for part in (docs[:0], docs[:150], docs[150:])]
    pd.testing.assert_frame_equal(BM25F(Index.concat(parts)).search(queries), BM25F(index).search(queries))


def test_a_known_id_is_replaced_only_on_request(index):
    new = pd.DataFrame({"docno": ["d3"], "title": ["oak"], "body": [None]})
    with pytest.raises(ValueError, match=r"'d3'.*replace=True"):
        index.add(new)
    replaced = index.add(new, replace=True)
    assert BM25F(replaced).search("oak").docno.tolist() == ["d3"]
    assert len(replaced) == len(index)
    assert BM25F(index).search("oak").empty


def test_bad_updates_get_an_error_that_names_the_cause(docs, index):
    with pytest.raises(ValueError, match="'nope'"):
        index.drop(["nope"])
    with pytest.raises(ValueError, match="no column 'docno'"):
        index.add(docs[FIELDS])
    with pytest.raises(ValueError, match="duplicate ids"):
        Index.concat([index, index])
    with pytest.raises(ValueError, match="stemmer='english'"):
        Index.concat([index, Index.build(docs, FIELDS, analyzer=Analyzer(stemmer="english"))])
    with pytest.raises(TypeError, match="integer ids"):
        Index.concat([index, Index.build(docs[FIELDS], FIELDS)])
