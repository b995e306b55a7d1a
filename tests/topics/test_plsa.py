import pickle

import numpy as np
import pandas as pd
import pytest
from corpora import three_blocks
from dense_topics import plain_plsa, problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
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
    return plain_plsa(3, n_init=3).fit(blocks)


@pytest.mark.parametrize("beta", [1, 0.8, "auto"])
@pytest.mark.parametrize("solver", ["em", "fast"])
def test_three_blocks_of_words_come_back(blocks, beta, solver):
    model = PLSA(3, solver=solver, beta=beta, n_init=3).fit(blocks)
    assert model.converged_
    assert sorted(model.top_words(8).groupby("topic").term.agg(lambda terms: "".join(set(terms.str[0])))) == list("abc")
    assert (model.coherence(blocks, 5) > 0.5).all()


def test_a_near_uniform_start_is_not_taken_for_convergence(blocks, model):
    noise = np.random.default_rng(0).uniform(1, 1.001, (3, len(blocks.terms)))
    fitted = plain_plsa(3).fit(blocks, init=(np.ones((len(blocks), 3)), noise))
    assert fitted.log_likelihood_ == pytest.approx(model.log_likelihood_, rel=1e-3)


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
    refit = plain_plsa(3, random_state=7, max_df=1.0).fit(fts.Index.build(other, ["text"]), init=model)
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


def test_coherence_by_hand_and_with_an_absent_word():
    model = PLSA(1).fit(np.array([[3, 2, 1]]))
    reference = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    assert model.coherence(reference, 2)[0] == pytest.approx(np.log(2) / np.log(4))
    assert model.coherence(reference, 3)[0] == pytest.approx((0.5 - 1 - 1) / 3)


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
        ([[1]], {"background": 1}, "background must be a number from 0 to 0.99"),
        ([[1]], {"tol": "small"}, "tol"),
        ([[1]], {"binary": True}, "apply to an Index"),
        ([[1]], {"stopwords": "english"}, "apply to an Index"),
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


def test_a_frame_of_text_is_sent_to_index_build(docs):
    with pytest.raises(TypeError, match=r"Index\.build"):
        PLSA(3).fit(docs)


@pytest.mark.parametrize("name", ["n_topics", "max_iter", "n_init", "tol", "beta"])
@pytest.mark.parametrize("digits", [30, 5000])
def test_an_endless_number_gets_a_short_error_that_names_it(index, name, digits):
    with pytest.raises(ValueError, match=f"^{name}.{{,200}}$"):
        PLSA(**{name: 10**digits}).fit(index)


def test_polars_in_gives_polars_out():
    polars = pytest.importorskip("polars")
    docs = pd.DataFrame({"text": ["oak elm oak elm", "cod eel cod eel", None]})
    model, other = PLSA(2).fit(fts.Index.build(docs, ["text"])), polars.from_pandas(docs)
    mixtures = model.transform(other)
    assert isinstance(mixtures, polars.DataFrame)
    np.testing.assert_array_equal(mixtures.to_numpy(), model.transform(docs))
    assert model.score(other) == model.score(docs)
    assert model.coherence(other).columns == ["topic", "npmi"]


def test_the_score_of_equally_likely_words_is_their_log_probability():
    assert PLSA(1).fit(np.ones((4, 8))).score(np.full((2, 8), 5)) == pytest.approx(np.log(1 / 8))
