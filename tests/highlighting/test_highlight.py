import html
import math
import re

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch.highlighting import _highlight


def marked(text, query, words=30, **analysis):
    docs = pd.DataFrame({"text": [text]})
    index = fts.Index.build(docs, ["text"], analyzer=fts.Analyzer(**analysis), store=True)
    return fts.highlight(pd.DataFrame({"query": [query], "docno": [0]}), index, "text", words=words, tags=("[", "]"))[0]


@pytest.mark.parametrize(
    ("text", "query", "analysis", "expected"),
    [
        ("The CAFÉS run.", "the cafe", {"stemmer": "english", "stopwords": "english"}, "The [CAFÉS] run."),
        ("RunInstances max_items", "instances max", {}, "Run[Instances] [max]_items"),
        ("RunInstances", "runinstances", {}, "[RunInstances]"),
        ("server-side", "side", {"connectors": "-", "split_connectors": True}, "server-[side]"),
        ("我家的猫很可爱", "猫", {}, "我家的[猫]很可爱"),
        ("我住在东京都内", "东京都", {}, "我住在[东京都]内"),
        ("我住在东京都内", "东京都", {"ngrams": 3}, "我住在[东京都]内"),
        ("ผมชอบแมวมาก", "แมว", {}, "ผมชอบ[แมว]มาก"),
        ("a rocket, buckets, GetBucketPolicy", "buckett", {"ngrams": 3}, "a rocket, [buckets], Get[Bucket]Policy"),
        ("<p>o<i>ak</i> &lt;b&gt;</p><script>oak</script>", "oak", {"strip_html": True}, "[oak] &lt;b&gt;"),
        ("<b>'oak'</b> &amp;", "oak amp", {}, "&lt;b&gt;&#x27;[oak]&#x27;&lt;/b&gt; &amp;[amp];"),
        (["red oak", None, "elm"], "elm oak", {}, "red [oak]\n\n[elm]"),
        (["in", "", "New York"], ["New York"], {"pretokenized": True}, "in  [New York]"),
        (None, "oak", {}, ""),
        (" ?! ", "oak", {}, "?!"),
        ("oak", None, {}, "oak"),
    ],
)
def test_what_the_analyzer_matches_is_marked(text, query, analysis, expected):
    assert marked(text, query, **analysis) == expected


def reference(docs, words, query, width):
    def merit(start):
        found = [word for word in words[start : start + width] if word in query]
        odds = sorted((len(docs) + 1) / (sum(word in doc for doc in docs) + 0.5) for word in set(found))
        return round(sum(map(math.log, odds)), 9), len(found)

    width = min(width, len(words))
    start = max(range(len(words) - width + 1), key=merit)
    if places := [place for place in range(start, start + width) if words[place] in query]:
        spare = width - (places[-1] - places[0] + 1)
        start = max(0, min(places[0] - math.ceil(spare / 3), len(words) - width))
    return " ".join(f"<b>{word}</b>" if word in query else word for word in words[start : start + width])


def some_words(size):
    return st.lists(st.sampled_from(["oak", "elm", "ash", "fir", "yew", "box", "bay"]), max_size=size)


@given(
    st.lists(some_words(25), min_size=1, max_size=5), st.lists(some_words(3), min_size=1, max_size=3), st.integers(1, 9)
)
def test_the_snippet_is_the_best_of_all_windows(docs, queries, width):
    index = fts.Index.build(pd.DataFrame({"text": map(" ".join, docs)}), ["text"], store=True)
    pairs = pd.DataFrame(
        [(" ".join(asked), doc) for asked in queries for doc in range(len(docs))], columns=["query", "docno"]
    )
    expected = [reference(docs, words, query, width) for query in queries for words in docs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_highlight, "_DOCS_PER_BLOCK", 3)
        patch.setattr(_highlight, "_CHUNK_BYTES", 40)
        assert fts.highlight(pairs, index, "text", words=width).tolist() == expected


TEXTS = st.text("aAbé_- <>&\"'\n东京猫แม่\u200b\u00ad\u0301😀", max_size=30)
ANALYSES = [{}, {"ngrams": 3}, {"connectors": "-", "split_connectors": True}, {"pretokenized": True}, {"rules": 1}]


@given(TEXTS, TEXTS, st.integers(1, 6), st.sampled_from(ANALYSES))
def test_a_highlight_is_the_documents_own_text_with_only_our_tags(text, query, words, analysis):
    found, tokenize = marked(text, query, words, **analysis), fts.Analyzer(**analysis).tokenize
    bare = re.sub(r"\[([^][]+)\]", r"\1", found)
    assert html.unescape(bare) in text
    assert html.escape(html.unescape(bare)) == bare
    assert "ngrams" in analysis or ("[" in found) == bool(set(tokenize(text)) & set(tokenize(query)))


@pytest.fixture
def index():
    docs = pd.DataFrame({"id": ["a"], "text": ["oak x y z elm"], "note": ["a fir"], "stars": [3]})
    return fts.Index.build(docs, ["text"], id_column="id", store=True)


def test_weights_choose_the_snippet(index):
    terms = pd.DataFrame({"qid": [1, 1, 2, 2], "term": ["oak", "elm"] * 2, "weight": [1, 2, 2, 1]})
    _, cells = fts._tables.read_queries(terms, "query", "qid")
    found = fts.highlight(cells.to_frame().assign(id="a"), index, "text", words=1)
    assert found.tolist() == ["<b>elm</b>", "<b>oak</b>"]


