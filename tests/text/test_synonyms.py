import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from corpora import all_scores, scorer_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from release.folders import SAVED

import fts_batch as fts

GROUPS = [["tv", "television"], ["ps4", "PlayStation 4"], ["new york", "big apple"], ["tv", "tv set"]]
ANALYZER = fts.Analyzer(synonyms=GROUPS)


def index_of(texts, synonyms=None, positions=False, **options):
    analyzer = fts.Analyzer(synonyms=synonyms, **options)
    return fts.Index.build(pd.DataFrame({"text": texts}), "text", analyzer=analyzer, positions=positions, store=True)


def found(index, query, **options):
    return sorted(fts.BM25F(index).search(query, 9999, **options).docno)


def assert_same_contents(index, expected):
    assert index.terms.tolist() == expected.terms.tolist()
    assert_array_equal(index.counts().toarray(), expected.counts().toarray())
    assert_array_equal(index.lengths("text"), expected.lengths("text"))


@pytest.mark.parametrize(
    ("lines", "query", "texts", "expected"),
    [
        (["fruit => fruit, apple, pear"], "apple", ["pear juice", "apple", "fruit"], [1]),
        (["fruit => apple, pear"], "fruit", ["pear juice", "apple", "fruit", "oak"], [0, 1, 2]),
        (["apple => iphone", "apple => macbook"], "apple", ["iphone", "macbook"], [0, 1]),
        (["ct, court", "ct, creek"], "court", ["creek", "ct"], [1]),
        (["ct, court", "ct, creek"], "ct", ["creek", "court"], [0, 1]),
        (["ny, new york", "nyc, new york city"], "ny", ["hotels in New York City", "york new"], [0]),
        (["a, york city", "b, new york"], "a", ["new york city"], [0]),
        (
            ["and, &", "lonely", "// Units", "m, metre  # SI", "kg, kilo // mass"],
            "m kg",
            ["metre", "kilo", "si mass"],
            [0, 1],
        ),
        (["// cont,contract", "tiger, tigre|0.9"], "contract tiger", ["cont", "tigre", "0.9"], [1]),
        (["电脑, 计算机"], "电脑", ["计算机价格", "价格"], [0]),
    ],
)
def test_a_word_finds_the_members_of_its_own_rules(tmp_path, lines, query, texts, expected):
    (path := tmp_path / "synonyms.txt").write_text("\n".join(lines), "utf-8")
    index = index_of(texts, path)
    assert found(index, query) == expected
    assert fts.BM25F(index).count(query).hits.item() == len(expected)


def test_a_direction_can_be_given_in_python():
    for rules in ({"fruit": ["apple", "pear"]}, ["fruit => apple, pear"]):
        assert fts.Analyzer(synonyms=rules).synonyms == (("fruit", "=>", "apple", "pear"),)


def test_a_member_that_would_lose_its_sign_is_left_out():
    texts = ["fishing net", "vitamin C", "C++"]
    with pytest.warns(UserWarning, match=r"'\.net' is left out \(2 in all\).*connectors"):
        index = index_of(texts, [[".net", "dotnet"], ["c++", "cpp"]])
    assert found(index, "dotnet cpp") == []
    assert found(index_of(texts, [["c++", "cpp"]], connectors="+"), "cpp") == [2]


def test_a_member_that_is_a_stop_word_counts_as_the_rule_writes_it():
    index = index_of(
        ["information technology jobs", "IT jobs", "it is"], [["IT", "information technology"]], stopwords="english"
    )
    assert found(index, "IT") == found(index, "information technology") == [0, 1]
    assert found(index, "it") == []


@pytest.mark.parametrize(("query", "text"), [("电脑价格", "计算机价格"), ("买计算机吗", "买电脑吗")])
def test_a_bigram_that_straddles_a_member_is_not_required(query, text):
    assert found(index_of([text, "价格"], [["电脑", "计算机"]]), query, min_match="all") == [0]


letters = st.lists(st.sampled_from("abcd"), max_size=9)
members = st.lists(st.sampled_from("abcd"), min_size=1, max_size=3).map(" ".join)


@given(st.lists(members, max_size=5), st.lists(letters, min_size=1), st.sampled_from([None, ["a"]]))
def test_the_index_holds_every_multiword_and_changing_the_rules_equals_a_rebuild(listed, rows, stopwords):
    texts = list(map(" ".join, rows))
    multiwords = {member for member in listed if " " in member}
    rules = [[f"g{number}", member] for number, member in enumerate(multiwords)]
    index = index_of(texts, rules, stopwords=stopwords)
    for words, counts, length in zip(rows, index.counts().toarray(), index.lengths("text"), strict=True):
        runs = [" ".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)]
        kept = [word for word in words if word not in (stopwords or ())]
        assert sorted(kept + [run for run in runs if run in multiwords]) == index.terms.repeat(counts).tolist()
        assert length == len(kept)
    assert_same_contents(index_of(texts, [["x", "b c"]], True, stopwords=stopwords).with_synonyms(rules), index)
    assert_same_contents(index.with_synonyms(None), index_of(texts, stopwords=stopwords))


