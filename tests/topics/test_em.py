import numpy as np
import pytest
from corpora import random_docs
from dense_topics import dense_likelihood, dense_step, expected_counts, plain_plsa, problem
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def extrapolated(new, old, power):
    factor = new / old
    ahead = new * (1 - power + (1 + power) * factor) / (1 + power + (1 - power) * factor)
    return np.maximum(ahead / ahead.sum(axis=1, keepdims=True), 1e-15)


def dense_fast_steps(counts, doc_topic, components, beta, n_steps, background=0):
    earlier, before, fell = None, -np.inf, False
    for _ in range(n_steps):
        objective = dense_likelihood(counts, doc_topic, components, background, beta)
        if not fell:
            doc_topic = extrapolated(dense_step(counts, doc_topic, components, beta, background)[0], doc_topic, 0.9)
        expected = expected_counts(counts, doc_topic, components, beta, background).sum(axis=0)
        doc_topic, fell = dense_step(counts, doc_topic, components, beta, background)[0], objective < before
        components = extrapolated(expected, expected if fell or earlier is None else earlier, 0.8)
        earlier, before = expected, objective
        yield doc_topic, components


BACKGROUNDS = st.sampled_from([0, 0.5, 0.9])


@settings(max_examples=examples(30))
@given(st.integers(0, 99), st.sampled_from([2, 17, 64]), st.sampled_from([1, 0.8]), st.integers(1, 6), BACKGROUNDS)
def test_each_fast_step_equals_a_dense_one(seed, n_topics, beta, n_steps, background):
    counts, *start = problem(seed, n_topics)
    model = plain_plsa(n_topics, background=background, solver="fast", max_iter=n_steps, tol=0, beta=beta).fit(
        counts, init=start
    )
    states = list(dense_fast_steps(counts, *start, beta, n_steps, background))
    assert_allclose(
        model.history_.log_likelihood, [dense_likelihood(counts, *state, background) for state in states], rtol=1e-5
    )
    assert_allclose(model.doc_topic_, states[-1][0], rtol=1e-3, atol=1e-7)
    assert_allclose(model.components_, states[-1][1], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("seed", [2, 3, 11])
def test_a_fall_is_recorded_and_drops_the_momentum(seed):
    counts, *start = problem(seed, 2)
    model = plain_plsa(2, solver="fast", max_iter=30, tol=0, dtype="float64").fit(counts, init=start)
    expected = [dense_likelihood(counts, *state) for state in dense_fast_steps(counts, *start, 1, 30)]
    assert np.diff(expected).min() < -1e-4
    assert_allclose(model.history_.log_likelihood, expected, rtol=1e-9)


@pytest.mark.parametrize("beta", [1, 0.8])
@pytest.mark.parametrize("background", [0, 0.5])
def test_the_fast_solver_ends_where_em_stands_still(beta, background):
    counts, *start = problem(0, 3)
    model = plain_plsa(3, background=background, solver="fast", max_iter=500, tol=0, beta=beta, dtype="float64").fit(
        counts, init=start
    )
    doc_topic, components = dense_step(counts, model.doc_topic_, model.components_, beta, background)
    assert_allclose(model.doc_topic_, doc_topic, atol=1e-7)
    assert_allclose(model.components_, components, atol=1e-7)


def test_the_fast_solver_needs_a_third_of_the_iterations_on_a_corpus_sorted_by_topic():
    random = np.random.default_rng(0)
    mixtures = random.dirichlet([0.2] * 12, 600)
    counts = random.multinomial(40, mixtures[mixtures.argmax(axis=1).argsort()] @ random.dirichlet([0.1] * 400, 12))
    fast, shuffled = (
        plain_plsa(24, solver="fast", max_iter=30, tol=0).fit(X) for X in (counts, random.permutation(counts))
    )
    assert fast.log_likelihood_ > plain_plsa(24, max_iter=90, tol=0).fit(counts).log_likelihood_
    assert shuffled.log_likelihood_ == pytest.approx(fast.log_likelihood_, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"background": 0.99}, {"background": 0.9, "start": "clusters"}])
