"""Relevance on judged collections, cross-validated by query, with one recipe for all of them."""

import warnings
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
DEPTH, FOLDS = 50, 5
# The analysis behind published BM25 figures: Lucene's stop words, no one-character tokens, and Snowball.
PLAIN = fts.Analyzer(split_compounds=False, stopwords=[*STOPWORDS_EN, *ascii_lowercase, *digits], stemmer="english")


def ndcg(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    return fts.evaluate(run, qrels)["nDCG@10"]


def measure(collection: Collection, judged_only: bool) -> dict[str, float]:
    docs, queries, qrels = collection
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=PLAIN), k1=1.2)
    by_words = fts.TopicScorer(bm25.index)
    by_topics = fts.TopicScorer(bm25.index, models=by_words.models, method="q")
    scorers = {"rm3": fts.RM3(bm25), "topics_u": by_words, "topics_q": by_topics}
    # In index order, so that ties say nothing of the labels.
    judged = docs[["docno"]].merge(qrels[["qid", "docno"]]).merge(queries).sort_values("qid", kind="stable")
    judged = judged.reset_index(drop=True)

    def run_of(scorer: Any) -> pd.DataFrame:
        return judged.assign(score=scorer.score(judged)) if judged_only else scorer.search(queries)

    def learned(model: Any) -> pd.DataFrame:
        reranker = fts.Reranker(bm25, depth=DEPTH, scorers=scorers, model=model)
        return reranker.cross_validate(queries, qrels, folds=FOLDS, candidates=judged if judged_only else None)

    runs = {
        "plain BM25": run_of(fts.BM25F(collection.plain_index(PLAIN), k1=1.2)),
        "RM3": run_of(scorers["rm3"]),
        "Reranker": learned("linear"),
        "with LambdaMART": learned("lambdamart"),
    }
    if not judged_only:
        runs["tune"] = fts.tune(bm25, queries, qrels, folds=FOLDS).cv_run
    return {name: ndcg(run, qrels) for name, run in runs.items()}


def table(folder: Path) -> tuple[list[str], list[list[str]]]:
    results = pd.DataFrame({name: measure(read_collection(folder / name), name == JUDGED_PAIRS_ONLY) for name in NAMES})
    base = results.loc["plain BM25"]
    rows = [["plain BM25", *(f"{value:.3f}" for value in base), ""]]
    for method in ("tune", "RM3", "Reranker", "with LambdaMART"):
        gains = results.loc[method] / base - 1
        cells = [
            f"{results.at[method, name]:.3f} ({gain:+.1%})" if gain == gain else "" for name, gain in gains.items()
        ]
        rows.append([method, *cells, f"{gains.mean():+.1%}"])
    return ["nDCG@10", *NAMES, "mean"], rows


def main() -> None:
    options = arguments(__doc__, collections=True).parse_args()
    warnings.filterwarnings("ignore", "pLSA had not converged")
    publish("quality", *table(options.collections), options.write)


if __name__ == "__main__":
    main()
