import pickle
import unicodedata

import pytest
import reference
from effort import examples
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fts_batch import Analyzer

TECHNICAL = Analyzer(connectors=":-./@")


@pytest.mark.parametrize("analyzer", [TECHNICAL, Analyzer()])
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
        ("x" * 256 + " " + "é" * 255, "e" * 255),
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


@given(st.lists(st.lists(st.sampled_from(["a", "Bc", "_", " ", "-", "é", "x" * 63, "y" * 130, " " * 61]), max_size=9)))
def test_words_are_cut_alike_wherever_they_fall_in_a_block_of_bytes(rows):
    texts, analyzer = ["".join(row) for row in rows], Analyzer(split_compounds=False, connectors="-")
    expected = [term for text in texts for term in reference.terms(text.replace("é", "e"), analyzer) if len(term) < 256]
    assert analyzer.tokenize(texts) == expected


@given(st.text("éÉüaB한국어がパ中 _", max_size=12))
def test_decomposed_text_gives_the_same_tokens(text):
    assert Analyzer().tokenize(unicodedata.normalize("NFD", text)) == Analyzer().tokenize(text)


@given(st.text(), st.sampled_from([TECHNICAL, Analyzer(ngrams=3, connectors="+^]\\-§…"), Analyzer(strip_html=True)]))
@example("\ufe70 \u0640", TECHNICAL)
def test_any_text_gives_only_filled_tokens(text, analyzer):
    assert all(analyzer.tokenize(text))


def test_an_analyzer_is_plain_data():
    analyzer = Analyzer(stopwords="english", stemmer="english")
    assert pickle.loads(pickle.dumps(analyzer)) == analyzer
    assert repr(analyzer) == "Analyzer(stopwords='english', stemmer='english')"


@pytest.mark.parametrize(
    "options",
    [
        *({"stemmer": "klingon"}, {"stopwords": "the"}, {"connectors": "a "}, {"split_compounds": "no"}),
        *({"ngrams": value} for value in (1, True, 2.5, (3, 5), 10**30)),
        *({"min_length": 0}, {"numbers": "no"}, {"strip_html": None}, {"rules": 4}),
        *({"ngrams": 3, "pretokenized": True}, {"ngrams": 3, "rules": 1}),
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Analyzer(**options)


@pytest.mark.parametrize("rule", [{"stemmer": "english"}, {"stopwords": "english"}, {"connectors": "-"}])
def test_ready_tokens_take_no_rule(rule):
    with pytest.raises(ValueError, match=f"{next(iter(rule))} cannot go with pretokenized"):
        Analyzer(pretokenized=True, **rule)


def test_analyzers_with_other_rules_differ():
    assert Analyzer(rules=1) != Analyzer() == Analyzer(rules=3)
