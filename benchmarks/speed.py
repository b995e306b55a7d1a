"""Indexing, pair scoring and search beside the peers, on each corpus."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.engines import K1, Bm25s, ByHand, Ours, Pisa, Tantivy
from benchmarks.measure import at_least, headline, once, publish, race
from benchmarks.workloads import N_PAIRS, N_QUERIES, Workload, grown_parts, random_pairs

JOBS = ("build", "pairs", "search")
HEADER = ["corpus", "job", "fts_batch", "on two weighted fields", "beside it", "lead", "target"]
TWO_FIELDS = {"title_words": 5.0, "body_words": 1.0}
timed = partial(race, rounds=5, patience=2)


class Result(NamedTuple):
    """`seconds` has ``ours``, perhaps ``fields``, and the peers. `peer` names them in the README, if it has the job."""

    job: str
    seconds: dict[str, float]
    show: Callable[[float], str]
    target: float
    peer: str | None = None

    def peers(self) -> list[str]:
        return sorted(self.seconds.keys() - {"ours", "fields"}, key=self.seconds.get)

    def lead(self) -> float:
        return self.seconds[self.peers()[0]] / self.seconds["ours"]

    def cells(self) -> list[str]:
        shown = {name: self.show(value) for name, value in self.seconds.items()}
        peers = "; ".join(f"{name} {shown[name]}" for name in self.peers())
        return [self.job, shown["ours"], shown.get("fields", ""), peers, *at_least(self.lead(), self.target)]


def fastest(settings: dict[str, Callable[[Any], Any]], sample: Any) -> tuple[str, Callable[[Any], Any]]:
    """The one of a peer's settings that does best on a sample of the job."""
    seconds = race({name: partial(job, sample) for name, job in settings.items()}, rounds=5, patience=0.15)
    name = min(seconds, key=seconds.get)
    return name, settings[name]


def check_agreement(work: Workload, ours: Ours, bm25s: Bm25s, pisa: Pisa) -> None:
    """Refuse to time engines that are not doing the same job."""
    for queries in work.queries.values():
        sample = queries.head(200)
        run, deep = ours.search(sample, 10), ours.search(sample, 100)
        theirs = bm25s.search(sample, 10)[1] * (K1 + 1)
        np.testing.assert_allclose(run.score, theirs[theirs > 0], rtol=1e-4)
        # PISA has another idf and breaks ties in its own way, so its top 10 is looked for in our top 100.
        for impacts in (False, True):
            hits = pisa.search(sample, 10, "maxscore", impacts)
            overlap = len(hits.merge(deep, on=["qid", "docno"])) / len(hits)
            assert overlap > 0.9, f"Only {overlap:.0%} of PISA's hits are among ours."


def builds(docs: pd.DataFrame, bm25s_seconds: float) -> Iterator[Result]:
    settings = {str(setting): setting for setting in product((True, False), (128, 1024))}
    trial = race({name: partial(Tantivy, docs, *setting) for name, setting in settings.items()}, rounds=1)
    tantivy = partial(Tantivy, docs, *settings[min(trial, key=trial.get)])
    jobs = {
        "ours": partial(Ours, docs),
        "fields": partial(Ours, docs, TWO_FIELDS),
        f"tantivy ({tantivy().feeding:.0%} feeding)": tantivy,
        "on one thread": partial(Ours, docs, threads=1),
    }
    seconds, show = race(jobs, rounds=5, patience=5), "{:.2f} s".format
    threads = {"ours": seconds["ours"], "on one thread": seconds.pop("on one thread")}
    yield Result("text to ready-to-search", seconds | {"bm25s": bm25s_seconds}, show, 3, "tantivy")
    yield Result("the same on two threads against one", threads, show, 1.7)


