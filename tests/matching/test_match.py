import re
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fts_batch import Analyzer, duplicates, match
from fts_batch.matching import _duplicates, _join

WEIGHTS = {"name": 2, "note": 0.5}
# Initials are joined, which the references here leave to the tests of single names.
cell = st.none() | st.text("abC- ", max_size=9).filter(lambda text: not re.search(r"(^| )\w \w( |$)", text))
tables = st.lists(st.tuples(cell, cell, st.sampled_from(["x", "y", None])), max_size=25).map(
    lambda rows: pd.DataFrame(rows, [f"r{n}" for n in range(len(rows))], ["name", "note", "shop"], dtype=object)
)


def trigrams(row, weights):
    counts = Counter()
    for name, weight in weights.items():
        for word in (row[name] or "").lower().replace("-", "").split():
            for at in range(len(word)):
                counts[f"<{word}>"[at : at + 3]] += weight
    return counts


def pooled_cosines(left, right, within=None, weights=WEIGHTS):
    bags = [[trigrams(row, weights) for row in frame.to_dict("records")] for frame in (left, right)]
    terms = sorted({term for side in bags for bag in side for term in bag})
    tf = [
        np.array([[bag[term] for term in terms] for bag in side], float).reshape(len(side), len(terms)) for side in bags
    ]
    weighted = [own * (np.log((1 + len(right)) / (1 + (tf[1] > 0).sum(axis=0))) + 1) for own in tf]
    units = [own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-9) for own in weighted]
    shops = [[own is not None and own == other for other in right.shop] for own in left.shop]
    return units[0] @ units[1].T * (np.reshape(shops, (len(left), len(right))) if within else 1)


def is_filled(frame, weights):
    return np.array([bool(trigrams(row, weights)) for row in frame.to_dict("records")], bool)


def cosines(left, right, within=None):
    """Nine tenths for the pooled columns, and a tenth for each with its like, over the shares that the rows fill."""
    parts = [(0.9, WEIGHTS), (0.08, {"name": 1}), (0.02, {"note": 1})]
    total = sum(share * pooled_cosines(left, right, within, weights) for share, weights in parts)
    filled = [sum(share * is_filled(frame, weights) for share, weights in parts) for frame in (left, right)]
    return total / np.sqrt(np.maximum(np.outer(*filled), 1e-9))


@given(tables, tables, st.integers(1, 4), st.sampled_from([0, 0.37, 1]), st.sampled_from([None, "shop"]))
def test_matches_are_the_best_of_all_cosines(left, right, k, min_score, within):
    found, scores = match(left, right, WEIGHTS, k=k, min_score=min_score, within=within), cosines(left, right, within)
    rows, columns = left.index.get_indexer(found.left), right.index.get_indexer(found.right)
    best = [np.sort(own[(own > 0) & (own >= min_score - 1e-9)])[::-1][:k] for own in scores]
    assert rows.tolist() == [row for row, own in enumerate(best) for _ in own]
    assert found["rank"].tolist() == [place + 1 for own in best for place in range(len(own))]
    assert_allclose(found.score, np.concatenate([[], *best]), rtol=1e-5)
    assert_allclose(found.score, scores[rows, columns], rtol=1e-5)
    assert not found.duplicated(["left", "right"]).any()
    assert found.score.between(min_score, 1).all()


@given(tables, tables, st.sampled_from([0, 0.37]), st.sampled_from([None, "shop"]))
def test_no_pair_is_better_for_both_its_rows_than_their_one_to_one_matches(left, right, min_score, within):
    """That holds just when pairs were taken best first."""
    found = match(left, right, WEIGHTS, min_score=min_score, one_to_one=True, within=within)
    scores = cosines(left, right, within)
    assert found.left.is_unique
    assert found.right.is_unique
    assert_allclose(found.score, scores[left.index.get_indexer(found.left), right.index.get_indexer(found.right)], 1e-5)
    own, other = (
        found.set_index(side).score.reindex(frame.index, fill_value=min_score).to_numpy()
        for side, frame in (("left", left), ("right", right))
    )
    assert (scores <= np.maximum.outer(own, other) + 1e-5).all()


