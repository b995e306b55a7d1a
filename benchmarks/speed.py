"""Indexing, pair scoring and search beside the peers and an earlier version, on each corpus."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.engines import K1, Bm25s, ByHand, Ours, Pisa, Tantivy, duplicates
from benchmarks.measure import EARLIER, OURS, Job, once, race, share_on_one_thread, times
from benchmarks.settings import PAGE, Settings
from benchmarks.workers import Held, Worker, agreed, started
from benchmarks.workloads import (
    FIELDS,
    N_FOREIGN_WORDS,
    N_PAIRS,
    N_QUERIES,
    Workload,
    grown_parts,
    numbered,
    random_pairs,
)

LEAD_OVER_EARLIER, ON_ONE_THREAD = "lead over it", "on one thread"
COLUMNS = ("corpus", "job", OURS, ON_ONE_THREAD, EARLIER, LEAD_OVER_EARLIER, "beside it", "lead")
N_LARGE_QUERIES = 500
LENGTHS = {"web": "short", "question": "long"}
DOCS, ENGINE, INPUT = Held("docs"), Held("engine"), Held("input")


class Result(NamedTuple):
    """`seconds` has ours, perhaps the earlier version's, and the peers'."""

    job: str
    seconds: dict[str, float]
    show: Callable[[float], str]
    serial_share: float

    def peers(self) -> list[str]:
        return sorted(self.seconds.keys() - {OURS, EARLIER}, key=self.seconds.get)

    def lead(self) -> float:
        return self.seconds[self.peers()[0]] / self.seconds[OURS]

    def summary(self) -> str:
        return self.show(self.seconds[OURS]) + (f" ({times(self.lead())})" if self.peers() else "")

    def cells(self) -> dict[str, str]:
        shown = {name: self.show(value) for name, value in self.seconds.items()}
        cells = {"job": self.job, ON_ONE_THREAD: f"{self.serial_share:.0%}"} | shown
        if EARLIER in shown:
            cells[LEAD_OVER_EARLIER] = times(self.seconds[EARLIER] / self.seconds[OURS])
        if self.peers():
            cells["beside it"] = "; ".join(f"{name} {shown[name]}" for name in self.peers())
            cells["lead"] = times(self.lead())
        return {column: cells[column] for column in COLUMNS if column in cells}


def fastest(settings: dict[str, Callable[[Any], Any]], sample: pd.DataFrame) -> tuple[str, Callable[[Any], Any]]:
    """The one of a peer's settings that does best on a sample. Those far behind on a quarter of it go no further."""
    for part in (sample.head(len(sample) // 4), sample):
        seconds = race({name: partial(job, part) for name, job in settings.items()}, rounds=5, patience=0.15)
        settings = {name: job for name, job in settings.items() if seconds[name] < 2 * min(seconds.values())}
    name = min(seconds, key=seconds.get)
    return name, settings[name]


class Contest:
    """The jobs on one corpus. Each checkout runs in its worker, and the peers run in this process."""

    def __init__(self, work: Workload, workers: dict[str, Worker], large: bool) -> None:
        self.work, self.workers, self.large = work, workers, large
        self.extras = not large  # `duplicates`, and bm25s where it is far from the best peer.
        for worker in workers.values():
            worker.put(DOCS.name, work.docs[["docno", *FIELDS]])

    @cached_property
    def bm25s(self) -> Bm25s:
        return Bm25s(self.work.docs, own_indexing=False)

    def make_engines(self) -> None:
        for worker in self.workers.values():
            worker.hold(ENGINE.name, Ours, DOCS, FIELDS)

    @cached_property
    def on_joined_text(self) -> Ours:
        """Only to check that the peers do the same job, since they have no fields."""
        return Ours(self.work.docs)

    def entries(self, method: Callable[..., Any], frame: pd.DataFrame, *args: Any) -> tuple[dict[str, Job], float]:
        """The checkouts' jobs of calling an engine's `method` on `frame`, and our share of time on one thread."""
        for worker in self.workers.values():
            worker.put(INPUT.name, frame)
        agreed(self.workers, method, ENGINE, INPUT, *args)
        jobs = {name: worker.job(method, ENGINE, INPUT, *args) for name, worker in self.workers.items()}
        return jobs, self.workers[OURS].call(share_on_one_thread, method, ENGINE, INPUT, *args)

    def builds(self) -> Iterator[Result]:
        docs, show, feeding = self.work.docs, "{:.2f} s".format, {}
        jobs: dict[str, Job] = {name: worker.job(Ours, DOCS, FIELDS) for name, worker in self.workers.items()}

        def tantivy(as_json: bool, heap: int) -> Tantivy:
            engine = Tantivy(docs, as_json, heap)
            feeding[f"heap of {heap}"] = engine.feeding
            return engine

        feeds = {"JSON": partial(Tantivy, as_json=True), "documents": partial(Tantivy, as_json=False)}
        as_json = fastest(feeds, docs.head(100_000))[0] == "JSON"
        # The better heap depends on the corpus's size, so a sample cannot choose it.
        jobs |= {f"heap of {heap}": partial(tantivy, as_json, heap) for heap in (128, 1024)}
        seconds = race(jobs, rounds=3, patience=15) if self.large else race(jobs, rounds=5, patience=5)
        best, heap = min((seconds.pop(heap), heap) for heap in feeding)
        seconds[f"tantivy ({feeding[heap]:.0%} feeding)"] = best
        if self.extras:
            Bm25s(docs.head(1000))  # Compiles.
            seconds["bm25s"] = once(partial(Bm25s, docs))
        share = self.workers[OURS].call(share_on_one_thread, Ours, DOCS, FIELDS)
        yield Result("text to ready-to-search", seconds, show, share)

    def duplicates(self) -> Result:
        """Which kernels it needs depends on the corpus, so each side first runs it once untimed."""
        for worker in self.workers.values():
            worker.call(duplicates, DOCS)
        seconds = {name: worker.job(duplicates, DOCS).seconds() for name, worker in self.workers.items()}
        share = self.workers[OURS].call(share_on_one_thread, duplicates, DOCS)
        return Result("`duplicates` at 0.9, by words", seconds, "{:.2f} s".format, share)

    def pair_frames(self, n_pairs: int) -> Iterator[tuple[str, pd.DataFrame]]:
        pairs = random_pairs(self.work, n_pairs)
        yield "shuffled pairs", pairs
        yield "grouped pairs", pairs.sort_values("query", ignore_index=True)
        queries = numbered(self.work.queries).head(n_pairs // 1000)
        run = self.workers[OURS].call(Ours.search, ENGINE, queries, 1000)
        yield "pairs from a top-1000 run", run.merge(queries, on="qid")[["query", "docno"]].astype(pairs.dtypes)

    def pair_scoring(self, n_pairs: int) -> Iterator[Result]:
        score = ByHand(self.bm25s).score
        ways = {"whole rows": partial(score, whole_rows=True), "cells": partial(score, whole_rows=False)}
        peers = ways | ({"bm25s": self.bm25s.score} if self.extras else {})
        for name, pairs in self.pair_frames(n_pairs):
            jobs, share = self.entries(Ours.score, pairs)
            scores = self.on_joined_text.score(pairs.head(2000))
            for peer in peers.values():
                np.testing.assert_allclose(scores, peer(pairs.head(2000)), rtol=1e-4)
            seconds = race(jobs | {way: partial(peer, pairs) for way, peer in peers.items()}, rounds=5, patience=3)
            seconds["by hand"] = min(map(seconds.pop, ways))
            show = partial(_rate, "{:.2f} M/s", len(pairs) / 1e6)
            yield Result(f"score {name}", seconds, show, share)
        jobs, share = self.entries(Ours.features, pairs)
        yield Result("`features` of that run", race(jobs, rounds=5, patience=3), show, share)

    def check_agreement(self, pisa: Pisa) -> None:
        """Refuse to time engines that are not doing the same job."""
        for queries in self.work.queries.values():
            sample = queries.head(100 if self.large else 200)
            run, deep = (self.on_joined_text.search(sample, k) for k in (10, 100))
            theirs = self.bm25s.search(sample, 10)[1] * (K1 + 1)
            np.testing.assert_allclose(run.score, theirs[theirs > 0], rtol=1e-4)
            # PISA has another idf and breaks ties in its own way, so its top 10 is looked for in our top 100.
            for impacts in (False, True):
                hits = pisa.search(sample, 10, "maxscore", impacts)
                overlap = len(hits.merge(deep, on=["qid", "docno"])) / len(hits)
                assert overlap > 0.9, f"Only {overlap:.0%} of PISA's hits are among ours."

    def searches(self, n_queries: int) -> Iterator[Result]:
        self.check_agreement(pisa := Pisa(self.work.docs))
        for (kind, queries), k in product(self.work.queries.items(), (10, 1000)):
            jobs, share = self.entries(Ours.search, queries.head(n_queries), k)
            peers = {"bm25s": partial(self.bm25s.search, k=k)}
            settings = {
                f"PISA ({name}{', impacts' * impacts})": partial(pisa.search, k=k, algorithm=name, impacts=impacts)
                for name, impacts in product(Pisa.ALGORITHMS, (False, True))
            }
            peers.update([fastest(settings, queries.tail(64 if self.large else 128))])
            jobs |= {name: partial(search, queries.head(n_queries)) for name, search in peers.items()}
            seconds, show = race(jobs, rounds=5, patience=2), partial(_rate, "{:,.0f}/s", n_queries)
            yield Result(f"top-{k}, {LENGTHS.get(kind, kind)} queries", seconds, show, share)

    def results(self, n_pairs: int, n_queries: int) -> Iterator[Result]:
        yield from self.builds()  # First, while no engine takes up memory.
        self.make_engines()
        yield from self.pair_scoring(n_pairs)
        yield from self.searches(n_queries)
        if self.extras:
            yield self.duplicates()


def _rate(form: str, count: float, seconds: float) -> str:
    return form.format(count / seconds)


def _range_of_shares(results: Iterable[Result]) -> str:
    shares = sorted(result.serial_share for result in results)
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))


def contested(settings: Settings, works: Iterable[tuple[str, Workload]], large: bool) -> dict[str, dict[str, Result]]:
    """Each job's result on each corpus. All their details are printed, and the manual gets a summary."""
    results: dict[str, dict[str, Result]] = {}

    def rows() -> Iterator[list[str]]:
        for name, work in works:
            with started(settings.against) as workers:
                contest = Contest(Workload(work.docs, work.best_queries(N_QUERIES)), workers, large)
                for result in contest.results(settings.sized(N_PAIRS), N_LARGE_QUERIES if large else N_QUERIES):
                    results.setdefault(result.job, {})[name] = result
                    yield [({"corpus": name} | result.cells()).get(column, "") for column in COLUMNS]

    settings.publish("details", list(COLUMNS), rows())
    header = ["job", *next(iter(results.values())), ON_ONE_THREAD]
    summary = [
        [job, *(result.summary() for result in row.values()), _range_of_shares(row.values())]
        for job, row in results.items()
    ]
    settings.publish("speed-large" if large else "speed", header, summary)
    return results


def draw(results: dict[str, dict[str, Result]]) -> None:
    import matplotlib.pyplot as plt

    results = {job: row for job, row in results.items() if all(result.peers() for result in row.values())}
    leads = pd.DataFrame({job: {name: result.lead() for name, result in row.items()} for job, row in results.items()})
    figure, axes = plt.subplots(figsize=(7.5, 3), layout="constrained")
    axes.hlines(leads.columns, leads.min(), leads.max(), color="0.85", linewidth=5, zorder=1)
    for (corpus, values), marker in zip(leads.iterrows(), "osD^", strict=False):
        axes.scatter(values, values.index, label=corpus, marker=marker, s=28)
    axes.axvline(1, color="0.4", linestyle="--", linewidth=1)
    axes.set(xlim=(0, None), xlabel="our speed over the fastest peer's (tantivy, PISA, bm25s or scipy)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside right center", title="corpus")
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(PAGE.with_name("speed.svg"), metadata={"Date": None, "Creator": None})


def speed(settings: Settings) -> None:
    results = contested(settings, settings.corpora(), large=False)
    if settings.write:
        draw(results)


def speed_large(settings: Settings) -> None:
    work = settings.corpus()
    grown = work._replace(docs=pd.concat(grown_parts(work, 10, settings.sized(N_FOREIGN_WORDS)), ignore_index=True))
    contested(settings, [(f"{len(grown.docs):,} documents", grown)], large=True)