@given(st.lists(st.lists(members, min_size=2, max_size=3), max_size=3), st.lists(letters, min_size=1), letters)
def test_scores_follow_the_formula_with_a_word_and_its_synonyms_as_one_term(rules, rows, query):
    def count(term, words):
        return sum(" ".join(words[start:end]) == term for end in range(len(words) + 1) for start in range(end))

    def group_of(term):
        return frozenset({term}.union(*(rule for rule in rules if term in rule)))

    weights = Counter()
    rest = query
    while rest:
        size = max(size for size in (1, 2, 3) if size == 1 or any(" ".join(rest[:size]) in rule for rule in rules))
        weights[group_of(" ".join(rest[:size]))] += 1
        for piece in rest[:size] if len(rest[:size]) > 1 else ():
            weights[group_of(piece)] += 0.9 / len(rest[:size])
        rest = rest[size:]
    expected = np.zeros(len(rows))
    for group, weight in weights.items():
        counts = np.array([[count(term, words) for words in rows] for term in group])
        df = (counts > 0).sum(axis=1).max()
        tf = counts.sum(axis=0)
        expected += weight * np.log1p((len(rows) - df + 0.5) / (df + 0.5)) * tf * 2.5 / (tf + 1.5)

    bm25 = fts.BM25F(index_of(list(map(" ".join, rows)), rules), b=0)
    text = " ".join(query)
    assert_allclose(all_scores(bm25, text), expected, rtol=1e-5)
    assert_allclose(bm25.search(text, 2).score, np.sort(expected[expected > 0])[::-1][:2], rtol=1e-5)
    assert_allclose(bm25.score_matrix(text).toarray()[0], expected, rtol=1e-5)


@given(
    st.lists(st.lists(members, min_size=2, max_size=3), max_size=2),
    st.lists(letters, min_size=1),
    st.sampled_from("abcd"),
)
def test_a_phrase_takes_any_synonym_of_its_words(rules, rows, word):
    index = index_of([f"x {' '.join(words)} y" for words in rows], rules, positions=True)
    group = {word}.union(*(rule for rule in rules if word in rule))
    for before, after in (("x ", ""), ("", " y"), ("x ", " y")):
        expected = [
            row
            for row, words in enumerate(rows)
            if any(before + member + after in f"x {' '.join(words)} y" for member in group)
        ]
        assert found(index, before + word + after, phrases="whole") == expected


def test_only_the_listed_pairs_of_many_words_are_members():
    pairs = [f"{first} {second}" for first in range(40) for second in range(40)]
    assert found(index_of(pairs, [["member", pair] for pair in pairs[::7]]), "member") == list(range(0, len(pairs), 7))


def test_a_group_scores_as_one_word_and_counts_once():
    bm25, plain = scorer_of("tv television", "television", "ps4", analyzer=ANALYZER), scorer_of("tv tv", "tv", "ps4")
    assert_array_equal(all_scores(bm25, "tv"), all_scores(plain, "tv"))
    pairs = pd.DataFrame({"query": "tv", "docno": range(3)})
    pd.testing.assert_frame_equal(fts.features(pairs, bm25), fts.features(pairs, plain))
    assert_allclose(bm25.explain(pairs).contribution.groupby(level=0).sum(), all_scores(plain, "tv")[:2], rtol=1e-6)
    assert bm25.search("tv television", min_match=2).empty
    assert bm25.search("playstation 4", min_match="all").docno.tolist() == [2]


def test_a_members_weight_is_what_its_occurrence_counts_for():
    bm25 = fts.BM25F(index_of(["tiger", "tigre tigre"], [["tiger", "tigre|0.5"]]), b=0)
    assert all_scores(bm25, "tiger")[0] == all_scores(bm25, "tiger")[1]


def test_without_positions_only_a_new_multiword_needs_a_rebuild(tmp_path):
    (index := index_of(["television", "new york"], [["ny", "new york"]])).save(
        tmp_path / "index", scorers=[fts.BM25F(index)]
    )
    changed = fts.Index.load(tmp_path / "index").with_synonyms([["tv", "television"], ["nyc", "New York"]])
    assert (found(changed, "tv nyc"), found(changed, "ny"), found(index, "tv")) == ([0, 1], [], [])
    with pytest.raises(ValueError, match=r"'big apple' has several words.*Build the index again"):
        index.with_synonyms([["ny", "big apple"]])