def test_one_to_one_reaches_past_the_first_candidates():
    names = pd.DataFrame({"name": ["acme"] * 300})
    found = match(names, names[:200], "name", one_to_one=True)
    assert found.left.tolist() == found.right.tolist() == list(range(200))


@given(tables, st.sampled_from([0, 0.37, 0.81, 1]), st.sampled_from([None, "shop"]))
def test_duplicates_agree_with_their_groups_first_row(frame, min_score, within):
    groups = duplicates(frame, WEIGHTS, min_score=min_score, within=within)
    assert groups.index.equals(frame.index)
    assert groups.tolist() == pd.factorize(groups)[0].tolist()
    members = np.flatnonzero(groups.duplicated())
    firsts = np.flatnonzero(~groups.duplicated())[groups.to_numpy()[members]]
    assert (pooled_cosines(frame, frame, within)[members, firsts] >= max(min_score - 1e-4, 1e-9)).all()
    for name in WEIGHTS:
        filled = is_filled(frame, {name: 1})
        scores = pooled_cosines(frame, frame, None, {name: 1})[members, firsts]
        assert (scores[filled[members] & filled[firsts]] >= _duplicates._COLUMN_LENIENCY * min_score - 1e-4).all()


@given(st.integers(0, 999), st.sampled_from([0.31, 0.61, 0.81]), st.sampled_from([1, 50, 1 << 20]))
def test_each_row_follows_its_nearest_earlier_leader(seed, min_score, pairs_at_once):
    random = np.random.default_rng(seed)
    words = ["oak", "elm", "red", "tall", "desk", "table", "stool"]
    names = [" ".join(random.choice(words, random.integers(1, 7))) for _ in range(60)]
    frame = pd.DataFrame({"name": names, "note": None, "shop": None})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_duplicates, "_PAIRS_AT_ONCE", pairs_at_once)
        groups = duplicates(frame, "name", min_score=min_score).tolist()
    scores, leaders, bags = pooled_cosines(frame, frame), [], {}
    for row, name in enumerate(names):
        first = bags.setdefault(tuple(sorted(name.split())), row)
        best = max(scores[row, leaders], default=0)
        if first < row:
            assert groups[row] == groups[first]
        elif best >= min_score:
            assert scores[row, leaders[groups[row]]] == pytest.approx(best, abs=1e-5)
        else:
            assert groups[row] == len(leaders)
            leaders.append(row)


PRODUCT = "Samsung Galaxy Tab Ultra Android Tablet with Keyboard Cover in Graphite"


def groups_of(endings, **options):
    names = pd.DataFrame({"name": [f"{PRODUCT} {ending}" for ending in endings.split("|")]})
    return duplicates(names, "name", min_score=0.6, **options).tolist()


@pytest.mark.parametrize("analyzer", [None, Analyzer()])
@pytest.mark.parametrize(
    "endings",
    [
        "128GB|256GB",
        "128 GB|new 256 GB",
        "KX-TG1032-S|new KX-TG1032-B",
        "5|5S",
        "2.5|25",
        "1-2|12",
        "1 2|12",
        "-5|5",
        "II|new III",
        "size S|size M",
        "10 x 20|20 x 10",
        "8GB RAM 64GB disk|64GB RAM 8GB disk",
        "5 of 5|5 of 6",
        "01/02/2020|02/01/2020",
        "第1版|第2版",
        "٣|٤",
    ],
)
def test_rows_with_different_numbers_or_codes_are_no_duplicates(endings, analyzer):
    assert groups_of(f"{endings}|{endings}", analyzer=analyzer) == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "endings",
    [
        "128GB|128 gb",
        "128GB 10 inch|128 GB 10-inch",
        "|128GB",
        "PS-LX350H|(pslx350h)",
        "555-1234|555 1234|5551234",
        "2x4|2 x 4",
        "40in KDL40|KDL40 40in",
        "１２８|128",
        "第1版新|第1版",
    ],
)
def test_other_spellings_of_a_code_and_missing_codes_are_duplicates(endings):
    assert set(groups_of(endings)) == {0}


