import numpy as np
import pytest
from corpora import all_scores, three_blocks
from dense_topics import plain_plsa
from numpy.testing import assert_allclose

from fts_batch import PLSA, Index, TopicScorer


@pytest.fixture(scope="module")
def models(index):
    return [plain_plsa(size, tol=1e-2).fit(index) for size in (4, 20)]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_both_methods_equal_their_dense_cosines(index, models):
    idf = np.log((len(index) + 1) / (index.stats.doc_freq.to_numpy() + 0.5))
    query = (index.terms == "w5") * 2 + (index.terms == "w40")
    filled = index.counts().sum(axis=1) > 0
    smoothed = np.mean([model.doc_topic_ @ model.components_ for model in models], axis=0)
    by_words = unit(smoothed * idf) @ unit(query * idf)
    assert_allclose(all_scores(TopicScorer(index, models=models), "w5 w40 w5"), by_words * filled, atol=1e-5)
    by_topics = np.mean(
        [
            unit(m.doc_topic_ * (m.components_ @ idf)) @ unit(m.transform([query])[0] * (m.components_ @ idf))
            for m in models
        ],
        axis=0,
    )
    scorer = TopicScorer(index, models=models, method="q")
    assert_allclose(all_scores(scorer, "w5 w40 w5"), by_topics * filled, atol=1e-5)


@pytest.mark.parametrize("method", ["u", "q"])
def test_threads_change_no_result(index, models, queries, method):
    one, many = (TopicScorer(index, models=models, method=method, n_jobs=n_jobs) for n_jobs in (1, 8))
    assert many.search(queries, 20).equals(one.search(queries, 20))


def test_it_finds_documents_that_share_no_word():
    docs = three_blocks()
    hits = TopicScorer(Index.build(docs, ["text"], id_column="docno"), 3, n_init=3).search("b1", 30).merge(docs)
    assert hits.text.str.startswith("b").all()
    assert not hits.text.str.contains("b1").all()


def test_models_must_come_from_an_index(index):
    with pytest.raises(ValueError, match="fitted on an Index"):
        TopicScorer(index, models=[PLSA(1).fit([[1, 2]])])


def test_topics_too_many_to_compare_are_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr(PLSA, "fit", None)
    with pytest.raises(MemoryError, match="1,000,000 topics for 4 documents"):
        TopicScorer(Index.build(three_blocks()[:4], ["text"]), 10**6)


def test_a_query_of_unknown_words_finds_nothing(index, models):
    assert TopicScorer(index, models=models).search(["zzz", ""]).empty


def test_its_own_models_are_plain_unless_it_is_told_otherwise(index):
    own = TopicScorer(index, 3, beta=1).models[0]
    assert_allclose(own.components_, plain_plsa(3, stopwords="english").fit(index).components_)
    assert TopicScorer(index, 3, beta=1, start="clusters", background=0.5).models[0].state_.background_share == 0.5


def test_models_that_count_differently_are_refused(index):
    with pytest.raises(ValueError, match="same term filters"):
        TopicScorer(index, models=[PLSA(2, binary=binary).fit(index) for binary in (True, False)])
