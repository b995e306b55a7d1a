"""Rows on their way from files of every kind, through a command, to its output."""

import gzip
import io
import json
import math
import subprocess
import sys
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

# Whole commands


DOCS = 'docno,text\n007,rust rust db\nNA,"rust, db\ncafé"\n#3,python db tool\n'
GZIPPED = gzip.compress(b"docno,text\n" + b"".join(b"%d,x\n" % n for n in range(90_000)), mtime=0)
PAIRS = "query,docno,note\nrust,NA,01\nrust,007,\nrust,#3,x\n"
SCORES = pytest.approx([math.log(1.6), math.log(1.6) * 5 / 3.5, 0])
INDEX = "--fields text --out index"


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False).astype({"score": float})


@pytest.fixture
def indexed(run):
    Path("docs.csv").write_text(DOCS)
    Path("pairs.csv").write_text(PAIRS)
    run(f"index docs.csv {INDEX}")


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a[1]'.csv", DOCS.encode("utf-8-sig"), ""),
        ("a.CSV.GZ", gzip.compress(DOCS.encode(), mtime=0), ""),
        ("a.csv", DOCS.replace("\n", "\r\n").encode("cp1252"), "--encoding cp1252"),
        ("a.txt", DOCS.replace(",", "\t").encode("utf-16"), "--encoding utf-16"),
        (
            "a.csv",
            ('"Export\nof" 5" pipes;\n\n' + DOCS.replace(",", ";").replace("docno;text", "DocNo; TEXT")).encode(),
            "",
        ),
        ("a.csv", DOCS.replace("\nNA", "\n\n,\n  \nNA").encode(), ""),
        ("a.csv", DOCS.replace("db\nNA", "db\r\nNA").encode(), ""),
        ("a.csv", DOCS.replace("db\nNA,", "db,,\nNA, ").encode(), ""),
        ("a.csv", DOCS.partition("\n")[2].encode(), "--names docno,text"),
        ("a.csv", DOCS.encode(), "--names docno,text"),
        ("a.tsv", b'docno\ttext\n007\t"rust rust db\nNA\t"rust" db x\n#3\tpython db tool"\n', "--no-quotes"),
        (
            "a.jsonl",
            b'\xef\xbb\xbf{"docno":"007","text":"rust rust db"}\n\n{"text":"rust db x","docno":"NA","more":1}\n'
            b'{"docno":"#3","text":"python db tool"}',
            "",
        ),
    ],
)
def test_files_as_people_save_them(run, name, content, options):
    Path(name).write_bytes(content)
    Path("pairs.csv").write_text(PAIRS)
    run(f'index "{name}" {INDEX} {options}')
    scored = table(run("score index pairs.csv"))
    assert scored.pop("score").tolist() == SCORES
    assert scored.to_csv(index=False) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", DOCS.encode("cp1252"), "--encoding"),
        ("a.csv", b"docno,text\n" + b"".join(b"%d,x\n" % n for n in range(50_000)) + b"z,caf\xe9\n", "--encoding"),
        ("a.csv", DOCS.encode("utf-16"), "--encoding"),
        ("a.jsonl", '{"docno": 1, "text": "é"}'.encode("cp1252"), "--encoding"),
        ("a.csv", b"docno,body\n1,x\n", "no column 'text'"),
        ("a.csv", b"docno,text\n1,x\n2,y,z\n", "2,y,z"),
        ("a.csv", b"docno,text\n1,x\n2\n", "line 3"),
        ("a.csv", b'docno,text\n0,a\n"1,x\n2,y\n', "quote"),
        ("a.csv", b'docno,text\n1,"x\n2,"y"\n', "line 2"),
        ("a.csv", b'docno,text\n1,x\n2,"y', "line 3"),
        ("a.tsv", b"0\toak tree\n1\telm tree\n", "--names"),
        ("a.xlsx", b"docno,text\n1,x\n", "not a whole xlsx file"),
        ("a.feather", b"ARROW1", "not a whole Feather file"),
        ("a.json", b'[{"docno": 1, "text": "x"},', "could not be read"),
        ("a.csv", b'docno,text\n1,"x\n2,y\n', "quote"),
        ("a.csv", b"docno,text\n1,x\n,y\n", "no id in row 2"),
        ("a.csv", b"docno,text\n1,x\n1,y\n", "duplicate ids"),
        ("a.csv", b"docno,text,text\n1,x,y\n", "2 columns named"),
        ("a.csv", b"", "empty"),
        ("a.csv.gz", GZIPPED[:-999], "cut short"),
        ("a.csv.gz", GZIPPED[:30], "cut short"),
        ("a.csv.gz", GZIPPED[:-8] + b"0000" + GZIPPED[-4:], "damaged"),
        ("a.csv.gz", b"docno,text\n1,not compressed\n", "damaged"),
        ("a.jsonl.gz", gzip.compress(b'{"docno": 1, "text": "x"}\n', mtime=0)[:-4], "cut short"),
        ("a.jsonl", b'{"docno": 1, "text": "x"}\n{"docno": 2, "te', "could not be read"),
        ("a.jsonl", b'{"docno": 1, "text": "x"}\n{"docno": 2, "Text": "y"}\n', "only in case"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_one_line_that_names_the_file_and_the_cause(run, name, content, message):
    Path(name).write_bytes(content)
    error = run(f"index {name} {INDEX}", 1).stderr
    assert name in error
    assert message in error
    assert not Path("index").exists()


@pytest.mark.usefixtures("indexed")
def test_scored_rows_in_every_format(run):
    for name in ("out.parquet", "out.tsv.gz", "out.jsonl", "out.json", "out.feather"):
        run(f"score index pairs.csv --name first --out {name}")
        scored = table(run(f"score index {name}"))
        assert scored["first"].astype(float).tolist() == SCORES
        assert scored.score.tolist() == SCORES
        assert scored.note.tolist() == ["01", "", "x"]


@pytest.mark.usefixtures("indexed")
def test_a_failure_in_a_later_file_leaves_the_output_as_it_was(run):
    Path("pairs2.csv").write_text("NOTE,docno,query\n,007,db\n,nope,db\n")
    Path("out.csv").write_text("before")
    assert (
        "pairs2.csv: Column 'docno' has unknown ids: 'nope' in row 2"
        in run("score index pairs*.csv -o out.csv", 1).stderr
    )
    assert Path("out.csv").read_text() == "before"
    assert not list(Path().glob(".fts*"))
    assert "1 rows have no score" in run("score index pairs*.csv -o out.csv --missing nan").stderr
    assert pd.read_csv("out.csv").score.isna().tolist() == [False] * 4 + [True]


def test_integer_ids_stay_integers_and_text_meets_them(run):
    pd.DataFrame({"sku": [7, 8], "text": ["oak", "elm"]}).to_parquet("docs.parquet")
    Path("pairs.csv").write_text("query,sku\noak,007\noak,8.0\n")
    run(f"index docs.parquet --id sku {INDEX}")
    scored = table(run("score index pairs.csv"))
    assert scored.sku[scored.score > 0].tolist() == ["007"]
    run("search index -t elm -o run.parquet")
    assert pd.read_parquet("run.parquet").sku.tolist() == [8]


def test_search_gives_the_librarys_run(run, docs, queries, bm25):
    docs.to_parquet("docs.parquet")
    queries.to_csv("queries.csv", index=False)
    run("index docs.parquet --fields title,body --out index")
    run("search index queries.csv -k 5 --weights title=3 --b title=0.3 --min-match 2 --out run.trec")
    found = fts.io.read_run("run.trec").astype({"score": "float32"})
    assert found.to_dict("list") == bm25.search(queries, 5, min_match=2).to_dict("list")


@pytest.mark.parametrize(
    ("flags", "model", "options"),
    [("tfidf --sublinear", "TfIdf", {"sublinear": True}), ("query-likelihood --mu 7", "QueryLikelihood", {"mu": 7})],
)
def test_other_models_and_weighted_terms(run, index, bm25, queries, flags, model, options):
    index.save("index")
    scorer = getattr(fts, model)(index, **options)
    for name, asked in (("queries.csv", queries), ("terms.csv", fts.RM3(bm25).expand(queries))):
        asked.to_csv(name, index=False)
        found, expected = table(run(f"search index {name} --model {flags}")), scorer.search(asked)
        assert found.docno.tolist() == expected.docno.tolist()
        assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)
    assert "--k1 does not apply" in run(f"search index queries.csv --model {flags} --k1 2", 2).stderr


