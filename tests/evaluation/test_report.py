import re

import pandas as pd
import polars as pl
import pytest
from pages import Page, in_a_browser

import fts_batch as fts

pytestmark = pytest.mark.filterwarnings("ignore:.*judg")

DOCS = pd.DataFrame(
    {"docno": list("abcd"), "text": ["oak table", "oak bed", "elm desk", "pine shelf"], "email": "ann@example.com"}
)
QUERIES = pd.DataFrame({"qid": [1, 2, 3, 4, 5], "query": ["oak table", "oak bedd", "elm", "sofa", "pine"]})
QRELS = pd.DataFrame({"qid": [1, 2, 2, 3, 4], "docno": list("abacd"), "label": [1, 2, 1, 1, 1]})
OLD = pd.DataFrame({"qid": [1, 1, 2, 2, 3, 5], "docno": list("babacd"), "score": [2, 1, 2, 1, 1, 1]})
NEW = OLD.assign(score=[1, 2, 1, 2, 1, 1])


@pytest.fixture
def written(tmp_path):
    """Gives the text of each part of a report. The first is the overview, and each query is a part."""

    def write(runs=None, qrels=QRELS, queries=QUERIES, docs=DOCS, store=True, **options):
        scorer = fts.BM25F(fts.Index.build(docs, "text", store=store))
        runs = runs or {"old": OLD, "new": NEW}
        fts.report(tmp_path / "report.html", runs, qrels, queries=queries, scorer=scorer, **options)
        body = (tmp_path / "report.html").read_text("utf-8").partition("<body>")[2]
        return [" ".join(" ".join(Page(part).texts).split()) for part in re.split("(?=<details|<section)", body)]

    return write


def qids_by_heading(parts):
    lists = {}
    for part in parts[1:]:
        if "by query" in part:
            qids = lists[re.match(r"\D+", part)[0].strip()] = []
        else:
            qids.append(int(re.search(r"\d", part)[0]))
    return lists


def test_the_worst_and_the_most_changed_queries_come_first(written):
    parts = written(measure=["nDCG@10", "RR"])
    assert qids_by_heading(parts) == {
        "The worst queries of new": [4, 2, 1, 3],
        "The queries that changed most": [1, 2],
        "Queries with no hits, or no relevant document": [4, 5],
    }
    assert "RR 0.625 0.750 RR , by query 1 better, 0 worse" in parts[0]
    assert "leave out 1 query with no judgments" in parts[0]
    assert parts[2].startswith("sofa 4 no hits 0.000 0.000")
    assert parts[-1].startswith("pine 5 no judgments")
    assert qids_by_heading(written(n=1))["The worst queries of new"] == [4]


def test_a_query_shows_its_best_relevant_document_and_each_runs_hits(written, tmp_path):
    assert written()[3] == (
        "oak bedd 2 1.000 0.860 The best relevant document, with label 2: rank 1 in old , rank 2 in new "
        "oak bed text b It lacks bedd (in no document) "
        "old 1 label 2 oak bed text b 2 label 1 oak table text a "
        "new 1 label 1 oak table text a 2 label 2 oak bed text b"
    )
    assert "<mark>oak</mark> bed" in (tmp_path / "report.html").read_text()


def test_without_judgments_the_overlap_chooses_the_queries(written):
    parts = written({"old": OLD, "new": NEW[NEW.qid != 3]}, None)
    assert qids_by_heading(parts) == {"The queries that moved most": [3, 1, 2], "Queries with no hits": [3, 4]}
    assert "Overlap of the top 10 75.0%" in parts[0]
    assert parts[2].startswith("elm 3 no hits in new 1.000 0.000")


def test_any_kind_of_table_and_of_id_gives_the_same_page(written):
    runs = {"old": pl.from_pandas(OLD), "new": NEW.astype({"docno": "category", "qid": float})}
    assert written(runs, pl.from_pandas(QRELS), pl.from_pandas(QUERIES)) == written()


def test_only_indexed_fields_are_shown_unless_others_are_named(written):
    assert "ann@" not in str(written())
    assert "ann@" in str(written(columns="email"))
    assert "by id alone" in written(store=None)[0]


def test_lists_of_text_are_highlighted_and_other_values_are_shown_as_they_are(written):
    docs = DOCS.assign(text=DOCS.text.str.split(), kind=pd.Categorical(["wood"] * 4), stars=[1, None, 3, 4])
    assert "oak table text wood kind 1.0 stars a" in written(docs=docs, columns=["text", "kind", "stars"])[3]


def test_gaps_get_clear_rows(written):
    assert "This document is not in the index" in written(docs=DOCS[1:])[3]
    assert "not found in new" in written({"old": OLD, "new": NEW[:0]})[2]
    assert "1 other query, counted as 0" in written(queries=QUERIES[QUERIES.qid != 4])[0]
    assert "Queries with no hits 5" in written({"only": NEW[:0]}, None)[0]


def test_other_queries_and_other_ids_are_refused(written, tmp_path):
    with pytest.raises(ValueError, match="run 'old' has the query 1, which queries lacks"):
        written(queries=QUERIES[1:])
    with pytest.raises(TypeError, match="'docno' holds text ids"):
        written(docs=DOCS.assign(docno=range(4)))
    assert not list(tmp_path.iterdir())


def test_a_page_does_not_grow_with_its_texts(written, tmp_path):
    written(docs=DOCS.assign(text=DOCS.text + " " + "x" * 100_000), queries=QUERIES.assign(query="oak " * 10_000))
    assert (tmp_path / "report.html").stat().st_size < 50_000


SCRIPT = "<script>document.title = 'ran'</script><img src=x>"
NAMES = ["</table><hr>", "<u>text", "<textarea>", '"><hr>', "<b>oak</b> &amp; <mark>"]


@pytest.mark.parametrize(
    "read", [lambda path: Page(path.read_text()), pytest.param(in_a_browser, marks=pytest.mark.slow)]
)
def test_markup_stays_text(read, tmp_path):
    run_name, field, docno, qid, query = NAMES
    index = fts.Index.build(pd.DataFrame({"docno": [docno], field: [SCRIPT]}), field, store=True)
    run = pd.DataFrame({"qid": [qid], "docno": docno, "score": 1, "label": 1, "query": query})
    fts.report(tmp_path / "a.html", {run_name: run, "b": run[:0]}, run, queries=run, scorer=fts.BM25F(index))
    page = read(tmp_path / "a.html")
    assert {*NAMES, SCRIPT, "2 runs on 1 query"} <= set(page.texts)
    assert not page.tags & {"script", "img", "b", "u", "hr", "textarea", "mark"}
