"""`evaluate` against ir-measures, called on the same tables one measure at a time."""

import ir_measures
import numpy as np
import pandas as pd
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

from fts_batch import compare, evaluate, io

pytestmark = pytest.mark.filterwarnings("ignore:.*(judged queries have no|share no document)")

TREC_EVAL = """
    P@3 P(rel=2)@2 P(judged_only=True)@2 R@3 R(judged_only=True)@2 RR RR(rel=2) RR(judged_only=True) Rprec
    Rprec(rel=2,judged_only=True) AP AP@3 AP(rel=3) AP(judged_only=True)@2 nDCG nDCG@3 nDCG@5 nDCG(judged_only=True)@2
    nDCG(gains={0:1,1:5,2:2})@3 Bpref Bpref(rel=2) infAP infAP(rel=2) NumRet NumRelRet NumRet(rel=2) NumQ NumRel SetAP
    SetF SetF(beta=0.5) SetP SetRelP SetP(judged_only=True) SetR Success@1 Success(judged_only=True)@1 IPrec@0.5
""".split()  # noqa: SIM905
# Their providers put tied ids in ascending order.
OTHERS = ["RR@3", "RR(rel=2)@2", "Judged@3"]
# With ties, its value in ir-measures depends on the order of the judgments, so the reference gets a run without any.
COMPAT = "Compat(p=0.8)"
IN_PERL = ["ERR@3", "nDCG(dcg='exp-log2')@3"]


def tables(seed, id_type):
    random = np.random.default_rng(seed)
    pairs = pd.MultiIndex.from_product([range(1, 7), range(5, 15)], names=["qid", "docno"]).to_frame(index=False)
    run, qrels = (pairs.sample(random.integers(1, 50), random_state=random) for _ in range(2))
    run = run.assign(score=random.integers(1, 4, len(run)) / 2)
    qrels = qrels.assign(label=random.integers(-3, 4, len(qrels)))
    return run.astype({"docno": id_type}), qrels.astype({"docno": id_type})


def reference(name, run, qrels):
    if name == COMPAT:
        run = run.astype({"docno": str}).sort_values(["score", "docno"], ascending=[True, False])
        run = run.assign(score=np.arange(len(run)) + 1.0)
    # A query whose labels are all negative crashes trec_eval. One more document that is not relevant changes nothing.
    hopeless = qrels.groupby("qid").label.max().loc[lambda highest: highest < 0].index
    judged = [ir_measures.Qrel(str(qid), str(doc), label) for qid, doc, label in qrels.itertuples(index=False)]
    judged += [ir_measures.Qrel(str(qid), "unranked", 0) for qid in hopeless]
    ranked = [ir_measures.ScoredDoc(str(qid), str(doc), score) for qid, doc, score in run.itertuples(index=False)]
    measure = ir_measures.parse_measure(name)
    evaluator = ir_measures.evaluator([measure], judged)
    by_query = {int(metric.query_id): metric.value for metric in evaluator.iter_calc(ranked)}
    return by_query, evaluator.calc_aggregate(ranked)[measure]


def check(names, run, qrels):
    by_query, overall = evaluate(run, qrels, names, per_query=True), evaluate(run[::-1], qrels[::-1], names[::-1])
    for name in names:
        expected_by_query, expected = reference(name, run, qrels)
        assert by_query[name].dropna().to_dict() == pytest.approx(expected_by_query), name
        assert overall[name] == pytest.approx(expected), name
    assert evaluate(run, qrels, names).to_dict() == overall.to_dict()


@settings(max_examples=examples(30))
@given(st.integers(0, 10**6), st.sampled_from([int, str]), st.permutations([*TREC_EVAL, *OTHERS, COMPAT]))
def test_measures_equal_those_of_ir_measures_whichever_others_are_asked_for(seed, id_type, names):
    check(names, *tables(seed, id_type))


