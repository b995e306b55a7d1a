"""How near each main path comes to what this machine can read from memory, or multiply and add."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.engines import Ours
from benchmarks.measure import THREADS, arguments, publish, race
from benchmarks.workloads import random_pairs, workload
from fts_batch._runtime import in_threads

# A line each of the id table, the id's offsets and bytes, and the row's offsets, terms and weights.
LINES_PER_PAIR = 6


def seconds(job: Callable[[], Any]) -> float:
    job()
    return race({"job": job}, 3)["job"]


def peaks() -> dict[str, float]:
    """Bytes read in order, cache lines read at random, and float32 operations, each a second on two threads."""
    random = np.random.default_rng(0)
    halves = [np.ones(1 << 27, np.int32) for _ in range(THREADS)]
    places, square = random.integers(1 << 27, size=1 << 24), np.ones((3000, 3000), np.float32)
    with threadpool_limits(THREADS):
        return {
            "GB/s": THREADS * halves[0].nbytes / seconds(partial(in_threads, np.max, halves, THREADS)) / 1e9,
            "million random cache lines/s": THREADS
            * len(places)
            / 1e6
            / seconds(partial(in_threads, lambda half: half.take(places), halves, THREADS)),
            "GFLOP/s": 2 * len(square) ** 3 / seconds(lambda: square @ square) / 1e9,
        }


def main() -> None:
    options = arguments(__doc__).parse_args()
    warnings.filterwarnings("ignore", "pLSA had not converged")
    work, peak = workload(fts.datasets.aws_api()), peaks()
    (bytes_unit, lines_unit, flops_unit), ours, pairs = peak, Ours(work.docs), random_pairs(work)
    index = ours.bm25.index
    n_entries, doc_freq = index.counts().nnz, index.stats.doc_freq
    # Words and terms as counts, then weights, then postings: each written once, and all but the last read once.
    moved = work.docs.text.str.len().sum() + n_entries * (2 * (8 + 8 + 4) + 8)
    rates = [
        (
            "text to ready-to-search: text read, arrays written and read",
            moved / seconds(partial(Ours, work.docs)) / 1e9,
            bytes_unit,
        ),
        (
            f"shuffled pairs: {LINES_PER_PAIR} lines each",
            LINES_PER_PAIR * len(pairs) / seconds(partial(ours.score, pairs)) / 1e6,
            lines_unit,
        ),
    ]
    for kind, queries in work.queries.items():
        postings = queries["query"].str.split().map(set).explode().map(doc_freq).sum()
        rate = 8 * postings / seconds(partial(ours.search, queries, 10)) / 1e9
        rates.append((f"top-10, {kind}: all the queries' postings, most of which are skipped", rate, bytes_unit))
    short, long = (seconds(partial(fts.PLSA(64, max_iter=n, tol=0, n_jobs=THREADS).fit, index)) for n in (2, 22))
    rates.append(
        ("pLSA: 6 operations for each nonzero and topic", 20 * 6 * 64 * n_entries / (long - short) / 1e9, flops_unit)
    )
    rows = [
        [name, f"{rate:,.1f}", f"{peak[unit]:,.0f} {unit}", f"{rate / peak[unit]:.0%}"] for name, rate, unit in rates
    ]
    publish("limits", ["path, and what is counted", "ours", "this machine", "share"], rows, options.write)


if __name__ == "__main__":
    main()
