import numpy as np
import pytest
from dense_topics import plain_plsa
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fts_batch.topics import sampled_rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N_TOPICS, N_DOCS, N_TERMS = 6, 12_000, 300


@pytest.fixture(scope="module")
def planted():
    """Counts that are sorted by subject, and their true topics."""
    random = np.random.default_rng(0)
    mixtures, topics = random.dirichlet([0.1] * N_TOPICS, N_DOCS), random.dirichlet([0.05] * N_TERMS, N_TOPICS)
    counts = random.multinomial(40, mixtures[mixtures.argmax(axis=1).argsort()] @ topics)
    return sparse.csr_array(counts), topics


def distance(topics, model):
    """From the true topic that is furthest from any fitted one."""
    return np.abs(topics[:, None] - model.components_[None]).sum(axis=2).min(axis=1).max()


@pytest.mark.parametrize("solver", ["em", "fast"])
@pytest.mark.parametrize("order", ["sorted", "in turns"])
def test_samples_find_the_topics_before_a_random_start_has_parted_them(planted, solver, order):
    counts, topics = planted
    if order == "in turns":
        counts = counts[np.arange(N_DOCS).reshape(8, -1).T.ravel()]
    sampled, at_random = (
        plain_plsa(N_TOPICS, solver=solver, start=start, max_iter=4) for start in ("sample", "random")
    )
    assert distance(topics, sampled.fit(counts)) < 0.15
    assert distance(topics, at_random.fit(counts)) > 1
    assert sampled.n_iter_ == 4


@pytest.mark.parametrize("options", [{}, {"background": 0.5, "solver": "fast", "beta": 0.85, "n_init": 2}])
def test_a_sampled_start_has_the_same_bits_on_any_threads(planted, monkeypatch, options):
    monkeypatch.setattr("fts_batch.topics._documents._BLOCK_ENTRIES", 2000)
    one, three = (plain_plsa(N_TOPICS, start="sample", max_iter=3, n_jobs=n, **options).fit(planted[0]) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.doc_topic_, three.doc_topic_)
    assert set(one.history_.beta) == {options.get("beta", 1)}


def test_a_term_that_no_sample_has_gets_its_share(planted):
    left_out = np.setdiff1d(np.arange(N_DOCS), sampled_rows(0, N_DOCS, 1 / 8))[:50]
    counts = sparse.hstack([planted[0], np.isin(np.arange(N_DOCS), left_out)[:, None]], "csr")
    model = plain_plsa(N_TOPICS, start="sample", max_iter=3).fit(counts)
    assert model.topic_weights_ @ model.components_[:, -1] == pytest.approx(50 / counts.sum(), rel=0.01)


def test_a_small_corpus_or_a_given_start_is_not_sampled(planted):
    counts, earlier = planted[0], plain_plsa(N_TOPICS, max_iter=2).fit(planted[0])
    for X, init in ((counts[:200], None), (counts, earlier)):
        sampled, plain = (
            plain_plsa(N_TOPICS, start=start, max_iter=3).fit(X, init=init) for start in ("sample", "random")
        )
        assert_array_equal(sampled.components_, plain.components_)


def test_an_unknown_start_is_refused(planted):
    with pytest.raises(ValueError, match=r"start.*'sample'"):
        plain_plsa(start="samples").fit(planted[0])


@given(st.integers(0, 2**31), st.integers(1, 999), st.sampled_from([1 / 32, 1 / 8]))
def test_any_run_of_rows_gives_its_share_wherever_a_shard_ends(first, cut, share):
    rows = sampled_rows(first, 1000, share)
    assert abs(len(rows) - 1000 * share) < 5
    assert_array_equal(rows, [*sampled_rows(first, cut, share), *(cut + sampled_rows(first + cut, 1000 - cut, share))])


def test_running_out_of_iterations_warns(index):
    with pytest.warns(ConvergenceWarning, match="max_iter=3") as caught:
        assert not plain_plsa(4, max_iter=3).fit(index).converged_
    assert caught[0].filename == __file__


def test_topics_that_collapse_into_one_get_a_warning(index):
    with pytest.warns(ConvergenceWarning, match="all alike"):
        plain_plsa(4, beta=0.2).fit(index)
