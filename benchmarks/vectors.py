"""Pairs and search on stored vectors, beside NumPy; and finding each document's neighbours."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.measure import QUIETLY, THREADS, once, race, times
from benchmarks.settings import Settings
from benchmarks.workloads import corpora

N_DOCS, N_QUERIES, N_PAIRS, WIDTH, K = 100_000, 1000, 1_000_000, 384, 100


def numpy_pairs(queries: np.ndarray, docs: np.ndarray, left: np.ndarray, right: np.ndarray, size: int) -> np.ndarray:
    scores = np.empty(len(left), np.float32)

    def part(starts: range) -> None:
        for start in starts:
            chunk = slice(start, start + size)
            np.einsum("ij,ij->i", queries.take(left[chunk], 0), docs.take(right[chunk], 0), out=scores[chunk])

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


def row(job: str, ours: Callable[[], Any], peer: Callable[[int], Any], sizes: list[int]) -> list[str]:
    """NumPy gets the best of several chunk sizes."""
    seconds = race({"ours": ours} | {str(size): partial(peer, size) for size in sizes}, rounds=5, patience=2)
    taken, best = seconds.pop("ours"), min(seconds.values())
    return [job, f"{taken * 1e3:,.0f}", f"{best * 1e3:,.0f}", times(best / taken)]


def vectors(settings: Settings) -> None:
    random, n_docs = np.random.default_rng(0), settings.sized(N_DOCS)
    queries = random.standard_normal((N_QUERIES, WIDTH), np.float32)
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    texts = pd.Series([f"query {n}" for n in range(N_QUERIES)])
    embeddings = fts.Embeddings(
        fts.Index.build(pd.DataFrame({"docno": range(n_docs), "text": ""}), ["text"], id_column="docno"),
        lambda texts: queries[[int(text.split()[1]) for text in texts]],
        vectors=random.standard_normal((n_docs, WIDTH), np.float32),
        **QUIETLY,
    )
    docs, rows = np.ascontiguousarray(embeddings.vectors), []
    for n_pairs in (settings.sized(N_PAIRS), n_docs):  # The second are too few for documents to come again.
        left, right = np.sort(random.integers(N_QUERIES, size=n_pairs)), random.integers(n_docs, size=n_pairs)
        score = partial(embeddings.score, pd.DataFrame({"query": texts.array.take(left), "docno": right}))
        peer = partial(numpy_pairs, queries, docs, left, right)
        np.testing.assert_allclose(score(), peer(512), atol=1e-5)
        rows.append(row(f"{n_pairs:,} pairs", score, peer, [256, 1024, 8192]))
    search, peer = partial(embeddings.search, texts, K), partial(numpy_search, queries, docs)
    assert (search().docno.to_numpy().reshape(-1, K) == peer(250)).mean() > 0.999  # Rounding may swap neighbours.
    rows.append(row(f"top-{K} of {N_QUERIES:,} queries", search, peer, [125, 250]))
    settings.publish("vectors", ["job", "ours, ms", "NumPy, ms", "lead"], rows)


N_CHECKED = 200


def graph_row(docs: pd.DataFrame) -> list[str]:
    docs = docs.assign(text=docs.title + " " + docs.body).reset_index(drop=True)
    index = fts.Index.build(docs, ["text"], n_jobs=THREADS, progress=False)
    scorer = fts.Neighbours(fts.BM25F(index, n_jobs=THREADS, progress=False))
    seconds, sample = once(lambda: scorer.graph), docs.text.sample(min(N_CHECKED, len(docs)), random_state=0)
    counts = index.counts()[sample.index].tocoo()
    terms = pd.DataFrame({"qid": sample.index[counts.row], "term": index.terms[counts.col], "weight": counts.data})
    exact = fts.TfIdf(index, sublinear=True).search(terms, 11).query("qid != docno").groupby("qid").head(10)
    found = scorer.graph[sample.index].tocoo()
    tenth = exact.groupby("qid").score.min().reindex(sample.index).to_numpy()
    share = np.count_nonzero(found.data >= tenth[found.row] - 1e-5) / len(exact)
    return [f"{len(docs):,}", f"{seconds:.1f}", f"{share:.0%}"]


def neighbours(settings: Settings) -> None:
    docs = pd.concat(corpora()[name]() for name in settings.some(corpora()))
    graph_row(docs[:1000])  # Compiles.
    rows = [graph_row(docs.sample(settings.sized(size), random_state=0)) for size in (30_000, 300_000)]
    settings.publish("neighbours", ["documents", "seconds", "of the true ten nearest"], rows)
