from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from toy_models import encoder, judge, unit

import fts_batch as fts

TEXTS = [f"text {n}" for n in range(600)]


def index_of(texts):
    return fts.Index.build(pd.DataFrame({"text": texts}), ["text"], store=True)


def test_each_distinct_text_is_encoded_once():
    log = []
    embeddings = fts.Embeddings(index_of(["a", "b", "a"]), encoder(log=log))
    embeddings.search(["x", "y", "x"])
    embeddings.replace(feedback=1).search(["y", "z"])
    assert sorted(log) == ["a", "b", "x", "y", "z"]
    assert embeddings.feedback == 0


def test_each_distinct_pair_is_judged_once_even_by_a_new_scorer(tmp_path):
    log, index = [], index_of(["a", "b", "a"])
    first = fts.CrossEncoder(index, judge(log), cache=tmp_path, model_id="judge").search(["x", "x"], exclude=[1])
    assert log == [("x", "a")]
    again = fts.CrossEncoder(index, judge(log), cache=tmp_path, model_id="judge")
    pd.testing.assert_frame_equal(again.search(["x", "x"], exclude=[1]), first)
    again.search("x")
    assert log == [("x", "a"), ("x", "b")]


def test_a_stopped_job_goes_on_and_a_new_document_costs_only_itself(tmp_path):
    log, limit = [], [300]

    def model(texts):
        if len(log) + len(texts) > limit[0]:
            raise KeyboardInterrupt
        return encoder(log=log)(texts)

    with pytest.raises(KeyboardInterrupt):
        fts.Embeddings(index_of(TEXTS), model, cache=tmp_path, model_id="toy")
    assert log
    limit[0] = 1000
    for texts in (TEXTS, ["new", *TEXTS]):
        vectors = fts.Embeddings(index_of(texts), model, cache=tmp_path, model_id="toy").vectors
        assert sorted(log) == sorted(texts)
        np.testing.assert_allclose(vectors, unit(encoder()(texts)), atol=1e-6)


def test_a_function_is_cached_only_under_its_own_id(tmp_path):
    texts = ["oak elm", "elm ash ash", "fir oak"]
    for seed in (0, 1):
        expected = unit(encoder(seed=seed)(texts))
        with pytest.raises(ValueError, match="model_id="):
            fts.Embeddings(index_of(texts), encoder(seed=seed), cache=tmp_path)
        named = fts.Embeddings(index_of(texts), encoder(seed=seed), cache=tmp_path, model_id=f"toy {seed}")
        np.testing.assert_allclose(named.vectors, expected, atol=1e-6)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_new_revision_or_a_changed_file_is_another_model(tmp_path, monkeypatch):
    loaded, index = [], index_of(["oak"])
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *args: loaded.append(args[-1]) or encoder())
    for revision in ("first", "first", "second"):
        monkeypatch.setattr("fts_batch.neural._models.hub_revision", lambda _, revision=revision: revision)
        fts.Embeddings(index, "a/b", cache=tmp_path / "cache")
    (folder := tmp_path / "model").mkdir()
    for name, text in (("vocab.txt", "oak"), ("README.md", "About"), ("vocab.txt", "elm")):
        (folder / name).write_text(text)
        fts.Embeddings(index, folder, cache=tmp_path / "cache")
    assert loaded == ["first", "second", None, None]


def test_one_query_a_call_reads_no_file_again(tmp_path, monkeypatch):
    embeddings = fts.Embeddings(index_of(["oak"]), encoder(), cache=tmp_path, model_id="toy")
    opened, memory_map = [], pa.memory_map
    monkeypatch.setattr(pa, "memory_map", lambda path: opened.append(path) or memory_map(path))
    for text in TEXTS[:20]:
        embeddings.search(text)
    assert len(opened) == len(set(opened)) == 20


def test_a_damaged_cache_file_is_not_used(tmp_path):
    expected = fts.Embeddings(index_of(TEXTS), encoder(), cache=tmp_path, model_id="toy").vectors
    file = next(tmp_path.rglob("*.arrow"))
    file.write_bytes(file.read_bytes()[:500])
    with pytest.warns(UserWarning, match="damaged"):
        assert (fts.Embeddings(index_of(TEXTS), encoder(), cache=tmp_path, model_id="toy").vectors == expected).all()


