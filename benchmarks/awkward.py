"""Calls that could easily cost more than they should: beside the calls that they resemble, and at two sizes."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

import fts_batch as fts
from benchmarks.engines import Ours
from benchmarks.measure import QUIETLY, Job, beside, megabytes_of_a_call, once, times
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, random_pairs


def row(call: str, reference: str, cost: float, expected: float, unit: str) -> list[str]:
    return [call, f"{cost:,.2f} {unit}", reference, f"{expected:,.2f} {unit}", f"**{cost / expected:.2f}x**"]


def timed(call: str, job: Job, reference: str, reference_job: Job) -> list[str]:
    return row(call, reference, *(seconds * 1000 for seconds in beside(job, reference_job)), "ms")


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


def layers(work: Workload, bm25: fts.BM25F) -> Iterator[list[str]]:
    pairs, queries, parts = random_pairs(work), work.queries["short"], [bm25, fts.RM3(bm25)]
    score = partial(bm25.score, pairs)
    yield timed("2 million pairs in Polars", partial(bm25.score, pl.from_pandas(pairs)), "pandas", score)
    yield timed("`features` of them", partial(fts.features, pairs, bm25), "`score`", score)
    union = pd.concat(part.search(queries, 200, keep="query") for part in parts).drop_duplicates(["qid", "docno"])
    yield timed(
        "`Hybrid([bm25, RM3(bm25)]).search`",
        partial(fts.Hybrid(parts).search, queries),
        "its parts' searches and scores",
        lambda: [(part.search(queries, 200), part.score(union)) for part in parts],
    )


def awkward(settings: Settings) -> None:
    bm25 = Ours((work := settings.corpus("aws-api")).docs).bm25
    rows = [*filters(work, bm25), *layers(work, bm25), *few_pairs(work), many_fields(work)]
    rows += [*long_queries(work, bm25), *long_document(work)]
    settings.publish("awkward", ["call", "cost", "beside", "its cost", "ratio"], rows)


def growth(settings: Settings) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for call, (unit, size, job_of) in jobs_of(settings.corpus("aws-api"), cache).items():
            size = max(settings.sized(size), 4)
            _, small, large = (once(job_of(n)) for n in (size // 2, size, 10 * size))  # The first warms up.
            rows.append([call, f"{size:,} {unit}", f"{small * 1e3:,.0f}", f"{large * 1e3:,.0f}", times(large / small)])
    settings.publish("growth", ["call", "size", "ms", "ms at ten times it", "growth"], rows)
