"""One typed word is worth one word."""

import pandas as pd
import pytest
from corpora import scorer_of

import fts_batch as fts


def weights_of(query, scorer):
    row = scorer.query_matrix([query]).toarray()[0]
    return {term: weight for term, weight in zip(scorer.index.terms, row, strict=True) if weight}


@pytest.mark.parametrize(
    ("query", "options", "expected"),
    [
        ("iPhone oak", {}, {"iphone": 1, "i": 0.45, "phone": 0.45, "oak": 1}),
        ("bàn ban", {}, {"ban": 1.5, "bàn": 0.5}),
        ("CaféBar", {}, {"cafebar": 0.5, "cafébar": 0.5, "cafe": 0.3, "café": 0.3, "bar": 0.3}),
        ("bàn", {"fold_accents": True}, {"ban": 1}),
        ("générées", {"stemmer": "french", "fold_accents": True}, {"gener": 0.5, "genere": 0.5}),
        ("東京", {}, {"東京": 1, "東": 1, "京": 1}),
    ],
)
def test_a_words_forms_and_pieces_share_its_weight(query, options, expected):
    assert weights_of(query, scorer_of(query, analyzer=fts.Analyzer(**options))) == pytest.approx(expected)


def test_by_tokens_each_counts_in_full():
    bm25 = scorer_of("iPhone").replace(query_unit="token")
    assert weights_of("iPhone", fts.load_scorer(bm25.spec, bm25.index)) == {"iphone": 1, "i": 1, "phone": 1}


@pytest.mark.parametrize("kind", [fts.BM25F, fts.TfIdf, fts.QueryLikelihood])
@pytest.mark.parametrize(
    ("query", "texts"), [("iPhone", ["I lost my phone", "my new iphone case"]), ("bàn", ["bán nhà", "cái bàn gỗ"])]
)
def test_the_word_as_typed_comes_first(kind, query, texts):
    assert kind(scorer_of(*texts).index).search(query).docno.tolist() == [1, 0]


def test_piece_weight_spares_a_word_with_accents():
    bm25 = scorer_of("bán nhà", "cái bàn gỗ")
    assert sorted(bm25.search("ban").docno) == [0, 1]
    pd.testing.assert_frame_equal(bm25.replace(piece_weight=0.1).search("bàn"), bm25.search("bàn"))


def test_a_stop_word_is_matched_with_its_accents():
    bm25 = scorer_of("vitamine C à croquer", "vitamine A", analyzer=fts.Analyzer(stopwords=["à"]))
    assert bm25.search("vitamine A", min_match="all").docno.tolist() == [1]


def test_a_stop_list_may_have_comments(tmp_path):
    (path := tmp_path / "stop.txt").write_text(
        "# This software has a license\nthe\n | A comment\nof an | words\nc#  # sharp\n"
    )
    assert (
        fts.Analyzer(stopwords=path).stopwords
        == fts.Analyzer(stopwords=str(path)).stopwords
        == {"the", "of", "an", "c#"}
    )


def test_a_word_may_be_of_any_length():
    first, second = "acgt" * 70, "ttga" * 70
    assert scorer_of(f"gene {first}", f"gene {second}").search(second).docno.tolist() == [1]
    assert fts.duplicates(pd.DataFrame({"text": [f"gene {first}", f"gene {second}"]}), "text").is_unique
    assert fts.Analyzer(long_words=False).tokenize(first) == []


@pytest.mark.parametrize("kind", [fts.BM25F, fts.TfIdf, fts.QueryLikelihood])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_boost_of_nothing_leaves_a_hit_and_ranks_it_last(kind, dtype):
    docs = pd.DataFrame({"text": ["oak oak", "oak", "oak elm ash fir yew", "elm"], "sales": [0, 1e-43, 2, 1]})
    scorer = kind(fts.Index.build(docs, "text", store=True), boost="sales", dtype=dtype)
    assert scorer.search("oak").docno.tolist()[0] == 2
    assert len(scorer.search("oak")) == scorer.count("oak").hits.item() == 3


def test_a_higher_boost_raises_a_negative_score():
    docs = pd.DataFrame({"text": ["oak " + "elm " * 30] * 3 + ["oak oak"], "stars": [1, 5, 0.5, 2]})
    index = fts.Index.build(docs, "text", store=True)
    plain = fts.QueryLikelihood(index, mu=10).score(docs.assign(query="oak", docno=range(4)))
    scorer = fts.QueryLikelihood(index, mu=10, boost="stars")
    run = scorer.search("oak", keep=True)
    assert plain[0] < 0 < plain[3]
    assert run.docno.tolist() == [3, 1, 0, 2]
    assert run.score.tolist() == pytest.approx([plain[3] * 2, plain[1] / 5, plain[0], plain[2] * 2], rel=1e-5)
    assert (
        scorer.score(run).tolist() == run.score.tolist() == scorer.score_matrix("oak").toarray()[0, run.docno].tolist()
    )
    assert scorer.explain(run).contribution.groupby(level=0).sum().tolist() == pytest.approx(run.score, rel=1e-5)
    assert scorer.replace(negative_scores="multiply").search("oak").docno.tolist() == [3, 2, 0, 1]


def test_a_boost_of_0_that_multiplies_does_not_lift_a_negative_score_to_the_top():
    docs = pd.DataFrame({"text": ["oak " + "elm " * 30] * 2 + ["oak " * 40], "stars": [0, 1, 1]})
    scorer = fts.QueryLikelihood(fts.Index.build(docs, "text", store=True), mu=10, boost="stars")
    assert scorer.search("oak").docno.tolist() == [2, 1, 0]
    assert scorer.replace(negative_scores="multiply").search("oak").docno.tolist() == [2, 1]


@pytest.mark.parametrize("exact_accents", [True, False])
def test_a_word_with_accents_covers_one_word_of_a_field(exact_accents):
    bm25 = scorer_of("cái bàn gỗ đẹp", "BànGỗ đẹp", analyzer=fts.Analyzer(exact_accents=exact_accents))
    table = fts.features(pd.DataFrame({"query": "bàn gỗ", "docno": [0, 1]}), bm25)
    assert table.filter(like="field_coverage").squeeze().tolist() == [0.5, 0.5]
