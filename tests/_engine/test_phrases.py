import pickle

import numpy as np
import pandas as pd
import phrases
import pytest
from corpora import all_scores, analyzers, random_docs
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch import BM25F, Analyzer, Index


def placed(*texts, **analysis):
    docs = pd.DataFrame({"text": pd.Series(texts, dtype=object)})
    return BM25F(Index.build(docs, ["text"], analyzer=Analyzer(**analysis), positions=True))


def found(scorer, query, **options):
    return sorted(scorer.search(query, 99, **{"phrases": "quoted"} | options).docno)


@settings(max_examples=examples(250))
@given(phrases.frames, phrases.queries, analyzers, st.sampled_from([0, 0, 1, 3, 9]), st.booleans())
def test_a_phrase_finds_the_documents_of_a_plain_scan(docs, query, analyzer, slop, is_listed):
    scorer = BM25F(Index.build(docs, ["tags", "body"], analyzer=analyzer, positions=True))
    holds = [any(phrases.holds_phrase(cell, query, analyzer, slop) for cell in row) for row in docs.to_numpy()]
    everything = scorer.search(query, 99)
    expected = everything[[holds[doc] for doc in everything.docno]] if len(everything) else everything
    include = pd.DataFrame({"qid": 0, "docno": docs.index}) if is_listed else None
    for kind, text in (("whole", query), ("quoted", f'"{query}"')):
        run = scorer.search(text, 99, phrases=kind, slop=slop, include=include)
        assert run[["docno", "score"]].to_dict("list") == expected[["docno", "score"]].to_dict("list")


@settings(max_examples=examples(150))
@given(
    phrases.frames,
    phrases.queries,
    analyzers,
    st.sampled_from([32, 64, 2048]),
    st.integers(0, 8),
    st.sampled_from([0, 0, 3, 31]),
)
@pytest.mark.thorough
def test_a_phrase_is_found_across_the_edge_of_a_block_of_signatures(docs, query, analyzer, edge, short_by, slop):
    filler = pd.DataFrame({"tags": ["zq " * (edge - short_by)], "body": [""]})
    docs = pd.concat(
        [filler, pd.DataFrame({"tags": [query.replace(" ", " zq" * slop + " ", 1)], "body": [""]}), docs],
        ignore_index=True,
    )
    scorer = BM25F(Index.build(docs, ["tags", "body"], analyzer=analyzer, positions=True))
    holders = [
        doc
        for doc, row in docs[1:].iterrows()
        if any(phrases.holds_phrase(text, query, analyzer, slop) for text in row)
    ]
    assert found(scorer, query, phrases="whole", slop=slop) == sorted(
        set(holders) & set(found(scorer, query, phrases=None))
    )


@pytest.mark.parametrize("size", [2, 3, 33, 34, 35, 70])
def test_a_phrase_of_any_length_is_found_at_every_place_of_a_long_document(size):
    words = [f"w{number}" for number in range(2200)]
    scorer = placed(" ".join(reversed(words)), " ".join(words), split_compounds=False)
    run = scorer.search([" ".join(words[at : at + size]) for at in range(2100)], phrases="whole")
    assert run.docno.tolist() == [1] * 2100


def test_the_first_of_many_tied_phrases_win():
    scorer = placed(*["oak red", "red oak"] * 20_000, "red oak red oak")
    assert scorer.search("red oak", 4, phrases="whole").docno.tolist() == [40_000, 1, 3, 5]


@pytest.mark.parametrize("model", [BM25F, fts.QueryLikelihood, lambda index: fts.RM3(BM25F(index))])
def test_pruned_phrases_equal_a_scan_across_many_tiles(model):
    docs = random_docs(40_000, n_words=400)
    scorer, texts = (
        model(Index.build(docs[["title", "body"]], ["title", "body"], positions=True)),
        " " + docs.title + " | " + docs.body + " ",
    )
    for query in ['"w0 w1"', '"w0 w0 w0" w77', 'w3 "w30 w2"', '"w1 w0" "w5 w4"', "w9 w200", '"w399 w398 w0"']:
        wanted = [texts.str.contains(f" {phrase} ") for phrase in query.split('"')[1::2]]
        everything = scorer.search(query, len(docs))
        expected = everything[np.all([texts != "", *wanted], axis=0)[everything.docno]]
        for k in (5, 2000):
            run = scorer.search(query, k, phrases="quoted")
            assert run[["docno", "score"]].to_dict("list") == expected[["docno", "score"]][:k].to_dict("list")


