import pickle

import numpy as np
import pandas as pd
import pytest
from corpora import random_docs, three_blocks
from dense_topics import dense_step, problem
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def blocks():
    return fts.Index.build(three_blocks(), ["text"], id_column="docno")


@pytest.fixture(scope="module")
def model(blocks):
    return PLSA(3, n_init=3).fit(blocks)


@settings(max_examples=examples(30))
@given(st.integers(0, 99), st.sampled_from([1, 3, 17, 64, 100]), st.sampled_from([1, 0.8]), st.integers(1, 4))
def test_each_step_equals_a_dense_one(seed, n_topics, beta, n_steps):
    counts, *state = problem(seed, n_topics)
    model = PLSA(n_topics, max_iter=n_steps, tol=0, beta=beta).fit(sparse.csr_array(counts), init=tuple(state))
    for log_likelihood in model.history_.log_likelihood:
        state = dense_step(counts, *state, beta)
        assert log_likelihood == pytest.approx((counts * np.log(state[0] @ state[1])).sum(), rel=1e-5)
    assert model.n_iter_ == n_steps
    assert_allclose(model.doc_topic_, state[0], rtol=1e-4, atol=1e-9)
    assert_allclose(model.components_, state[1], rtol=1e-4, atol=1e-9)


def test_many_blocks_in_float64_equal_a_dense_step(monkeypatch):
    monkeypatch.setattr("fts_batch.topics._documents._BLOCK_ENTRIES", 40)
    counts, *state = problem(0, 5, (150, 160))
    model = PLSA(5, max_iter=1, dtype="float64", n_jobs=3).fit(counts, init=state)
    assert_allclose(model.components_, dense_step(counts, *state)[1], rtol=1e-10)


def test_fold_in_equals_dense_steps_with_the_topics_fixed():
    counts, _, _ = problem(1, 4)
    model = PLSA(4, beta=0.9).fit(counts)
    new, doc_topic = problem(2, 4)[0], np.full((9, 4), 0.25)
    for _ in range(3):
        doc_topic, _ = dense_step(new, doc_topic, model.components_, 0.9)
    assert_allclose(model.transform(new, max_iter=3), doc_topic, atol=1e-3)


def test_the_likelihood_never_falls(index):
    history = PLSA(8, max_iter=60, tol=0).fit(index).history_
    assert (history.log_likelihood.diff().dropna() > 1e-6 * history.log_likelihood[0]).all()


@pytest.mark.parametrize("beta", [1, 0.8, "auto"])
@pytest.mark.parametrize("solver", ["em", "fast"])
def test_three_blocks_of_words_come_back(blocks, beta, solver):
    model = PLSA(3, solver=solver, beta=beta, n_init=3).fit(blocks)
    assert model.converged_
    assert sorted(model.top_words(8).groupby("topic").term.agg(lambda terms: "".join(set(terms.str[0])))) == list("abc")
    assert (model.coherence(blocks, 5) > 0.5).all()


def test_a_near_uniform_start_is_not_taken_for_convergence(blocks, model):
    noise = np.random.default_rng(0).uniform(1, 1.001, (3, len(blocks.terms)))
    fitted = PLSA(3).fit(blocks, init=(np.ones((len(blocks), 3)), noise))
    assert fitted.log_likelihood_ == pytest.approx(model.log_likelihood_, rel=1e-3)


def test_the_pause_before_similar_topics_part_is_not_taken_for_convergence():
    random = np.random.default_rng(0)
    topics = np.kron(np.eye(2), [[0.65, 0.35], [0.35, 0.65]]).repeat(100, axis=1) / 100
    counts = np.vstack([random.multinomial(100, topics[doc % 4]) for doc in range(2000)])
    two = PLSA(2).fit(counts).log_likelihood_
    assert all(PLSA(4, random_state=seed).fit(counts).log_likelihood_ > two + 0.02 * counts.sum() for seed in range(6))


@pytest.mark.parametrize("seed", range(6))
def test_auto_does_not_judge_plain_em_at_its_peak(seed):
    """With four times too many topics, plain EM predicts held-out tokens well for a moment, and then overfits."""
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.3] * 8, 400) @ random.dirichlet([0.1] * 300, 8)
    counts, new = np.split(random.multinomial(100, chances), [300])
    plain, auto = (PLSA(32, beta=beta, random_state=seed).fit(counts) for beta in (1, "auto"))
    assert auto.perplexity(new) < plain.perplexity(new)


