"""The default fit, which starts from clusters. No test here may give a warning."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from threadpoolctl import threadpool_info, threadpool_limits

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("error")

N_SUBJECTS = 8


def short_texts(count, seed=0):
    """Texts that are sorted by subject. Each has four of its subject's 40 words, and eight common ones."""
    random = np.random.default_rng(seed)
    subjects = np.sort(random.integers(N_SUBJECTS, size=count))
    chances = 1 / np.arange(1, 31)
    texts = [
        " ".join(
            [f"s{subject}x{word}" for word in random.integers(40, size=4)]
            + [f"c{word}" for word in random.choice(30, 8, p=chances / chances.sum())]
        )
        for subject in subjects
    ]
    return pd.DataFrame({"text": texts, "subject": subjects})


DOCS = short_texts(1200)


def indexed(texts):
    return fts.Index.build(pd.DataFrame({"text": list(texts)}), "text")


def agreement(model):
    """With the subjects of `DOCS`, which are the first of the fitted documents."""
    return normalized_mutual_info_score(DOCS.subject, model.doc_topic_[: len(DOCS)].argmax(axis=1))


@pytest.mark.parametrize("as_matrix", [False, True])
@pytest.mark.parametrize("n_clustered", [400, 20_000])
def test_the_subjects_of_a_sorted_corpus_come_back_without_the_common_words(monkeypatch, as_matrix, n_clustered):
    monkeypatch.setattr("fts_batch.topics._fitting._CLUSTERED_DOCS", n_clustered)
    index = indexed(DOCS.text)
    model = PLSA(N_SUBJECTS).fit(index.counts() if as_matrix else index)
    assert agreement(model) > 0.99
    assert model.top_words(terms=index.terms if as_matrix else None).term.str.startswith("s").all()


@pytest.mark.parametrize("flood", ["", "unsubscribe here c0 c1"])
def test_a_flood_of_copies_does_not_crowd_the_subjects_out_of_the_sample(monkeypatch, flood):
    monkeypatch.setattr("fts_batch.topics._fitting._CLUSTERED_DOCS", 1000)
    assert agreement(PLSA(N_SUBJECTS + 1).fit(indexed([*DOCS.text, *[flood] * 20_000]))) > 0.93


def test_long_documents_make_a_smaller_sample(monkeypatch):
    sizes = []
    cluster_words = fts.topics._fitting.cluster_words
    monkeypatch.setattr("fts_batch.topics._fitting._MAX_CLUSTERED_TOKENS", 3600)
    monkeypatch.setattr(
        "fts_batch.topics._fitting.cluster_words", lambda X, *args: sizes.append(X.sum()) or cluster_words(X, *args)
    )
    PLSA(N_SUBJECTS).fit(indexed(DOCS.text).counts())
    assert sizes == [pytest.approx(3600, rel=0.02)]


@pytest.mark.parametrize("n_topics", [1, 2, 5, 40])
@pytest.mark.parametrize(
    "texts",
    [
        ["oak"],
        ["the", "a"],
        ["oak elm"] * 30,
        ["oak", "", None, "cod"],
        ["oak " * n for n in range(30)],
        [f"w{n}" for n in range(120)],
        DOCS.text[::100],
    ],
)
def test_a_tiny_corpus_gives_distributions(texts, n_topics):
    model = PLSA(n_topics).fit(indexed(texts))
    assert model.converged_
    assert_allclose([*model.doc_topic_.sum(axis=1), *model.components_.sum(axis=1)], 1, rtol=1e-5)


def test_more_topics_predict_new_text_better_than_one():
    new = short_texts(200, seed=1)
    one, several = (PLSA(n_topics).fit(indexed(DOCS.text)).perplexity(new) for n_topics in (1, N_SUBJECTS))
    assert several < one


def test_auto_does_not_temper_a_short_run_into_a_worse_model():
    index, new = indexed(DOCS.text), short_texts(200, seed=1)
    auto, *fixed = (PLSA(N_SUBJECTS, beta=beta).fit(index).perplexity(new) for beta in ("auto", 1, 0.85, 0.7))
    assert auto < 1.01 * min(fixed)


def fitted_topics(n_jobs):
    return PLSA(40, n_jobs=n_jobs).fit(indexed(DOCS.text)).components_


def test_no_number_of_threads_or_of_concurrent_fits_changes_a_bit():
    limits = threadpool_info()
    with threadpool_limits(1):
        expected = fitted_topics(1)
    with ThreadPoolExecutor(3) as pool:
        for components in pool.map(fitted_topics, (1, 2, 5)):
            assert_array_equal(components, expected)
    assert threadpool_info() == limits


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_its_parent_has_used_openmp():
    KMeans(2).fit(np.random.default_rng(0).random((2000, 4)))
    expected = fitted_topics(2)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(fitted_topics(2), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
