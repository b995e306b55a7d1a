"""The words that a prefix or a fuzzy word stands for."""

import pytest
from corpora import scorer_of
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

import fts_batch as fts


def found(scorer, query):
    return sorted(scorer.search(query, 9999, syntax=True).docno)


@pytest.mark.parametrize("n_variants", [60, 300])
def test_only_the_commonest_variants_score_but_all_are_required_or_forbidden(n_variants):
    common = " ".join(f"ab{number}" for number in range(50))
    bm25 = scorer_of(common, common, *(f"oak ab{number}" for number in range(50, n_variants)), "oak")
    assert found(bm25, "ab*") == [0, 1]
    assert found(bm25, "oak +ab*") == list(range(n_variants - 48))
    assert found(bm25, "oak -ab*") == [n_variants - 48]


@given(
    st.lists(st.text("abc", min_size=1, max_size=8), min_size=1, max_size=30), st.text("abc", min_size=1, max_size=8)
)
def test_a_fuzzy_word_finds_every_word_within_its_edits(vocabulary, typed):
    bm25 = scorer_of(*vocabulary)
    for mark, edits in (("~", (len(typed) >= 3) + (len(typed) >= 6)), ("~1", len(typed) >= 3)):
        assert found(bm25, typed + mark) == [
            doc for doc, word in enumerate(vocabulary) if OSA.distance(typed, word) <= edits
        ]


def test_two_swaps_that_spoil_every_trigram_are_found():
    assert found(scorer_of("abcdef"), "bacdfe~") == [0]


@pytest.mark.parametrize("options", [{}, {"stemmer": "english"}, {"ngrams": 4}, {"fold_accents": "both"}])
def test_prefixes_and_fuzzy_words_are_of_words_as_written(options):
    bm25 = scorer_of("running shoes", "Cafés shoes", "red shoes", analyzer=fts.Analyzer(**options))
    assert found(bm25, "shoes +runni*") == found(bm25, "shoes +runing~") == [0]
    assert found(bm25, "shoes -CAFE*") == [0, 2]
