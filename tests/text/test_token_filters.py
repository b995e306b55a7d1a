import pandas as pd
import pyarrow as pa
import pytest
import reference
from corpora import all_scores
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import BM25F, PLSA, Analyzer, Index, Speller, features
from fts_batch.text._token_filters import fold, folded


def found(query, texts, min_match="all", **options):
    index = Index.build(pd.DataFrame({"text": texts}), ["text"], analyzer=Analyzer(**options))
    return sorted(BM25F(index).search(query, min_match=min_match).docno)


@pytest.mark.parametrize(
    ("stemmer", "word", "other_form", "unaccented"),
    [
        ("portuguese", "informação", "informações", "informacao"),
        ("spanish", "comería", "comer", "comeria"),
        ("french", "sécurité", "sécurités", "securite"),
        ("turkish", "kitabı", "kitapları", "kitabi"),
        ("russian", "ёлками", "ёлка", "елками"),
    ],
)
def test_a_stemmer_sees_accents_that_a_query_may_lack(stemmer, word, other_form, unaccented):
    for query, text in ((other_form, word), (unaccented, word), (word, unaccented), (word, other_form)):
        assert found(query, [text, "x"], stemmer=stemmer) == [0]


@pytest.mark.parametrize("invisible", "\u00ad\u200b\u200c\u200d\u200e\u2060\ufeff\u034f\ufe0f\U000e0020")
@pytest.mark.parametrize("word", ["Donaudampf", "کتابها", "東京都", "ภาษาไทย"])
def test_invisible_characters_never_cut_a_word(word, invisible):
    written = f"{invisible}{word[:2]}{invisible}{word[2:]}{invisible}"
    whole = Analyzer(split_compounds=False)
    assert whole.tokenize(written) == whole.tokenize(word)
    assert found(word, [written, "x"]) == [0]


def test_a_zero_width_space_also_divides_parts():
    assert Analyzer().tokenize("oak\u200btable\u200b") == ["oaktable", "oak", "table"]


@pytest.mark.parametrize(
    "pair", ["كَتَبَ كتب", "كتـــاب كتاب", "أحمد احمد", "שָׁלוֹם שלום", "ܫܠܳܡܳܐ ܫܠܡܐ", "Αθήνα ΑΘΗΝΑ", "за́мок замок", "ёж еж"]
)
def test_optional_marks_are_folded(pair):
    assert len(set(Analyzer(fold_accents=True).tokenize(pair))) == 1


@pytest.mark.parametrize("pair", ["й и", "ї і", "ѓ г", "ў у", "が か", "कि क", "ड़ ड", "ป่ ป", "سؤل سول"])
def test_marks_that_make_another_letter_stay(pair):
    assert len(set(Analyzer().tokenize(pair))) == 2


@pytest.mark.parametrize("ngrams", [None, 4])
@pytest.mark.parametrize(
    ("word", "run", "other"),
    [
        ("猫", "我家的猫很可爱", "我家的狗"),
        ("爱", "我家的猫很可爱", "我家的狗"),
        ("𠮷", "和𠮷野家", "野家"),
        ("집", "우리집에", "우리"),
        ("แมว", "ฉันรักแมวมาก", "ฉันรักหมามาก"),
        ("น้ำ", "ฉันดื่มน้ำมาก", "ฉันดื่มนมมาก"),
        ("ແມວ", "ຂ້ອຍຮັກແມວຫຼາຍ", "ຂ້ອຍຮັກໝາ"),
        ("ឆ្មា", "ខ្ញុំស្រលាញ់ឆ្មាណាស់", "ខ្ញុំស្រលាញ់ឆ្កែ"),
        ("ကြောင်", "ငါကြောင်ကိုချစ်တယ်", "ငါခွေးကိုချစ်တယ်"),
    ],
)
def test_a_word_is_found_inside_a_run_of_any_length(word, run, other, ngrams):
    assert found(word, [other, run, other * 200 + run + other], ngrams=ngrams, min_length=3) == [1, 2]


def test_signs_stay_at_the_ends_of_a_word():
    analyzer = Analyzer(connectors="+#$./", split_connectors=True)
    assert " ".join(analyzer.tokenize("C++. C#, $HOME/ ++ C++/Java a+b")) == "c++ c# $home c++/java c++ java a+b a b"
    assert Analyzer(connectors="+", ngrams=9).tokenize("C++ a+b+c") == ["_c++_", "_abc_"]
    assert found("C++", ["C developer", "C++ developer"], 1, connectors="+#") == [1]


def test_parts_between_connectors_match_the_whole():
    texts, options = ["server-side encryption", "server side", "side"], {"connectors": "-", "split_connectors": True}
    assert found("server side", texts, **options) == found("server-side", texts, **options) == [0, 1]


