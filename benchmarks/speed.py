"""Indexing, pair scoring and search beside the peers."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from benchmarks.engines import K1, Bm25s, ByHand, Ours, Pisa, Tantivy, count_vectorizer
from benchmarks.measure import DOCS, arguments, in_new_process, once, peak_megabytes, publish, race
from benchmarks.workloads import Workload, random_pairs, workload

HEADER = ["job", "fts_batch", "on two weighted fields", "peers", "lead over the fastest"]
TWO_FIELDS = {"title_words": 5.0, "body_words": 1.0}
RAW_FIELDS = {"title": 5.0, "body": 1.0}
PISA_ALGORITHMS = ("block_max_maxscore", "maxscore")


def row(job: str, seconds: dict[str, float], show: Callable[[float], str]) -> list[str]:
    peers = {name: value for name, value in seconds.items() if name not in ("ours", "fields")}
    listed = "; ".join(f"{name} {show(value)}" for name, value in sorted(peers.items(), key=lambda peer: peer[1]))
    lead = f"**{min(peers.values()) / seconds['ours']:.1f}x**" if peers else ""
    return [job, *(show(seconds[name]) if name in seconds else "" for name in ("ours", "fields")), listed, lead]


def check_agreement(work: Workload, ours: Ours, bm25s: Bm25s, pisa: Pisa) -> None:
    """Refuse to time engines that are not doing the same job."""
    for queries in work.queries.values():
        sample = queries.head(200)
        run, deep = ours.search(sample, 10), ours.search(sample, 100)
        theirs = bm25s.search(sample, 10)[1] * (K1 + 1)
        np.testing.assert_allclose(run.score, theirs[theirs > 0], rtol=1e-4)
        # PISA has another idf and breaks ties in its own way, so its top 10 is looked for in our top 100.
        hits = pisa.search(sample, 10)
        overlap = len(hits.merge(deep, on=["qid", "docno"])) / len(hits)
        assert overlap > 0.9, f"Only {overlap:.0%} of PISA's hits are among ours."


def build_rows(docs: pd.DataFrame) -> list[list[str]]:
    jobs = {
        "ours": partial(Ours, docs),
        "fields": partial(Ours, docs, TWO_FIELDS),
        "tantivy": partial(Tantivy, docs),
        "CountVectorizer": partial(count_vectorizer, docs),
        "bm25s": partial(Bm25s, docs),
    }
    show = "{:.2f}".format
    raw = race({"fields": partial(Ours, docs, RAW_FIELDS)})
    return [row("text to ready-to-search, s", race(jobs), show), row("the same from raw text, split, s", raw, show)]


def pair_rows(work: Workload, engines: dict[str, Any]) -> list[list[str]]:
    pairs = random_pairs(work)
    sample = pairs.head(2000)
    scores = {name: engine.score(sample) for name, engine in engines.items()}
    for peer in ("by hand", "bm25s"):
        np.testing.assert_allclose(scores["ours"], scores[peer], rtol=1e-4)
    return [
        row(
            f"{order} pairs, million/s",
            race({name: partial(engine.score, frame) for name, engine in engines.items()}),
            lambda seconds: f"{len(pairs) / seconds / 1e6:.2f}",
        )
        for order, frame in (("shuffled", pairs), ("grouped", pairs.sort_values("query", ignore_index=True)))
    ]


def search_rows(work: Workload, searches: dict[str, Callable[..., Any]], n_queries: int = 2000) -> list[list[str]]:
    rows = []
    for kind, queries in work.queries.items():
        for k in (10, 1000):
            for search in searches.values():
                search(queries.head(20), k)
            seconds = race({name: partial(search, queries.head(n_queries), k) for name, search in searches.items()})
            seconds["PISA"] = min(seconds.pop(algorithm) for algorithm in PISA_ALGORITHMS)
            rows.append(row(f"top-{k}, {kind} queries/s", seconds, lambda value: f"{n_queries / value:,.0f}"))
    return rows


def searches_of(engines: dict[str, Any], pisa: Pisa) -> dict[str, Callable[..., Any]]:
    searches = {name: engine.search for name, engine in engines.items()}
    return searches | {algorithm: partial(pisa.search, algorithm=algorithm) for algorithm in PISA_ALGORITHMS}


def compare(work: Workload) -> list[list[str]]:
    ours, bm25s, pisa = Ours(work.docs), Bm25s(work.docs), Pisa(work.docs)
    check_agreement(work, ours, bm25s, pisa)
    engines = {"ours": ours, "fields": Ours(work.docs, TWO_FIELDS), "bm25s": bm25s}
    pairs = pair_rows(work, engines | {"by hand": ByHand(bm25s)})
    return [*build_rows(work.docs), *pairs, *search_rows(work, searches_of(engines, pisa))]


def _build_peak(engine: Callable[[pd.DataFrame], Any], path: Path) -> float:
    docs = pd.read_parquet(path)
    pa.default_memory_pool().release_unused()  # What reading left behind is no engine's.
    engine(docs)
    return peak_megabytes()


def memory_rows(work: Workload, folder: Path) -> list[list[str]]:
    work.docs[["docno", "text"]].to_parquet(path := folder / "docs.parquet")
    engines = {"reading the corpus alone": len, "fts_batch": Ours, "tantivy": Tantivy, "bm25s": Bm25s}
    return [[name, f"{in_new_process(_build_peak, engine, path):,.0f}"] for name, engine in engines.items()]


def start_rows(work: Workload, folder: Path) -> list[list[str]]:
    Ours(work.docs, RAW_FIELDS).bm25.index.save(folder / "index")
    code = "import fts_batch as fts; fts.BM25F(fts.Index.load('index')).search('run instances')"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels"), "PYTHONPATH": fts.__path__[0] + "/.."}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def launch(code: str) -> None:
        """The process ends as soon as it has its result, so that Python's clean-up is not timed."""
        command = [sys.executable, "-c", f"{code}; import os; os._exit(0)"]
        subprocess.run(command, cwd=folder, env=environment, check=True)

    seconds = {"import, load the index and search, with no kernel cached": once(partial(launch, code))}
    floor = "import pandas, scipy.sparse, numba"
    seconds |= race(
        {"the same, warm": partial(launch, code), "importing pandas, scipy and numba alone": partial(launch, floor)}
    )
    return [[name, f"{value:.2f}"] for name, value in seconds.items()]


def chart(rows: list[list[str]], path: Path) -> None:
    from matplotlib.figure import Figure

    leads = {row[0].split(",")[0] + (" " + row[0].split()[1] if "top" in row[0] else ""): row[-1] for row in rows}
    leads = {job: float(lead.strip("*x")) for job, lead in leads.items() if lead}
    figure = Figure((7, 3), layout="constrained")
    axes = figure.add_subplot()
    axes.bar_label(axes.barh(list(leads), list(leads.values())), fmt="{:.1f}x", padding=3)
    axes.axvline(1, color="black", linestyle=":")
    axes.set(xlabel="times as fast as the fastest peer (dotted)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    options = arguments(__doc__).parse_args()
    work = workload(fts.datasets.aws_api())
    publish("speed", HEADER, rows := compare(work), options.write)
    if options.write:
        chart(rows, DOCS / "speed.png")
    with tempfile.TemporaryDirectory() as folder:
        publish(
            "memory", ["a process that builds an index", "peak, MB"], memory_rows(work, Path(folder)), options.write
        )
        publish("start", ["a new process", "seconds"], start_rows(work, Path(folder)), options.write)


if __name__ == "__main__":
    main()
