import pickle

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs

import fts_batch as fts
from fts_batch import BM25F, Index, QueryLikelihood, TfIdf
from fts_batch._arrays import ArrayBuilder

QUERIES = ["w0 w40", "w3 w900 w77", "w1500"]


@pytest.fixture(scope="module")
def large():
    return Index.build(random_docs(30_000, n_words=2000), ["title", "body"], id_column="docno")


@pytest.fixture(autouse=True)
def checked_as_it_is_read(monkeypatch):
    monkeypatch.setattr("fts_batch._storage._folders._CHECKED_AT_ONCE", 0)
    monkeypatch.setattr("fts_batch._storage._files._BLOCK", 4096)


def results(scorer):
    run = scorer.search(QUERIES)
    return [run, scorer.search(QUERIES, 99, min_match=2), scorer.score(run.assign(query="w0 w3")).to_frame()]


def test_an_equal_scorer_maps_what_was_stored_and_any_other_weighs_afresh(large, tmp_path, monkeypatch):
    boost = pd.Series(np.arange(len(large)) % 5, large.ids)
    stored = [BM25F(large), BM25F(large, boost=boost), TfIdf(large, weights={"body": 0}), QueryLikelihood(large)]
    others = [BM25F(large, k1=1), BM25F(large, boost=boost + 1), BM25F(large, dtype="float64")]
    large.save(tmp_path, scorers=stored)
    expected, loaded = list(map(results, stored + others)), Index.load(tmp_path)
    inverted, invert = [], fts._engine._matrix.invert
    monkeypatch.setattr("fts_batch._engine._matrix.invert", lambda *args: inverted.append(1) or invert(*args))
    for scorer, own in zip(stored + others, expected, strict=True):
        inverted.clear()
        assert all(map(pd.DataFrame.equals, results(scorer.replace(index=loaded)), own))
        assert len(inverted) == (scorer in others)


def test_a_lazy_index_is_whole(large, tmp_path):
    large.save(tmp_path / "a", scorers=[BM25F(large)])
    Index.load(tmp_path / "a").save(tmp_path / "b")
    copies = [Index.load(tmp_path / "b"), pickle.loads(pickle.dumps(Index.load(tmp_path / "a", mmap=False)))]
    for copy in [*copies, Index.concat([Index.load(tmp_path / "a").drop([])])]:
        assert copy.ids.equals(large.ids)
        assert all(map(pd.DataFrame.equals, results(BM25F(copy)), results(BM25F(large))))


def test_damage_is_named_or_else_lies_where_nothing_was_read(large, tmp_path):
    large.save(tmp_path, scorers=[BM25F(large)])
    expected, named, passed_over = BM25F(large).search(QUERIES), set(), set()
    for file in tmp_path.glob("*/*"):
        content = file.read_bytes()
        for start in np.linspace(0, len(content) - 8, 7).astype(int):
            file.write_bytes(
                content[:start] + bytes(~byte & 255 for byte in content[start:][:8]) + content[start + 8 :]
            )
            try:
                assert BM25F(Index.load(tmp_path)).search(QUERIES).equals(expected)
                passed_over.add(file.stem)
            except ValueError as error:
                named.add(file.stem if file.name in str(error) else None)
        with pytest.raises(ValueError, match=file.name):
            Index.load(tmp_path, check=True)
        file.write_bytes(content)
    assert None not in named
    assert {"ids", "1-terms-indices", "scorer0-docs", "scorer0-bounds", "scorer0-dense"} <= named & passed_over


@pytest.mark.parametrize(
    "name",
    [
        *(f"scorer0-{name}" for name in ("blocks", "terms", "entries", "docs", "bounds", "dense")),
        *(f"1-{name}" for name in ("terms-indptr", "terms-indices", "terms-data", "lengths")),
    ],
)
def test_a_file_that_is_wrong_throughout_never_gives_a_result(large, tmp_path, name):
    large.save(tmp_path, scorers=[BM25F(large)])
    (file,) = tmp_path.glob(f"*/{name}.arrow")
    content = np.fromfile(file, np.uint8)
    content[4096:-4096:64] ^= 1
    content[len(content) // 2] ^= 2
    content.tofile(file)
    with pytest.raises(ValueError, match=file.name):
        results(BM25F(Index.load(tmp_path)))


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("docs", lambda docs: docs | 1 << 15),
        ("docs", lambda docs: docs[::-1]),
        ("docs", lambda docs: docs.astype(np.int32)),
        ("bounds", lambda bounds: bounds[1:]),
        ("dense", lambda dense: dense[1:]),
        ("blocks", lambda blocks: blocks * 2),
        ("blocks", lambda blocks: blocks[1:]),
        ("entries", lambda entries: entries[3:]),
        ("entries", lambda entries: entries | 1 << 31),
        ("entries", lambda entries: entries | 0xFFFF),
    ],
)
def test_unsound_postings_with_right_checksums_are_refused(large, tmp_path, name, harm):
    arrays = (scorer := BM25F(large)).postings_to_save(ArrayBuilder)
    scorer.postings_to_save = lambda new_builder: arrays | {name: harm(arrays[name])}
    large.save(tmp_path, scorers=[scorer])
    with pytest.raises(ValueError, match="not well-formed"):
        results(BM25F(Index.load(tmp_path)))


def test_only_an_indexs_own_lexical_scorers_are_stored(large, bm25, tmp_path):
    for scorer in (bm25, fts.RM3(BM25F(large))):
        with pytest.raises(ValueError, match="made on this index"):
            large.save(tmp_path, scorers=[scorer])