@settings(max_examples=examples(100))
@given(st.integers(0, 999), st.sampled_from([1, 2, 40]), st.sampled_from([1, 0.5]), st.sampled_from([1e-6, 1, 2e9]))
def test_tiny_uneven_and_empty_documents_give_distributions_and_their_likelihood(options, seed, n_topics, beta, scale):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 6, 2)
    counts = scale * random.choice([0, 0, 1e-20, 1e-6, 1], shape)
    counts[0, 0] = scale
    start = (random.random((shape[0], n_topics)) ** 50, random.random((n_topics, shape[1])) ** 50) if seed % 2 else None
    model = plain_plsa(n_topics, solver="fast", beta=beta, max_iter=40, **options).fit(counts, init=start)
    assert_allclose([*model.doc_topic_.sum(axis=1), *model.components_.sum(axis=1)], 1, rtol=1e-5)
    assert (model.doc_topic_[~counts.any(axis=1)] == model.topic_weights_).all()
    expected = dense_likelihood(counts, model.doc_topic_, model.components_, model.background)
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-5 * counts.sum())


def test_the_solver_is_saved(index, tmp_path):
    model = plain_plsa(4, solver="fast", max_iter=5).fit(index)
    model.save(tmp_path)
    assert_array_equal(PLSA.load(tmp_path).fit(index).components_, model.components_)


@settings(max_examples=examples(30))
@given(
    st.integers(0, 99), st.sampled_from([1, 3, 17, 64, 100]), st.sampled_from([1, 0.8]), st.integers(1, 4), BACKGROUNDS
)
def test_each_step_equals_a_dense_one(seed, n_topics, beta, n_steps, background):
    counts, *state = problem(seed, n_topics)
    model = plain_plsa(n_topics, background=background, max_iter=n_steps, tol=0, beta=beta)
    model.fit(sparse.csr_array(counts), init=tuple(state))
    for log_likelihood in model.history_.log_likelihood:
        state = dense_step(counts, *state, beta, background)
        assert log_likelihood == pytest.approx(dense_likelihood(counts, *state, background), rel=1e-5)
    assert model.n_iter_ == n_steps
    assert_allclose(model.doc_topic_, state[0], rtol=1e-4, atol=1e-9)
    assert_allclose(model.components_, state[1], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("start", ["random", "clusters"])
@pytest.mark.parametrize("background", [0, 0.9])
def test_the_likelihood_never_falls(index, start, background):
    history = plain_plsa(8, start=start, background=background, max_iter=60, tol=0).fit(index).history_
    assert (history.log_likelihood.diff().dropna() > 1e-6 * history.log_likelihood[0]).all()


def test_the_pause_before_similar_topics_part_is_not_taken_for_convergence():
    random = np.random.default_rng(0)
    topics = np.kron(np.eye(2), [[0.65, 0.35], [0.35, 0.65]]).repeat(100, axis=1) / 100
    counts = np.vstack([random.multinomial(100, topics[doc % 4]) for doc in range(2000)])
    two = plain_plsa(2).fit(counts).log_likelihood_
    assert all(
        plain_plsa(4, random_state=seed).fit(counts).log_likelihood_ > two + 0.02 * counts.sum() for seed in range(6)
    )


@pytest.mark.parametrize("seed", range(6))
def test_auto_does_not_judge_plain_em_at_its_peak(seed):
    """With four times too many topics, plain EM predicts held-out tokens well for a moment, and then overfits."""
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.3] * 8, 400) @ random.dirichlet([0.1] * 300, 8)
    counts, new = np.split(random.multinomial(100, chances), [300])
    plain, auto = (plain_plsa(32, beta=beta, random_state=seed).fit(counts) for beta in (1, "auto"))
    assert auto.perplexity(new) < plain.perplexity(new)


@pytest.mark.parametrize("options", [{}, {"background": 0.5, "binary": False}, {"start": "clusters"}])
def test_auto_tempers_a_model_that_would_overfit(index, options):
    plain, auto = (plain_plsa(16, beta=beta, **options).fit(index) for beta in (1, "auto"))
    new = random_docs(300, seed=9)
    assert auto.beta_ < 1
    assert auto.perplexity(new) < plain.perplexity(new)
