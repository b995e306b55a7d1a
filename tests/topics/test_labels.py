from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# Topic z has the twelve words of STEMS[z], and SIZES[z] documents.
STEMS = ["oak", "cod", "owl", "tin"]
SIZES = [30, 20, 15, 10]
SUBJECTS = np.repeat(range(4), SIZES)
NEW = pd.DataFrame({"text": ["coda codb codc", None, "tina tinb", "unheard", "oaka owla owlb owlc"]}, list("vwxyz"))


@pytest.fixture(scope="module")
def docs():
    random = np.random.default_rng(0)
    words = np.array([[stem + letter for letter in "abcdefghijkl"] for stem in STEMS])
    shares = np.arange(12, 0, -1) / 78
    texts = [" ".join([*random.choice(words[z], 14, p=shares), *random.choice(words[z - 1], 2)]) for z in SUBJECTS]
    return pd.DataFrame({"docno": [f"d{number}" for number in range(76)], "text": [*texts, ""]})


@pytest.fixture(scope="module")
def index(docs):
    return fts.Index.build(docs, "text", store=True)


@pytest.fixture(scope="module")
def model(index):
    components = np.array([[term.startswith(stem) for term in index.terms] for stem in STEMS], float)
    return PLSA(4, min_df=1, max_df=1.0).fit(index, init=(np.ones((76, 4)), components))


def test_each_row_gets_its_likeliest_topic_or_none(model):
    labelled = model.label(NEW)
    assert labelled.index.equals(NEW.index)
    assert labelled.topic.equals(pd.Series([1, None, 3, None, 2], NEW.index, "Int64"))
    assert labelled.topic_label["v"].split() == model.top_words(3).query("topic == 1").term.tolist()
    assert labelled.loc[["w", "y"]].isna().all(axis=None)
    assert labelled.probability.dropna().equals(model.transform(NEW).max(axis=1)[["v", "x", "z"]])
    assert model.label(NEW[:0]).dtypes.equals(labelled.dtypes)


def test_labels_take_an_index_texts_and_counts(model, index):
    assert model.label(index).topic.dropna().to_dict() == {f"d{number}": z for number, z in enumerate(SUBJECTS)}
    assert model.label(index.counts()).topic[:75].tolist() == SUBJECTS.tolist()
    assert model.label("owla").topic.tolist() == [2]
    assert model.label(["tina", "oaka"]).topic.tolist() == [3, 0]


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.DataFrame, pa.table, lambda rows: duckdb.from_arrow(pa.table(rows))]
)
def test_any_table_keeps_its_columns_and_gets_whole_topics(model, convert):
    labelled = pa.table(model.label(convert({"n": [7, 8], "text": ["owla", "unheard"]}), keep=True))
    assert labelled.column_names == ["n", "text", "topic", "topic_label", "probability"]
    assert (labelled["topic"].type, labelled["topic"].to_pylist()) == (pa.int64(), [2, None])


def test_keep_needs_a_table_and_replaces_none_of_its_columns(model, index):
    assert model.label(NEW.set_axis([0] * 5), keep=True).topic.dropna().tolist() == [1, 3, 2]
    assert list(model.label(NEW.text, keep=True))[:2] == ["text", "topic"]
    with pytest.raises(ValueError, match="column 'topic' already"):
        model.label(NEW.assign(topic=1), keep=True)
    with pytest.raises(TypeError, match="must be a table"):
        model.label(index, keep=True)


@pytest.mark.parametrize("method", ["transform", "label"])
def test_a_table_needs_no_ids_and_errors_ask_for_none(model, method):
    assert len(getattr(model, method)(NEW.assign(docno=1, id=1, document=1))) == 5
    with pytest.raises(ValueError, match="X has no column 'text'") as error:
        getattr(model, method)(NEW.rename(columns={"text": "body"}))
    assert "id_column" not in str(error.value)


def test_topics_are_listed_with_their_documents_and_coherence(model, index):
    topics = model.topics()
    assert list(topics) == ["topic", "label", "documents", "share", "coherence"]
    assert [label[:3] for label in topics.label] == STEMS
    assert topics.documents.tolist() == SIZES
    assert topics.share.tolist() == model.topic_weights_.tolist()
    for each in (model, model.merged([[0, 1]]), model.without(2)):
        np.testing.assert_allclose(each.topics().coherence, each.coherence(index))


