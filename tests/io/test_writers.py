import datetime
import json
import os
import stat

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
