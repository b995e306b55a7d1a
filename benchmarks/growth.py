"""Calls whose time could grow faster than their input, each at one size and at ten times it."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.measure import THREADS, times
from benchmarks.workloads import Workload

QUIETLY = {"n_jobs": THREADS, "progress": False}
HEADER = ["call", "size", "ms", "ms at ten times it", "growth"]
Job = Callable[[], Any]


def jobs_of(work: Workload, cache: str) -> dict[str, tuple[str, int, Callable[[int], Job]]]:
    """For each call: what its size counts, that size, and the job of a size."""
    docs = work.docs.head(100_000)
    bm25 = fts.BM25F(fts.Index.build(docs, "text", id_column="docno", positions=True, **QUIETLY), **QUIETLY)
    queries, words = work.queries["long"], " ".join(work.queries["long"]["query"]).split()
    found = bm25.search(queries, 30)

    def same(n: int) -> pd.DataFrame:
        return pd.DataFrame({"name": ["Acme Trading Ltd"] * n})

    def neighbours(n: int) -> Job:
        return lambda: fts.Neighbours(fts.BM25F(fts.Index.build(same(n), "name"), **QUIETLY)).graph

    def negatives(n: int) -> Job:
        qrels = found[(found["rank"] == 20) & found.qid.isin(queries.qid[:n])].assign(label=1)
        return partial(
            fts.negatives, bm25, queries[queries.qid.isin(qrels.qid)], qrels[["qid", "docno", "label"]], margin=0.95
        )

    def fit(n: int) -> Job:
        log = found.merge(queries).sample(n, replace=True, random_state=0)
        return partial(fts.Reranker(bm25).fit, log.assign(label=np.random.default_rng(0).random(n) < 1 / log["rank"]))

    def one_query_a_call(n: int) -> Job:
        index = fts.Index.build(same(1), "name", store=True)
        new = (f"query {number}" for number in range(10**9))
        embeddings = fts.Embeddings(index, lambda texts: np.ones((len(texts), 8)), cache=cache, model_id=str(n))
        return lambda: [embeddings.search(next(new)) for _ in range(n)]

    def proximity(n: int) -> Job:
        return partial(
            fts.Proximity(bm25).search, [" ".join(words[start : start + n]) for start in range(0, 5000, 100)]
        )

    return {
        "`duplicates` of equal rows": ("rows", 100_000, lambda n: partial(fts.duplicates, same(n), "name", **QUIETLY)),
        "`match` of equal rows": ("rows", 100_000, lambda n: partial(fts.match, same(n), same(n), "name", **QUIETLY)),
        "the same, one to one": (
            "rows",
            100_000,
            lambda n: partial(fts.match, same(n), same(n), "name", one_to_one=True),
        ),
        "`Neighbours` of equal rows": ("rows", 100_000, neighbours),
        "`negatives` with `margin`": ("positives", 200, negatives),
        "`Reranker.fit` on a log": ("rows", 30_000, fit),
        "`Embeddings` with a cache, one query a call": ("calls", 50, one_query_a_call),
        "`Proximity.search`, 50 queries": ("words in each", 4, proximity),
    }


def growth_rows(work: Workload) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore"):
        for call, (unit, size, job_of) in jobs_of(work, cache).items():
            _, small, large = (seconds_of(job_of(n)) for n in (size // 2, size, 10 * size))  # The first warms up.
            yield [call, f"{size:,} {unit}", f"{small * 1e3:,.0f}", f"{large * 1e3:,.0f}", times(large / small)]


def seconds_of(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
