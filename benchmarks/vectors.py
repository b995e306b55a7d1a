"""Pairs and search on stored vectors, beside NumPy. Neither side's time depends on what the vectors mean."""

import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.measure import THREADS, arguments, at_least, publish, race

N_DOCS, N_QUERIES, N_PAIRS, WIDTH, K = 100_000, 1000, 1_000_000, 384, 100


def numpy_pairs(queries: np.ndarray, docs: np.ndarray, left: np.ndarray, right: np.ndarray, size: int) -> np.ndarray:
    scores = np.empty(len(left), np.float32)

    def part(starts: range) -> None:
        for start in starts:
            own = slice(start, start + size)
            np.einsum("ij,ij->i", queries.take(left[own], 0), docs.take(right[own], 0), out=scores[own])

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(part, [range(n * size, len(left), THREADS * size) for n in range(THREADS)]))
    return scores


def numpy_search(queries: np.ndarray, docs: np.ndarray, size: int) -> np.ndarray:
    def block(start: int) -> np.ndarray:
        scores = queries[start : start + size] @ docs.T
        best = np.argpartition(scores, -K, axis=1)[:, -K:]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(THREADS) as pool:  # So that argpartition is on threads too.
        return np.vstack(list(pool.map(block, range(0, len(queries), size))))


def row(job: str, ours: Callable[[], Any], peer: Callable[[int], Any], sizes: list[int], target: float) -> list[str]:
    """NumPy gets the best of several chunk sizes."""
    times = race({"ours": ours} | {str(size): lambda size=size: peer(size) for size in sizes}, rounds=5, patience=2)
    own, best = times.pop("ours"), min(times.values())
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [job, f"{own:.3f} s", f"{peak / 1e6:.0f} MB", f"{best:.3f} s", *at_least(best / own, target)]


def main() -> None:
    write, rng = arguments(__doc__).parse_args().write, np.random.default_rng(0)
    queries = rng.standard_normal((N_QUERIES, WIDTH), np.float32)
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    texts = pd.Series([f"query {n}" for n in range(N_QUERIES)])
    embeddings = fts.Embeddings(
        fts.Index.build(pd.DataFrame({"docno": range(N_DOCS), "text": ""}), ["text"], id_column="docno"),
        lambda texts: queries[[int(text.split()[1]) for text in texts]],
        vectors=rng.standard_normal((N_DOCS, WIDTH), np.float32),
        n_jobs=THREADS,
        progress=False,
    )
    docs = np.ascontiguousarray(embeddings.vectors)

    def pairs_row(order: str, left: np.ndarray) -> list[str]:
        right = rng.integers(N_DOCS, size=len(left))
        pairs = pd.DataFrame({"query": texts.array.take(left), "docno": right})
        np.testing.assert_allclose(embeddings.score(pairs), numpy_pairs(queries, docs, left, right, 512), atol=1e-5)
        job = f"{len(left):,} pairs, {order}"
        return row(
            job,
            lambda: embeddings.score(pairs),
            lambda n: numpy_pairs(queries, docs, left, right, n),
            [256, 1024, 8192],
            3,
        )

    left = rng.integers(N_QUERIES, size=N_PAIRS)
    rows = [pairs_row("by query", np.sort(left)), pairs_row("shuffled", left)]
    rows += [pairs_row("by query", np.sort(left[:N_DOCS]))]  # Too few for documents to come again.
    found = embeddings.search(texts, K).docno.to_numpy().reshape(-1, K)
    assert (found == numpy_search(queries, docs, 250)).mean() > 0.999  # Rounding may swap neighbours.
    job = f"top {K} of {N_DOCS:,}, {N_QUERIES:,} queries"
    rows += [row(job, lambda: embeddings.search(texts, K), lambda n: numpy_search(queries, docs, n), [125, 250], 1)]
    publish("vectors", ["job", "fts_batch", "its working memory", "NumPy", "lead", "target"], rows, write)


if __name__ == "__main__":
    main()
