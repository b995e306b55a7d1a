import errno
import os

import numpy as np
import pandas as pd
import pytest
from pages import Page, in_a_browser
from sklearn.model_selection import GridSearchCV

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WORDS = ["<b>oak</b>", "&amp;", "<!--", "</style>{title}"]

IDS = ['"><hr>', "</section>", "<textarea>"]

COLUMN, TEXT = "<u>note</u>", "<script>document.title = 'ran'</script><img src=x> 猫"


def planted(n_docs=150):
    """Counts from three topics of twenty words each."""
    random = np.random.default_rng(0)
    words = random.dirichlet([0.1] * 3, n_docs) @ np.kron(np.eye(3), np.full(20, 1 / 20))
    return random.multinomial(40, words)


@pytest.fixture
def marked_up(tmp_path):
    docs = pd.DataFrame(
        {"<i>id": IDS, "text": [" ".join(WORDS[n:]) for n in range(3)], COLUMN: [TEXT, None, "x" * 999]}
    )
    index = fts.Index.build(docs, ["text"], id_column="<i>id", analyzer=fts.Analyzer(pretokenized=True), store=[COLUMN])
    PLSA(2).fit(index).report(tmp_path / "report.html", index, columns=COLUMN)
    return tmp_path / "report.html"


def assert_only_text(page):
    assert {*WORDS, *IDS, COLUMN, TEXT, "x" * 240 + "…", "2 topics"} <= set(page.texts)
    assert not page.tags & {"script", "img", "b", "u", "hr", "textarea", "link"}
    assert not {"None", "nan", "<NA>"} & set(page.texts)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize("n_topics", [1, 3])
@pytest.mark.parametrize("n", [1, 4, 1000])
def test_top_documents_equal_a_plain_sort_without_empty_ones_and_copies(n_topics, n, tmp_path):
    counts = planted(30) * np.arange(30)[:, None].clip(0, 3)
    counts[7], counts[9] = 0, counts[8]
    model = PLSA(n_topics).fit(pd.DataFrame(counts, pd.Index(range(100, 130), name="page")))
    expected = [
        (topic, rank, 100 + row, shares[row])
        for topic, shares in enumerate(model.doc_topic_.T)
        for rank, row in enumerate(sorted({*range(30)} - {0, 7, 9}, key=lambda d: (-shares[d], -counts[d].sum(), d)), 1)
        if rank <= n
    ]
    model.save(tmp_path / "model")
    for table in (model.top_documents(n), PLSA.load(tmp_path / "model").top_documents(n)):
        assert list(table) == ["topic", "rank", "page", "probability"]
        assert list(table.itertuples(index=False, name=None)) == expected


def test_top_documents_are_different_texts(tmp_path):
    texts = ["oak elm ash fir"] * 5 + ["fir ash elm OAK", "oak elm ash ash", "oak elm elm fir"] + ["cod eel"] * 5
    index = fts.Index.build(pd.DataFrame({"text": [*texts, "cod cod", "eel eel"]}), "text")
    PLSA(2, min_df=1, max_df=1.0).fit(index).save(tmp_path)
    top = PLSA.load(tmp_path).top_documents(3)
    assert sorted(top.groupby("topic").docno.agg(sorted)) == [[0, 6, 7], [8, 13, 14]]


def test_a_report_shows_names_sizes_and_the_middle_documents_beside_the_purest(tmp_path):
    """Document n has n tokens of the second term among its 100, and the two topics are the two terms."""
    seconds = np.array([*range(30), 100, 99])
    counts = pd.DataFrame({"oak": 100 - seconds, "cod": seconds}, [f"d{n}" for n in seconds])
    model = PLSA(2, background=0).fit(counts, init=(np.ones((32, 2)), np.eye(2))).renamed({0: TEXT})
    model.report(tmp_path / "report.html", n_documents=3)
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert [text for text in page.texts if text in counts.index] == [
        "d15",
        "d16",
        "d17",
        "d0",
        "d1",
        "d2",
        "d100",
        "d99",
        "d29",
    ]
    assert {TEXT, "cod oak", "30 documents", "2 documents"} <= set(page.texts)
    assert not page.tags & {"script", "img"}


def test_a_model_saved_without_lengths_leaves_out_empty_documents():
    model = PLSA(2).fit(np.array([[0, 0], [3, 0], [0, 2]]))
    model.state_ = model.state_._replace(lengths=None)
    assert set(model.top_documents().docno) == {1, 2}


