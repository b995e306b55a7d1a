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
def test_every_variant_matches_and_counts(n_variants):
    bm25 = scorer_of(*(f"oak ab{number}" for number in range(n_variants)), "oak")
    assert found(bm25, "ab*") == found(bm25, "oak +ab*") == list(range(n_variants))
    assert bm25.count("ab*", syntax=True).hits.item() == n_variants
    assert bm25.search("ab*", 9999, syntax=True).score.nunique() == 1
    assert found(bm25, "oak -ab*") == [n_variants]


def test_a_fuzzy_word_as_typed_outranks_its_variants():
    bm25 = scorer_of("cable", "fable fable", "table lamp with a long cord", "oak")
    assert bm25.search("table~", syntax=True).docno.tolist() == [2, 1, 0]


def test_a_slip_in_the_corpus_does_not_weaken_the_right_word():
    bm25 = scorer_of("headphnes", *["headphones"] * 60, *["oak"] * 40)
    assert bm25.search("headphnes~", syntax=True).score[1] == bm25.search("headphones").score[0]


def test_a_prefix_that_is_shorter_than_an_ngram_is_found():
    assert found(scorer_of("kx001", "kx002", "akx", analyzer=fts.Analyzer(ngrams=4)), "kx*") == [0, 1]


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