def test_an_analyzer_that_drops_numbers_or_markup_is_obeyed():
    assert groups_of("1|2", analyzer=Analyzer(numbers=False)) == [0, 0]
    assert groups_of("<h1>new</h1>|<h2>new</h2>", analyzer=Analyzer(strip_html=True)) == [0, 0]


def test_a_first_row_that_says_less_does_not_join_rows_that_differ():
    assert groups_of("|128GB|256GB|256 GB|128 GB") == [0, 0, 1, 1, 0]
    shops = pd.DataFrame({"name": PRODUCT, "town": [None, "Leeds", "York", "york.", "Leeds"]})
    assert duplicates(shops, ["name", "town"]).tolist() == [0, 0, 1, 1, 0]


def test_lists_of_words_have_codes_too():
    frame = pd.DataFrame({"name": [[PRODUCT, "128GB"], [PRODUCT, "256GB"], [PRODUCT, "128GB", "new"], None]})
    assert duplicates(frame, "name", min_score=0.6).tolist() == [0, 1, 0, 2]


def test_a_template_with_many_numbers_does_not_list_all_its_pairs(monkeypatch):
    depths, top = [], _join.Join.top
    monkeypatch.setattr(_join.Join, "top", lambda join, rows, k, *more: depths.append(k) or top(join, rows, k, *more))
    names = pd.DataFrame({"name": [f"{PRODUCT} {number}" for number in range(600)] + [f"{PRODUCT} new 7"]})
    assert duplicates(names, "name", min_score=0.1, analyzer=Analyzer()).tolist() == [*range(600), 7]
    assert max(depths) < 600


def test_repeated_rows_do_not_crowd_out_a_link():
    names = ["red oak table"] * 100 + ["red oak tables"] * 90 + ["elm"] * 80
    assert duplicates(pd.DataFrame({"name": names}), "name", min_score=0.6).tolist() == [0] * 190 + [1] * 80


def test_ten_thousand_equal_rows_are_one_group_and_never_all_pairs():
    frame = pd.DataFrame({"name": ["Acme Ltd"] * 10_000 + [None, ""]})
    duplicates(frame[:9], "name")
    tracemalloc.start()
    groups, peak = duplicates(frame, "name"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert groups.tolist() == [0] * 10_000 + [1, 2]
    assert peak < len(frame) ** 2 / 2


def test_polars_rows_are_numbered_and_another_analyzer_can_be_given():
    left, right = pl.DataFrame({"name": [None, "oak table"]}), pl.DataFrame({"name": ["oaks tables", "table top"]})
    assert match(left, right, "name").select("left", "right").rows() == [(1, 0)]
    assert match(left, right, "name", analyzer=Analyzer()).select("left", "right").rows() == [(1, 1)]
    assert duplicates(right, "name", min_score=0.1).to_list() == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "title"}, "left has no column 'title'"),
        ({"on": "extra"}, "right has no column 'extra'"),
        ({"on": []}, "on must name"),
        ({"on": {"name": -1}}, r"on\['name'\]"),
        ({"on": {"name": 0}}, "weight above 0"),
        ({"on": "shop"}, "'shop', row 0: 1 is int"),
        ({"k": 0}, "k must"),
        ({"k": 2, "one_to_one": True}, "Leave k out"),
        ({"min_score": 80}, "min_score must be a number from 0 to 1"),
        ({"within": "extra"}, "right has no column 'extra'"),
        ({"within": "shop"}, "Convert"),
        ({"analyzer": 3}, "Analyzer"),
    ],
)
def test_a_bad_option_or_column_is_named(options, message):
    left, right = pd.DataFrame({"name": ["a"], "extra": "b", "shop": 1}), pd.DataFrame({"name": ["a"], "shop": "1"})
    with pytest.raises((ValueError, TypeError), match=message):
        match(left, right, **{"on": "name"} | options)