@pytest.mark.usefixtures("indexed")
@pytest.mark.filterwarnings("always")
def test_no_rows_still_give_columns_and_say_so(run):
    Path("none.csv").write_text("qid,query,docno\n")
    assert run("score index none.csv").stdout == "qid,query,docno,score\n"
    assert run("score index none.csv -o none.json").stderr == "Warning: none.csv has no rows.\n"
    assert run("score index none.json").stderr == "Warning: none.json has no rows.\n"
    assert run("search index none.csv --spell").stdout == "qid,docno,score,rank\n"


def test_a_beir_folder(run, beir):
    run("index beir --out index")
    assert table(run("search index beir"))[["qid", "docno"]].to_numpy().tolist() == [["5", "1"]]
    run("search index beir --out run.trec")
    assert run("evaluate run.trec beir -m RR -m P@2").stdout == "measure,mean\nRR,1.0\nP@2,0.5\n"
    Path("other.csv").write_text("qid,docno,score\n5,2,9\n5,1,3\n")
    assert run("evaluate other.csv beir -m RR --per-query").stdout == "qid,RR\n5,0.5\n"
    assert run("evaluate run.trec beir --baseline other.csv").stdout.splitlines()[2].startswith("run,1.0,1,0,0,1.0,5")


def test_a_markdown_folder_with_spelling_topics_and_info(run):
    Path("site").mkdir()
    for name in "abc":
        Path(f"site/{name}.md").write_text(f"# Bucket {name}x\nThe policies.")
    run("index site --stemmer english --out index")
    result = run("search index -t 'bukcet bx' -k 1 --spell")
    assert table(result).docno.tolist() == ["b.md"]
    assert "'bukcet bx' -> 'bucket bx'" in result.stderr
    Path("pairs.csv").write_text("query,docno\npolcies,a.md\n")
    assert table(run("score index pairs.csv --spell")).corrected_query.tolist() == ["policies"]
    assert "0,2,policies," in run("topics index --topics 1 --save model").stdout
    assert fts.PLSA.load("model").n_topics == 1
    assert "stemmer='english'" in run("info index").stdout


