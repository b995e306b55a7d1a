import sys

import pandas as pd
import pytest

import fts_batch as fts

JOBS = {
    "Reading body": lambda docs, index, **options: fts.Index.build(docs, ["body"], **options),
    "Searching": lambda docs, index, **options: fts.BM25F(index, **options).search("w1"),
    "Scoring pairs": lambda docs, index, **options: fts.TfIdf(index, **options).score(docs.assign(query="w1")),
    "Fitting topics": lambda docs, index, **options: fts.PLSA(2, tol=1, **options).fit(index),
    "Parsing Markdown": lambda docs, index, **options: fts.io.read_markdown(pd.Series(["# a"]), **options),
}


@pytest.mark.parametrize("label", JOBS)
def test_a_bar_is_shown_on_request_and_not_in_a_pipe(docs, index, capsys, monkeypatch, label):
    monkeypatch.setattr("fts_batch._runtime._threads._QUIET_SECONDS", 0)
    JOBS[label](docs, index, progress=False)
    JOBS[label](docs, index)
    assert capsys.readouterr() == ("", "")
    JOBS[label](docs, index, progress=True)
    out, err = capsys.readouterr()
    assert (out, label in err) == ("", True)


@pytest.mark.parametrize(("patience", "is_shown"), [(0, True), (1e6, False)])
def test_on_a_terminal_a_bar_appears_only_for_long_work(bm25, capsys, monkeypatch, patience, is_shown):
    expected = bm25.search(["w1"] * 99)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("fts_batch._runtime._threads._QUIET_SECONDS", patience)
    assert bm25.search(["w1"] * 99).equals(expected)
    assert ("Searching" in capsys.readouterr().err) == is_shown
