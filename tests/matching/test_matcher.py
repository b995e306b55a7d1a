from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from corpora import catalogues

import fts_batch as fts
from fts_batch.matching._matcher import _prior_log_odds

LEFT, RIGHT = catalogues()


def labelled(pairs):
    return pairs.assign(label=pairs.left == pairs.right)


def taught(left=LEFT, right=RIGHT, compare="price"):
    matcher, labels = fts.Matcher("name", compare=compare), []
    for _ in range(3):
        labels.append(labelled(matcher.suggest(left, right, 20)))
        matcher.fit(left, right, pd.concat(labels))
    return matcher, pd.concat(labels)


@pytest.mark.parametrize(("compare", "as_text"), [("price", False), ("price", True), ("since", False), ("since", True)])
def test_a_number_or_a_date_tells_apart_what_the_name_cannot(compare, as_text):
    right = RIGHT.astype(str) if as_text else RIGHT
    matcher, labels = taught(right=right, compare=compare)
    assert not labels.duplicated(["left", "right"]).any()
    assert list(labels) == [
        "left",
        "right",
        "score",
        "left_name",
        "right_name",
        f"left_{compare}",
        f"right_{compare}",
        "label",
    ]
    assert labelled(fts.match(LEFT, right, "name", one_to_one=True)).label.mean() < 0.7
    found = labelled(matcher.match(LEFT, right, one_to_one=True))
    assert found.right.is_unique
    assert found.label.sum() > 0.9 * len(LEFT)
    assert found.score.between(0.25, 1).all()


def test_a_saved_matcher_goes_on_where_it_was(tmp_path):
    matcher, _ = taught()
    matcher.save(tmp_path / "matcher")
    loaded = fts.Matcher.load(tmp_path / "matcher", n_jobs=1)
    assert loaded.match(LEFT, RIGHT, k=3, min_score=0).equals(matcher.match(LEFT, RIGHT, k=3, min_score=0))
    assert loaded.suggest(LEFT, RIGHT).equals(matcher.suggest(LEFT, RIGHT))
    assert (
        loaded.match(pl.from_pandas(LEFT), pl.from_pandas(RIGHT))["score"].to_list()
        == matcher.match(LEFT, RIGHT).score.tolist()
    )
    for left, right in ((LEFT[:0], RIGHT), (LEFT, RIGHT[:0]), (LEFT.assign(name=None), RIGHT)):
        assert list(loaded.match(left, right, one_to_one=True)) == ["left", "right", "score", "rank"]
        assert loaded.suggest(left, right).empty
    with pytest.raises(ValueError, match="'price' of left: 'cheap' in row '000'"):
        loaded.match(LEFT.assign(price="cheap"), RIGHT)


def test_pairs_that_are_no_candidates_or_have_no_label_do_no_harm():
    strangers = pd.DataFrame({"left": LEFT.index[:30], "right": LEFT.index[40:70], "label": ["no", None] * 15})
    matcher = fts.Matcher("name", compare="price", k=2).fit(LEFT, RIGHT, pd.concat([taught()[1], strangers]))
    assert labelled(matcher.match(LEFT, RIGHT)).label.sum() > 0.9 * len(LEFT)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": [1, 1]}, "2 matches and 0 pairs that are none"),
        ({"label": [None, None]}, "0 matches and 0 pairs"),
        ({"label": [1, "maybe"]}, "row 1: 'maybe' is no label"),
        ({"right": ["000", "000"]}, "both yes and no of one pair, in row 0 and row 1"),
        ({"right": ["000", "gone"]}, "row 1: 'gone' is not in the index of the right table"),
    ],
)
def test_bad_labels_are_named(changes, message):
    labels = pd.DataFrame({"left": "000", "right": ["000", "001"], "label": [1, 0]} | changes)
    with pytest.raises(ValueError, match=message):
        fts.Matcher("name").fit(LEFT, RIGHT, labels)


def test_matching_needs_a_fit():
    with pytest.raises(ValueError, match="not fitted"):
        fts.Matcher("name").match(LEFT, RIGHT)