def test_a_model_of_a_matrix_is_labelled_by_its_columns():
    counts = pd.DataFrame([[9, 0], [0, 0], [0, 4]], list("abc"), ["oak", "cod"])
    labelled = PLSA(2).fit(counts).label(counts)
    assert labelled.topic_label.dropna().to_dict() == {"a": "oak cod", "c": "cod oak"}
    model = PLSA(2).fit(counts.to_numpy())
    assert sorted(model.topics().label) == ["0 1", "1 0"]
    assert model.label([[0, 2]], terms=["elm", "eel"]).topic_label.tolist() == ["eel elm"]


def test_a_name_replaces_the_label_in_a_new_model(model):
    named = model.renamed({1: "Fish", 3: "Metal"})
    assert named.label(NEW).topic_label.dropna().tolist() == ["Fish", "Metal", model.topics().label[2]]
    assert named.transform(NEW).equals(model.transform(NEW))
    assert named.renamed({1: None}).topics().label.tolist() == [*model.topics().label[:3], "Metal"]
    assert "Fish" not in model.topics().label.tolist()
    assert fts.plot.top_words(named).axes[1].get_title("left").startswith("1: Fish")


def test_a_merged_topic_is_the_sum_of_its_parts(model, docs):
    merged = model.renamed({1: "Fish", 2: "Birds", 3: "Metal"}).merged([[3, 1]])
    summing = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]])
    assert merged.n_topics == 3
    assert merged.topics().label[1:].tolist() == ["Metal", "Birds"]
    assert merged.topics().documents.tolist() == [30, 30, 15]
    np.testing.assert_allclose(merged.doc_topic_, model.doc_topic_ @ summing, rtol=1e-6)
    np.testing.assert_allclose(merged.transform(docs), model.transform(docs) @ summing, rtol=1e-6)
    joint = summing.T @ (model.topic_weights_[:, None] * model.components_)
    np.testing.assert_allclose(merged.topic_weights_[:, None] * merged.components_, joint, rtol=1e-5)