@pytest.mark.parametrize("apostrophe", "'\u2019")
def test_contractions_leave_no_fragment(apostrophe):
    text = "I'm sure Ann'll say we DON'T, won't and shouldn't've; O'Brien's T cells".replace("'", apostrophe)
    assert " ".join(Analyzer(stopwords="english").tokenize(text)) == "sure ann say o brien t cells"
    assert Analyzer(stopwords=["don", "t"]).tokenize(f"don{apostrophe}t go") == ["go"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "text", "words"),
    [
        ({}, "we don't sail", ["sail"]),
        ({"stemmer": "portuguese"}, "informação informação informações", ["informação"]),
        ({"ngrams": 3}, "then", ["_th", "en_", "hen", "the"]),
        ({}, "猫很", ["很", "猫", "猫很"]),
    ],
)
def test_the_words_of_topics(options, text, words):
    index = Index.build(pd.DataFrame({"text": [text, text.split()[0]]}), ["text"], analyzer=Analyzer(**options))
    model = PLSA(1, stopwords="english", min_df=1, max_df=1.0, max_iter=2).fit(index)
    assert sorted(model.top_words(9).term) == words


@pytest.mark.parametrize("options", [{}, {"ngrams": 3}, {"stemmer": "french"}])
def test_both_forms_match_without_marks_and_prefer_the_same_marks(options):
    analyzer, docs = fts.Analyzer(fold_accents="both", **options), pd.DataFrame({"text": ["bàn cũ", "bán cũ", "xe"]})
    bm25 = fts.BM25F(fts.Index.build(docs, "text", analyzer=analyzer, positions=True))
    for filters in ({"min_match": "all"}, {"phrases": "whole"}):
        assert bm25.search(["ban cu", "bán cũ", "bàn cũ"], **filters).docno.tolist() == [0, 1, 1, 0, 0, 1]


WORDS = ["cat", "car", "carcat", "Cat-s", "cats", "aaaa", "a", "the", "猫", "猫很", "很猫猫很"]
texts = st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join)
analyzers = st.sampled_from(
    [
        Analyzer(connectors="-", split_connectors=True),
        Analyzer(ngrams=3, connectors="-"),
        Analyzer(ngrams=2, stopwords="english", stemmer="english"),
    ]
)


@settings(max_examples=examples(150))
@given(st.lists(texts, min_size=1, max_size=6), texts, analyzers, st.sampled_from([1, 0.5]))
def test_scores_lengths_matches_and_coverage_count_words(rows, query, analyzer, piece_weight):
    docs = pd.DataFrame({"text": rows})
    bm25 = BM25F(Index.build(docs, ["text"], analyzer=analyzer), piece_weight=piece_weight)
    assert_allclose(all_scores(bm25, query), reference.bm25f(docs, query, analyzer, piece_weight=piece_weight), 1e-5)
    held = [reference.words_held(query, text, analyzer) for text in rows]
    covered = [reference.words_covered(query, text, analyzer) for text in rows]
    table = features(pd.DataFrame({"query": query, "docno": docs.index}), bm25)
    assert table.text_length.tolist() == [n for _, n in covered]
    assert_allclose(table.text_query_coverage, [n_held / max(n, 1) for n_held, n in held], 1e-6)
    assert_allclose(table.text_field_coverage, [n_held / max(n, 1) for n_held, n in covered], 1e-6)
    for min_match in (2, "all"):
        expected = [doc for doc, (n_held, n) in enumerate(held) if n_held >= (max(n, 1) if min_match == "all" else 2)]
        assert sorted(bm25.search(query, min_match=min_match).docno) == expected


def test_ngrams_are_of_characters_and_ignore_connectors():
    analyzer = Analyzer(ngrams=3, connectors="-./")
    assert analyzer.tokenize("PS-LX_350H") == analyzer.tokenize("pslx350h")
    assert analyzer.tokenize("Дом 𐐨") == ["_до", "дом", "ом_", "_𐐨_"]


@pytest.mark.parametrize("options", [{"ngrams": 3}, {"stemmer": "portuguese"}, {}])
def test_spelling_goes_by_real_words(options, tmp_path):
    docs = pd.DataFrame({"text": ["bucket informação ที่นี่ 猫很"]})
    Index.build(docs, ["text"], analyzer=Analyzer(**options)).save(tmp_path / "index")
    speller = Speller(Index.load(tmp_path / "index"), min_df=1)
    assert speller.correct("bukcet bucket infromacao ที่นี้ 猫狗")[0] == "bucket bucket informacao ที่นี้ 猫狗"


TRICKY = "aeiIİıßẞΣςﬁ½ǆŉ'’ʼ´¨ \u0301\u0307\u0308\u0323\u0345\u200b\u200d\u00ad"
TRICKY += "\u0640\u0627\u0628\u064e\u0654\ufe70еиг\u0306"
TRICKY += "ᄀ\u1161\u11a8가ㅏｶﾞกำ\u09c7\u09be\u094d\u093cdmlrv"


@given(
    st.lists(st.text(TRICKY, min_size=1, max_size=6) | st.text(min_size=1, max_size=4), max_size=40),
    st.sampled_from([1, 2, 3]),
    st.booleans(),
)
def test_folding_in_bulk_equals_folding_each_token(tokens, rules, fold_accents):
    analyzer = Analyzer(rules=rules, fold_accents=fold_accents)
    in_bulk = folded(pa.array(["skipped", *tokens], pa.large_string())[1:], analyzer)
    assert in_bulk.to_pylist() == [fold(token, analyzer) for token in tokens]
