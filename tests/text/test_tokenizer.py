import re
import unicodedata

import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch import Analyzer


@given(st.lists(st.lists(st.sampled_from(["a", "Bc", "_", " ", "-", "é", "x" * 63, "y" * 130, " " * 61]), max_size=9)))
def test_words_are_cut_alike_wherever_they_fall_in_a_block_of_bytes(rows):
    texts, analyzer = (
        ["".join(row) for row in rows],
        Analyzer(split_compounds=False, connectors="-", fold_accents=True, long_words=False),
    )
    expected = [term for text in texts for term in reference.terms(text.replace("é", "e"), analyzer) if len(term) < 256]
    assert analyzer.tokenize(texts) == expected


@given(st.text("éÉüaB한국어がパ中 _", max_size=12))
def test_decomposed_text_gives_the_same_tokens(text):
    assert Analyzer().tokenize(unicodedata.normalize("NFD", text)) == Analyzer().tokenize(text)


@given(st.lists(st.lists(st.sampled_from(["n", "t", "'", "'", "d", "ll", " ", "x" * 61]), max_size=9).map("".join)))
def test_contractions_are_found_wherever_they_fall_in_a_block_of_bytes(texts):
    words = re.findall(r"\w+(?:(?:(?<=n)'t|'d|'ll)\b)*", " ".join(texts))
    assert Analyzer().tokenize(texts) == [re.sub("'d|'ll", "", word) for word in words if len(word) < 256]


@pytest.mark.parametrize("mark", "\u02bb\u02bc\u2018\u00b4")
def test_marks_that_look_like_an_apostrophe_are_one(mark):
    assert fts.Analyzer().tokenize(f"Kaua{mark}i") == fts.Analyzer().tokenize("Kaua'i") == ["kaua", "i"]
    assert fts.Analyzer(rules=2).tokenize("Kaua\u02bbi") == ["kaua\u02bbi"]
