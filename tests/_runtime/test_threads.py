import sys
import threading

import pandas as pd
import pytest

import fts_batch as fts
from fts_batch._runtime import parallel_imap
from fts_batch.cli._pipeline import prefetch_with_progress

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


@pytest.mark.parametrize(
    "ahead",
    [
        lambda work: parallel_imap(work, range(2), n_jobs=2),
        lambda work: prefetch_with_progress(map(work, range(2)), "Reading", progress=False),
    ],
    ids=["parallel_imap", "prefetch"],
)
def test_an_abandoned_generator_waits_for_no_thread(ahead, monkeypatch):
    """The garbage collector may close it while `threading` holds its own lock, and a join there never returns."""
    monkeypatch.setattr("fts_batch._runtime._threads.thread_count", lambda n_jobs: 2)
    has_started, may_end, has_ended = threading.Event(), threading.Event(), threading.Event()

    def work(number):
        if number:
            has_started.set()
            may_end.wait(10)
            has_ended.set()
        return number

    results = ahead(work)
    assert next(results) == 0
    has_started.wait()
    results.close()
    assert not has_ended.is_set()
    may_end.set()