def test_only_the_documents_of_a_dropped_topic_lose_their_topic(model, docs):
    rest = model.without([1])
    assert rest.label(docs).topic.fillna(-1).tolist() == [*np.array([0, -1, 1, 2])[SUBJECTS], -1]
    assert rest.topics().documents.tolist() == [30, 15, 10]
    assert set(rest.top_documents(100).docno) == set(docs.docno[:75][SUBJECTS != 1])
    kept = model.transform(docs).to_numpy()[:, [0, 2, 3]]
    np.testing.assert_allclose(rest.transform(docs), kept / kept.sum(axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(rest.components_, model.components_[[0, 2, 3]])
    assert rest.topic_weights_.sum() == pytest.approx(1)


def test_edits_follow_one_another_and_are_saved(model, index, tmp_path):
    model.merged([[0, 2]]).save(tmp_path / "first")
    final = PLSA.load(tmp_path / "first").without(1).renamed({1: "<b>Zinn</b> 锡"})
    final.save(tmp_path / "final")
    loaded = PLSA.load(tmp_path / "final")
    assert loaded.label(NEW).topic.fillna(-1).tolist() == [-1, -1, 1, -1, 0]
    assert loaded.label(NEW).equals(final.label(NEW))
    assert loaded.topics().equals(final.topics())
    assert loaded.top_documents().equals(final.top_documents())
    assert (loaded.topics().documents.tolist(), loaded.topics().label[1]) == ([45, 10], "<b>Zinn</b> 锡")
    assert fts.TopicScorer(index, models=[loaded], method="q").search("tina", k=1).docno[0] in index.ids


def test_a_new_fit_forgets_the_edits(model, index):
    edited = model.renamed({0: "Trees"}).without(1)
    refitted = edited.fit(index, init=edited)
    assert "Trees" not in refitted.topics().label.tolist()
    assert refitted.label(index).topic.count() == refitted.topics().documents.sum() == 75


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["plsa-index-1", "plsa-frame-2", "plsa-index-3", "plsa-shards-3"])
def test_a_model_of_an_earlier_release_can_be_edited(name, tmp_path):
    old = PLSA.load(Path(__file__).parents[1] / "saved" / name)
    old.merged([range(old.n_topics)]).renamed({0: "All"}).save(tmp_path)
    (row,) = PLSA.load(tmp_path).topics().itertuples()
    assert (row.label, row.share) == ("All", 1)
    assert np.isnan(row.coherence)
    assert PLSA.load(tmp_path).label(np.ones((1, old.n_features_in_))).topic_label.tolist() == ["All"]


@pytest.mark.slow
def test_a_model_from_dask_is_edited_and_saved(model, docs, tmp_path):
    import dask
    import dask.dataframe as dd

    with dask.config.set(scheduler="synchronous"):
        parts = dd.from_pandas(docs, 3)
        sharded = fts.distributed.build_index(parts, ["text"], tmp_path / "index", id_column="docno", store=["text"])
        fitted = fts.distributed.fit_plsa(sharded, 4, init=model, min_df=1, max_df=1.0)
        edited = fitted.merged([[0, 2]]).without(1).renamed({1: "Metal"})
        kept = fts.distributed.doc_topic(fitted).compute().to_numpy() @ [[1, 0], [0, 0], [1, 0], [0, 1]]
        mixtures = fts.distributed.doc_topic(edited).compute()
    np.testing.assert_allclose(mixtures, kept / kept.sum(axis=1, keepdims=True), rtol=1e-5)
    assert set(edited.top_documents(100).docno) == set(docs.docno[:75][SUBJECTS != 1])
    edited.report(tmp_path / "report.html", sharded)
    assert "45 documents" in (tmp_path / "report.html").read_text("utf-8")
    edited.save(tmp_path / "model")
    loaded = PLSA.load(tmp_path / "model")
    assert loaded.topics().documents.tolist() == [45, 10]
    np.testing.assert_allclose(loaded.topics().coherence, loaded.coherence(docs))
    assert loaded.without(0).topics().documents.tolist() == [10]
    assert loaded.label(NEW).topic.fillna(-1).tolist() == [-1, -1, 1, -1, 0]
    with pytest.raises(TypeError, match="map_partitions"):
        loaded.label(parts)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("renamed", {4: "Music"}, "no topic 4. Give a topic by its number, from 0 to 3"),
        ("renamed", {"1": "Music"}, "no topic '1'"),
        ("renamed", {1: " "}, "not blank"),
        ("renamed", {1: 2}, "must be text"),
        ("renamed", {1: "caf\udce9"}, "not valid Unicode"),
        ("renamed", ["Music"], "must be a dict"),
        ("renamed", None, "must be a dict"),
        ("merged", [[0, 1], [2, 1]], "Topic 1 is in two groups"),
        ("merged", [[1, 1]], "two or more different"),
        ("merged", [[0, -1]], "no topic -1"),
        ("merged", [0, 1], r"as in \[\[1, 7\]\]"),
        ("without", range(4), "drop every topic"),
        ("without", [True, False], "no topic True"),
        ("without", [1.5], "no topic 1.5"),
        ("without", "1", "must be a list"),
    ],
)
def test_a_mistaken_edit_is_refused(model, method, argument, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, method)(argument)


def test_topics_may_be_given_as_a_column(model):
    for topics in (pd.Series([1, 3], dtype="Int64"), pl.Series([1, 3]), pa.array([1, 3]), np.array([1, 3]), {1, 3}):
        assert model.without(topics).topics().documents.tolist() == [30, 15]
    with pytest.raises(NotFittedError):
        PLSA().without([0])


def test_coherence_is_the_same_in_chunks_and_near_it_from_a_sample(model, index, monkeypatch):
    def coherences():
        fitted = PLSA(4, min_df=1).fit(index, init=model)
        return fitted.topics().coherence, fitted.coherence(index)

    monkeypatch.setattr("fts_batch.topics._labels._CHUNK_ENTRIES", 100)
    np.testing.assert_allclose(*coherences())
    monkeypatch.setattr("fts_batch.topics._labels._MAX_SAMPLE_ENTRIES", 600)
    sampled, exact = coherences()
    assert 0 < (sampled - exact).abs().mean() < 0.1