@given(st.lists(st.sampled_from(["ab", "AB", "abc", "bc ab", "c"]), max_size=40), st.integers(0, 40), st.integers(1, 9))
def test_repeated_rows_match_as_distinct_ones_would(names, cut, k):
    left, right = (
        pd.DataFrame({"name": part, "note": None, "shop": None}, dtype=object) for part in (names[:cut], names[cut:])
    )
    scores = cosines(left, right).round(5)
    best = [
        [row, other] for row, own in enumerate(scores) for other in np.argsort(-own, kind="stable")[:k] if own[other]
    ]
    assert match(left, right, WEIGHTS, k=k)[["left", "right"]].to_numpy().tolist() == best
    found = match(left, right, WEIGHTS, one_to_one=True)
    assert found.left.is_unique
    assert found.right.is_unique
    own, other = (
        found.set_index(side).score.reindex(frame.index, fill_value=0).to_numpy()
        for side, frame in (("left", left), ("right", right))
    )
    assert (scores <= np.maximum.outer(own, other) + 1e-4).all()


def test_equal_rows_are_searched_for_once(monkeypatch):
    asked, top = [], _join.Join.top
    monkeypatch.setattr(_join.Join, "top", lambda join, rows, *more: asked.append(len(rows)) or top(join, rows, *more))
    frame = pd.DataFrame({"name": ["Acme Ltd", "ACME ltd.", "Zenith"] * 2000})
    assert match(frame, frame, "name", one_to_one=True).right.tolist() == list(range(6000))
    assert match(frame, frame, "name", k=2).right[:6].tolist() == [0, 1, 0, 1, 2, 5]
    assert duplicates(frame, "name").tolist() == [0, 0, 1] * 2000
    assert max(asked) == 2


def test_long_texts_get_a_warning_before_the_wait(monkeypatch, docs):
    monkeypatch.setattr(_join, "_SLOW_POSTINGS", 1000)
    monkeypatch.setattr(_join, "_LONG_ROW_NGRAMS", 5)
    with pytest.warns(UserWarning, match=r"Analyzer\(\)"):
        duplicates(docs, "body")


@pytest.mark.parametrize(
    ("name", "twin", "other"),
    [
        ("Zentol 2.5 mg", "Zentol 2.5 mg", "Zentol 25 mg"),
        ("bolt 1/2 in", "bolt 1/2 in", "bolt 12 in"),
        ("Zentol 1-2 mg", "Zentol 1-2 mg", "Zentol 12 mg"),
        ("part 1-2-3", "part 1-2-3", "part 1-23"),
        ("Lee,Ann", "Ann Lee", "Leeann Ray"),
        ("K. R. Holt", "KR Holt", "M Holt"),
        ("K R Holt", "KR Holt", "T Holt"),
        ("Holt, k r", "K.R. Holt", "R Holt"),
        ("A B C D E F G Holt", "ABCDEFG Holt", "ABC Holt"),
        ("J. R R. Holt", "JRR Holt", "JR Holt"),
        ("J. R. R. Holt", "JRR Holt", "JR Holt"),
        *((f"Kaua{mark}i", "Kauai", "Kaua") for mark in "'\u02bb\u02bc\u2018\u00b4"),
    ],
)
def test_only_a_names_twin_scores_1(name, twin, other):
    found = match(pd.DataFrame({"name": [name]}), pd.DataFrame({"name": [other, twin]}), "name", k=2)
    assert (found.right.tolist(), (found.score == 1).tolist()) == ([1, 0], [True, False])


