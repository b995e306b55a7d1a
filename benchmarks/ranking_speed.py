"""The cost of `tune` beside re-indexing, of `features` beside `score`, and of a `Hybrid` beside its parts."""

from functools import partial
from pathlib import Path

import bm25s
import numpy as np
import pandas as pd
import Stemmer

import fts_batch as fts
from benchmarks.engines import Ours
from benchmarks.judged import ENGLISH, Collection, read_collection
from benchmarks.measure import THREADS, arguments, publish, race
from benchmarks.workloads import load_workload, random_pairs, workload


def tuning_rows(collection: Collection) -> list[list[str]]:
    docs, queries, qrels = collection
    index = fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=ENGLISH)
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    corpus = bm25s.tokenize((docs.title + " " + docs.text).tolist(), **options)
    asked = bm25s.tokenize(queries["query"].tolist(), return_ids=False, **options)

    def reindex() -> None:
        """Tokenising is done once and not timed, and nothing is evaluated."""
        for k1 in np.linspace(0.5, 2, 10):
            model = bm25s.BM25(k1=k1, backend="numba", csc_backend="scipy")
            model.index(corpus, show_progress=False)
            model.retrieve(asked, k=10, n_threads=THREADS, show_progress=False)

    jobs = {
        "SciFact: `tune`, 100 settings": lambda: fts.tune(fts.BM25F(index, n_jobs=THREADS), queries, qrels),
        "SciFact: bm25s re-indexes and searches 10": reindex,
    }
    race(jobs, 1)
    return [[name, f"{seconds:.2f}"] for name, seconds in race(jobs).items()]


def feature_rows() -> list[list[str]]:
    work = workload(fts.datasets.aws_api())
    bm25, queries = Ours(work.docs, {"title": 5, "body": 1}).bm25, work.queries["short"]
    jobs = {}
    for kind, pairs in (("random", random_pairs(work)), ("top-1000", bm25.search(queries, 1000).merge(queries))):
        jobs[f"AWS API, {len(pairs) / 1e6:.0f} million {kind} pairs: `score`"] = lambda pairs=pairs: bm25.score(pairs)
        jobs[f"the same {kind} pairs: `features`"] = lambda pairs=pairs: fts.features(pairs, bm25)
    race(jobs, 1)
    return [[name, f"{seconds:.2f}"] for name, seconds in race(jobs).items()]


def hybrid_rows(collections: Path) -> list[list[str]]:
    work = load_workload("simplewiki", collections, None)
    bm25, jobs = Ours(work.docs, {"title": 5, "body": 1}).bm25, {}
    parts = [bm25, fts.RM3(bm25)]
    for kind, queries in work.best_queries(2000).items():
        union = pd.concat(part.search(queries, 200, keep="query") for part in parts).drop_duplicates(["qid", "docno"])
        jobs[f"simplewiki, {kind} queries: `Hybrid([bm25, RM3(bm25)]).search`"] = partial(
            fts.Hybrid(parts).search, queries
        )
        jobs[f"the same {kind} queries: its parts' searches, and their scores of the union"] = (
            lambda queries=queries, union=union: [(part.search(queries, 200), part.score(union)) for part in parts]
        )
    race(jobs, 1)
    return [[name, f"{seconds:.2f}"] for name, seconds in race(jobs).items()]


def main() -> None:
    options = arguments(__doc__, collections=True).parse_args()
    rows = tuning_rows(read_collection(options.collections / "scifact")) + feature_rows()
    rows += hybrid_rows(options.collections)
    publish("ranking-speed", ["job", "seconds"], rows, options.write)


if __name__ == "__main__":
    main()
