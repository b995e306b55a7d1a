import numpy as np
import pandas as pd
import polars as pl
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts


def run_of(lists):
    rows = [(qid, docno, -float(place)) for qid, docs in lists.items() for place, docno in enumerate(docs)]
    return pd.DataFrame(rows, columns=["qid", "docno", "score"]).astype({"qid": int, "score": float})


QRELS = pd.DataFrame({"qid": range(8), "docno": "a", "label": 1})


def winning(n):
    return run_of({qid: "ab" if qid < n else "ba" for qid in range(8)})


def test_p_values_are_corrected_for_the_number_of_runs():
    """With n equal wins and no loss, a sign-flip test gives 2 / 2**n."""
    runs = {"old": winning(0), "four": winning(4), "eight": winning(8), "also four": winning(4), "six": winning(6)}
    assert fts.compare(runs, QRELS).p_value.tolist() == pytest.approx([1, 2 / 8, 4 / 128, 2 / 8, 3 / 32])
    assert fts.compare({"old": winning(0), "eight": winning(8)}, QRELS).p_value.tolist() == [1, 1 / 128]


def test_a_list_of_measures_adds_a_level():
    runs = {"old": winning(2), "new": winning(6)}
    table = fts.compare(runs, QRELS, ["RR", "P@1"])
    assert table["mean"].to_dict() == {
        ("RR", "old"): 0.625,
        ("RR", "new"): 0.875,
        ("P@1", "old"): 0.25,
        ("P@1", "new"): 0.75,
    }
    assert table.loc["P@1"].equals(fts.compare(runs, QRELS, "P@1"))
    in_polars = fts.compare({name: pl.from_pandas(run) for name, run in runs.items()}, QRELS, ["RR"])
    assert in_polars.select("measure", "run", "wins").rows() == [("RR", "old", 0), ("RR", "new", 4)]


LISTS = st.dictionaries(st.integers(1, 11), st.lists(st.sampled_from("abcdef"), min_size=1, unique=True), max_size=5)


@settings(max_examples=examples(200))
@given(LISTS, LISTS, st.integers(1, 4))
def test_overlap_equals_that_of_plain_sets(old, new, k):
    old, new = ({0: ["a"]} | lists for lists in (old, new))
    tops = {qid: (old.get(qid, [])[:k], new.get(qid, [])[:k]) for qid in sorted(old | new)}
    shares = {qid: len(set(a) & set(b)) / max(len(a), len(b)) for qid, (a, b) in tops.items()}
    steps = {qid: sum(abs(a.index(doc) - b.index(doc)) for doc in a if doc in b) for qid, (a, b) in tops.items()}
    moved = sorted((qid for qid, (a, b) in tops.items() if a != b), key=lambda qid: (shares[qid], -steps[qid]))

    table = fts.compare({"old": run_of(old), "new": run_of(new)[::-1]}, k=k)
    assert table.loc["old"].tolist() == [1, 0, 0, []]
    assert table.overlap["new"] == pytest.approx(np.mean(list(shares.values())))
    assert table.loc["new"].tolist()[1:] == [len(moved), len(old.keys() - new.keys()), moved]


def test_a_run_with_no_hits_overlaps_with_nothing():
    run = winning(1).astype({"qid": str})
    table = fts.compare({"old": run, "new": run[:0]})
    assert (table.overlap["new"], table.no_hits["new"]) == (0, 8)
    assert fts.compare({"old": run[:0], "new": run[:0]}).overlap["new"] == 0


@pytest.mark.filterwarnings("ignore:.*judg")
@pytest.mark.parametrize("qrels", [None, QRELS])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.assign(qid=run.qid + 100), "run 'new' and run 'old' share no query.* 100 and 0"),
        (lambda run: run.astype({"qid": str}), "'qid' holds integer ids in .* text ids in run 'new'"),
        (lambda run: run.assign(docno=range(16)), "'docno' holds integer ids in run 'new'"),
    ],
)
def test_runs_that_do_not_fit_are_refused(qrels, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fts.compare({"old": winning(0), "new": change(winning(1))}, qrels)


def test_an_argument_with_no_effect_is_refused():
    with pytest.raises(ValueError, match="needs judgments"):
        fts.compare({"old": winning(0)}, measure="RR")
    with pytest.raises(ValueError, match="cutoff"):
        fts.compare({"old": winning(0)}, QRELS, k=5)