def test_a_code_without_its_hyphens_is_nearer_than_another_code():
    right = pd.DataFrame({"name": ["010-10723-41", "0101072306"]})
    assert match(pd.DataFrame({"name": ["010-10723-06"]}), right, "name").right.tolist() == [1]


@pytest.mark.parametrize(
    "pair", [".5|5", "2,5|5,2", "2,5|25", "2×4|4×2", "2·5|5·2", "-5|5", "-.5|.5", "10²|102", "２．５|25", "1,000|1.000"]
)
def test_other_numbers_are_no_duplicates(pair):
    names = pd.DataFrame({"name": [f"Zentol {number} mg" for number in pair.split("|") * 2]})
    assert duplicates(names, "name", min_score=1).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "pair", [".5 mg|0.5 mg", "２．５|2.5", "2×4|2x4", "Holt, K. R|KR Holt", "K.\xa0R. Holt|KR Holt", "Sanʿa|Sana"]
)
def test_other_ways_of_typing_a_name_are_duplicates(pair):
    assert duplicates(pd.DataFrame({"name": pair.split("|")}), "name", min_score=1).tolist() == [0, 0]


@given(tables, tables)
def test_unpooled_columns_give_the_weighted_mean_of_their_cosines(left, right):
    def cosines(on, **options):
        return match(left, right, on, k=99, **options).set_index(["left", "right"]).score

    expected = cosines("name").mul(2).add(cosines("note") * 0.5, fill_value=0) / 2.5
    found = cosines(WEIGHTS, pooled=False)
    assert sorted(found.index) == sorted(expected.index)
    assert_allclose(found.sort_index(), expected.sort_index(), atol=2e-5)


def test_columns_do_not_swap():
    trips = pd.DataFrame({"start": ["Leeds", "York", "leeds"], "end": ["York", "Leeds", "york"]})
    assert duplicates(trips, ["start", "end"]).tolist() == [0, 1, 0]
    found = match(trips[:1], trips[1:], ["start", "end"], k=2)
    assert found.right.tolist() == [2, 1]
    assert_allclose(found.score, [1, 0.9], rtol=1e-5)
    assert duplicates(trips, ["start", "end"], pooled=False).tolist() == [0, 1, 0]
    assert match(trips[:2], trips[1:], ["start", "end"], pooled=False, one_to_one=True).right.tolist() == [2, 1]


@pytest.mark.parametrize("options", [{}, {"one_to_one": True}, {"min_score": 1}, {"pooled": False}])
@pytest.mark.parametrize("on", ["name", ["name", "town"]])
def test_equal_accents_break_a_tie(on, options):
    names = ["Lê Văn Hưng", "Lê Văn Hùng", "Le Van Hung", "Lê Văn Hung", "Søren", "Soren", "Алёна", "Алена"]
    people = pd.DataFrame({"name": names, "town": "Huế"})
    found = match(people[::-1], people, on, **options)
    assert found.right.tolist() == found.left.tolist() == list(range(8))[::-1]
    assert match(people[1:2], people[:1], on, **options).score.tolist() == [1]


def test_accents_break_a_tie_of_inexact_matches_in_either_normal_form():
    right = pd.DataFrame({"name": ["Lê Văn Hưng", "Le Van Hung", "Lê Văn Hùng"]})
    left = pd.DataFrame({"name": ["Mr Văn Hùng", "Mr Van Hung", "Mr Hu\u0300ng"]})
    assert match(left, right, "name").right.tolist() == [2, 1, 2]


@pytest.mark.parametrize("as_cell", [list, lambda tokens: dict.fromkeys(tokens, 1.0)])
def test_a_users_own_tokens_are_not_read_as_codes(as_cell):
    frame = pd.DataFrame({"tokens": [as_cell(tokens) for tokens in ("123456", "123456", "123457", "89")]})
    assert duplicates(frame, "tokens", min_score=0.6, analyzer=Analyzer(pretokenized=True)).tolist() == [0, 0, 0, 1]
