import datetime
import errno
import json
import os
import stat
import threading

import pyarrow as pa
import pytest

from fts_batch.io import write_batches

TABLE = pa.table({"a": ["x"]})


def test_typed_values_as_text(tmp_path):
    day = datetime.date(2024, 1, 2)
    columns = {"Score": [2**53 + 1, None], "score": [1.0, 1e-7], "t": ["a b", ""], "l": [[1, 2], None], "d": [day] * 2}
    for kind in ("csv", "json"):
        write_batches(pa.table(columns).to_batches(1), tmp_path / kind, kind)
    expected = 'Score,score,t,l,d\n9007199254740993,1.0,a b,"[1, 2]",2024-01-02\n,1e-07,"",,2024-01-02\n'
    assert (tmp_path / "csv").read_text() == expected
    assert json.loads((tmp_path / "json").read_text()) == pa.table(columns | {"d": [str(day)] * 2}).to_pylist()


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_is_synced(tmp_path, monkeypatch, mode):
    (path := tmp_path / "a.csv").write_text("old")
    path.chmod(mode)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor), path.read_text())))
    write_batches([TABLE], path, "csv")
    assert stat.S_IMODE(path.stat().st_mode) == mode
    expected = [(path.stat().st_ino, "old"), (tmp_path.stat().st_ino, "a\nx\n")]
    assert [(status.st_ino, text) for status, text in synced] == expected
    assert synced[0][0].st_size == 4


def test_a_living_writers_draft_is_left_alone(tmp_path):
    def batches():
        yield TABLE
        write_batches([TABLE], tmp_path / "a.csv", "csv")
        yield TABLE

    write_batches(batches(), tmp_path / "a.csv", "csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\nx\nx\n"]


def test_floats_are_spelled_as_python_does(tmp_path):
    values = [0.0, -0.0, 3.0, 0.1, -2.5, 1e-4, 1.5e-5, 123456789.25, 1e9, 1e15, 1e22, float("inf"), float("nan"), None]
    write_batches([pa.table({"x": values})], tmp_path / "a.csv", "csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == ["x", *map(repr, values[:-1]), ""]


def test_a_sync_that_fails_along_the_way_keeps_the_old_file(tmp_path, monkeypatch):
    failed = threading.Event()

    def sync(descriptor):
        if not failed.is_set():
            failed.set()
            raise OSError(errno.EIO, "Input/output error")

    def batches():
        yield TABLE
        assert failed.wait(30)

    monkeypatch.setattr("fts_batch.io._writers._SYNC_BYTES", -1)
    monkeypatch.setattr(os, "fsync", sync)
    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="left as it was"):
        write_batches(batches(), path, "csv")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_too_many_rows_for_a_sheet_are_refused_before_any_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("openpyxl.Workbook", None)
    with pytest.raises(ValueError, match="1,048,576 rows"):
        write_batches([pa.table({"a": pa.repeat(1, 1_300_000)})], tmp_path / "a.xlsx", "xlsx")
