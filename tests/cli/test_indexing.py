"""``update`` and ``index``."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fts_batch as fts

# update


SAVED = Path(__file__).parents[1] / "saved"
SEARCH = "queries.csv --within guide --fetch title,stars"


def postings_only(monkeypatch):
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)


@pytest.mark.parametrize("scoring", ["", "--k1 2 --weights title=3", "--model tfidf", "--model query-likelihood"])
def test_an_update_gives_what_indexing_again_would(run, shop, monkeypatch, scoring):
    newer = pd.concat([shop.docs[3:5].assign(title="fig fig"), shop.docs[30:]])
    after = pd.concat([shop.docs[:30].drop([0, 3, 4, 7]), newer])
    for name, table in {"old": shop.docs[:30], "newer": newer, "gone": shop.docs.loc[[7, 0]], "after": after}.items():
        table.to_csv(f"{name}.csv", index=False)
    for name in ("old", "after"):
        run(f"index {name}.csv --fields title,body --store all --positions --out {name} {scoring}")
    assert "had 30 documents, and now has 38" in run("update old --add newer.csv --replace --drop gone.csv").stderr
    assert run(f"search old {SEARCH} {scoring}").stdout == run(f"search after {SEARCH} {scoring}").stdout
    postings_only(monkeypatch)
    for search in (f"queries.csv {scoring}", f"-t 'fig fig' --phrases whole {scoring}"):
        assert run(f"search old {search}").stdout == run(f"search after {search}").stdout


def test_cells_of_text_take_the_types_that_the_index_has(run):
    docs = pd.DataFrame({"sku": [1, 2], "text": "oak", "price": [1.5, 2.0]})
    fts.Index.build(docs, ["text"], id_column="sku", store="price", path="index")
    Path("new.csv").write_text("Key;Text;Price\n3;elm;4.25\n")
    run("update index --add new.csv --id key")
    assert fts.Index.load("index").documents().to_dict("list") == {"sku": [1, 2, 3], "price": [1.5, 2.0, 4.25]}


@pytest.mark.parametrize(("cells", "expected"), [(["5", ""], [4, 5, -1]), (["4.5", "1e3"], [4, 4.5, 1000])])
def test_no_number_is_lost_to_a_stored_column_of_integers(run, cells, expected):
    docs = pd.DataFrame({"docno": ["a"], "text": "oak", "stars": 4})
    fts.Index.build(docs, ["text"], id_column="docno", store="stars", path="index")
    pd.DataFrame({"docno": ["b", "c"], "text": "elm", "stars": cells}).to_csv("new.csv", index=False)
    run("update index --add new.csv")
    assert fts.Index.load("index").documents().stars.fillna(-1).tolist() == expected


def test_every_file_of_a_repeated_option_counts(run):
    fts.Index.build(pd.DataFrame({"docno": [1, 2, 3], "text": "oak"}), ["text"], id_column="docno", path="index")
    for number in (1, 3, 4, 5):
        Path(f"{number}.csv").write_text(f"docno,text\n{number},elm\n")
    run("update index --add 4.csv --drop 1.csv --add 5.csv --drop 3.csv")
    assert fts.Index.load("index").ids.tolist() == [2, 4, 5]
    assert "only once" in run("update index --add - --add -", 2).stderr


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        ("--add", "docno,text\n2,elm\n", "--replace"),
        ("--add", "docno,text\n3,elm\n3,ash\n", "duplicate ids"),
        ("--add", "docno,text\nx,elm\n", "ids are integers"),
        ("--add", "docno,body\n3,elm\n", "no column 'text'; its columns are ['docno', 'body']. Rename"),
        ("--drop", "docno\n9\n", "9"),
        ("--drop", "sku\n1\n", "--id"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(run, options, content, message):
    before = fts.Index.build(pd.DataFrame({"docno": [1, 2], "text": "oak"}), ["text"], id_column="docno", path="index")
    Path("rows.csv").write_text(content)
    error = run(f"update index {options} rows.csv", 1).stderr
    assert message in error
    assert "rows.csv" in error or message == "--replace"
    assert fts.Index.load("index").saved_as == before.saved_as
    assert len(list(Path("index").glob("data-*"))) == 1


def test_only_a_whole_saved_index_is_updated(run):
    assert "not a saved Index" in run("update nowhere", 1).stderr
    assert not Path("nowhere").exists()
    assert "shards" in run(f"update {shutil.copytree(SAVED / 'shards-2', 'shards')}", 2).stderr
    assert "--add" in run("update nowhere --replace", 2).stderr


@pytest.mark.parametrize("is_named", [True, False])
def test_a_boost_is_stored_again_if_it_is_a_column_and_else_gets_a_warning(run, shop, monkeypatch, is_named):
    stars = shop.docs.set_index("docno").stars
    by_column = fts.BM25F(shop.index, boost="stars" if is_named else stars)
    shop.index.save("index", scorers=[fts.BM25F(shop.index, boost=pd.Series(2.0, shop.index.ids)), by_column])
    assert run("update index").stderr.count("not stored again") == 1
    expected = by_column.search("oak")
    postings_only(monkeypatch)
    assert fts.BM25F(fts.Index.load("index"), boost="stars").search("oak").equals(expected)


@pytest.mark.filterwarnings("ignore:.*PyStemmer")
def test_with_no_options_an_older_index_gets_todays_postings(run, monkeypatch):
    old = fts.Index.load(shutil.copytree(SAVED / "index-command-2", "index"))
    (key,) = json.loads(Path("index/manifest.json").read_text())["settings"]["scorers"]
    expected = fts.BM25F(old, **json.loads(key)[1]).search(list(old.terms))
    assert "older layout" in run("info index").stdout
    run("update index")
    assert "older layout" not in run("info index").stdout
    postings_only(monkeypatch)
    assert fts.BM25F(fts.Index.load("index"), **json.loads(key)[1]).search(list(old.terms)).equals(expected)


def test_the_manuals_recipe_runs(shop, recipe):
    shop.docs[:1].assign(title="larch").to_csv("changed.csv", index=False)
    shop.docs.docno[1:3].to_csv("withdrawn.csv", index=False)
    assert "now has 38" in recipe("command-line.md", "Updating an index")[-1].stderr
    assert fts.BM25F(fts.Index.load("catalogue")).search("larch").docno.tolist() == ["000"]


def test_an_update_can_be_run_twice(run, shop):
    shop.docs[:2].to_csv("gone.csv", index=False)
    run("index docs.csv --fields title --out twice")
    for _ in range(2):
        assert "now has 38" in run("update twice --drop gone.csv --missing-ok").stderr
    assert "--missing-ok" in run("update twice --drop gone.csv", 1).stderr


@pytest.mark.parametrize("replace", ["", "--replace"])
def test_an_id_that_is_both_added_and_dropped_is_refused(run, shop, replace):
    shop.docs[:2].to_csv("some.csv", index=False)
    run("index docs.csv --fields title --out index")
    assert "'000' is both added and dropped" in run(f"update index --add some.csv --drop some.csv {replace}", 1).stderr


def test_an_update_says_what_it_did(run, shop):
    Path("changed.csv").write_text("docno,title\n000,\n001,\n002,fig\nnew,yew\n")
    Path("gone.csv").write_text("docno\n005\n006\n005\n")
    run("index docs.csv --fields title --out index")
    said = run("update index --add changed.csv --replace --drop gone.csv").stderr
    assert "now has 39: 1 added, 3 replaced and 2 dropped, with 2 left empty" in said


@pytest.mark.parametrize("folder", ["index", "link"])
def test_a_save_does_not_undo_an_update_that_came_after_its_load(run, shop, folder):
    fts.Index.build(shop.docs[:30], "title", path="index")
    Path("link").symlink_to("index")
    loaded = fts.Index.load("index")
    loaded.save("backup")
    shop.docs[30:35].to_csv("b.csv", index=False)
    run("update index --add b.csv")
    changed = loaded.add(shop.docs[35:])
    for index in (
        loaded,
        changed,
        changed.drop(["000"]),
        fts.Index.concat([changed]),
        pickle.loads(pickle.dumps(changed)),
    ):
        with pytest.raises(FileExistsError, match="has changed since"):
            index.save(folder, overwrite=True)
    again = fts.Index.load(folder).add(shop.docs[35:])
    for _ in range(2):
        again.save("index", overwrite=True)
    assert len(fts.Index.load("index")) == 40


# index


@pytest.fixture
def two_docs(run):
    Path("docs.csv").write_text("docno,title\na,oak\nb,elm oak\n")


@pytest.mark.usefixtures("two_docs")
@pytest.mark.parametrize("options", ["", "--k1 2 --weights Title=3", "--model query-likelihood --mu 5"])
def test_index_stores_the_postings_that_search_needs(run, monkeypatch, options):
    run(f"index docs.csv --fields title --out index {options}")
    fts.Index.build(pd.read_csv("docs.csv"), ["title"], id_column="docno").save("bare")
    expected = run(f"search bare -t oak {options}").stdout
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)
    assert run(f"search index -t oak {options}").stdout == expected
    run(f"search bare -t oak {options}", 1)


@pytest.mark.usefixtures("two_docs")
def test_index_refuses_wrong_scoring_options_before_it_reads(run):
    assert "k1" in run("index absent.csv --fields title --out index --k1 -1", 1).stderr


@pytest.mark.usefixtures("two_docs")
@pytest.mark.slow
@pytest.mark.parametrize("line", ["search index -t oak", "score index pairs.parquet -o out.parquet"])
def test_a_command_loads_no_library_that_it_does_not_use(run, line):
    run("index docs.csv --fields title --out index")
    pd.DataFrame({"query": ["oak"], "docno": ["a"]}).to_parquet("pairs.parquet")
    code = "import sys; from fts_batch.cli import main; main(standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True, check=True)
    assert not {"sklearn", "tqdm", "duckdb", "openpyxl", "markdown_it", "polars"} & set(loaded.stdout.split())
