"""pLSA beside enstop and scikit-learn's NMF."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import fts_batch as fts
from benchmarks.measure import THREADS, arguments, in_new_process, peak_megabytes, publish
from benchmarks.workloads import workload

N_TOPICS = 64
OURS, ENSTOP = "fts_batch", "enstop PLSA"


def model_of(name: str, n_iter: int) -> Any:
    if name == OURS:
        return fts.PLSA(N_TOPICS, max_iter=n_iter, tol=0, n_jobs=THREADS, progress=False)
    if name == "NMF":
        from sklearn.decomposition import NMF

        options = {"beta_loss": "kullback-leibler", "solver": "mu", "init": "random"}
        return NMF(N_TOPICS, max_iter=n_iter, tol=0, random_state=42, **options)
    import enstop
    import numba

    np.float = float  # enstop uses this alias, which NumPy has dropped.
    numba.set_num_threads(THREADS)
    kind = getattr(enstop, name.split()[1])
    return kind(n_components=N_TOPICS, n_iter=n_iter, n_iter_per_test=1000, tolerance=0, random_state=42)


def timed_fit(name: str, counts: sparse.csr_matrix, n_iter: int) -> tuple[float, Any]:
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(action="ignore"), threadpool_limits(THREADS):
        model_of(name, 1).fit(counts[:2000])  # Compiles.
        model, start = model_of(name, n_iter), time.perf_counter()
        model.fit(counts)
        return time.perf_counter() - start, model


def cost(name: str, path: Path) -> tuple[float, float]:
    """Seconds for an iteration, and peak megabytes."""
    counts, extra = sparse.load_npz(path), 50 if name == OURS else 5
    short, long = (timed_fit(name, counts, n_iter)[0] for n_iter in (2, 2 + extra))
    return (long - short) / extra, peak_megabytes()


def log_likelihood(counts: sparse.csr_matrix, doc_topic: np.ndarray, components: np.ndarray) -> float:
    total, term_topic = 0.0, np.ascontiguousarray(components.T)
    for start in range(0, counts.shape[0], 10_000):
        block = counts[start : start + 10_000].tocoo()
        predicted = np.einsum("nz,nz->n", doc_topic[start + block.row], term_topic[block.col])
        total += float(block.data @ np.log(predicted, dtype=np.float64))
    return total


def time_to_likelihood(counts: sparse.csr_matrix) -> dict[str, str]:
    theirs, peer = timed_fit(ENSTOP, counts, 100)
    target = log_likelihood(counts, peer.embedding_, peer.components_)
    history = timed_fit(OURS, counts, 300)[1].history_
    if history.log_likelihood.max() < target:
        return {ENSTOP: f"{theirs:.1f}", OURS: "not in 300 iterations"}
    n_iter = int(history.iteration[history.log_likelihood >= target].iloc[0])
    ours, model = timed_fit(OURS, counts, n_iter)
    np.testing.assert_allclose(log_likelihood(counts, model.doc_topic_, model.components_), model.log_likelihood_, 1e-6)
    return {ENSTOP: f"{theirs:.1f}", OURS: f"{ours:.1f}, in {n_iter} iterations (**{theirs / ours:.0f}x**)"}


def main() -> None:
    options = arguments(__doc__).parse_args()
    counts = sparse.csr_matrix(fts.Index.build(workload(fts.datasets.aws_api()).docs, ["text"]).counts(), copy=True)
    with tempfile.TemporaryDirectory() as folder:
        costs = {}
        for name in (OURS, ENSTOP, "enstop StreamedPLSA", "NMF"):
            # enstop would normalise the rows of a float matrix, and NMF would widen an integer one.
            sparse.save_npz(path := Path(folder, "counts.npz"), counts.astype(np.float32) if name == "NMF" else counts)
            costs[name] = in_new_process(cost, name, path)
    reached = time_to_likelihood(counts)
    rows = [
        [name, f"{seconds * 1e3:,.0f}", f"{seconds / costs[OURS][0]:.0f}x", f"{peak:,.0f}", reached.get(name, "")]
        for name, (seconds, peak) in costs.items()
    ]
    header = ["library", "ms an iteration", "against ours", "peak, MB", "seconds to the target likelihood"]
    publish("topics", header, rows, options.write)


if __name__ == "__main__":
    main()
