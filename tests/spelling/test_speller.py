import itertools
from collections import Counter

import pandas as pd
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from fts_batch import Analyzer, Index, Speller

TEXT = ["the permission for a lambda bucket s3 RunInstances policies"] * 3 + ["buckit"]
words = st.text("abcé", min_size=1, max_size=10)


def speller_of(texts, min_df=3, **analysis):
    index = Index.build(pd.DataFrame({"text": texts}), ["text"], analyzer=Analyzer(**analysis))
    return Speller(index, min_df=min_df)


@pytest.mark.parametrize("analysis", [{}, {"stemmer": "english", "stopwords": "english"}])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("permssion", "permission"),
        ("lamdba, bukcet!", "lambda, bucket!"),
        ("Polcies → LAMDBA", "Policies → LAMBDA"),
        ("RunInstnaces runinstnaces run_bukcet", "RunInstances runinstances run_bucket"),
        ("The buckit 123 s4 zzzzzz RunLambda", "The buckit 123 s4 zzzzzz RunLambda"),
        ("", ""),
    ],
)
def test_known_corrections(typed, meant, analysis):
    assert speller_of(TEXT, **analysis).correct([typed, "x", typed]).tolist() == [meant, "x", meant]


def test_rows_keep_their_index_and_missing_ones_stay_missing():
    corrected = speller_of(TEXT).correct(pd.Series({"b": None, "a": "bukcet"}))
    assert corrected.isna().to_dict() == {"b": True, "a": False}
    assert speller_of(TEXT).correct([]).empty
    assert speller_of([""]).correct("oak").tolist() == ["oak"]


def trigrams(word):
    return {f"  {word}  "[at : at + 3] for at in range(len(word) + 2)}


@settings(max_examples=examples(150))
@given(st.lists(words, min_size=1, max_size=40), st.lists(words, max_size=4), st.integers(1, 5))
def test_suggestions_are_those_of_a_full_scan(corpus, asked, n):
    expected = []
    for word in asked:
        limit = sum(len(word) >= length for length in (3, 5, 8))
        near = [(OSA.distance(word, known), -df, known) for known, df in Counter(corpus).items()]
        near = sorted(item for item in near if item[0] <= limit and trigrams(word) & trigrams(item[2]))
        expected += [[word, known, distance, -df] for distance, df, known in near[:n]]
    found = speller_of(corpus, min_df=1, fold_accents=False).suggest(asked, n)
    assert list(found) == ["word", "suggestion", "distance", "df"]
    assert found.to_numpy().tolist() == expected


@pytest.mark.parametrize("text", ["it doesn't work", "it DOESN’T", "o'clocs", "buc\xadket", "é doesn't é"])
def test_fragments_of_a_word_are_not_corrected(text):
    assert speller_of(["it does work clock bucket trees"] * 3).correct(text)[0] == text


def test_a_quoted_word_or_an_owner_is_still_corrected():
    assert speller_of(TEXT).correct(["'bukcet'", "bukcet's", "a'", "bukcet"]).tolist() == [
        "'bucket'",
        "bucket's",
        "a'",
        "bucket",
    ]


def test_candidates_in_small_batches_give_the_same_suggestions(monkeypatch):
    corpus = ["".join(letters) for letters in itertools.product("eta", repeat=5)]
    expected = speller_of(corpus, 1).suggest(["etaxa", "tttte", "aaxaa"], 9)
    monkeypatch.setattr("fts_batch.text._trigrams._BUFFER", 1)
    assert speller_of(corpus, 1).suggest(["etaxa", "tttte", "aaxaa"], 9).equals(expected)
    assert len(expected) == 27


def test_a_huge_word_is_near_nothing_without_being_read(monkeypatch):
    speller, folded = speller_of(TEXT), []
    monkeypatch.setattr("fts_batch.text._token_filters.fold", lambda word, *_: folded.append(word) or word)
    assert speller.suggest(["é" * 10**6, "bukcet"]).suggestion.tolist() == ["bucket"]
    assert folded == []