def test_labels_for_another_order_of_the_rows_are_refused():
    left, right = pl.from_pandas(LEFT), pl.from_pandas(RIGHT)
    labels = fts.Matcher("name").suggest(left, right).with_columns(label=pl.int_range(50) % 2)
    with pytest.raises(ValueError, match="the pairs were suggested for"):
        fts.Matcher("name").fit(left.sort("name"), right, labels)


def test_numbers_and_dates_that_cannot_be_read_are_named():
    matcher, labels = taught(compare=["price", "since"])
    with pytest.raises(TypeError, match="'since' of right must hold dates"):
        matcher.match(LEFT, RIGHT.assign(since=20230629))
    with pytest.raises(TypeError, match="dates in only one table"):
        matcher.fit(LEFT, RIGHT.assign(since="29/06/2023"), labels)
    with pytest.warns(UserWarning, match=r"compared as text.*'\$12'"):
        matcher.fit(LEFT, RIGHT.assign(price="$12"), labels)


@pytest.mark.parametrize("dtype", [str, int, float])
def test_a_telephone_number_with_a_wrong_digit_is_compared_as_a_code(dtype):
    random = np.random.default_rng(0)
    digits = random.integers(1, 10, (len(LEFT), 10))
    mistyped = digits.copy()
    slips = np.arange(len(LEFT)), random.integers(10, size=len(LEFT))
    mistyped[slips] = (digits[slips] + 4) % 9 + 1
    ours, theirs = (pd.Series(each @ 10 ** np.arange(10), LEFT.index) for each in (digits, mistyped))
    left, right = LEFT.assign(phone=ours.astype(str)), RIGHT.assign(phone=theirs.astype(dtype))
    found = labelled(taught(left, right, "phone")[0].match(left, right))
    assert found.label.sum() == len(LEFT)


def test_rows_without_a_partner_are_left_alone_though_every_labelled_row_had_one():
    matcher, _ = taught()
    gone = LEFT.index[::2]  # Each still has a namesake, at another price.
    assert matcher.match(LEFT, RIGHT.drop(gone)).left.isin(gone).sum() < 0.1 * len(gone)
    assert matcher.match(pd.DataFrame({"name": ["bad cabbage ltd"], "price": 50.0}), RIGHT).empty


def test_rows_with_several_partners_keep_them():
    right = pd.concat([RIGHT, RIGHT.rename(lambda sku: f"{sku}b")])
    matcher, labels = fts.Matcher("name", compare="price"), []
    for _ in range(3):
        pairs = matcher.suggest(LEFT, right, 20)
        labels.append(pairs.assign(label=pairs.left == pairs.right.str[:3]))
        matcher.fit(LEFT, right, pd.concat(labels))
    found = matcher.match(LEFT, right, k=2)
    assert (found.left == found.right.str[:3]).sum() > 0.9 * len(right)


def test_a_matcher_of_the_last_release_reads_names_as_it_did():
    matcher = fts.Matcher.load(Path(__file__).parents[1] / "saved/matcher-3")
    right = pd.DataFrame({"name": ["T Holt", "KR Holt", "Lê Hưng", "Lê Hùng"], "price": 1.0})
    left = pd.DataFrame({"name": ["K R Holt", "Lê Hùng"], "price": 1.0})
    assert matcher.match(left, right, min_score=0).right.tolist() == [0, 2]
    assert taught()[0].match(left, right, min_score=0).right.tolist() == [1, 3]


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_the_share_of_rows_with_a_partner_is_recovered(share):
    """Scores are normal around 1 with a partner and around -1 without, so twice the score is the true logit."""
    random = np.random.default_rng(0)
    scores = random.normal(np.where(random.random(20_000) < share, 1, -1))
    assert _prior_log_odds(2 * scores) == pytest.approx(np.log(share / (1 - share)), abs=0.1)


def test_a_table_in_which_no_row_has_a_partner_is_left_alone():
    matcher, _ = taught()
    gone = LEFT.index[::2]
    assert len(matcher.match(LEFT.loc[gone], RIGHT.drop(gone))) < 0.1 * len(gone)
