"""The types that a file's values get on their way to the library and back."""

import datetime
import io
import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fts_batch as fts

# A stored column gets its type when it is indexed, and an update is held to it


def write(name, cells, first=0):
    table = pd.DataFrame({"docno": range(first, first + len(cells)), "text": "oak", "value": cells})
    table.to_csv(name, index=False)


def stored():
    return fts.Index.load("index").reader.stored.array("value").to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9", "10.0", "10", " -3 ", "NA", ""], [9, 10, 10, -3, None, None]),
        (["9", "0.1", "1e3"], [9.0, 0.1, 1000.0]),
        (["1700000000000000001", "", "1700000000000000100"], [1700000000000000001, None, 1700000000000000100]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["2025-03-31", "n/a"], [datetime.date(2025, 3, 31), None]),
        (["2025-03-31", "2025-03-31 14:00"], [datetime.datetime(2025, 3, 31), datetime.datetime(2025, 3, 31, 14)]),
        *[
            (cells, cells)
            for cells in (
                ["007", "7"],
                ["+4420", "5"],
                ["10", "XL"],
                ["NA", "NA"],
                ["1700000000000000001", "0.5"],
                ["123456789012345678901234", "1"],
                ["0.1234567890123456789", "1"],
                ["12E345", "1"],
                ["1E5", "12E10"],
                ["03/02/2024", "04/02/2024"],
            )
        ],
    ],
)
def test_a_csv_column_is_typed_only_where_that_is_exact(run, cells, expected):
    write("docs.csv", cells)
    run("index docs.csv --fields text --store all --out index")
    assert [(type(value), value) for value in stored()] == [(type(value), value) for value in expected]
    assert fts.Index.load("index").ids[0] == "0"


@pytest.mark.parametrize(("last", "expected"), [("2.5", [1.0, 2.5]), ("007", ["1", "007"])])
@pytest.mark.parametrize("source", ["parts", "-"])
def test_the_last_cell_counts_as_the_first_does(run, monkeypatch, last, expected, source):
    monkeypatch.setattr("fts_batch.cli._indexing._DOCS_PER_BATCH", 2)
    Path("parts").mkdir()
    write("parts/a.csv", ["1"] * 5)
    write("parts/b.csv", [last], first=5)
    write("whole.csv", ["1"] * 5 + [last])
    run(f"index {source} --fields text --store value --out index", stdin=Path("whole.csv").read_text())
    assert stored()[-2:] == expected


def test_equal_numbers_are_one_value_in_filters_facets_and_json(run):
    write("docs.csv", ["9", "10.0", "10"])
    Path("queries.csv").write_text("qid,query,value\n1,oak,10\n")
    run("index docs.csv --fields text --store value --out index")
    run("search index queries.csv --within value --fetch value --out run.json")
    assert [(hit["docno"], hit["value"]) for hit in json.loads(Path("run.json").read_text())] == [("1", 10), ("2", 10)]
    assert run("count index -t oak --by value").stdout.split()[1:] == ["1,10,2", "1,9,1"]
    assert [line[-1] for line in run("duplicates docs.csv --on text --within value").stdout.split()[1:]] == list("011")


@pytest.mark.parametrize("low", [1700000000000000001, 2**63 + 1])
@pytest.mark.parametrize("kind", [str, int])
def test_a_range_tells_large_integers_apart(run, low, kind):
    docs = pd.DataFrame({"text": "oak", "value": [kind(5), kind(low), kind(low + 99)]})
    bm25 = fts.BM25F(fts.Index.build(docs, "text", store="value", path="index"))
    for ends, hits in {
        (low + 99, None): 1,
        (6, low): 1,
        (-1, 2**70): 3,
        (4.5, 5.5): 1,
        (str(low + 1), None): 1,
    }.items():
        assert bm25.count("oak", between={"value": ends}).hits.tolist() == [hits]
    assert run(f"count index -t oak --between value={low + 99}..").stdout.split()[1] == "1,1"


