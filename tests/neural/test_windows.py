"""Text that is too long for a model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_models import WordModel, unit

import fts_batch as fts
from fts_batch.neural._windows import split_into_windows

START = " ".join(f"w{n}" for n in range(40))
TEXTS = [f"{START} {'elm ' * 6}", f"{START} {'oak ' * 6}", "ash and fir", ""]
PAIRS = pd.DataFrame({"query": "oak", "docno": range(4)})
KINDS = [fts.Embeddings, fts.CrossEncoder]


def index_of(texts):
    return fts.Index.build(pd.DataFrame({"docno": range(len(texts)), "text": texts}), ["text"], store=True)


def vectors_of(texts):
    return unit(WordModel().encode_document(texts, False))


@pytest.fixture
def loads(monkeypatch):
    """Each model that is loaded by name."""
    models = []
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *_: models.append(WordModel()) or models[-1])
    return models


@given(st.lists(st.tuples(st.text("ab .。\n木", max_size=200), st.integers(3, 40)), max_size=5))
def test_windows_fit_and_hold_all_of_each_text_once(cases):
    def n_tokens(text):
        return len(text.replace(" ", "").encode())

    texts = pa.array([text for text, _ in cases], pa.large_string())
    limits = np.array([limit for _, limit in cases])
    windows, rows = split_into_windows(texts, limits, lambda texts: np.array(list(map(n_tokens, texts.to_pylist()))))
    assert (np.diff(rows) >= 0).all()
    for row, (text, limit) in enumerate(cases):
        own = windows.filter(rows == row).to_pylist()
        assert max(map(n_tokens, own)) <= limit
        assert "".join("".join(own).split()) == "".join(text.split())
        assert own == [text] or n_tokens(text) > limit


def test_cuts_fall_between_sentences_and_the_work_is_linear():
    counted = []

    def count_words(texts):
        counted.extend(len(text.split()) for text in texts.to_pylist())
        return np.array(counted[len(counted) - len(texts) :])

    windows, _ = split_into_windows(
        pa.array(["An oak grew here. " * 5000], "large_string"), np.array([100]), count_words
    )
    assert all(window.startswith("An") and window.endswith("here.") for window in windows.to_pylist())
    assert sum(counted) == 2 * 20_000


@pytest.mark.parametrize("kind", KINDS)
def test_the_end_of_a_long_text_counts_and_short_texts_keep_their_scores(kind):
    index = index_of(TEXTS)
    whole, start = (kind(index, WordModel(), truncate=truncate).score(PAIRS).tolist() for truncate in (False, True))
    assert start[0] == start[1]
    assert whole[1] > whole[0]
    assert whole[2:] == start[2:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_has_one_score_everywhere(kind, tmp_path, loads):
    scorer = kind(index := index_of(TEXTS), "a/b")
    scores = scorer.score(PAIRS).tolist()
    scorer.save(tmp_path)
    assert fts.load_scorer(tmp_path, index).score(PAIRS).tolist() == scores
    assert scorer.replace(n_jobs=1).score(PAIRS).tolist() == scores
    assert scorer.search("oak").sort_values("docno").score.tolist() == scores
    assert scorer.score_texts(PAIRS.assign(text=TEXTS)).tolist() == scores
    assert scorer.search("oak w1", min_match=2).docno.tolist() == [1]
    assert scorer.search("oak", exclude=[1]).docno.sort_values().tolist() == [0, 2, 3]


def test_a_document_scores_as_its_best_window_and_its_vector_is_their_mean():
    model = WordModel()
    embeddings = fts.Embeddings(index_of(TEXTS[1:2]), model)
    windows, query = vectors_of(model.log), vectors_of(["oak"])[0]
    assert embeddings.search("oak").score[0] == pytest.approx((windows @ query).max(), abs=1e-6)
    np.testing.assert_allclose(embeddings.vectors, mean := unit(windows.mean(axis=0, keepdims=True)), atol=1e-6)
    expected = (windows @ unit(query + mean)[0]).max()
    assert embeddings.replace(feedback=1).search("oak").score[0] == pytest.approx(expected, abs=1e-6)


def test_a_long_query_is_the_mean_of_its_windows():
    embeddings = fts.Embeddings(index_of(["oak"]), model := WordModel())
    score = embeddings.search(TEXTS[1]).score[0]
    query = unit(vectors_of(model.log[1:]).mean(axis=0, keepdims=True))[0]
    assert score == pytest.approx(query @ vectors_of(["oak"])[0], abs=1e-6)


def test_a_prompt_comes_before_each_window_and_takes_room():
    fts.Embeddings(index_of([START]), model := WordModel(), prompts={"document": "a b c d e "})
    assert all(text.startswith("a b c d e ") and len(text.split()) <= 11 for text in model.log)
    with pytest.raises(ValueError, match="Pass shorter prompts"):
        fts.Embeddings(index_of([START]), model, prompts={"document": START})


@pytest.mark.parametrize(("n_query", "n_text"), [(1, 10), (10, 1), (1, 11), (11, 1), (5, 40), (40, 0), (40, 40)])
def test_a_cross_encoder_reads_all_of_a_pair_and_cuts_only_one_that_does_not_fit(n_query, n_text):
    query, text = " ".join(START.split()[:n_query]), " ".join(START.split()[:n_text])
    score = fts.CrossEncoder(index_of([text]), model := WordModel()).search(query).score[0]
    read = pd.DataFrame(model.log, columns=["query", "text"]).assign(score=WordModel().predict(model.log, False))
    assert (len(read) == 1) == (n_query + n_text <= 11)
    assert max(len(" ".join(pair).split()) for pair in model.log) <= 11
    assert "".join(sorted("".join(read["query"].unique()))).strip() == "".join(sorted(query)).strip()
    assert score == pytest.approx(read.groupby("query").score.max().mean())


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_keeps_truncated_texts_apart_from_windows_and_spares_the_model(kind, tmp_path, loads):
    index = index_of(TEXTS)
    expected = {
        truncate: kind(index, WordModel(), truncate=truncate).score(PAIRS).tolist() for truncate in (True, False)
    }
    for truncate in (True, False, True, False):
        assert kind(index, "a/b", truncate=truncate, cache=tmp_path).score(PAIRS).tolist() == expected[truncate]
    assert len(loads) == 2
    assert "ash and fir" in str(loads[0].log)
    assert "ash and fir" not in str(loads[1].log)


@pytest.mark.parametrize("n_windows", [[1, 1], [0, 1, 1, 1], [1.5, 1, 1, 1]])
def test_saved_windows_that_do_not_fit_the_documents_are_refused(n_windows):
    embeddings = fts.Embeddings(index_of(TEXTS), WordModel())
    with pytest.raises(ValueError, match="numbers of windows"):
        embeddings.replace(worked_out=embeddings.worked_out | {"n_windows": n_windows})