def test_saved_vectors_give_the_same_run_but_only_for_their_index_and_model(tmp_path):
    log, index = [], index_of(TEXTS)
    embeddings = fts.Embeddings(index, encoder(log=[]), feedback=2, model_id="toy")
    embeddings.save(tmp_path)
    loaded = fts.Embeddings.load(tmp_path, index_of(TEXTS), encoder(log=log))
    pd.testing.assert_frame_equal(loaded.search("a", 600), embeddings.search("a", 600), check_exact=True)
    assert log == ["a"]
    for texts in (TEXTS[::-1], TEXTS[1:], ["text x", *TEXTS[1:]]):
        with pytest.raises(ValueError, match="another index"):
            fts.Embeddings.load(tmp_path, index_of(texts), encoder())
    for model, model_id in ((encoder(seed=1), "other"), ("other/model", None)):
        with pytest.raises(ValueError, match="another model"):
            fts.Embeddings.load(tmp_path, index, model, model_id=model_id)
    with pytest.warns(UserWarning, match="nothing checks"):
        fts.Embeddings.load(tmp_path, index, encoder(), model_id=None)
    with pytest.raises(ValueError, match="Pass it as model="):
        fts.Embeddings.load(tmp_path, index)


def test_a_folder_of_format_2_opens():
    loaded = fts.Embeddings.load(Path(__file__).parent.parent / "saved/embeddings-2", index_of(["oak", "elm"]))
    np.testing.assert_allclose(loaded.vectors, [[0.6, 0.8], [0, -1]])


def test_a_name_without_its_owner_is_the_same_model(tmp_path, monkeypatch):
    names, index = [], index_of(["oak", "elm"])
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda name, *_: names.append(name) or encoder())
    fts.Embeddings(index, "all-MiniLM-L6-v2", cache=tmp_path / "cache").save(tmp_path / "saved")
    cached = fts.Embeddings(index, cache=tmp_path / "cache")
    assert names == ["sentence-transformers/all-MiniLM-L6-v2"]
    assert (fts.Embeddings.load(tmp_path / "saved", index, names[0]).vectors == cached.vectors).all()


def test_a_model_id_does_not_pass_to_another_function(tmp_path):
    index, first, other = index_of(TEXTS[:3]), encoder(seed=0), encoder(seed=1)
    named = fts.Embeddings(index, first, cache=tmp_path / "cache", model_id="first")
    with pytest.raises(ValueError, match="cache needs a model_id"):
        named.replace(model=other)
    np.testing.assert_allclose(named.replace(model=other, cache=None).vectors, unit(other(TEXTS[:3])), atol=1e-6)
    assert fts.CrossEncoder(index, judge([]), model_id="a").replace(model=judge([])).params["model_id"] is None
    named.save(path := tmp_path / "saved")
    with pytest.warns(UserWarning, match="nothing checks"):
        fts.Embeddings.load(path, index, other)
    with pytest.warns(UserWarning, match="nothing checks"):
        fts.load_scorer(path, index, given={"model": other})
    with pytest.raises(ValueError, match="another model: first, not other"):
        fts.load_scorer(path, index, given={"model": other, "model_id": "other"})
    assert fts.load_scorer(path, index, given={"model": first, "model_id": "first"}).params["model_id"] == "first"


def test_a_saved_scorer_loads_the_revision_that_it_was_made_with(tmp_path, monkeypatch):
    index, loaded = index_of(TEXTS[:3]), []
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *given: loaded.append(given[-1]) or encoder())
    monkeypatch.setattr("fts_batch.neural._models.hub_revision", lambda name: "old")
    fts.Embeddings(index, "a/b").save(tmp_path)
    monkeypatch.setattr("fts_batch.neural._models.hub_revision", lambda name: "new")
    fts.load_scorer(tmp_path, index).search("oak")
    fts.load_scorer(tmp_path, index.drop([0]), refresh=True).search("oak")
    assert loaded == ["old"] * 3
