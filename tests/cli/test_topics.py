import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fts_batch as fts

SUBJECTS = [
    [f"{stem}{letter}" for letter in "abcdef"] for stem in ["oak", "cod", "owl", "tin", "rye", "gin", "elk", "ant"]
]


@pytest.fixture(autouse=True)
def tables(run):
    random = np.random.default_rng(0)
    bodies = [" ".join(random.choice(SUBJECTS[number % 8], 20)) for number in range(80)]
    docs = pd.DataFrame({"docno": range(80), "title": [f"Of {body[:4]}" for body in bodies], "body": bodies})
    docs.to_csv("docs.csv", index=False)
    Path("new.csv").write_text("ticket,title,body\n007,oaka,oakb oakc\n008,,coda codb\n009,unheard,\n")


@pytest.fixture
def model(run, tables):
    run("index docs.csv --fields title,body --out index")
    run("topics index --topics 8 --save model")
    return fts.PLSA.load("model")


def test_the_manuals_recipe_labels_documents_and_writes_a_report(run, recipe):
    result = recipe("topics.md", "From the shell")[-1]
    labelled = pd.read_csv("labelled.csv", dtype={"ticket": str})
    assert list(labelled) == ["ticket", "title", "body", "topic", "topic_label", *(f"topic_{n}" for n in range(6))]
    assert labelled.ticket.tolist() == ["007", "008", "009"]
    expected = fts.PLSA.load("edited").label(pd.read_csv("new.csv"))
    assert labelled.topic_label.dropna().tolist() == expected.topic_label.dropna().tolist()
    assert labelled.loc[2, ["topic", "topic_label"]].isna().all()
    assert f"{expected.topic.isna().sum()} rows have no topic" in result.stderr
    assert "Of oak" in Path("report.html").read_text("utf-8")
    run("topics model --index index --report again.html")
    assert Path("again.html").read_bytes() == Path("report.html").read_bytes()


def test_the_defaults_are_those_of_python(run, model):
    assert model.get_params() | {"progress": None} == fts.PLSA(8).get_params()
    run("topics index --background 0.5 --stopwords none --no-binary --min-df auto --seed 1 --save other")
    expected = fts.PLSA(background=0.5, stopwords=None, binary=False, random_state=1)
    assert fts.PLSA.load("other").get_params() == expected.get_params()


def test_all_edits_go_by_the_numbers_of_the_opened_model(run, model):
    edits = "--merge 1,2 --merge 6,0 --drop 3,4 --rename 7=a=b,c --rename 2=Two"
    assert "add --save" in run(f"topics model {edits}").stderr
    assert not run(f"topics model {edits} --save model --overwrite").stderr
    listed = pd.read_csv(io.StringIO(run("topics model --list").stdout))
    expected = model.renamed({7: "a=b,c", 2: "Two"}).merged([[1, 2], [6, 0]]).without([2, 3]).topics()
    assert listed.label[[1, 3]].tolist() == ["Two", "a=b,c"]
    pd.testing.assert_frame_equal(listed, expected, check_dtype=False)


@pytest.mark.parametrize(("suffix", "read"), [("parquet", pd.read_parquet), ("feather", pd.read_feather)])
def test_a_topic_stays_a_whole_number_beside_a_row_without_one(run, model, suffix, read):
    first, second, _ = model.label(pd.read_csv("new.csv")).topic
    run(f"topics model --rename {first}=Trees --apply new.csv --out labelled.{suffix}")
    labelled = read(f"labelled.{suffix}")
    assert labelled.topic.equals(pd.Series([first, second, None], dtype="Int64"))
    assert labelled.topic_label[0] == "Trees"
    assert run("topics model --apply new.csv").stdout.splitlines()[1].split(",")[3] == str(first)


def test_applying_in_batches_equals_transform(run, model, monkeypatch):
    monkeypatch.setattr("fts_batch.cli._topics._DOCS_PER_BATCH", 7)
    expected = model.transform(pd.read_csv("docs.csv"))
    for source in ("model", "index --topics 8"):
        labelled = pd.read_csv(io.StringIO(run(f"topics {source} --apply docs.csv").stdout))
        np.testing.assert_allclose(labelled[expected.columns], expected, atol=1e-6)
        assert labelled.topic.tolist() == expected.to_numpy().argmax(axis=1).tolist()


def test_other_columns_can_be_read_and_written(run, model):
    Path("notes.csv").write_text("topic,note\nmine,oaka oakb\n")
    assert "--fields" in run("topics model --apply notes.csv", 1).stderr
    assert "--name" in run("topics model --apply notes.csv --fields note", 1).stderr
    run("topics model --apply notes.csv --fields note --name theme --out notes.parquet")
    (row,) = pd.read_parquet("notes.parquet").itertuples()
    assert (row.topic, row.theme) == ("mine", model.transform("oaka oakb").to_numpy().argmax())


@pytest.mark.filterwarnings("default:none.csv has no rows")
def test_a_table_without_rows_gives_a_header(run, model):
    Path("none.csv").write_text("title,body\n")
    assert run("topics model --apply none.csv").stdout.startswith("title,body,topic,topic_label,topic_0,")


def test_out_still_writes_the_top_words(run, model):
    run("topics index --topics 8 --words 2 --out words.csv")
    assert pd.read_csv("words.csv").term.tolist() == model.top_words(2).term.tolist()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("model --topics 3", 2, "--topics is for fitting"),
        ("index --index index --report a.html", 2, "--index is for a saved model"),
        ("index --fields body", 2, "--apply"),
        ("index --drop 1", 2, "--drop is for a saved model"),
        ("model --list --apply new.csv", 2, "Give one of them"),
        ("index --stopwords absent.txt", 2, "file of words"),
        ("model --no-binary", 2, "is for fitting"),
        ("model --rename Music", 2, "such as 3=Music"),
        ("model --rename 1=a --rename 1=b", 2, "two for topic 1"),
        ("model --merge 1+2", 2, "such as 1,7"),
        ("model --drop 8 --save fresh", 1, "no topic 8"),
        ("model --merge 1,2 --drop 2 --save fresh", 1, "both merged and dropped"),
        ("index --save model", 1, "--overwrite"),
        ("index --report docs.csv", 2, "must end in .html"),
        ("index --save fresh --out words.xls", 1, "--save"),
        ("index --save fresh --report absent/report.html", 1, "folder that exists"),
        ("index --save fresh --apply absent.csv", 1, "no such file"),
    ],
)
def test_a_mistake_is_refused_before_any_work(run, model, line, code, message):
    assert message in run(f"topics {line}", code).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["docs.csv", "index", "model", "new.csv"]


def test_the_start_is_saved_and_words_can_be_distinctive(run):
    run("index docs.csv --fields title,body --out index")
    run("topics index --topics 3 --start random --save model")
    model, listed = fts.PLSA.load("model"), pd.read_csv(io.StringIO(run("topics model --distinctive 1").stdout))
    assert model.start == "random"
    assert listed.term.tolist() == model.top_words(distinctive=1).term.tolist() != model.top_words().term.tolist()