@pytest.mark.usefixtures("indexed")
@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"index docs.csv {INDEX}", 1, "overwrite"),
        ("index docs.csv --out other", 2, "--fields"),
        ("score index gone.csv", 1, "gone.csv"),
        ("score docs.csv pairs.csv", 1, "not a saved Index"),
        ("score index pairs.csv --out x.docx", 1, ".parquet"),
        ("score index pairs.csv --weights title=2", 1, "unknown field"),
        ("score index pairs.csv --weights 2", 2, "title=0.5"),
        ("score index pairs.csv --name note", 1, "--name"),
        ("search index pairs.csv", 1, "--qid"),
        ("search index pairs.csv --qid query", 1, "duplicate"),
    ],
)
def test_bad_commands(run, line, code, message):
    assert message in run(line, code).stderr


def test_columns_that_parquet_keeps_outside_its_pages(run):
    pd.DataFrame({"text": ["oak", "elm"]}, pd.RangeIndex(10, 30, 10, name="sku")).to_parquet("docs.parquet")
    run(f"index docs.parquet --id sku {INDEX}")
    pd.DataFrame({"query": "elm", "sku": [10, 20], "day": ["a/b", "c"]}).to_parquet("log", partition_cols=["day"])
    scored = table(run("score index log"))
    assert scored[["sku", "day"]].to_numpy().tolist() == [["10", "a/b"], ["20", "c"]]
    assert scored.score.gt(0).tolist() == [False, True]


@pytest.mark.usefixtures("indexed")
def test_stray_quotation_marks_in_a_tsv_file_are_refused(run):
    Path("q.tsv").write_text('qid\tquery\n1\t"rust\n2\tdb\n3\ttool 5"\n')
    assert "--no-quotes" in run("search index q.tsv", 1).stderr
    assert table(run("search index q.tsv -k 1 --quotes")).qid.tolist() == ["1"]
    assert table(run("search index q.tsv -k 1 --no-quotes")).qid.tolist() == ["1", "2", "3"]


# Ids, types and column names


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


# Text that stays dictionary-encoded


PARQUET_WRITERS = {
    "pyarrow": pq.write_table,
    "groups": lambda table, path: pq.write_table(table, path, row_group_size=70),
    "plain": lambda table, path: pq.write_table(table, path, use_dictionary=False),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=100),
}