# Some of these differ only in double precision, which trec_eval does not have.
FLOODS = [[1.0], [0.1, 0.1, 0.3], [1, 1 + 1e-12, 1 + 1e-7, 2], [2**24, 2**24 + 1], [1e-60, 2e-60, 1e30]]
IDS = [np.arange(30), [f"d{n}" for n in range(30)], [*"aAbBzZéß木😀", *map(str, range(-10, 10))]]


@settings(max_examples=examples(30))
@given(st.integers(0, 10**6), st.sampled_from(FLOODS), st.sampled_from(IDS), st.sampled_from(["float32", "float64"]))
def test_a_run_scores_as_ir_measures_scores_its_file(tmp_path_factory, seed, scores, ids, dtype):
    random = np.random.default_rng(seed)
    pairs = pd.MultiIndex.from_product([range(4), ids], names=["qid", "docno"]).to_frame(index=False)
    run, qrels = (pairs.sample(90, random_state=random) for _ in range(2))
    run["score"] = random.choice(scores, len(run)).astype(dtype)
    run["rank"] = run.groupby("qid").score.rank(method="first", ascending=False)
    qrels["label"] = random.integers(3, size=len(qrels))
    io.write_run(run, path := tmp_path_factory.mktemp("runs") / "run.trec")

    judged = [ir_measures.Qrel(str(qid), str(doc), label) for qid, doc, label in qrels.itertuples(index=False)]
    written = list(ir_measures.read_trec_run(path.read_text("utf-8")))
    names = ["nDCG@10", "nDCG", "AP", "P@5", "R@10", "RR", "Bpref", "RR@10", *OTHERS]
    expected = [measure.calc_aggregate(judged, written) for measure in map(ir_measures.parse_measure, names)]
    assert evaluate(run, qrels, names).tolist() == pytest.approx(expected)
    assert evaluate(io.read_run(path), qrels.astype({"qid": str, "docno": str}), names).tolist() == pytest.approx(
        expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_measures_that_run_in_perl_equal_those_of_ir_measures(seed):
    check(IN_PERL, *tables(seed, str))


def test_accuracy_leaves_out_queries_with_no_relevant_result():
    run = pd.DataFrame({"qid": [1, 1, 1, 2], "docno": list("abca"), "score": [3.0, 2, 1, 1]})
    qrels = pd.DataFrame({"qid": [1, 2], "docno": "b", "label": 1})
    check(["Accuracy", "RR@3"], run, qrels)
    with pytest.raises(ValueError, match="all relevant"):
        evaluate(run, qrels.assign(docno="a"), "Accuracy")


@pytest.mark.parametrize("name", ["RBP(rel=1)", "INST(max_rel=3)", "alpha_nDCG@5", "RR(judged_only=True)@3"])
def test_a_measure_without_a_provider_is_refused(name):
    if ir_measures.DefaultPipeline.supports(ir_measures.parse_measure(name)):
        pytest.skip("Its provider is installed.")
    with pytest.raises(ValueError, match="No installed provider"):
        evaluate(*tables(0, str), ["AP", name])


def test_bpref_passes_over_negative_labels():
    run = pd.DataFrame({"qid": 1, "docno": list("abcdex"), "score": range(6, 0, -1)})
    qrels = pd.DataFrame({"qid": 1, "docno": list("bcdefg"), "label": [-1, 1, -1, 0, 1, 0]})
    assert evaluate(run, qrels, "Bpref").tolist() == [0.5]


@pytest.mark.parametrize("label", [-1, -2, -1e30, 0])
def test_no_label_or_level_crashes_trec_eval(label):
    run = pd.DataFrame({"qid": [1, 1, 2], "docno": list("aba"), "score": 1})
    names = ["nDCG", "AP", "infAP", "Bpref", "Bpref(rel=2000000000)", "P(judged_only=True)@1", "NumRet"]
    assert evaluate(run, run.assign(label=label), names).tolist() == [0] * 6 + [3]


def test_compare_sums_a_count():
    run = pd.DataFrame({"qid": [1, 1, 2], "docno": list("aba"), "score": 1})
    assert compare({"old": run[1:], "new": run}, run.assign(label=1), "NumRet")["mean"].tolist() == [2, 3]