def test_any_stored_text_and_any_table_will_do(index):
    pairs = pd.DataFrame({"q": ["fir", "a"], "d": "a"}, [9, 9])
    found = fts.highlight(pairs, index, "note", query="q", doc="d", words=10**30)
    assert list(found.items()) == [(9, "a <b>fir</b>"), (9, "<b>a</b> fir")]
    assert fts.highlight(pl.from_pandas(pairs), index, "note", query="q", doc="d").to_list() == found.tolist()
    assert fts.highlight(pairs[:0], index, "note", query="q", doc="d").empty


@pytest.mark.parametrize(
    ("doc", "options", "message"),
    [
        ("a", {"field": "body"}, "Build it with store="),
        ("a", {"field": "stars"}, "'stars', row 'a'.*not text"),
        ("a", {"field": ["text"]}, "one stored column"),
        ("a", {"field": "text", "tags": "<>"}, "tags must be two strings"),
        ("a", {"field": "text", "words": 0}, "words must be"),
        ("b", {"field": "text"}, "unknown ids"),
    ],
)
def test_bad_input_is_named(index, doc, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fts.highlight(pd.DataFrame({"query": ["oak"], "id": doc}), index, **options)


@pytest.mark.parametrize("quotes", ['""', "«»", "「」"])
def test_a_quoted_phrase_is_found_and_shown(quotes):
    texts = ["The table by the oak " + "and so on " * 20 + "an oak table stood there", "table oak"]
    index, query = (
        fts.Index.build(pd.DataFrame({"text": texts}), "text", store=True, positions=True),
        "{}oak table{}".format(*quotes),
    )
    run = fts.BM25F(index).search(query, phrases="quoted", keep=True)
    assert fts.highlight(run, index, "text", words=5).tolist() == ["an <b>oak</b> <b>table</b> stood there"]


def spans_in(text, query, **options):
    index = fts.Index.build(pd.DataFrame({"text": ["é", text]}), "text", analyzer=fts.Analyzer(**options), store=True)
    pairs = pd.DataFrame({"query": ["none", query], "docno": [0, 1]}, ["a", "b"])
    return fts.highlight(pairs, index, "text", spans=True, syntax=True)


@pytest.mark.parametrize(
    ("text", "query", "options", "matches"),
    [
        ("😀 Café RunInstances, café", "cafe instances -run", {}, ["Café", "Instances", "café"]),
        ("headset, headphones, ahead", "head* ahed~", {}, ["headset", "headphones", "ahead"]),
        ("in 東京都 now", "東京都", {}, ["東京都"]),
        ("é: a Big  Apple", "nyc", {"synonyms": [["nyc", "big apple"]]}, ["Big  Apple"]),
        (
            "<p title=oak>é &amp; <i>oak</i> caf&eacute;<br>&Eacute;l<b>m</b>",
            "oak cafe elm",
            {"strip_html": True},
            ["oak", "caf&eacute;", "&Eacute;l<b>m"],
        ),
    ],
)
def test_spans_are_characters_of_the_stored_text(text, query, options, matches):
    found = spans_in(text, query, **options)
    assert (
        [text[start:end] for start, end in zip(found.start, found.end, strict=True)] == found.match.tolist() == matches
    )
    assert found.index.tolist() == ["b"] * len(matches)


def test_spans_in_a_list_count_within_an_item_and_no_pairs_give_the_columns():
    index = fts.Index.build(pd.DataFrame({"tags": [["x"], ["é oak", "", "an oak"]]}), "tags", store=True)
    found = fts.highlight(pairs := pd.DataFrame({"query": "oak", "docno": [0, 1]}), index, "tags", spans=True)
    assert found[["docno", "item", "start", "end"]].to_numpy().tolist() == [[1, 0, 2, 5], [1, 2, 3, 6]]
    assert {"query", "docno", "start", "end", "match"} <= set(fts.highlight(pairs[:0], index, "tags", spans=True))


@pytest.mark.parametrize(
    ("query", "phrase"),
    [
        ("oak of the table", "oak of the table"),
        ("Oak tablé", "OAK, table"),
        ("OakTable", "oak table"),
        ("oak table", "OakTable"),
    ],
)
def test_a_phrase_is_found_as_a_search_finds_it(query, phrase):
    docs = pd.DataFrame({"text": [f"table oak x table oak {'elm ' * 40}{phrase} last"]})
    index = fts.Index.build(docs, "text", analyzer=fts.Analyzer(stopwords="english"), store=True)
    assert fts.highlight(pd.DataFrame({"query": [f'"{query}"'], "docno": 0}), index, "text", words=8)[0].endswith(
        "last"
    )


def test_words_that_are_no_phrase_to_a_search_do_not_move_the_snippet():
    docs = pd.DataFrame({"text": [f"table oak x table oak {'elm ' * 40}oak of the table last"]})
    index = fts.Index.build(docs, "text", analyzer=fts.Analyzer(stopwords="english"), store=True, positions=True)
    assert fts.BM25F(index).search('"oak table"', phrases="quoted").empty
    snippet = fts.highlight(pd.DataFrame({"query": ['"oak table"'], "docno": 0}), index, "text", words=8)[0]
    assert snippet.startswith("<b>table</b> <b>oak</b> x")
