import pandas as pd
import pytest
import reference
from corpora import all_scores
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fts_batch import BM25F, Analyzer, Index, Speller, features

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
