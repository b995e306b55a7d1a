"""Building and opening a sharded index, on real workers."""

import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same, forbid_inverting, partitioned
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import distributed

pytestmark = pytest.mark.slow
FIELDS = ["title", "body"]


def test_the_statistics_are_the_whole_corpuss(sharded, index):
    reopened = distributed.open_index(sharded.path)
    assert reopened.stats.doc_freq.equals(index.stats.doc_freq)
    assert reopened.stats.avg_length == index.stats.avg_length
    assert (len(reopened), reopened.n_shards) == (400, 4)


def test_shards_of_format_1_give_the_statistics_that_they_did_not_store():
    saved = Path(__file__).parents[1] / "saved/shards-1"
    with warnings.catch_warnings(action="ignore"):
        run = distributed.QueryLikelihood(saved, mu=9).search("rust").compute()
    assert_allclose(run.score, np.log([(1 + 2 / 3) * 9 / 12, (1 + 1 / 3) * 9 / 12]), atol=1e-6)


def test_a_failed_build_never_opens(docs, tmp_path):
    with pytest.raises(ValueError, match="duplicate ids: 'd3'"):
        distributed.build_index(partitioned(pd.concat([docs, docs[3:4]]), 200), FIELDS, tmp_path, id_column="docno")
    with pytest.raises(FileNotFoundError, match="never finished"):
        distributed.open_index(tmp_path)


def test_a_build_in_progress_does_not_open(docs, tmp_path):
    def look(part):
        with pytest.raises(FileNotFoundError, match="never finished"):
            distributed.open_index(tmp_path)
        return part

    lazy = partitioned(docs, 100, 200, 300)
    assert len(distributed.build_index(lazy.map_partitions(look, meta=lazy._meta), FIELDS, tmp_path, id_column="docno"))


def test_lists_that_dask_made_strings_are_refused(tmp_path):
    docs = dd.from_pandas(pd.DataFrame({"id": [1], "text": [["Red", "oak"]]}), npartitions=1)
    with pytest.raises(ValueError, match="convert-string"):
        distributed.build_index(docs, "text", tmp_path, id_column="id", analyzer=fts.Analyzer(pretokenized=True))


def test_shards_know_the_types_of_stored_columns(docs, tmp_path):
    docs = docs.assign(stars=range(400), note=[None] * 300 + ["new"] * 100)
    distributed.build_index(partitioned(docs, 0, 250), FIELDS, tmp_path, id_column="docno", store=["stars", "note"])
    types = distributed.open_index(tmp_path).reader.stored.table(np.arange(0)).schema.types
    assert list(map(str, types)) == ["int64", "large_string"]


def test_ngrams_on_shards_search_as_on_one_machine(docs, queries, tmp_path):
    options = {"id_column": "docno", "analyzer": fts.Analyzer(ngrams=3)}
    sharded = distributed.build_index(partitioned(docs, 0, 90, 300), FIELDS, tmp_path, **options)
    expected = fts.BM25F(fts.Index.build(docs, FIELDS, **options)).search(queries)
    assert len(expected) > 100
    assert_same(distributed.BM25F(sharded).search(queries), expected)


@pytest.mark.parametrize("model", ["BM25F", "TfIdf", "QueryLikelihood"])
def test_shards_store_postings_under_the_whole_corpuss_statistics(client, docs, index, queries, tmp_path, model):
    options = {"id_column": "docno", "scorers": [getattr(fts, model)]}
    sharded = distributed.build_index(partitioned(docs, 150), FIELDS, tmp_path, **options)
    expected = getattr(fts, model)(index).search(queries)
    client.run(forbid_inverting, True)
    try:
        assert_same(getattr(distributed, model)(sharded).search(queries), expected)
    finally:
        client.run(forbid_inverting, False)