def test_an_index_with_merged_groups_finds_what_it_found_and_takes_new_rules():
    index = fts.Index.load(SAVED / "index-synonyms-3")
    oaks = found(index, "oak")
    grown = index.add(pd.DataFrame({"docno": ["zz"], "title": "Timber", "body": "River boats", "tags": [[]]}))
    assert found(index, "timber") == oaks != []
    assert found(grown, "oak") == found(grown.with_synonyms([["wood", "timber"]]), "wood") == [*oaks, "zz"]
    assert "zz" in found(grown.with_synonyms([["ships", "river boats"]]), "ships")
    with pytest.raises(ValueError, match=r"again with these synonyms\.$"):
        index.with_synonyms([["ships", "tall boats"]])


@pytest.fixture(scope="module")
def docs():
    return pd.DataFrame(
        {"text": ["Sony PlayStation 4 pad", "a PS4 pad", "pad for ps4", "old television", "playstation 5"]}
    )


def test_phrases_prefixes_spelling_and_highlights_know_the_members(docs):
    bm25 = fts.BM25F(index := fts.Index.build(docs, "text", analyzer=ANALYZER, positions=True, store=True))
    for query, expected in {
        '"ps4 pad"': [0, 1],
        '"playstation 4 pad"': [0, 1],
        '"sony playstation"': [0],
        "tele*": [3],
    }.items():
        assert sorted(bm25.search(query, syntax=True).docno) == expected
    assert len(fts.Proximity(bm25).search("playstation 4 pad")) == 4
    assert fts.Speller(index, min_df=1).correct(["televison playstation"]).tolist() == ["television playstation"]
    pairs = pd.DataFrame({"query": ["ps4", "playstation 4", "tv"], "docno": [0, 1, 3]})
    marked = ["Sony <b>PlayStation 4</b> pad", "a <b>PS4</b> pad", "old <b>television</b>"]
    assert fts.highlight(pairs, index, "text").tolist() == marked


def test_a_member_does_not_run_from_one_value_of_a_list_into_the_next():
    index = fts.Index.build(pd.DataFrame({"tags": [["big", "apple"]]}), "tags", analyzer=ANALYZER)
    assert index.terms.tolist() == ["apple", "big"]


@pytest.mark.parametrize("stemmer", [None, "english"])
def test_a_files_contents_are_saved_with_the_index_and_apply_to_added_documents(docs, tmp_path, stemmer):
    text = "# A comment\r\n\r\ntv, television,\r\nplaystation 4, play\\,station => ps4\r\n,,\r\n"
    (path := tmp_path / "synonyms.txt").write_bytes(text.encode("utf-8-sig"))
    analyzer = fts.Analyzer(synonyms=path, stemmer=stemmer)
    assert analyzer.synonyms == (("tv", "television"), ("playstation 4", "play,station", "=>", "ps4"))
    assert pickle.loads(pickle.dumps(analyzer)) == analyzer
    fts.Index.build(docs[2:], "text", analyzer=analyzer, path=tmp_path / "index")
    path.unlink()
    grown = fts.BM25F(fts.Index.load(tmp_path / "index").add(docs[:2]).drop([4]), piece_weight=0.5)
    assert sorted(grown.search("playstation 4").docno) == [0, 1, 2]
    assert sorted(grown.search("ps4").docno) == [1, 2]
    assert grown.search("playst*", syntax=True).docno.tolist() == [0]


@pytest.mark.parametrize("line", ["tv;television", "tv\ttelevision", "=> tv", "tv =>", "a => b => c"])
def test_a_malformed_line_is_named(tmp_path, line):
    (path := tmp_path / "synonyms.txt").write_text(f"a, b\n{line}\n")
    with pytest.raises(ValueError, match=r"synonyms\.txt, line 2"):
        fts.Analyzer(synonyms=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synonyms": ["tv", "television"]}, r"synonyms\[0\] must list"),
        ({"synonyms": {"tv": 5}}, r"synonyms\['tv'\] must list"),
        ({"synonyms": GROUPS, "ngrams": 4}, "cannot go with ngrams"),
        ({"synonyms": GROUPS, "pretokenized": True}, "cannot go with pretokenized"),
    ],
)
def test_a_bad_list_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fts.Analyzer(**options)


def test_a_file_with_no_commas_at_all_is_refused(tmp_path):
    (path := tmp_path / "synonyms.txt").write_text("tv television\nsofa couch\n")
    with pytest.raises(ValueError, match="line 1"):
        fts.Analyzer(synonyms=path)


@pytest.mark.parametrize("line", ["fruit -> apple, pear", "fruit → apple, pear", "tv = telly, television"])
def test_another_kind_of_arrow_is_refused_and_not_read_as_a_member_of_two_words(tmp_path, line):
    (path := tmp_path / "synonyms.txt").write_text(f"oak, elm\n{line}\n", "utf-8")
    with pytest.raises(ValueError, match="line 2"):
        fts.Analyzer(synonyms=path)
