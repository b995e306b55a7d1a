"""Hofmann's plain pLSA: a start from samples beside a random one, and its solvers beside other libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numba
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.measure import OURS, THREADS, once, race, times
from benchmarks.settings import Settings
from benchmarks.topic_fits import Outcome, coherence_of, lda, nmf, plsa, split_counts, timed
from benchmarks.workers import Held, Worker, started
from benchmarks.workloads import Workload

N_TOPICS, N_ENTRIES, PEER_ITERATIONS = 64, 500_000, 100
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


def solver_time(target: float, counts: sparse.csr_matrix, solver: str, seed: int) -> tuple[float, int]:
    """The seconds and iterations of a whole fit that ends at or above `target`."""
    options = {
        "start": "random",
        "background": 0,
        "solver": solver,
        "random_state": seed,
        "n_jobs": THREADS,
        "progress": False,
    }
    model = fts.PLSA(N_TOPICS, max_iter=MOST_ITERATIONS[solver], tol=0, **options)
    enough = model.fit(counts).history_.query("log_likelihood >= @target").iteration
    if enough.empty:
        return np.inf, model.n_iter_
    seconds = race({solver: partial(model.set_params(max_iter=int(enough.iloc[0])).fit, counts)}, 3, 1)[solver]
    np.testing.assert_allclose(log_likelihood(counts, model.doc_topic_, model.components_), model.log_likelihood_, 1e-6)
    return seconds, model.n_iter_


def compare(models: dict[str, Any], counts: sparse.csr_matrix) -> list[str]:
    peer = models[name := best_peer(models, counts)].set_params(n_iter=PEER_ITERATIONS)
    theirs = once(partial(peer.fit, counts))
    target = log_likelihood(counts, peer.embedding_, peer.components_)
    cells, leads = ["{:,} x {:,}".format(*counts.shape), f"{theirs:.1f} ({name})"], {}
    for solver in MOST_ITERATIONS:
        seconds, n_iter = sorted(solver_time(target, counts, solver, seed) for seed in SEEDS)[len(SEEDS) // 2]
        cells.append(f"{seconds:.2f} ({n_iter})" if seconds < np.inf else f"not in {n_iter} iterations")
        leads[solver] = theirs / seconds
    return [*cells, f"{leads['em']:.1f}x", times(leads["fast"])]


SIZES = (16, 64)
COUNTS, HELD = Held("counts"), Held("held")


def time_to_reach(likelihood: float, whole: Outcome, ours: Worker, n_topics: int, seed: int) -> float:
    """The time of a fit from samples that is stopped once it has passed `likelihood`, as the `whole` one did."""
    if not len(passed := np.flatnonzero(whole.log_likelihoods >= likelihood)):
        return np.inf
    options = {"start": "sample", "random_state": seed, "max_iter": int(passed[0]) + 1}
    return ours.call(plsa, COUNTS, None, n_topics, options).seconds


def start_cells(ours: Worker, n_topics: int, seeds: list[int]) -> list[str]:
    """Medians over the seeds."""
    figures = []
    for seed in seeds:
        plain, sampled = (
            ours.call(plsa, COUNTS, HELD, n_topics, {"start": start, "random_state": seed})
            for start in ("random", "sample")
        )
        seconds = time_to_reach(plain.log_likelihoods[-1], sampled, ours, n_topics, seed)
        figures.append([plain.seconds, seconds, sampled.perplexity / plain.perplexity - 1])
    plain_seconds, seconds, change = np.median(figures, axis=0)
    return [f"{plain_seconds:.1f}", f"{seconds:.1f}" if seconds < np.inf else "never", f"{change:+.0%}"]


def peer_rows(counts: sparse.csr_array, n_topics: int, ours: Worker) -> Iterator[list[str]]:
    sampled = ours.call(plsa, COUNTS, HELD, n_topics, {"start": "sample", "random_state": SEEDS[0]})
    yield ["fts_batch, from samples", f"{sampled.seconds:.1f}", f"{sampled.coherence:.3f}"]
    # Its solver in blocks fails past 65,535 documents.
    enstop, matrix = peers()["plain"].set_params(n_components=n_topics), sparse.csr_matrix(counts)
    timed(partial(enstop.set_params(n_iter=1).fit, matrix[:100]))  # Compiles.
    theirs, _ = timed(partial(enstop.set_params(n_iter=PEER_ITERATIONS).fit, matrix))
    likelihood = log_likelihood(matrix, enstop.embedding_, enstop.components_)
    yield ["enstop's pLSA", f"{theirs:.1f}", f"{coherence_of(enstop.components_, counts):.3f}"]
    yield [
        "fts_batch, to enstop's likelihood",
        f"{time_to_reach(likelihood, sampled, ours, n_topics, SEEDS[0]):.1f}",
        "",
    ]
    for name, fit in {"scikit-learn's NMF": nmf, "tomotopy's LDA": lda}.items():
        seconds, components, _ = fit(counts, n_topics)
        yield [name, f"{seconds:.1f}", f"{coherence_of(components, counts):.3f}"]


@contextmanager
def holding(work: Workload) -> Iterator[tuple[Worker, sparse.csr_array]]:
    """A worker that has the corpus's counts and its kernels loaded, and those counts."""
    counts, held = split_counts(fts.Index.build(work.docs, ["text"], progress=False))
    with started(None) as workers, threadpool_limits(THREADS):
        workers[OURS].put(COUNTS.name, counts)
        workers[OURS].put(HELD.name, held)
        for n_topics in SIZES:
            workers[OURS].call(plsa, HELD, HELD, n_topics, {"start": "random", "max_iter": 2, "beta": 0.9})
        yield workers[OURS], counts


def topic_starts(settings: Settings) -> None:
    def rows() -> Iterator[list[Any]]:
        for corpus, work in settings.corpora():
            with holding(work) as (ours, _):
                yield from ([corpus, size, *start_cells(ours, size, settings.some(SEEDS))] for size in SIZES)

    header = ["corpus", "topics", "a random start, s", "samples, to its likelihood, s", "their perplexity"]
    settings.publish("topic-starts", header, rows())


def topic_peers(settings: Settings) -> None:
    with holding(settings.corpus()) as (ours, counts):
        settings.publish("topic-peers", ["library", "seconds", "coherence"], peer_rows(counts, SIZES[0], ours))


def topic_solvers(settings: Settings) -> None:
    """How soon each solver reaches enstop's likelihood, on samples that suit its fastest solver."""
    header = ["corpus", "documents x terms", "enstop, s", "`em`, s (iterations)", "`fast`, s (iterations)"]
    with threadpool_limits(THREADS):
        rows = ([corpus, *compare(peers(), sampled_counts(work))] for corpus, work in settings.corpora())
        settings.publish("topic-solvers", [*header, "`em`'s lead", "`fast`'s lead"], rows)