def test_stop_words_compounds_slop_and_values():
    banks = placed("bank of america", "bank america", "bank in america", "America, Bank of", stopwords="english")
    assert found(banks, '"Bank of America"') == [0]
    assert found(banks, '"bank america"') == [1]
    assert found(banks, '"bank america"', slop=1) == found(banks, '"bank america"', slop=10**30) == [0, 1, 2]
    names = placed(
        "RunInstances", "run instances", "runinstances", "instances run", ["run", "instances"], "DoRunInstances"
    )
    assert found(names, '"run instances"') == [0, 1, 5]
    assert found(names, '"RunInstances"') == [0, 1, 2, 5]
    assert found(placed("s3:GetObject", "ec2:GetObject", connectors=":"), '"s3:GetObject"') == [0]


def test_other_scripts_and_analyzers():
    chinese = placed("我家的猫很可爱", "猫的家", "我们")
    assert [found(chinese, f'"{query}"') for query in ("家的猫", "猫", "的家", "猫的我")] == [[0], [0, 1], [1], []]
    assert found(placed("dog food", "food dog", "dog foods", ngrams=3), '"dog food"') == [0]
    assert found(placed("<b>dog</b> food", "food dog", strip_html=True), '"dog food"') == [0]
    assert found(placed("informações úteis", "úteis informações", stemmer="portuguese"), '"informação úteis"') == [0]
    tokens = placed(["C++", "New York"], ["New York", "C++"], "C++ Go", pretokenized=True)
    assert found(tokens, pd.Series([["C++", "New York"]]), phrases="whole") == [0]
    assert found(tokens, '"C++ Go"') == [2]


def test_a_phrase_stands_in_one_field_that_has_weight():
    docs = pd.DataFrame({"title": ["red", "red oak", "oak"], "body": ["oak", "oak red", "red oak"]})
    index = Index.build(docs[["title", "body"]], ["title", "body"], positions=True)
    assert found(BM25F(index), '"red oak"') == [1, 2]
    assert found(BM25F(index, weights={"title": 0}), '"red oak"') == [2]


def test_quotes_are_plain_text_by_default_and_when_unpaired():
    scorer = placed("red oak", "oak red", "oak")
    assert (
        found(scorer, '"red oak"', phrases=None)
        == found(scorer, '"red oak')
        == found(scorer, '"" oak "?"')
        == [0, 1, 2]
    )
    assert found(scorer, '“red oak” 5"') == [0]
    assert found(scorer, '"oak" red', min_match=2) == [0, 1]


@given(st.text('"“” a猫\\(*', max_size=8), st.sampled_from(["quoted", "whole"]))
def test_no_query_is_a_syntax_error(query, kind):
    scorer = placed("a 猫", "")
    assert set(found(scorer, [query, None], phrases=kind)) <= set(found(scorer, query, phrases=None))


@given(phrases.frames, phrases.frames, phrases.queries, st.sets(st.integers(0, 9)))
def test_positions_survive_updates_and_saving(tmp_path_factory, first, second, query, dropped):
    docs, fields = pd.concat([first, second], ignore_index=True), ["tags", "body"]
    dropped, path = sorted(dropped & set(docs.index)), tmp_path_factory.mktemp("index")
    head, tail = Index.build(first, fields, positions=True), docs[len(first) :]
    head.add(tail).drop(dropped).save(path)
    joined = Index.concat([head, Index.build(tail, fields[::-1], positions=True)]).drop(dropped)
    rebuilt, pairs = (
        Index.build(docs.drop(dropped), fields, positions=True),
        pd.DataFrame({"docno": joined.ids, "query": query}),
    )
    for index in (joined, pickle.loads(pickle.dumps(Index.load(path, mmap=False)))):
        assert found(BM25F(index), query, phrases="whole") == found(BM25F(rebuilt), query, phrases="whole")
        assert np.array_equal(
            fts.Proximity(BM25F(index)).score(pairs), all_scores(fts.Proximity(BM25F(rebuilt)), query)
        )


def test_what_phrases_need_is_named(bm25):
    for job in (lambda: bm25.search("w1", phrases="whole"), lambda: fts.Proximity(bm25)):
        with pytest.raises(ValueError, match="positions=True"):
            job()
    scorer = placed("oak")
    with pytest.raises(ValueError, match="positions=True"):
        Index.concat([scorer.index, Index.build(pd.DataFrame({"text": ["elm"]}, [1]), ["text"])])
    for options, message in [
        ({"phrases": True}, "phrases must"),
        ({"slop": 1}, "phrases="),
        ({"slop": -1}, "slop must"),
    ]:
        with pytest.raises(ValueError, match=message):
            scorer.search("oak", **options)
    with pytest.raises(ValueError, match="no order"):
        scorer.search(pd.DataFrame({"qid": [1], "term": "oak", "weight": 1}), phrases="whole")
