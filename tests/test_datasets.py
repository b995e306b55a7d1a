import json
import sys
from types import SimpleNamespace

import pytest

import fts_batch as fts


def test_plain_json_models_are_read_and_nothing_is_never_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "botocore", SimpleNamespace(__version__="0", __path__=[str(tmp_path)]))
    with pytest.raises(FileNotFoundError, match="service-2"):
        fts.datasets.aws_api()
    (folder := tmp_path / "data/s3/2006-03-01").mkdir(parents=True)
    (folder / "service-2.json").write_text(json.dumps({"operations": {"Get": {"documentation": "<p>Gets.</p>"}}}))
    assert fts.datasets.aws_api().to_numpy().tolist() == [["s3/operation/Get", "operation", "s3", "Get", "Gets."]]