def test_auto_tempers_a_model_that_would_overfit(index):
    plain, auto = PLSA(16).fit(index), PLSA(16, beta="auto").fit(index)
    new = random_docs(300, seed=9)
    assert auto.beta_ < 1
    assert auto.perplexity(new) < plain.perplexity(new)


@pytest.mark.parametrize("options", [{}, {"solver": "fast"}, {"solver": "fast", "beta": 0.9, "dtype": "float64"}])
def test_the_seed_fixes_every_bit_at_any_thread_count(index, monkeypatch, options):
    monkeypatch.setattr("fts_batch.topics._steps._CHUNK_CELLS", 5000)
    monkeypatch.setattr("fts_batch.topics._documents._BLOCK_ENTRIES", 100)
    first, *others = (PLSA(97, max_iter=8, n_jobs=n_jobs, **options).fit(index) for n_jobs in (1, 2, 64))
    for other in others:
        assert_array_equal(other.components_, first.components_)
        assert_array_equal(other.doc_topic_, first.doc_topic_)
        assert other.history_.equals(first.history_)
        assert other.transform(index).equals(first.transform(index))


def test_new_and_empty_documents_fold_in(blocks, model):
    rows = model.transform(pd.Series({"x": "a1 a2 unseen", "y": "", "z": None}))
    assert list(rows.index) == ["x", "y", "z"]
    assert rows.loc["x"].max() > 0.99
    assert_allclose(rows.sum(axis=1), 1, rtol=1e-6)
    assert_allclose(rows.loc["y"], np.average(model.doc_topic_, 0, blocks.lengths("text")), rtol=1e-5)
    assert_array_equal(model.transform("a1 a2 unseen"), rows[:1])
    assert_array_equal(model.transform(blocks), model.transform(blocks.counts()))


def test_a_warm_start_keeps_the_topics_numbers(model):
    other = three_blocks(seed=1).assign(text=lambda docs: docs.text + " fresh")
    refit = PLSA(3, random_state=7, max_df=1.0).fit(fts.Index.build(other, ["text"]), init=model)
    assert_array_equal(*(np.argmax(each.transform(["a1", "b1", "c1"]), axis=1) for each in (refit, model)))
    assert refit.components_[:, refit.terms_.get_loc("fresh")].min() > 0.01


def test_a_start_may_come_second_but_labels_are_ignored():
    counts, *start = problem(0, 3)
    earlier = PLSA(3, random_state=1).fit(counts)
    for y, init in [(tuple(start), start), (earlier, earlier), (tuple(range(9)), None)]:
        assert_array_equal(PLSA(3).fit(counts, y).components_, PLSA(3).fit(counts, init=init).components_)


def test_a_refit_keeps_nothing_of_the_last_fit_and_a_failed_one_keeps_all(blocks):
    frame = pd.DataFrame({"oak": [1, 2], "elm": [3, 0]})
    model = PLSA(1).fit(blocks).fit(frame)
    with pytest.raises(ValueError, match="all zeros"):
        model.fit(pd.DataFrame({"ash": [0]}))
    assert list(model.terms_) == ["oak", "elm"]
    assert list(model.fit(frame.to_numpy()).terms_) == [0, 1]


def test_topics_that_a_user_reorders_are_the_ones_used(model):
    reordered = pickle.loads(pickle.dumps(model))
    reordered.components_ = model.components_[::-1]
    assert_allclose(reordered.transform("a1 b1 b2"), model.transform("a1 b1 b2").iloc[:, ::-1], atol=1e-6)


def test_a_model_without_its_documents_says_where_they_are(model, tmp_path):
    bare = PLSA(3)
    bare.state_ = model.state_._replace(doc_topic=None, ids=None, checksum=[])
    bare.save(tmp_path)
    for each in (bare, PLSA.load(tmp_path), pickle.loads(pickle.dumps(bare))):
        assert each.transform("a1").equals(model.transform("a1"))
        for name in ("doc_topic_", "ids_"):
            with pytest.raises(AttributeError, match="gather=True"):
                getattr(each, name)
    with pytest.raises(AttributeError, match=r"'doc_topic_'\.$"):
        _ = PLSA().doc_topic_


def test_perplexities(blocks, model):
    counts = blocks.counts().toarray()
    background = np.exp(-(counts * np.log(model.components_.mean(axis=0))).sum() / counts.sum())
    assert model.perplexity(blocks, method="background") == pytest.approx(background, rel=1e-5)
    # Each document draws evenly from ten words.
    assert model.perplexity(blocks, method="fold_in") == pytest.approx(10, rel=0.02)
    assert model.perplexity(blocks) == pytest.approx(10, rel=0.02)


