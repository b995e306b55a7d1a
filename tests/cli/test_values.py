"""Values on their way through files."""

import io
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


@pytest.fixture(autouse=True)
def index(run):
    Path("docs.csv").write_text("docno,text\nNA,oak\n7,elm\n")
    run("index docs.csv --fields text --out index")


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in (["query", "docno", "note"], *rows):
        book.active.append(row)
    book.active["D2"].number_format = "0.0"  # A blank cell that is there.
    book.save("pairs.xlsx")


def test_uuid_ids_in_parquet_work(run):
    ids = [uuid.UUID(int=n * 7**44) for n in (1, 2)]
    pq.write_table(
        pa.table({"docno": pa.array([each.bytes for each in ids], pa.uuid()), "query": ["oak", "elm"]}), "rows.parquet"
    )
    run("index rows.parquet --fields query --out uuids")
    assert str(ids[1]) in run("search uuids --text elm").stdout
    assert pd.read_csv(io.StringIO(run("score uuids rows.parquet").stdout)).docno.tolist() == list(map(str, ids))


@pytest.mark.slow
def test_a_period_is_written_as_one():
    pd.DataFrame({"query": "oak", "docno": "7", "month": pd.PeriodIndex(["2020-01", None], freq="M")}).to_parquet(
        "pairs.parquet"
    )
    output = subprocess.check_output([sys.executable, "-m", "fts_batch", "score", "index", "pairs.parquet"], text=True)
    assert output.splitlines()[1:] == ["oak,7,2020-01,0.0", "oak,7,,0.0"]


def test_a_formula_with_no_value_is_named(run):
    workbook(["oak", "7", "plain"], ["oak", "7", "=1+1"])
    assert "a formula in C3" in run("score index pairs.xlsx", 1).stderr


def test_a_workbooks_long_numbers_and_escapes(run):
    workbook(["oak", "7", 9007199254740992], ["oak", "7", "a_x000d_b"])
    run("score index pairs.xlsx --out out.parquet")
    assert pd.read_parquet("out.parquet").note.tolist() == ["9.00719925474099E+15", "a\rb"]


def test_words_for_a_missing_number_are_missing_but_ids_stay(run):
    Path("pairs.csv").write_text(
        "query,docno,ctr\n" + "".join(f"oak,NA,{cell}\n" for cell in ("NA", "NaN", "null", "n/a", 1))
    )
    run("features index pairs.csv --columns ctr --out out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (found.ctr.isna().tolist(), set(found.docno)) == ([True] * 4 + [False], {"NA"})


def test_xlsx_output_holds_text_as_text(run):
    notes = ["=1+1", "#N/A", "a\x01b", "007"]
    pd.DataFrame({"query": "elm", "docno": "7", "note": notes, "count": [1, 2, 3, 2**60]}).to_parquet("pairs.parquet")
    run("score index pairs.parquet --out out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    assert [[cell.data_type for cell in row[2:]] for row in rows] == [["s", "n", "n"]] * 3 + [["s", "s", "n"]]
    run("score index out.xlsx --name again --out back.parquet")
    back = pd.read_parquet("back.parquet")
    assert (back.note.tolist(), back["count"].tolist()) == (notes, ["1", "2", "3", str(2**60)])


def test_text_that_looks_like_an_escape_passes_through_a_workbook(run):
    pd.DataFrame({"name": (texts := ["a_x000D_b", "_x005F_", "_x0041_x0042_"])}).to_csv("names.csv", index=False)
    run("duplicates names.csv --on name --out names.xlsx")
    run("duplicates names.xlsx --on name --name again --out back.csv")
    assert pd.read_csv("back.csv").name.tolist() == texts


def test_a_formula_in_a_header_is_named(run):
    pd.DataFrame({"name": ["oak"], "=A1": [1]}).to_excel("names.xlsx", index=False)
    assert "a formula in B1" in run("duplicates names.xlsx --on name", code=1).stderr


@pytest.mark.parametrize("values", [[1.5, 2.5], pd.period_range("2020-01", periods=2, freq="M")])
def test_within_reads_a_typed_column_and_its_gaps_from_text(run, values):
    fts.Index.build(pd.DataFrame({"text": "oak", "key": values}), "text", store="key").save("keyed")
    Path("queries.csv").write_text(f"qid,query,key\n1,oak,NA\n2,oak,{values[1]}\n")
    assert [line[:3] for line in run("search keyed queries.csv --within key").stdout.split()[1:]] == ["2,1"]
