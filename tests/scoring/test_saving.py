"""Specs and saved scorers, beyond what the contract asks of each kind."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from toy_models import encoder

import fts_batch as fts


@pytest.fixture(scope="module")
def grams(docs):
    return fts.Index.build(docs, ["title"], id_column="docno", analyzer=fts.Analyzer(ngrams=3))


def test_a_folder_holds_all_that_was_worked_out(docs, grams, queries, tmp_path, monkeypatch):
    index, log = fts.Index.build(docs, ["title", "body"], id_column="docno", store=True), []
    bm25, topics = fts.BM25F(index), fts.TopicScorer(index, 3, beta=1, tol=0.1)
    parts = [bm25, fts.RM3(bm25), fts.TfIdf(grams), fts.Embeddings(index, encoder(log=[])), topics]
    scorer = fts.Neighbours(fts.Hybrid(parts))
    expected = scorer.search(queries)
    scorer.save(tmp_path / "first")
    shutil.move(tmp_path / "first", tmp_path / "moved")
    for name in ("_engine._matrix.invert", "scoring._neighbours._nearest", "topics._plsa.PLSA.fit"):
        monkeypatch.setattr(f"fts_batch.{name}", None)
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", store=True)
    loaded = fts.load_scorer(tmp_path / "moved", index, given={"model": encoder(log=log)})
    assert_frame_equal(loaded.search(queries), expected, check_exact=True)
    assert set(log) == set(queries["query"])
    assert loaded.scorer.scorers[1].bm25 is loaded.scorer.scorers[0]
    assert grams.saved_as is None
    loaded.save(tmp_path / "moved", overwrite=True)
    again = fts.load_scorer(tmp_path / "moved", index, given={"model": encoder(log=[])})
    assert_frame_equal(again.search(queries), expected, check_exact=True)


def test_a_typed_spec_names_a_second_index_beside_its_file(index, docs, queries, tmp_path):
    (grams := fts.Index.build(docs, ["title"], id_column="docno", analyzer=fts.Analyzer(ngrams=3))).save(
        tmp_path / "grams"
    )
    parts = [{"kind": "BM25F"}, {"kind": "TfIdf", "params": {"index": "grams"}}]
    (path := tmp_path / "spec.json").write_text(
        json.dumps({"kind": "Hybrid", "params": {"scorers": parts}}), "utf-8-sig"
    )
    expected = fts.Hybrid([fts.BM25F(index), fts.TfIdf(grams)])
    for source in (path, expected.spec):
        assert_frame_equal(fts.load_scorer(source, index).search(queries), expected.search(queries))
    with pytest.raises(ValueError, match="second index grams has other documents"):
        fts.load_scorer(path, index.drop(["d1"]))


def test_what_json_cannot_hold_is_given_again_by_name(index, grams, queries):
    scorer = fts.Hybrid([fts.BM25F(index), fts.TfIdf(grams)])
    with pytest.raises(ValueError, match=r"given=\{'index'"):
        fts.load_scorer(scorer.spec, index)
    assert fts.load_scorer(scorer.spec, index, given={"index": grams}).search(queries).equals(scorer.search(queries))


def test_given_vectors_are_saved_and_never_put_on_other_documents(index, queries, tmp_path):
    scorer = fts.Embeddings(index, encoder(), vectors=np.random.default_rng(0).normal(size=(len(index), 20)))
    scorer.save(tmp_path)
    assert fts.load_scorer(tmp_path, index, given={"model": encoder()}).search(queries).equals(scorer.search(queries))
    reordered = fts.Index.concat([index.drop(index.ids[:5]), index.drop(index.ids[5:])])
    with pytest.raises(ValueError, match="array for other documents"):
        fts.load_scorer(tmp_path, reordered, given={"model": encoder()}, refresh=True)


def test_texts_that_only_changed_places_are_other_documents(tmp_path):
    first, second = (fts.Index.build(pd.DataFrame({"text": texts}), "text") for texts in (["a", "b"], ["b", "a"]))
    fts.BM25F(first).save(tmp_path)
    with pytest.raises(ValueError, match="another index"):
        fts.load_scorer(tmp_path, second)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"kind": "BM26"}', "kind must be one of 'BM25F'.*got 'BM26'"),
        ('{"kind": "RM3", "params": {"bm25": {"kind": "this.s"}}}', "got 'this.s'"),
        ('{"kind": "BM25F", "params": {"k9": 1}}', "BM25F has no parameter 'k9'"),
        ('{"kind": "TopicScorer", "params": {"n_topic": 1}}', "no parameter 'n_topic'"),
        ('{"kind": "Embeddings", "params": {"cache": "here"}}', "no parameter 'cache'"),
        ('{"kind": "BM25F", "params": {"k1": "1"}}', "k1 must be a number"),
        ('{"kind": "BM25F", "k1": 1}', 'only a "kind" and a dict of "params"'),
        ('{"kind": "BM25F", "params": [1]}', 'a dict of "params"'),
        ('{"kind": "RM3"}', "bm25"),
        ('{"kind": "Hybrid", "params": {"scorers": ["BM25F"]}}', r"scorers\[0\] must be"),
        ('{"kind": "Reranker", "params": {"bm25": {"kind": "BM25F"}, "learned": {}}}', "features"),
        ('{"kind": "BM25F",}', "not valid JSON.*column"),
        ('["BM25F"]', "must name a scorer"),
        ("", "not valid JSON"),
        pytest.param('{"kind": "RM3", "params": {"bm25": ' * 400 + "1" + "}}" * 400, "nested 10 deep", id="deep"),
    ],
)
def test_a_bad_spec_is_named_and_imports_nothing(index, tmp_path, text, message):
    (path := tmp_path / "spec.json").write_text(text)
    with pytest.raises((TypeError, ValueError), match=f"spec.json.*({message})"):
        fts.load_scorer(path, index)
    assert "this" not in sys.modules


def test_a_damaged_folder_is_named(index, tmp_path):
    fts.Neighbours(fts.BM25F(index)).save(tmp_path)
    for file in tmp_path.glob("data-*/*.arrow"):
        sound = file.read_bytes()
        file.write_bytes(sound[:-20] + bytes([sound[-20] ^ 1]) + sound[-19:])
        with pytest.raises(ValueError, match=file.name):
            fts.load_scorer(tmp_path, index)
        file.write_bytes(sound)


def test_another_kind_of_folder_or_class_is_refused(index, tmp_path):
    class Mine(fts.BM25F):
        pass

    with pytest.raises(TypeError, match="Mine is not in the registry"):
        Mine(index).save(tmp_path / "mine")
    assert not (tmp_path / "mine").exists()
    fts.BM25F(index).save(tmp_path / "bm25")
    with pytest.raises(ValueError, match="A saved Reranker is needed"):
        fts.Reranker.load(tmp_path / "bm25", index)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        fts.load_scorer(tmp_path / "none", index)


def test_replace_changes_only_what_it_is_given(bm25):
    other = bm25.replace(k1=1.0, variant="bm25l")
    assert other.params == bm25.params | {"k1": 1.0, "variant": "bm25l", "delta": 0.5}
    assert other.replace(variant="lucene").params["delta"] is None
    assert bm25.params["k1"] == 1.5


def test_a_spec_that_lacks_a_needed_parameter_names_it(index):
    with pytest.raises(TypeError, match="RM3 needs 'bm25'"):
        fts.load_scorer({"kind": "RM3"}, index)


def test_a_load_outlasts_a_save_that_removes_its_second_index(docs, tmp_path, monkeypatch):
    first, second = (fts.Index.build(docs, field, id_column="docno") for field in ("title", "body"))
    (hybrid := fts.Hybrid([fts.BM25F(first), fts.BM25F(second)])).save(tmp_path / "saved")
    load = fts.Index.load

    def saved_over_first(path):
        monkeypatch.undo()
        hybrid.save(tmp_path / "saved", overwrite=True)
        return load(path)

    monkeypatch.setattr(fts.Index, "load", saved_over_first)
    assert fts.load_scorer(tmp_path / "saved", first).search("w1").equals(hybrid.search("w1"))


@pytest.mark.parametrize(("kind", "depth"), [("Neighbours", 6), ("Hybrid", 80), ("Hybrid", 2000)])
def test_scorers_that_are_nested_too_deep_are_refused(index, kind, depth):
    spec = {"kind": "BM25F"}
    for _ in range(depth):
        spec = {"kind": kind, "params": {"scorers": [spec]} if kind == "Hybrid" else {"scorer": spec}}
    with pytest.raises(ValueError, match="nested 10 deep"):
        fts.load_scorer(spec, index)


def test_a_spec_has_a_second_indexs_path_as_it_was_given(docs, index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fts.Index.build(docs, "title").save("titles")
    spec = fts.Hybrid([fts.BM25F(index), fts.BM25F(fts.Index.load("titles"))]).spec
    assert spec["params"]["scorers"][1]["params"]["index"] == "titles"
    assert fts.load_scorer(spec, index).spec == spec


def test_a_second_index_is_not_used_once_the_documents_have_changed(docs, index, tmp_path):
    both = fts.Hybrid([fts.BM25F(index), fts.BM25F(fts.Index.build(docs, "title"))])
    fts.Reranker(fts.BM25F(index), retriever=both).save(tmp_path)
    changed = index.add(docs[-1:].assign(title="new"), replace=True)
    for options, message in (({}, "another index"), ({"refresh": True}, "second index")):
        with pytest.raises(ValueError, match=message):
            fts.Reranker.load(tmp_path, changed, **options)


def test_a_parameter_cannot_be_assigned_to(bm25):
    made = {"n_terms": fts.RM3(bm25), "k1": bm25, "weight": fts.Neighbours(bm25), "depth": fts.Reranker(bm25)}
    for name, scorer in (made | {"min_df": fts.Speller(bm25.index), "k": fts.Matcher("name")}).items():
        with pytest.raises(AttributeError, match=f"cannot be changed.*{name}="):
            setattr(scorer, name, 50)