@pytest.mark.slow
def test_top_documents_are_merged_from_shards(tmp_path):
    import dask
    import dask.dataframe as dd

    texts = ["", "", "oak elm oak", "cod eel", "oak cod cod", "", "elm oak eel", "eel eel cod elm", "eel cod"]
    docs = pd.DataFrame({"docno": list("abcdefghi"), "text": texts})
    with dask.config.set(scheduler="synchronous"):
        parts = dd.from_pandas(docs, 4)
        sharded = fts.distributed.build_index(parts, ["text"], tmp_path / "index", id_column="docno", store=["text"])
        model = fts.distributed.fit_plsa(sharded, 2, max_iter=20)
        mixtures = fts.distributed.doc_topic(model).compute().drop(list("abfi"))  # The last is a copy.
        gathered = fts.distributed.fit_plsa(sharded, 2, max_iter=20, gather=True)
    pd.testing.assert_frame_equal(gathered.top_documents(4), model.top_documents(4))
    expected = [docno for topic in mixtures for docno in mixtures[topic].nlargest(4).index]
    assert model.top_documents(4).docno.tolist() == expected
    model.report(tmp_path / "report.html", sharded)
    shown = [text for text in Page((tmp_path / "report.html").read_text("utf-8")).texts if text.strip()]
    pairs = {(shown[place], shown[place - 2]) for place in range(len(shown)) if shown[place] in expected}
    assert pairs == {(docno, texts["abcdefgh".index(docno)]) for docno in expected}
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="gather=True"):
        PLSA.load(tmp_path / "model").top_documents()


def test_a_grid_search_finds_the_planted_number_of_topics():
    search = GridSearchCV(PLSA(), {"n_topics": [1, 3, 24]}, cv=2).fit(planted())
    assert search.best_params_ == {"n_topics": 3}


def test_a_report_lists_topics_by_weight(tmp_path):
    model = PLSA(5).fit(planted())
    model.report(tmp_path / "report.html", terms=[f"w{number}" for number in range(60)])
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    shown = [int(value[6:]) for name, value in page.attributes if name == "id" and value.startswith("topic-")]
    assert shown == sorted(range(5), key=lambda topic: -model.topic_weights_[topic])
    assert f"w{model.components_[0].argmax()}" in page.texts


def test_a_failed_report_leaves_the_old_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, path = PLSA(2).fit(planted()), tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.report(path)
    with pytest.raises(FileNotFoundError, match="folder that exists"):
        model.report(tmp_path / "absent" / "report.html")
    with pytest.raises(TypeError, match="index must be"):
        model.report(path, "index")
    with pytest.raises(ValueError, match="index that the model was fitted on"):
        model.report(path, fts.Index.build(pd.DataFrame({"text": ["oak"]}), ["text"], store=True))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_markup_stays_text(marked_up):
    assert_only_text(Page(marked_up.read_text("utf-8")))


@pytest.mark.slow
def test_markup_stays_text_in_a_browser(marked_up):
    assert_only_text(in_a_browser(marked_up))


@pytest.fixture
def vague():
    """Both topics like "make" best. P(w) is 0.5, 0.24, 0.22, 0.04 and nothing."""
    model = PLSA(2, max_iter=1).fit(pd.DataFrame(np.eye(5), columns=["make", "oak", "cod", "roe", "unseen"]))
    model.components_ = np.array([[0.5, 0.42, 0.08, 1e-15, 1e-15], [0.5, 0.06, 0.36, 0.08, 1e-15]])
    model.topic_weights_ = np.array([0.5, 0.5])
    return model


@pytest.mark.parametrize(
    ("distinctive", "expected"), [(0, "make oak make cod"), (0.5, "oak make cod make"), (1, "oak make roe cod")]
)
def test_distinctive_words_come_before_those_that_all_topics_share(vague, distinctive, expected):
    words = vague.top_words(2, distinctive=distinctive)
    assert " ".join(words.term) == expected
    assert words.probability.tolist() == [
        vague.components_[row.topic, vague.terms_.get_loc(row.term)] for row in words.itertuples()
    ]
    figure = fts.plot.top_words(vague, 2, distinctive=distinctive)
    assert " ".join(label.get_text() for axes in figure.axes for label in axes.get_yticklabels()) == expected


def test_the_report_can_show_distinctive_words(vague, tmp_path):
    vague.report(tmp_path / "topics.html", n_words=1, distinctive=1)
    assert {"oak", "roe", "make"} & set(Page((tmp_path / "topics.html").read_text()).texts) == {"oak", "roe"}
    with pytest.raises(ValueError, match="distinctive"):
        vague.top_words(distinctive=2)


@pytest.fixture
def customers():
    texts = ["oak elm ash", "oak fir elm", "otter river boat", "river fish otter"]
    docs = pd.DataFrame({"docno": list("abcd"), "text": texts, "email": "ann@example.com"})
    return docs, fts.Index.build(docs, "text", store=True)


def test_a_report_shows_only_the_fitted_fields_unless_others_are_named(customers, tmp_path):
    model, index = PLSA(2).fit(customers[1]), customers[1]
    for columns, shown in ((None, (True, False)), ("email", (False, True))):
        model.report(tmp_path / "a.html", index, columns=columns)
        page = (tmp_path / "a.html").read_text()
        assert ("oak elm ash" in page, "ann@" in page) == shown


def test_a_report_takes_added_documents_but_no_replaced_one(customers, tmp_path):
    docs, index = customers
    model = PLSA(2).fit(index)
    model.report(tmp_path / "a.html", index.add(docs[:1].assign(docno="e", text="yew")))
    with pytest.raises(ValueError, match="changed or gone since the fit"):
        model.report(tmp_path / "b.html", index.add(docs[:1].assign(text="otter boat fish"), replace=True))
    assert not (tmp_path / "b.html").exists()
