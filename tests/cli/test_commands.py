import gzip
import io
import math
from pathlib import Path

import pandas as pd
import pytest

import fts_batch as fts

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
