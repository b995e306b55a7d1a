import csv
import datetime
import json
from unittest import mock

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

from fts_batch.io import ReadOptions, WantedColumn, _csv, _json, read_batches, write_batches

WANTED = {"docno": WantedColumn(["docno"]), "text": WantedColumn(["text"])}
NAMES = ["docno", "text", "long\nname"]
CELLS = st.lists(st.sampled_from([*'ab ,;\t|"\n\r#\\é猫\0\ufeff', "\r\n", '""', "NA", "x" * 70]), max_size=8).map(
    "".join
)
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=12)


def read(path, **options):
    batches = read_batches(path, WANTED, ReadOptions(**options))
    return [list(row.values()) for batch in batches for row in batch.table.to_pylist()]


def by_csv(rows, path, separator, quoting=csv.QUOTE_MINIMAL):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([NAMES, *rows])


def by_csv_all_quoted(rows, path, separator):
    by_csv(rows, path, separator, csv.QUOTE_ALL)


def by_pandas(rows, path, separator):
    # With "\n" for line ends, older Pythons leave a cell's "\r" unquoted.
    pd.DataFrame(rows, columns=NAMES).to_csv(path, sep=separator, index=False, lineterminator="\r\n")


def by_polars(rows, path, separator):
    pl.DataFrame(rows, NAMES, orient="row").write_csv(path, separator=separator)


def by_us(rows, path, separator):
    table = pa.table(list(zip(*rows, strict=True)), NAMES)
    write_batches(table.to_batches(5), path, "tsv" if separator == "\t" else "csv")
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file, delimiter="\t" if separator == "\t" else ",")) == [NAMES, *rows]


@pytest.mark.parametrize("write", [by_csv, by_csv_all_quoted, by_pandas, by_polars, by_us])
@settings(max_examples=examples(100), derandomize=True, deadline=None)
@given(cells=ROWS, separator=st.sampled_from(",\t;|"), block=st.integers(32, 100) | st.just(1 << 16))
def test_what_others_write_is_read_cell_for_cell(tmp_path_factory, write, cells, separator, block):
    rows, path = [[str(n), *own] for n, own in enumerate(cells)], tmp_path_factory.getbasetemp() / "table.csv"
    write(rows, path, separator)
    with mock.patch.object(_csv, "_BLOCK_BYTES", block):
        assert read(path, quotes=True) == [[cell or None for cell in row] for row in rows]


def test_cells_that_look_like_rows_and_span_blocks(tmp_path):
    text = "\n".join(f"k{n},v{n}" for n in range(300))
    with (path := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["docno", "text"], *([n, text] for n in range(6_000))])
    assert read(path) == [[str(n), text] for n in range(6_000)]


def test_the_limit_on_a_row(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"docno,text\n1,{'x' * 16_000_000}\n")
    assert len(read(path)[0][1]) == 16_000_000
    path.write_text(f"docno,text\n1,{'x' * 26_000_000}\n")
    with pytest.raises(ValueError, match=r"line 2.*16 MiB"):
        read(path)


def test_mended_rows_keep_their_places(tmp_path):
    (path := tmp_path / "a.csv").write_text('docno,text\n1,a\n\n2,"b\n,",\n  \n3, "c,d" \n4,5" e,,\n,,,\n5,f')
    assert read(path) == [["1", "a"], ["2", "b\n,"], ["3", "c,d"], ["4", '5" e'], ["5", "f"]]


@pytest.mark.parametrize("source", ["", "**/*.csv", "**/*"])
def test_work_folders_are_passed_over(tmp_path, source):
    for name in ("part-0.csv", "_temporary/0/part-1.csv", ".staging/part-2.csv", "_SUCCESS"):
        (path := tmp_path / "_parts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"docno,text\n{path.stem},oak\n")
    assert read(tmp_path / "_parts" / source) == [["part-0", "oak"]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_of_mixed_types_gives_text(tmp_path, name):
    rows = [
        {"docno": 2**53 + 1, "text": "River\notters", "title": "River\notters"},
        {"docno": None, "text": 1984, "title": 1984},
        {"docno": 3, "text": ["a\nb", "c"], "title": None},
    ]
    (tmp_path / name).write_text(json.dumps(rows, indent=2) if name == "a.json" else "\n".join(map(json.dumps, rows)))
    expected = [[2**53 + 1, "River\notters", "River\notters"], [None, "1984", "1984"], [3, "a\nb c", None]]
    assert read(tmp_path / name) == expected


def test_a_workbook_with_titles_and_several_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Notes"])
    sheet = book.create_sheet("Trees")
    for row in (["Export"], [], ["DocNo", "Text"], [7, 1.5], [], [8.0, datetime.date(2024, 1, 2)], [9], [1e17, "x"]):
        sheet.append(row)
    sheet["A7"].number_format = "000"
    book.save(path)
    expected = [["7", "1.5"], ["8", "2024-01-02"], ["009", None], ["1.00000000000000E+17", "x"]]
    assert read(path) == expected
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match=r"'Trees', 'Trees Copy'.*--sheet"):
        read(path)
    assert read(path, sheet="trees") == expected
    assert read(path, sheet="Sheet", columns=["text", "docno"]) == [["Notes", None]]


@pytest.mark.parametrize("text", ['text\n"Best oak\nelm stool\npipe 5"\n', 'text\tn\n"Best oak\t1\r\npipe 5"\t2\r\n'])
def test_stray_quotes_that_would_join_rows_of_tsv_are_refused(tmp_path, text):
    (path := tmp_path / "a.tsv").write_bytes(text.encode())
    with pytest.raises(ValueError, match="could be several rows"):
        list(read_batches(path, {"text": WANTED["text"]}, ReadOptions()))


@given(st.lists(st.sampled_from(["NaN", 'a "NaN', "N\\", float("nan"), 1.5, [float("nan")]])), st.integers(1, 9))
def test_nan_becomes_null_wherever_a_block_ends(values, size):
    data = json.dumps(values).encode()
    blocks = (data[start : start + size] for start in range(0, len(data), size))
    assert json.loads(b"".join(_json._nan_to_null(blocks))) == json.loads(data, parse_constant=lambda _: None)


def test_a_row_of_units_under_the_header_is_refused(tmp_path):
    path, header, rows = tmp_path / "a.csv", "docno,text,price,weight\n", "a,oak,1,2.5\nb,elm,2,\n"
    path.write_text(f"{header},,EUR,-\n{rows}")
    with pytest.raises(ValueError, match="row of units"):
        read(path)
    for first in ("c,,free,-", ",,NA,NA", ",,3,kg"):
        path.write_text(f"{header}{first}\n{rows}")
        assert len(read(path)) == 3


def test_a_closing_row_of_totals_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("docno,text,price\na,oak,1\nb,elm,2\nTotal,,3\n\n")
    with pytest.raises(ValueError, match="row of totals"):
        read(path)
    path.write_text("docno,text,price\na,oak,1\nb,elm,2\nTotal,petrol,3\n")
    assert len(read(path)) == 3
