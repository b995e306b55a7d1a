import pickle

import pandas as pd
import pytest
from corpora import all_scores, scorer_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fts_batch as fts
from fts_batch import Analyzer

GROUPS = [["tv", "television"], ["ps4", "PlayStation 4"], ["new york", "big apple"], ["tv", "tv set"]]
ANALYZER = fts.Analyzer(synonyms=GROUPS)


@pytest.mark.parametrize(
    ("options", "text", "terms"),
    [
        ({}, "Television and TV", ["tv", "and", "tv"]),
        ({}, "playstation-4 SmartTelevision", ["ps4", "playstation", "4", "smarttelevision", "smart", "tv"]),
        ({}, "the Big Apple, a tv set", ["the", "new york", "big", "apple", "a", "tv", "set"]),
        ({"stemmer": "english"}, "televisions, big apples", ["tv", "new york", "big", "appl"]),
        ({"numbers": False, "split_compounds": False}, "PlayStation 4", ["ps4", "playstation"]),
        ({"fold_accents": "both"}, "télévision", ["tv", "télévision"]),
    ],
)
def test_a_member_gives_its_groups_term_and_keeps_its_own_words(options, text, terms):
    assert fts.Analyzer(synonyms=GROUPS, **options).tokenize(text) == terms


letters = st.lists(st.sampled_from("abcd"), max_size=9)


@given(
    st.lists(letters.filter(lambda words: 1 < len(words) < 4), max_size=4, unique_by=tuple),
    st.lists(letters, min_size=1),
)
def test_members_are_found_from_the_left_and_the_longest_first(members, rows):
    analyzer = fts.Analyzer(synonyms=[[f"g{number}", " ".join(member)] for number, member in enumerate(members)])
    index = fts.Index.build(pd.DataFrame({"text": list(map(" ".join, rows))}), "text", analyzer=analyzer)
    for words, counts in zip(rows, index.counts().toarray(), strict=True):
        expected, at = list(words), 0
        while at < len(words):
            longest = max(
                (member for member in members if words[at : at + len(member)] == member), key=len, default="x"
            )
            expected += [f"g{members.index(longest)}"] if len(longest) > 1 else []
            at += len(longest)
        assert sorted(expected) == index.terms.repeat(counts).tolist()


def test_only_the_listed_pairs_of_many_words_are_members():
    pairs = [f"{first} {second}" for first in range(40) for second in range(40)]
    analyzer = fts.Analyzer(synonyms=[["member", pair] for pair in pairs[::7]])
    index = fts.Index.build(pd.DataFrame({"text": pairs}), "text", analyzer=analyzer)
    assert sorted(fts.BM25F(index).search("member", len(pairs)).docno) == list(range(0, len(pairs), 7))


def test_a_group_scores_as_one_word_and_counts_once():
    bm25, plain = scorer_of("tv television", "television", "ps4", analyzer=ANALYZER), scorer_of("tv tv", "tv", "ps4")
    assert_array_equal(all_scores(bm25, "television"), all_scores(plain, "tv"))
    assert bm25.search("tv television", min_match=2).empty
    assert bm25.search("playstation 4", min_match="all").docno.tolist() == [2]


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
    assert analyzer.synonyms == (("tv", "television"), ("ps4", "playstation 4", "play,station"))
    assert pickle.loads(pickle.dumps(analyzer)) == analyzer
    fts.Index.build(docs[2:], "text", analyzer=analyzer, path=tmp_path / "index")
    path.unlink()
    grown = fts.BM25F(fts.Index.load(tmp_path / "index").add(docs[:2]).drop([4]), piece_weight=0.5)
    assert sorted(grown.search("ps4").docno) == [0, 1, 2]
    assert grown.search("playst*", syntax=True).docno.tolist() == [0]


@pytest.mark.parametrize(
    "line", ["tv", "tv;television", "tv\ttelevision", "=> tv", "tv =>", "a => b => c", "tv, !!", "tv, telly # screens"]
)
def test_a_malformed_line_is_named(tmp_path, line):
    (path := tmp_path / "synonyms.txt").write_text(f"a, b\n{line}\n")
    with pytest.raises(ValueError, match=r"synonyms\.txt, line 2"):
        fts.Analyzer(synonyms=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synonyms": ["tv", "television"]}, r"synonyms\[0\] must list"),
        ({"synonyms": {"tv": "television"}}, "list of groups"),
        ({"synonyms": GROUPS, "ngrams": 4}, "cannot go with ngrams"),
        ({"synonyms": GROUPS, "pretokenized": True}, "cannot go with pretokenized"),
    ],
)
def test_a_bad_list_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fts.Analyzer(**options)


def test_groups_that_match_more_than_they_say_are_refused(tmp_path):
    (path := tmp_path / "synonyms.txt").write_text("apple => iphone\napple => macbook")
    (other := tmp_path / "other.txt").write_text("pc => desktop, laptop")
    for synonyms, message in (
        (path, "line 2 maps to several"),
        (other, "line 1 maps"),
        ([["c++", "cpp"]], "connectors="),
    ):
        with pytest.raises(ValueError, match=message):
            Analyzer(synonyms=synonyms)
