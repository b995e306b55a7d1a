import json
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fts_batch as fts

BIG = 2**53 + 1


def rows(name):
    return json.loads(Path(name).read_text())


@pytest.fixture
def trees(run):
    Path("docs.csv").write_text("docno,title\na,oak\nb,elm\n")
    run("index docs.csv --fields title --out index")


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("form", ["plain", "dictionary", "json", "csv"])
@pytest.mark.parametrize("big", [BIG, 2**63 + 1])
def test_large_ids_beside_missing_ones_stay_exact(run, kind, form, big):
    if form == "json" and big > BIG and duckdb.__version__.startswith("1."):
        pytest.skip("This DuckDB refuses JSON integers past 2^63.")
    docs = pd.DataFrame({"docno": [kind(big - 1), kind(big)], "text": ["elm", "oak"]})
    fts.Index.build(docs, ["text"], id_column="docno").save("index")
    ids = pa.array([big, None], pa.int64() if big == BIG else pa.uint64())
    pairs = pa.table(
        {"query": ["oak"] * 2, "docno": ids.dictionary_encode() if form == "dictionary" else ids, "n": ids}
    )
    Path("pairs.json").write_text(json.dumps(pairs.to_pylist()))
    Path("pairs.csv").write_text(f"query,docno,n\noak,{big},{big}\noak,{'9' * 20},\n")
    with pa.ipc.new_file("pairs.feather", pairs.schema) as file:
        file.write(pairs)
    pq.write_table(pairs, "pairs.parquet")
    suffix = {"plain": "parquet", "dictionary": "feather"}.get(form, form)
    run(f"score index pairs.{suffix} --missing nan -o out.json")
    first, second = rows("out.json")
    assert (str(first["docno"]), str(first["n"]), second["score"]) == (str(big), str(big), None)
    assert first["score"] > 0


def test_views_and_dictionaries(run):
    lists = pa.array([["oak"], ["elm", "x"]], pa.list_view(pa.string_view()))
    docs = pa.table({"docno": pa.array(["a", "b"]).dictionary_encode(), "text": lists})
    with pa.ipc.new_file("docs.feather", docs.schema) as file:
        file.write(docs)
    run("index docs.feather --fields text --out index")
    pairs = pl.DataFrame({"query": "elm", "docno": ["a", "b"], "tags": [["t"], None], "more": [{"a": "b"}, None]})
    pairs.cast({"docno": pl.Categorical}).write_ipc("pairs.feather")
    for name in ("out.csv", "out.parquet", "out.feather", "out.json"):
        run(f"score index pairs.feather -o {name}")
    scored = rows("out.json")
    assert [row.pop("score") > 0 for row in scored] == [False, True]
    assert scored == pairs.to_dicts() == pl.read_ipc("out.feather").drop("score").to_dicts()


@pytest.mark.usefixtures("trees")
def test_names_in_another_case_and_pandas_row_labels(run):
    pd.DataFrame({"query": "oak", "docno": ["a", "b", "b"], "Score": 7}, [5, 3, 9]).to_parquet("pairs.parquet")
    scored = run("score index pairs.parquet --weights Title=5 --b TITLE=0.5").stdout
    assert scored.splitlines()[0] == "query,docno,Score,score"
    assert scored == run("score index pairs.parquet --weights title=5 --b title=0.5").stdout
    assert scored != run("score index pairs.parquet").stdout
    run("score index pairs.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet").index.tolist() == [5, 3, 9]
    run("score index pairs.parquet -o out.json")
    assert list(rows("out.json")[0]) == ["query", "docno", "Score", "score"]


def test_a_beir_corpus_with_no_title(run):
    Path("beir").mkdir()
    Path("beir/corpus.jsonl").write_text('{"_id": "a", "text": "oak"}\n{"_id": "b", "text": "elm"}\n')
    run("index beir --out index")
    assert run("search index -t elm").stdout.splitlines()[1].startswith("1,b,0.69")


@pytest.mark.usefixtures("trees")
def test_every_command_takes_files_with_no_header(run):
    Path("queries.tsv").write_text("7\toak, elm\n")
    assert run("search index queries.tsv --names qid,query -k 1").stdout.splitlines()[1].startswith("7,a,")
    Path("pairs.csv").write_text("elm,b\n")
    assert run("score index pairs.csv --names query,docno").stdout.splitlines()[1].startswith("elm,b,0.69")
    Path("run.csv").write_text("7,a,1\n7,b,2\n")
    Path("qrels.csv").write_text("a,7,1\n")
    flags = "--names qid,docno,score --qrels-columns docno,qid,label"
    assert run(f"evaluate run.csv qrels.csv {flags} -m RR").stdout == "measure,mean\nRR,0.5\n"


def test_the_id_is_the_column_that_a_run_shares_with_the_judgments(run):
    Path("run.csv").write_text("qid,title,sku,score\n7,x,a,1\n7,y,b,2\n")
    Path("qrels.csv").write_text("qid,SKU,label,judge\n7,a,1,me\n")
    assert run("evaluate run.csv qrels.csv -m RR").stdout == "measure,mean\nRR,0.5\n"