def pair_scoring(pairs: pd.DataFrame, engines: dict[str, Any]) -> Iterator[Result]:
    by_hand, sample = ByHand(engines["bm25s"]), pairs.head(2000)
    ways = {"by hand, rows": partial(by_hand.score, whole_rows=True)}
    ways["by hand, cells"] = partial(by_hand.score, whole_rows=False)
    scorers = {name: engine.score for name, engine in engines.items()} | ways
    scores = {name: score(sample) for name, score in scorers.items()}
    for peer in ("bm25s", *ways):
        np.testing.assert_allclose(scores["ours"], scores[peer], rtol=1e-4)
    for order, frame in (("shuffled", pairs), ("grouped", pairs.sort_values("query", ignore_index=True))):
        seconds = timed({name: partial(score, frame) for name, score in scorers.items()})
        seconds["by hand"] = min(map(seconds.pop, ways))
        yield Result(
            f"score {order} pairs",
            seconds,
            lambda value: f"{len(pairs) / value / 1e6:.2f} M/s",
            6,
            "Arrow and scipy by hand, or bm25s",
        )


def searches(work: Workload, engines: dict[str, Any], n_queries: int = N_QUERIES) -> Iterator[Result]:
    pisa = Pisa(work.docs)
    check_agreement(work, engines["ours"], engines["bm25s"], pisa)
    for (kind, queries), k in product(work.queries.items(), (10, 1000)):
        jobs = {name: partial(engine.search, k=k) for name, engine in engines.items()}
        settings = {
            f"PISA ({name}{', impacts' * impacts})": partial(pisa.search, k=k, algorithm=name, impacts=impacts)
            for name, impacts in product(Pisa.ALGORITHMS, (False, True))
        }
        for search in (jobs | settings).values():
            search(queries.head(4))
        jobs.update([fastest(settings, queries.tail(n_queries // 16))])
        seconds = timed({name: partial(search, queries.head(n_queries)) for name, search in jobs.items()})
        yield Result(
            f"exact top-{k}, {kind} queries", seconds, lambda value: f"{n_queries / value:,.0f}/s", 4, "PISA or bm25s"
        )


def compare(work: Workload, jobs: list[str], n_pairs: int) -> Iterator[Result]:
    engines = {"ours": Ours(work.docs), "fields": Ours(work.docs, TWO_FIELDS)}
    Bm25s(work.docs.head(1000))  # Compiles.
    bm25s_seconds = once(lambda: engines.update(bm25s=Bm25s(work.docs)))
    if "build" in jobs:
        yield from builds(work.docs, bm25s_seconds)
    if "pairs" in jobs:
        yield from pair_scoring(random_pairs(work, n_pairs), engines)
    if "search" in jobs:
        yield from searches(work, engines)


def tenfold(work: Workload) -> Iterator[Result]:
    docs = pd.concat(grown_parts(work, 10), ignore_index=True)
    return searches(work._replace(docs=docs), {"ours": Ours(docs), "bm25s": Bm25s(docs)}, n_queries=400)


def main() -> None:
    parser = corpus_arguments(__doc__)
    parser.add_argument("--jobs", default=",".join(JOBS), help="default: %(default)s")
    parser.add_argument("--large", action="store_true", help="instead, search ten times the first corpus")
    options = parser.parse_args()
    jobs = options.jobs.split(",")
    if set(jobs) - set(JOBS) or (options.write and set(jobs) != set(JOBS)):
        parser.error(f"--jobs takes some of {','.join(JOBS)}, and --write needs them all")
    works = chosen_corpora(parser, options)
    if options.large:
        name, work = next(works)
        rows = [[f"{name} x 10", *result.cells()] for result in tenfold(work)]
        publish("speed-large", HEADER[:3] + HEADER[4:], [row[:3] + row[4:] for row in rows], options.write)
        return
    rows, leads = [], {}
    for name, work in works:
        for result in compare(work, jobs, N_PAIRS // 10 if options.sample else N_PAIRS):
            rows.append([name, *result.cells()])
            print(*rows[-1], sep=" | ", flush=True)
            if result.peer:
                leads.setdefault((result.job, result.peer), {})[name] = result.lead()
    publish("speed", HEADER, rows, options.write)
    print()
    for (job, peer), by_corpus in leads.items():
        headline(job, by_corpus, peer, options.write)


if __name__ == "__main__":
    main()
