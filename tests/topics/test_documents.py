import numpy as np
import pytest
from dense_topics import dense_likelihood, dense_step, plain_plsa, problem
from numpy.testing import assert_allclose, assert_array_equal

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("background", [0, 0.9])
def test_many_blocks_in_float64_equal_a_dense_step(monkeypatch, background):
    monkeypatch.setattr("fts_batch.topics._documents._BLOCK_ENTRIES", 40)
    counts, *state = problem(0, 5, (150, 160))
    model = plain_plsa(5, background=background, max_iter=1, dtype="float64", n_jobs=3).fit(counts, init=state)
    assert_allclose(model.components_, dense_step(counts, *state, 1, background)[1], rtol=1e-10)


@pytest.mark.parametrize("beta", [1, 0.9])
@pytest.mark.parametrize("background", [0, 0.9])
def test_fold_in_equals_dense_steps_with_the_topics_and_the_fitted_background_fixed(beta, background):
    counts, _, _ = problem(1, 4)
    words = counts.sum(axis=0) / counts.sum()
    model = plain_plsa(4, background=background, beta=beta).fit(counts)
    new, doc_topic = problem(2, 4)[0], np.full((9, 4), 0.25)
    for _ in range(3):
        doc_topic, _ = dense_step(new, doc_topic, model.components_, beta, background, words)
    assert_allclose(model.transform(new, max_iter=3), doc_topic, atol=1e-3)

    expected = dense_likelihood(new, model.transform(new), model.components_, background, words=words)
    assert model.perplexity(new, method="fold_in") == pytest.approx(np.exp(-expected / new.sum()), rel=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"start": "random", "background": 0, "solver": "em"}, {"beta": 0.9, "dtype": "float64"}]
)
def test_the_seed_fixes_every_bit_at_any_thread_count(index, monkeypatch, options):
    monkeypatch.setattr("fts_batch.topics._em._CHUNK_CELLS", 5000)
    monkeypatch.setattr("fts_batch.topics._documents._BLOCK_ENTRIES", 100)
    first, *others = (PLSA(97, max_iter=8, n_jobs=n_jobs, **options).fit(index) for n_jobs in (1, 2, 64))
    for other in others:
        assert_array_equal(other.components_, first.components_)
        assert_array_equal(other.doc_topic_, first.doc_topic_)
        assert other.history_.equals(first.history_)
        assert other.transform(index).equals(first.transform(index))


@pytest.mark.parametrize("options", [{"binary": False, "min_df": 3}, {"beta": "auto"}, {"start": "sample"}])
def test_a_large_index_is_read_in_blocks_and_gives_the_same_bits(index, tmp_path, monkeypatch, options):
    for name in ("_documents._BLOCK_ENTRIES", "_documents._SUMMARY_CHUNK_ENTRIES"):
        monkeypatch.setattr(f"fts_batch.topics.{name}", 200)
    monkeypatch.setattr("fts_batch.topics._fitting._MIN_TOKENS_PER_TOPIC", 1)
    copied = PLSA(4, max_iter=4, **options).fit(index)
    index.save(tmp_path)
    monkeypatch.setattr("fts_batch.topics._plsa._MAX_COPIED_ENTRIES", 0)
    monkeypatch.setattr(fts.Index, "counts", None)
    read = PLSA(4, max_iter=4, **options).fit(fts.Index.load(tmp_path))
    for name in ("components", "doc_topic", "history", "checksum", "lengths"):
        assert_array_equal(getattr(read.state_, name), getattr(copied.state_, name))