def postings_for(ids):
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
@pytest.mark.parametrize("writer", PARQUET_WRITERS)
def test_every_reader_gets_the_inputs_types_and_rows(run, writer, ids):
    bm25, pairs = postings_for(ids), some_pairs()
    PARQUET_WRITERS[writer](pairs, "in.parquet")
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
    postings_for(["1", "2"])
    Path("in").mkdir()
    for number, writer in enumerate(order):
        PARQUET_WRITERS[writer](some_pairs(), f"in/{number}.parquet")
    run("score index in --missing nan -o out.parquet")
    out = pq.read_table("out.parquet").drop_columns("score")
    assert (out.schema.types, out.to_pylist()) == (some_pairs().schema.types, 2 * some_pairs().to_pylist())


def test_only_pages_of_codes_stay_encoded(tmp_path):
    rows = range(5000)
    table = pa.table({"few": [f"{row % 3}" for row in rows], "many": [f"id {row % 2000}" for row in rows]})
    pq.write_table(table, path := tmp_path / "a.parquet", dictionary_pagesize_limit=1000)
    (batch,) = read_batches(path, {}, ReadOptions(keep_encoded=True))
    assert [pa.types.is_dictionary(kind) for kind in batch.table.schema.types] == [True, False]


# Standard input


STDIN_WRITERS = {
    "": lambda frame: frame.to_csv(index=False),
    "--format tsv": lambda frame: frame.to_csv(index=False, sep="\t"),
    "--format jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "--format parquet": lambda frame: frame.to_parquet(),
}


@pytest.mark.parametrize("option", STDIN_WRITERS)
def test_standard_input_reads_as_a_file_does(run, shop, option):
    run(f"index - --fields title,body --out index {option}", stdin=STDIN_WRITERS[option](shop.docs))
    found = run(f"search index - {option}", stdin=STDIN_WRITERS[option](shop.queries)).stdout
    run("index docs.csv --fields title,body --out other")
    assert found == run("search other queries.csv").stdout
    assert (
        "<standard input> has no column" in run(f"score index - {option}", 1, STDIN_WRITERS[option](shop.qrels)).stderr
    )


def test_a_run_is_piped_as_a_table_or_in_trec_format(run, shop):
    run("index docs.csv --fields title,body --out index")
    run("search index queries.csv -o run.trec")
    expected = run("evaluate run.trec qrels.csv").stdout
    for piped in (run("search index queries.csv").stdout, Path("run.trec").read_text()):
        assert run("evaluate - qrels.csv", stdin=piped).stdout == expected
    assert "only once" in run("evaluate - -", 2).stderr
    assert "standard input" in run("search index queries.csv --format jsonl", 2).stderr
    assert "--format" in run("search index -", 1, shop.queries.to_parquet()).stderr


@pytest.mark.slow
def test_the_package_runs_as_a_module():
    line = [sys.executable, "-m", "fts_batch", "duplicates", "-", "--on", "name"]
    done = subprocess.run(line, input="name\nAcme\nACME\n", capture_output=True, text=True, check=True)
    assert done.stdout == "name,group\nAcme,0\nACME,0\n"


# The shared loop


def test_a_feature_that_a_later_file_spells_otherwise_stays_one_column(run, trees):
    Path("log").mkdir()
    Path("log/1.csv").write_text("query,docno,ctr\noak,a,0.5\n")
    Path("log/2.csv").write_text("query,docno,CTR\nelm,b,0.25\n")
    features = pd.read_csv(io.StringIO(run("features index log --columns ctr").stdout))
    assert list(features.columns[:3]) == ["query", "docno", "ctr"]
    assert features.ctr.tolist() == [0.5, 0.25]


def test_two_results_may_not_share_a_column(run, trees):
    Path("pairs.csv").write_text("query,docno\noak,a\n")
    assert "another --name" in run("score index pairs.csv --spell --name corrected_query", 2).stderr
    assert "both the text and the ids" in run("passages docs.csv --field title --id title", 1).stderr


def test_an_error_about_a_columns_values_names_the_file_and_the_row(run, trees):
    Path("twice.csv").write_text("qid,query\n1,oak\n1,elm\n")
    message = run("search index twice.csv", 1).stderr
    assert message.startswith("Error: twice.csv: Column 'qid'")
    assert "row 2" in message
