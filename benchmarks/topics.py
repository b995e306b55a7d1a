"""The time that each pLSA solver takes to reach the likelihood that enstop has after 100 iterations."""

import warnings
from functools import partial
from typing import Any

import numba
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import THREADS, at_least, headline, once, publish, race
from benchmarks.workloads import Workload

N_TOPICS, N_ENTRIES, PEER_ITERATIONS, TARGET = 64, 500_000, 100, 25
MOST_ITERATIONS = {"em": 100, "fast": 35}
SEEDS = (0, 1, 2)


def sampled_counts(work: Workload) -> sparse.csr_matrix:
    """Random documents with `N_ENTRIES` nonzeros in all, over their own terms. enstop would rescale floats."""
    counts = fts.Index.build(work.docs, ["text"], progress=False).counts()
    order = np.random.default_rng(0).permutation(counts.shape[0])
    sizes = np.diff(counts.indptr)[order]
    counts = counts[np.sort(order[(sizes > 0) & (sizes.cumsum() <= N_ENTRIES)])]
    return sparse.csr_matrix(counts[:, np.flatnonzero(counts.sum(axis=0))])


def log_likelihood(counts: sparse.csr_matrix, doc_topic: np.ndarray, components: np.ndarray) -> float:
    entries = counts.tocoo()
    predicted = np.einsum("nz,nz->n", doc_topic[entries.row], components.T[entries.col])
    return float(entries.data @ np.log(predicted, dtype=np.float64))


def peers() -> dict[str, Any]:
    import enstop

    np.float = float  # enstop uses this alias, which NumPy has dropped.
    numba.set_num_threads(THREADS)
    # Its default threshold lets products become denormal numbers, which slow its later iterations.
    options = {"n_iter_per_test": 1000, "tolerance": 0.0, "e_step_thresh": 1e-20, "random_state": 42}
    models = {"plain": enstop.PLSA(N_TOPICS, **options)}
    for rows, columns in ((2, 1), (2, 2), (8, 8)):
        model = enstop.BlockParallelPLSA(N_TOPICS, n_row_blocks=rows, n_col_blocks=columns, **options)
        models[f"{rows} x {columns} blocks"] = model
    return models


def best_peer(models: dict[str, Any], counts: sparse.csr_matrix) -> str:
    """The quickest in a short trial, by what further iterations add."""
    seconds = {}
    for name, model in models.items():
        model.set_params(n_iter=1).fit(counts[:100, :100])  # Compiles.
        short, long = (once(partial(model.set_params(n_iter=n_iter).fit, counts)) for n_iter in (1, 7))
        seconds[name] = short + (long - short) / 6 * (PEER_ITERATIONS - 1)
    return min(seconds, key=seconds.get)


def time_to_reach(target: float, counts: sparse.csr_matrix, solver: str, seed: int) -> tuple[float, int]:
    """The seconds and iterations of a whole fit that ends at or above `target`."""
    options = {"solver": solver, "random_state": seed, "n_jobs": THREADS, "progress": False}
    model = fts.PLSA(N_TOPICS, max_iter=MOST_ITERATIONS[solver], tol=0, **options)
    enough = model.fit(counts).history_.query("log_likelihood >= @target").iteration
    if enough.empty:
        return np.inf, model.n_iter_
    seconds = race({solver: partial(model.set_params(max_iter=int(enough.iloc[0])).fit, counts)}, 3, 1)[solver]
    np.testing.assert_allclose(log_likelihood(counts, model.doc_topic_, model.components_), model.log_likelihood_, 1e-6)
    return seconds, model.n_iter_


def compare(models: dict[str, Any], counts: sparse.csr_matrix) -> tuple[list[str], float]:
    """A row's cells, and the fast solver's lead."""
    peer = models[name := best_peer(models, counts)].set_params(n_iter=PEER_ITERATIONS)
    theirs = once(partial(peer.fit, counts))
    target = log_likelihood(counts, peer.embedding_, peer.components_)
    cells, leads = ["{:,} x {:,}".format(*counts.shape), f"{theirs:.1f} ({name})"], {}
    for solver in MOST_ITERATIONS:
        seconds, n_iter = sorted(time_to_reach(target, counts, solver, seed) for seed in SEEDS)[len(SEEDS) // 2]
        cells.append(f"{seconds:.2f} ({n_iter})" if seconds < np.inf else f"not in {n_iter} iterations")
        leads[solver] = theirs / seconds
    return [*cells, f"{leads['em']:.1f}x", *at_least(leads["fast"], TARGET)], leads["fast"]


def main() -> None:
    options = (parser := corpus_arguments(__doc__)).parse_args()
    works, rows, leads = chosen_corpora(parser, options), [], {}
    models = peers()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(THREADS):
        for corpus, work in works:
            cells, leads[corpus] = compare(models, sampled_counts(work))
            rows.append([corpus, *cells])
    times = ["enstop, s", "`em`, s (iterations)", "`fast`, s (iterations)"]
    publish(
        "topics", ["corpus", "documents x terms", *times, "`em`'s lead", "`fast`'s lead", "target"], rows, options.write
    )
    headline('pLSA to a given likelihood, `solver="fast"`', leads, "enstop", options.write)


if __name__ == "__main__":
    main()
