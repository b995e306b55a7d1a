from pathlib import Path

import pandas as pd
import pytest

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
