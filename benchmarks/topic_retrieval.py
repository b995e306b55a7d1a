"""Table 3 of Hofmann, "Probabilistic Latent Semantic Indexing" (SIGIR 1999), in the paper's own measure."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

import fts_batch as fts
from benchmarks.judged import Collection, read_collection
from benchmarks.measure import arguments, publish

NAMES = ("med", "cranfield", "cacm")
PUBLISHED = {"cosine": (49.0, 35.2, 21.9), "PLSI-U*": (72.1, 40.4, 27.6), "PLSI-Q*": (66.3, 40.1, 28.3)}


def nine_point_precision(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    """Interpolated precision in %, averaged over recall 10% to 90% and over the judged queries."""
    ranked, means = dict(iter(run.groupby("qid").docno)), []
    for qid, relevant in qrels[qrels.label > 0].groupby("qid").docno:
        places = np.flatnonzero(ranked.get(qid, relevant[:0]).isin(relevant)) + 1
        precision = np.zeros(len(relevant))
        precision[: len(places)] = np.arange(1, len(places) + 1) / places
        interpolated = np.maximum.accumulate(precision[::-1])[::-1]
        means.append(interpolated[-(-np.arange(1, 10) * len(relevant) // 10) - 1].mean())
    return 100 * float(np.mean(means))


def cosine_run(index: fts.Index, queries: pd.DataFrame) -> pd.DataFrame:
    idf = np.log(len(index) / index.stats.doc_freq.to_numpy())
    asked = [index.terms.get_indexer(index.analyzer.tokenize(query)) for query in queries["query"]]
    vectors = np.array([np.bincount(terms[terms >= 0], minlength=len(idf)) for terms in asked]) * idf
    scores = pd.DataFrame(normalize(vectors) @ normalize(index.counts() * idf).T, queries.qid, index.ids)
    run = scores.stack().rename("score").reset_index()
    return run[run.score > 0].sort_values(["qid", "score"], ascending=[True, False], kind="stable")


def measure(collection: Collection, seed: int) -> dict[str, float]:
    """One recipe: stop words, Snowball, `TopicScorer`'s defaults, and scores mixed half and half."""
    index = collection.plain_index()
    queries, depth = collection.queries, len(index)
    by_words = fts.TopicScorer(index, random_state=seed)
    by_topics = fts.TopicScorer(index, models=by_words.models, method="q")
    cosine, bm25 = cosine_run(index, queries), fts.BM25F(index).search(queries, depth)
    smoothed, folded = by_words.search(queries, depth), by_topics.search(queries, depth)
    runs = {
        "cosine": cosine,
        "PLSI-U*": fts.fuse([cosine, smoothed], method="linear"),
        "PLSI-Q*": fts.fuse([cosine, folded], method="linear"),
        "BM25": bm25,
        "BM25 fused with `u`": fts.fuse([bm25, smoothed], method="linear"),
        "BM25 fused with `q`": fts.fuse([bm25, folded], method="linear"),
        "BM25 fused with both": (both := fts.fuse([bm25, smoothed, folded], weights=[2, 1, 1], method="linear")),
    }
    precisions = {name: nine_point_precision(run, collection.qrels) for name, run in runs.items()}
    # Recipes were compared on every third query.
    untouched = collection.qrels[~collection.qrels.qid.isin(queries.qid[::3])]
    precisions["BM25, untouched queries"] = nine_point_precision(bm25, untouched)
    precisions["BM25 fused with both, untouched queries"] = nine_point_precision(both, untouched)
    return precisions | {"mean beta": float(np.mean([model.beta_ for model in by_words.models]))}


def table(folder: Path, seeds: range) -> list[list[str]]:
    columns = [pd.DataFrame([measure(read_collection(folder / name), seed) for seed in seeds]).mean() for name in NAMES]
    rows = []
    for method in columns[0].index:
        published = [f" ({figure})" for figure in PUBLISHED.get(method, ())] or [""] * len(NAMES)
        digits = 2 if method == "mean beta" else 1
        rows.append(
            [method, *(f"{own[method]:.{digits}f}{theirs}" for own, theirs in zip(columns, published, strict=True))]
        )
    return rows


def main() -> None:
    options = arguments(__doc__, collections=True).parse_args()
    header = ["ours (published)", "MED", "CRAN", "CACM"]
    publish("topic-retrieval", header, table(options.collections, range(3)), options.write)


if __name__ == "__main__":
    main()
