"""What any release saved still opens, and gives what it gave under 0.3."""

import json
import shutil

import pandas as pd
import pytest
from release.folders import PLAIN, RESULTS, SAVED, command, of_index, plain, results_of
from toy_models import WordModel

import fts_batch as fts

pytestmark = pytest.mark.filterwarnings("ignore:.*(PyStemmer|no model_id)")
RECORDED = json.loads(RESULTS.read_text("utf-8"))
INDEXES = [name for name in RECORDED if name.startswith("index")]


def leaves(value, place=""):
    """Nested lists and dicts as one flat dict."""
    if not isinstance(value, list | dict):
        return {place: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in leaves(item, f"{place}/{name}").items()}


def assert_as_recorded(results, name):
    expected = leaves(RECORDED[name])
    floats = {key: pytest.approx(leaf, rel=1e-4, abs=1e-4) for key, leaf in expected.items() if isinstance(leaf, float)}
    assert leaves(plain(results)) == expected | floats


def test_every_folder_is_recorded():
    assert sorted(RECORDED) == sorted(path.name for path in SAVED.iterdir())


@pytest.mark.parametrize("name", RECORDED)
def test_a_folder_gives_what_it_gave(name, tmp_path):
    assert_as_recorded(results_of(name, shutil.copytree(SAVED / name, tmp_path / name)), name)


@pytest.mark.parametrize("name", INDEXES)
def test_an_index_is_whole_after_it_is_saved_in_todays_format(name, tmp_path):
    command(f"update '{shutil.copytree(SAVED / name, tmp_path / name)}'")
    assert_as_recorded(of_index(fts.Index.load(tmp_path / name, check=True)), name)


@pytest.mark.parametrize("name", ["index-text-2", "index-text-3", "index-command-3"])
def test_an_index_takes_back_its_own_documents(name):
    index = fts.Index.load(SAVED / name)
    changed = index.drop(index.ids[-4:]).add(index.documents(index.ids[-4:]))
    assert list(changed.terms) == list(index.terms)
    pd.testing.assert_frame_equal(fts.BM25F(changed).search(PLAIN), fts.BM25F(index).search(PLAIN))


@pytest.mark.parametrize(
    ("name", "model_id", "kind", "settings"),
    [
        ("scorer-cross-encoder-3", "overlap", fts.CrossEncoder, {}),
        ("embeddings-function-3", "letters", fts.Embeddings, {"feedback": 2}),
    ],
)
def test_a_saved_neural_scorer_reads_and_compares_text_as_it_did(monkeypatch, name, model_id, kind, settings):
    monkeypatch.setattr(WordModel, "max_seq_length", 7)
    index = fts.Index.load(SAVED / "index-text-3")
    index = index.drop(index.ids[-1:])
    given = {"model": WordModel("dot", name="intfloat/e5-small-v2"), "model_id": model_id}
    run = fts.load_scorer(SAVED / name, index, given=given, refresh=True).search(PLAIN)
    pd.testing.assert_frame_equal(run, kind(index, WordModel(), truncate=True, **settings).search(PLAIN))
    assert not run.equals(kind(index, WordModel(), **settings).search(PLAIN))


def test_embeddings_that_are_given_again_to_a_reranker_take_the_saved_settings(tmp_path):
    index = fts.Index.load(SAVED / "index-text-3")
    former = fts.Embeddings(index, WordModel(), prompts="declared", similarity="cosine", truncate=True)
    queries = pd.DataFrame({"qid": range(len(PLAIN)), "query": PLAIN})
    qrels = former.search(queries, 3)[["qid", "docno"]].assign(label=1)
    reranker = fts.Reranker(fts.BM25F(index), retriever=former).fit(queries, qrels)
    reranker.save(tmp_path)
    loaded = fts.Reranker.load(tmp_path, index, retriever=fts.Embeddings(index, WordModel()))
    pd.testing.assert_frame_equal(loaded.search(queries), reranker.search(queries))