@pytest.mark.parametrize(
    ("old", "cell"),
    [("9.5", "1,299.50"), ("9", "#DIV/0!"), ("9", "007"), ("2024-01-31", "03/02/2024"), ("2024-01-31", "5")],
)
def test_an_update_that_does_not_fit_is_refused(run, old, cell):
    write("docs.csv", [old])
    run("index docs.csv --fields text --store value --out index")
    before = fts.Index.load("index").saved_as
    write("new.csv", [old, cell, old], first=1)
    assert f"new.csv: Column 'value', row 2: {cell!r} does not fit" in run("update index --add new.csv", 1).stderr
    assert fts.Index.load("index").saved_as == before


@pytest.mark.parametrize(
    ("old", "cell", "expected"),
    [
        ("9", "9.5", [9.0, 9.5]),
        ("", "9", [None, 9]),
        ("2024-01-31", "2024-02-01 08:00", [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1, 8)]),
    ],
)
def test_an_update_may_widen_a_type(run, old, cell, expected):
    write("docs.csv", [old])
    write("new.csv", [cell], first=1)
    run("index docs.csv --fields text --store value --out index")
    run("update index --add new.csv")
    assert stored() == expected


def test_nan_in_json_is_missing_and_leaves_integers_exact(run):
    nan = float("nan")
    rows = [
        {"docno": "a", "text": 'NaN is "NaN"', "brand": "NaN", "value": 1234567890123456789, "price": 1.5},
        {"docno": "b", "text": nan, "brand": nan, "value": nan, "price": nan},
    ]
    Path("docs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("index docs.jsonl --fields text --store text,brand,value,price --out index")
    table = fts.Index.load("index").reader.stored.table().to_pydict()
    assert table == {name: [rows[0][name], None] for name in ("text", "brand", "value", "price")}
    assert run("count index -t nan").stdout.split()[1] == "1,1"


def test_a_long_integer_beside_a_fraction_is_refused(run):
    Path("names.jsonl").write_text('{"name": "oak", "user": 9007199254740993}\n{"name": "elm", "user": 0.5}\n')
    assert "9007199254740993 in 'user'" in run("duplicates names.jsonl --on name", 1).stderr
    Path("names.jsonl").write_text('{"name": "oak", "user": 1e18}\n{"name": "elm", "user": 0.5}\n')
    assert "1e+18" in run("duplicates names.jsonl --on name").stdout


def test_sparks_timestamps_reach_the_year_9999(run):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 2)]
    table = pa.table({"docno": ["a", "b"], "text": ["oak", "elm"], "value": times})
    pq.write_table(table, "docs.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run("index docs.parquet --fields text --store value --out index")
    assert stored() == times


def test_numbers_that_an_older_index_stored_as_text_are_guarded_through_its_updates(run):
    index = fts.Index.load(shutil.copytree(Path(__file__).parents[1] / "saved/index-command-3", "index"))
    for stars, code in (("4.5", 0), ("1,299.50", 1)):
        index.documents()[:1].assign(stars=stars).to_csv("new.csv", index=False)
        run("update index --add new.csv --replace", code)


@pytest.mark.parametrize("source", ["docs.csv --as-text value", "docs.xlsx"])
def test_digits_that_are_said_to_be_text_stay_text(run, source):
    write("docs.csv", ["3.10", "3.1"])
    pd.read_csv("docs.csv", dtype=str).to_excel("docs.xlsx", index=False)
    write("new.csv", ["beta"], first=2)
    run(f"index {source} --fields text --store all --out index")
    run("update index --add new.csv")
    assert stored() == ["3.10", "3.1", "beta"]


# Values on their way through files


@pytest.fixture
def index(run):
    Path("docs.csv").write_text("docno,text\nNA,oak\n7,elm\n")
    run("index docs.csv --fields text --out index")


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in (["query", "docno", "note"], *rows):
        book.active.append(row)
    book.active["D2"].number_format = "0.0"  # A blank cell that is there.
    book.save("pairs.xlsx")


@pytest.mark.usefixtures("index")
def test_uuid_ids_in_parquet_work(run):
    ids = [uuid.UUID(int=n * 7**44) for n in (1, 2)]
    pq.write_table(
        pa.table({"docno": pa.array([each.bytes for each in ids], pa.uuid()), "query": ["oak", "elm"]}), "rows.parquet"
    )
    run("index rows.parquet --fields query --out uuids")
    assert str(ids[1]) in run("search uuids --text elm").stdout
    assert pd.read_csv(io.StringIO(run("score uuids rows.parquet").stdout)).docno.tolist() == list(map(str, ids))


@pytest.mark.usefixtures("index")
@pytest.mark.slow
def test_a_period_is_written_as_one():
    pd.DataFrame({"query": "oak", "docno": "7", "month": pd.PeriodIndex(["2020-01", None], freq="M")}).to_parquet(
        "pairs.parquet"
    )
    output = subprocess.check_output([sys.executable, "-m", "fts_batch", "score", "index", "pairs.parquet"], text=True)
    assert output.splitlines()[1:] == ["oak,7,2020-01,0.0", "oak,7,,0.0"]


@pytest.mark.usefixtures("index")
def test_a_formula_with_no_value_is_named(run):
    workbook(["oak", "7", "plain"], ["oak", "7", "=1+1"])
    assert "a formula in C3" in run("score index pairs.xlsx", 1).stderr


@pytest.mark.usefixtures("index")
def test_a_workbooks_long_numbers_and_escapes(run):
    workbook(["oak", "7", 9007199254740992], ["oak", "7", "a_x000d_b"])
    run("score index pairs.xlsx --out out.parquet")
    assert pd.read_parquet("out.parquet").note.tolist() == ["9.00719925474099E+15", "a\rb"]


@pytest.mark.usefixtures("index")
def test_words_for_a_missing_number_are_missing_but_ids_stay(run):
    Path("pairs.csv").write_text(
        "query,docno,ctr\n" + "".join(f"oak,NA,{cell}\n" for cell in ("NA", "NaN", "null", "n/a", 1))
    )
    run("features index pairs.csv --columns ctr --out out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (found.ctr.isna().tolist(), set(found.docno)) == ([True] * 4 + [False], {"NA"})


@pytest.mark.usefixtures("index")
def test_xlsx_output_holds_text_as_text(run):
    notes = ["=1+1", "#N/A", "a\x01b", "007"]
    pd.DataFrame({"query": "elm", "docno": "7", "note": notes, "count": [1, 2, 3, 2**60]}).to_parquet("pairs.parquet")
    run("score index pairs.parquet --out out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    assert [[cell.data_type for cell in row[2:]] for row in rows] == [["s", "n", "n"]] * 3 + [["s", "s", "n"]]
    run("score index out.xlsx --name again --out back.parquet")
    back = pd.read_parquet("back.parquet")
    assert (back.note.tolist(), back["count"].tolist()) == (notes, ["1", "2", "3", str(2**60)])


@pytest.mark.usefixtures("index")
def test_text_that_looks_like_an_escape_passes_through_a_workbook(run):
    pd.DataFrame({"name": (texts := ["a_x000D_b", "_x005F_", "_x0041_x0042_"])}).to_csv("names.csv", index=False)
    run("duplicates names.csv --on name --out names.xlsx")
    run("duplicates names.xlsx --on name --name again --out back.csv")
    assert pd.read_csv("back.csv").name.tolist() == texts


@pytest.mark.usefixtures("index")
def test_a_formula_in_a_header_is_named(run):
    pd.DataFrame({"name": ["oak"], "=A1": [1]}).to_excel("names.xlsx", index=False)
    assert "a formula in B1" in run("duplicates names.xlsx --on name", code=1).stderr


@pytest.mark.usefixtures("index")
@pytest.mark.parametrize("values", [[1.5, 2.5], pd.period_range("2020-01", periods=2, freq="M")])
def test_within_reads_a_typed_column_and_its_gaps_from_text(run, values):
    fts.Index.build(pd.DataFrame({"text": "oak", "key": values}), "text", store="key").save("keyed")
    Path("queries.csv").write_text(f"qid,query,key\n1,oak,NA\n2,oak,{values[1]}\n")
    assert [line[:3] for line in run("search keyed queries.csv --within key").stdout.split()[1:]] == ["2,1"]
