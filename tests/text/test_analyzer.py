import dataclasses
import pickle
from pathlib import Path

import pandas as pd
import pytest
import reference
from corpora import all_scores
from effort import examples
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch import BM25F, Analyzer, Index

SAVED = Path(__file__).parent.parent / "saved"
TECHNICAL = Analyzer(connectors=":-./@")


@pytest.mark.parametrize("analyzer", [Analyzer(connectors=signs, fold_accents=True) for signs in (":-./@", "")])
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("RunInstances", "runinstances run instances"),
        ("API_RunInstances", "api_runinstances api runinstances run instances"),
        ("getXMLData", "getxmldata get xml data"),
        ("v2Update", "v2update v2 update"),
        ("API", "api"),
        ("bucket.", "bucket"),
        ("Café", "cafe"),
        ("ARNs", "arns"),
        ("listIDsByName", "listidsbyname list ids by name"),
        ("__init__", "init"),
        ("Straße ΣΟΦΟΣ Ｆｕｌｌ ﬁne Øre", "strasse σοφοσ full fine ore"),
        ("йод हिन्दी", "йод हिन्दी"),
        ("ÉcoleNormale", "ecolenormale ecole normale"),
        ("東京都 in 中", "東京 東 京 京都 京 都 in 中"),
        ("iPhone手机", "iphone i phone 手机 手 机"),
        ("x" * 256 + " " + "é" * 255, "x" * 256 + " " + "e" * 255),
    ],
)
def test_known_tokens(analyzer, text, tokens):
    assert analyzer.tokenize(text) == tokens.split()


def test_connectors_stay_inside_words():
    assert TECHNICAL.tokenize("s3:GetObject") == ["s3:getobject", "get", "object"]
    assert TECHNICAL.tokenize("arn:aws:s3:::my-bucket") == ["arn:aws:s3:::my-bucket"]
    assert Analyzer().tokenize("boundary-layer") == ["boundary", "layer"]


def test_stop_words_go_before_stemming():
    analyzer = Analyzer(stopwords=["The", "running"], stemmer="english")
    assert analyzer.tokenize("The running runs theTrees") == ["run", "thetre", "tree"]


def test_accents_can_be_kept():
    assert Analyzer(fold_accents=False).tokenize("Cafe\N{COMBINING ACUTE ACCENT}") == ["café"]


def test_ready_made_tokens_are_left_alone():
    analyzer = Analyzer(pretokenized=True)
    assert analyzer.tokenize(["New York", "C++"]) == ["New York", "C++"]
    assert analyzer.tokenize("RunInstances\tC++ ") == ["RunInstances", "C++"]


@settings(max_examples=examples(400))
@given(
    st.text("aAbBs1_-. 猫很", max_size=24),
    st.builds(
        Analyzer,
        split_compounds=st.booleans(),
        connectors=st.sampled_from(["", "-."]),
        split_connectors=st.booleans(),
        ngrams=st.sampled_from([None, None, 2, 4]),
        min_length=st.integers(1, 3),
        numbers=st.booleans(),
    ),
)
def test_tokens_follow_the_plain_rules(text, analyzer):
    assert analyzer.tokenize(text) == reference.terms(text, analyzer)


@given(st.text(), st.sampled_from([TECHNICAL, Analyzer(ngrams=3, connectors="+^]\\-§…"), Analyzer(strip_html=True)]))
@example("\ufe70 \u0640", TECHNICAL)
def test_any_text_gives_only_filled_tokens(text, analyzer):
    assert all(analyzer.tokenize(text))


def test_an_analyzer_is_plain_data():
    analyzer = Analyzer(stopwords="english", stemmer="english")
    assert pickle.loads(pickle.dumps(analyzer)) == analyzer
    assert repr(analyzer) == "Analyzer(stopwords='english', stemmer='english')"


@pytest.mark.filterwarnings("ignore:.*PyStemmer")
def test_an_older_index_keeps_its_rules(tmp_path):
    older = Index.load(SAVED / "index-text-1")
    same = Analyzer(connectors=":-+#", stopwords="english", stemmer="english")
    assert older.analyzer != same
    assert older.analyzer == dataclasses.replace(
        same, rules=1, fold_accents=True, exact_accents=False, long_words=False
    )
    docs = pd.DataFrame({"docno": ["new"], "title": ["C++ 猫很"], "body": [""]})
    older.add(docs).save(tmp_path / "again")
    again = Index.load(tmp_path / "again")
    assert again.analyzer.tokenize("C++ don't 猫很 a\u00adb") == ["c", "don", "t", "猫很", "b"]
    assert all_scores(BM25F(again), "c")[-1] > 0
    with pytest.raises(ValueError, match="earlier version"):
        Index.concat([older, Index.build(docs, older.fields, id_column="docno", analyzer=same)])
    joined = Index.concat([older, Index.build(docs, older.fields, id_column="docno", analyzer=older.analyzer)])
    assert joined.terms.equals(again.terms)


def test_an_index_of_the_second_rules_joins_a_new_one():
    older, newer = (
        fts.Index.build(pd.DataFrame({"text": "oak"}, [rules]), "text", analyzer=fts.Analyzer(rules=rules))
        for rules in (2, 3)
    )
    assert fts.Index.concat([older, newer]).analyzer.rules == 2


@pytest.mark.parametrize("text", ["// Common words\nthe\nof // too\n", '"the","of"\n', "the;of\n"])
def test_a_stop_word_file_may_have_slashes_quotes_or_semicolons(tmp_path, text):
    (path := tmp_path / "stop.txt").write_text(text)
    assert fts.Analyzer(stopwords=path).tokenize("the common words of oak too") == ["common", "words", "oak", "too"]
