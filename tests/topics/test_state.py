from pathlib import Path

import pandas as pd
import pytest
from corpora import three_blocks
from numpy.testing import assert_allclose, assert_array_equal

import fts_batch as fts
from fts_batch import PLSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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


def test_a_frame_is_no_stop_list(index):
    with pytest.raises(ValueError, match="Pass the column"):
        PLSA(3, stopwords=pd.DataFrame({"word": ["w1"]})).fit(index)


def test_a_model_from_format_1_is_saved_again_without_lengths(tmp_path):
    old = PLSA.load(Path(__file__).parents[1] / "saved" / "plsa-index-1")
    old.save(tmp_path)
    again = PLSA.load(tmp_path)
    assert again.state_.lengths is None
    assert again.top_documents().equals(old.top_documents())


@pytest.mark.parametrize("name", ["plsa-1", "plsa-index-2", "plsa-index-3", "plsa-frame-3", "plsa-shards-3"])
def test_an_older_model_stays_plain_when_it_is_fitted_again(name, index):
    old = PLSA.load(Path(__file__).parents[1] / "saved" / name)
    assert old.state_.background is None
    assert (old.start, old.background, old.binary) == ("random", 0, False)
    assert old.fit(index).state_.lengths.sum() == index.counts().sum()


def test_a_model_keeps_its_background_and_binary_counts_whatever_its_parameters_become(tmp_path):
    docs = three_blocks()
    index = fts.Index.build(docs, "text")
    model = PLSA(3).fit(index)
    doc_freq = index.stats.doc_freq.to_numpy()
    assert_allclose(model.background_, doc_freq / doc_freq.sum(), rtol=1e-6)
    expected = model.transform(["a1 b1 b2"])
    perplexity = model.perplexity(docs)

    model.set_params(background=0, binary=False).save(tmp_path)
    for each in (model, PLSA.load(tmp_path)):
        assert each.transform(["a1 a1 a1 b1 b2"]).equals(expected)
        assert each.perplexity(docs) == perplexity
        assert_array_equal(each.transform(index.counts()), each.transform(index))


@pytest.mark.parametrize(("n_docs", "terms"), [(99, "w1 w2 w3"), (100, "w2 w3"), (1000, "w3")])
def test_auto_drops_stop_words_and_more_rare_terms_in_a_larger_corpus_but_not_from_the_plain_model(n_docs, terms):
    index = fts.Index.build(pd.DataFrame({"text": ["w1 w2 w3", "w2 w3", "w3"] + ["the"] * (n_docs - 3)}), "text")
    assert " ".join(PLSA(2).fit(index).terms_) == terms
    assert " ".join(PLSA(2, background=0).fit(index).terms_) == "the w1 w2 w3"


def test_counts_are_kept_where_documents_differ_only_in_them():
    docs = pd.DataFrame({"text": ["oak oak oak cod", "cod cod cod oak"]})
    assert sorted(PLSA(2).fit(fts.Index.build(docs, "text")).top_words(1).term) == ["cod", "oak"]


@pytest.mark.parametrize(
    ("texts", "stopwords", "words"),
    [
        (["Für schon", "für schon", "fur schön"], None, ["für", "schon"]),
        (["côté", "côte", "côte", "cote"], None, ["côte"]),
        (["thé vert", "thé"], "auto", ["thé", "vert"]),
        (["für dich", "für mich"], ["FÜR"], ["dich", "mich"]),
    ],
)
def test_a_term_is_shown_and_stopped_as_its_commonest_written_form(texts, stopwords, words):
    model = PLSA(1, stopwords=stopwords).fit(fts.Index.build(pd.DataFrame({"text": texts}), "text"))
    assert sorted(model.top_words().term) == words