def test_filters_and_real_words_with_a_stemmer():
    docs = pd.DataFrame({"text": ["does policies policies x", "this policy running x", "policies running rare x"]})
    index = fts.Index.build(docs, ["text"], analyzer=fts.Analyzer(stemmer="english"))
    assert sorted(PLSA(1, stopwords="english").fit(index).top_words().term) == ["policies", "rare", "running", "x"]
    assert list(PLSA(1, min_df=2, max_df=0.9).fit(index).terms_) == ["run"]


def test_stop_words_from_an_iterator_serve_every_fit(tmp_path):
    index = fts.Index.build(pd.DataFrame({"text": ["oak elm", "oak ash"]}), ["text"])
    PLSA(1, stopwords=iter(["oak"])).fit(index).fit(index).save(tmp_path / "model")
    assert list(PLSA.load(tmp_path / "model").fit(index).terms_) == ["ash", "elm"]
    scorer = fts.TopicScorer(index, (1, 2), stopwords=iter(["oak"]), beta=1)
    assert [list(model.terms_) for model in scorer.models] == [["ash", "elm"]] * 2


def test_coherence_by_hand_and_with_an_absent_word():
    model = PLSA(1).fit(np.array([[3, 2, 1]]))
    reference = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    assert model.coherence(reference, 2)[0] == pytest.approx(np.log(2) / np.log(4))
    assert model.coherence(reference, 3)[0] == pytest.approx((0.5 - 1 - 1) / 3)


def test_running_out_of_iterations_warns(index):
    with pytest.warns(ConvergenceWarning, match="max_iter=3") as caught:
        assert not PLSA(4, max_iter=3).fit(index).converged_
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("solver", ["em", "fast"])
def test_it_is_a_scikit_learn_estimator(solver):
    results = check_estimator(PLSA(3, solver=solver))
    assert sum(result["status"] == "passed" for result in results) > 30


def test_it_works_in_a_pipeline():
    pipeline = make_pipeline(CountVectorizer(), PLSA(3).set_output(transform="pandas"))
    assert list(pipeline.fit_transform(three_blocks().text)) == ["topic_0", "topic_1", "topic_2"]
    assert pipeline[1].top_words(1, terms=pipeline[0].get_feature_names_out()).term.str.match("[abc]").all()


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, -1]], {}, "Negative"),
        (sparse.csr_array([[1, -1]]), {}, "negative"),
        ([[1, np.nan]], {}, "NaN"),
        ([[1, np.inf]], {}, "infinity"),
        (np.ones((0, 2)), {}, "0 sample"),
        (np.ones((2, 0)), {}, "0 feature"),
        (np.zeros((2, 2)), {}, "all zeros"),
        ([[1e300]], {}, "Scale X"),
        (sparse.csr_array(([1], [9], [0, 1]), shape=(1, 2)), {}, "well-formed"),
        (["red oak"], {}, "not text"),
        ([[1]], {"n_topics": 0}, "n_topics"),
        ([[1]], {"solver": "quick"}, "solver.*fast"),
        ([[1]], {"beta": 2}, "beta"),
        ([[1]], {"min_df": 2}, "apply to an Index"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PLSA(**options).fit(X)


@pytest.mark.parametrize("method", ["transform", "perplexity", "coherence"])
def test_a_matrix_of_another_width_is_refused(model, method):
    with pytest.raises(ValueError, match=r"2 features.*expecting 30"):
        getattr(model, method)(np.ones((1, 2)))


def test_a_fit_too_large_for_memory_is_refused_with_its_size(index):
    with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB"):
        PLSA(10**10).fit(index)


def test_plots(model):
    assert [len(axes.patches) for axes in fts.plot.top_words(model, 4).axes] == [4, 4, 4]
    assert_array_equal(fts.plot.convergence(model).axes[0].lines[0].get_ydata(), model.history_.log_likelihood)


def test_an_index_with_another_stemmer_is_refused(model):
    with pytest.raises(ValueError, match="stemmer"):
        model.transform(fts.Index.build(three_blocks(), ["text"], analyzer=fts.Analyzer(stemmer="english")))


def test_topics_that_collapse_into_one_get_a_warning(index):
    with pytest.warns(ConvergenceWarning, match="all alike"):
        PLSA(4, beta=0.2).fit(index)


def test_a_frame_of_text_is_sent_to_index_build(docs):
    with pytest.raises(TypeError, match=r"Index\.build"):
        PLSA(3).fit(docs)


def test_a_frame_is_no_stop_list(index):
    with pytest.raises(ValueError, match="Pass the column"):
        PLSA(3, stopwords=pd.DataFrame({"word": ["w1"]})).fit(index)
