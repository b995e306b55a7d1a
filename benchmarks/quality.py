"""Relevance on judged collections, cross-validated by query, with one recipe for all of them."""

import math
from pathlib import Path
from string import ascii_lowercase, digits
from typing import Any

import pandas as pd
from bm25s.stopwords import STOPWORDS_EN

import fts_batch as fts
from benchmarks.judged import Collection, read_collection
from benchmarks.measure import arguments, publish

NAMES = ("cranfield", "med", "cacm", "scifact", "awsdocs", "crowdflower")
# Most judged products are relevant and the others are not judged, so only the judged pairs can be ranked.
JUDGED_PAIRS_ONLY = "crowdflower"
DEPTH, FOLDS = 100, 5
# The analysis behind published BM25 figures: Lucene's stop words, no one-character tokens, and Snowball.
PLAIN = fts.Analyzer(split_compounds=False, stopwords=[*STOPWORDS_EN, *ascii_lowercase, *digits], stemmer="english")


def ndcg(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    return fts.evaluate(run, qrels)["nDCG@10"]


def measure(collection: Collection, judged_only: bool, cache: Path | None) -> dict[str, float]:
    docs, queries, qrels = collection
    index = fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=PLAIN, store=True, positions=True)
    bm25 = fts.BM25F(index, k1=1.2)
    # In index order, so that ties say nothing of the labels.
    judged = docs[["docno"]].merge(qrels[["qid", "docno"]]).merge(queries).sort_values("qid", kind="stable")
    judged = judged.reset_index(drop=True)

    def run_of(scorer: Any) -> pd.DataFrame:
        return judged.assign(score=scorer.score(judged)) if judged_only else scorer.search(queries)

    def learned(**options: Any) -> pd.DataFrame:
        reranker = fts.Reranker(bm25, depth=DEPTH, **options)
        return reranker.cross_validate(queries, qrels, folds=FOLDS, candidates=judged if judged_only else None)

    runs = {
        "plain BM25": run_of(fts.BM25F(collection.plain_index(PLAIN), k1=1.2)),
        "`BM25F`": run_of(bm25),
        "`tune`": None if judged_only else fts.tune(bm25, queries, qrels, folds=FOLDS).cv_run,
        "`Proximity`": run_of(fts.Proximity(bm25)),
        "`RM3`": run_of(fts.RM3(bm25)),
        "`Neighbours`": run_of(fts.Neighbours(bm25)),
        "`Reranker`": learned(),
        'with `scorers="auto"`': learned(scorers="auto"),
        "and LambdaMART": learned(scorers="auto", model="lambdamart"),
    }
    if cache:
        hybrid = fts.Hybrid([bm25, embeddings := fts.Embeddings(index, cache=cache)])
        runs |= {
            "`Embeddings`": run_of(embeddings),
            "`Hybrid` of the two": run_of(hybrid),
            "`Reranker` over it": learned(retriever=hybrid),
            'over it, `scorers="auto"`': learned(retriever=hybrid, scorers="auto"),
            "over it, with LambdaMART": learned(retriever=hybrid, scorers="auto", model="lambdamart"),
        }
    return {name: math.nan if run is None else ndcg(run, qrels) for name, run in runs.items()}


def table(folder: Path, cache: Path | None) -> tuple[list[str], list[list[str]]]:
    results = pd.DataFrame(
        {name: measure(read_collection(folder / name), name == JUDGED_PAIRS_ONLY, cache) for name in NAMES}
    )
    base = results.loc["plain BM25"]
    rows = [["plain BM25", *(f"{value:.3f}" for value in base), ""]]
    for method in results.index[1:]:
        gains = results.loc[method] / base - 1
        cells = [
            f"{results.at[method, name]:.3f} ({gain:+.1%})" if gain == gain else "" for name, gain in gains.items()
        ]
        rows.append([method, *cells, f"{gains.mean():+.1%}"])
    return ["nDCG@10", *NAMES, "mean"], rows


def main() -> None:
    parser = arguments(__doc__, collections=True)
    parser.add_argument("--cache", type=Path, help="a folder for vectors; it adds the rows that need the neural extra")
    options = parser.parse_args()
    if options.write and not options.cache:
        parser.error("--write records every row, so it needs --cache")
    publish("quality", *table(options.collections, options.cache), options.write)


if __name__ == "__main__":
    main()
