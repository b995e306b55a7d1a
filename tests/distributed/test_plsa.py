import numpy as np
import pytest
from clusters import die_once
from numpy.testing import assert_allclose

import fts_batch as fts
from fts_batch import distributed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:pLSA had not converged")]


@pytest.mark.parametrize(
    "options", [{"min_df": 3, "n_init": 2}, {"beta": 0.8, "binary": False}, {"start": "random", "background": 0}]
)
@pytest.mark.parametrize("solver", ["em", "fast"])
def test_it_reaches_the_same_likelihood(sharded, index, options, solver):
    options = options | {"solver": solver, "max_iter": 6, "tol": 0}
    local, spread = fts.PLSA(4, **options).fit(index), distributed.fit_plsa(sharded, 4, **options)
    assert_allclose(spread.history_, local.history_, rtol=1e-6)
    assert_allclose(spread.components_, local.components_, atol=1e-5)
    assert not hasattr(spread, "doc_topic_")
    table = distributed.doc_topic(spread).compute()
    assert list(table.index) == list(index.ids)
    assert_allclose(table, local.doc_topic_, atol=1e-4)


@pytest.mark.parametrize("solver", ["em", "fast"])
def test_it_warm_starts(sharded, index, solver):
    first = fts.PLSA(4, max_iter=5).fit(index)
    start = first.doc_topic_, first.components_
    spread = distributed.fit_plsa(sharded, 4, init=start, solver=solver, max_iter=2, gather=True)
    assert_allclose(
        spread.doc_topic_, fts.PLSA(4, solver=solver, max_iter=2).fit(index, init=start).doc_topic_, atol=1e-4
    )
    assert (
        distributed.fit_plsa(sharded, 4, init=first, solver=solver, max_iter=2).log_likelihood_ > first.log_likelihood_
    )


@pytest.mark.parametrize("solver", ["em", "fast"])
def test_it_starts_from_the_same_samples(sharded, index, solver, monkeypatch):
    monkeypatch.setattr("fts_batch.topics._fitting._MIN_TOKENS_PER_TOPIC", 1)
    options = {"solver": solver, "max_iter": 2, "min_df": 3}
    spread = distributed.fit_plsa(sharded, 4, start="sample", **options)
    assert_allclose(spread.components_, fts.PLSA(4, start="sample", **options).fit(index).components_, atol=1e-5)
    assert spread.log_likelihood_ > fts.PLSA(4, start="random", **options).fit(index).log_likelihood_


def test_it_chooses_about_the_same_beta(sharded, index):
    local = fts.PLSA(16, beta="auto", max_iter=2).fit(index)
    spread = distributed.fit_plsa(sharded, 16, beta="auto", max_iter=2)
    assert spread.beta_ < 1
    assert spread.beta_ == pytest.approx(local.beta_, abs=0.051)


def test_a_killed_worker_changes_no_result(sharded, tmp_path, monkeypatch):
    calm, sweep = distributed.fit_plsa(sharded, 3, solver="fast", max_iter=4), distributed._plsa_shards._sweep

    def fatal_sweep(*args):
        result = sweep(*args)
        if len(list(tmp_path.glob("swept-*"))) >= 6:
            die_once(tmp_path / "died")
        (tmp_path / f"swept-{args[-1].name}-{args[1].name}").touch()
        return result

    monkeypatch.setattr("fts_batch.distributed._plsa_shards._sweep", fatal_sweep)
    assert np.array_equal(distributed.fit_plsa(sharded, 3, solver="fast", max_iter=4).components_, calm.components_)
    assert (tmp_path / "died").exists()
