import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fts_batch import Reranker
from fts_batch.learning import _models

PROGRAM = """
import os, pickle, signal, sys
import lightgbm, numpy as np, pandas as pd
import fts_batch as fts

random = np.random.default_rng(0)
docs = pd.DataFrame({"body": ["oak " * (1 + n % 7) + "elm " * (n % 5) for n in range(60)]})
bm25, queries = fts.BM25F(fts.Index.build(docs, ["body"]), n_jobs=2), ["oak", "elm", "oak elm"] * 5
qrels = bm25.search(queries, 60).assign(label=lambda run: run.docno % 5 // 3)

def fitted():
    return fts.Reranker(bm25, model="lambdamart").fit(queries, qrels)

if sys.argv[1] == "lightgbm":
    lightgbm.train({"num_threads": 2, "verbosity": -1}, lightgbm.Dataset(random.random((99, 3)), random.random(99)), 2)
parents = fitted()
expected = parents.search(queries)
parents.save("model")
if not os.fork():
    signal.alarm(120)
    rerankers = parents, fitted(), fts.Reranker.load("model", bm25.index), pickle.loads(pickle.dumps(parents))
    os._exit(not all(reranker.search(queries).equals(expected) for reranker in rerankers))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
@pytest.mark.parametrize("used_first", ["reranker", "lightgbm"])
def test_lambdamart_works_after_a_fork(tmp_path, used_first):
    done = subprocess.run([sys.executable, "-c", PROGRAM, used_first], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def test_trees_train_in_silence_on_a_long_list_and_fill_what_they_never_missed(bm25, capfd):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"query": "w1", "docno": "d1", "ctr": random.uniform(1, 2, 10_200)})
    reranker = Reranker(bm25, columns="ctr", model="lambdamart").fit(log.assign(label=log.ctr > 1.2))
    scores = reranker.score(log[:3].assign(ctr=[np.nan, log.ctr.mean(), 0]))
    assert scores[0] == scores[1] > scores[2]
    assert capfd.readouterr().out == ""


def test_merging_repeated_rows_changes_no_weight(monkeypatch):
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(200), random.integers(1, 5, 200))
    training_set = _models.TrainingSet(
        inputs=random.normal(size=(200, 4))[rows],
        labels=random.integers(2, size=len(rows)),
        queries=rows // 10,
        fold_groups=rows // 10,
        weights=np.ones(len(rows)),
    )
    merged = _models.fit_linear(training_set).weights
    monkeypatch.setattr(_models._QueryLists, "merged", lambda lists: lists)
    np.testing.assert_allclose(merged, _models.fit_linear(training_set).weights, atol=1e-6)


def test_the_penalty_is_not_chosen_on_copies_of_the_training_queries():
    random = np.random.default_rng(0)
    rows = np.tile(np.arange(100).reshape(10, 10), 5).ravel()  # Each of ten queries comes five times.
    training_set = _models.TrainingSet(
        inputs=random.normal(size=(100, 30))[rows],
        labels=(random.random(100) < 0.2)[rows],
        queries=np.arange(500) // 10,
        fold_groups=rows // 10,
        weights=np.ones(500),
    )
    assert abs(_models.fit_linear(training_set).weights[1:]).max() < 0.1
