from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fts_batch as fts
from fts_batch.io import ReadOptions, read_batches

WRITERS = {
    "pyarrow": pq.write_table,
    "groups": lambda table, path: pq.write_table(table, path, row_group_size=70),
    "plain": lambda table, path: pq.write_table(table, path, use_dictionary=False),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=100),
}


def indexed(ids):
    index = fts.Index.build(pd.DataFrame({"docno": ids, "text": ["oak", "elm oak"]}), ["text"], id_column="docno")
    index.save("index")
    return fts.BM25F(index)


def some_pairs():
    draw = np.random.default_rng(0).choice
    columns = {
        "query": pa.array(draw(["oak", "elm", "", None], 300), pa.large_string()),
        "docno": pa.array(draw(["1", "2", "3", None], 300), pa.string()),
        "tag": pa.array(draw(["x", "y"], 300)).dictionary_encode(),
        "note": [f"note {row}" for row in range(300)],
    }
    return pa.table(columns, metadata={"owner": "me"})


@pytest.mark.parametrize("ids", [["1", "2"], [1, 2]])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_reader_gets_the_inputs_types_and_rows(run, writer, ids):
    bm25, pairs = indexed(ids), some_pairs()
    WRITERS[writer](pairs, "in.parquet")
    for name in ("out.parquet", "out.feather", "out.csv"):
        run(f"score index in.parquet --missing nan -o {name}")
    given, out = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert out.drop_columns("score").schema.equals(given.schema, check_metadata=True)
    assert out.drop_columns("score").to_pylist() == given.to_pylist()
    # The oldest Polars cannot read a dictionary column that was written plain, whoever wrote it.
    names = [name for name in given.column_names if (writer, name) != ("plain", "tag")]
    assert pl.read_parquet("out.parquet", columns=names).schema == pl.read_parquet("in.parquet", columns=names).schema
    assert duckdb.read_parquet("out.parquet").types[:-1] == duckdb.read_parquet("in.parquet").types
    assert pa.ipc.open_file("out.feather").schema.types[:2] == given.schema.types[:2]
    frame = pairs.to_pandas().fillna({"docno": "3"}).astype({"docno": type(ids[0])})
    expected = bm25.score(frame, missing="nan")
    np.testing.assert_array_equal(out["score"].to_numpy(), expected)
    np.testing.assert_array_equal(pd.read_csv("out.csv").score.astype(expected.dtype), expected)
    assert "has unknown ids" in run("score index in.parquet", 1).stderr


@pytest.mark.parametrize("order", [("pyarrow", "plain"), ("plain", "pyarrow")])
def test_files_may_differ_in_encoding(run, order):
    indexed(["1", "2"])
    Path("in").mkdir()
    for number, writer in enumerate(order):
        WRITERS[writer](some_pairs(), f"in/{number}.parquet")
    run("score index in --missing nan -o out.parquet")
    out = pq.read_table("out.parquet").drop_columns("score")
    assert (out.schema.types, out.to_pylist()) == (some_pairs().schema.types, 2 * some_pairs().to_pylist())


def test_only_pages_of_codes_stay_encoded(tmp_path):
    rows = range(5000)
    table = pa.table({"few": [f"{row % 3}" for row in rows], "many": [f"id {row % 2000}" for row in rows]})
    pq.write_table(table, path := tmp_path / "a.parquet", dictionary_pagesize_limit=1000)
    (batch,) = read_batches(path, {}, ReadOptions(keep_encoded=True))
    assert [pa.types.is_dictionary(kind) for kind in batch.table.schema.types] == [True, False]
