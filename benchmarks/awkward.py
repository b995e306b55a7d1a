"""Calls that could easily cost more than they should, each beside the call that it should resemble."""

import signal
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks import growth
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.engines import Ours
from benchmarks.measure import THREADS, publish, race
from benchmarks.workloads import Workload

Job = Callable[[], Any]
QUIETLY = {"n_jobs": THREADS, "progress": False}


def row(call: str, reference: str, cost: float, expected: float, unit: str) -> list[str]:
    return [call, f"{cost:,.2f} {unit}", reference, f"{expected:,.2f} {unit}", f"**{cost / expected:.2f}x**"]


def timed(call: str, job: Job, reference: str, reference_job: Job) -> list[str]:
    jobs = {call: job, reference: reference_job}
    race(jobs, rounds=1)
    seconds = race(jobs, rounds=3, patience=1)
    return row(call, reference, seconds[call] * 1000, seconds[reference] * 1000, "ms")


def interrupt_delay(job: Job, after: float = 1) -> str:
    previous, start = signal.signal(signal.SIGALRM, signal.default_int_handler), time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, after)
    try:
        job()
        return "done before it"
    except KeyboardInterrupt:
        return f"{(time.perf_counter() - start - after) * 1000:,.0f} ms"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def long_queries(work: Workload, bm25: fts.BM25F) -> Iterator[list[str]]:
    words = " ".join(work.queries["long"]["query"]).split()
    queries = [" ".join(words[start : start + 300]) for start in range(0, len(words) - 300, 5)]
    search, ten = partial(bm25.search, min_match=60), queries[:600:60]
    call = "`min_match=60`, ten queries of 300 words"
    yield timed(call, partial(search, ten), "`score_matrix`", partial(bm25.score_matrix, ten))
    yield [f"Ctrl-C during {len(queries):,} such queries", interrupt_delay(partial(search, queries)), "", "", ""]


def filters(work: Workload, bm25: fts.BM25F) -> Iterator[list[str]]:
    queries, ids = work.queries["long"], work.docs.docno
    drawn = np.random.default_rng(0).integers(len(ids), size=len(queries) * 1000)
    exclude = pd.DataFrame({"qid": queries.qid.array.repeat(1000), "docno": ids.array.take(drawn)})
    search, five = partial(bm25.search, queries), ids.sample(5, random_state=0)
    yield timed("`exclude` of 2 million rows", partial(search, exclude=exclude), "no filter", search)
    yield timed("`include` of 5 ids", partial(search, include=five), "no filter", search)
    topics = fts.TopicScorer(bm25.index, n_topics=(16,), tol=0.1)  # The fit does not matter here.
    search = partial(topics.search, queries.head(200), include=five)
    pairs = queries.head(200).merge(five, how="cross")
    yield timed("the same with `TopicScorer`", search, "`score` on those pairs", partial(topics.score, pairs))


def megabytes_of_a_call(job: Job) -> float:
    job()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def few_pairs(work: Workload) -> Iterator[list[str]]:
    peaks: dict[str, list[float]] = {"explain": [], "features": []}
    for count in (1_000_000, 10_000):
        docs = work.docs[["title"]].sample(count, replace=True, random_state=0, ignore_index=True)
        docs = docs.assign(title=docs.title + " RunInstances", docno=docs.index)
        bm25 = fts.BM25F(fts.Index.build(docs, ["title"], id_column="docno", **QUIETLY), piece_weight=0.5, **QUIETLY)
        pairs = docs.head(10).rename(columns={"title": "query"})
        peaks["explain"].append(megabytes_of_a_call(partial(bm25.explain, pairs)))
        peaks["features"].append(megabytes_of_a_call(partial(fts.features, pairs, bm25)))
    for name, sizes in peaks.items():
        yield row(f"`{name}`, ten pairs, `piece_weight=0.5`, a million documents", "10,000 documents", *sizes, "MB")


def many_fields(work: Workload) -> list[str]:
    def first_search(n_fields: int) -> Job:
        fields = dict.fromkeys((f"field{number}" for number in range(n_fields)), work.docs.text.head(30_000))
        index = fts.Index.build(pd.DataFrame(fields), list(fields), **QUIETLY)
        return lambda: fts.BM25F(index, **QUIETLY).search("the")

    return timed("a first search, 20 fields", first_search(20), "2 fields, a tenth of the text", first_search(2))


def long_document(work: Workload) -> Iterator[list[str]]:
    index = fts.Index.build(
        pd.DataFrame({"text": [" ".join(work.docs.text[:50_000])]}), "text", store=True, positions=True
    )
    pairs = work.queries["long"].assign(docno=0).sample(50_000, replace=True, random_state=0)
    calls = {
        "`highlight`": partial(fts.highlight, index=index, field="text"),
        "`Proximity.score`": fts.Proximity(fts.BM25F(index)).score,
    }
    for name, call in calls.items():
        call(pairs[:1])
        yield [f"Ctrl-C in {name}, on a very long document", interrupt_delay(partial(call, pairs)), "", "", ""]


def main() -> None:
    parser = corpus_arguments(__doc__, only="aws-api")
    options = parser.parse_args()
    _, work = next(chosen_corpora(parser, options))
    bm25 = Ours(work.docs).bm25
    rows = [*filters(work, bm25), *few_pairs(work), many_fields(work), *long_queries(work, bm25), *long_document(work)]
    publish("awkward", ["call", "cost", "beside", "its cost", "ratio"], rows, options.write)
    publish("growth", growth.HEADER, growth.growth_rows(work), options.write)


if __name__ == "__main__":
    main()
