"""This checkout beside another on many kinds of call, to show whether any got slower or changed its result."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.judged import ENGLISH, Collection, read_collection
from benchmarks.matching import names
from benchmarks.measure import EARLIER, OURS, QUIETLY, race, times
from benchmarks.settings import LackingError, Settings
from benchmarks.workers import Held, Worker, identical, started
from benchmarks.workloads import Workload, phrases_of, random_pairs

Call = Callable[[], Any]
N_GROUPS, SLOP = 100, 2


class Inputs:
    """What the calls share. Each part is made when it is first needed, before any clock starts."""

    def __init__(self, work: Workload, collections: Path | None) -> None:
        self.work, self.collections, random = work, collections, np.random.default_rng(0)
        self.docs = work.docs.assign(group=random.permutation(len(work.docs)) % N_GROUPS)
        self.docs["prior"] = random.lognormal(size=len(work.docs))
        self.short, self.long = (
            work.queries[kind].head(1000).assign(group=random.integers(N_GROUPS, size=1000))
            for kind in ("short", "long")
        )
        self.few_docs = self.docs.sample(min(30_000, len(self.docs)), random_state=0, ignore_index=True)
        self.half = self.docs.docno.sample(frac=0.5, random_state=0)
        self.pairs = random_pairs(work, 500_000)

    @cached_property
    def index(self) -> "fts.Index":
        return build(self.docs, store=["group", "prior"])

    @cached_property
    def bm25(self) -> "fts.BM25F":
        return fts.BM25F(self.index, **QUIETLY)

    @cached_property
    def fielded(self) -> "fts.BM25F":
        return fts.BM25F(build(self.docs, ["title", "body"]), weights={"title": 5}, **QUIETLY)

    @cached_property
    def positional(self) -> "fts.BM25F":
        return fts.BM25F(build(self.docs, positions=True), **QUIETLY)

    @cached_property
    def names(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        left, right = names(1)
        return left.head(len(self.docs) // 10), right.head(len(self.docs))

    @cached_property
    def scifact(self) -> Collection:
        return read_collection(self.collections / "scifact")

    @cached_property
    def small(self) -> "fts.BM25F":
        return fts.BM25F(build(self.scifact.docs, ["title", "text"], analyzer=ENGLISH), **QUIETLY)

    def model(self, kind: type, **options: Any) -> Any:
        return kind(self.index, **options, **QUIETLY)

    def search(self, **options: Any) -> Call:
        return partial(self.bm25.search, self.long, **options)

    def wordy(self) -> list[str]:
        words = " ".join(self.long["query"]).split()
        return [" ".join(words[start : start + 300]) for start in range(0, 3000, 300)]


def build(docs: pd.DataFrame, fields: str | list[str] = "text", **options: Any) -> "fts.Index":
    return fts.Index.build(docs, fields, id_column="docno", **options, **QUIETLY)


def first_search(index: "fts.Index") -> pd.DataFrame:
    return fts.BM25F(index, **QUIETLY).search("the")


def exclude_frame(given: Inputs) -> Call:
    drawn = np.random.default_rng(0).integers(len(given.docs), size=len(given.long) * 1000)
    rows = {"qid": given.long.qid.array.repeat(1000), "docno": given.docs.docno.array.take(drawn)}
    return given.search(exclude=pd.DataFrame(rows))


def twenty_fields(given: Inputs) -> Call:
    fields = dict.fromkeys((f"field{number}" for number in range(20)), given.few_docs.text)
    return partial(first_search, build(given.few_docs.assign(**fields), list(fields)))


def ngrams(given: Inputs) -> Call:
    index = build(given.few_docs, analyzer=fts.Analyzer(ngrams=4))
    return partial(fts.BM25F(index, **QUIETLY).search, given.short)


def neighbours(given: Inputs) -> Call:
    """An index keeps its graph, so each call builds a new index."""
    return lambda: fts.Neighbours(fts.BM25F(build(given.few_docs), **QUIETLY)).graph


def one_query(given: Inputs) -> Call:
    bm25, queries = given.bm25, given.long["query"].head(100).tolist()
    return lambda: pd.concat([bm25.search(query) for query in queries])


def small_pairs(given: Inputs) -> Call:
    docs, queries, _ = given.scifact
    return partial(given.small.score, queries[["query"]].merge(docs[["docno"]], how="cross"))


def tune(given: Inputs) -> Call:
    bm25, (_, queries, qrels) = given.small, given.scifact
    return lambda: fts.tune(bm25, queries, qrels).trials


# Each entry does the set-up, and returns the call to time.
ON_THE_CORPUS: dict[str, Callable[[Inputs], Call]] = {
    "search": lambda given: given.search(),
    "two-fields": lambda given: partial(given.fielded.search, given.long),
    "one-query-100-times": one_query,
    "first-search": lambda given: partial(first_search, given.index),
    "first-search-20-fields": twenty_fields,
    "exclude-frame": exclude_frame,
    "exclude-half": lambda given: given.search(exclude=given.half),
    "include-half": lambda given: given.search(include=given.half),
    "include-few": lambda given: given.search(include=given.half.head(5)),
    "within": lambda given: given.search(within="group"),
    "min-match-all": lambda given: given.search(min_match="all"),
    "min-match-long": lambda given: partial(given.bm25.search, given.wordy(), min_match=60),
    "documents-as-queries": lambda given: partial(given.bm25.search, given.few_docs.text.head(300).tolist()),
    "score-matrix": lambda given: partial(given.bm25.score_matrix, given.long.head(50)),
    "phrases": lambda given: partial(given.positional.search, phrases_of(given.work), phrases="whole"),
    "slop": lambda given: partial(given.positional.search, phrases_of(given.work), phrases="whole", slop=SLOP),
    "proximity": lambda given: partial(fts.Proximity(given.positional).search, given.long.head(100)),
    "rm3": lambda given: partial(fts.RM3(given.bm25).search, given.short.head(500)),
    "ngrams": ngrams,
    "tfidf": lambda given: partial(given.model(fts.TfIdf).search, given.long),
    "query-likelihood": lambda given: partial(given.model(fts.QueryLikelihood).search, given.long),
    "float64": lambda given: partial(given.model(fts.BM25F, dtype="float64").search, given.long),
    "boost": lambda given: partial(given.model(fts.BM25F, boost="prior").search, given.long),
    "pairs": lambda given: partial(given.bm25.score, given.pairs),
    "pairs-two-fields": lambda given: partial(given.fielded.score, given.pairs),
    "pairs-query-likelihood": lambda given: partial(given.model(fts.QueryLikelihood).score, given.pairs),
    "features": lambda given: partial(fts.features, given.pairs, given.fielded),
    "features-positional": lambda given: partial(fts.features, given.pairs, given.positional, positional=True),
    "match": lambda given: partial(fts.match, *given.names, "name", **QUIETLY),
    "duplicates": lambda given: partial(fts.duplicates, given.names[1].head(20_000), "name", **QUIETLY),
    "neighbours": neighbours,
}
ON_SCIFACT: dict[str, Callable[[Inputs], Call]] = {
    "scifact-top-10": lambda given: partial(given.small.search, given.scifact.queries),
    "scifact-top-1000": lambda given: partial(given.small.search, given.scifact.queries, 1000),
    "scifact-pairs": small_pairs,
    "scifact-tune": tune,
}
CALLS = ON_THE_CORPUS | ON_SCIFACT


def prepared(name: str, given: Inputs) -> Call:
    return CALLS[name](given)


HEADER = ["call", f"{OURS}, ms", f"{EARLIER}, ms", "our time over its", "results"]


def row(name: str, workers: dict[str, Worker]) -> list[str]:
    calls = {worker: worker.hold("call", prepared, name, Held("inputs")) for worker in workers.values()}
    same = identical(*(worker.call(call) for worker, call in calls.items()))
    jobs = {version: worker.job(calls[worker]) for version, worker in workers.items()}
    ours, earlier = race(jobs, rounds=9, patience=1.5).values()
    return [name, f"{ours * 1e3:,.1f}", f"{earlier * 1e3:,.1f}", times(ours / earlier), "same" if same else "DIFFER"]


def against(settings: Settings) -> None:
    if settings.against is None:
        raise LackingError("it needs --against")
    with started(settings.against) as workers:
        for worker in workers.values():
            worker.hold("inputs", Inputs, settings.corpus("aws-api"), settings.collections)
        rows = [row(name, workers) for name in (CALLS if settings.collections else ON_THE_CORPUS)]
    settings.publish("against", HEADER, rows)
    if differ := [name for name, *_, results in rows if results != "same"]:
        raise SystemExit(f"The checkouts' results differ in {', '.join(differ)}.")
