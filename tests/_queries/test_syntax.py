"""Operators, against plain scans of the documents' words."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from corpora import random_docs, scorer_of
from effort import examples
from engines import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from toy_models import encoder

import fts_batch as fts
from fts_batch._queries import parse_quotes

DOCS = random_docs(150, n_words=45)
INDEX = fts.Index.build(DOCS, ["title", "body"], id_column="docno", positions=True)
FIELDS = {field: DOCS[field].str.split().tolist() for field in ("title", "body")}

words = st.sampled_from(["w0", "w1", "w2", "w3", "w7", "w12", "w30", "w44", "absent"])
atoms = st.one_of(
    words,
    st.sampled_from(["w*", "w1*", "w4*", "w44*", "x*"]),
    st.tuples(words, words).map(lambda pair: '"{} {}"'.format(*pair)),
    st.tuples(words, words).map("-".join),
)
options = st.tuples(st.sampled_from(["", "", "title:", "body:"]), atoms)
clauses = st.tuples(st.sampled_from(["", "", "+", "-"]), st.lists(options, min_size=1, max_size=2))
queries = st.lists(clauses, min_size=1, max_size=4)


def written(query):
    parts = [(sign, " ".join(map("".join, each)), len(each)) for sign, each in query]
    return " ".join(f"{sign}({text})" if sign and size > 1 else sign + text for sign, text, size in parts)


def holds(doc, field, atom):
    rows = [FIELDS[name][doc] for name in FIELDS if field in ("", f"{name}:")]
    wanted = " " + atom.strip('"').replace("-", " ") + " "
    return any(wanted.replace("* ", "") in f" {' '.join(row)} " for row in rows)


def meets(doc, query):
    return all(
        any(holds(doc, *option) for option in each) == (sign == "+")
        if sign
        else all(holds(doc, field, atom) for field, atom in each if field or atom.startswith('"'))
        for sign, each in query
    )


def bm25_of(query):
    """The formula, with a prefix as one word that is as common as its commonest variant."""
    doc_freq, scores = INDEX.stats.doc_freq, np.zeros(len(DOCS))
    wanted = [atom for sign, each in query if sign != "-" for _, atom in each]
    for word in " ".join(wanted).replace('"', "").replace("-", " ").split():
        terms = [term for term in doc_freq.index if (term.startswith(word[:-1]) if "*" in word else term == word)]
        tf = 0
        for rows in FIELDS.values():
            lengths = np.array(list(map(len, rows)))
            tf += np.array([sum(map(row.count, terms)) for row in rows]) / (0.25 + 0.75 * lengths / lengths.mean())
        df = doc_freq[terms].max() if terms else 0
        scores += np.log1p((len(DOCS) - df + 0.5) / (df + 0.5)) * tf * 2.5 / (tf + 1.5)
    return scores


@settings(max_examples=examples(120))
@given(
    st.lists(queries, min_size=1, max_size=4), st.sampled_from([1, 5, 200]), st.sampled_from([16, 200]), st.booleans()
)
def test_search_score_and_count_agree_with_a_scan(batch, k, block, keeps_weights):
    texts = list(map(written, batch))
    pairs = pd.DataFrame({"qid": range(len(batch)), "query": texts}).merge(DOCS[["docno"]], how="cross")
    expected = [np.where([meets(doc, query) for doc in range(len(DOCS))], bm25_of(query), np.nan) for query in batch]
    with tiny(block, keeps_weights):
        bm25 = fts.BM25F(INDEX)
        scored = pairs.assign(score=bm25.score(pairs, syntax=True))
        run, counts = bm25.search(texts, k, syntax=True), bm25.count(texts, syntax=True)
    assert_allclose(scored.score, np.concatenate(expected), rtol=1e-5)
    best = scored[scored.score > 0].sort_values(["qid", "score"], ascending=[True, False], kind="stable")
    columns = ["qid", "docno", "score"]
    assert run[columns].to_numpy().tolist() == best.groupby("qid").head(k)[columns].to_numpy().tolist()
    assert counts.hits.tolist() == [(scores > 0).sum() for scores in expected]


marks = st.sampled_from(
    [
        *'+-"()*~^: \t.«»「」\u3000\u00a0é東',
        "title:",
        "w1",
        "w2",
        "2",
        "\0",
        "+(",
        "^1.5",
        " AND ",
        " OR ",
        " NOT ",
        "~2",
    ]
)
noise = st.lists(marks, max_size=14).map("".join) | st.text(max_size=12)


@settings(max_examples=examples(150))
@given(st.lists(noise, min_size=2, max_size=5))
def test_no_text_raises_or_changes_another_row(texts):
    bm25 = fts.BM25F(INDEX)
    together = bm25.search(texts, 5, syntax=True)
    for qid, text in enumerate(texts):
        alone = bm25.search([text], 5, syntax=True)
        assert alone[["docno", "score"]].to_dict("list") == together[together.qid == qid][["docno", "score"]].to_dict(
            "list"
        )
    fts.highlight(pd.DataFrame({"query": texts, "docno": 0}), STORED, "text", syntax=True, spans=True)


@given(st.lists(st.lists(marks, max_size=14).map("".join), max_size=4))
def test_without_operators_any_two_quotes_enclose_a_phrase(texts):
    syntax = parse_quotes(pa.array(texts, pa.large_string()))
    phrases, indptr = syntax.phrases()
    for row, text in enumerate(texts):
        parts = re.split('["«»「」]', text)
        assert phrases[indptr[row] : indptr[row + 1]].to_pylist() == parts[1:-1:2]
        assert syntax.plain()[row].as_py() == " ".join(parts)


STORED = fts.Index.build(pd.DataFrame({"text": ["w1 w2 é 東"]}), "text", store=True)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 100_000 + ")" * 100_000,
        "NOT " * 100_000 + "x",
        "+(" * 200_000,
        '+("' * 200_000,
        '"' + "a " * 200_000,
        "^1" * 200_000,
        "-title:" * 99_999,
    ],
)
def test_a_long_run_of_marks_is_read_once(text):
    assert fts.BM25F(INDEX).search([text + " w3"], syntax=True).qid.nunique() == 1


@pytest.mark.parametrize(
    "text",
    [
        "wi-fi",
        "c++",
        "s3:GetObject",
        "oak - elm",
        "--oak",
        '27" oak 32"',
        '-"oak',
        "+(oak elm",
        "oak^",
        "oak^x",
        "oak^1e9",
        "* oak",
        "(oak elm)",
        "text: oak",
        "oak AND",
        "OR oak",
        "oak and not elm",
        "oak elm)",
        "text:(oak",
    ],
)
def test_what_does_not_parse_is_plain_text(text):
    bm25 = scorer_of("wi fi", "c", "fi s3", "get object", "oak 27", "elm x", "oak elm 32", "text")
    pd.testing.assert_frame_equal(bm25.search(text, syntax=True), bm25.search(text), check_exact=True)


def found(scorer, query, **options):
    return sorted(scorer.search(query, 9999, syntax=True, **options).docno)


@pytest.mark.parametrize(
    "logic", ["oak AND table NOT bed", "oak NOT bed AND table", "oak NOT (bed ash) NOT x AND table"]
)
def test_a_word_before_logic_stays_optional(logic):
    assert found(scorer_of("oak table", "pine oak table", "oak table bed", "pine"), f"pine {logic}") == [0, 1]


def test_a_weight_multiplies_its_words_part():
    bm25 = scorer_of("oak", "elm", "oak elm ash")
    for text, weights in {"oak^2 elm^.5": (2, 0.5), "(oak elm)^3": (3, 3), "+oak^0 elm": (0, 1)}.items():
        expected = bm25.search([dict(zip(["oak", "elm"], weights, strict=True))])
        expected = expected[expected.docno != 1] if "+" in text else expected
        assert_allclose(bm25.search(text, syntax=True).score, expected.score, rtol=1e-6)


def test_a_field_with_no_weight_can_filter_and_any_letter_case_names_it():
    docs = pd.DataFrame({"name": ["oak", "oak", "acme oak"], "brand": ["acme", "zeta", "zeta"]})
    bm25 = fts.BM25F(fts.Index.build(docs, ["name", "brand"]), weights={"brand": 0})
    assert found(bm25, "oak Brand:acme") == [0]
    assert found(bm25, "oak -brand:acme") == [1, 2]
    assert found(bm25, "oak brand:(acme zeta) -acme") == [0, 1]


def test_without_positions_a_compound_is_held_whole_or_in_all_its_pieces_and_a_stop_word_asks_nothing():
    bm25 = scorer_of("RedOak elm", "red elm oak", "red elm", analyzer=fts.Analyzer(stopwords="english"))
    assert found(bm25, "+RedOak +the") == [0, 1]
    assert found(bm25, "elm -RedOak -the") == [2]


def test_min_match_counts_a_prefix_once_and_all_leaves_a_choice():
    bm25 = scorer_of("heads headset", "heads oak", "oak elm", "oak ash")
    assert found(bm25, "head* oak -elm", min_match=2) == [1]
    assert found(bm25, "oak +(elm ash)", min_match="all") == [2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: fts.TfIdf(INDEX, weights={"title": 0.37, "body": 0.37}, sublinear=True),
        lambda: fts.QueryLikelihood(INDEX, mu=5),
        lambda: fts.BM25F(INDEX, variant="bm25+"),
        lambda: fts.Proximity(fts.BM25F(INDEX), ordered=3),
    ],
)
def test_the_bounds_of_variants_hold_for_every_formula(make):
    scorer, texts = make(), ["w1*", "w2* w3*", "w1^0.1 w0^0.1 w4*"]
    everything = scorer.search(texts, 999, syntax=True)
    assert_array_equal(scorer.search(texts, 1, syntax=True), everything[everything["rank"] == 1])
    pairs = everything.assign(query=np.array(texts)[everything.qid])
    parts = scorer.explain(pairs, syntax=True).contribution.groupby(level=0).sum()
    assert_allclose(parts, pairs.score, rtol=1e-4, atol=1e-5)


def test_without_positions_a_phrase_is_refused():
    with pytest.raises(ValueError, match="positions=True"):
        found(scorer_of("oak table", "table oak", "oak"), '"oak table"')


def test_slop_and_other_quotation_marks_apply():
    docs = pd.DataFrame({"text": ["oak table", "oak side table", "table oak"]})
    bm25 = fts.BM25F(fts.Index.build(docs, "text", positions=True))
    assert found(bm25, "«oak\u00a0table»") == found(bm25, "の「oak table」") == [0]
    assert found(bm25, 'oak -"oak table"', slop=1) == [2]


def test_a_model_reads_the_query_without_operators_and_forbidden_words():
    seen, index = [], fts.Index.build(DOCS, ["title", "body"], id_column="docno", store=True, positions=True)
    embeddings = fts.Embeddings(index, lambda texts: seen.extend(texts) or encoder()(texts))
    embeddings.search('+w1 -w2 title:w3^2 "w4 w5" -(w6 w7) w8*', syntax=True)
    assert seen[-1] == "w1 w3 w4 w5 w8"


def test_a_hybrid_drops_what_any_of_its_parts_sees_to_be_forbidden():
    docs = pd.DataFrame({"title": ["laptop", "laptop"], "body": ["refurbished", "new"]})
    hybrid = fts.Hybrid([fts.BM25F(fts.Index.build(docs, fields)) for fields in (["title"], ["title", "body"])])
    assert found(hybrid, "laptop -refurbished") == found(hybrid, "laptop +new") == [1]
    assert hybrid.score(
        pd.DataFrame({"query": "laptop -refurbished", "docno": [0, 1]}), syntax=True
    ).isna().tolist() == [True, False]


def test_weighted_terms_have_no_syntax():
    with pytest.raises(TypeError, match="syntax=True reads"):
        scorer_of("oak").search([{"oak": 1}], syntax=True)


def with_positions(*texts, **options):
    return fts.BM25F(fts.Index.build(pd.DataFrame({"text": texts}), "text", positions=True, **options))


@pytest.mark.parametrize(
    ("query", "texts", "expected"),
    [
        ("kettle NOT plastic", ["steel kettle", "plastic kettle", "plastic cup"], [0]),
        ("steel kettle NOT plastic", ["steel cup", "kettle", "plastic kettle"], [0, 1]),
        ("oak AND table", ["oak table", "oak bed", "salt and pepper"], [0]),
        ("cheap oak AND table", ["oak table", "cheap table", "cheap oak"], [0]),
        ("oak AND NOT(table)", ["oak table", "oak bed", "not"], [1]),
        ("NOT oak table", ["oak table", "elm table"], [1]),
        ('"oak table" OR "elm desk"', ["oak table", "elm desk", "oak desk"], [0, 1]),
        ('("oak table")OR(elm)', ["oak table", "elm", "oak"], [0, 1]),
        ("text:oak OR text:elm", ["oak", "elm", "text or"], [0, 1]),
        ("-(+oak +table) oak", ["oak table", "oak legs"], [1]),
        ("+(+oak table)", ["oak table", "oak legs", "table"], [0, 1]),
        ("(text:red)", ["red", "text"], [0]),
        ("(f(x) OR g) AND y", ["f x y", "x f y", "g y", "g"], [0, 2]),
        ("oak AND (table OR elm", ["oak table", "oak", "elm"], [0, 2]),
        ("(" * 8 + "oak AND elm" + ")" * 8, ["oak elm", "oak"], [0]),
        ("(" * 20 + "oak AND elm" + ")" * 20, ["oak elm", "oak"], [0]),
        ('"oak table"~3', ["oak dining table", "oak a b c d table", "table oak"], [0]),
        ('"oak table"~1 "red leg"', ["oak x table red leg", "oak x table red x leg"], [0]),
        ('"garden furn"*', ["garden furniture sale", "furniture garden", "garden fun"], [0]),
        ("charger -usb-c", ["charger with usb-a, class C", "usb-c charger", "UsbC charger"], [0]),
        ("+iPhone", ["I lost my phone", "iphone", "i phone", "MyIPhone"], [1, 2, 3]),
        ("+wi-f*", ["wi-fi", "fi wi"], [0]),
        ("oak~0", ["oak", "oaks", "0"], [0]),
    ],
)
def test_operators_mean_what_people_type(query, texts, expected):
    bm25 = with_positions(*texts)
    assert found(bm25, query) == expected
    assert bm25.count(query, syntax=True).hits.tolist() == [len(expected)]
    scores = bm25.score(pd.DataFrame({"query": query, "docno": range(len(texts))}), syntax=True)
    assert scores[scores > 0].index.tolist() == expected


def test_a_stop_word_is_no_operand_but_may_end_a_phrase():
    bm25 = with_positions("lord of the rings", "oak", "lord of oaks", analyzer=fts.Analyzer(stopwords="english"))
    assert found(bm25, "the AND oak") == found(bm25, "oak NOT the") == found(bm25, '"oak" OR the') == [1]
    assert found(bm25, '"lord of th"*') == [0]


def test_a_weight_may_be_of_any_size():
    bm25 = scorer_of("oak", "2000000")
    assert_allclose(bm25.search("oak^2000000", syntax=True).score, 2e6 * bm25.search("oak").score, rtol=1e-6)
    for text in ("oak^" + "9" * 400, "(" * 8 + "oak" + ")^999999999" * 8, "(" * 8 + "oak" + ")^.00000001" * 8):
        assert 0 < bm25.search(text, syntax=True).score.item() < np.inf
